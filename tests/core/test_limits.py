"""A small file can ask for any amount of memory or time. Each is refused before it is spent."""

import re
import resource
import tracemalloc
from contextlib import contextmanager
from dataclasses import asdict, astuple, fields

import numpy as np
import pytest

import ulna
from tests.conftest import ROOT
from tests.importers.onnx import building
from tests.importers.tflite import subgraphs
from tests.importers.tflite.builder import Model, constant, fixed, out, x
from ulna import layers
from ulna.core import resources
from ulna.core.limits import Limits

MILLION = 10**6


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def deep_tensor(model):
    model.main.gives(model.main.add("RESHAPE", [x(1), fixed([1] * 13)]))


def huge_input(model):
    model.main.gives(model.main.add("NEG", [x(MILLION, MILLION)]))


def huge_constant(model):
    model.main.gives(model.main.add("TILE", [constant(2), fixed([2**30])]))


def huge_step_of_a_resize(model):
    model.main.gives(model.main.add("RESIZE_BILINEAR", [x(1, 1, 5000, 1), fixed([MILLION, 1])]))


def many_large_outputs(model):
    model.main.gives(*(model.main.add("TILE", [x(1), fixed([2**28])]) for _ in range(5)))


def large_work_on_a_constant(model):
    ones = model.main.add("FILL", [fixed([2**28]), constant()])
    model.main.gives(model.main.add("SIN", [ones]))


def huge_window(model):
    window = {"filterHeight": 9000, "filterWidth": 9000, "strideH": 1, "strideW": 1}
    model.main.gives(model.main.add("MAX_POOL_2D", [x(1, 99, 99, 1)], None, "Pool2D", **window))


def huge_product(model):
    model.main.gives(model.main.add("BATCH_MATMUL", [x(14_000, 14_000), x(14_000, 14_000)]))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (deep_tensor, "rank"),
        (huge_input, "tensor_bytes"),
        (huge_constant, "tensor_bytes"),
        (huge_step_of_a_resize, "tensor_bytes"),
        (many_large_outputs, "arena_bytes"),
        (large_work_on_a_constant, "arena_bytes"),
        (huge_window, "work"),
        (huge_product, "(work|arena_bytes)"),
    ],
)
def test_the_limits_refuse_at_load(build, limit, backend):
    data = bytes(subgraphs.built(build))
    with (
        little_memory(),
        pytest.raises(ulna.ModelError, match=rf"past the limit .* raise ulna\.limits\.{limit}"),
    ):
        ulna.load(data, backends=[backend])


def long_loop(model):
    repeat = subgraphs.loop(model, [x(3)], 50, lambda g, i, j, y: [g.add("SIN", [y])])
    model.main.gives(repeat(fixed(0), x(3))[1])


def growing_loop(model):
    repeat = subgraphs.loop(
        model, [x(3)], 5, lambda g, i, j, y: [g.add("CONCATENATION", [y, y], None, "Concatenation")]
    )
    model.main.gives(repeat(x(type="int32", low=0, high=0), x(3))[1])


def three_constants(model):
    model.main.gives(*(model.main.add("TILE", [constant(2), fixed([500])]) for _ in range(3)))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("build", "limit", "lowered"),
    [
        (deep_tensor, "rank", 12),
        (three_constants, "tensor_bytes", 3999),
        (three_constants, "arena_bytes", 11_000),
        (three_constants, "layers", 2),
        (subgraphs.composite, "nesting", 0),
        (growing_loop, "unrolling", 0),
        (growing_loop, "stages", 1),
        (growing_loop, "loop_trips", 4),
        (long_loop, "loop_trips", 49),
        (long_loop, "work", 1 << 26),
    ],
)
def test_raising_a_limit_lets_the_model_run(build, limit, lowered, backend, monkeypatch):
    model = subgraphs.built(build)

    def run():
        with ulna.load(bytes(model), backends=[backend]) as network:
            return network.run(model.feeds(1)[0])

    monkeypatch.setattr(ulna.limits, limit, lowered)
    with pytest.raises(ulna.ModelError, match=rf"ulna\.limits\.{limit} or set ULNA_LIMIT_{limit.upper()}"):
        run()
    monkeypatch.setattr(ulna.limits, limit, 100 * lowered + 100)
    assert run()


def counting(trips, inner=None):
    """A graph whose loop counts its input up to `trips`, and runs `inner` from zero on each trip."""
    condition, body, graph = ulna.Graph(), ulna.Graph(), ulna.Graph()
    condition.output(condition.add(layers.Binary("less"), condition.input("i", ()), float(trips)))
    counter = body.input("i", ())
    if inner:
        reached = body.add(inner.nodes[0].layer, body.add(layers.Binary("subtract"), counter, counter))
        counter = body.add(layers.Binary("minimum"), counter, reached)
    body.output(body.add(layers.Binary("add"), counter, 1.0))
    graph.output(graph.add(layers.While(condition, body), graph.input("i", ())))
    return graph


