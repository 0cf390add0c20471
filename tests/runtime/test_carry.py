"""Outputs that stay in the network for its next run, and caches that the caller passes back."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pytest

import ulna
from tests.conftest import finish, require_device, start_python
from tests.decoders import CARRY, GROUPS, SIZE, WORDS, decoder, parsed, step, whole_logits
from ulna.backends.reference import Reference
from ulna.runtime.binding import Binding
from ulna.runtime.entry import State
from ulna.runtime.network import carried_rows, keep_rows

TOKENS = np.random.default_rng(1).integers(0, WORDS, (2, 390))
SUMMING = parsed(
    """summing (float[n, 2] x, float[n, 2] sum, int64[1] index) => (float[n, 1] y, float[n, 2] next_sum) {
        next_sum = Add (sum, x)
        y = Gather <axis = 1> (next_sum, index)
    }"""
)
HISTORY = parsed(
    """history (float[2, t] x, float[2, p] seen) => (float[2, 1] y, float[2, q] all) {
        all = Concat <axis = 1> (seen, x)
        y = ReduceSum (all, last)
    }""",
    last=np.int64([1]),
)


def logits(network, edges, tokens=TOKENS[:1]):
    names = [x.name for x in network.inputs]
    feeds = (step(names, tokens[:, start:stop], start) for start, stop in pairwise(edges))
    return np.concatenate([network.run(feed)["logits"] for feed in feeds], 1)


def assert_right(got, fused, start=0):
    stop = start + got.shape[1]
    np.testing.assert_allclose(got, whole_logits(fused, TOKENS[: len(got), :stop])[:, start:], atol=2e-4)


@pytest.mark.parametrize("fused", [True, False])
def test_a_decoder_goes_on_from_its_cache(backend, fused):
    """It outgrows its room on the way, and a run that fails changes nothing."""
    with ulna.load(decoder(fused), backends=[backend], carry=CARRY, threads=1) as network:
        assert [x.name for x in network.outputs] == ["logits"]
        assert_right(logits(network, [0, 20, 21, 23]), fused)
        with pytest.raises(ulna.InputError, match="index"):
            logits(network, [23, 24], np.full((1, 24), WORDS))
        assert_right(logits(network, [23, 24, 389, 390]), fused, 23)
        assert carried_rows(network) == 390
        keep_rows(network, 21)
        assert_right(logits(network, [21, 23]), fused, 21)
        kept = network._state.carried["past_key_values.0.key"]
        assert isinstance(kept, np.ndarray) == (backend != "opencl")
        if backend != "reference":
            assert [len(variant.in_place) for variant in network._main.variants.held()] == [4]
        if backend == "opencl":
            from pyopencl.array import to_device

            feed = step([x.name for x in network.inputs], TOKENS[:1, 23:24], 23)
            results = network.run({name: to_device(network.queue, x) for name, x in feed.items()})
            assert_right(results["logits"].get(), fused, 23)
            assert network._state.carried["past_key_values.0.key"].base_data is kept.base_data


@pytest.mark.parametrize("fault", ["a token that is no word", "more tokens than the mask has"])
def test_a_failed_run_whose_mask_steps_back_overwrites_no_row(backend, fault):
    with ulna.load(decoder(True), backends=[backend], carry=CARRY, threads=1) as network:
        logits(network, [0, 20])
        feed = step([x.name for x in network.inputs], [[WORDS if "word" in fault else 1] * 3], 5)
        if "mask" in fault:
            feed["attention_mask"] = np.ones((1, 2), np.int64)
        with pytest.raises(ulna.InputError, match="index"):
            network.run(feed)
        assert_right(logits(network, [20, 22]), True, 20)


REWRITING = parsed(
    """rewriting (float[2, t, 3] x, int64[2, t, 1] at, float[2, g, 3] more, int64[1] index, float[2, p, 3] seen)
        => (float[2, q, 3] y, float[2, 1, 3] z, float[1] noise, float[2, q, 3] all) {
        longer = Concat <axis = 1> (seen, more)
        shape = Shape (x)
        places = Expand (at, shape)
        all = ScatterElements <axis = 1> (longer, places, x)
        y = Neg (all)
        z = Gather <axis = 1> (y, index)
        noise = RandomUniform <shape = [1]> ()
    }"""
)


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("added", [0, 2])
@pytest.mark.parametrize("fault", ["a later layer", "Ctrl-C"])
def test_a_failed_run_restores_the_rows_that_it_wrote_over(backend, monkeypatch, fault, added):
    def feed(value, places, added, index=0):
        at = np.int64([places, places[::-1]]).reshape(2, -1, 1)
        x = np.float32(value + np.arange(at.size * 3).reshape(2, -1, 3))
        return {"x": x, "at": at, "more": np.ones((2, added, 3), np.float32), "index": np.int64([index])}

    network, oracle = (
        ulna.load(REWRITING, backends=[name], carry={"seen": "all"}) for name in (backend, "reference")
    )
    for own in network, oracle:
        own.run(feed(10, [0, 2, 4], 6))
    before = network._state.carried["seen"]
    for use in copy.copy, lambda network: network:
        with monkeypatch.context() as patch, pytest.raises((ulna.InputError, KeyboardInterrupt)):
            if fault == "Ctrl-C":  # Python sees the signal once the kernels have ended.
                patch.setattr(State, "commit", interrupt)
            network.run(feed(100, [2, 1, 2, -1], added, 0 if fault == "Ctrl-C" else 99))
        got, wanted = (own.run(feed(50, [3, 3], 0)) for own in (use(network), copy.copy(oracle)))
        assert list(got) == ["y", "z", "noise"] and np.array_equal(got["y"], wanted["y"])
    after = network._state.carried["seen"]
    if backend != "reference":
        assert np.shares_memory(before, after) if backend == "cpu" else before.base_data is after.base_data


def assert_an_interrupted_step_back_keeps_the_cache(network, monkeypatch):
    logits(network, [0, 20])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(State, "commit", interrupt)
        logits(network, [17, 22], TOKENS[1:])
    assert_right(logits(network, [20, 22]), True, 20)


def test_an_interrupted_decoder_whose_mask_steps_back_keeps_its_cache(backend, monkeypatch):
    with ulna.load(decoder(True), backends=[backend], carry=CARRY, threads=1) as network:
        assert_an_interrupted_step_back_keeps_the_cache(network, monkeypatch)


def test_a_profile_whose_mask_steps_back_works_on_a_copy_where_the_cache_lies(backend, monkeypatch):
    with ulna.load(decoder(True), backends=[backend], carry=CARRY, threads=1) as network:
        logits(network, [0, 20])
        kinds, run = set(), Binding.run

        def noting(*arguments):
            results = run(*arguments)
            kinds.add(type(results["present.0.key"]))
            return results

        monkeypatch.setattr(Binding, "run", noting)
        network.profile(step([x.name for x in network.inputs], TOKENS[1:, 17:22], 17))
        assert_right(logits(network, [20, 22]), True, 20)
        assert len(kinds) == 1


def test_the_cache_lies_with_the_backend_that_runs_the_model(monkeypatch):
    require_device("opencl")
    monkeypatch.setattr(Reference, "select", lambda *_: ulna.backends.Refusal("layer", "it takes none"))
    with ulna.load(decoder(True), backends=["reference", "opencl"], carry=CARRY, cache=False) as network:
        assert_right(logits(network, [0, 5, 6, 8]), True)


def test_an_absent_backend_is_passed_over(monkeypatch):
    monkeypatch.setattr("ulna.backends.opencl.backend.choose", lambda _: None)
    with pytest.warns(ulna.FallbackWarning):
        network = ulna.load(HISTORY, backends=["opencl", "cpu"], carry={"seen": "all"}, cache=False)
        sums = [network.run(np.ones((2, 1), np.float32))["y"][0].item() for _ in range(2)]
    assert sums == [1, 2]


@pytest.mark.parametrize("fused", [True, False])
def test_a_token_does_no_work_twice_and_moves_no_old_row(fused):
    network = ulna.load(decoder(fused), backends=["cpu"], carry=CARRY, threads=1)
    logits(network, [0, 200])
    before = network._state.carried["past_key_values.1.value"]
    profile = network.profile(step([x.name for x in network.inputs], TOKENS[:1, 200:201], 200))
    assert_right(logits(network, [200, 201]), fused, 200)
    assert np.shares_memory(before, network._state.carried["past_key_values.1.value"])
    kernels = [workload.recipe.kernel for _, workload in profile.parts]
    first, second = (at for at, kernel in enumerate(kernels) if kernel == "attention")
    assert second - first == (9 if fused else 6)


def test_copies_clones_and_other_batches():
    network = ulna.load(decoder(True), backends=["cpu"], carry=CARRY, threads=1)
    logits(network, [0, 9])
    twin = copy.copy(network)
    logits(network, [9, 10], TOKENS[1:])
    assert_right(logits(twin, [9, 10]), True, 9)
    for cleared in network.clone(), pickle.loads(pickle.dumps(network)):
        assert_right(logits(cleared, [0, 3]), True)
    with pytest.raises(ulna.InputError, match=r"axis 0 of 'input_ids' is 2, .* it was 1; call reset"):
        logits(network, [10, 11], TOKENS)
    network.reset()
    network.prepare(shapes={"input_ids": (2, 5), "attention_mask": (2, 5)})
    assert_right(logits(network, [0, 5, 6], TOKENS), True)


def test_a_state_of_one_shape(backend):
    network = ulna.load(SUMMING, backends=[backend], carry={"sum": "next_sum"})
    feed = {"x": np.float32([[1, 2]] * 3), "index": np.int64([1])}
    assert [network.run(feed)["y"].tolist() for _ in range(3)] == [[[total]] * 3 for total in (2, 4, 6)]
    with pytest.raises(ulna.InputError, match="index"):
        network.run(feed | {"index": np.int64([2])})
    with pytest.raises(ulna.InputError, match="no input 'sum'"):
        network.run(feed | {"sum": feed["x"]})
    with pytest.raises(ulna.InputError, match="'next_sum' is carried"):
        network.run(feed, {"next_sum": feed["x"].copy()})
    assert network.run(feed, out := np.empty((3, 1), np.float32))["y"] is out and out[0] == 8
    network.reset()
    assert network.run(feed)["y"][0] == 2


def test_the_last_axis_grows_and_outputs_are_chosen(backend):
    network = ulna.load(HISTORY, backends=[backend], carry={"seen": "all"}, outputs=["y"])
    sums = [network.run(np.float32([[1] * time, [2] * time]))["y"].ravel().tolist() for time in (3, 0, 1, 1)]
    assert sums == [[3, 6], [3, 6], [4, 8], [5, 10]]


def test_a_merged_decoders_cache_grows_in_place():
    model = parsed(
        """merged (float[2, t] x, float[2, p] seen, bool[1] cached) => (float[2, 1] y, float[2, q] all) {
            all = If (cached) <
                then_branch = later () => (float[2, q] longer) { longer = Concat <axis = 1> (seen, x) },
                else_branch = first () => (float[2, t] only) { only = Identity (x) }>
            y = ReduceSum (all, last)
        }""",
        last=np.int64([1]),
    )
    network, caches = ulna.load(model, backends=["cpu"], carry={"seen": "all"}), []
    for at, total in enumerate((1, 3, 6)):
        feed = {"x": np.float32([[1], [-1]]) * (at + 1), "cached": np.array([at > 0])}
        assert network.run(feed)["y"].tolist() == [[total], [-total]]
        caches.append(network._state.carried["seen"])
    assert np.shares_memory(caches[1], caches[2])


def test_shapes_that_depend_on_data(backend):
    model = parsed(
        """found (float[4] x, int64[1, p] seen) => (int64[1, 1] y, int64[1, q] all) {
            places = NonZero (x)
            all = Concat <axis = 1> (seen, places)
            y = ReduceSum (all)
        }"""
    )
    network = ulna.load(model, backends=[backend], carry={"seen": "all"})
    assert [network.run(x)["y"].item() for x in np.float32([[0, 1, 1, 0], [0] * 4, [1, 0, 0, 1]])] == [
        3,
        3,
        6,
    ]


def test_stored_code_and_a_warm_start_restore_rows_too(tmp_path, monkeypatch):
    (path := tmp_path / "decoder.onnx").write_bytes(decoder(True))
    with ulna.load(path, backends=["cpu"], carry=CARRY, threads=1) as network:
        logits(network, [0, 2])
        network.save(saved := tmp_path / "saved.ulna", code=True)
    warm = ulna.load(path, backends=["cpu"], carry=CARRY, threads=1)
    for network in warm, ulna.load(saved, trust_code=True, cache=False, threads=1):
        assert [x.name for x in network.outputs] == ["logits"]
        assert_an_interrupted_step_back_keeps_the_cache(network, monkeypatch)


def test_a_warm_start_and_a_saved_file(tmp_path, command):
    (path := tmp_path / "history.onnx").write_bytes(HISTORY)
    ulna.load(path, backends=["cpu"], carry={"seen": "all"}).run(np.ones((2, 1), np.float32))
    command(
        "compile",
        path,
        "--carry",
        "seen=all",
        "--backends",
        "cpu",
        "--code",
        "--output",
        tmp_path / "saved.ulna",
    )
    assert "seen [2, " in command("bench", tmp_path / "saved.ulna", "--runs", 1, "--backends", "cpu").err
    assert "leave out carry" in command("bench", path, "--carry", "seen=all", status=1).err
    program = """
        import sys, numpy as np, ulna
        warm = ulna.load(sys.argv[1], backends=["cpu"], carry={"seen": "all"})
        for network in warm, ulna.load(sys.argv[2], backends=["cpu"], trust_code=True, cache=False):
            print([network.run(np.ones((2, 2), np.float32))["y"][1].item() for _ in range(3)])
        print("onnx" in sys.modules)
    """
    assert finish(start_python(program, path, tmp_path / "saved.ulna")) == "[2.0, 4.0, 6.0]\n" * 2 + "False\n"
    assert len(ulna.load(tmp_path / "saved.ulna", backends=["reference"], carry={}).inputs) == 2


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        (["sum"], "it needs to be {input name: output name}"),
        ({"s*": "next_sum"}, r"one \* on both sides"),
        ({"total": "next_sum"}, "'total', which is no input"),
        ({"s*": "last_s*"}, "'last_sum', which is no output"),
        ({"sum": "next_sum", "x": "next_sum"}, "to 2 inputs"),
        ({"sum": "y"}, r"'y' is float32 \[n, 1\], so it cannot be carried to the input 'sum'"),
        ({"index": "y"}, "cannot be carried"),
    ],
)
def test_a_bad_option(carry, message):
    with pytest.raises(ulna.InputError, match=message):
        ulna.load(SUMMING, carry=carry, backends=["cpu"])


def test_a_cache_that_is_passed_back_stays_the_callers_own():
    """Its memory is used again only when the caller has let go of it, and of every view of it."""
    network = ulna.load(decoder(True), backends=["cpu"], threads=1)
    names = [x.name for x in network.inputs]
    past = {name: np.zeros((1, GROUPS, 0, SIZE), np.float32) for name in names if "past" in name}
    kept, addresses = [], set()
    for start, stop in [(0, 200), *((at, at + 1) for at in range(200, 220))]:
        results = network.run(step(names, TOKENS[:1, start:stop], start) | past)
        for old in past.values():
            old[...] = np.nan
        past = {name: results[name.replace("past_key_values", "present")] for name in past}
        addresses.add(results["present.0.value"].ctypes.data)
        if stop % 5 == 0:
            kept.append(results["present.1.key"][0, 1])
    assert_right(results["logits"], True, 219)
    assert all(np.isnan(x).all() for x in kept[:-1]) and len({x.base.ctypes.data for x in kept}) == len(kept)
    assert len(addresses) <= 3
