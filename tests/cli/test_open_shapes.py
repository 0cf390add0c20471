"""Each command on models whose axes, or whose ranks, are open."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ulna
from tests.models import DIGITS, uniform, write_identity, write_onnx
from tests.tools.batch.loop import stand_in_for_ray
from ulna import armnn, onnx_backend
from ulna.ray import Predictor
from ulna.tools.batch import batch

CPU = "--backends", "cpu"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def decoder(total="total"):
    """Its mask has to be as long as its past and its new tokens together."""
    path = write_onnx(
        "decoder.onnx",
        """(float[batch, length, 8] x, float[batch, past, 8] cache, float[batch, total, 1] mask)
            => (float[batch, n, 8] y) {
            [join] all = Concat<axis = 1>(cache, x)
            [project] z = MatMul(all, w)
            [append] both = Concat<axis = 2>(z, mask)
            [narrow] y = MatMul(both, v)
        }""",
        {"w": uniform(8, 8), "v": uniform(9, 8)},
    )
    model = onnx.load(path)  # The oldest parser takes no formula as a name.
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = total
    onnx.save(model, path)
    return path


def unranked():
    return write_onnx(
        "unranked.onnx", "(float[] x) => (float[] y) { y = MatMul(x, w) }", {"w": uniform(24, 4)}
    )


def test_explain_names_open_axes_and_gives_the_guards(command, empty_cache):
    printed = command("explain", decoder(), *CPU).out
    assert "float32 [batch, past, 8]" in printed and "float32 [1, length + past, 8]" in printed
    result = json.loads(command("explain", decoder(), *CPU, "--size", "length=3", "--json").out)
    assert result["sizes"] == {"batch": 1, "length": 3, "past": 128, "total": 131}
    assert {"batch = 1", "length + past = total"} <= set(result["guards"]) and not result["fixed"]
    (joined,) = result["layers"][0]["outputs"]
    assert (joined["shape"], joined["open_axes"], joined["axis_names"]) == (
        [1, 131, 8],
        [1],
        ["length + past"],
    )
    assert result["parts"][0]["output_bytes"] == 4 * 131 * 8
    assert not empty_cache.exists()


def test_explain_gives_the_range_of_an_axis(command):
    text = "(float[1, n, 1] x) => (float[1, n, 1] y) { s = Shape<start = 1, end = 2>(x) "
    text += "p = Slice(table, zero, s, one) y = Add(x, p) }"
    constants = {"table": uniform(1, 512, 1), "zero": np.int64([0]), "one": np.int64([1])}
    guards = json.loads(command("explain", write_onnx("m.onnx", text, constants), *CPU, "--json").out)[
        "guards"
    ]
    assert len(guards) == 1 and guards[0].endswith("n <= 512")


def test_explain_lists_the_sizes_that_a_model_can_divide(command):
    text = "(float[1, 1, h, h] x) => (float[1, 16, a, b] y) { y = SpaceToDepth<blocksize = 4>(x) }"
    result = json.loads(command("explain", write_onnx("m.onnx", text), *CPU, "--json").out)
    assert result["sizes"] == {"h": 224}
    assert result["guards"] in ([f"h is {n} or {n + 4} or {n + 8} and so on"] for n in (0, 4, 8))


def test_explain_says_what_is_compiled_for_each_size(command):
    printed = command("explain", write_identity("m.onnx", "float[n]"), "--backends", "reference").out
    assert "each n is compiled anew, since reference takes no open sizes" in printed


@pytest.mark.parametrize("total", ["total", "past + length"])
def test_a_made_up_input_satisfies_the_model(command, total):
    printed = command("bench", decoder(total), "--size", "past=5", "--size", "length=2", "--runs", 1, *CPU)
    assert "x [1, 2, 8], cache [1, 5, 8], mask [1, 7, 1]" in printed.err


def test_bench_times_a_range_of_sizes_and_compiles_once(command):
    flags = "--size", "length=2..10", "--size", "past=1,7", "--runs", 2, "--no-cache", *CPU
    printed = command("bench", decoder("past + length"), *flags, "--json", "-v")
    timings = json.loads(printed.out)["timings"]
    assert [tuple(x["sizes"].values()) for x in timings] == [
        (n, past) for n in (2, 4, 8, 10) for past in (1, 7)
    ]
    assert [x["compile_seconds"] > 0 for x in timings] == [True] + [False] * 7
    assert printed.err.count("compiled 4 layer(s) of decoder.onnx") == 1
    printed = command("bench", write_identity("m.onnx", "float[?]"), "--size", "x[0]=1,3", "--runs", 1)
    assert [line.split()[0] for line in printed.out.splitlines()[-3:]] == ["x[0]", "1", "3"]
    assert "compiled" not in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bench", "--size", "width=3"], "open axes are ['batch', 'length', 'past', 'total']"),
        (["bench", "--size", "length=9..2"], "as in length=128"),
        (["bench", "--size", "length"], "as in length=128"),
        (["bench", "x=1", "--size", "length=2"], "not both"),
        (
            ["bench", "--size", "length=2", "--size", "past=2", "--size", "total=9"],
            "does not take the shapes",
        ),
        (["profile", "--size", "length=2,3"], "only `ulna bench` takes several"),
    ],
)
def test_sizes_that_do_not_fit(command, arguments, message):
    assert message in command(arguments[0], decoder(), *arguments[1:], *CPU, status=1).err


@pytest.mark.parametrize("model", [decoder, unranked])
def test_compare_makes_up_an_input(command, model):
    assert "They agree" in command("compare", model(), *CPU).out


def test_a_rank_that_is_open(command):
    assert "float32 [...]" in command("explain", unranked(), *CPU).out
    assert "made up: x [1, 24]" in command("bench", unranked(), "--runs", 1, *CPU).err
    np.save("x.npy", x := uniform(2, 3, 24))
    assert "y: float32 [2, 3, 4]" in command("run", unranked(), "x.npy", *CPU).out
    wanted = x @ uniform(24, 4)
    np.testing.assert_allclose(onnx_backend.run_model(unranked(), x)[0], wanted, atol=1e-5)
    np.testing.assert_allclose(Predictor(unranked())({"x": x})["y"], wanted, atol=1e-5)
    assert Predictor(write_identity("m.onnx", "float[]"))({"x": np.float32([1, 2])})["y"].shape == (2,)


def test_armnn_compiles_an_open_model_in_optimize_and_takes_any_rank(caplog, empty_cache):
    parser, runtime = armnn.IOnnxParser(), armnn.IRuntime(armnn.CreationOptions())
    network = parser.CreateNetworkFromBinaryFile(unranked())
    with caplog.at_level("INFO", "ulna"):
        optimized, _ = armnn.Optimize(network, [armnn.BackendId("CpuAcc")], runtime.GetDeviceSpec())
    assert "compiled" in caplog.text
    x, y = (
        armnn.TensorInfo(armnn.TensorShape(shape), armnn.DataType_Float32)
        for shape in [(2, 3, 24), (2, 3, 4)]
    )
    x.SetConstant()
    outputs = armnn.make_output_tensors([(0, y)])
    inputs = armnn.make_input_tensors([(0, x)], [uniform(2, 3, 24)])
    runtime.EnqueueWorkload(runtime.LoadNetwork(optimized)[0], inputs, outputs)
    (found,) = armnn.workload_tensors_to_ndarray(outputs)
    np.testing.assert_allclose(found, uniform(2, 3, 24) @ uniform(24, 4), atol=1e-5)


def test_a_quantized_model_compiles_once_for_all_its_batches(command, caplog):
    model = write_onnx(
        "m.onnx", "(float[n, 24] x) => (float[n, 4] y) { y = MatMul(x, w) }", {"w": uniform(24, 4)}
    )
    np.save("samples.npy", uniform(37, 24))
    command("quantize", model, "samples.npy", "--output", "int8.ulna", *CPU)
    with caplog.at_level("INFO", "ulna"), ulna.load("int8.ulna", backends=["cpu"], cache=False) as network:
        for x in uniform(2, 24), uniform(37, 24):
            np.testing.assert_allclose(network.run(x)["y"], x @ uniform(24, 4), atol=0.15)
    assert len(caplog.records) == 1


def test_a_batch_compiles_before_its_workers_start(monkeypatch, caplog, empty_cache):
    stand_in_for_ray(monkeypatch)
    Path("rows").mkdir()
    for length in 5, 30:
        np.savez(
            f"rows/{length}.npz",
            x=uniform(1, length, 8),
            cache=uniform(1, 9, 8),
            mask=uniform(1, length + 9, 1),
        )
    with caplog.at_level("INFO", "ulna"):
        summary = batch(decoder("past + length"), "rows", "results", backends=["cpu"])
    assert (summary.rows, summary.failed) == (2, 0)
    (record,) = caplog.records
    assert "length = 128" in record.getMessage()


def test_a_model_of_unknown_rank_is_quantized_at_that_of_its_samples(command):
    np.save("sample.npy", x := uniform(3, 5, 24))
    command("quantize", unranked(), "sample.npy", "--output", "int8.ulna", *CPU)
    np.testing.assert_allclose(ulna.load("int8.ulna").run(x)["y"], x @ uniform(24, 4), atol=0.15)


def test_exec_shows_its_programs_compiles_only_if_asked():
    Path("program.py").write_text(f"import onnxruntime; onnxruntime.InferenceSession({str(DIGITS)!r})")
    command = sys.executable, "-m", "ulna", "exec", "--backends", "reference"
    for flags in [], ["-v"]:
        printed = subprocess.run([*command, *flags, "program.py"], capture_output=True, text=True, check=True)
        assert ("compiled" in printed.stderr) == bool(flags)
