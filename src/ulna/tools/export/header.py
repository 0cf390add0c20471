"""The C header of an exported model. A model's own text appears only in string literals, and escaped."""

from collections.abc import Iterator, Sequence
from string import ascii_letters, digits

import ulna
from ulna.backends.cpu.isa.base import InstructionSet
from ulna.core import TensorInfo
from ulna.tools.export.interface import ALIGNMENT, Interface, Status

_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}
_PLAIN = frozenset((ascii_letters + digits + " _-.,:;/()[]").encode())

_STATEFUL = """
 *
 * The model has state, which lives in the arena and carries over from run to run.
 * Zero the arena again to reset it."""

_OPEN_TENSORS = """
 * A SHAPE, ELEMENTS and BYTES are the largest that the tensor can have. In a run it is dense in
 * the shape that it has then."""

_OPEN_RUN = """
 *
 * `sizes` has the {NAME}_SIZES sizes of this run, each from 0 to its LARGEST. Each output needs room
 * for its BYTES, and its shape in this run goes to the RANK numbers that `shapes` points to for it.
 * `shapes` may be null, and so may any of its pointers. The result is the run's status."""

_BAD_SIZES = """
/* A size is negative or past its largest, or the model does not take these sizes together. If the
 * sizes were given by the caller, nothing was run; others follow from the data. */
#define {NAME}_BAD_SIZES {bad_sizes}"""

_POOL = """\
#define {NAME}_THREADS {threads}

/* Threads of the caller's. `for_each` must call `task(work, i)` once for each i from 0 to below
 * `count`, in any order or all at once, and return when all those calls have. The count is at most
 * `threads`, and at most {NAME}_THREADS. */
typedef struct {{
    void (*for_each)(void *context, void (*task)(void *work, int64_t i), void *work, int64_t count);
    void *context;
    int64_t threads;
}} {name}_pool;

"""

_POOLED_RUN = """
 *
 * It shares the larger steps through `pool`, unless that is null."""

_FIXED_FUNCTION = "void {name}_run(const void *const inputs[], void *const outputs[], void *arena{pool});"
_OPEN_FUNCTION = """\
int {name}_run(const int64_t sizes[], const void *const inputs[], void *const outputs[],
    int64_t *const shapes[], void *arena{pool});"""

_TEMPLATE = """\
/* Written by Ulna {version} for {triple}, with {features}.
 * Link it with {name}.o and libm. */
#ifndef {NAME}_H
#define {NAME}_H

#include <stdint.h>

#define {NAME}_ARENA_BYTES {arena_bytes}
#define {NAME}_ARENA_ALIGNMENT {alignment}

/* Tensors are dense, with the last axis changing fastest.
 * Where one has a scale, real = scale * (stored - zero point).{open_tensors} */
{tensors}

#ifdef __cplusplus
extern "C" {{
#endif

{pool_type}/* Runs the model on the calling thread, and allocates nothing.
 *
 * `inputs` and `outputs` point to the tensors, in the order above. No output may overlap another
 * tensor or the arena. The arena is {NAME}_ARENA_BYTES, aligned to {alignment} bytes, and zeroed once
 * before the first run. Runs that have an arena each may happen at the same time.{open_run}{pooled_run}{state} */
{function}

#ifdef __cplusplus
}}
#endif

#define {NAME}_OK {ok}
/* An index in the data lay outside its axis. The run took 0 in its place, and so stayed within its memory. */
#define {NAME}_BAD_INDEX {bad_index}
/* A While did not end within Ulna's limits on trips and work, and was cut short. */
#define {NAME}_ENDLESS_LOOP {endless_loop}
/* This processor, or its system, lacks instructions that the code needs. Nothing was run. */
#define {NAME}_WRONG_PROCESSOR {wrong_processor}{size_status}

/* How the latest run in this arena ended. After any but {NAME}_OK, the outputs mean nothing, a state
 * is as it was before, and the arena is fit for the next run. */
#define {NAME}_STATUS(arena) ((int)*(const unsigned char *)(arena))

#endif
"""


def header(name: str, isa: InstructionSet, arena_bytes: int, interface: Interface) -> str:
    names = {"name": name, "NAME": name.upper(), **{status.name.lower(): status.value for status in Status}}
    is_pooled = interface.threads > 1
    names["pool"] = f", const {name}_pool *pool" if is_pooled else ""

    def if_open(text: str, otherwise: str = "") -> str:
        return (text if interface.is_open else otherwise).format(**names)

    return _TEMPLATE.format(
        version=ulna.__version__,
        triple=isa.triple,
        features=", ".join(sorted(isa.needs)),
        arena_bytes=arena_bytes,
        alignment=ALIGNMENT,
        tensors="\n".join(_definitions(f"#define {name.upper()}", interface)),
        state=_STATEFUL if interface.is_stateful else "",
        pool_type=_POOL.format(threads=interface.threads, **names) if is_pooled else "",
        pooled_run=_POOLED_RUN if is_pooled else "",
        open_tensors=if_open(_OPEN_TENSORS),
        open_run=if_open(_OPEN_RUN),
        size_status=if_open(_BAD_SIZES),
        function=if_open(_OPEN_FUNCTION, _FIXED_FUNCTION),
        **names,
    )


def _definitions(define: str, interface: Interface) -> Iterator[str]:
    yield f"{define}_INPUTS {len(interface.inputs)}"
    yield f"{define}_OUTPUTS {len(interface.outputs)}"
    if interface.is_open:
        yield f"{define}_SIZES {len(interface.sizes)}"
    numbers = {x.name: position for position, x in enumerate(interface.inputs)}
    for position, size in enumerate(interface.sizes):
        places = ", ".join(f"axis {axis} of input {numbers[name]}" for name, axis in size.places)
        yield f"\n/* sizes[{position}]: {places} */"
        yield f"{define}_SIZE_{position}_NAME {_string(size.name)}"
        yield f"{define}_SIZE_{position}_LARGEST {size.largest}"
    for side, infos in (("INPUT", interface.inputs), ("OUTPUT", interface.outputs)):
        for position, info in enumerate(infos):
            yield f"\n/* {_description(info)} */"
            yield from (f"{define}_{side}_{position}_{key} {x}" for key, x in _traits(info))


def _description(info: TensorInfo) -> str:
    several = info.quantization and info.quantization.axis is not None
    return f"{info.dtype} {list(info.shape)}{f', with {info.quantization}' if several else ''}"


def _traits(info: TensorInfo) -> Iterator[tuple[str, object]]:
    yield "NAME", _string(info.name)
    yield "TYPE", f"{info.dtype}_t" if info.dtype.kind in "iu" else _TYPES.get(info.dtype.name, "void")
    yield "RANK", info.rank
    yield "SHAPE", _list(info.shape or [1])
    yield "ELEMENTS", info.size
    yield "BYTES", info.nbytes
    if (quantization := info.quantization) and quantization.axis is None:
        yield "SCALE", f"{quantization.scale:.8e}f"
        yield "ZERO_POINT", f"({quantization.zero_point})"
    elif quantization:
        yield "SCALES", _list([f"{scale:.8e}f" for scale in quantization.scales])
        yield "ZERO_POINTS", _list(quantization.zero_points)


def _list(items: Sequence[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _string(text: str) -> str:
    encoded = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in encoded) + '"'
