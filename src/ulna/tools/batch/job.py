"""The driver: finds what is left to do, and writes each chunk's rows as they come."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any

from ulna.core import DeviceError, InputError, ModelError, TensorInfo, frozen
from ulna.core.files import HUB_SCHEME
from ulna.options import Options
from ulna.runtime.network import Network
from ulna.runtime.saved.model import SAVED_OPTIONS
from ulna.runtime.source import Model, opened
from ulna.store.files import FileName
from ulna.tools.files.inputs import made_up_feed
from ulna.tools.files.preprocessing import Preprocessing, Scalings
from ulna.tools.progress import Progress, unwatched

# A chunk is what a dead worker costs, and a file of the output. Ray spends some milliseconds on each.
_MOST_ROWS, _MOST_BYTES, _CHUNKS_FOR_A_WORKER = 256, 8 << 20, 8
_MOST_FAILURES_LISTED = 100


@frozen
class Failure:
    key: str | None
    error: str


@dataclass
class Summary:
    """Counts of all the rows in the output, whichever run wrote them."""

    rows: int = 0
    resumed: int = 0
    """Rows that were there already."""
    failed: int = 0
    failures: list[Failure] = field(default_factory=list)
    """The first hundred."""
    ignored: int = 0
    """Files in the folder of other kinds."""
    workers: int = 0
    seconds: float = 0

    def count(self, table: Any) -> None:
        self.rows += table.num_rows
        failed = table.select(["key", "error"]).filter(table["error"].is_valid())
        self.failed += failed.num_rows
        listed = failed.slice(0, _MOST_FAILURES_LISTED - len(self.failures)).to_pylist()
        self.failures += [Failure(**row) for row in listed]


def batch(
    model: Model,
    source: FileName,
    output: FileName,
    *,
    address: str | None = None,
    workers: int | None = None,
    columns: Mapping[str, str] | None = None,
    key: str | None = None,
    preprocessing: Preprocessing | None = None,
    progress: Progress = unwatched,
    **options: Any,
) -> Summary:
    """Writes Parquet to the folder `output`, with a row for each input. Called again, it does only what is left,
    and the inputs that have changed.

    It starts Ray on loopback, unless `address` names a cluster or this process has joined one. `columns` and
    `key` are for a Parquet source. `options` are those of `ulna.load`, with one thread unless they say otherwise.
    """
    if not all(map(find_spec, ("ray", "pyarrow", "pandas"))):
        raise DeviceError(
            "a batch runs on Ray Data, which is not installed; install Ulna with its extra, ulna[ray]"
        )
    from ulna.tools.batch import results, sources

    if workers is not None and not (isinstance(workers, Integral) and workers > 0):
        raise InputError(f"workers is {workers!r}; it needs to be 1 or more")
    start, preprocessing = time.perf_counter(), preprocessing or Preprocessing()
    if Path(source).resolve() == Path(output).resolve():
        raise InputError(f"{output} is also the source; write to another folder")
    folder, names, tabular, ignored = sources.survey(Path(source).absolute())
    stamps = sources.stamps_of(folder, names)  # Before anything reads them, so that no change is missed.
    if (columns or key) and not tabular:
        raise InputError(f"columns and a key are for a Parquet data set, and {source} is a folder of files")
    options = options | {"threads": 1 if options.get("threads") is None else options["threads"]}
    origin, chosen = opened(model, options)
    if chosen.tuning.file:  # A cluster's workers have another working folder.
        options["tuning"] = replace(chosen.tuning, file=chosen.tuning.path.absolute())
    if not (file := origin.file):
        raise InputError("a batch needs its model as a file; write one with Network.save")
    # Compiling it here finds a fault before Ray starts, and fills the cache for this machine's workers.
    with Network(origin, chosen) as network:
        row_bytes = _row_bytes(network)
        reader: sources.Folder | sources.DataSet = sources.Folder(folder, preprocessing)
        if tabular:
            reader = sources.DataSet.of(folder, names, network, preprocessing, columns or {}, key)
        preprocessing = _settled(
            preprocessing.for_network(network), reader.image_inputs(names, network.inputs)
        )
        reader = replace(reader, preprocessing=preprocessing)
        pixels = {name: asdict(x) for name, x in preprocessing.known_scalings(network.inputs).items()}
    job = {
        "model": origin.digest,
        "source": str(Path(source).resolve()),
        **{name: getattr(chosen, name) for name in ("shapes", "signature", *SAVED_OPTIONS)},
        "outputs": chosen.outputs,
        "pixel scaling": pixels,
        "sample_rate": preprocessing.sample_rate,
        **{name: getattr(reader, name, None) for name in ("columns", "key")},
    }
    summary, done = Summary(ignored=ignored), set[str]()
    with results.holding(Path(output), job, reader.naming, stamps) as written:
        for table in written.earlier():
            summary.count(table)
            done.update(table[reader.naming[-1]].to_pylist())
        summary.resumed, groups = summary.rows, list(reader.pending(names, done))
        del done
        total = summary.rows + sum(len(members) for _, members in groups)
        progress(summary.rows, total)
        # Each node fetches a hub's model for itself.
        shared = model if isinstance(model, str) and model.startswith(HUB_SCHEME) else file.path or model
        if total > summary.rows:
            spreading = _spread(groups, (shared, origin.digest, options, reader), row_bytes, address, workers)
            with spreading as (summary.workers, tables):
                for table in tables:
                    written.add(table)
                    summary.count(table)
                    progress(summary.rows, total)
    if tabular and sources.stamps_of(folder, names) != stamps:  # A file's rows may be of both its versions.
        raise InputError(f"{source} changed while the batch ran; the same command redoes the files that did")
    summary.seconds = time.perf_counter() - start
    return summary


def _row_bytes(network: Network) -> int:
    """The size of a run's outputs. Where shapes are open it takes a run to tell, and that compiles the model."""
    if any(info.open_axes for info in (*network.inputs, *network.outputs)):
        with suppress(InputError):
            return sum(x.nbytes for x in network.run(made_up_feed(network)).values())
    return sum(info.nbytes for info in network.outputs)


