"""What the machine code in a `.ulna` file was made for, and whether that holds here."""

import hashlib
import platform
import sys
from collections.abc import Mapping, Sequence, Set
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from ulna.backends.cpu.abi import BYTES_OFFSET
from ulna.core.selection import Selection
from ulna.native import system
from ulna.options import Options

_NOT_IN_CODE = (
    "backends",
    "shapes",
    "signature",
    "outputs",
    "cache",
    "trust_code",
    "pool",
    "device",
    "tuning",
)
_RUNNER = ("backends/cpu/*.py", "native/*.py", "runtime/**/*.py", "core/formulas.py", "core/types.py")
"""The source that runs the code. In a checkout, it may change while the version does not."""


class Target(NamedTuple):
    """Any Linux machine that has these features."""

    architecture: str
    features: Set[str]


class StoredCode(NamedTuple):
    chunks: Sequence[bytes | memoryview]
    target: Target | None
    """None for code that was tuned to this machine and its threads."""
    selections: Sequence[Selection]
    """Those that it serves beside the one that the file was saved with."""

    def made_for(self, options: Options) -> dict[str, Any]:
        if self.target is None:
            return _here(options, is_portable=False)
        own = {"system": f"linux {self.target.architecture}", "features": sorted(self.target.features)}
        return _here(options, is_portable=True) | own


def mismatch(made_for: Mapping[str, Any], options: Options) -> str | None:
    """Why the code cannot be used."""
    here = _here(options, is_portable="features" in made_for)
    if differences := [name for name in here if made_for.get(name) != here[name]]:
        return f"it was made for a different {' and '.join(differences)}"
    if "features" in made_for:
        from ulna.native import features

        if lacking := features.lacking({*made_for["features"]}):
            return f"it was made for a processor with {', '.join(lacking)}, which this one lacks"
    return None


def _here(options: Options, is_portable: bool) -> dict[str, Any]:
    """By the names that a warning gives them."""
    from ulna import __version__

    root = Path(__file__).parents[2]
    runner = b"".join(path.read_bytes() for files in _RUNNER for path in sorted(root.glob(files)))
    chosen = [option.name for option in fields(options) if option.name not in _NOT_IN_CODE]
    found = {
        "release of Ulna": f"{__version__} {_digest(runner)}",
        "kind of Python": f"{sys.implementation.name} {BYTES_OFFSET}",
        "system": f"{sys.platform} {platform.machine()}",
        **{f"value of {name}": str(getattr(options, name)) for name in chosen},
    }
    if is_portable:
        del found["value of threads"]
        return found
    return found | {"processor": _digest((system.processor() + system.forced_instruction_set()).encode())}


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]
