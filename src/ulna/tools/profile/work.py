"""What a workload has to do, and the least time that a backend could take for it."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from ulna.backends.parts import Part, Workload
from ulna.core import Shape, frozen
from ulna.core.properties import cached_property
from ulna.core.sizes import value_of
from ulna.graph import Node, Value
from ulna.primitives import Compute
from ulna.tools.profile.peaks import Peak

Limit = Literal["compute", "memory"]


@frozen
class Planned:
    """A workload, or with None a part that is timed as a whole. `sizes` has the values of its open sizes."""

    part: Part
    workload: Workload | None
    sizes: Sequence[int]

    @property
    def nodes(self) -> Sequence[Node]:
        return [self.workload.node] if self.workload else self.part.graph.nodes

    @property
    def type(self) -> str:
        """What it multiplies."""
        kinds = {(x.dtype.kind in "iu", x.dtype.itemsize) for x in self.nodes[0].inputs[:2]}
        return "int8" if kinds == {(True, 1)} else "float16" if kinds == {(False, 2)} else "float32"

    @property
    def shape(self) -> Shape:
        return tuple(value_of(size, self.sizes) for size in self.nodes[-1].output.shape)

    @cached_property
    def moved(self) -> dict[Value, int]:
        """The bytes of each tensor that it reads or writes. A gather reads only some of its table."""
        tensors = (x for node in self.nodes for x in node.inputs + node.outputs)
        counts = {x: value_of(x.info.size, self.sizes) for x in tensors}
        if self.workload and isinstance(layer := self.workload.node.layer, Compute):
            loaded: Counter[Value] = Counter()
            for load in layer.expression.find("load"):
                loaded[load.data] += value_of(math.prod(axis.extent for axis in load.axes), self.sizes)
            counts |= {x: min(count, counts[x]) for x, count in loaded.items()}
        return {x: count * x.dtype.itemsize for x, count in counts.items()}

    @property
    def weight_bytes(self) -> int:
        return sum(nbytes for x, nbytes in self.moved.items() if x.constant is not None)

    def least_time(self, operations: int, peak: Peak, all_weight_bytes: int) -> tuple[float, Limit] | None:
        """For one call, with what limits it.

        Its tensors may be in a cache, if they fit one. Its weights are there only if all of the model's are.
        """
        nbytes = sum(self.moved.values()) - self.weight_bytes
        near, far = peak.bandwidth_for(nbytes), peak.bandwidth_for(nbytes + all_weight_bytes)
        if not (self.type in peak.operations and near and far):
            return None
        share = self.workload.recipe.share_of_operations if self.workload else 1
        computing = share * operations / peak.operations[self.type]
        moving = max((nbytes + self.weight_bytes) / near, self.weight_bytes / far)
        return (computing, "compute") if computing > moving else (moving, "memory")
