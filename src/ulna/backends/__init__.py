"""The backends by name. Each is imported when it is first asked for.

Another package adds one by naming a subclass of `Backend` in the entry-point group "ulna.backends". Ulna asks its
`select` about each layer, and gives each run of consecutive layers that it took to `prepare`, as one `Part`. It may
compile `part.graph` into a single step. Ulna runs If and While itself.

A node has a `layer`, `inputs`, `outputs` and a `name`. Each of its values has a `shape`, a `dtype`, an `info`, and a
`constant` array if it is a weight. The `Executable` must keep no reference to the arrays that it is given, needs a
`clone` if it has buffers, and raises `DeviceError` if its device fails.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from ulna.backends.base import Backend, Executable
from ulna.core import DeviceError, Error, Refusal
from ulna.core.forks import delaying_forks, importing_on_use
from ulna.options import Options

if TYPE_CHECKING:
    from ulna.backends.parts import Part, Recipe
else:
    __getattr__ = importing_on_use(__name__, Part="parts", Recipe="parts")

__all__ = ["Backend", "Executable", "Part", "Recipe", "Refusal"]

_BUILT_IN = {
    "opencl": ("ulna.backends.opencl.backend", "Opencl"),
    "cpu": ("ulna.backends.cpu.backend", "Cpu"),
    "reference": ("ulna.backends.reference", "Reference"),
}
ALIASES = {"GpuAcc": "opencl", "CpuAcc": "cpu", "CpuRef": "reference"}


@delaying_forks()
def names(options: Options) -> tuple[str, ...]:
    """The backends to use, in order of preference."""
    if options.backends is None:
        from ulna.backends.opencl.presence import has_gpu

        first = ("opencl",) if options.device is not None or has_gpu() else ()
        return *first, "cpu", "reference"
    return tuple(dict.fromkeys(ALIASES.get(name, name) for name in options.backends))


@delaying_forks()
def create(options: Options) -> list[Backend]:
    return [_find(name)(name, options) for name in names(options)]


class Survey(NamedTuple):
    """What a backend can run on here, or else what stands in its way."""

    devices: list[dict[str, Any]]
    obstacle: str | None = None


@delaying_forks()
def survey(only: Sequence[str] = ()) -> dict[str, Survey]:
    found = {}
    for name in only or [*_BUILT_IN, *_installed()]:
        try:
            found[name] = Survey(_find(name).devices())
        except Error as error:
            found[name] = Survey([], str(error))
    return found


def _find(name: str) -> type[Backend]:
    if name in _BUILT_IN:
        module, attribute = _BUILT_IN[name]
        return getattr(import_module(module), attribute)
    if name not in (others := _installed()):
        raise DeviceError(f"there is no backend {name!r}; there are {', '.join([*_BUILT_IN, *others])}")
    try:
        return others[name].load()
    except Exception as error:
        raise DeviceError(f"the backend {name!r} is installed, but does not load: {error!r}") from error


def _installed() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="ulna.backends")}
