"""Renders a kernel as the text of LLVM IR, already in SSA form so that it needs no optimization pass."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import count

from ulna.loops.kernel import VOID, Branch, Kernel, Loop, Statement
from ulna.loops.llvm.modules import Function
from ulna.loops.llvm.spelling import constant, in_memory, mask, spell, suffix
from ulna.loops.types import BOOL, F32, U8, Type
from ulna.loops.values import Register, Variable

# An operation's instruction for floats, signed integers, unsigned ones and indices. @ marks an intrinsic.
_INSTRUCTIONS: dict[str, tuple[str, ...]] = {
    "add": ("fadd", "add", "add", "add nsw"),
    "subtract": ("fsub", "sub", "sub", "sub nsw"),
    "multiply": ("fmul", "mul", "mul", "mul nsw"),
    "divide": ("fdiv", "sdiv", "udiv", "udiv"),
    "remainder": ("", "srem", "urem", "urem"),
    "and": ("", "and", "and", "and"),
    "or": ("", "or", "or", "or"),
    "xor": ("", "xor", "xor", "xor"),
    "shift_left": ("", "shl", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr", "ashr"),
    "less": ("fcmp olt", "icmp slt", "icmp ult", "icmp slt"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule", "icmp sle"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne", "icmp ne"),
    "min": ("", "@smin", "@umin", "@smin"),
    "max": ("", "@smax", "@umax", "@smax"),
    "add_saturating": ("", "@sadd.sat", "@uadd.sat"),
    "negate": ("fneg",),
    "abs": ("@fabs",),
    "sqrt": ("@sqrt",),
    "floor": ("@floor",),
    "ceil": ("@ceil",),
    "round": ("@rint",),
    "multiply_add": ("@fmuladd",),
}
_COLUMNS = {"f": 0, "i": 1, "u": 2, "b": 2, "x": 3}
# Up to this stride, one wide load and a shuffle beat a load for each lane.
_SHUFFLED_STRIDE = 4
_LONG_BODY = 150

_Bindings = dict[Variable, str]


def render(kernel: Kernel, extremes: bool = False) -> Function:
    """`extremes` is for a processor whose maximum and minimum give NaN for NaN. They take 0 as above -0."""
    return _Renderer(extremes).function(kernel)


def _assigned(body: list[Statement]) -> Iterator[Variable]:
    for statement in body:
        if isinstance(statement, Loop):
            yield from _assigned(statement.body)
        elif isinstance(statement, Branch):
            yield from _assigned(statement.then + statement.otherwise)
        elif statement.op == "assign":
            yield statement.data


def _has_loop(body: list[Statement]) -> bool:
    nested = (x for x in body if not isinstance(x, Register))
    return any(isinstance(x, Loop) or _has_loop(x.then + x.otherwise) for x in nested)


def _extreme(choice: Register) -> tuple[str, Register, Register] | None:
    """Recognizes the selections that `Operand.maximum` and `minimum` make of floats."""
    condition, other, rest = choice.args
    if condition.op == "not_equal" and condition.args == (other, other) and rest.op == "select":
        condition, chosen, rest = rest.args
    else:
        chosen = other if other.known is not None and other.known == other.known else choice
    if choice.type != F32 or chosen is not other or condition.op != "less":
        return None
    name = {(rest, other): "maximum", (other, rest): "minimum"}.get((condition.args[0], condition.args[1]))
    return (name, rest, other) if name else None


@cache
def _handler(op: str) -> Callable[["_Renderer", Register], str]:
    return getattr(_Renderer, f"op_{op}", _Renderer.arithmetic)


class _Renderer:
    def __init__(self, extremes: bool) -> None:
        self.extremes = extremes
        self.lines: list[str] = []
        self.names: dict[Register, str] = {}
        self.declarations: dict[str, str] = {}
        self.numbers = count()
        self.label = "entry"
        self.variables: _Bindings = {}
        self.exits: list[tuple[str, list[tuple[str, _Bindings]]]] = []
        """For each open loop, its last label and the edges that lead there."""

    def function(self, kernel: Kernel) -> Function:
        self.names = {x: f"%p{position}" for position, x in enumerate(kernel.parameters)}
        for array in kernel.arrays:
            element, _, size = array.data
            self.names[array] = self.put(f"alloca [{size} x {in_memory(element)}], align 64")
        self.block(kernel.body)
        result = "void" if kernel.result is None else spell(kernel.result.type)
        self.lines.append(f"ret {'void' if kernel.result is None else self.typed(kernel.result)}")
        head = f"({', '.join(map(self.typed, kernel.parameters))}) #0 {{\nentry:"
        return Function(result, "\n".join([head, *self.lines, "}"]), frozenset(self.declarations.values()))

    def name(self, x: Register) -> str:
        return self.names.get(x) or self.names.setdefault(x, constant(x))

    def typed(self, x: Register) -> str:
        return f"{spell(x.type, x.lanes)} {self.name(x)}"

    def fresh(self, prefix: str = "%") -> str:
        """LLVM is a seventh quicker with numbers than with names. They must rise in the order of their lines."""
        return f"{prefix}{next(self.numbers)}"

    def put(self, instruction: str) -> str:
        name = f"%{next(self.numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def open(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label}:")

    def block(self, body: list[Statement]) -> None:
        for statement in body:
            if isinstance(statement, Register):
                self.names[statement] = _handler(statement.op)(self, statement)
            elif isinstance(statement, Loop):
                self.loop(statement)
            else:
                self.branch(statement)

    def edge(self) -> tuple[str, _Bindings]:
        return self.label, dict(self.variables)

    def merge(self, label: str, edges: list[tuple[str, _Bindings]], live: _Bindings) -> None:
        """Opens a block that several edges lead to."""
        self.open(label)
        self.variables = {}
        for variable in live:
            names = {bindings[variable] for _, bindings in edges}
            sources = ", ".join(f"[{bindings[variable]}, %{source}]" for source, bindings in edges)
            spelled = spell(variable.type, variable.lanes)
            self.variables[variable] = (
                names.pop() if len(names) == 1 else self.put(f"phi {spelled} {sources}")
            )

    def branch(self, branch: Branch) -> None:
        then, otherwise, end = (self.fresh("b") for _ in range(3))
        self.lines.append(f"br {self.typed(branch.condition)}, label %{then}, label %{otherwise}")
        before, edges = self.variables, []
        for label, body in ((then, branch.then), (otherwise, branch.otherwise)):
            self.open(label)
            self.variables = dict(before)
            self.block(body)
            self.lines.append(f"br label %{end}")
            edges.append(self.edge())
        self.merge(end, edges, before)

    def loop(self, loop: Loop) -> None:
        """The test is at the bottom, and also before the loop unless it is known to run."""
        head, end = self.fresh("b"), self.fresh("b")
        (entry, before), edges = self.edge(), []
        start, stop = self.name(loop.start), "" if loop.stop is None else self.name(loop.stop)
        if loop.stop is None or (None not in (loop.start.known, loop.stop.known) and int(start) < int(stop)):
            self.lines.append(f"br label %{head}")
        else:
            self.lines.append(
                f"br i1 {self.put(f'icmp slt i64 {start}, {stop}')}, label %{head}, label %{end}"
            )
            edges.append((entry, before))
        self.open(head)
        phis_at = len(self.lines)
        self.lines.append("")
        # An outer loop seldom has a variable to carry, and its body is long to search.
        assigned = dict.fromkeys(_assigned(loop.body)) if before else {}
        counter = phi = self.fresh()
        carried = {variable: self.fresh() for variable in assigned if variable in before}
        self.variables.update(carried)
        if stop and (_has_loop(loop.body) or (not carried and len(loop.body) > _LONG_BODY)):
            # LLVM would spend a tenth of its time on stepping the addresses of such loops, which gains nothing.
            counter = self.put(f'call i64 asm "", "=r,0"(i64 {phi})')
        self.names[loop.counter] = counter
        self.exits.append((end, edges))
        self.block(loop.body)
        self.exits.pop()
        following = self.put(f"add nsw i64 {counter}, {loop.step}")
        phis = [f"{phi} = phi i64 [{start}, %{entry}], [{following}, %{self.label}]"]
        for variable, name in carried.items():
            sources = f"[{before[variable]}, %{entry}], [{self.variables[variable]}, %{self.label}]"
            phis.append(f"{name} = phi {spell(variable.type, variable.lanes)} {sources}")
        self.lines[phis_at] = "\n".join(phis)
        again = self.put(f"icmp slt i64 {following}, {stop}") if stop else "true"
        self.lines.append(f"br i1 {again}, label %{head}, label %{end}")
        self.merge(end, [*edges, self.edge()], before)

    def op_leave(self, x: Register) -> str:
        (end, edges), onward = self.exits[-1], self.fresh("b")
        self.lines.append(f"br {self.typed(x.args[0])}, label %{end}, label %{onward}")
        edges.append(self.edge())
        self.open(onward)
        return ""

    def op_assign(self, x: Register) -> str:
        self.variables[x.data] = self.name(x.args[0])
        return ""

    op_declare = op_assign

    def op_read(self, x: Register) -> str:
        return self.variables[x.data]

    def arithmetic(self, x: Register) -> str:
        first, *others = x.args
        instruction = _INSTRUCTIONS[x.op][_COLUMNS[first.type.kind]]
        if instruction.startswith("@"):
            return self.call(f"llvm.{instruction[1:]}.{suffix(x.type, x.lanes)}", x)
        return self.put(", ".join([f"{instruction} {self.typed(first)}", *map(self.name, others)]))

    def call(self, function: str, x: Register) -> str:
        if function.startswith("llvm.") and function not in self.declarations:
            types = ", ".join(spell(arg.type, arg.lanes) for arg in x.args)
            self.declarations[function] = f"declare {spell(x.type, x.lanes)} @{function}({types})"
        return self.invoke(f"@{function}", x, x.args)

    def invoke(self, callee: str, x: Register, args: tuple[Register, ...]) -> str:
        instruction = f"call {spell(x.type, x.lanes)} {callee}({', '.join(map(self.typed, args))})"
        if x.type != VOID:
            return self.put(instruction)
        self.lines.append(instruction)
        return ""

    def op_intrinsic(self, x: Register) -> str:
        """One of LLVM's, or another function of the same module."""
        return self.call(x.data, x)

    def op_symbol(self, x: Register) -> str:
        """The address of something that the module defines."""
        return self.put(f"ptrtoint ptr @{x.data} to i64")

    def op_pin(self, x: Register) -> str:
        """The assembly must stay empty: llvmlite has a parser for it only for the host's own architecture."""
        return self.invoke(f'asm sideeffect "", "={x.data},0"', x, x.args)

    def op_call(self, x: Register) -> str:
        """The function whose address is the first argument."""
        return self.invoke(self.put(f"inttoptr {self.typed(x.args[0])} to ptr"), x, x.args[1:])

    def op_round_to_integer(self, x: Register) -> str:
        return self.call(f"llvm.lrint.{suffix(x.type, x.lanes)}.{suffix(x.args[0].type, x.lanes)}", x)

    def op_select(self, x: Register) -> str:
        if self.extremes and (found := _extreme(x)):
            function = f"llvm.{found[0]}.{suffix(x.type, x.lanes)}"
            return self.call(function, Register(x.kernel, "intrinsic", found[1:], x.type, x.lanes))
        return self.put(f"select {', '.join(map(self.typed, x.args))}")

    def op_cast(self, x: Register) -> str:
        old, new = x.args[0].type, x.type
        if old.is_float and new.is_float:
            instruction = "fpext" if new.bits > old.bits else "fptrunc"
        elif old.is_float or new.is_float:
            sign = "s" if old.is_signed or new.is_signed else "u"
            instruction = f"fpto{sign}i" if old.is_float else f"{sign}itofp"
        elif old == BOOL or new.bits > old.bits:
            instruction = "sext" if old.is_signed else "zext"
        else:
            instruction = "trunc" if new.bits < old.bits else "bitcast"
        return self.convert(instruction, x)

    def op_reinterpret(self, x: Register) -> str:
        return self.convert("bitcast", x)

    def convert(self, instruction: str, x: Register) -> str:
        """LLVM's integers have no sign, so a change of sign alone is no instruction."""
        source = x.args[0]
        old, new = spell(source.type, source.lanes), spell(x.type, x.lanes)
        return (
            self.name(source) if old == new else self.put(f"{instruction} {old} {self.name(source)} to {new}")
        )

    def op_splat(self, x: Register) -> str:
        return self.splat(spell(x.type, x.lanes), self.typed(x.args[0]), x.lanes)

    def splat(self, spelled: str, element: str, lanes: int) -> str:
        first = self.put(f"insertelement {spelled} poison, {element}, i32 0")
        return self.put(f"shufflevector {spelled} {first}, {spelled} poison, <{lanes} x i32> zeroinitializer")

    def op_shuffle(self, x: Register) -> str:
        first, second = x.args
        if x.lanes == 1:
            source, lane = divmod(x.data[0], first.lanes)
            return self.put(f"extractelement {self.typed(x.args[source])}, i32 {lane}")
        return self.shuffle(self.typed(first), self.typed(second), x.data)

    def shuffle(self, first: str, second: str, picks: tuple[int, ...]) -> str:
        return self.put(f"shufflevector {first}, {second}, {mask(picks)}")

    def op_vector(self, x: Register) -> str:
        if all(arg.known is not None for arg in x.args):
            return f"<{', '.join(map(self.typed, x.args))}>"
        return self.gather(spell(x.type, x.lanes), list(map(self.typed, x.args)))

    def gather(self, spelled: str, lanes: list[str]) -> str:
        vector = "poison"
        for lane, element in enumerate(lanes):
            vector = self.put(f"insertelement {spelled} {vector}, {element}, i32 {lane}")
        return vector

    def op_offset(self, x: Register) -> str:
        return self.offset(x.data[0], *map(self.name, x.args))

    def offset(self, element: Type, pointer: str, index: str | int) -> str:
        return self.put(f"getelementptr {in_memory(element)}, ptr {pointer}, i64 {index}")

    def op_retype(self, x: Register) -> str:
        return self.name(x.args[0])

    def op_pointer(self, x: Register) -> str:
        return self.put(f"inttoptr {self.typed(x.args[0])} to ptr")

    def op_address(self, x: Register) -> str:
        return self.put(f"ptrtoint {self.typed(x.args[0])} to i64")

    def op_load(self, x: Register) -> str:
        pointer, stride, stored = self.name(x.args[0]), x.data, in_memory(x.type, x.lanes)
        if stride == 1:
            loaded = self.put(f"load {stored}, ptr {pointer}, align 1")
        elif abs(stride) <= _SHUFFLED_STRIDE:
            reach = (x.lanes - 1) * stride
            wide, lowest = in_memory(x.type, abs(reach) + 1), min(reach, 0)
            span = self.put(f"load {wide}, ptr {self.offset(x.type, pointer, lowest)}, align 1")
            picks = tuple(lane * stride - lowest for lane in range(x.lanes))
            loaded = self.shuffle(f"{wide} {span}", f"{wide} poison", picks)
        else:
            scalar = in_memory(x.type)
            places = [self.offset(x.type, pointer, lane * stride) for lane in range(x.lanes)]
            loads = [self.put(f"load {scalar}, ptr {place}, align 1") for place in places]
            loaded = self.gather(stored, [f"{scalar} {name}" for name in loads])
        return self.put(f"icmp ne {stored} {loaded}, zeroinitializer") if x.type == BOOL else loaded

    def op_store(self, x: Register) -> str:
        pointer, value = x.args
        stored = in_memory(value.type, value.lanes)
        name = self.put(f"zext {self.typed(value)} to {stored}") if value.type == BOOL else self.name(value)
        if stored == "<3 x i8>":  # For AArch64, LLVM aborts if these were narrowed from 64 bits.
            for lane in range(3):
                byte = self.put(f"extractelement {stored} {name}, i32 {lane}")
                self.lines.append(f"store i8 {byte}, ptr {self.offset(value.type, self.name(pointer), lane)}")
            return ""
        self.lines.append(f"store {stored} {name}, {self.typed(pointer)}, align 1")
        return ""

    def op_stream(self, x: Register) -> str:
        """A store that bypasses the caches. Its address is a multiple of its size."""
        pointer, value = x.args
        alignment = value.type.bytes * value.lanes
        self.lines.append(
            f"store {self.typed(value)}, {self.typed(pointer)}, align {alignment}, !nontemporal !{{i32 1}}"
        )
        return ""

    def op_load_some(self, x: Register) -> str:
        pointer, (stored, scalar) = (
            self.name(x.args[0]),
            (in_memory(x.type, lanes) for lanes in (x.lanes, 1)),
        )
        first = self.splat(stored, f"{scalar} {self.put(f'load {scalar}, ptr {pointer}, align 1')}", x.lanes)
        operands = f"ptr {pointer}, i32 1, {self.first_lanes(x.args[1], x.lanes)}, {stored} {first}"
        function = self.masked("load", x, stored, f"ptr, i32, <{x.lanes} x i1>, {stored}")
        loaded = self.put(f"call {function}({operands})")
        return self.put(f"icmp ne {stored} {loaded}, zeroinitializer") if x.type == BOOL else loaded

    def op_store_some(self, x: Register) -> str:
        pointer, value, count = x.args
        stored = in_memory(value.type, value.lanes)
        name = self.put(f"zext {self.typed(value)} to {stored}") if value.type == BOOL else self.name(value)
        operands = f"{stored} {name}, {self.typed(pointer)}, i32 1, {self.first_lanes(count, value.lanes)}"
        function = self.masked("store", value, "void", f"{stored}, ptr, i32, <{value.lanes} x i1>")
        self.lines.append(f"call {function}({operands})")
        return ""

    def masked(self, access: str, vector: Register, result: str, parameters: str) -> str:
        name = f"llvm.masked.{access}.{suffix(U8 if vector.type == BOOL else vector.type, vector.lanes)}.p0"
        self.declarations[name] = f"declare {result} @{name}({parameters})"
        return f"{result} @{name}"

    def first_lanes(self, count: Register, lanes: int) -> str:
        """A mask, with its type."""
        numbers = f"<{lanes} x i32>"
        counts = self.splat(numbers, f"i32 {self.put(f'trunc {self.typed(count)} to i32')}", lanes)
        return f"<{lanes} x i1> {self.put(f'icmp slt {mask(tuple(range(lanes)))}, {counts}')}"

    def op_prefetch(self, x: Register) -> str:
        self.declarations["llvm.prefetch.p0"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
        self.lines.append(f"call void @llvm.prefetch.p0({self.typed(x.args[0])}, i32 0, i32 3, i32 1)")
        return ""

    def op_atomic_load(self, x: Register) -> str:
        return self.put(f"load atomic {spell(x.type)}, {self.typed(x.args[0])} acquire, align {x.type.bytes}")

    def op_exchange(self, x: Register) -> str:
        return self.put(f"atomicrmw xchg {', '.join(map(self.typed, x.args))} acq_rel")

    def op_atomic_add(self, x: Register) -> str:
        return self.put(f"atomicrmw add {', '.join(map(self.typed, x.args))} acq_rel")

    def op_compare_exchange(self, x: Register) -> str:
        """Gives whether it exchanged."""
        pair = self.put(f"cmpxchg {', '.join(map(self.typed, x.args))} acq_rel acquire")
        return self.put(f"extractvalue {{{spell(x.args[1].type)}, i1}} {pair}, 1")
