"""Squares that pass float16's range, and cross the boundary of a subgraph or of a stage."""

import numpy as np
import pytest

import ulna
from tests.rewrites.test_headroom import parsed
from ulna.rewrites.headroom import with_headroom


def branch(then, otherwise):
    """One gives `p`, and the other `q`."""
    return (
        f"If(yes) <then_branch = t () => (T[4] p) {{{then}}}, else_branch = e () => (T[4] q) {{{otherwise}}}>"
    )


def loop(body, trips="two", row=""):
    """It carries `a` and `b`, which both start as `x`, and which the body turns into `a2` and `b2`."""
    ports = f"(int64 i, bool on, T[4] a, T[4] b) => (bool on2, T[4] a2, T[4] b2 {row})"
    return f"Loop({trips}, yes, x, x) <body = trip {ports} {{on2 = Identity(on) {body}}}>"


def root(result, square):
    """Twice the root. Nothing here shows that the sums are large."""
    return f"double = Add({square}, {square}) fourfold = Add(double, double) {result} = Sqrt(fourfold)"


def waiting(result, x):
    """The same values, in a shape that is known only as the model runs."""
    return f"{result}_kept = Greater({x}, zero) {result} = Compress({x}, {result}_kept)"


MODELS = {
    "into-a-branch": f"s = Mul(x, x) y = {branch(root('p', 's'), 'q = Identity(s)')}",
    "out-of-a-branch": f"s = {branch('p = Mul(x, x)', 'q = Identity(x)')} {root('y', 's')}",
    "through-a-branch": f"s = Mul(x, x) t = {branch('p = Identity(s)', 'q = Neg(x)')} {root('y', 't')}",
    "into-a-loop": f"s = Mul(x, x) y, other = {loop(root('a2', 's') + ' b2 = Identity(b)')}",
    "out-of-a-loop": f"s, other = {loop('a2 = Mul(x, x) b2 = Identity(b)')} {root('y', 's')}",
    "to-the-next-trip": f"y, s = {loop(root('a2', 'b') + ' b2 = Mul(x, x)')}",
    "into-a-branch-in-a-loop": "s = Mul(x, x) y, other = "
    + loop(f"a2 = {branch(root('p', 's'), 'q = Neg(a)')} b2 = Identity(b)"),
    "in-stacked-rows": "many = Constant<value = int64 {1000}>() last, other, rows = "
    + loop("a2 = Identity(a) b2 = Identity(b) row = Mul(a, a)", "many", ", T[4] row")
    + f" s = Gather(rows, two) {root('y', 's')}",
    "as-a-running-sum": "many = Constant<value = int64 {2047}>() sum, other = "
    + loop("a2 = Add(a, x) b2 = Identity(b)", "many")
    + " parts = Constant<value = int64 {1024}>() count = CastLike(parts, x) y = Div(sum, count)",
    "to-later-stages": f"s = Mul(x, x) {waiting('t', 's')} {waiting('u', 't')} {root('y', 'u')}",
}


def model(name, element):
    text = f"g (T[4] x, T zero, bool yes, int64 two) => (T[4] y) {{ {MODELS[name]} }}"
    return parsed(text.replace("T[", f"{element}[").replace("T zero", f"{element} zero"))


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
@pytest.mark.parametrize(("dtype", "element"), [(np.float16, "float16"), (np.float32, "float")])
@pytest.mark.parametrize("name", MODELS)
def test_a_square_keeps_its_value(name, dtype, element, backend):
    network = ulna.load(model(name, element), backends=[backend], precision="float16")
    feed = {"x": dtype([300, 400, 3, 1000]), "zero": dtype(0), "yes": np.True_, "two": np.int64(2)}
    y = network.run(feed)["y"]
    assert y.dtype == dtype and y.tolist() == [600, 800, 6, 2000]


def test_an_activation_still_crosses_in_float16():
    graph = with_headroom(ulna.read(model("out-of-a-loop", "float16")))
    (node,) = (own for own in graph.nodes if own.layer.subgraphs)
    assert [x.dtype.name for x in node.outputs[2:]] == ["float32", "float16"]
