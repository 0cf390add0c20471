"""Branches, loops, functions and sequences, and shapes that depend on data."""

import numpy as np
import pytest

import ulna
from tests.importers.onnx.building import (
    BACKENDS,
    assert_same,
    fixed,
    load,
    oracle,
    real,
    written,
)

X = real(3, 4)

BRANCH = """branch (bool flag, float[3,4] x) => (y) {
    y = If(flag) <then_branch = a () => (float[3,4] p) { p = Add(x, x) },
                  else_branch = b () => (float[3,4] q) { q = Relu(x) }>
}"""
UNEVEN_BRANCH = """uneven (bool flag, float[3,4] x) => (y) {
    z = If(flag) <then_branch = a () => (float[?,?] p) { p = Transpose(x) },
                  else_branch = b () => (float[?,?] q) { r = Relu(x) n = NonZero(r) q = Cast<to = 1>(n) }>
    y = Neg(z)
}"""
DOUBLING = """doubling (float[3,4] x, float most) => (y) {
    y = Loop(, yes, x) <body = b (int64 i, bool go, float[3,4] v) => (bool on, float[3,4] w) {
        w = Add(v, v)
        top = ReduceMax<keepdims = 0>(w)
        on = Less(top, most)
    }>
}"""
RECORDING = """recording (float[3,4] x, float most) => (y, rows) {
    y, rows = Loop(trips, yes, x) <body = b (int64 i, bool go, float[3,4] v) => (bool on, float[3,4] w, float top) {
        step = Cast<to = 1>(i)
        w = Add(v, step)
        top = ReduceMax<keepdims = 0>(w)
        on = Less(top, most)
    }>
}"""
COUNTED = """counted (float[3,4] x, int64 trips) => (y, rows) {
    y, rows = Loop(trips, yes, x) <body = b (int64 i, bool go, float[3,4] v) => (bool on, float[3,4] w, float[4] r) {
        on = Identity(go)
        w = Tanh(v)
        r = Gather(w, i)
    }>
}"""
VECTORS = """vectors (float[3,4] x, int64[1] trips) => (y, rows) {
    y, rows = Loop(trips, yes, x) <body = b (int64[1] i, bool[1] go, float[3,4] v) => (bool[1] on, float[3,4] w, r) {
        on = Identity(go)
        w = Tanh(v)
        r = Gather(w, i)
    }>
}"""
MAPPED = """mapped (float[3,4] x) => (y) {
    parts = SplitToSequence(x)
    each = SequenceMap(parts, x) <body = b (float[1,4] p, float[3,4] q) => (float[3,4] r) { r = Mul(p, q) }>
    y = ConcatFromSequence<axis = 1>(each)
}"""
GROWING = """growing (float[3,4] x) => (y) {
    y = Loop(trips, yes, x) <body = b (int64 i, bool go, float[?,4] v) => (bool on, float[?,4] w) {
        w = Concat<axis = 0>(v, x)
        total = ReduceSum<keepdims = 0>(w)
        size = Abs(total)
        on = Less(size, most)
    }>
}"""
SCAN = """scan (float[3] start, float[3,?] x) => (y, rows) {
    y, rows = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                              scan_output_axes = [-1], scan_output_directions = [1],
                              body = b (float[3] s, float[3] r) => (float[3] t, float[3] u) {
        m = Add(s, r)
        t = Tanh(m)
        u = Mul(t, start)
    }>
}"""
SEQUENCES = """sequences (float[3,4] x, int64 which) => (y, picked) {
    parts = SplitToSequence<axis = 1, keepdims = 0>(x)
    count = SequenceLength(parts)
    none = SequenceEmpty()
    all = Loop(count, yes, none) <body = b (int64 i, bool go, seq(float[?]) s) => (bool on, seq(float[?]) t) {
        on = Identity(go)
        part = SequenceAt(parts, i)
        positive = Greater(part, zero)
        kept = Compress(part, positive)
        t = SequenceInsert(s, kept)
    }>
    most = SequenceErase(all)
    y = ConcatFromSequence<axis = 0>(most)
    picked = SequenceAt(parts, which)
}"""
FUNCTIONS = """functions (float[3,4] x) => (y) {
    a = local.Outer<slope = 0.5>(x, x)
    y = local.Outer(a, x)
}
<domain: "local", opset_import: ["": 18, "local": 1]>
Outer <slope: float = 0.25> (p, q) => (r) { x = local.Inner<rate = @slope>(p) r = Mul(x, q) }
<domain: "local", opset_import: ["": 18]>
Inner <rate> (p) => (r) { r = LeakyRelu<alpha = @rate>(p) }"""
UNSORTED = "unsorted (float[3,4] x) => (y) { y = Add(a, b) b = Neg(a) a = Exp(x) unread = Sin(x) }"

