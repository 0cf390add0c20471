import copy
import pickle
import weakref

import numpy as np
import pytest

import ulna
from tests.models import ADD, MULTIPLY, accumulator, doubling, uniform
from ulna import layers
from ulna.runtime import recycling

X = uniform(4, 19)


@pytest.fixture
def network(backend):
    """It has run already, since later runs take a shorter path."""
    with ulna.load(doubling(4, 19), backends=[backend]) as network:
        network.run(X)
        yield network


def _read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def _unaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "form",
    [
        _read_only,
        _unaligned,
        np.asfortranarray,
        np.ndarray.tolist,
        np.ma.array,
        memoryview,
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
    ],
)
def test_any_form_of_the_right_array_works(network, form):
    np.testing.assert_array_equal(network.run({"x": form(X)})["y"], 2 * X)
    np.testing.assert_array_equal(network.run(form(X))["y"], 2 * X)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"z": X}, r"no input 'z'; the model's inputs are \['x'\]"),
        ({"x": X, "z": X}, "no input 'z'"),
        ({}, r"'x' is missing; the model takes float32 \[4, 19\]"),
        (X.T, r"'x' is float32 \[19, 4\]; the model takes float32 \[4, 19\]"),
        (X.astype(np.float64), r"'x' is float64 .*\n.*astype\(np.float32\)"),
        (X.view(np.int32), "'x' is int32"),
        ([[1], [1, 2]], "'x' is not an array"),
        (None, "'x' is of the type NoneType"),
        ("photo.jpg", r"'x' is of the type str;.*\nGive a NumPy array"),
    ],
)
def test_a_wrong_input_is_named_and_loses_nothing(network, feed, message):
    with pytest.raises(ulna.InputError, match=message):
        network.run(feed)
    np.testing.assert_array_equal(network.run(X)["y"], 2 * X)


def test_the_error_tells_how_to_fit_a_quantized_input():
    graph = ulna.Graph()
    graph.output(graph.input("image", (1, 2), np.uint8, ulna.Quantization(0.5)))
    with pytest.raises(
        ulna.InputError, match=r"Add a batch axis, and convert with network.inputs\[0\].quantize"
    ):
        ulna.load(graph).run(np.ones(2))


def test_results_are_the_callers_to_keep(network):
    first, second = network.run(X)["y"], network.run(-X)["y"]
    network.close()
    assert first.flags.writeable
    np.testing.assert_array_equal([first, second], [2 * X, -2 * X])


@pytest.mark.parametrize("form", [np.copy, np.asfortranarray, _unaligned])
def test_out_is_written_in_place(network, form):
    buffer = form(np.zeros_like(X))
    assert network.run(X, out={"y": buffer})["y"] is buffer
    np.testing.assert_array_equal(buffer, 2 * X)


def test_out_may_be_the_input(backend):
    graph, x = ulna.Graph(), uniform(19, 19)
    graph.output(graph.add(layers.Transpose((1, 0)), graph.input("x", x.shape)))
    ulna.load(graph, backends=[backend]).run(x, out=x)
    np.testing.assert_array_equal(x, uniform(19, 19).T)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"z": X}, "no output 'z'"),
        ({"y": _read_only(X)}, "cannot be written"),
        ({"y": X[:2]}, r"is float32 \[2, 19\]; it needs to be a writable array of float32 \[4, 19\]"),
        ({"y": X.astype(np.float64)}, "is float64"),
    ],
)
def test_a_wrong_buffer_is_named(network, out, message):
    with pytest.raises(ulna.InputError, match=message):
        network.run(X, out)


def test_outputs_keep_their_order_and_may_be_inputs_constants_or_repeats(backend):
    graph = ulna.Graph()
    x, _ = graph.input("x", (2,)), graph.input("unused", (0, 3))
    y = graph.add(ADD, x, x)
    for name, value in {"z": y, "same": x, "constant": graph.constant([7.0]), "again": y}.items():
        graph.output(value, name)
    network, feed = (
        ulna.load(graph, backends=[backend]),
        {"unused": np.empty((0, 3), np.float32), "x": X[0, :2]},
    )
    for _ in range(2):
        results = network.run(feed)
        assert list(results) == [info.name for info in network.outputs] == ["z", "same", "constant", "again"]
        np.testing.assert_array_equal(
            np.concatenate([*results.values()]), [*2 * X[0, :2], *X[0, :2], 7, *2 * X[0, :2]]
        )
        assert not np.shares_memory(results["same"], feed["x"])
        results["constant"][:] = 0
    with pytest.raises(ulna.InputError, match="one array was given"):
        network.run(X)


def test_a_closed_network_says_so(network, tmp_path):
    network.close()
    network.close()
    for use in (network.run, network.profile, network.prepare, lambda _: network.clone()):
        with pytest.raises(ulna.Error, match="closed"):
            use(X)
    assert network.inputs[0].name == "x"


