"""Ulna within a Ray Data pipeline: `dataset.map_batches(ulna.ray.Predictor, fn_constructor_args=[model])`."""

from ulna.tools.batch.rows import Predictor
from ulna.tools.files.preprocessing import Preprocessing

__all__ = ["Predictor", "Preprocessing"]