YES, FLOAT = fixed(True), np.float32
# Each case, and other inputs for the same network.
CASES = [
    (written(BRANCH, flag=True, x=X), [{"flag": False}]),
    (written(UNEVEN_BRANCH, flag=True, x=X), [{"flag": False}, {"flag": False, "x": -X}]),
    (written(DOUBLING, x=X, most=FLOAT(9), yes=YES), [{"most": FLOAT(900)}]),
    (
        written(RECORDING, x=X, most=FLOAT(9), yes=YES, trips=fixed(7)),
        [{"most": FLOAT(99)}, {"most": FLOAT(-9)}],
    ),
    (written(COUNTED, x=X, trips=2, yes=YES), [{"trips": 0}, {"trips": 3}]),
    (written(VECTORS, x=X, trips=[2], yes=fixed([True])), []),
    (written(MAPPED, x=X), []),
    (written(GROWING, x=abs(X), yes=YES, trips=fixed(9), most=fixed(20, FLOAT)), [{"x": abs(X) * 2}]),
    (written(SCAN, start=real(3), x=real(3, 4)), [{"x": real(3, 1000)}]),
    (written(SEQUENCES, x=X, which=1, yes=YES, zero=fixed(0, FLOAT)), [{"x": -X, "which": -1}]),
    (written(FUNCTIONS, x=X), []),
    (written(UNSORTED, x=X), []),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("case", "changes"), CASES, ids=[str(case) for case, _ in CASES])
def test_agrees_with_onnx_runtime(case, changes, backend):
    with load(case, backend) as network:
        for change in [{}, *changes, {}]:
            feed = case.feed | {name: np.asarray(x) for name, x in change.items()}
            assert_same(network.run(feed), oracle(case.model, feed))


@pytest.mark.parametrize(("number", "kind"), [(0, "If"), (2, "While")])
def test_control_flow_of_fixed_shapes_needs_no_second_graph(number, kind):
    graph = ulna.read(CASES[number][0].model.SerializeToString())
    assert graph.remainder is None
    assert kind in [node.layer.kind for node in graph.nodes]


def test_a_short_loop_is_not_unrolled_round_a_long_one():
    case = written(
        """nested (float[2] x) => (y) {
            y = Loop(few, , x) <body = outer (int64 i, bool go, v) => (on, w) {
                on = Identity(go)
                w = Loop(many, , v) <body = inner (int64 j, bool still, p) => (more, q) {
                    more = Identity(still)
                    q = Add(p, x)
                }>
            }>
        }""",
        x=np.float32([1, 2]),
        few=fixed(np.int64(3)),
        many=fixed(np.int64(1500)),
    )
    graph = ulna.read(case.model.SerializeToString())
    assert [node.layer.kind for node in graph.nodes].count("While") == 1
    assert ulna.load(graph, backends=["cpu"]).run(case.feed)["y"].tolist() == [4501, 9002]


def test_shape_arithmetic_and_constant_branches_fold():
    case = written(
        """folded (float[3,4] x) => (y) {
            shape = Shape(x)
            rows = Gather(shape, zero)
            wide = Greater(rows, zero)
            y = If(wide) <then_branch = a () => (float[12] p) { size = ReduceProd(shape) p = Reshape(x, size) },
                          else_branch = b () => (float[?] q) { q = Reshape(x, zero) }>
        }""",
        x=X,
        zero=fixed(0),
    )
    assert [node.layer.kind for node in ulna.read(case.model.SerializeToString()).nodes] == ["Reshape"]
