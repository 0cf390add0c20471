"""A model's file and the files that it keeps weights in, as they were when they were read."""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ulna.core.errors import ModelError, require
from ulna.core.forks import delaying_forks
from ulna.core.snapshot import Snapshot
from ulna.core.types import Array

HUB_SCHEME = "hf://"
ULNA_MAGIC = b"\x89ULNA\r\n\x1a"
_CONFIG, _MOST_CONFIG_BYTES = "preprocessor_config.json", 1 << 20


class Config(NamedTuple):
    """The `preprocessor_config.json` that Hugging Face's exporters put beside a model."""

    path: Path
    contents: bytes


class ModelFile:
    """A path or bytes. Each file is read once, so nothing that happens to it later reaches a network.

    A companion is a file of external weights, known by the location that the model gives for it.
    """

    is_embedded = False
    """Whether it lies in a `.ulna` file. That must open for ever, so an importer may not refuse it for anything that
    the release which saved it let pass."""

    parsed: Any = None
    """What its importer has made of it, so that importing it again for other sizes does not parse it again."""

    def __init__(self, model: str | os.PathLike[str] | bytes) -> None:
        self.path = None if isinstance(model, bytes) else Path(model).absolute()
        self.name = "the model" if isinstance(model, bytes) else os.fspath(model)
        self.companions: dict[str, Snapshot] = {}
        self.complete = False
        """Whether all its companions have been read."""
        self._readings: dict[str, _Reading] = {}
        """The files that were read, by their real paths, since a file may go by several names."""
        self.snapshot = Snapshot.of(model) if isinstance(model, bytes) else self._read(Path(model), self.name)
        require(len(self.data), f"{self.name} is empty; it needs to hold a model")
        self._config = self._read_config()

    @staticmethod
    def embedded(name: str, snapshot: Snapshot, companions: dict[str, Snapshot]) -> "ModelFile":
        """A model that lies, with its companions, inside another file."""
        file = object.__new__(ModelFile)
        file.path, file.name, file.snapshot = None, name, snapshot
        file.companions, file.complete, file._config = companions, True, None
        file.is_embedded = True
        return file

    @property
    def data(self) -> memoryview:
        return self.snapshot.data

    @property
    def digest(self) -> str:
        """The hash of the file and of the companions that have been read."""
        companions = sorted((location, x.digest) for location, x in self.companions.items())
        return hashlib.sha256(repr((self.snapshot.digest, companions)).encode()).hexdigest()

    @property
    def paths(self) -> list[Path]:
        """The paths of all the files that have been read."""
        own = [self.path, *(self.path.parent / x for x in self.companions)] if self.path else []
        return [*own, self._config.path] if self._config else own

    def config(self) -> Config | None:
        return self._config

    def _config_paths(self) -> dict[str, Path]:
        """Where the config may be, by location. A repository keeps it at its top, above a folder named "onnx"."""
        if self.path is None:
            return {}
        folder = Path(os.path.normpath(self.path.parent))
        above = {f"../{_CONFIG}": folder.parent / _CONFIG} if folder.name == "onnx" else {}
        return {_CONFIG: self.path.parent / _CONFIG, **above}

    def _read_config(self) -> Config | None:
        """The preprocessor's config, unparsed, since a damaged one is no obstacle to running the model on arrays."""
        for path in filter(os.path.isfile, self._config_paths().values()):
            with suppress(OSError), path.open("rb") as stream:
                return Config(path, stream.read(_MOST_CONFIG_BYTES))
        return None

    def find(self, place: str) -> Array | None:
        """As `Snapshot.find`, in the file and its companions."""
        found = (snapshot.find(place) for snapshot in (self.snapshot, *self.companions.values()))
        return next((x for x in found if x is not None), None)

    def release(self) -> None:
        """Gives up the memory that reading the data took."""
        self.parsed = None
        for snapshot in self.snapshot, *self.companions.values():
            snapshot.release()

    def companion(self, location: str, offset: int = 0, length: int = -1) -> memoryview:
        """Part of a companion. With no length, it is all that follows the offset."""
        with delaying_forks():
            from ulna.core.budget import current_budget
        whole = self._companion(location)
        end = offset + length if length >= 0 else max(offset, len(whole.data))
        require(
            0 <= offset <= end <= len(whole.data),
            f"{self._describe(location)} is cut short: it has {len(whole.data):,} bytes, not {end:,}",
        )
        current_budget().read(str(id(whole)), offset, end - offset)
        return whole.data[offset:end]

    def read_companions(self, locations: Iterable[str]) -> None:
        """Reads every companion now, even those that only another shape or branch will need."""
        if self.complete:
            return
        for location in locations:
            self._companion(location)
        # If the earlier files are still as they were read, they all stood together when the last was read.
        for reading in list(self._readings.values())[:-1]:
            require(
                reading.is_current(), f"{reading.path} changed while {self.name} was loading; load it again"
            )
        self.complete = True

    def fetch_companion(self, location: str) -> None:
        """Downloads a missing companion. Only a model that was itself downloaded can."""

    def _companion(self, location: str) -> Snapshot:
        if location not in self.companions:
            require(not self.complete, f"{self.name} is damaged: it lacks data that it keeps in {location!r}")
            self.companions[location] = self._read(self._locate(location), self._describe(location))
        return self.companions[location]

    def _locate(self, location: str) -> Path:
        if self.path is None:
            raise ModelError(f"the model keeps data in {location!r}; load it from a path, not from bytes")
        with delaying_forks():
            from ulna.core.folders import belongs_to
        path = self.path.parent / location
        outside = f"{self.name} keeps data in {location!r}, which is outside its own folder"
        require("\0" not in location and belongs_to(self.path, path), outside)
        if not os.path.exists(path):
            self.fetch_companion(location)
        return path

    def _describe(self, location: str) -> str:
        return f"{location!r}, which {self.name} keeps data in,"

    def _read(self, path: Path, name: str) -> Snapshot:
        try:
            if (real := os.path.realpath(path)) not in self._readings:
                self._readings[real] = _Reading.of(path.absolute())
            return self._readings[real].snapshot
        except EOFError:
            raise ModelError(f"{name} changed while it was being read; load it again") from None
        except OSError as error:
            raise ModelError(f"cannot read {name.rstrip(',')}: {error.strerror or error}") from None
        except ValueError:
            raise ModelError(f"{name[:40]!r} is not a path; give a model's contents as bytes") from None


class _Reading(NamedTuple):
    """What was at a path when it was read."""

    path: Path
    version: tuple[int, ...]
    snapshot: Snapshot

    @classmethod
    def of(cls, path: Path) -> "_Reading":
        """Raises `EOFError` if the file is written to meanwhile, which would mix two versions."""
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe could wait for ever.
            raise OSError("it is not a regular file")
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            reading = cls(path, _version(status), Snapshot(stream, status.st_size))
            if _version(os.fstat(stream.fileno())) != reading.version:
                raise EOFError
        return reading

    def is_current(self) -> bool:
        with suppress(OSError, EOFError):
            untouched = _version(self.path.stat()) == self.version
            return untouched or self.of(self.path).snapshot.digest == self.snapshot.digest
        return False


def _version(status: os.stat_result) -> tuple[int, ...]:
    """Changes when a file is replaced or written to."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