def test_loops_within_loops_share_their_trips(monkeypatch):
    with ulna.load(counting(9, counting(9)), backends=["reference"]) as network:
        monkeypatch.setattr(ulna.limits, "loop_trips", 90)
        for _ in range(2):
            assert network.run(np.float32(0))["output"] == 9
        monkeypatch.setattr(ulna.limits, "loop_trips", 89)
        with pytest.raises(ulna.ModelError, match="loop_trips"):
            network.run(np.float32(0))


def test_calls_that_multiply_are_refused(monkeypatch):
    """Each subgraph calls the next four times, and none adds a layer."""
    monkeypatch.setattr(ulna.limits, "unrolling", 500)
    model = Model()
    callers = [model.main, *(model.subgraph() for _ in range(15))]
    for caller in callers:
        passed = caller.tensor(x(2))
        for _ in range(4 * (caller is not callers[-1])):
            call = {"options": "StableHLOComposite", "decompositionSubgraphIndex": caller.index + 1}
            passed = caller.add("STABLEHLO_COMPOSITE", [passed], [out()], **call)
        caller.gives(passed)
    with pytest.raises(ulna.ModelError, match="unrolling"):
        ulna.read(bytes(model))


def test_functions_that_multiply_are_refused_but_one_use_of_each_is_free(monkeypatch):
    def calling(times):
        calls = "".join(f"t{i + 1} = local.F{{}}(t{i}) " for i in range(times))
        functions = [
            f"F{depth} (t0) => (t{times}) {{ {calls.replace('{}', str(depth + 1))} }}" for depth in range(9)
        ]
        text = ' <domain: "local"> '.join(
            ["g (float[2] x) => (y) { y = local.F0(x) }", *functions, "F9 (a) => (b) { b = Neg(a) }"]
        )
        return building.written(text).model.SerializeToString()

    monkeypatch.setattr(ulna.limits, "unrolling", 0)
    assert len(ulna.read(calling(1)).nodes) == 1
    monkeypatch.setattr(ulna.limits, "unrolling", 100)
    with pytest.raises(ulna.ModelError, match="unrolling"):
        ulna.read(calling(9))


def test_short_loops_within_loops_are_not_all_unrolled(monkeypatch):
    monkeypatch.setattr("ulna.importers.onnx.loops._SHORT", 20)
    monkeypatch.setattr(ulna.limits, "unrolling", 200)
    body = "v0 = Add(u0, one)"
    for depth in range(3):
        body = f"""v{depth + 1} = Loop(n, , u{depth + 1}) <body = b (int64 i{depth}, bool c{depth}, u{depth})
            => (d{depth}, v{depth}) {{ d{depth} = Identity(c{depth}) {body} }}>"""
    constants = {"n": building.fixed(8), "one": building.fixed(1, np.float32)}
    with building.load(building.written(f"g (float u3) => (v3) {{ {body} }}", **constants)) as network:
        assert network.run(np.float32(0))["v3"] == 8**3


def test_a_sequence_that_grows_with_each_trip_counts_for_its_length(monkeypatch):
    monkeypatch.setattr(ulna.limits, "unrolling", 2000)
    text = """g (float[1] x) => (y) { none = SequenceEmpty() all = Loop(n, , none) <body = b (int64 i, bool go, v)
        => (go, w) { w = SequenceInsert(v, x) }> y = ConcatFromSequence<axis = 0>(all) }"""
    short, long = (building.written(text, n=building.fixed(n)).model.SerializeToString() for n in (100, 1200))
    assert ulna.read(short).outputs["y"].shape == (100,)
    with pytest.raises(ulna.ModelError, match="unrolling"):
        ulna.read(long)


def test_the_environment_raises_a_limit(monkeypatch):
    monkeypatch.setenv("ULNA_LIMIT_WORK", "5e13")
    monkeypatch.setenv("ULNA_LIMIT_RANK", "plenty")
    with pytest.warns(UserWarning, match="ULNA_LIMIT_RANK is 'plenty'"):
        limits = Limits()
    assert (limits.work, limits.rank) == (5 * 10**13, 12)


def test_a_misspelled_limit_is_an_error():
    with pytest.raises(AttributeError):
        ulna.limits.tensor_size = 1


