"""A plan as one native function, with its kernels and weights, in one object file.

The arena holds two words of its own, the workspace that the parts use in turn, the kernels' table of
bases, the states, and whatever passes between the plan's steps.
"""

import hashlib
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from ulna.backends.base import Part
from ulna.backends.cpu import abi
from ulna.backends.cpu.compiler import Assembly, with_support
from ulna.backends.cpu.isa.base import InstructionSet
from ulna.core import Array, UnsupportedError, limits, round_up
from ulna.graph import ENTROPY, Value
from ulna.graph.ports import ports_of
from ulna.layers import If
from ulna.loops import BOOL, I32, INDEX, U8, Kernel, Pointer, Register
from ulna.loops.llvm import Function, blank, module, render
from ulna.native import toolchain
from ulna.native.memory import Constant
from ulna.optimizer import Plan, Step
from ulna.optimizer.footprint import work
from ulna.tools.export.processor import LIBC, ProcessorCheck

ALIGNMENT = 64
# Code reaches its data by offsets of 32 bits.
_MOST_WEIGHT_BYTES = 2000 << 20
_WEIGHTS, _PLAN = "ulna_weights", "ulna_plan"
_DECLARATIONS = LIBC + "declare i32 @getentropy(ptr, i64)\n"
_STATUS, _STARTED = range(2)
_WEIGHTS_BASE = len(abi.Base)


class Status(IntEnum):
    """The arena's first word, after a run."""

    OK = 0
    BAD_INDEX = 1
    """What a kernel stores when it faults."""
    ENDLESS_LOOP = 2
    WRONG_PROCESSOR = 3


