"""Each call is made of ONNX Runtime and of `ulna.onnxruntime`, which must give the same values or class of error."""

import queue
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import ulna
import ulna.onnxruntime
from ulna.backends.cpu.runner import Runner
from ulna.runtime.network import origin_of

X = np.float32([[1, -2], [3, 4], [-5, 6]])
FEED = {"x": X, "i": np.int64([2]), "k": np.array(7)}


def model(text, **defaults):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "other": 1]> title {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in defaults.items())
    proto.producer_name, proto.doc_string, proto.model_version = "tests", "A model.", 3
    onnx.helper.set_model_props(proto, {"labels": "cat\ndog"})
    return proto.SerializeToString()


MODEL = model(
    """(float[n, 2] x, int64[?] i, int64 k, float[1] gain) => (float[n, 2] z, float[?, 2] a, int64 twice) {
        z = Mul(x, gain) a = Gather(x, i) twice = Add(k, k)
    }""",
    gain=np.float32([2]),
)


def outcome(call, ort):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            return call(ort), [x.category for x in warned]
        except Exception as error:
            return type(error).__name__


def plain(x):
    if isinstance(x, np.ndarray):
        return x.dtype, x.shape, x.tolist()
    if isinstance(x, list | tuple):
        return type(x), [plain(each) for each in x]
    return x


def session(ort, contents=MODEL, **options):
    settings = ort.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    return ort.InferenceSession(contents, settings, **options)


def feeding(names=None, **changes):
    return lambda ort: session(ort).run(names, FEED | changes)


def arguments(side):
    return lambda ort: [(x.name, x.type, x.shape) for x in getattr(session(ort), side)()]


def fields(thing):
    return {
        name: getattr(thing, name)
        for name in dir(thing)
        if name[0] != "_" and not callable(getattr(thing, name))
    }


def numbers(options):
    return {name: getattr(x, "value", x) for name, x in fields(options).items()}


def with_entries(ort):
    options, run = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 3)
    run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    made = ort.InferenceSession(MODEL, sess_options=options, providers=[("CPUExecutionProvider", {"a": 1})])
    entries = options.get_session_config_entry("session.intra_op.allow_spinning"), options.has_providers()
    return entries, made.get_inputs()[0].shape, made.run(["z"], FEED, run), made.get_provider_options()


def terminated(ort):
    (options := ort.RunOptions()).terminate = True
    return session(ort).run(None, FEED, options)


def values(ort):
    x = ort.OrtValue.ortvalue_from_numpy(array := X.copy())
    traits = (
        x.shape(),
        x.data_type(),
        x.element_type(),
        x.device_name(),
        x.tensor_size_in_bytes(),
        x.is_tensor(),
    )
    x.update_inplace(-X)
    empty = ort.OrtValue.ortvalue_from_shape_and_type([0, 3], onnx.TensorProto.INT16)
    feed = {name: ort.OrtValue.ortvalue_from_numpy(value) for name, value in FEED.items()}
    results = [y.numpy() for y in session(ort).run_with_ort_values(["a"], feed)]
    shared = array, x.data_ptr() == array.ctypes.data, np.from_dlpack(x), ort.OrtValue.from_dlpack(X).numpy()
    return traits, shared, empty.numpy(), results, session(ort).run(None, feed)


def bound(ort, change=lambda binding: None):
    made, x, z, a = session(ort), X.copy(), np.zeros_like(X), np.zeros((1, 2), np.float32)
    binding = made.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("i", FEED["i"])
    binding.bind_ortvalue_input("k", ort.OrtValue.ortvalue_from_numpy(FEED["k"]))
    binding.bind_output("twice")
    binding.bind_ortvalue_output("a", ort.OrtValue.ortvalue_from_numpy(a))
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    change(binding)
    made.run_with_iobinding(binding)
    first = [y.copy() for y in binding.copy_outputs_to_cpu()]
    x += 1
    binding.synchronize_inputs()
    made.run_with_iobinding(binding)
    return first, [y.numpy().copy() for y in binding.get_outputs()], z, a


