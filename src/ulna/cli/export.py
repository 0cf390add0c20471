from pathlib import Path
from typing import Annotated

from typer import Option

from ulna.cli import terminal
from ulna.cli.flags import Json, LoadOptions, Model
from ulna.core import InputError
from ulna.tools import export as tool


def export(
    model: Model,
    options: LoadOptions,
    output: Annotated[Path, Option(metavar="DIR", help="The folder to write NAME.o and NAME.h in.")],
    name: Annotated[str, Option(help="A C identifier. The function is NAME_run.")] = "net",
    target: Annotated[
        str | None,
        Option(
            metavar="aarch64|x86_64",
            help="Any processor of that kind, on Linux; or add -macos or -windows. By default, this machine.",
        ),
    ] = None,
    cpu: Annotated[
        str | None,
        Option(
            metavar="PROCESSOR",
            help="The processor to compile for: cortex-a76, neoverse-v2, x86-64-v3, znver4.",
        ),
    ] = None,
    largest: Annotated[
        list[str] | None,
        Option(
            metavar="AXIS=512|INPUT=1,3,640,640",
            help="Leave an axis, or an input's axes, open up to this size. May be repeated.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write an object file and a C header that run a model with no Python and no runtime.

    The code allocates nothing, and links only libc and libm. It runs on the calling thread, unless --threads is
    given: the function then takes a pool of the caller's, and shares its work among up to that many threads.

    --cpu takes a processor's name as Clang spells it, or an instruction set's, and implies the target. Without
    --cpu, aarch64 means Armv8.0, and x86_64 has only SSE2.
    """
    with terminal.progress("Compiling"):
        result = tool.export(model, output, name, target, cpu, dict(map(_largest, largest or ())), **options)
    taken = {place for size in result.sizes for place in size.places}
    for x in result.inputs:
        if fixed := [axis for axis in x.open_axes if (x.name, axis) not in taken]:
            which = "open sizes" if len(fixed) == len(x.open_axes) else "other open sizes"
            terminal.note(
                f"The {which} of {x.name!r} are fixed at {list(x.shape)}; --shape sets others, "
                "and --largest leaves them open."
            )
    if as_json:
        terminal.show_json(result)
        return
    terminal.show(
        f"Wrote {result.object} ({terminal.size(result.object_bytes)}) and {result.header}, for "
        f"{result.target} with {result.instruction_set}. The arena is {terminal.size(result.arena_bytes)}."
    )


def _largest(text: str) -> tuple[str, int | tuple[int, ...]]:
    name, _, given = text.rpartition("=")
    parts = given.replace("x", ",").split(",")
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise InputError(f"--largest is {text!r}; it needs to be like tokens=512 or image=1,3,640,640")
    return name, int(given) if len(parts) == 1 else tuple(map(int, parts))