class ExportedProgram:
    def __init__(self, plan: Plan, isa: InstructionSet) -> None:
        self._isa, self._assemblies = isa, {id(part): Assembly(part, isa, 1) for part in plan.parts}
        self._places: dict[Constant, int] = {}
        self._weight_bytes = self.arena_bytes = 0
        self._k = k = Kernel()
        inputs, outputs, self._arena = k.buffer(INDEX), k.buffer(INDEX), k.buffer(U8)
        # LLVM believes that the weights are zeros, so it must not see what is read from them.
        self._weights = k.pointer(k.effect("symbol", (), INDEX, data=_WEIGHTS).pinned("r"), U8)
        self._flags = self._allocate(8).reinterpret(I32)
        parts = self._assemblies.values()
        self._workspace = self._allocate(
            max((x.part.arena_bytes + x.scratch_bytes for x in parts), default=0)
        )
        arrays = max((x.arrays for x in parts), default=0)
        self._bases = self._allocate(8 * (_WEIGHTS_BASE + 1 + arrays)).reinterpret(INDEX)
        self._bases.store(abi.Base.ARENA, self._workspace.as_index)
        self._bases.store(abi.Base.FAULTS, self._flags.as_index)
        self._bases.store(_WEIGHTS_BASE, self._weights.as_index)
        self._trips: Pointer | None = None
        self._run(plan, inputs, outputs)

    def object_file(self, function: str) -> bytearray:
        """It defines no other global symbol, so any number of models can be linked together."""
        if self._weight_bytes > _MOST_WEIGHT_BYTES:
            raise UnsupportedError(
                f"the packed weights take {self._weight_bytes:,} bytes, and an object file can have "
                f"{_MOST_WEIGHT_BYTES:,}; quantize the model, or export it in pieces"
            )
        isa, parts = self._isa, self._assemblies.values()
        kernels = with_support({name: x for part in parts for name, x in part.functions.items()}, isa)
        functions = {**self._entry(function), _PLAN: render(self._k), **kernels}
        text = module(functions, private=frozenset(functions) - {function}) + _DECLARATIONS
        # As text, the weights would take three times the room, and LLVM would have to read them.
        marker = hashlib.sha256(text.encode()).digest()
        text += blank(_WEIGHTS, marker, max(self._weight_bytes, len(marker)))
        contents = bytearray(toolchain.object_file(text, isa.triple, isa.cpu, isa.features))
        weights = np.frombuffer(contents, np.uint8)[contents.index(marker) :]
        for constant, place in self._places.items():
            weights[place : place + constant.block.size] = constant.block
        return contents

    def _entry(self, name: str) -> dict[str, Function]:
        """It checks the processor only until a run has started in the arena, since asking can take microseconds."""
        k = Kernel()
        inputs, outputs, flags = k.buffer(INDEX), k.buffer(INDEX), k.buffer(I32)
        check, runs = ProcessorCheck(k, self._isa), k.variable(flags.load(_STARTED).not_equal(0))
        with k.when(~runs.value):
            runs.value = check.passes()
        with k.when(runs.value):
            k.intrinsic(_PLAN, (inputs.address, outputs.address, flags.address))
        with k.otherwise():
            flags.store(_STATUS, Status.WRONG_PROCESSOR)
        return check.functions(name)

    def _allocate(self, nbytes: int) -> Pointer:
        place = self.arena_bytes
        self.arena_bytes += round_up(nbytes, ALIGNMENT)
        return self._arena + place

    def _place(self, constant: Constant) -> int:
        if constant not in self._places:
            self._places[constant] = self._weight_bytes
            self._weight_bytes += round_up(constant.block.size, ALIGNMENT)
        return self._places[constant]

    def _constant(self, array: Array) -> Pointer:
        return self._weights + self._place(Constant.of(array))

    def _copy(self, target: Pointer, source: Pointer, nbytes: int) -> None:
        operands = target.address, source.address, self._k.index(nbytes), self._k.literal(False, BOOL)
        self._k.intrinsic("llvm.memcpy.p0.p0.i64", operands)

    def _run(self, plan: Plan, inputs: Pointer, outputs: Pointer) -> None:
        """The plan's states are its last inputs and outputs."""
        k, graph, initials = self._k, plan.graph, list(plan.graph.states.values())
        states, following = ([self._allocate(x.nbytes) for x in initials] for _ in range(2))
        with k.when(self._flags.load(_STARTED).equal(0)):
            for state, initial in zip(states, initials, strict=True):
                if any(initial.tobytes()):
                    self._copy(state, self._constant(initial), initial.nbytes)
        for name, state, initial in zip(graph.states, states, initials, strict=True):
            if name == ENTROPY:  # Should this fail, the count of runs still makes each draw differ.
                k.intrinsic("getentropy", (state.address, k.index(initial.nbytes)), I32)
        self._flags.store(_STARTED, 1)
        self._flags.store(_STATUS, Status.OK)
        fed, wanted = (
            [k.pointer(table.load(position), U8) for position in range(len(side) - len(states))]
            for table, side in ((inputs, graph.inputs), (outputs, graph.outputs))
        )
        self._plan(plan, fed + states, wanted + following)
        with k.when(self._flags.load(_STATUS).equal(Status.OK)):
            for state, value, initial in zip(states, following, initials, strict=True):
                self._copy(state, value, initial.nbytes)

    def _plan(self, plan: Plan, inputs: Sequence[Pointer], outputs: Sequence[Pointer]) -> None:
        if len(plan.steps) == 1 and ports_of(plan.steps[0].graph) == ports_of(plan.graph):
            self._step(plan.steps[0], inputs, outputs)
            return
        held = dict(zip(plan.graph.inputs.values(), inputs, strict=True))
        wanted = list(zip(plan.graph.outputs.values(), outputs, strict=True))
        homes = dict(wanted)

        def find(x: Value) -> Pointer:
            return held[x] if x.constant is None else self._constant(x.constant)

        for step in plan.steps:
            reads, writes = ports_of(step.graph)
            held.update((x, homes.get(x) or self._allocate(x.info.nbytes)) for x in writes)
            self._step(step, list(map(find, reads)), list(map(find, writes)))
        for x, home in wanted:
            if held.get(x) is not home:
                self._copy(home, find(x), x.info.nbytes)

    def _step(self, step: Step, inputs: Sequence[Pointer], outputs: Sequence[Pointer]) -> None:
        if isinstance(step, Part):
            self._part(self._assemblies[id(step)], [*inputs, *outputs])
        elif isinstance(step.graph.nodes[0].layer, If):
            with self._k.when(inputs[0].load().not_equal(0)):
                self._plan(step.plans[0], inputs[1:], outputs)
            with self._k.otherwise():
                self._plan(step.plans[1], inputs[1:], outputs)
        else:
            self._loop(step.plans[0], step.plans[1], inputs, outputs)

    def _loop(
        self, condition: Plan, body: Plan, inputs: Sequence[Pointer], outputs: Sequence[Pointer]
    ) -> None:
        """As in Python, the trips and the work of a loop and of all within it count against the limits."""
        k, sizes = self._k, [x.info.nbytes for x in body.graph.outputs.values()]
        again, following, outer = self._allocate(1), list(map(self._allocate, sizes)), self._trips
        self._trips = taken = outer or self._allocate(16).reinterpret(INDEX)
        if not outer:
            taken.store(0, k.literal(0, INDEX, 2))
        for output, first, nbytes in zip(outputs, inputs, sizes, strict=False):
            self._copy(output, first, nbytes)
        operands = [*outputs, *inputs[len(outputs) :]]
        with k.loop(None):
            self._plan(condition, operands, [again])
            k.leave_if(again.load().equal(0))
            with k.when(
                _take(taken, 1, limits.loop_trips)
                | _take(taken + 1, work(condition) + work(body), limits.work)
            ):
                self._flags.store(_STATUS, Status.ENDLESS_LOOP)
                k.leave_if(k.literal(True, BOOL))
            self._plan(body, operands, following)
            for output, value, nbytes in zip(outputs, following, sizes, strict=True):
                self._copy(output, value, nbytes)
        self._trips = outer

    def _part(self, assembly: Assembly, arrays: Sequence[Pointer]) -> None:
        """All the constants become one base, and all the faults one word."""
        k, places = self._k, list(map(self._place, assembly.constants))
        for position, array in enumerate(arrays):
            self._bases.store(_WEIGHTS_BASE + 1 + position, array.as_index)

        def moved(base: int, offset: int) -> tuple[int, int]:
            if base < _WEIGHTS_BASE:
                return base, 4 * _STATUS if base == abi.Base.FAULTS else offset
            if base - _WEIGHTS_BASE < len(places):
                return _WEIGHTS_BASE, places[base - _WEIGHTS_BASE] + offset
            return base - len(places) + 1, offset

        scratch = self._workspace + assembly.part.arena_bytes
        for step in assembly.steps:
            table = self._constant(np.array(list(map(moved, step.table[::2], step.table[1::2])), np.int64))
            operands = table.address, self._bases.address, k.index(0), k.index(step.tasks), scratch.address
            k.intrinsic(step.kernel, operands)


def _take(counter: Pointer, amount: int, most: int) -> Register:
    """Adds to a counter, and tells whether that takes it past the limit."""
    counter.store(0, total := counter.load() + amount)
    return total > min(most, 1 << 62)
