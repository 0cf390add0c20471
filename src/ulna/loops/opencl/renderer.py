"""The text of one kernel or function."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from ulna.loops.kernel import VOID, Branch, Kernel, Loop, Statement
from ulna.loops.opencl.spelling import components, literal, pointer_to, register, spell, stored, vector
from ulna.loops.types import BOOL, F16, F32, F64, INDEX, POINTER, U32, Type
from ulna.loops.values import Register, Variable

_OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "remainder": "{} % {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "add_saturating": "add_sat({}, {})",
    "negate": "-{}",
    "abs": "fabs({})",
    "sqrt": "square_root({})",
    "floor": "floor({})",
    "ceil": "ceil({})",
    "round": "rint({})",
    "round_to_integer": "convert_int_rte({})",
    "multiply_add": "MULTIPLY_ADD({}, {}, {})",
}
# Wherever there is float64, it has a fused multiply and add, and division and `sqrt` round correctly.
_FOR_DOUBLES = {**_OPERATORS, "sqrt": "sqrt({})", "multiply_add": "fma({}, {}, {})"}
_WRAPPING = ("add", "subtract", "multiply", "shift_left")
_ON_VECTORS = ("add", "subtract", "multiply", "multiply_add")
_WIDEST_ACCESS = 16
# One pass over local memory's banks. Copies into it are far slower if they straddle two.
_BANK_BYTES = 128
# A compiler that unrolls a loop longer than this gains nothing, and takes its time.
_MOST_UNROLLED_LINES = 64


def render(kernel: Kernel) -> str:
    """The text that follows the function's name, so that equal kernels have equal texts."""
    return _Renderer(kernel).function()


def _is_native(x: Register | Variable) -> bool:
    return x.type == F32 and x.lanes in (2, 4, 8, 16)


def _instructions(body: Sequence[Statement]) -> Iterator[Register]:
    for statement in body:
        if isinstance(statement, Register):
            yield statement
        else:
            yield from _instructions(
                statement.body if isinstance(statement, Loop) else statement.then + statement.otherwise
            )


def _origin(address: Register) -> Register:
    """The parameter or array that it points into."""
    return _origin(address.args[0]) if address.op in ("offset", "retype", "displace") else address


