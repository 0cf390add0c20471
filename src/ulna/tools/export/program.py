"""A model's variants as one native function, with their kernels and weights, in one object file.

The function tries each variant's guards in turn, fills in the sizes of its steps, and takes them as `cpu` does. Where
shapes depend on data, it then chooses among the variants of the next stage.

The arena holds two words of its own, the workspace and the tables that the variants use in turn, the states, and
whatever passes between stages.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, islice

import numpy as np

from ulna.backends.cpu.abi import LARGEST_COUNT, Base, Context
from ulna.backends.cpu.compiler import Assembly, with_support
from ulna.backends.cpu.evaluation import bind_sizes
from ulna.backends.cpu.isa.base import InstructionSet
from ulna.backends.cpu.sizing import SizeTable
from ulna.core import ENTROPY, Array, UnsupportedError, limits, round_up
from ulna.core.sizes import LARGEST, Formulas
from ulna.loops import BOOL, I32, INDEX, U8, Index, Kernel, Pointer, Register, Type
from ulna.loops.llvm import Function, blank, module, render
from ulna.loops.values import Variable
from ulna.native import toolchain
from ulna.native.memory import Constant
from ulna.tools.export import steps as stepping
from ulna.tools.export.interface import ALIGNMENT, Interface, Status
from ulna.tools.export.processor import LIBC, ProcessorCheck, features_of
from ulna.tools.export.search import Written, every_variant
from ulna.tools.export.steps import STEPS, copy

# Code reaches its data by offsets of 32 bits.
_MOST_WEIGHT_BYTES = 2000 << 20
_WEIGHTS, _MODEL, _BIND = "ulna_weights", "ulna_model", "ulna_bind"
_DECLARATIONS = LIBC + "declare i32 @getentropy(ptr, i64)\n"
_STATUS, _STARTED = range(2)

_Places = dict[str, Pointer]


class ExportedProgram:
    def __init__(self, first: Sequence[Written], interface: Interface, isa: InstructionSet) -> None:
        self._isa, self._interface = isa, interface
        variants = list(every_variant(first))
        self._assemblies = [x.assembly for x in variants if x.assembly]
        self._places: dict[Constant, int] = {}
        self._weight_bytes = self.arena_bytes = self._used = 0
        self._k = k = Kernel()
        sizes, inputs, self._outputs, self._shapes = (k.buffer(INDEX) for _ in range(4))
        self._arena, self._pool = k.buffer(U8), k.buffer(INDEX)
        # LLVM believes that the weights are zeros, so it must not see what is read from them.
        self._weights = k.pointer(k.effect("symbol", (), INDEX, data=_WEIGHTS).pinned("r"), U8)
        self._flags = self._allocate(8).reinterpret(I32)
        self._workspace_bytes = max(x.workspace_bytes() for x in variants)
        self._workspace = self._allocate(self._workspace_bytes)
        self._symbols = self._words(max(x.symbols for x in variants))
        self._initials = _states_of(variants)
        self._states = {name: self._allocate(x.nbytes) for name, x in self._initials.items()}
        self._start()
        for number, position in enumerate(interface.symbols):
            self._symbols.store(number, sizes.load(position))
        fed = {x.name: k.pointer(inputs.load(at), U8) for at, x in enumerate(interface.inputs)}
        self._stage(first, partial(self._variant, fed, self._states))

    def object_file(self, function: str) -> bytearray:
        """It defines no other global symbol, so any number of models can be linked together."""
        if self._weight_bytes > _MOST_WEIGHT_BYTES:
            raise UnsupportedError(
                f"the packed weights take {self._weight_bytes:,} bytes, and an object file can have "
                f"{_MOST_WEIGHT_BYTES:,}; quantize the model, or export it in pieces"
            )
        isa = self._isa
        kernels = with_support(
            {name: x for own in self._assemblies for name, x in own.functions.items()}, isa
        )
        functions = {**self._entry(function), _MODEL: render(self._k), **stepping.functions(), **kernels}
        functions |= {_BIND: _bind()} if self._interface.is_open else {}
        text = module(functions, private=frozenset(functions) - {function}, core=isa.core) + _DECLARATIONS
        # As text, the weights would take three times the room, and LLVM would have to read them.
        marker = hashlib.sha256(text.encode()).digest()
        text += blank(_WEIGHTS, marker, max(self._weight_bytes, len(marker)))
        contents = bytearray(toolchain.object_file(text, isa.triple, isa.cpu, features_of(isa)))
        weights = np.frombuffer(contents, np.uint8)[contents.index(marker) :]
        for constant, place in self._places.items():
            weights[place : place + constant.block.size] = constant.block
        return contents

    def _entry(self, name: str) -> dict[str, Function]:
        """It checks the processor only until a run has started in the arena, since asking can take microseconds."""
        k, is_open = Kernel(), self._interface.is_open
        tables = [
            k.buffer(INDEX) if given else k.pointer(k.index(0), INDEX)
            for given in (is_open, True, True, is_open)
        ]
        flags = k.buffer(I32)
        pool = k.buffer(INDEX) if self._interface.threads > 1 else k.pointer(k.index(0), INDEX)
        check, runs = ProcessorCheck(k, self._isa), k.variable(flags.load(_STARTED).not_equal(0))
        with k.when(~runs.value):
            runs.value = check.passes()
        with k.when(runs.value):
            k.intrinsic(_MODEL, [x.address for x in (*tables, flags, pool)])
        with k.otherwise():
            flags.store(_STATUS, Status.WRONG_PROCESSOR)
        k.result = flags.load(_STATUS) if is_open else None
        return check.functions(name)

    def _allocate(self, nbytes: int) -> Pointer:
        place = self._used
        self._used += round_up(nbytes, ALIGNMENT)
        self.arena_bytes = max(self.arena_bytes, self._used)
        return self._arena + place

    def _words(self, count: int) -> Pointer:
        return self._allocate(8 * count).reinterpret(INDEX)

    def _place(self, constant: Constant) -> int:
        if constant not in self._places:
            self._places[constant] = self._weight_bytes
            self._weight_bytes += round_up(constant.block.size, ALIGNMENT)
        return self._places[constant]

    def _constant(self, array: Array) -> Pointer:
        return self._weights + self._place(Constant.of(array))

    def _start(self) -> None:
        k = self._k
        with k.when(self._flags.load(_STARTED).equal(0)):
            for name, initial in self._initials.items():
                if any(initial.tobytes()):
                    copy(self._states[name], self._constant(initial), initial.nbytes)
        if ENTROPY in self._states:  # Should this fail, the count of runs still makes each draw differ.
            k.intrinsic(
                "getentropy", (self._states[ENTROPY].address, k.index(self._initials[ENTROPY].nbytes)), I32
            )
        self._flags.store(_STARTED, 1)
        self._flags.store(_STATUS, Status.BAD_SIZES)  # Unless a last stage takes them.

    def _stage(self, variants: Sequence[Written], run: Callable[[Written], Register]) -> None:
        """Tries each in turn. Their memory overlaps, since only one is taken."""
        used, waiting = self._used, self._k.variable(self._k.literal(True, BOOL))
        for written in variants:
            with self._k.when(waiting.value):
                waiting.value = ~run(written)
            self._used = used

    def _variant(self, tensors: _Places, states: _Places, written: Written) -> Register:
        """Runs it, and the stages after it, if it serves the sizes. Gives whether it does."""
        k, variant = self._k, written.variant
        if variant.deciders:
            outputs = {name: self._allocate(nbytes) for name, nbytes in _rooms(written).items()}
        else:
            outputs = {x.name: k.pointer(self._outputs.load(at), U8) for at, x in enumerate(variant.outputs)}
        following = {name: self._allocate(x.nbytes) for name, x in variant.states.items()}
        table, shapes = self._table(written)
        fits, has_run, values = self._attempt(written, table, tensors | states, outputs | following)
        with k.when(has_run):
            if written.trips:
                self._loop(written, tensors | outputs, states | following)
            elif variant.deciders:
                self._go_on(written, tensors | outputs, states | following)
            else:
                self._finish(states | following, [list(map(values.load, shape)) for shape in shapes])
        return fits

    def _table(self, written: Written) -> tuple[SizeTable, list[list[int]]]:
        """With the conditions for running it, and the lines for the shapes of its outputs."""
        table, variant, sizes = SizeTable(), written.variant, self._interface.sizes
        if not self._interface.is_open:
            return table, []
        largest = [sizes[position].largest for position in self._interface.symbols]
        for number in range(written.symbols):
            table.bound([table.line("symbol", number)], largest[number] if number < len(largest) else LARGEST)
        table.bound(table.add(variant.guards.formulas))
        extents = iter(table.add(variant.shapes))
        shapes = [list(islice(extents, x.rank)) for x in variant.outputs]
        for shape, room in zip(shapes, written.largest_outputs(), strict=True):
            table.bound([table.product(1, shape)], room.size)
        return table, shapes

    def _attempt(
        self, written: Written, table: SizeTable, given: _Places, wanted: _Places
    ) -> tuple[Register, Register, Pointer]:
        """Gives whether the sizes fit, whether it then ran to the end, and the values of the table's lines."""
        k, variant, assembly = self._k, written.variant, written.assembly
        steps = self._constant(assembly.calls.words) if assembly else self._weights
        if assembly and assembly.calls.is_open:
            stored, steps = steps, self._words(assembly.calls.words.size)
            copy(steps, stored, assembly.calls.words.nbytes)
        needs: Sequence[Index]
        if self._interface.is_open:
            arena, scratch = table.patch(assembly.calls) if assembly else [table.line("number", 0)] * 2
            total = table.line("add", arena, table.product(self._interface.threads, [scratch]))
            table.bound([total], self._workspace_bytes)
            values = self._words(len(table.lines))
            arguments = self._constant(table.words()), self._symbols, values, steps
            fits = k.intrinsic(_BIND, [x.address for x in arguments], INDEX).not_equal(0)
            needs = values.load(arena), values.load(scratch)
        else:
            fits, values = k.literal(True, BOOL), self._symbols
            needs = assembly.calls.formulas(())[:2] if assembly else ()
        has_run = k.variable(fits)
        if assembly:
            with k.when(fits):
                arrays = [*(given[name] for name in (*variant.inputs, *variant.states)), *wanted.values()]
                with k.when((status := self._run(assembly, steps, needs, arrays)).not_equal(Status.OK)):
                    self._flags.store(_STATUS, status.cast(I32))
                    has_run.value = k.literal(False, BOOL)
        return fits, has_run.value, values

    def _run(
        self, assembly: Assembly, steps: Pointer, needs: Sequence[Index], arrays: Sequence[Pointer]
    ) -> Register:
        """Gives the status. It `needs` some bytes for its tensors, and then some for each thread."""
        k, calls, used = self._k, assembly.calls, self._used
        faults = self._allocate(4 * (1 + len(assembly.faults))).reinterpret(I32)
        faults.store(0, 0)
        first = {Base.ARENA: self._workspace, Base.FAULTS: faults}
        bases = self._words(len(first) + len(arrays) + len(assembly.constants))
        for number, pointer in enumerate([*map(first.__getitem__, range(Base.COUNT)), *arrays]):
            bases.store(number, pointer.as_index)
        offsets = np.array(list(map(self._place, assembly.constants)), np.int64)
        places = self._constant(offsets).reinterpret(INDEX)
        with k.loop(len(assembly.constants)) as at:
            bases.store(at + len(first) + len(arrays), self._weights.as_index + places.load(at))
        kernels, context = self._words(len(calls.kernels)), self._words(Context.COUNT)
        for number, name in enumerate(calls.kernels):
            kernels.store(number, k.effect("symbol", (), INDEX, data=name))
        fields: dict[int, Index] = {
            Context.STEPS: steps.as_index,
            Context.STEP_COUNT: calls.steps,
            Context.KERNELS: kernels.as_index,
            Context.BASES: bases.as_index,
            Context.POSITION: 0,
            Context.CIRCUIT: 0,
            Context.MOST_TRIPS: min(limits.loop_trips, LARGEST_COUNT),
            Context.MOST_WORK: min(limits.work, LARGEST_COUNT),
            Context.SCRATCH: (self._workspace + needs[0]).as_index,
            Context.SCRATCH_BYTES: needs[1],
        }
        for field, value in fields.items():
            context.store(field, value)
        self._used = used
        return k.intrinsic(STEPS, [context.address, self._pool.address], INDEX)

    def _go_on(self, written: Written, tensors: _Places, states: _Places) -> None:
        for known, variants in written.following:
            with self._k.when(self._is_chosen(written, known, tensors)):
                self._stage(variants, partial(self._variant, tensors, states))

    def _is_chosen(self, written: Written, known: dict[str, Array], tensors: _Places) -> Register:
        """Whether the deciders that are flags have those values. The others give the next stage's new symbols."""
        chosen, numbers = self._k.literal(True, BOOL), count(written.symbols)
        for name, array in known.items():
            for at, value in enumerate(array.ravel().tolist()):
                found = tensors[name].reinterpret(Type.of(array.dtype)).load(at)
                if array.dtype == np.bool_:
                    chosen &= found if value else ~found
                else:
                    self._symbols.store(next(numbers), found.cast(INDEX))
        return chosen

    def _loop(self, head: Written, tensors: _Places, states: _Places) -> None:
        """If a trip fails, the condition still holds afterwards, so nothing follows."""
        k, ended = self._k, head.following[0][0]
        own = {name: self._allocate(x.nbytes) for name, x in _states_of(head.trips).items()}
        for name, place in own.items():
            copy(place, states[name], self._initials[name].nbytes)
        with k.loop(None):
            k.leave_if(self._is_chosen(head, ended, tensors))
            went = k.variable(k.literal(False, BOOL))
            self._stage(head.trips, partial(self._trip, _rooms(head), tensors | own, went))
            k.leave_if(~went.value)
        self._go_on(head, tensors, states | own)

    def _trip(self, rooms: dict[str, int], places: _Places, went: Variable, written: Written) -> Register:
        """Its outputs are copied to where the head's are, or to the end of those."""
        variant, (table, shapes), copies = written.variant, self._table(written), {}
        assert variant.trip
        for x, shape in zip(variant.outputs, shapes, strict=True):
            kept = written.graph.inputs[x.name].info.nbytes if x.name in variant.trip.appended else 0
            copies[x.name] = *table.add(Formulas.of([kept])), table.product(x.dtype.itemsize, shape)
            table.bound([table.line("add", *copies[x.name])], rooms[x.name])
        for name, initial in variant.states.items():
            copies[name] = table.line("number", 0), table.line("number", initial.nbytes)
        outputs = {x.name: self._allocate(x.nbytes) for x in written.largest_outputs()}
        outputs |= {name: self._allocate(x.nbytes) for name, x in variant.states.items()}
        fits, went.value, values = self._attempt(written, table, places, outputs)
        with self._k.when(went.value):
            for name, (start, nbytes) in copies.items():
                copy(places[name] + values.load(start), outputs[name], values.load(nbytes))
        return fits

    def _finish(self, states: _Places, shapes: Sequence[Sequence[Register]]) -> None:
        k = self._k
        for name, home in self._states.items():
            if states[name] is not home:
                copy(home, states[name], self._initials[name].nbytes)
        with k.when(self._shapes.as_index.not_equal(0)):
            for position, (shape, x) in enumerate(zip(shapes, self._interface.outputs, strict=False)):
                with k.when((wanted := self._shapes.load(position)).not_equal(0)):
                    for axis, size in enumerate(shape if len(shape) == x.rank else [k.index(0)] * x.rank):
                        k.pointer(wanted, INDEX).store(axis, size)
        self._flags.store(_STATUS, Status.OK)


def _rooms(written: Written) -> dict[str, int]:
    """The bytes for each output. At a loop's head, that is the most that any trip leaves there."""
    rooms = {x.name: x.nbytes for x in written.largest_outputs()}
    for later in (*written.trips, *written.following[0][1]) if written.trips else ():
        for name in rooms.keys() & later.graph.inputs.keys():
            rooms[name] = max(rooms[name], later.largest_input(name))
    return rooms


def _states_of(variants: Sequence[Written]) -> dict[str, Array]:
    """Their initial values."""
    initials: dict[str, Array] = {}
    for name, initial in (state for x in variants for state in x.variant.states.items()):
        if initials.setdefault(name, initial).shape != initial.shape:
            raise UnsupportedError(f"the shape of the state {name!r} depends on the sizes; fix those")
    return initials


def _bind() -> Function:
    k = Kernel()
    k.result = bind_sizes(k, *[k.buffer(INDEX) for _ in range(4)]).cast(INDEX)
    return render(k)
