"""The files that a model is read from, which nothing may write over."""

from pathlib import Path

from ulna.backends.options import Options
from ulna.importers.preprocessor import config_paths
from ulna.runtime.source import Source


def files_read(source: Source, options: Options) -> list[Path]:
    """The model, its external weights, its `preprocessor_config.json`, and the tuning file."""
    configs = config_paths(source.file).values() if source.file else ()
    return [*source.paths, *configs, options.tuning.path]
