"""Writes the files that a user asks for, so that nothing is lost if it goes wrong."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ulna.core import InputError

FileName = str | os.PathLike[str]
_ACCESS_LIST = "system.posix_acl_access"


@contextmanager
def replacing(path: FileName) -> Iterator[BinaryIO]:
    """A stream whose contents become the file at the end of the block. Until then the old file stays.

    The new file has the old one's permissions, and a link stays a link.
    """
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{os.urandom(6).hex()}.draft"
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device must not be renamed over.
            with open(path, "wb") as stream:
                yield stream
            return
        replaces = target.exists()
        # The draft of a private file must never be open to others.
        with open(draft, "x+b", opener=partial(os.open, mode=0o600 if replaces else 0o666)) as stream:
            yield stream
            stream.flush()
            if replaces:
                _copy_permissions(target, stream.fileno())
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(old: Path, new: int) -> None:
    """Copies the owner, group, mode and access control list, as far as this user and the file system allow."""
    if os.name != "posix":
        return
    status = old.stat()
    for owner in -1, status.st_uid:  # Any member may give a file to a group, but only root to a user.
        with suppress(OSError):
            os.fchown(new, owner, status.st_gid)
    if hasattr(os, "setxattr"):
        with suppress(OSError):
            os.removexattr(new, _ACCESS_LIST)  # It came from the folder.
        with suppress(OSError):
            os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    mode = stat.S_IMODE(status.st_mode)
    if os.fstat(new).st_gid != status.st_gid:  # Another group gets only what everyone had.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):
        os.fchmod(new, mode)


def refuse_overwriting(output: FileName, inputs: Iterable[FileName | None]) -> None:
    for path in filter(None, inputs):
        with suppress(OSError):
            if os.path.samefile(output, path):
                raise InputError(f"{os.fspath(output)} is also an input; write to another file")
