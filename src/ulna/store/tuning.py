"""The option that says how `opencl` tunes its kernels."""

import os
from collections.abc import Callable
from copy import copy
from dataclasses import field
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ulna.core import InputError, frozen
from ulna.store import cache

if TYPE_CHECKING:
    from ulna.store.files import FileName
    from ulna.store.tuning_files import Records

LEVELS = ("none", "rapid", "normal", "exhaustive")


@frozen
class Tuning:
    """How the `opencl` backend chooses work-group sizes and tiles.

    `level` is how hard to search for a kernel that `file` has no record of: "none", "rapid", "normal" or
    "exhaustive", or 0 to 3. In the mode "update" the results are saved there; "use" never searches or writes.
    `file` defaults to one in the cache folder. `seconds` bounds the search of each load.
    """

    level: str | int = "none"
    file: "FileName | None" = None
    mode: Literal["use", "update"] = "update"
    seconds: float | None = None
    progress: Callable[[int, int], object] | None = field(default=None, compare=False, repr=False)
    """Is told the kernels that are done, and their number."""
    searched: "Records" = field(default_factory=dict, init=False, compare=False, repr=False)
    """What the searches of loads with this object have found."""
    used: "Records" = field(default_factory=dict, init=False, compare=False, repr=False)
    """What those loads have chosen by."""
    carried: "Records" = field(default_factory=dict, init=False, compare=False, repr=False)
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

    def carrying(self, records: "Records") -> "Tuning":
        twin = copy(self)
        object.__setattr__(twin, "carried", records)
        return twin
