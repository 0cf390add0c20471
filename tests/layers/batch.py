"""Runs many cases as one graph, since a compiled backend pays for each program, and compares them."""

from dataclasses import dataclass

import numpy as np

import ulna
from ulna.graph import Graph, interpret

BACKENDS = ("reference", "cpu", "opencl")
TOLERANCES = {"float64": 1e-13, "float32": 2e-5, "float16": 1.1e-3}
"""Relative to each element, plus the same share of the typical one that is not zero. For float16 it is one step."""


@dataclass(frozen=True)
class Batch:
    graph: Graph
    feed: dict
    names: dict
    """The names of each case's outputs."""

    @classmethod
    def of(cls, cases):
        graph, feed, names = Graph(), {}, {}
        for case in cases:
            own, names[case] = case.add_to(graph)
            feed |= own
        return cls(graph, feed, names)

    def defined(self, rounding="float"):
        """The outputs by name, by the layers' definitions."""
        results = interpret(self.graph, [self.feed[name] for name in self.graph.inputs], rounding)
        return dict(zip(self.graph.outputs, results, strict=True))

    def faults(self, outputs, rounding="float"):
        """For each case, how these outputs differ from the definitions': an empty string if they agree."""
        wanted = self.defined(rounding)
        return {
            case: "; ".join(filter(None, (difference(outputs[name], wanted[name]) for name in names)))
            for case, names in self.names.items()
        }


def difference(found, wanted):
    """Integers, and so all quantized results, must be the same bytes."""
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return f"{found.dtype} {found.shape} is not {wanted.dtype} {wanted.shape}"
    wrong = found != wanted
    if tolerance := TOLERANCES.get(wanted.dtype.name):
        typical = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)], dtype=np.float64)
        slack = tolerance * np.median(typical) if typical.size else 0
        wrong = ~np.isclose(
            found.astype(np.float64), wanted.astype(np.float64), tolerance, slack, equal_nan=True
        )
    if not wrong.any():
        return ""
    return (
        f"{wrong.sum()} of {wrong.size} differ, first at {np.argwhere(wrong)[0].tolist()}: "
        f"{found[wrong][:4]} are not {wanted[wrong][:4]}"
    )


def largest_constant(model, backend):
    """In bytes, of those that the plan's kernels read."""
    workloads = (own for part in ulna.optimize(model, backends=[backend]).parts for own in part.workloads)
    return max(
        (x.info.nbytes for own in workloads for x in own.node.inputs if x.constant is not None), default=0
    )


def faults(cases, backend, rounding="float", **options):
    """What is wrong with each case on that backend alone. A batch that raises is halved to find the case."""
    try:
        batch = Batch.of(cases)
        with ulna.load(batch.graph, backends=[backend], rounding=rounding, **options) as network:
            return batch.faults(network.run(batch.feed), rounding)
    except Exception as error:
        if len(cases) == 1:
            return {cases[0]: f"{type(error).__name__}: {error}"}
    halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    return {
        case: fault for half in halves for case, fault in faults(half, backend, rounding, **options).items()
    }
