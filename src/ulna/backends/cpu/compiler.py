"""From workloads to a program: writes each distinct kernel once, and has LLVM compile it."""

import hashlib
import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache as memoize

from ulna.backends.cpu import abi, driver
from ulna.backends.cpu.advancing import advance
from ulna.backends.cpu.calling import ControlStep, KernelCall, calls_of
from ulna.backends.cpu.float16 import conversions
from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import InstructionSet
from ulna.backends.cpu.program import ADVANCE, DRIVER, Program
from ulna.backends.flow import Copy, Instruction, Jump, StartCounting, Trip
from ulna.backends.parts import Part, Workload
from ulna.core import ceil_divide, frozen
from ulna.core.sizes import hint, is_open, maximum, minimum, working_on
from ulna.kernels.frame import Argument, flag_offset, likeness
from ulna.loops.llvm import Function, module, render
from ulna.native import toolchain
from ulna.native.code import Library, machine_code, needs_jit
from ulna.native.farm import Farm
from ulna.native.memory import Constant
from ulna.options import MOST_THREADS, Options
from ulna.primitives import Buffer, Primitive
from ulna.store import cache, events

# Sharing a step takes a few trips between caches. Each further thread adds little to that.
_LEAST_SHARED_CYCLES, _CYCLES_FOR_A_THREAD = 9000, 1500
_SHARED_BYTES_A_CYCLE = 6
# Claiming a piece of a share can take a trip between caches too.
_LEAST_PIECE_CYCLES, _MOST_PIECES = 4000, 8
_STEPS_OF_A_LONG_LOAD = 25


@frozen
class _Written:
    name: str
    arguments: list[Argument | Constant]
    tasks: int
    threads: int
    pieces: int


@dataclass
class Assembly:
    """A part's kernels as LLVM IR, and the steps that call them."""

    part: Part
    isa: InstructionSet
    threads: int
    on_written: Callable[[str, Function], None] = lambda name, function: None
    """Is given each kernel, before the next is written."""
    takes_more_threads: bool = False
    """Whether a step may be shared among more `threads` than it is planned for."""
    functions: dict[str, Function] = field(default_factory=dict)
    constants: dict[Constant, int] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    scratch_bytes: int = 0

    def __post_init__(self) -> None:
        self._written: dict[Hashable, _Written] = {}
        self._by_form: dict[Hashable, dict[Hashable, _Written]] = {}
        self._buffers: dict[Buffer, Constant] = {}
        kernels = []
        for workload in self.part.workloads:
            with events.span("configure", workload.node):
                kernels.append(self._write(workload))
        flow = range(len(kernels)) if self.part.flow is None else self.part.flow
        self.calls = calls_of(
            [self._step(x, kernels) for x in flow], self.part.arena_bytes, self.scratch_bytes
        )

    def _step(self, instruction: Instruction, kernels: Sequence[_Written]) -> KernelCall | ControlStep:
        match instruction:
            case Copy(source, target):
                return ControlStep(
                    abi.Action.COPY, [*self._place(target), *self._place(source), target.nbytes]
                )
            case Jump(to, unless):
                if unless is None:
                    return ControlStep(abi.Action.JUMP, [to])
                return ControlStep(abi.Action.JUMP_UNLESS, [to, *self._place(unless)])
            case StartCounting():
                return ControlStep(abi.Action.START_COUNTING)
            case Trip(work):
                return ControlStep(abi.Action.TRIP, [minimum(work, abi.LARGEST_COUNT)])
        kernel, workload = kernels[instruction], self.part.workloads[instruction]
        table = [word for argument in kernel.arguments for word in self._locate(argument, workload)]
        return KernelCall(kernel.name, kernel.tasks, kernel.threads, kernel.pieces, table)

    @property
    def arrays(self) -> int:
        return len(self.part.graph.inputs) + len(self.part.graph.outputs)

    def _write(self, workload: Workload) -> _Written:
        key = likeness(workload.node, workload.inputs + workload.outputs)
        if key not in self._written:
            self._written[key] = self._write_among(self._by_form.setdefault(key[0], {}), workload)
        return self._written[key]

    def _write_among(self, alike: dict[Hashable, _Written], workload: Workload) -> _Written:
        frame = CpuFrame(workload.node, workload.inputs, workload.outputs, self.isa, self.threads, alike)
        working_on(workload.node.origins[0] if workload.node.origins else workload.node)
        workload.recipe.make(frame)
        arguments = [x if x.constant is None else Constant.of(x.constant) for x in frame.arguments]
        if earlier := alike.get(frame.choices):
            return replace(earlier, arguments=arguments + earlier.arguments[len(arguments) :])
        function = render(frame.k, self.isa.propagates_nan)
        frame.k.discard()
        name = f"ulna_{hashlib.sha256(function.text.encode()).hexdigest()[:24]}"
        if name not in self.functions:
            self.functions[name] = function
            self.on_written(name, function)
        self.scratch_bytes = maximum(self.scratch_bytes, frame.scratch_bytes)
        written = _Written(name, arguments, frame.task_count, *_sharing(frame, self.takes_more_threads))
        if frame.choices is not None:
            alike[frame.choices] = written
        return written

    def _locate(self, argument: Argument | Constant, workload: Workload) -> tuple[int, int]:
        """A base's number, and an offset from it in bytes."""
        if isinstance(argument, Constant):
            return self._base_of(argument), 0
        node = workload.node
        if argument.role == "size":
            return abi.Base.ARENA, argument.size
        if argument.role in ("fault", "any_fault"):
            return abi.Base.FAULTS, flag_offset(argument, node, self.faults)
        view = argument.among(workload.inputs, workload.outputs)
        return self._place(
            view.buffer, view.offset * argument.among(node.inputs, node.outputs).dtype.itemsize
        )

    def _place(self, buffer: Buffer, offset: int = 0) -> tuple[int, int]:
        if buffer.constant is not None:
            if buffer not in self._buffers:
                self._buffers[buffer] = Constant.of_table(buffer.constant)
            return self._base_of(self._buffers[buffer]), offset
        if buffer.kind == "arena":
            return abi.Base.ARENA, buffer.place + offset
        return abi.Base.COUNT + buffer.place + len(self.part.graph.inputs) * (buffer.kind == "output"), offset

    def _base_of(self, constant: Constant) -> int:
        return abi.Base.COUNT + self.arrays + self.constants.setdefault(constant, len(self.constants))