def test_the_docs_give_each_limit():
    page = (ROOT / "docs" / "safety.md").read_text()
    stated = {
        name: int(value.replace(",", "")) for name, value in re.findall(r"\| `(\w+)` \| ([\d,]+) ", page)
    }
    assert stated == {limit.name: limit.default for limit in fields(Limits) if limit.default}


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_the_limits_on_bytes_follow_a_resource_limit_and_the_caches_key_does_not(kind, monkeypatch):
    monkeypatch.setattr(resources, "_granted_memory", lambda: 1 << 50)
    limits, before = Limits(), resource.getrlimit(kind)
    key = astuple(limits)
    resource.setrlimit(kind, (4 << 40, before[1]))
    try:
        assert limits.tensor_bytes == limits.arena_bytes == 3 << 40
        assert astuple(limits) == key
        limits.tensor_bytes *= 2
        assert (limits.tensor_bytes, limits.arena_bytes) == (6 << 40, 3 << 40)
        assert astuple(limits) != key
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.parametrize(
    ("listing", "files", "expected"),
    [
        ("0::/a/b\n", {"a/b/memory.max": "max\n", "a/memory.max": "700\n", "c/memory.max": "5\n"}, [700]),
        ("0::/\n", {"memory.max": "800\n"}, [800]),
        ("5:cpu:/c\n4:blkio,memory:/a\n0::/\n", {"memory/a/memory.limit_in_bytes": "900\n"}, [900]),
        ("4:memory:/docker/on-the-host\n", {"memory/memory.limit_in_bytes": "600\n"}, [600]),
        ("", {}, []),
    ],
)
def test_the_memory_of_control_groups(tmp_path, listing, files, expected):
    for name, text in {**files, "listing": listing}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.group_memory_limits(tmp_path, tmp_path / "listing") == expected


@pytest.mark.parametrize(
    "text",
    [
        "g (float[300000, 1024] t, int64[4] i) => (y) { y = Gather(t, i) }",
        "g (float[1, 96, 2160, 3840] x) => (y) { y = GlobalAveragePool(x) }",
        "g (float[16384, 16384] a, float[16384, 16384] b) => (y) { y = MatMul(a, b) }",
    ],
)
def test_the_default_limits_take_large_work_where_the_memory_is_there(text, monkeypatch):
    data = building.written(text).model.SerializeToString()
    monkeypatch.setattr(resources, "_granted_memory", lambda: 8 << 30)
    for name, default in asdict(Limits()).items():
        monkeypatch.setattr(ulna.limits, name, default)
    with little_memory():
        assert ulna.optimize(data, backends=["cpu"]).parts
    monkeypatch.setattr(resources, "_granted_memory", lambda: 1 << 30)
    with pytest.raises(ulna.ModelError, match="three quarters of the memory"):
        ulna.optimize(data, backends=["cpu"])


@pytest.mark.parametrize(
    ("layer", "others"),
    [
        (layers.ArgMinMax("max", dtype=np.int64), []),
        (layers.TopK(1), []),
        (layers.NonZero(), []),
        (layers.Pad(((0, 1),), "reflect"), []),
        (layers.Resize((2,), axes=(0,)), []),
        (layers.ScatterNd(), [np.int64([[0]]), np.float16([1])]),
        (layers.ScatterElements(), [np.int64([0]), np.float16([1])]),
    ],
    ids=lambda x: getattr(x, "kind", ""),
)
def test_a_layer_with_32_bit_positions_refuses_a_tensor_past_them(layer, others, monkeypatch):
    monkeypatch.setattr(ulna.limits, "tensor_bytes", 1 << 40)
    graph = ulna.Graph()
    with pytest.raises(ulna.ModelError, match="more than a 32-bit position reaches"):
        graph.add_many(layer, graph.input("x", (2**31,), np.float16), *others)


def test_cpu_reads_past_two_billion_elements(monkeypatch):
    monkeypatch.setattr(ulna.limits, "tensor_bytes", 1 << 32)
    table, graph = (
        np.zeros(2**31 + 64, np.uint8),
        ulna.Graph(),
    )  # Pages that are never touched take no memory.
    table[[7, -5]] = 3, 9
    graph.output(
        graph.add(layers.Gather(), graph.input("x", table.shape, np.uint8), graph.input("i", (2,), np.int32))
    )
    with ulna.load(graph, backends=["cpu"]) as network:
        assert network.run({"x": table, "i": np.int32([-5, 7])})["output"].tolist() == [9, 3]


def test_a_recurrence_may_have_more_steps_than_a_loop_has_trips():
    samples = np.broadcast_to(np.float32(0), (30 * 48_000, 1, 1))
    case = building.node("GRU", samples, building.weights(1, 6, 1), building.weights(1, 6, 2), hidden_size=2)
    assert ulna.optimize(case.model.SerializeToString(), backends=["cpu"]).parts
