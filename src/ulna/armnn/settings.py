"""The backends' options that name files, which `Optimize` and the delegate both take."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ulna.core import InputError
from ulna.store import cache
from ulna.store.files import replacing
from ulna.store.tuning import Tuning


def tuning_of(settings: dict[str, Any], messages: list[str]) -> Tuning:
    """Arm NN's own tuning files mean nothing here. One is passed over, and never overwritten."""
    tuning = Tuning(settings.get("TuningLevel", 0), settings.get("TuningFile") or None)
    if tuning.file and not tuning.searches:
        try:
            replace(tuning, mode="use").load()
        except InputError as error:
            messages.append(f"WARNING: the network is not tuned: {error}")
            return Tuning()
    return tuning


@contextmanager
def cached_network(settings: dict[str, Any], messages: list[str]) -> Iterator[None]:
    """The file holds entries of Ulna's cache. Each is named by what it was made from, so none can be stale."""
    path, saves = settings.get("CachedNetworkFilePath"), settings.get("SaveCachedNetwork")
    if not path:
        if saves:
            messages.append("WARNING: SaveCachedNetwork has no effect without CachedNetworkFilePath")
        yield
        return
    given = {}
    try:
        if not saves and Path(path).is_file() and Path(path).stat().st_size:
            with zipfile.ZipFile(path) as archive:
                given = {key: archive.read(key) for key in archive.namelist()}
    except Exception as error:  # The library has no one error for a damaged archive.
        messages.append(
            f"WARNING: the cached network {path} is not used ({error}); SaveCachedNetwork rewrites it"
        )
    with cache.bundling(given) as used:
        yield
    if saves:
        with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            for key, contents in used.items():
                archive.writestr(key, contents)
