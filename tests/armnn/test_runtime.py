"""Parsers, options, the runtime and the profiler."""

import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

import ulna
import ulna.armnn as ann
from tests.armnn.cases import CASES
from tests.armnn.later import LATER
from tests.armnn.networks import assert_agree, build, f32, join, load, run
from ulna.store import tuning_files


def group(backend, **options):
    made = ann.BackendOptions(ann.BackendId(backend))
    for name, value in options.items():
        made.AddOption(ann.BackendOption(name, value))
    return made


def with_options(*groups):
    options = ann.OptimizerOptions()
    options.m_ModelOptions = groups
    return options


def optimize(name, backends, options=None, creation=None):
    devices = ann.IRuntime(creation or ann.CreationOptions()).GetDeviceSpec()
    network = build(ann, name, (CASES | LATER)[name]).network
    return ann.Optimize(network, list(map(ann.BackendId, backends)), devices, options)


def test_the_deserializer_outlives_its_file(shared, tmp_path):
    parser, path = ann.IDeserializer(), shutil.copy(shared / "armnn/mock_model.armnn", tmp_path)
    network = parser.CreateNetworkFromBinary(path)
    (tmp_path / "mock_model.armnn").unlink()
    (x, info), (y, _) = (
        parser.GetNetworkInputBindingInfo(0, "input_1"),
        parser.GetNetworkOutputBindingInfo(0, "dense/Softmax"),
    )
    assert (info.GetDataType(), list(info.GetShape()), info.GetQuantizationOffset()) == (
        2,
        [1, 28, 28, 1],
        128,
    )
    outputs = run(ann, network, {x: np.load(shared / "armnn/mock_input.npy")}, [y], ["CpuAcc", "CpuRef"])[1]
    assert_agree(outputs, [np.load(shared / "armnn/mock_output.npy")], steps=0)
    with pytest.raises(RuntimeError, match=r"no input 'x'; .* \['input_1'\]"):
        parser.GetNetworkInputBindingInfo(0, "x")
    with pytest.raises(RuntimeError, match="takes no more layers"):
        network.AddFloorLayer()
    with pytest.raises(RuntimeError, match=r"is a \.armnn model; ITfLiteParser reads \.tflite"):
        ann.ITfLiteParser().CreateNetworkFromBinaryFile(shared / "armnn/mock_model.armnn")


def test_the_onnx_parser_takes_any_size_on_an_open_axis(tmp_path):
    import onnx

    text = '<ir_version: 8, opset_import: ["": 13]> g (float[N, 2] x, float[2] b) => (float[N, 2] y) { y = Add(x, b) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "add.onnx")
    parser = ann.IOnnxParser()
    runtime, number = load(ann, parser.CreateNetworkFromBinaryFile(str(tmp_path / "add.onnx")))
    inputs, output = (
        list(map(parser.GetNetworkInputBindingInfo, "xb")),
        parser.GetNetworkOutputBindingInfo("y"),
    )
    assert [(binding, list(info.GetShape())) for binding, info in (*inputs, output)] == [
        (0, [1, 2]),
        (1, [2]),
        (0, [1, 2]),
    ]
    for _, info in (inputs[0], output):
        info.GetShape()[0] = 3
    outputs = ann.make_output_tensors([output])
    runtime.EnqueueWorkload(
        number, ann.make_input_tensors(inputs, [np.ones(6, "f"), np.float32([1, 2])]), outputs
    )
    assert ann.workload_tensors_to_ndarray(outputs)[0].tolist() == [[2, 3]] * 3


def test_no_state_carries_over(shared):
    parser = ann.ITfLiteParser()
    runtime, number = load(ann, parser.CreateNetworkFromBinaryFile(shared / "models/mnist_lstm_f32.tflite"))
    x = parser.GetNetworkInputBindingInfo(0, *parser.GetSubgraphInputTensorNames(0))
    y = parser.GetNetworkOutputBindingInfo(0, *parser.GetSubgraphOutputTensorNames(0))
    runs = [ann.make_output_tensors([y]) for _ in range(2)]
    for outputs in runs:
        runtime.EnqueueWorkload(number, ann.make_input_tensors([x], [np.full(784, 0.2, "f")]), outputs)
    assert np.array_equal(*map(ann.workload_tensors_to_ndarray, runs))


