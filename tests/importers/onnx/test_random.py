"""Random operators: what they draw, and that they draw it anew."""

import copy
import os
import pickle
import platform
import sys

import numpy as np
import pytest
from onnx import TensorProto

import ulna
from tests.conftest import finish, start_python
from tests.importers.onnx.building import F32, fixed, load, node, written
from tests.tools.export import native
from ulna.tools.compare import compare, safe_float16
from ulna.tools.export import export

COUNT = 20_000
EVERY_BACKEND = ["reference", "cpu", "opencl"]
ONES = np.ones(COUNT, F32)
CHANCES = F32([0.1, 0, 0.6, 0.3])


def every_operator(seed=""):
    """Seeds are floats, except Dropout's."""
    real, whole = (f", seed = {seed}.0", f"<seed = {seed}>") if seed != "" else ("", "")
    text = f"""
        every (float[{COUNT}] x, float[1, 4] logits) => (uniform, normal, like, flips, classes, dropped, kept) {{
            uniform = RandomUniform<shape = [{COUNT}], low = -2.0, high = 6.0{real}>()
            normal = RandomNormal<shape = [{COUNT}], mean = 3.0, scale = 0.5{real}>()
            like = RandomUniformLike<low = 0.0{real}>(x)
            chance = Mul(x, quarter)
            flips = Bernoulli<dtype = 9{real}>(chance)
            classes = Multinomial<sample_size = {COUNT}{real}>(logits)
            dropped, kept = Dropout{whole}(x, quarter, yes)
        }}
    """
    with np.errstate(divide="ignore"):
        logits = np.log(CHANCES)[None] + 50
    return written(text, x=ONES, logits=logits, quarter=fixed(0.25, F32), yes=fixed(True))


def noise(seed=None):
    attributes = "" if seed is None else f"<seed = {seed}>"
    text = f"noise (float[8] x) => (y) {{ z = RandomNormalLike{attributes}(x)  y = Add(x, z) }}"
    return written(text, x=np.zeros(8, F32))


def draw(network):
    return network.run(np.zeros(8, F32))["y"].tobytes()


def uniformity(fractions):
    """Kolmogorov's statistic. It passes 3 about once in thirty million samples."""
    return np.abs(np.sort(fractions) - (np.arange(fractions.size) + 0.5) / fractions.size).max() * COUNT**0.5


@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_each_operator_has_its_distribution_and_draws_anew(backend):
    case = every_operator(7)
    with load(case, backend) as network:
        runs = [network.run(case.feed) for _ in range(3)]
    for y in runs:
        assert uniformity((y["uniform"] + 2) / 8) < 3 and uniformity(y["like"]) < 3
        standard = (y["normal"] - 3) / 0.5
        assert [(standard < z).mean() for z in (-2, 0, 1)] == pytest.approx([0.023, 0.5, 0.841], abs=0.015)
        assert y["flips"].dtype == bool and y["flips"].mean() == pytest.approx(0.25, abs=0.015)
        assert y["classes"].dtype == np.int32 and 1 not in y["classes"]
        assert np.bincount(y["classes"][0]) / COUNT == pytest.approx(CHANCES, abs=0.015)
        assert y["kept"].mean() == pytest.approx(0.75, abs=0.015)
        np.testing.assert_allclose(y["dropped"], y["kept"] / 0.75, 1e-6)
    assert all(len({y[name].tobytes() for y in runs}) == 3 for name in runs[0])
    assert abs(np.corrcoef([y["like"] for y in runs]) - np.eye(3)).max() < 0.04


def test_a_seed_gives_one_sequence_whatever_the_backend_or_threads(monkeypatch):
    monkeypatch.setattr("ulna.backends.cpu.backend.usable_cores", lambda: 3)
    case, found = node("RandomUniform", shape=[7, 9001], seed=0.0), set()
    for backend, threads in ("reference", 1), ("cpu", 1), ("cpu", 3), ("opencl", 1):
        with ulna.load(case.model.SerializeToString(), backends=[backend], threads=threads) as network:
            for _ in range(2):
                found.add(tuple(network.run({})["y0"].tobytes() for _ in range(3)))
                network.reset()
    assert len(found) == 1 and len(set(found.pop())) == 3
    assert draw(load(noise(seed=1.0))) != draw(load(noise(seed=2.0)))


