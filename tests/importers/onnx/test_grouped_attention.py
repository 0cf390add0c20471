"""GroupQueryAttention gives ONNX Runtime's answers in each way that it is used, with its sizes open."""

from typing import NamedTuple

import numpy as np
import pytest

import ulna
from tests.decoders import oracle, parsed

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
USES = {
    "plain": ("", (), PROMPTS + LATER),
    "window": (", do_rotary = 1, local_window_size = 11", (), PROMPTS + LATER),
    "positions": (", do_rotary = 1, rotary_interleaved = 1", ("positions",), PROMPTS + LATER),
    "not_causal": (", causal = 0", ("bias",), [*PROMPTS, Run(5, 0, (5, 3)), *LATER]),
    "sinks": (", softcap = 2.0", ("sinks",), PROMPTS[:1] + LATER[:2]),
    "borrowed": (", do_rotary = 1, local_window_size = 11", (), BORROWING),
}


def model(attributes, extras):
    types = {"positions": "int64[b, t]", "bias": f"float[1, {HEADS}, t, n]", "sinks": f"float[{HEADS}]"}
    angles = np.random.default_rng(0).normal(size=(100, SIZE // 2)).astype(np.float32)
    optional = ["cosines", "sines"] if "do_rotary" in attributes else ['""'] * 2
    optional += [name if name in extras else '""' for name in types]
    cache = f"float[b, {GROUPS}, room, {SIZE}]"
    return parsed(
        f"""case (float[b, t, {HEADS * SIZE}] q, float[b, s, {GROUPS * SIZE}] k, float[b, s, {GROUPS * SIZE}] v,
                  {cache} keys, {cache} values, int32[b] last, int64[b, n] mask
                  {"".join(f", {types[name]} {name}" for name in extras)}) => (y, new_keys, new_values) {{
            length = Shape <start = 1> (mask)
            total = Cast <to = 6> (length)
            y, new_keys, new_values = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {GROUPS} {attributes}>
                (q, k, v, keys, values, last, total, {", ".join(optional)})
        }}""",
        cosines=np.cos(angles),
        sines=np.sin(angles),
    )


def feed(run, extras=(), borrows=False):
    rng, batch, total = np.random.default_rng(1), len(run.lengths), max(run.lengths)
    new, past = (batch, 0 if borrows else run.time, GROUPS * SIZE), (batch, GROUPS, run.room, SIZE)
    shapes = {"q": (batch, run.time, HEADS * SIZE), "k": new, "v": new, "keys": past, "values": past}
    shapes |= {"bias": (1, HEADS, run.time, total), "sinks": (HEADS,)}
    given = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    given |= {"last": np.int32(run.lengths) - 1, "mask": np.ones((batch, total), np.int64)}
    given["positions"] = rng.integers(0, 50, (batch, run.time))
    return {
        name: x for name, x in given.items() if name in extras or name not in ("bias", "sinks", "positions")
    }


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_it_agrees_with_onnx_runtime(use, backend):
    attributes, extras, runs = USES[use]
    peer = oracle(model(attributes, extras))
    with ulna.load(model(attributes, extras), backends=[backend], threads=1) as network:
        for run in runs:
            given = feed(run, extras, use == "borrowed")
            got, wanted = network.run(given), peer(given)
            np.testing.assert_allclose(got["y"], wanted["y"], atol=1e-5, err_msg=str(run))
            for name in "new_keys", "new_values":
                assert got[name].shape == wanted[name].shape
                for own, right, length in zip(got[name], wanted[name], run.lengths, strict=True):
                    np.testing.assert_allclose(own[:, :length], right[:, :length], atol=1e-5)
        if backend == "cpu":
            held = network._main.variants.held()
            assert len(held) <= 2 and not any(x.fixed for x in held), [x.guards.texts for x in held]


def test_a_token_reads_only_the_keys_near_its_window():
    """Were any other read, its NaN would reach the result."""
    attributes, extras, _ = USES["window"]
    given = feed(Run(1, 90, (60,)))
    wanted = oracle(model(attributes, extras))(given)["y"]
    given["values"][:, :, :32] = given["values"][:, :, 60:] = np.nan
    got = ulna.load(model(attributes, extras), backends=["cpu"], threads=1).run(given)["y"]
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_token_past_the_total_length_is_an_error(backend):
    with pytest.raises(ulna.InputError, match="index"):
        ulna.load(model("", ()), backends=[backend], threads=1).run(feed(LATER[3]) | {"last": np.int32([42])})
