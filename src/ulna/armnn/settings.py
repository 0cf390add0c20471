"""The backends' options that name files, which `Optimize` and the delegate both take."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ulna.core import InputError
from ulna.store import cache, tuning_files
from ulna.store.files import replacing
from ulna.store.tuning import Tuning


def tuning_of(settings: dict[str, Any], messages: list[str]) -> Tuning:
    """Arm NN's own tuning files mean nothing here. One is passed over, and never overwritten."""
    tuning = Tuning(settings.get("TuningLevel", 0), settings.get("TuningFile") or None)
    if tuning.file and not tuning.searches:
        try:
            tuning_files.load(replace(tuning, mode="use"))
        except InputError as error:
            messages.append(f"WARNING: the network is not tuned: {error}")
            return Tuning()
    return tuning


class CachedNetwork:
    """The file holds entries of Ulna's cache. Each is named by what it was made from, so none can be stale."""

    def __init__(self, settings: dict[str, Any], messages: list[str]) -> None:
        self._path, self._saves = settings.get("CachedNetworkFilePath"), settings.get("SaveCachedNetwork")
        self._entries: dict[str, bytes] = {}
        self._is_written = False
        if self._saves and not self._path:
            messages.append("WARNING: SaveCachedNetwork has no effect without CachedNetworkFilePath")
        try:
            if (
                (path := self._path)
                and not self._saves
                and Path(path).is_file()
                and Path(path).stat().st_size
            ):
                with zipfile.ZipFile(path) as archive:
                    self._entries = {key: archive.read(key) for key in archive.namelist()}
        except Exception as error:  # The library has no one error for a damaged archive.
            messages.append(
                f"WARNING: the cached network {self._path} is not used ({error}); SaveCachedNetwork rewrites it"
            )

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """What the block compiles is read from the file, or else is added to what earlier blocks have saved."""
        if not self._path:
            yield
            return
        with cache.bundling(self._entries) as used:
            yield
        if self._saves and not (self._is_written and used.items() <= self._entries.items()):
            self._entries |= used
            with replacing(self._path) as stream, zipfile.ZipFile(stream, "w") as archive:
                for key, contents in self._entries.items():
                    archive.writestr(key, contents)
            self._is_written = True