def called_back(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    made = ort.InferenceSession(MODEL, options)
    made.run_async(["z"], FEED, lambda *answer: answers.put(answer), "mine")
    return answers.get(timeout=60)


def seeded(ort):
    draws = []
    for _ in range(2):
        ort.set_seed(5)
        made = session(ort, model("(float[4] x) => (float[4] y) { y = RandomUniformLike(x) }"))
        draws.append([made.run(None, {"x": np.zeros(4, np.float32)})[0].tolist() for _ in range(2)])
    return draws[0] == draws[1], draws[0][0] == draws[0][1]


def enumerations(ort):
    names = "GraphOptimizationLevel ExecutionMode ExecutionOrder OrtAllocatorType OrtMemType"
    return [{key: int(x) for key, x in getattr(ort, name).__members__.items()} for name in names.split()]


def tuning_the_process(ort):
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
    ort.set_default_logger_verbosity(0)
    ort.disable_telemetry_events()
    return memory.name, session(ort).run(None, FEED)


def errors(ort):
    names = (
        "Fail InvalidArgument NoSuchFile InvalidProtobuf InvalidGraph NotImplemented RuntimeException EPFail"
    )
    modules = ort.capi.onnxruntime_pybind11_state, ort.capi._pybind_state
    return [issubclass(getattr(module, name), Exception) for module in modules for name in names.split()]


SUM = model("(float[n] x, float[m] y) => (float[n] z) { z = Add(x, y) }")
CASES = {
    "all outputs": feeding(),
    "no names": feeding([]),
    "some outputs": feeding(["twice", "z", "twice"]),
    "lists": feeding(x=X.tolist(), i=[0, 1]),
    "a list of arrays": feeding(x=list(X)),
    "strided": feeding(x=np.asfortranarray(X)),
    "no rows": feeding(i=np.int64([])),
    "an optional input": feeding(gain=np.float32([5])),
    "None for an optional input": feeding(gain=None),
    "an array for a scalar": feeding(k=[4]),
    "wrong type": feeding(x=X.astype(np.float64)),
    "wrong rank": feeding(x=X[0]),
    "wrong size": feeding(x=X.T),
    "wrong index": feeding(i=np.int64([9])),
    "unknown input": feeding(y=X),
    "unknown output": feeding(["y"]),
    "one name": feeding("z"),
    "missing input": lambda ort: session(ort).run(None, {"x": X}),
    "sizes that disagree": lambda ort: session(ort, SUM).run(None, {"x": X[0], "y": X[:, 0]}),
    "inputs": arguments("get_inputs"),
    "outputs": arguments("get_outputs"),
    "initializers": arguments("get_overridable_initializers"),
    "metadata": lambda ort: fields(session(ort).get_modelmeta()),
    "session options": lambda ort: numbers(ort.SessionOptions()),
    "run options": lambda ort: numbers(ort.RunOptions()),
    "unknown option": lambda ort: setattr(ort.SessionOptions(), "threads", 1),
    "unknown entry": lambda ort: ort.RunOptions().get_run_config_entry("a"),
    "entries": with_entries,
    "terminate": terminated,
    "default provider": lambda ort: (session(ort).get_providers(), ort.get_available_providers()[-1]),
    "absent provider": lambda ort: session(ort, providers=["CUDAExecutionProvider"]).get_providers(),
    "provider options": lambda ort: session(
        ort, providers=["CPUExecutionProvider"], provider_options=[{}]
    ).run(None, FEED),
    "set providers": lambda ort: session(ort).set_providers(["CPUExecutionProvider"]),
    "malformed providers": lambda ort: session(ort).set_providers([3]),
    "device": lambda ort: ort.get_device(),
    "absent device": lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda", 0),
    "no file": lambda ort: session(ort, "absent.onnx"),
    "no model": lambda ort: session(ort, b"not a model"),
    "cut short": lambda ort: session(ort, MODEL[:90]),
    "no path": lambda ort: session(ort, 3),
    "contradiction": lambda ort: session(
        ort, model("(float[2] x, float[3] y) => (float[2] z) { z = Add(x, y) }")
    ),
    "values": values,
    "binding": bound,
    "binding no input": lambda ort: bound(ort, lambda binding: binding.clear_binding_inputs()),
    "binding no output": lambda ort: bound(ort, lambda binding: binding.clear_binding_outputs()),
    "binding an unknown input": lambda ort: bound(ort, lambda binding: binding.bind_cpu_input("y", X)),
    "run_async": called_back,
    "set_seed": seeded,
    "errors": errors,
    "enumerations": enumerations,
    "tuning the process": tuning_the_process,
}


@pytest.fixture(autouse=True)
def _no_gpu_and_no_seed(monkeypatch):
    for module in "environment", "providers", "values":
        monkeypatch.setattr(f"ulna.onnxruntime.{module}.has_gpu", lambda: False)
    monkeypatch.setattr("ulna.onnxruntime.environment._seed", None)


@pytest.mark.parametrize("name", CASES)
def test_as_in_onnx_runtime(name):
    theirs, ours = (plain(outcome(CASES[name], ort)) for ort in (onnxruntime, ulna.onnxruntime))
    assert ours == theirs
    assert name == "unknown option" or theirs != "AttributeError"


def test_a_path_is_kept_and_an_optimized_model_can_be_loaded(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    options = ulna.onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    made = ulna.onnxruntime.InferenceSession(path, options)
    assert made._model_path == onnxruntime.InferenceSession(path)._model_path
    assert plain(session(onnxruntime, options.optimized_model_filepath).run(None, FEED)) == plain(
        made.run(None, FEED)
    )


def test_what_would_change_the_answers_is_refused_by_name():
    ort = ulna.onnxruntime
    refusal = ort.capi.onnxruntime_pybind11_state.NotImplemented
    with pytest.raises(refusal, match=r"register_custom_ops_library\('ops.so'\)"):
        ort.SessionOptions().register_custom_ops_library("ops.so")
    with pytest.raises(refusal, match="add_initializer"):
        ort.SessionOptions().add_initializer("gain", None)
    with pytest.raises(refusal, match=r"other\.Mystery"):
        session(ort, model("(float[2] x) => (float[2] y) { y = other.Mystery(x) }"))


def test_the_cpu_alone_warns_of_the_reference_and_a_gpu_gives_the_defaults(monkeypatch):
    with pytest.warns(ulna.FallbackWarning, match="slow reference"):
        made = session(ulna.onnxruntime, model("(float[2, 2] x) => (float y) { y = Det(x) }"))
    assert origin_of(made._network)[1].backends == ("cpu", "reference")
    monkeypatch.setattr("ulna.onnxruntime.providers.has_gpu", lambda: True)
    made = session(ulna.onnxruntime, providers=["CUDAExecutionProvider"])
    assert made.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    assert origin_of(made._network)[1].backends is None


def test_the_runs_of_several_threads_overlap(monkeypatch):
    made, meeting, run = session(ulna.onnxruntime, SUM), threading.Barrier(3), Runner.run

    def meet_and_run(*arguments):
        meeting.wait(30)
        run(*arguments)

    def add(size):
        return made.run(None, dict.fromkeys("xy", np.full(size, size, np.float32)))[0].tolist()

    monkeypatch.setattr(Runner, "run", meet_and_run)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(add, range(2, 8))) == [[2 * size] * size for size in range(2, 8)]