@pytest.mark.parametrize("seed", [None, 5.0])
def test_networks_draw_alike_only_with_a_seed(seed, tmp_path, empty_cache):
    path, saved = tmp_path / "noise.onnx", tmp_path / "noise.ulna"
    path.write_bytes(noise(seed=seed).model.SerializeToString())
    first = ulna.load(path, backends=["cpu"])
    first.save(saved, code=True)
    networks = [
        *(first, first.clone(), copy.deepcopy(first), pickle.loads(pickle.dumps(first))),
        *(ulna.load(file, backends=["cpu"]) for file in (path, path, saved, saved)),
        *(ulna.load(saved, backends=["cpu"], trust_code=True) for _ in range(2)),
    ]
    draws = {draw(network) for network in networks for _ in range(3)}
    assert len(draws) == (3 if seed else 3 * len(networks))


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_fork_does_not_repeat_its_parent(tmp_path):
    (path := tmp_path / "noise.onnx").write_bytes(noise().model.SerializeToString())
    program = """
        import os, sys, ulna
        network = ulna.load(sys.argv[1], backends=["reference"])
        network.run([0] * 8)
        if child := os.fork():
            os.waitpid(child, 0)
        print(network.run([0] * 8)["y"].tobytes().hex())
    """
    assert len(set(finish(start_python(program, os.fspath(path))).split())) == 2


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("code", [TensorProto.FLOAT16, TensorProto.DOUBLE])
def test_other_types_keep_their_range_and_their_digits(code, backend):
    with load(node("RandomUniform", shape=[COUNT], dtype=code, seed=1.0), backend) as network:
        y = network.run({})["y0"]
    assert y.min() >= 0 and y.max() < 1 and uniformity(y) < 3
    assert y.dtype == np.float16 or (y != y.astype(F32)).mean() > 0.99


LOOPS = """
    loops (int64 fed, bool flag) => (y) {
        y = Loop(TRIPS, yes) <body = outer (int64 i, bool go) => (bool again, rows) {
            again = Identity(go)
            rows = Loop(TRIPS, yes) <body = inner (int64 j, bool on) => (bool more, row) {
                more = Identity(on)
                row = If(flag) <
                    then_branch = then () => (a) { a = local.draw() },
                    else_branch = otherwise () => (b) { b = RandomUniform<shape = [2], dtype = 11 SEED>() }>
            }>
        }>
    }
    <domain: "local", opset_import: ["": 18]>
    draw () => (z) { z = RandomUniform<shape = [2], dtype = 11 SEED>() }
"""


def loops(trips, seed=""):
    text = LOOPS.replace("TRIPS", trips).replace("SEED", seed)
    return written(text, fed=np.int64(3), flag=True, known=fixed(3), yes=fixed(True))


@pytest.mark.parametrize("seed", ["", ", seed = 3.0"])
@pytest.mark.parametrize(
    ("backend", "trips"), [("reference", "known"), ("reference", "fed"), ("cpu", "known")]
)
def test_each_trip_draws_anew_through_branches_and_functions(backend, trips, seed):
    case = loops(trips, seed)
    with load(case, backend) as network:
        runs = [network.run(case.feed | {"flag": np.array(flag)})["y"] for flag in (True, True, False)]
        assert "While" in {row.kind for row in network.placement}  # So the trips are not just unrolled.
    assert np.unique(runs).size == np.size(runs) == 3 * 3 * 3 * 2


def scan(rows, seed="<seed = 1.0>"):
    """A long one stays a loop, and a short one is unrolled."""
    text = f"""scan (float[{rows}, 2] x) => (y) {{
        y = Scan(x) <num_scan_inputs = 1, body = body (row) => (z) {{ z = RandomUniformLike{seed}(row) }}>
    }}"""
    return written(text, x=np.zeros((rows, 2), F32))


@pytest.mark.parametrize("rows", [4, 3000])
def test_each_row_of_a_scan_draws_anew(rows):
    case = scan(rows)
    with load(case, "cpu") as network:
        assert np.unique(network.run(case.feed)["y"], axis=0).shape == (rows, 2)


def test_nodes_with_no_seed_differ_even_under_one_name():
    text = """twins () => (a, b, c, d) {
        a = RandomUniform<shape = [4]>()  b = RandomUniform<shape = [4]>()  c = local.draw()  d = local.draw()
    }
    <domain: "local", opset_import: ["": 18]> draw () => (z) { z = RandomUniform<shape = [4]>() }"""
    case = written(text)
    for each in case.model.graph.node:
        each.name = "same"
    assert len({y.tobytes() for y in load(case).run({}).values()}) == 4


