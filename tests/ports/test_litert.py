"""Each program runs on LiteRT and on `ulna.litert`, which must give the same values or class of error."""

from functools import cache

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import ulna.litert
from tests.importers.tflite.builder import Model, fixed, out, x
from tests.importers.tflite.test_signatures import counter
from tests.models import uniform
from ulna.litert.engine import Engine

X = np.float32([[1, -2, 3]])


@cache
def chain():
    """Its tensors are: 0 the input, 1 a constant, 2 to 7 within it, and 8 the output."""
    model = Model()
    y = model.main.tensor(x(1, 3, stored={"shapeSignature": [-1, 3]}))
    y = model.main.add("MUL", [y, fixed([2], "float32")], [out(shape=(1, 3))])
    for kind in "NEG", "ABS", "NEG", "SQUARE", "NEG", "ABS":
        y = model.main.add(kind, [y], [out(shape=(1, 3))])
    model.main.gives(y)
    return bytes(model)


def plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    if isinstance(value, dict):
        return [(key, plain(each)) for key, each in value.items()]
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def opened(module, contents=None, allocate=True, **options):
    kernels = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    made = module.Interpreter(
        model_content=contents or chain(), experimental_op_resolver_type=kernels, **options
    )
    if allocate:
        made.allocate_tensors()
    return made


def run(made, value=X):
    made.set_tensor(made.get_input_details()[0]["index"], value)
    made.invoke()
    return made.get_tensor(made.get_output_details()[0]["index"])


def resized(module):
    made, seen = opened(module), []
    for shape in (1, 3), (4, 3), (2, 3), (2, 5), (6,), (1, 3):
        made.resize_tensor_input(0, shape)
        made.allocate_tensors()
        value = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        seen += [made.get_input_details(), made.get_output_details(), run(made, value)]
    return seen


def not_allocated_again(module):
    (made := opened(module)).resize_tensor_input(0, [2, 3], strict=True)
    made.invoke()


def views(module):
    made = opened(module)
    source, result, seen = made.tensor(0), made.tensor(8), []
    for step in range(3):
        source()[0][:] = X[0] + step
        made.invoke()
        seen.append(result().copy())
    return seen


def copies(module):
    made, value = opened(module), X.copy()
    made.set_tensor(0, value)
    value[:] = 0
    made.invoke()
    made.get_tensor(8)[:] = 0
    return made.get_tensor(8)


def signatures(module):
    made = opened(module, counter(), allocate=False)
    add, scale, peek = map(made.get_signature_runner, ("add", "scale", "peek"))
    seen = [
        made.get_signature_list(),
        made.num_subgraphs(),
        add.get_input_details(),
        add(step=np.float32([3, 4])),
    ]
    seen += [scale(factor=np.float32(factor)) for factor in ([2], [5, 7], [3])]
    seen.append(scale.get_output_details())
    del add, scale, peek  # LiteRT does not run while any of these is alive.
    seen.append(run(made, np.float32([1, 1])))
    made.reset_all_variables()
    return [*seen, made.get_signature_runner("peek")()]


CASES = {
    "run": lambda module: run(opened(module, num_threads=2)),
    "details": lambda module: opened(module, allocate=False).get_tensor_details(),
    "a constant": lambda module: opened(module).get_tensor(1),
    "resizing": resized,
    "strict resizing": lambda module: opened(module).resize_tensor_input(0, [1, 4], strict=True),
    "not allocated again": not_allocated_again,
    "views": views,
    "copies": copies,
    "signatures": signatures,
    "no signature": lambda module: opened(module).get_signature_runner(),
    "several signatures": lambda module: opened(module, counter()).get_signature_runner(),
    "wrong name": lambda module: opened(module, counter()).get_signature_runner("add")(x=X),
    "wrong type": lambda module: run(opened(module), X.astype(np.float64)),
    "wrong shape": lambda module: run(opened(module), X[0]),
    "wrong index": lambda module: opened(module).get_tensor(99),
    "negative index": lambda module: opened(module).get_tensor(-1),
    "set too early": lambda module: opened(module, allocate=False).set_tensor(0, X),
    "get too early": lambda module: opened(module, allocate=False).get_tensor(8),
    "invoke too early": lambda module: opened(module, allocate=False).invoke(),
    "no model": lambda module: module.Interpreter(),
    "no file": lambda module: module.Interpreter("absent.tflite"),
    "not a model": lambda module: opened(module, b"not a model at all"),
    "no threads": lambda module: opened(module, num_threads=0),
}


def outcome(call, module):
    try:
        return plain(call(module))
    except (ValueError, RuntimeError) as error:
        return type(error)


@pytest.mark.parametrize("name", CASES)
def test_as_in_litert(name):
    assert outcome(CASES[name], ulna.litert) == outcome(CASES[name], litert)


