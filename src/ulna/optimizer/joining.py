"""Joins the steps of a plan into one part, so that a backend can run its branches and loops with no Python."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from ulna.backends.flow import Copy, Instruction, Jump, StartCounting, Trip
from ulna.backends.parts import Part, Workload
from ulna.graph import Value
from ulna.graph.ports import ports_of
from ulna.layers import If
from ulna.optimizer.footprint import work
from ulna.optimizer.in_place import with_updates_in_place
from ulna.optimizer.memory import place_buffers
from ulna.optimizer.steps import Plan, Step
from ulna.primitives import Buffer, View


def join(plan: Plan, backend: str, alignment: int) -> Part:
    """All the plan's parts are that backend's. Their tensors, and those between them, share one arena."""
    given, wanted = ports_of(plan.graph)
    joiner = _Joiner()
    joiner.add_plan(
        plan,
        [Buffer("input", x.info.nbytes, at) for at, x in enumerate(given)],
        [Buffer("output", x.info.nbytes, at) for at, x in enumerate(wanted)],
    )
    return Part(
        backend,
        plan.graph,
        tuple(joiner.workloads),
        place_buffers(joiner.touched, alignment),
        sum(part.copies_saved for part in plan.parts),
        flow=tuple(joiner.flow),
    )


def _buffer_for(x: Value) -> Buffer:
    return Buffer("arena" if x.constant is None else "constant", x.info.nbytes, constant=x.constant)


class _Joiner:
    def __init__(self) -> None:
        self.workloads: list[Workload] = []
        self.flow: list[Instruction] = []
        self.touched: list[list[Buffer]] = []
        """For each instruction, the buffers that must be alive there."""
        self._depth = 0

    def _add(self, instruction: Instruction, buffers: Iterable[Buffer] = ()) -> int:
        self.flow.append(instruction)
        self.touched.append(list(buffers))
        return len(self.flow) - 1

    def _copy(self, sources: Sequence[Buffer], targets: Sequence[Buffer]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if source is not target:
                self._add(Copy(source, target), (source, target))

    def add_plan(self, plan: Plan, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        if step := plan.only_step:
            self._add_step(step, inputs, outputs)
            return
        given, wanted = ports_of(plan.graph)
        homes = dict(zip(wanted, outputs, strict=True))
        held = dict(zip(given, inputs, strict=True))

        def find(x: Value) -> Buffer:
            return held.setdefault(x, _buffer_for(x))

        for step in plan.steps:
            reads, writes = ports_of(step.graph)
            sources = list(map(find, reads))
            targets = [homes.pop(x) if x in homes else Buffer("arena", x.info.nbytes) for x in writes]
            held.update(zip(writes, targets, strict=True))
            self._add_step(step, sources, targets)
        self._copy(list(map(find, wanted)), outputs)

    def _add_step(self, step: Step, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        if isinstance(step, Part):
            self._add_part(step, inputs, outputs)
        elif isinstance(step.graph.nodes[0].layer, If):
            self._add_branch(step.plans[0], step.plans[1], inputs, outputs)
        else:
            self._add_loop(step.plans[0], step.plans[1], inputs, outputs)

    def _add_part(self, part: Part, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        @cache
        def moved(buffer: Buffer) -> Buffer:
            ports = {"input": inputs, "output": outputs}
            return ports[buffer.kind][buffer.place] if buffer.kind in ports else replace(buffer)

        def views(old: Iterable[View]) -> tuple[View, ...]:
            return tuple(replace(view, buffer=moved(view.buffer)) for view in old)

        for old in part.workloads:
            self.workloads.append(new := replace(old, inputs=views(old.inputs), outputs=views(old.outputs)))
            self._add(len(self.workloads) - 1, (view.buffer for view in new.inputs + new.outputs))

    def _add_branch(
        self, then: Plan, otherwise: Plan, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        test = self._add(Jump(0), inputs[:1])
        self.add_plan(then, inputs[1:], outputs)
        skip = self._add(Jump(0))
        self.add_plan(otherwise, inputs[1:], outputs)
        self.flow[test], self.flow[skip] = Jump(skip + 1, unless=inputs[0]), Jump(len(self.flow))

    def _add_loop(
        self, condition: Plan, body: Plan, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        """What the loop carries lies in its outputs from the start."""
        self._copy(inputs[: len(outputs)], outputs)
        operands, again = [*outputs, *inputs[len(outputs) :]], Buffer("arena", 1)
        part, shared = (
            with_updates_in_place(only) if isinstance(only := body.only_step, Part) else (None, set())
        )
        following = [x if at in shared else Buffer("arena", x.nbytes) for at, x in enumerate(outputs)]
        if not self._depth:
            self._add(StartCounting())
        self._depth += 1
        start = len(self.flow)
        self.add_plan(condition, operands, [again])
        test = self._add(Jump(0), [again])
        self._add(Trip(work(condition) + work(body)))
        self.add_plan(replace(body, steps=(part,)) if part else body, operands, following)
        self._copy(following, outputs)
        self.flow[test] = Jump(self._add(Jump(start), operands) + 1, unless=again)
        self._depth -= 1
