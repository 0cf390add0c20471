"""The files that a model is read from, which nothing may write over."""

from pathlib import Path

from ulna.backends.options import Options
from ulna.importers.preprocessor import config_paths
from ulna.runtime.source import Source


def model_files(source: Source) -> list[Path]:
    """The model, its external weights and its `preprocessor_config.json`."""
    return [*source.paths, *(config_paths(source.file).values() if source.file else ())]


def files_read(source: Source, options: Options) -> list[Path]:
    """The model's files, and the tuning file."""
    return [*model_files(source), options.tuning.path]
