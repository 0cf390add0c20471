"""Tiny seeded decoders, spelled as Optimum and ONNX Runtime GenAI export them."""

import numpy as np
import onnx
from onnx import numpy_helper

HEADS, GROUPS, SIZE, WORDS, CONTEXT = 4, 2, 16, 40, 400
WIDTH = HEADS * SIZE
CARRY = {"past_key_values.*": "present.*"}
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n'

_FUSED = """
    packed{n} = MatMul (x{n}, qkv{n})
    mixed{n}, "present.{n}.key", "present.{n}.value" = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        (packed{n}, "", "", "past_key_values.{n}.key", "past_key_values.{n}.value", last, total, cosines, sines)
"""
_SPELLED = """
    packed{n} = MatMul (x{n}, qkv{n})
    split{n} = Reshape (packed{n}, by_heads)
    heads{n} = Transpose <perm = [0, 2, 1, 3]> (split{n})
    plain_q{n}, plain_k{n}, v{n} = Split <axis = 1> (heads{n}, parts)
    {rotations}
    "present.{n}.key" = Concat <axis = 2> ("past_key_values.{n}.key", k{n})
    "present.{n}.value" = Concat <axis = 2> ("past_key_values.{n}.value", v{n})
    {repetitions}
    turned{n} = Transpose <perm = [0, 1, 3, 2]> (all_key{n})
    products{n} = MatMul (q{n}, turned{n})
    mask{n} = Where (visible, nothing, lowest)
    scores{n} = Add (products{n}, mask{n})
    weights{n} = Softmax (scores{n})
    sums{n} = MatMul (weights{n}, all_value{n})
    by_token{n} = Transpose <perm = [0, 2, 1, 3]> (sums{n})
    mixed{n} = Reshape (by_token{n}, merged)
"""
_ROTATION = """
    low_{x}, high_{x} = Split <axis = 3, num_outputs = 2> (plain_{x})
    minus_{x} = Neg (high_{x})
    swapped_{x} = Concat <axis = 3> (minus_{x}, low_{x})
    straight_{x} = Mul (plain_{x}, cosine)
    crossed_{x} = Mul (swapped_{x}, sine)
    {x} = Add (straight_{x}, crossed_{x})
"""
_REPETITION = """
    one_{x}{n} = Unsqueeze ("present.{n}.{x}", two)
    each_{x}{n} = Expand (one_{x}{n}, twice)
    all_{x}{n} = Reshape (each_{x}{n}, ungrouped)
"""
_LENGTHS = """
    counts = ReduceSum <keepdims = 0> (attention_mask, one)
    latest = Sub (counts, one)
    last = Cast <to = 6> (latest)
    length = Shape <start = 1> (attention_mask)
    total = Cast <to = 6> (length)
"""
_ANGLES = """
    positions = Unsqueeze (position_ids, one)
    cosine = Gather (cosines, positions)
    sine = Gather (sines, positions)
    places = CumSum <exclusive = 1> (attention_mask, second)
    keys = Unsqueeze (places, middle)
    queries = Unsqueeze (positions, three)
    visible = LessOrEqual (keys, queries)
"""


def decoder(fused, layers=2):
    """A `fused` one has GroupQueryAttention, and leaves the size of a head open."""
    rng = np.random.default_rng(0)
    angles = np.arange(CONTEXT)[:, None] * 0.5 ** np.arange(SIZE // 2)
    angles = angles if fused else np.tile(angles, 2)
    floats = {"words": rng.normal(size=(WORDS, WIDTH)), "cosines": np.cos(angles), "sines": np.sin(angles)}
    floats |= {"head": rng.normal(size=(WIDTH, WORDS)), "nothing": 0, "lowest": -1e30}
    integers = {"one": [1], "two": [2], "three": [3], "second": 1, "middle": [1, 2], "twice": [1, 1, 2, 1, 1]}
    integers |= {"by_heads": [0, 0, HEADS + 2 * GROUPS, SIZE], "parts": [HEADS, GROUPS, GROUPS]}
    integers |= {"ungrouped": [0, HEADS, -1, SIZE], "merged": [0, 0, WIDTH]}
    lines = ["x0 = Gather (words, input_ids)", _LENGTHS if fused else _ANGLES]
    for n in range(layers):
        floats[f"qkv{n}"] = rng.normal(0, 0.1, (WIDTH, (HEADS + 2 * GROUPS) * SIZE))
        rotations = "".join(_ROTATION.format(x=f"{x}{n}") for x in "qk")
        repetitions = "".join(_REPETITION.format(x=x, n=n) for x in ("key", "value"))
        lines.append(
            (_FUSED if fused else _SPELLED).format(n=n, rotations=rotations, repetitions=repetitions)
        )
        lines.append(f"x{n + 1} = Add (x{n}, mixed{n})")
    lines.append(f"logits = MatMul (x{layers}, head)")

    def caches(name, length):
        shape = f"float[batch, {GROUPS}, {length}, {'size' if fused else SIZE}]"
        return [f'{shape} "{name}.{n}.{x}"' for n in range(layers) for x in ("key", "value")]

    inputs = ["int64[batch, time] input_ids", "int64[batch, total] attention_mask"]
    inputs += ["int64[batch, time] position_ids"] * (not fused) + caches("past_key_values", "past")
    outputs = [f"float[batch, time, {WORDS}] logits", *caches("present", "total")]
    constants = {x: np.float32(y) for x, y in floats.items()} | {x: np.int64(y) for x, y in integers.items()}
    return parsed(
        f"decoder ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}", **constants
    )


def parsed(text, **constants):
    """A model's bytes, from a graph in ONNX's text."""
    model = onnx.parser.parse_model(HEADER + text)
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items() if name in read
    )
    return model.SerializeToString()


def step(names, tokens, past):
    """The inputs with those names, for [batch, time] tokens that follow `past` others."""
    batch, time = np.shape(tokens)
    feed = {
        "input_ids": np.array(tokens, np.int64),
        "attention_mask": np.ones((batch, past + time), np.int64),
        "position_ids": np.tile(np.arange(past, past + time), (batch, 1)),
    }
    return {name: x for name, x in feed.items() if name in names}


def oracle(model):
    """ONNX Runtime's `run`, which gives the outputs by name."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options)
    names = [x.name for x in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def whole_logits(fused, tokens):
    """By ONNX Runtime, in one run with no past."""
    feed = step(["input_ids", "attention_mask", *["position_ids"] * (not fused)], tokens, 0)
    empty = np.zeros((len(tokens), GROUPS, 0, SIZE), np.float32)
    feed |= {f"past_key_values.{n}.{x}": empty for n in range(2) for x in ("key", "value")}
    return oracle(decoder(fused))(feed)["logits"]