def _settled(preprocessing: Preprocessing, image_inputs: Sequence[TensorInfo]) -> Preprocessing:
    """With what the model says read once, for all the workers. It raises if images could not be scaled."""
    for info in image_inputs:
        preprocessing.scaling(info)
    stated: Scalings = {}
    with suppress(ModelError):  # Damage matters only to images, for which it has been raised by now.
        stated = preprocessing.stated() if preprocessing.stated else {}
    return replace(preprocessing, stated=partial(dict, stated))


@contextmanager
def _spread(
    groups: Sequence[tuple[dict[str, Any], list[Any]]],
    arguments: tuple[Model, str, dict[str, Any], object],
    row_bytes: int,
    address: str | None,
    workers: int | None,
) -> Iterator[tuple[int, Iterator[Any]]]:
    """Cuts the inputs into chunks. Gives the number of workers, and the chunks' tables as they come."""
    from ulna.tools.batch import cluster, worker

    threads = int(arguments[2]["threads"])
    cores = threads * workers if workers else max(Options().threads, threads)
    with cluster.connected(address, cores) as nodes:
        if 0 < max(nodes) < threads:  # Ray would wait for a larger node for ever.
            raise InputError(
                f"threads is {threads}, but the cluster's largest node has {max(nodes):g} CPU(s)"
            )
        workers = workers or max(1, sum(int(cpus // threads) for cpus in nodes))
        share = sum(len(members) for _, members in groups) // (workers * _CHUNKS_FOR_A_WORKER)
        size = max(1, min(_MOST_ROWS, _MOST_BYTES // max(row_bytes, 1), share))
        chunks = [
            place | {"members": members[at : at + size]}
            for place, members in groups
            for at in range(0, len(members), size)
        ]
        chunks = [chunk | {"number": number} for number, chunk in enumerate(chunks)]
        workers = min(workers, len(chunks))
        with closing(cluster.results(chunks, worker.Worker, arguments, workers, threads)) as tables:
            yield workers, tables
