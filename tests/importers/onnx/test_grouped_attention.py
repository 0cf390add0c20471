"""GroupQueryAttention gives ONNX Runtime's answers in each way that it is used, with its sizes open."""

from typing import NamedTuple

import numpy as np
import pytest

import ulna
from tests.decoders import oracle, parsed
from tests.tools.export import native
from ulna.tools.export import export

HEADS, GROUPS, SIZE = 6, 2, 16


class Run(NamedTuple):
    time: int
    room: int
    """The length of the past's arrays."""
    lengths: tuple[int, ...]
    """Of each sequence, with its new tokens."""


PROMPTS = [Run(5, 0, (5, 5)), Run(40, 0, (40, 40))]
LATER = [Run(1, 5, (6, 6)), Run(1, 70, (71, 40)), Run(1, 90, (35, 3)), Run(2, 40, (42,)), Run(9, 60, (30,))]
BORROWING = [Run(5, 5, (5, 5)), Run(1, 40, (40, 33)), Run(3, 40, (40,)), Run(1, 50, (20,))]
SLIDING = [Run(20, 12, (20, 20)), Run(1, 12, (13, 7)), Run(1, 12, (47, 48)), Run(9, 12, (30,))]
PADDED = [Run(4, 20, (3, 17)), Run(4, 20, (11, 4))]
QUANTIZED = ', k_quant_type = "PER_CHANNEL", v_quant_type = "PER_CHANNEL", kv_cache_bit_width = '
USES = {
    "plain": ("", (), PROMPTS + LATER),
    "window": (", do_rotary = 1, local_window_size = 11", (), PROMPTS + LATER),
    "positions": (", do_rotary = 1, rotary_interleaved = 1", ("positions",), PROMPTS + LATER),
    "not_causal": (", causal = 0", ("bias",), [*PROMPTS, Run(5, 0, (5, 3)), *LATER]),
    "sinks": (", softcap = 2.0", ("sinks",), PROMPTS[:1] + LATER[:2]),
    "scores": (", qk_output = 1, local_window_size = 11", ("bias",), LATER[1:2]),
    "weights": (", qk_output = 2", (), LATER[3:4]),
    "8_bits": (QUANTIZED + "8", ("k_scale", "v_scale"), LATER[1:3]),
    "4_bits": (QUANTIZED + "4", ("k_scale", "v_scale"), LATER[3:]),
    "sliding": (", do_rotary = 1, local_window_size = 8, sliding_window_cache = 1", ("bias",), SLIDING),
    "padded": (", do_rotary = 1", ("counts",), PADDED),
    "borrowed": (", do_rotary = 1, local_window_size = 11", (), BORROWING),
}


OPTIONAL = {
    "positions": "int64[b, t]",
    "bias": f"float[1, {HEADS}, t, n]",
    "sinks": f"float[{HEADS}]",
    **dict.fromkeys(["k_scale", "v_scale"], f"float[1, {GROUPS}, 1, {SIZE}]"),
    **dict.fromkeys(["q_norm", "k_norm"]),
    "counts": "int32[b]",
}


