"""How many times a model is compiled as its sizes change, and what a later process finds."""

import itertools
import logging
import sys

import numpy as np
import pytest

import ulna
from tests.models import uniform, write_onnx
from ulna import importers

SCALED = "(float[batch, n] x) => (float[batch, n] y) { s = ReduceMean<axes=[1]>(x) y = Sub(x, s) }"
CACHE = """(float[1, past] old, float[1, n] new, float[1, total] mask) => (float[1, total] y) {
    all = Concat<axis=1>(old, new) y = Mul(all, mask) }"""
WINDOW = "(float[n] x) => (float[m] y) { y = Slice(x, start, end) }"
LAST_FOUR = {"start": np.int64([-4]), "end": np.int64([2**63 - 1])}
POOLED = """(float[1, 1, n] x) => (float[1, 1, m] y) {
    y = MaxPool<kernel_shape=[3], strides=[2], ceil_mode=1>(x) }"""
FOUND = "(float[n] x) => (float[1, m] y) { at = NonZero(x) found = Gather(x, at) y = Neg(found) }"
SHORT = """(float[1, 1, n] x) => (float[1, 1, m] y) {
    pairs = MaxPool<kernel_shape=[200], strides=[200]>(x) y = MaxPool<kernel_shape=[3], strides=[3]>(pairs) }"""
SUM = "(float[a, b] x, float[c, d] z) => (float[e, f] y) { y = Add(x, z) }"
RESHAPED = "(float[n] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"
CUT = "(float[n] x, int64[1] end) => (float[m] y) { y = Slice(x, start, end) }"
BRANCH = """(float[n] x, bool twice) => (float[m] y) { y = If(twice) <
    then_branch = a () => (float[m] long) { long = Concat<axis=0>(x, x) },
    else_branch = b () => (float[n] same) { same = Neg(x) }> }"""


@pytest.fixture
def load(tmp_path, empty_cache):
    return lambda text, constants=(), **options: ulna.load(
        write_onnx(tmp_path / "model.onnx", text, constants), backends="cpu", **options
    )


@pytest.fixture
def compiles(caplog):
    caplog.set_level(logging.INFO, "ulna")
    return lambda: [record.getMessage() for record in caplog.records]


def centered(x):
    return x - x.mean(axis=1, keepdims=True)


def test_a_load_compiles_nothing_and_each_kind_of_batch_once(load, compiles):
    network = load(SCALED)
    assert not compiles() and [row.backend for row in network.placement] == ["cpu"] * 2
    assert [x.axis_names for x in network.inputs + network.outputs] == [("batch", "n")] * 2
    for shape in (1, 5), (1, 1), (1, 700), (3, 33), (40, 1), (1, 32), (2, 2):
        np.testing.assert_allclose(network.run(x := uniform(*shape))["y"], centered(x), atol=1e-6)
    first, second = compiles()
    assert "batch = 1, n = 5" in first and "break the guard batch <= 1" in second and " s at " in second


def test_answers_do_not_depend_on_the_sizes_that_came_before(load):
    one, other, x = load(SCALED, cache=False), load(SCALED, cache=False), uniform(3, 77)
    one.run(uniform(2, 1)), other.run(uniform(500, 3000))
    assert one.run(x)["y"].tobytes() == other.run(x)["y"].tobytes()


def test_sizes_that_the_model_ties_together_share_a_variant(load, compiles):
    network = load(CACHE)
    for past, n in (0, 7), (7, 1), (8, 1), (100, 35):
        feed = {"old": uniform(1, past), "new": uniform(1, n), "mask": uniform(1, past + n)}
        np.testing.assert_array_equal(network.run(feed)["y"], np.c_[feed["old"], feed["new"]] * feed["mask"])
    assert len(compiles()) == 1
    with pytest.raises(ulna.InputError, match="do not broadcast"):
        network.run(feed | {"mask": uniform(1, 9)})
    np.testing.assert_array_equal(network.run(feed | {"mask": np.float32([[1]])})["y"][:, :100], feed["old"])


def test_prepare_takes_shapes_and_finds_the_rest_by_name(load, compiles):
    network = load("(float[batch, n] a, float[batch, n] b) => (float[batch, n] y) { y = Add(a, b) }")
    network.prepare(shapes={"a": [2, 3]})
    assert network.run({"a": uniform(5, 9), "b": uniform(5, 9)})["y"].shape == (5, 9) and len(compiles()) == 1
    for wrong, reason in [
        ({"shapes": {"a": [2]}}, r"takes float32 \[batch, n\]"),
        ({"shapes": {"c": [2]}}, "the model's inputs are"),
        ({"shapes": {}}, "no shape is given for 'a'"),
        ({"shapes": {"a": [2, 3], "b": [2, 4]}}, "'n' is 3 on axis 1 of 'a' but 4 on axis 1 of 'b'"),
        ({}, "either inputs or shapes"),
    ]:
        with pytest.raises(ulna.InputError, match=reason):
            network.prepare(**wrong)


def test_an_input_with_no_shape_has_a_variant_for_each_rank(load, compiles):
    network = load("(float[] x) => (float[] y) { y = Neg(x) }")
    for shape in (2, 3), (), (5,), (4, 70), (9,):
        np.testing.assert_array_equal(network.run(x := np.full(shape, 3, np.float32))["y"], -x, strict=True)
    assert len(compiles()) == 3