def _sharing(frame: CpuFrame, takes_more_threads: bool) -> tuple[int, int]:
    """How many threads a kernel is worth, and into how many pieces to cut the share of each."""
    if frame.threads == 1:
        return 1, 1
    node, most = frame.node, MOST_THREADS if takes_more_threads else frame.threads
    # Its tensors lie in the caches of the threads that shared the steps round it.
    moved = sum(hint(x.info.nbytes) for x in (*node.inputs[:1], *node.outputs) if x.constant is None)
    cycles = int(max(frame.cycles, min(moved, 16 * frame.cycles) / _SHARED_BYTES_A_CYCLE))
    assert isinstance(node.layer, Primitive)
    if is_open(operations := node.layer.operations(node)):
        cycles = maximum(frame.least_cycles, operations * cycles // hint(operations))
    worth = cycles // _LEAST_SHARED_CYCLES * (_LEAST_SHARED_CYCLES // _CYCLES_FOR_A_THREAD)
    threads = maximum(1, minimum(minimum(frame.task_count, worth), most))
    if threads == 1:
        return 1, 1
    pieces = minimum(ceil_divide(frame.task_count, threads), cycles // _LEAST_PIECE_CYCLES // threads)
    return threads, maximum(1, minimum(pieces, _MOST_PIECES))


def compile_part(
    part: Part, isa: InstructionSet, options: Options, farm: Farm, takes_more_threads: bool
) -> Program:
    if len(part.workloads) >= _STEPS_OF_A_LONG_LOAD:
        logging.getLogger("ulna").info(
            "compiling %d steps for cpu, which can take some seconds", len(part.workloads)
        )
    target, jit = (isa.triple, isa.cpu, isa.features), needs_jit(isa.triple)
    objects: dict[str, bytes] = {}
    uncached: dict[str, tuple[str, str]] = {}

    def request(name: str, function: Function) -> None:
        text = module(with_support({name: function}, isa), core=isa.core)
        key = cache.key(hashlib.sha256(text.encode()).digest(), target, jit, toolchain.VERSION)
        # Each takes its place now, so that their order does not depend on which is finished first.
        objects[name] = bytes(cache.load(key) or b"") if options.cache else b""
        if not objects[name]:
            uncached[text] = name, key
            farm.add(text)

    for name, function in zip(DRIVER, _driver(isa, options.threads > 1), strict=False):
        request(name, function)
    assembly = Assembly(part, isa, int(options.threads), request, takes_more_threads)
    if part.graph.ends_trip:
        request(ADVANCE, render(advance()))
    for text, contents in farm.finish(uncached, lambda text: machine_code(text, *target)):
        name, key = uncached[text]
        objects[name] = contents
        if options.cache:
            cache.save(key, [contents])
    own = {name: objects.pop(name) for name in DRIVER if name in objects}
    libraries = Library.of(own, jit), Library.of(objects, jit)
    return Program(*libraries, list(assembly.constants), assembly.calls, assembly.arrays, assembly.faults)


def with_support(functions: dict[str, Function], isa: InstructionSet) -> dict[str, Function]:
    """Adds what LLVM would otherwise call in a compiler's library."""
    needed = not isa.converts_halves and any(" half" in function.text for function in functions.values())
    helpers = conversions(isa) if needed else {}
    return functions | {name: render(kernel) for name, kernel in helpers.items()}


@memoize
def _driver(isa: InstructionSet, shares: bool) -> list[Function]:
    workers = [driver.work(isa), driver.stop(isa)] if shares else []
    return list(map(render, [driver.run(isa, shares), *workers]))
