"""Which files a model may name. A stranger's model must not be able to read any but its own."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_MOST_LINKS = 40
_HUB_REPOSITORY = r"[a-z]+s--.+"
_HUB_SHARED_BLOB = r"blobs/[0-9a-f]{2}/[0-9a-f]{64}"


def belongs_to(model: Path, named: Path) -> bool:
    """Whether the file that `named` leads to, past any links, is one of the model's own.

    Those are the files in or below its folder, and that of the file it links to. In Hugging Face's cache, where every
    file is a link into a store that holds other models too, they are the files of its revision.
    """
    models, names = list(_links(model)), list(_links(named))
    target = Path(os.path.realpath(named))
    if not (revision := next(filter(None, map(hub_revision, models)), None)):
        return any(target.is_relative_to(path.parent) for path in (models[0], models[-1]))
    if target.is_relative_to(models[0].parent) or target.is_relative_to(revision):
        return True
    repository = revision.parents[1]
    in_store = target.parent == repository / "blobs" or (
        target.is_relative_to(repository.parent)
        and re.fullmatch(_HUB_SHARED_BLOB, target.relative_to(repository.parent).as_posix()) is not None
    )
    return in_store and any(name.is_relative_to(revision) for name in names)


def hub_revision(path: Path) -> Path | None:
    """The folder models--OWNER--NAME/snapshots/COMMIT that a file in Hugging Face's cache is under."""
    for folder in path.parents:
        if folder.parent.name == "snapshots" and re.fullmatch(_HUB_REPOSITORY, folder.parents[1].name):
            return folder
    return None


def _links(path: Path) -> Iterator[Path]:
    """The path and each that it leads to in turn, with their folders resolved."""
    # Unlike Path's methods, these do not raise on a name that is too long or on a loop of links.
    for _ in range(_MOST_LINKS):
        yield (path := Path(os.path.realpath(path.parent), path.name))
        if not os.path.islink(path):
            return
        path = path.parent / os.readlink(path)