def test_state_carries_over_until_reset(backend):
    network = ulna.load(accumulator(), backends=[backend])
    assert [info.name for info in network.inputs + network.outputs] == ["x", "y"]
    x = np.float32([1, 2, 3])
    assert [network.run(feed)["y"][2] for feed in (x, x, x.tolist(), x, x)] == [3, 6, 9, 12, 15]
    with pytest.raises(ulna.InputError):
        network.run(x[:2])
    network.profile(x)
    assert network.run(x, np.empty_like(x))["y"][2] == 18
    network.reset()
    assert [network.run(x)["y"][2] for _ in range(3)] == [3, 6, 9]


@pytest.mark.parametrize("clone", [ulna.Network.clone, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_clone_has_its_own_state_and_outlives_the_original(backend, clone):
    network = ulna.load(accumulator(), backends=[backend])
    network.run([1, 1, 1])
    twin = clone(network)
    assert [each.run([1, 1, 1])["y"][0] for each in (twin, network, twin)] == [1, 2, 2]
    network.close()
    assert twin.run([1, 1, 1])["y"][0] == 3


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_goes_on_from_the_same_state_by_itself(backend, duplicate):
    network = ulna.load(accumulator(), backends=[backend])
    network.run(x := np.ones(3, np.float32))
    twin = duplicate(network)
    assert [each.run(x)["y"][0] for each in (network, network, network, twin, twin)] == [2, 3, 4, 2, 3]


def _graph_of(build, *inputs):
    graph = ulna.Graph()
    for at, y in enumerate(build(graph, *(graph.input(str(at), *x) for at, x in enumerate(inputs)))):
        graph.output(y, f"y{at}")
    return graph


def test_either_branch_runs_with_no_compiling(backend, monkeypatch):
    then = _graph_of(lambda g, x: [g.add(ADD, x, x)], [(2,)])
    otherwise = _graph_of(lambda g, x: [x], [(2,)])
    graph = _graph_of(lambda g, *xs: g.add_many(layers.If(then, otherwise), *xs), [(), bool], [(2,)])
    network = ulna.load(graph, backends=[backend])
    monkeypatch.setattr("ulna.optimizer.make_plan", None)
    for each in (network, network.clone()):
        assert [each.run({"0": flag, "1": [1, 2]})["y0"].tolist() for flag in (True, False)] == [
            [2, 4],
            [1, 2],
        ]


def test_a_loop_takes_any_number_of_trips(backend):
    operands = [()], [()]
    condition = _graph_of(lambda g, x, bound: [g.add(layers.Binary("less"), x, bound)], *operands)
    body = _graph_of(lambda g, x, bound: [g.add(MULTIPLY, x, 2.0)], *operands)
    graph = _graph_of(lambda g, *xs: g.add_many(layers.While(condition, body), *xs), *operands)
    network = ulna.load(graph, backends=[backend]).clone()
    assert [network.run({"0": 1, "1": bound})["y0"] for bound in (0, 2, 3, 100)] == [1, 2, 4, 128]
    assert [row.kind for row in network.profile({"0": 1, "1": 3})] == ["Less", "Multiply"] * 2 + ["Less"]


def _two_products(rows):
    graph = ulna.Graph()
    hidden = graph.add(layers.FullyConnected(), graph.input("x", (rows, 4)), uniform(64, 4))
    graph.output(graph.add(layers.FullyConnected(), hidden, uniform(4, 64)), "y")
    return graph


def test_networks_in_a_pool_share_the_largest_arena(backend):
    pool, networks, sizes = ulna.MemoryPool(), {}, []
    for rows in 2, 40, 2:
        networks[ulna.load(_two_products(rows), backends=[backend], pool=pool)] = uniform(rows, 4)
        sizes.append(pool.nbytes)
    with ulna.load(_two_products(40), backends=[backend], pool=(alone := ulna.MemoryPool())):
        assert sizes[1] == sizes[2] == alone.nbytes
    assert 0 < sizes[0] < sizes[1] or backend == "reference"
    for acquire in (pool.acquire, lambda: None):
        pool.release()
        assert pool.nbytes == 0
        acquire()
        for network, x in networks.items():
            np.testing.assert_allclose(
                network.run(x)["y"], x @ uniform(64, 4).T @ uniform(4, 64).T, atol=1e-4
            )
    for network in networks:
        network.close()
    assert pool.nbytes == alone.nbytes == 0


def test_a_huge_outputs_memory_is_used_again_only_once_the_caller_lets_go(backend, monkeypatch):
    monkeypatch.setattr(recycling, "_HUGE_BYTES", X.nbytes)
    network, kept, blocks = ulna.load(doubling(4, 19), backends=[backend]), {}, []
    for step in range(12):
        y = network.run(X * step)["y"]
        blocks.append(weakref.ref(y.base))
        if step < 4:
            kept[step] = y[1]
    assert all(np.array_equal(row, 2 * step * X[1]) for step, row in kept.items())
    assert np.array_equal(y, 22 * X) and all(block() is not None for block in blocks[6:])
    assert len({id(block()) for block in blocks[6:]}) == 2