@pytest.mark.parametrize("preserves", [False, True])
def test_tensors_within_the_model_can_be_read(preserves):
    seen = []
    for made in (
        opened(litert, experimental_preserve_all_tensors=True),
        opened(ulna.litert, experimental_preserve_all_tensors=preserves),
    ):
        for value, indices in (X, [7]), (X + 1, [7, 2]), (X + 2, range(2, 9)):
            run(made, value)
            made.set_tensor(0, 0 * X)
            seen.append(plain([made.get_tensor(index) for index in indices]))
    assert seen[3:] == seen[:3]


def test_a_resized_axis_is_compiled_open_once(monkeypatch):
    made, selections, prepare = opened(ulna.litert), set(), Engine.prepare
    monkeypatch.setattr(Engine, "prepare", lambda *given: selections.add(given[1]) or prepare(*given))
    for rows in range(2, 9):
        made.resize_tensor_input(0, [rows, 3])
        made.allocate_tensors()
        np.testing.assert_allclose(run(made, value := uniform(rows, 3)), 4 * value**2)
    assert len(selections) == 1


def test_a_length_that_is_still_to_be_given_need_not_suit_the_layers():
    model = Model()
    samples = model.main.tensor(x(1, 1, stored={"shapeSignature": [1, -1]}))
    model.main.gives(model.main.add("RESHAPE", [samples, fixed([-1, 2])]))
    made = opened(ulna.litert, bytes(model))
    with pytest.raises(RuntimeError, match="RESHAPE"):
        made.invoke()
    made.resize_tensor_input(0, [1, 4], strict=True)
    made.allocate_tensors()
    assert run(made, np.float32([[1, 2, 3, 4]])).tolist() == [[1, 2], [3, 4]]


def test_a_quantized_model_has_literts_details(shared):
    theirs, ours = (
        module.Interpreter(shared / "models/tiny_kws_int8.tflite") for module in (litert, ulna.litert)
    )
    assert plain(ours.get_tensor_details()) == plain(theirs.get_tensor_details())


def test_an_lstm_keeps_its_state_until_it_is_reset_even_if_a_tensor_is_read(shared):
    seen = []
    for module in litert, ulna.litert:
        contents = (shared / "models/mnist_lstm_f32.tflite").read_bytes()
        made = opened(module, contents, experimental_preserve_all_tensors=module is litert)
        image = uniform(*made.get_input_details()[0]["shape"])
        results = [
            run(made, image),
            run(made, image),
            made.get_tensor(made.get_output_details()[0]["index"] - 1),
        ]
        results.append(run(made, image))
        made.reset_all_variables()
        seen.append(np.concatenate([*results, run(made, image)], None))
    np.testing.assert_allclose(seen[1], seen[0], atol=1e-4)


def used(made):
    (entry,) = made._main._engine._state.entries.values()
    return {row.backend for row in entry.variants.outline.placement}, made._main._engine._backends[0].options


def test_arm_nns_delegate_runs_on_opencl(tmp_path):
    options = {
        "backends": "GpuAcc,CpuAcc",
        "number-of-threads": 3,
        "reduce-fp32-to-fp16": "true",
        "enable-fast-math": "1",
        "logging-severity": "info",
        "gpu-tuning-level": "0",
        "save-cached-network": True,
        "cached-network-filepath": tmp_path / "network.bin",
    }
    delegate = ulna.litert.load_delegate(library="/usr/lib/libarmnnDelegate.so.29", options=options)
    made = opened(ulna.litert, experimental_delegates=[delegate])
    np.testing.assert_equal(run(made), 4 * X**2)
    backends, chosen = used(made)
    assert (backends, chosen.threads, chosen.precision, chosen.fast_math) == ({"opencl"}, 3, "float16", True)
    assert (tmp_path / "network.bin").stat().st_size


def test_a_cached_network_holds_all_that_was_compiled(tmp_path, monkeypatch):
    for saves in True, False:
        monkeypatch.setenv("ULNA_CACHE_DIR", str(tmp_path / str(saves)))
        options = {"save-cached-network": saves, "cached-network-filepath": tmp_path / "network.bin"}
        delegate = ulna.litert.load_delegate("libarmnnDelegate.so", options)
        made = opened(ulna.litert, experimental_delegates=[delegate])
        for rows in 1, 4, 5:
            made.resize_tensor_input(0, [rows, 3])
            made.allocate_tensors()
            np.testing.assert_allclose(run(made, value := uniform(rows, 3)), 4 * value**2)
        monkeypatch.setattr("ulna.importers.read", None)


def test_what_cannot_be_honored_is_refused_by_name():
    with pytest.raises(OSError, match="libedgetpu"):
        ulna.litert.load_delegate("libedgetpu.so.1")
    for key, value in ("backend", "GpuAcc"), ("number-of-threads", "many"), ("enable-fast-math", "very"):
        with pytest.raises(ValueError, match=key):
            ulna.litert.load_delegate("libarmnnDelegate.so", {key: value})
    with pytest.raises(ValueError, match="RegisterMine"):
        ulna.litert.InterpreterWithCustomOps(["RegisterMine"], model_content=chain())
    with pytest.raises(ValueError, match="no input"):
        opened(ulna.litert).set_tensor(1, np.float32([5]))
