"""Matrix products, and Einsum in terms of them."""

import math
from collections import Counter
from typing import Any

import numpy as np

from ulna import layers
from ulna.core import is_float, require
from ulna.core.sizes import agree
from ulna.importers.onnx.call import Call, Table, choose
from ulna.importers.onnx.tensor import Tensor
from ulna.layers.checks import broadcast


def matrix_product(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def gemm(
    call: Call,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.rank and b.rank == 2, f"{a} cannot be multiplied by {b}")
    a, b = _oriented(a, transA), _oriented(b, transB)
    wide = _wide(a)
    c = (c if beta == 1 else _scaled(c.cast(wide), beta)) if c is not None and beta else None
    if c is None:
        return _scaled_product(a, b, alpha)
    if alpha == 1 and b.value.is_fixed and c.is_constant and c.shape[-1:] == b.shape[1:] == (c.size,):
        return a.apply(layers.FullyConnected(), b.transpose(1, 0), c.flatten())
    return (_scaled(a.times(b, wide), alpha) + c.cast(wide)).cast(a.dtype)


def _wide(x: Tensor) -> np.dtype[Any]:
    """The type of a product's unscaled sums. float16 may hold neither them nor their factor."""
    return np.dtype(np.float32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x.dtype


def _scaled_product(a: Tensor, b: Tensor, alpha: float) -> Tensor:
    return a @ b if alpha == 1 else _scaled(a.times(b, _wide(a)), alpha).cast(a.dtype)


def _oriented(x: Tensor, transposed: int) -> Tensor:
    return x.move_axis(-1, -2) if transposed and x.rank > 1 else x


def _scaled(x: Tensor, factor: float) -> Tensor:
    whole = x.dtype.kind not in "iu" or factor.is_integer()
    return x * factor if whole else (x.cast(np.float64) * factor).cast(x.dtype)


def fused_matrix_product(
    call: Call,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a, b = (x.move_axis(0, -2) if turned else x for x, turned in ((a, transBatchA), (b, transBatchB)))
    return _scaled_product(_oriented(a, transA), _oriented(b, transB), alpha)


def distances(call: Call, a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    rooted = choose("metric", metric, {"sqeuclidean": False, "euclidean": True})
    of_a, of_b = (x.unary("square").reduce("sum", 1, keep=False) for x in (a, b))
    squares = (of_a.unsqueeze(1) + of_b - (a @ b.transpose(1, 0)) * 2).binary("maximum", 0)
    return squares.unary("sqrt") if rooted else squares


def determinant(call: Call, x: Tensor) -> Tensor:
    return x.apply(layers.Determinant())


Labels = list[str]


def einsum(call: Call, *operands: Tensor, equation: str) -> Tensor:
    """Contracts the operands from left to right, each pair as one batched matrix product."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_labels(term, x.rank) for term, x in zip(left.split(","), operands, strict=True)]
    counts = Counter(label for term in terms for label in term)
    spread = sorted((label for label in counts if not label.isalpha()), key=int)
    if arrow:
        wanted = _labels(right, len(right.replace("...", "")) + len(spread) * ("..." in right))
    else:
        wanted = spread + sorted(label for label in counts if label.isalpha() and counts[label] == 1)
    require(
        len(set(wanted)) == len(wanted) and set(wanted) <= set(counts), f"{equation!r} has a wrong output"
    )
    x, labels = _narrowed(operands[0], terms[0], set(wanted).union(*terms[1:]))
    for position in range(1, len(operands)):
        later = set(wanted).union(*terms[position + 1 :])
        x, labels = _contracted(
            x, labels, *_narrowed(operands[position], terms[position], {*later, *labels}), later
        )
    return x.transpose(*map(labels.index, wanted))


def _labels(term: str, rank: int) -> Labels:
    """The axes under an ellipsis are numbered from the end, so that they broadcast."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before + after)
    require(
        all(map(str.isalpha, before + after)) and (hidden >= 0 if ellipsis else hidden == 0),
        f"the term {term!r} does not fit a tensor of rank {rank}",
    )
    return [*before, *map(str, range(-hidden, 0)), *after]


def _narrowed(x: Tensor, labels: Labels, needed: set[str]) -> tuple[Tensor, Labels]:
    """Takes the diagonal of each repeated label, and sums over those that nothing else needs."""
    for label, count in Counter(labels).items():
        if count > 1:
            repeats = [axis for axis, other in enumerate(labels) if other == label]
            others = [axis for axis in range(x.rank) if axis not in repeats]
            size, *sizes = (x.shape[axis] for axis in repeats)
            require(agree(size, *sizes), f"the axes {repeats} of {x} have one label, but differ in size")
            step = sum(size**power for power in range(count))
            x = x.transpose(*others, *repeats).flatten(len(others))
            x = x.gather(x.arange(size, np.int64) * step, -1)
            labels = [*(labels[axis] for axis in others), label]
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.reduce("sum", *summed, keep=False), [label for label in labels if label in needed]


def _contracted(x: Tensor, of_x: Labels, y: Tensor, of_y: Labels, later: set[str]) -> tuple[Tensor, Labels]:
    sizes = dict(zip(of_x, x.shape, strict=True))
    for label, size in zip(of_y, y.shape, strict=True):
        (sizes[label],) = broadcast((sizes.get(label, 1),), (size,))
    batch = [label for label in of_x if label in of_y and label in later]
    depth = [label for label in of_x if label in of_y and label not in later]
    rows, columns = [a for a in of_x if a not in of_y], [b for b in of_y if b not in of_x]

    def matrices(z: Tensor, labels: Labels, first: Labels, second: Labels) -> Tensor:
        z = z.transpose(*map(labels.index, batch + first + second))
        z = z.broadcast(*z.shape[: len(batch)], *(sizes[label] for label in first + second))
        return z.reshape(
            *z.shape[: len(batch)], *(math.prod(map(sizes.__getitem__, g)) for g in (first, second))
        )

    product = matrices(x, of_x, rows, depth) @ matrices(y, of_y, depth, columns)
    labels = batch + rows + columns
    return product.reshape(*(sizes[label] for label in labels)), labels


OPERATORS: Table = {
    "MatMul": matrix_product,
    "Gemm": gemm,
    "Einsum": einsum,
    "Det": determinant,
    "com.microsoft.FusedMatMul": fused_matrix_product,
    "com.microsoft.TransposeMatMul": fused_matrix_product,
    "com.microsoft.CDist": distances,
}