class _Renderer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.lines: list[str] = []
        self.names: dict[Register | Variable, list[str]] = {}
        self.multiples: dict[Register, int] = {}
        """A number that an index is known to be a multiple of, or a pointer's alignment in bytes."""
        self.vectors: set[tuple[str, int]] = set()
        """The name and lanes of each of the language's vectors."""
        self.numbers = count()
        every = list(_instructions(kernel.body))
        self.shares_memory = any(x.op == "barrier" and x.data == "global" for x in every)
        loaded, written = (
            {_origin(x.args[0]) for x in every if x.op in (op, f"{op}_some")} for op in ("load", "store")
        )
        self.read_back = loaded & written
        """C lets a compiler reorder accesses of different types, so this memory moves only as its own type."""

    def function(self) -> str:
        kernel = self.kernel
        self.names = {x: [f"p{position}"] for position, x in enumerate(kernel.parameters)}
        for array in kernel.arrays:
            (element, space, size), name = array.data, self.fresh()
            alignment = _BANK_BYTES if space == "local" else _WIDEST_ACCESS
            self.lines.append(
                f"__{space} {spell(stored(element))} {name}[{size}] __attribute__((aligned({alignment})));"
            )
            self.names[array], self.multiples[array] = [name], _WIDEST_ACCESS
        self.block(kernel.body)
        return "\n".join([f"({', '.join(map(self.parameter, kernel.parameters))}) {{", *self.lines, "}"])

    def parameter(self, x: Register) -> str:
        if x.type != POINTER:
            return f"{spell(x.type)} {self.one(x)}"
        # `restrict` lets loads move ahead of stores, but also across barriers.
        alone = x.data[1] == "global" and not self.shares_memory
        return f"{pointer_to(*x.data)}{'restrict ' * alone}{self.one(x)}"

    def lanes(self, x: Register) -> list[str]:
        return [literal(x)] * x.lanes if x.op == "literal" else self.names[x]

    def one(self, x: Register) -> str:
        return self.lanes(x)[0]

    def whole(self, x: Register) -> str:
        lanes = self.lanes(x)
        name = lanes[0].removesuffix(".s0")
        if (name, x.lanes) in self.vectors and lanes == components(name, x.lanes):
            return name
        return f"({spell(x.type, x.lanes)})({lanes[0]})" if len(set(lanes)) == 1 else vector(x.type, lanes)

    def fresh(self) -> str:
        return f"v{next(self.numbers)}"

    def put(self, spelled: str, expression: str) -> str:
        name = self.fresh()
        self.lines.append(f"{spelled} {name} = {expression};")
        return name

    def put_vector(self, type: Type, lanes: int, expression: str) -> list[str]:
        name = self.put(spell(type, lanes), expression)
        self.vectors.add((name, lanes))
        return components(name, lanes)

    def each(self, x: Register, write: Callable[..., str]) -> list[str]:
        """Defines each lane from the arguments' lanes. Lanes that are alike are written once."""
        rows = list(zip(*(self.lanes(arg) * (x.lanes // arg.lanes) for arg in x.args), strict=True))
        names = {row: self.put(spell(x.type), write(*row)) for row in dict.fromkeys(rows)}
        return [names[row] for row in rows]

    def multiple(self, x: Register) -> int:
        return abs(x.data) if x.op == "literal" and x.type == INDEX else self.multiples.get(x, 1)

    def block(self, body: list[Statement]) -> None:
        for statement in body:
            if isinstance(statement, Loop):
                self.loop(statement)
            elif isinstance(statement, Branch):
                self.branch(statement)
            else:
                handler: Callable[[Register], list[str]] = getattr(
                    self, f"op_{statement.op}", self.arithmetic
                )
                self.names[statement] = handler(statement)

    def branch(self, branch: Branch) -> None:
        if branch.condition.known is not None:
            self.block(branch.then if branch.condition.known else branch.otherwise)
            return
        self.lines.append(f"if ({self.one(branch.condition)}) {{")
        self.block(branch.then)
        if branch.otherwise:
            self.lines.append("} else {")
            self.block(branch.otherwise)
        self.lines.append("}")

    def loop(self, loop: Loop) -> None:
        counter, head = self.fresh(), len(self.lines)
        self.names[loop.counter] = [counter]
        self.multiples[loop.counter] = math.gcd(self.multiple(loop.start), loop.step)
        test = "" if loop.stop is None else f"{counter} < {self.one(loop.stop)}"
        self.lines.append(
            f"for (int {counter} = {self.one(loop.start)}; {test}; {counter} += {loop.step}) {{"
        )
        self.block(loop.body)
        if len(self.lines) - head > _MOST_UNROLLED_LINES:
            self.lines.insert(head, "#pragma unroll 1")
        self.lines.append("}")

    def statement(self, text: str) -> list[str]:
        self.lines.append(f"{text};")
        return []

    def op_leave(self, x: Register) -> list[str]:
        return self.statement(f"if ({self.one(x.args[0])}) break")

    def copy(self, x: Register | Variable, lanes: list[str]) -> list[str]:
        if _is_native(x):
            return self.put_vector(x.type, x.lanes, lanes[0].removesuffix(".s0"))
        return [self.put(spell(x.type), lane) for lane in lanes]

    def op_declare(self, x: Register) -> list[str]:
        initial = x.args[0]
        self.names[x.data] = self.copy(
            x.data, [self.whole(initial)] if _is_native(initial) else self.lanes(initial)
        )
        return []

    def op_read(self, x: Register) -> list[str]:
        return self.copy(x, self.names[x.data])

    def op_assign(self, x: Register) -> list[str]:
        names, value = self.names[x.data], x.args[0]
        if _is_native(value):
            return self.statement(f"{names[0].removesuffix('.s0')} = {self.whole(value)}")
        return self.statement("; ".join(map("{} = {}".format, names, self.lanes(value))))

    def arithmetic(self, x: Register) -> list[str]:
        type = x.args[0].type
        form = (_FOR_DOUBLES if type == F64 else _OPERATORS)[x.op]
        if _is_native(x) and x.op in _ON_VECTORS:
            return self.put_vector(x.type, x.lanes, form.format(*map(self.whole, x.args)))
        if x.type == INDEX and x.op in ("multiply", "add", "subtract", "remainder", "min", "max"):
            known = map(self.multiple, x.args)
            self.multiples[x] = math.prod(known) if x.op == "multiply" else math.gcd(*known)
        if type == F32 and x.op == "divide":
            form = "quotient({}, {})"
        elif type == F16:
            form = form.replace("{}", "widen({})")
        elif x.op in ("min", "max") and type.bits < 32:
            # NVIDIA's assembler gets a comparison wrong if it follows a maximum of 16 bits.
            form = form.replace("{}", "(int){}")
        elif x.op in (("divide", "remainder") if type == INDEX else _WRAPPING) and not type.is_float:
            # C leaves signed overflow undefined, and divides faster without a sign.
            form = form.replace("{}", "(ulong){}" if type.bits == 64 and type != INDEX else "(uint){}")
        return self.each(x, form.format)

    def op_select(self, x: Register) -> list[str]:
        self.multiples[x] = math.gcd(*map(self.multiple, x.args[1:]))
        if x.type == POINTER:
            return [self.put(pointer_to(*x.data), "{} ? {} : {}".format(*map(self.one, x.args)))]
        return self.each(x, "{} ? {} : {}".format)

    def op_cast(self, x: Register) -> list[str]:
        source = "widen({})" if x.args[0].type == F16 else "{}"
        return self.each(x, (f"narrow({source})" if x.type == F16 else f"({spell(x.type)}){source}").format)

    def op_reinterpret(self, x: Register) -> list[str]:
        return self.reinterpret(self.lanes(x.args[0]), stored(x.args[0].type), stored(x.type))

    def reinterpret(self, lanes: list[str], old: Type, new: Type) -> list[str]:
        taken, given = max(new.bits // old.bits, 1), max(old.bits // new.bits, 1)
        return [
            lane
            for first in range(0, len(lanes), taken)
            for lane in self.put_vector(
                new, given, f"as_{spell(new, given)}({vector(old, lanes[first : first + taken])})"
            )
        ]

    def op_splat(self, x: Register) -> list[str]:
        return self.lanes(x.args[0]) * x.lanes

    def op_shuffle(self, x: Register) -> list[str]:
        lanes = self.lanes(x.args[0]) + self.lanes(x.args[1])
        return [lanes[pick] for pick in x.data]

    def op_vector(self, x: Register) -> list[str]:
        return list(map(self.one, x.args))

    def op_offset(self, x: Register) -> list[str]:
        base, offset = x.args
        self.multiples[x] = math.gcd(self.multiple(base), self.multiple(offset) * stored(x.data[0]).bytes)
        return [self.put(pointer_to(*x.data), f"{self.one(base)} + {self.one(offset)}")]

    def op_retype(self, x: Register) -> list[str]:
        self.multiples[x] = self.multiple(x.args[0])
        return [self.put(pointer_to(*x.data), f"({pointer_to(*x.data)}){self.one(x.args[0])}")]

    def op_displace(self, x: Register) -> list[str]:
        element, space, self.multiples[x] = x.data
        spelled = pointer_to(element, space)
        return [self.put(spelled, "({})({} + {})".format(spelled, *map(self.one, x.args)))]

    def op_size(self, x: Register) -> list[str]:
        self.multiples[x] = x.data
        return [self.put("int", f"(int){self.one(x.args[0])}")]

    def accesses(self, address: Register, lanes: int) -> Iterator[tuple[int, int, Type, str]]:
        """Covers the lanes with the widest accesses that are known to be aligned.

        Gives each one's first lane, its lanes, the type that it moves, and itself as a place in memory.
        """
        element, space, first = stored(address.data[0]), address.data[1], 0
        widest = max(1, math.gcd(self.multiple(address), _WIDEST_ACCESS) // element.bytes)
        in_words = element.bytes < U32.bytes and _origin(address) not in self.read_back
        while first < lanes:
            size = min(widest, 1 << (lanes - first).bit_length() - 1)
            word = U32 if in_words and size * element.bytes >= U32.bytes else element
            wide = pointer_to(word, space, size * element.bytes // word.bytes)
            name = self.one(address)
            yield first, size, word, f"{name}[{first}]" if size == 1 else f"*({wide})({name} + {first})"
            first += size

    def op_load(self, x: Register) -> list[str]:
        address, element = x.args[0], stored(x.type)
        if x.data != 1:
            return [self.put(spell(x.type), f"{self.one(address)}[{at * x.data}]") for at in range(x.lanes)]
        lanes = []
        for _, size, word, place in self.accesses(address, x.lanes):
            words = self.put_vector(word, size * element.bytes // word.bytes, place)
            lanes += words if word == element else self.reinterpret(words, word, element)
        return [self.put("bool", lane) for lane in lanes] if x.type == BOOL else lanes

    def op_store(self, x: Register) -> list[str]:
        address, value = x.args
        lanes = [f"(uchar){lane}" for lane in self.lanes(value)] if value.type == BOOL else self.lanes(value)
        element = stored(value.type)
        for first, size, word, place in self.accesses(address, value.lanes):
            part = lanes[first : first + size]
            self.statement(
                f"{place} = {vector(word, part if word == element else self.reinterpret(part, element, word))}"
            )
        return []

    def op_load_some(self, x: Register) -> list[str]:
        address, wanted = map(self.one, x.args)
        first = self.put(spell(x.type), f"{address}[0]")
        others = (f"{at} < {wanted} ? {address}[{at}] : {first}" for at in range(1, x.lanes))
        return [first, *(self.put(spell(x.type), lane) for lane in others)]

    def op_store_some(self, x: Register) -> list[str]:
        address, value, wanted = x.args
        for at, lane in enumerate(self.lanes(value)):
            self.statement(f"if ({at} < {self.one(wanted)}) {self.one(address)}[{at}] = {lane}")
        return []

    def op_prefetch(self, x: Register) -> list[str]:
        return []

    def op_intrinsic(self, x: Register) -> list[str]:
        return self.each(x, lambda *args: f"{x.data}({', '.join(args)})")

    def op_invoke(self, x: Register) -> list[str]:
        return self.statement(f"{x.data}({', '.join(map(self.one, x.args))})")

    def op_work_item(self, x: Register) -> list[str]:
        return [self.put("int", f"get_{x.data}_id(0)")]

    def op_barrier(self, x: Register) -> list[str]:
        return self.statement(f"barrier(CLK_{x.data.upper()}_MEM_FENCE)")

    def op_assembly(self, x: Register) -> list[str]:
        names = [] if x.type == VOID else [self.fresh() for _ in range(x.lanes)]
        if names:
            self.statement(f"{spell(x.type)} {', '.join(names)}")
        return self.assembly(x, names, "=", x.args)

    def op_update(self, x: Register) -> list[str]:
        return self.assembly(
            x, [self.put(spell(x.type), lane) for lane in self.lanes(x.args[0])], "+", x.args[1:]
        )

    def assembly(self, x: Register, names: list[str], access: str, args: Sequence[Register]) -> list[str]:
        outputs = ", ".join(f'"{access}{register(x)}"({name})' for name in names)
        inputs = ", ".join(
            f'"{register(arg)}"({"(uint)(size_t)" * (arg.type == POINTER and arg.data[1] == "local")}{lane})'
            for arg in args
            for lane in self.lanes(arg)
        )
        touches_memory = not names or any(arg.type == POINTER for arg in x.args)
        clobbers = ' : "memory"' * touches_memory
        self.statement(f'__asm__ volatile("{x.data}" : {outputs} : {inputs}{clobbers})')
        return names