SHAPED_BY_A_DRAW = """
    speech (float[200] x) => (y) {
        early = RandomUniformLike(x)
        chosen = Less(early, half)
        picked = Compress(x, chosen)
        late = RandomNormalLike(picked)
        y = Add(picked, late)
    }
"""
SHAPED_BY_THE_INPUT = SHAPED_BY_A_DRAW.replace("RandomUniformLike", "Identity")


def shaped(text):
    return written(text, x=np.linspace(0, 1, 200, dtype=F32), half=fixed(0.5, F32))


def test_draws_may_decide_shapes_and_follow_them():
    with load(case := shaped(SHAPED_BY_A_DRAW)) as network:
        assert len({network.run(case.feed)["y"].size for _ in range(12)}) > 1
    with load(case := shaped(SHAPED_BY_THE_INPUT), "cpu") as network:
        assert len({network.run(case.feed)["y"].tobytes() for _ in range(3)}) == 3


@pytest.mark.parametrize("case", [noise(), shaped(SHAPED_BY_A_DRAW), shaped(SHAPED_BY_THE_INPUT)], ids=str)
def test_both_sides_of_a_comparison_get_the_same_draws(case):
    model = case.model.SerializeToString()
    for against in None, model:
        result = compare(model, [case.feed] * 2, against=against, backends=["cpu", "reference"])
        assert result.first is None and max(output.error for output in result.outputs) < 1e-5


def test_float16_precision_leaves_the_draws_as_they_are():
    case = every_operator(7)
    with ulna.load(case.model.SerializeToString(), backends=["reference"], precision="float16") as narrow:
        np.testing.assert_equal(narrow.run(case.feed), load(case).run(case.feed))


def test_float16_is_judged_on_the_same_draws():
    result = safe_float16(noise().model.SerializeToString(), noise().feed, backends=["reference"])
    assert result.keep_float32 == [] and result.error < 2e-3


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_dropout_takes_its_ratio_and_mode_as_it_runs(backend):
    case = node("Dropout", ONES, F32(0), True, outputs=2, seed=1)
    with load(case, backend) as network:
        for ratio, training, share in (0.2, True, 0.8), (0.9, False, 1), (0, True, 1), (0.75, True, 0.25):
            y, kept = network.run({"x0": ONES, "x1": F32(ratio), "x2": np.array(training)}).values()
            assert kept.mean() == pytest.approx(share, abs=0.015 * (share < 1))
            np.testing.assert_allclose(y, kept / share, 1e-6)


def test_dropout_drops_half_by_default_and_outside_training_has_no_state():
    case = node("Dropout", ONES.astype(np.float16), None, fixed(True), seed=1)
    y = load(case, "cpu").run(case.feed)["y0"]
    assert y.dtype == np.float16 and set(y.tolist()) == {0, 2} and y.mean() == pytest.approx(1, abs=0.03)
    assert not ulna.read(node("Dropout", ONES, F32(0.5), fixed(False)).model.SerializeToString()).states
    with pytest.raises(ulna.ModelError, match=r"ratio is 1\.5"):
        load(node("Dropout", ONES, fixed(1.5, F32), fixed(True)))


def test_arrays_can_stay_on_the_device():
    import pyopencl.array

    with load(noise(seed=1.0), "opencl") as network:
        x, twin = pyopencl.array.to_device(network.queue, np.zeros(8, F32)), network.clone()
        assert [network.run(x)["y"].get().tobytes() for _ in range(3)] == [draw(twin) for _ in range(3)]


@pytest.mark.parametrize("seed", ["", "<seed = 3.0>"])
def test_exported_code_draws_as_a_network_does(seed, tmp_path):
    case = scan(3000, seed)
    exported = export(case.model.SerializeToString(), tmp_path, target=platform.machine())
    first, second = ([y["y"] for _, y in native.run(exported, [case.feed] * 2)] for _ in range(2))
    if seed:
        with load(case) as network:
            np.testing.assert_equal([first, second], [[network.run(case.feed)["y"] for _ in range(2)]] * 2)
    else:
        assert len(np.unique(np.concatenate(first + second), axis=0)) == 4 * 3000