def test_several_networks_run_from_several_threads():
    runtime, functions = ann.IRuntime(ann.CreationOptions()), {"Floor": np.floor, "unary Neg": np.negative}
    numbers = {name: runtime.LoadNetwork(optimize(name, ["CpuAcc"])[0])[0] for name in functions}

    def agrees(name, seed):
        info = runtime.GetInputTensorInfo(numbers[name], 10)
        x, outputs = np.arange(info.GetNumElements(), dtype="f") * seed, ann.make_output_tensors([(20, info)])
        runtime.EnqueueWorkload(numbers[name], ann.make_input_tensors([(10, info)], [x]), outputs)
        return np.array_equal(outputs[0][1].get_memory_area(), functions[name](x))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, list(functions) * 20, np.linspace(0, 1, 40, dtype="f")))
    runtime.UnloadNetwork(numbers["Floor"])
    assert agrees("unary Neg", 2)


def test_a_layer_keeps_copies_of_its_arguments():
    network, descriptor, values = ann.INetwork(), ann.FullyConnectedDescriptor(), np.float32([[1, 2], [3, 4]])
    layers = [
        network.AddInputLayer(0),
        network.AddFullyConnectedLayer(descriptor, ann.ConstTensor(f32(2, 2).info(ann), values)),
        network.AddOutputLayer(0),
    ]
    descriptor.m_TransposeWeightMatrix, values[...] = True, 0
    for source, sink in pairwise(layers):
        join(ann, source, sink, f32(1, 2))
    assert run(ann, network, {0: np.float32([1, 0])}, [0])[1][0].tolist() == [[1, 2]]


def test_a_fallback_is_a_message_or_an_error():
    _, messages = optimize("BatchMatMul adjoint", ["CpuAcc", "CpuRef"])
    assert len(messages) == 1
    assert messages[0].startswith(
        "WARNING: layer 'BatchMatMul adjoint' (Determinant) is not supported on CpuAcc"
    )
    with pytest.raises(RuntimeError, match="BatchMatMul adjoint"):
        optimize("BatchMatMul adjoint", ["CpuAcc"])


def test_options_reach_the_network():
    plain = optimize("Floor", ["CpuAcc"])[0]._network._options
    assert (plain.fast_math, plain.precision) == (False, "float32")
    options = with_options(
        group("CpuAcc", FastMathEnabled=True, NumberOfThreads=3), group("GpuAcc", FastMathEnabled=False)
    )
    optimized, messages = optimize("Floor", ["CpuAcc"], options)
    assert (optimized._network._options.fast_math, optimized._network._options.threads, messages) == (
        True,
        3,
        (),
    )
    assert (
        "CpuAcc's option Other has no effect"
        in optimize("Floor", ["CpuAcc"], with_options(group("CpuAcc", Other=1)))[1][0]
    )
    with pytest.raises(RuntimeError, match="NumberOfThreads is of type str"):
        optimize("Floor", ["CpuAcc"], with_options(group("CpuAcc", NumberOfThreads="2")))


def test_float16_rounds_the_weights_and_keeps_the_interface():
    built = build(ann, "dense", CASES["FullyConnected"])
    exact, reduced = (
        run(ann, built.network, built.feed, [20], options=ann.OptimizerOptions(half, False))
        for half in (False, True)
    )
    assert reduced[0] == exact[0]
    assert 0 < np.abs(reduced[1][0] - exact[1][0]).max() < 1e-2


def test_debug_shows_each_layer(capsys):
    built = build(ann, "floor", CASES["Floor"])
    outputs = run(ann, built.network, built.feed, [20], ["CpuAcc"], ann.OptimizerOptions(False, True))[1]
    assert_agree(outputs, [np.floor(built.feed[10])])
    assert "floor: float32 [8]" in capsys.readouterr().err


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"], indirect=True)
def test_the_cached_network_stands_in_for_the_cache(backend, tmp_path, monkeypatch):
    path = tmp_path / "network.bin"

    def answer(name, **options):
        built = build(ann, name, CASES[name])
        chosen = with_options(group(backend, CachedNetworkFilePath=str(path), **options))
        return run(ann, built.network, built.feed, [20], [backend], chosen)[1], built.feed[10]

    first, _ = answer("Elu", SaveCachedNetwork=True)
    assert zipfile.ZipFile(path).namelist()
    monkeypatch.setenv("ULNA_CACHE_DIR", str(tmp_path / "empty"))
    assert_agree(answer("Elu")[0], first)
    assert not (tmp_path / "empty").exists(), "it compiled something"
    found, x = answer("Floor")
    assert_agree(found, [np.floor(x)])
    path.write_bytes(path.read_bytes()[:-40])
    assert (
        "is not used"
        in optimize("Floor", [backend], with_options(group(backend, CachedNetworkFilePath=path)))[1][0]
    )


