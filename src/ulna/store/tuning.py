"""Tuned schedules, and the file that keeps them. docs/reference/files.md gives its format."""

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import field
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ulna.core import InputError, frozen
from ulna.store import cache
from ulna.store.files import FileName, replacing

FORMAT, VERSION = "ulna-tuning", 1
LEVELS = ("none", "rapid", "normal", "exhaustive")


class Key(NamedTuple):
    device: str
    driver: str
    kernel: str


class Record(NamedTuple):
    schedule: Mapping[str, int]
    level: str
    microseconds: float
    default_microseconds: float


Records = dict[Key, Record]


@frozen
class Tuning:
    """How the `opencl` backend chooses work-group sizes and tiles.

    `level` is how hard to search for a kernel that `file` has no record of: "none", "rapid", "normal" or
    "exhaustive", or 0 to 3. In the mode "update" the results are saved there; "use" never searches or writes.
    `file` defaults to one in the cache folder. `seconds` bounds the search of each load.
    """

    level: str | int = "none"
    file: FileName | None = None
    mode: Literal["use", "update"] = "update"
    seconds: float | None = None
    progress: Callable[[int, int], object] | None = field(default=None, compare=False, repr=False)
    """Is told the kernels that are done, and their number."""
    searched: Records = field(default_factory=dict, init=False, compare=False, repr=False)
    """What the searches of loads with this object have found."""
    used: Records = field(default_factory=dict, init=False, compare=False, repr=False)
    """What those loads have chosen by."""
    carried: Records = field(default_factory=dict, init=False, compare=False, repr=False)
    """What came with the model, in a `.ulna` file. It serves where `file` has no record."""

    def __post_init__(self) -> None:
        if type(self.level) is int and 0 <= self.level < len(LEVELS):
            object.__setattr__(self, "level", LEVELS[self.level])
        for name, holds, wanted in (
            ("level", self.level in LEVELS, f"one of {', '.join(LEVELS)}, or 0 to 3"),
            ("file", self.file is None or isinstance(self.file, str | os.PathLike), "a path"),
            ("mode", self.mode in ("use", "update"), "'use' or 'update'"),
            (
                "seconds",
                self.seconds is None or (isinstance(self.seconds, Real) and self.seconds > 0),
                "above zero",
            ),
        ):
            if not holds:
                raise InputError(f"the tuning's {name} is {getattr(self, name)!r}; it needs to be {wanted}")

    @property
    def searches(self) -> bool:
        return self.mode == "update" and self.level != "none"

    @property
    def path(self) -> Path:
        return cache.folder() / "tuning.json" if self.file is None else Path(self.file)

    def carrying(self, records: Records) -> "Tuning":
        twin = copy(self)
        object.__setattr__(twin, "carried", records)
        return twin

    def worth_carrying(self) -> Records:
        """All of a file that was named, which may be for another device, and of the default one what was used."""
        return self.carried | (self.used if self.file is None else self.load())

    def load(self) -> Records:
        """A file that was named for use alone must exist. Unless it is to be updated, the default one is a cache."""
        try:
            contents = self.path.read_bytes()
        except OSError as error:
            if self.file is None or (isinstance(error, FileNotFoundError) and self.mode == "update"):
                return {}
            raise InputError(f"cannot read the tuning file {self.path}: {error.strerror}") from None
        try:
            return decode(contents, f"the tuning file {self.path}")
        except InputError as error:
            if self.file is not None or self.searches:
                raise
            warnings.warn(f"kernels are not tuned, since {error}", stacklevel=1)
            return {}

    def save(self, found: Records) -> None:
        """Adds to the file as it is now, so records for other devices and from other processes are kept."""
        self.searched.update(found)
        with suppress(OSError):  # Writing gives the message.
            self.path.parent.mkdir(0o700 if self.file is None else 0o777, parents=True, exist_ok=True)
        with _locked(self.path.parent):
            contents = encode(self.load() | found)
            with replacing(self.path) as stream:
                stream.write(contents)


def encode(records: Records) -> bytes:
    """A line for each record."""
    lines = ",\n".join(
        json.dumps(key._asdict() | record._asdict()) for key, record in sorted(records.items())
    )
    return f'{{"format": "{FORMAT}", "version": {VERSION}, "records": [\n{lines}\n]}}\n'.encode()


def decode(contents: bytes, name: str) -> Records:
    try:
        document = json.loads(contents)
        if document["format"] != FORMAT:
            raise ValueError("it has another format")
        if document["version"] != VERSION:
            raise InputError(
                f"{name} has version {document['version']!r}, and this Ulna reads version {VERSION}"
            )
        return dict(map(_record, document["records"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{name} is damaged ({cause}); repair it, or delete it and tune again") from None


def _record(row: Any) -> tuple[Key, Record]:
    key, record = Key(*(row[name] for name in Key._fields)), Record(*(row[name] for name in Record._fields))
    for values, types, wanted in (
        (key._asdict(), [str], "text"),
        (record.schedule, [int], "a whole number"),
        ({name: row[name] for name in Record._fields[2:]}, [int, float], "a number"),
    ):
        for name, value in values.items():
            if type(value) not in types:
                raise ValueError(f"{name!r} has the wrong type: {json.dumps(value):.40} is not {wanted}")
    if record.level not in LEVELS:
        raise ValueError(f"'level' is {json.dumps(record.level):.40}, not one of {', '.join(LEVELS)}")
    return key, record


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Between processes, where the system can lock a folder."""
    handle = None
    with suppress(ImportError, OSError):
        import fcntl

        handle = os.open(folder, os.O_RDONLY)
        fcntl.flock(handle, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if handle is not None:
            with suppress(OSError):  # Closing would leave it locked if the process has forked meanwhile.
                fcntl.flock(handle, fcntl.LOCK_UN)
            os.close(handle)
