"""The files that keep tuned schedules. docs/reference/files.md gives their format."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ulna.core import InputError
from ulna.store.files import replacing
from ulna.store.tuning import LEVELS, Tuning

FORMAT, VERSION = "ulna-tuning", 1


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


def worth_carrying(tuning: Tuning) -> Records:
    """All of a file that was named, which may be for another device, and of the default one what was used."""
    return tuning.carried | (tuning.used if tuning.file is None else load(tuning))


def load(tuning: Tuning) -> Records:
    """A file that was named for use alone must exist. Unless it is to be updated, the default one is a cache."""
    try:
        contents = tuning.path.read_bytes()
    except OSError as error:
        if tuning.file is None or (isinstance(error, FileNotFoundError) and tuning.mode == "update"):
            return {}
        raise InputError(f"cannot read the tuning file {tuning.path}: {error.strerror}") from None
    try:
        return decode(contents, f"the tuning file {tuning.path}")
    except InputError as error:
        if tuning.file is not None or tuning.searches:
            raise
        warnings.warn(f"kernels are not tuned, since {error}", stacklevel=1)
        return {}


def save(tuning: Tuning, found: Records) -> None:
    """Adds to the file as it is now, so records for other devices and from other processes are kept."""
    tuning.searched.update(found)
    with suppress(OSError):  # Writing gives the message.
        tuning.path.parent.mkdir(0o700 if tuning.file is None else 0o777, parents=True, exist_ok=True)
    with _locked(tuning.path.parent):
        contents = encode(load(tuning) | found)
        with replacing(tuning.path) as stream:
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
