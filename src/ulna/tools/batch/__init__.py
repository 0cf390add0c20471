"""Runs a model over a folder or a Parquet data set, on Ray Data. Ray and PyArrow are imported on use.

The driver lists the inputs and alone writes the output. Each worker loads the model once, and reads its own inputs.
Hidden files are left out, and links are followed. A Parquet row's key is its column "key" unless another is named, or
else FILE:ROW, which the column "source" always has. An output whose name is taken gets "output_" before it.

Rows come in small files, each of which appears whole or not at all. "_batch.json" names the job, so a folder that
holds another model's results, other files, or a batch that is still running is refused. A Ray that is started here has
no dashboard and no usage reports, stops at the end, and keeps its token in ~/.ray.
"""

from ulna.tools.batch.job import Failure, Summary, batch

__all__ = ["Failure", "Summary", "batch"]
