"""The arguments and flags that commands share. A command takes one by annotating a parameter with it."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from itertools import product
from typing import Annotated, Any

from typer import Argument, Option

import ulna
from ulna.cli import terminal
from ulna.core import InputError, frozen
from ulna.core.pixels import USUAL_SCALINGS
from ulna.core.sizes import LARGEST
from ulna.tools.files.preprocessing import Preprocessing

Model = Annotated[str, Argument(metavar="MODEL", help="A model file, or hf://OWNER/NAME/FILE.")]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT",
        help=".npy, .npz, image or sound files, as FILE or NAME=FILE; or values, as NAME=16000.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


@frozen
class Group:
    """Marks a parameter that stands for several flags: those of `make`, which gives its value."""

    make: Callable[..., Any]


def _loading(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="Loading the model")


def _load_options(
    backends: Annotated[
        str | None, _loading("In order of preference, such as opencl,cpu.", metavar="NAMES")
    ] = None,
    device: Annotated[
        str | None,
        _loading("For opencl: an index or a part of a name, from `ulna devices`.", metavar="DEVICE"),
    ] = None,
    threads: Annotated[int | None, _loading("For cpu. By default, one for each usable core.")] = None,
    shapes: Annotated[
        list[str] | None,
        _loading("Fixes an input's shape. May be repeated.", "--shape", metavar="NAME=1,3,320,320"),
    ] = None,
    signature: Annotated[
        str | None, _loading("Which of a TFLite model's signatures.", metavar="NAME")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        _loading(
            "A tensor to give in place of the model's outputs. May be repeated.", "--outputs", metavar="NAME"
        ),
    ] = None,
    carry: Annotated[
        list[str] | None,
        _loading(
            "An input that takes an output of the run before. A `*` is any text. May be repeated.",
            metavar="INPUT=OUTPUT",
        ),
    ] = None,
    precision: Annotated[
        str | None, _loading("float16 stores float32 tensors in half the room.", metavar="float16|float32")
    ] = None,
    keep_float32: Annotated[
        list[str] | None, _loading("A layer to leave out of float16. May be repeated.", metavar="LAYER")
    ] = None,
    fast_math: Annotated[
        bool | None,
        _loading(
            "Reorder float arithmetic, and round to 8 bits where the model allows it. On by default.",
            "--fast-math/--no-fast-math",
        ),
    ] = None,
    rounding: Annotated[
        str | None, _loading("How 8-bit sums are requantized.", metavar="float|fixed_point")
    ] = None,
    tuning: Annotated[
        str | None,
        _loading("For opencl: a file from `ulna tune`. By default, the stored results.", metavar="FILE"),
    ] = None,
    cache: Annotated[bool, _loading("Keep compiled code on disk.")] = True,
    trust_code: Annotated[bool, _loading("Run the machine code in a .ulna file.", "--trust-code")] = False,
) -> dict[str, Any]:
    given = {**locals(), "shapes": dict(map(_shape, shapes)) if shapes else None, "outputs": outputs or None}
    given["carry"] = dict(map(_carried, carry)) if carry else None
    given["tuning"] = None if tuning is None else ulna.Tuning(file=tuning, mode="use")
    return {name: value for name, value in given.items() if value is not None}


def _carried(text: str) -> tuple[str, str]:
    name, _, output = text.partition("=")
    if not name or not output:
        raise InputError(f"--carry is {text!r}; it needs an input and an output, as in 'past.*=present.*'")
    return name, output


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace("x", ",").split(",") if sizes else []
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise InputError(f"--shape is {text!r}; it needs an input's name and sizes, as in input=1,3,320,320")
    return name, tuple(map(int, parts))


def _sweep(
    sizes: Annotated[
        list[str] | None,
        Option(
            "--size",
            metavar="AXIS=SIZES",
            help="An open axis's size, several as 1,8,32, or a range as 8..512, which doubles. May be repeated.",
        ),
    ] = None,
) -> list[dict[str, int]]:
    """Every combination of them."""
    choices = dict(map(_axis_sizes, sizes or ()))
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _one_size(
    sizes: Annotated[
        list[str] | None,
        Option("--size", metavar="AXIS=SIZE", help="An open axis's size, which stays open. May be repeated."),
    ] = None,
) -> dict[str, int]:
    first, *others = _sweep(sizes)
    if others:
        raise InputError("--size takes one size for each axis here; only `ulna bench` takes several")
    return first


def _axis_sizes(text: str) -> tuple[str, list[int]]:
    name, _, listed = text.rpartition("=")
    sizes = []
    for part in listed.split(","):
        ends = [x.strip() for x in part.split("..", 1)]
        if not (name and all(map(str.isdecimal, ends)) and int(ends[0]) <= int(ends[-1]) <= LARGEST):
            raise InputError(f"--size is {text!r}; it needs an axis's name and sizes, as in length=128")
        size, last = int(ends[0]), int(ends[-1])
        while size < last:
            sizes.append(size)
            size = max(2 * size, 1)
        sizes.append(last)
    return name, sizes


def _reading(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="Reading images and sound")


def _preprocessing(
    pixels: Annotated[
        str | None,
        _reading(
            "What pixels are scaled to. By default, what the model says.", metavar="|".join(USUAL_SCALINGS)
        ),
    ] = None,
    mean: Annotated[
        str | None, _reading("Taken from pixels of 0 to 255: one, or one a channel.", metavar="NUMBERS")
    ] = None,
    std: Annotated[str | None, _reading("Divides the pixels, after the mean.", metavar="NUMBERS")] = None,
    bgr: Annotated[bool, _reading("The model takes blue first.", "--bgr")] = False,
    sample_rate: Annotated[int, _reading("What the model takes; sound is resampled to it.")] = 16_000,
) -> Preprocessing:
    return Preprocessing(_numbers("--mean", mean), _numbers("--std", std), bgr, sample_rate, pixels)


def _numbers(flag: str, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"{flag} is {text!r}; it needs to be like 127.5 or 123.7,116.3,103.5") from None


LoadOptions = Annotated[dict[str, Any], Group(_load_options)]
"""Keywords for `ulna.load`."""
Reading = Annotated[Preprocessing, Group(_preprocessing)]
Sizes = Annotated[dict[str, int], Group(_one_size)]
"""For the open axes of a made-up input, by their names."""
Sweep = Annotated[list[dict[str, int]], Group(_sweep)]
_Verbose = Annotated[
    bool, Option("--verbose", "-v", help="Report each compile, with its reason and its time.")
]


def with_groups_spelled_out(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with a parameter for each flag, and with --verbose."""
    own, groups = [], {}
    for parameter in inspect.signature(command).parameters.values():
        mark = getattr(parameter.annotation, "__metadata__", [None])[0]
        if isinstance(mark, Group):
            groups[parameter.name] = mark.make, inspect.signature(mark.make).parameters
        else:
            own.append(parameter)

    @wraps(command)
    def spelled_out(verbose: bool, **given: Any) -> None:
        made = {name: make(*map(given.pop, flags)) for name, (make, flags) in groups.items()}
        with terminal.showing_log() if verbose else nullcontext():
            command(**given, **made)

    own.append(
        inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_Verbose)
    )
    parameters = own + [flag for _, flags in groups.values() for flag in flags.values()]
    vars(spelled_out)["__signature__"] = inspect.Signature(
        [x.replace(kind=x.KEYWORD_ONLY) for x in parameters]
    )
    spelled_out.__annotations__ = {x.name: x.annotation for x in parameters}
    return spelled_out