def test_tuning_fills_its_file_and_then_uses_it(tmp_path, opencl):
    path, creation = tmp_path / "tuning", ann.CreationOptions()
    creation.m_BackendOptions.append(group("GpuAcc", TuningLevel=1, TuningFile=str(path)))
    assert optimize("Floor", ["GpuAcc"], creation=creation)[1] == ()
    assert {record.level for record in tuning_files.load(ulna.Tuning(file=path)).values()} == {"rapid"}
    using = with_options(group("GpuAcc", TuningFile=str(path)))
    optimized, messages = optimize("Floor", ["GpuAcc"], using)
    assert (optimized._network._options.tuning, messages) == (ulna.Tuning(file=str(path)), ())
    path.write_text("a;b;c")
    assert "is not tuned" in optimize("Floor", ["GpuAcc"], using)[1][0]
    with pytest.raises(RuntimeError, match="tuning file"):
        optimize("Floor", ["GpuAcc"], creation=creation)
    assert path.read_text() == "a;b;c"


def test_the_dot_file_has_layers_shapes_and_backends(tmp_path):
    optimize("Depthwise NCHW", ["CpuRef"])[0].SerializeToDot(str(tmp_path / "graph.dot"))
    text = (tmp_path / "graph.dot").read_text()
    assert text.startswith("digraph Optimized {\n")
    assert r"LayerName : Depthwise NCHW\lLayerType : DepthwiseConvolution2d\lBackendID : CpuRef\l" in text
    assert "0 -> 1 [label=< [2,3,7,9] >];" in text
    assert "1 -> 2 [label=< [2,6,6,5] >];" in text


@pytest.mark.parametrize(
    ("backend", "prefix"), [("CpuRef", "Ref"), ("CpuAcc", "Neon"), ("GpuAcc", "Cl")], indirect=["backend"]
)
def test_profiling_data_has_each_run_and_workload(backend, prefix):
    built = build(ann, "dense", CASES["FullyConnected"])
    runtime, number = load(ann, built.network, [backend])
    inputs = ann.make_input_tensors([(10, runtime.GetInputTensorInfo(number, 10))], [built.feed[10]])
    outputs, profiler = ann.make_output_tensors([(20, f32(2, 5).info(ann))]), runtime.GetProfiler(number)
    for enabled in (True, False, True, True):
        profiler.EnableProfiling(enabled)
        runtime.EnqueueWorkload(number, inputs, outputs)
    runtime.UnloadNetwork(number)
    whole, workloads = ann.get_profiling_data(profiler)
    (key,) = (key for key in workloads if key.startswith(f"{prefix}FullyConnectedWorkload_Execute_#"))
    assert (whole["time_unit"], workloads[key]["time_unit"], workloads[key]["backend"]) == (
        "us",
        "us",
        backend,
    )
    assert len(whole["execution_time"]) == 3
    assert all(
        0 < part <= total
        for part, total in zip(workloads[key]["execution_time"], whole["execution_time"], strict=True)
    )
    assert (
        json.loads(profiler.as_json())["ArmNN"]["inference_measurements_#1"]["Execute_#2"][key]["layer"]
        == "dense"
    )
    assert profiler.event_log().count("> Begin Inference") == 3
    assert_agree(ann.workload_tensors_to_ndarray(outputs), run(ann, built.network, built.feed, [20])[1])


def test_the_version_is_the_last_pyarmnns():
    assert ann.ARMNN_VERSION == ann.GetVersion() == ann.__version__ != ulna.__version__
    assert ann.GetVersion().startswith(f"{ann.GetMajorVersion()}.{ann.GetMinorVersion()}.")