def test_negative_numbers_from_the_data_share_a_variant(load, compiles):
    network, x = load(CUT, {"start": np.int64([0])}), uniform(30)
    for end in range(-2, -30, -1):
        np.testing.assert_array_equal(network.run({"x": x, "end": np.int64([end])})["y"], x[:end])
    assert len(compiles()) == 2  # One stage reads the number, and the other slices.


def test_a_warm_start_is_warm_for_new_sizes_and_new_counts(load, monkeypatch):
    load(FOUND).run(np.float32([0, 1, 2]))
    monkeypatch.delattr(importers, "read")
    assert load(FOUND).run(np.float32([3, 0, 4, 0, 5] * 20))["y"].tolist() == [[-3, -4, -5] * 20]


def test_a_stage_that_a_warm_start_lacks_is_compiled_then(load, compiles):
    x = np.float32([1, 2, 3])
    assert load(BRANCH).run({"x": x, "twice": True})["y"].tolist() == [1, 2, 3] * 2
    before = len(compiles())
    assert load(BRANCH).run({"x": x[:2], "twice": False})["y"].tolist() == [-1, -2]
    assert len(compiles()) == before + 1


@pytest.mark.parametrize(
    ("text", "constants", "feeds"),
    [
        (SCALED, (), [uniform(*shape) for shape in ((1, 1), (1, 90), (7, 3), (0, 4))]),
        (WINDOW, LAST_FOUR, [uniform(size) for size in (0, 1, 3, 4, 5, 900)]),
        (POOLED, (), [uniform(1, 1, size) for size in (2, 3, 4, 50)]),
        (SHORT, (), [uniform(1, 1, size) for size in (1, 150, 200, 250, 399, 400, 600, 5000)]),
        (
            SUM,
            (),
            [
                {"x": uniform(a, b), "z": uniform(c, d)}
                for a, b, c, d in ((1, 5, 7, 1), (4, 5, 1, 5), (3, 1, 3, 9), (1, 1, 0, 2), (6, 6, 6, 6))
            ],
        ),
        (
            RESHAPED,
            (),
            [{"x": uniform(12), "shape": np.int64(x)} for x in ([3, 4], [-1, 2], [6, -1], [0, 1])],
        ),
        (CUT, {"start": np.int64([0])}, [{"x": uniform(9), "end": np.int64([x])} for x in (4, -1, -3, -50)]),
        (FOUND, (), [np.float32(x) for x in ([0, 0], [1], [0, 2, 3] * 50)]),
        (BRANCH, (), [{"x": uniform(size), "twice": flag} for size in (1, 40) for flag in (True, False)]),
    ],
)
def test_saved_code_serves_every_size(load, tmp_path, monkeypatch, text, constants, feeds):
    network = load(text, constants)
    network.save(tmp_path / "saved.ulna", code=True)
    wanted = list(map(network.run, feeds))
    monkeypatch.delattr(importers, "read")
    saved = ulna.load(tmp_path / "saved.ulna", backends="cpu", trust_code=True, cache=False)
    np.testing.assert_equal(list(map(saved.run, feeds)), wanted)


def test_the_arena_follows_the_largest_recent_run(load):
    text = "(float[n, 64] x) => (float[n, n] y) { t = Transpose(x) s = MatMul(x, t) y = MatMul(s, s) }"
    network = load(text, pool=(pool := ulna.MemoryPool()))
    network.run(uniform(800, 64))
    assert pool.nbytes >= 4 * 800 * 800
    for _ in range(100):
        network.run(uniform(20, 64))
    assert pool.nbytes < 1 << 20


def test_ctrl_c_anywhere_in_a_run_at_new_sizes_loses_nothing(load):
    network, feeds = load(FOUND), [np.float32([0, 1, 2]), np.float32([3, 0, 0, 4, 5])]
    wanted = list(map(network.run, feeds))
    for count in itertools.count():
        try:
            sys.setprofile(interrupting(count))
            network.run(feeds[0])
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        np.testing.assert_equal(list(map(network.run, feeds)), wanted)
    assert count > 20


def interrupting(count):
    """Python handles a signal when a builtin returns. This lets that many pass first."""
    returns = itertools.count()

    def profiler(frame, event, arg):
        if event == "c_return" and next(returns) == count:
            raise KeyboardInterrupt

    return profiler


def test_outputs_have_the_shapes_that_the_stored_batch_gives(compiles):
    graph = ulna.Graph()
    graph.output(graph.add(ulna.layers.Reshape((-1, 3)), graph.input("x", (4, 6), open_axes=[0])), "y")
    network = ulna.load(graph, backends="cpu")
    assert [(x.shape, x.open_axes) for x in network.outputs] == [((8, 3), (0,))]
    assert [len(network.run(uniform(batch, 6))["y"]) for batch in (4, 9, 1)] == [8, 18, 2]
    assert len(compiles()) == 2


def test_arithmetic_on_sizes_wraps_round_as_its_type_does(load):
    text = "(float[n] x) => (int32[1] y) { wide = Shape(x) size = Cast<to = 6>(wide) y = Mul(size, factor) }"
    network = load(text, {"factor": np.int32([1 << 28])})
    assert [network.run(uniform(size))["y"].item() for size in (7, 8, 17)] == [7 << 28, -(1 << 31), 1 << 28]
