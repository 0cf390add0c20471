"""A model's bytes, and the files beside it that it may refer to."""

import contextlib
import hashlib
import os
from pathlib import Path

from ulna.core.budget import current_budget
from ulna.core.errors import ModelError
from ulna.core.properties import cached_property


class ModelFile:
    """A path or bytes. A path is read when its data is first needed, and only then."""

    def __init__(self, model: str | os.PathLike[str] | bytes) -> None:
        self._given = model if isinstance(model, bytes) else None
        self.path = None if isinstance(model, bytes) else Path(model).absolute()
        self.name = "the model" if isinstance(model, bytes) else os.fspath(model)
        self.companions: dict[str, Path] = {}
        """The other files that were read for this model."""

    @cached_property
    def data(self) -> bytes:
        data = self._read(self.path, self.name) if self.path else self._given
        if not data:
            raise ModelError(f"{self.name} is empty; it needs to hold a model")
        if "digest" in vars(self) and self.path and hashlib.sha256(data).hexdigest() != self.digest:
            raise ModelError(f"{self.name} has changed since it was loaded; load it again")
        return data

    @cached_property
    def digest(self) -> str:
        """Of the contents, which it does not keep."""
        if self.path and "data" not in vars(self) and self.path.is_file():
            with contextlib.suppress(OSError):  # Reading the data gives the message.
                return file_digest(self.path)
        return hashlib.sha256(self.data).hexdigest()

    def forget(self) -> None:
        """Frees the data, if it can be read again."""
        if self.path and self.path.is_file() and self.digest:
            vars(self).pop("data", None)

    def companion(self, location: str, offset: int = 0, length: int = -1) -> bytes:
        """Part of a file that the model names, which must lie inside the model's own folder."""
        if self.path is None:
            raise ModelError(f"the model keeps data in {location!r}; load it from a path, not from bytes")
        folder = self.path.parent
        # A model that is itself a link, as in a download cache, has its data beside the link's target.
        homes = {folder.resolve(), self.path.resolve().parent}
        # Unlike Path's methods, these do not raise on a name that is too long or on a loop of links.
        target = None if "\0" in location else Path(os.path.realpath(folder / location))
        if not target or not any(map(target.is_relative_to, homes)):
            raise ModelError(f"{self.name} keeps data in {location!r}, which is outside its own folder")
        if not os.path.exists(target):
            self.fetch_companion(location)
        elif not target.is_file():  # Reading a pipe could wait for ever.
            raise ModelError(f"{self.name} keeps data in {location!r}, which is not a file")
        self.companions[location] = folder / location
        current_budget().read(str(target), offset, max(length, 0))
        return self._read(folder / location, f"{location!r}, which {self.name} keeps data in", offset, length)

    def fetch_companion(self, location: str) -> None:
        """A model that was downloaded brings the files that it names as they are needed."""

    @staticmethod
    def _read(path: Path, name: str, offset: int = 0, length: int = -1) -> bytes:
        try:
            with path.open("rb") as stream:
                size = os.fstat(stream.fileno()).st_size
                if not 0 <= offset <= offset + max(length, 0) <= size:
                    raise ModelError(f"{name} is cut short: it has {size:,} bytes, not {offset + length:,}")
                stream.seek(offset)
                return stream.read(length)
        except OSError as error:
            raise ModelError(f"cannot read {name}: {error.strerror or 'it is not a regular file'}") from None
        except ValueError:
            raise ModelError(f"{name[:40]!r} is not a path; give a model's contents as bytes") from None


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