def model(use):
    attributes, extras, _ = USES[use]
    angles = np.random.default_rng(0).normal(size=(100, SIZE // 2)).astype(np.float32)
    optional = ["cosines", "sines"] if "do_rotary" in attributes else ['""'] * 2
    optional += [name if name in extras else '""' for name in OPTIONAL]
    stored, width = {"8_bits": ("int8", SIZE), "4_bits": ("uint8", SIZE // 2)}.get(use, ("float", SIZE))
    cache, outputs = f"{stored}[b, {GROUPS}, room, {width}]", "y, new_keys, new_values"
    outputs += ", scores" * ("qk_output" in attributes)
    return parsed(
        f"""case (float[b, t, {HEADS * SIZE}] q, float[b, s, {GROUPS * SIZE}] k, float[b, s, {GROUPS * SIZE}] v,
                  {cache} keys, {cache} values, int32[b] last, int64[b, n] mask
                  {"".join(f", {OPTIONAL[name]} {name}" for name in extras)}) => ({outputs}) {{
            length = Shape <start = 1> (mask)
            total = Cast <to = 6> (length)
            {outputs} = com.microsoft.GroupQueryAttention <num_heads = {HEADS}, kv_num_heads = {GROUPS} {attributes}>
                (q, k, v, keys, values, last, total, {", ".join(optional)})
        }}""",
        cosines=np.cos(angles),
        sines=np.sin(angles),
    )


def feed(use, run):
    rng, batch, total = np.random.default_rng(1), len(run.lengths), max(run.lengths)
    new, past = (batch, 0 if use == "borrowed" else run.time, GROUPS * SIZE), (batch, GROUPS, run.room, SIZE)
    shapes = {"q": (batch, run.time, HEADS * SIZE), "k": new, "v": new, "keys": past, "values": past}
    shapes |= {"bias": (1, HEADS, run.time, total), "sinks": (HEADS,)}
    given = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    given |= {"last": np.int32(run.lengths) - 1, "mask": np.ones((batch, total), np.int64)}
    given |= {"positions": rng.integers(0, 50, (batch, run.time)), "counts": np.int32([3, 1])}
    for cache, scale in [("keys", "k_scale"), ("values", "v_scale")] * use.endswith("bits"):
        codes, is_packed = rng.integers(256, size=past, dtype=np.uint8), use == "4_bits"
        given[cache] = codes[..., ::2].copy() if is_packed else codes.view(np.int8)
        given[scale] = np.float32(rng.uniform(0.01, 0.02, (1, GROUPS, 1, SIZE)) * (16 if is_packed else 1))
    return {name: x for name, x in given.items() if name in USES[use][1] or name not in OPTIONAL}


def assert_same(use, run, got, wanted):
    """Of all but padding, and the rows of the caches that are not in use."""
    lengths = {"y": [3, 1] if use == "padded" else [run.time] * 2, "scores": [run.time] * 2}
    rows = [n - 5 * -(-max(n - 12, 0) // 5) for n in run.lengths] if use == "sliding" else run.lengths
    for name, right in wanted.items():
        assert (got[name].shape, got[name].dtype) == (right.shape, right.dtype)
        for x, y, length in zip(got[name], right, lengths.get(name, rows), strict=False):
            np.testing.assert_allclose(
                x[..., :length, :], y[..., :length, :], atol=1e-5, err_msg=f"{name}, {run}"
            )


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_it_agrees_with_onnx_runtime(use, backend):
    peer = oracle(model(use))
    with ulna.load(model(use), backends=[backend], threads=1) as network:
        for run in USES[use][2]:
            assert_same(use, run, network.run(given := feed(use, run)), peer(given))
        if backend == "cpu":
            held = network._main.variants.held()
            assert len(held) <= 2 and not any(x.fixed for x in held), [x.guards.texts for x in held]


def test_a_token_reads_only_the_keys_near_its_window():
    """Were any other read, its NaN would reach the result."""
    given = feed("window", Run(1, 90, (60,)))
    wanted = oracle(model("window"))(given)["y"]
    given["values"][:, :, :32] = given["values"][:, :, 60:] = np.nan
    got = ulna.load(model("window"), backends=["cpu"], threads=1).run(given)["y"]
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_token_past_the_total_length_is_an_error(backend):
    with pytest.raises(ulna.InputError, match="index"):
        ulna.load(model("plain"), backends=[backend], threads=1).run(
            feed("plain", LATER[3]) | {"last": np.int32([42])}
        )


@pytest.mark.parametrize("cpu", native.CORES)
def test_a_token_on_arm(tmp_path, cpu):
    given = feed("window", run := LATER[1])
    exported = export(model("window"), tmp_path, cpu=cpu, shapes={name: x.shape for name, x in given.items()})
    [(status, got)] = native.run(exported, [given], native.CORES[cpu])
    assert status == 0
    assert_same("window", run, got, oracle(model("window"))(given))
