import json
import sys
from itertools import pairwise

import onnx
import pytest

import ulna
from tests.models import DIGITS, SEVEN, write_identity, write_onnx
from ulna import cli

SPLIT = "(float[2, 2] x) => (float y) { [twice] z = Add(x, x) [area] y = Det(z) }"


def test_explain_shows_layers_fusions_and_memory(command, empty_cache):
    result = json.loads(command("explain", DIGITS, "--backends", "cpu", "--json").out)
    convolution, relu = result["layers"][:2]
    assert (convolution["layer"], convolution["backend"], convolution["fused_with"]) == (
        "conv0",
        "cpu",
        [relu["id"]],
    )
    assert (relu["outputs"][0]["dtype"], relu["outputs"][0]["shape"]) == ("float32", [1, 16, 12, 12])
    (part,) = result["parts"]
    assert part["arena_bytes"] == ulna.optimize(DIGITS, backends=["cpu"]).parts[0].arena_bytes
    assert (part["input_bytes"], part["output_bytes"], part["copies_saved"]) == (4 * 28 * 28, 40, 0)
    assert "float16 [1, 16, 12, 12]" in command("explain", DIGITS, "--precision", "float16").out
    assert not empty_cache.exists()


def test_explain_counts_the_copies_saved(command, tmp_path):
    text = "(float[2, 8] x) => (float[2, 16] y) { a = Exp(x) b = Neg(x) y = Concat<axis = 1>(a, b) }"
    lines = command(
        "explain", write_onnx(tmp_path / "model.onnx", text), "--backends", "cpu"
    ).out.splitlines()
    (row,) = (after for line, after in pairwise(lines) if line.endswith("copies saved"))
    assert row.endswith(" 2")


def test_explain_says_why_not_even_if_the_model_cannot_run(command, tmp_path):
    model = write_onnx(tmp_path / "model.onnx", SPLIT)
    assert "Determinant has no generated kernel" in command("explain", model).out
    printed = command("explain", model, "--backends", "cpu", "--json", status=1)
    assert [row["backend"] for row in json.loads(printed.out)["layers"]] == ["cpu", None]
    assert "1 layer cannot run" in printed.err


def test_bench_gives_start_up_latency_throughput_and_memory(command):
    result = json.loads(command("bench", DIGITS, SEVEN, "--runs", 7, "--backends", "cpu", "--json").out)
    assert (result["runs"], result["backends"]) == (7, ["cpu"])
    assert 0 < result["load_seconds"] < result["first_answer_seconds"]
    latency = result["latency_seconds"]
    assert list(latency.values()) == sorted(latency.values())
    assert latency["min"] <= 1 / result["runs_per_second"] <= latency["max"]
    assert 0 < result["arena_bytes"] < result["peak_memory_bytes"]
    assert "more than 0" in command("bench", DIGITS, "--runs", 0, status=1).err


def test_bench_makes_up_an_input_and_warns_in_one_line(command, tmp_path):
    printed = command(
        "bench", write_identity(tmp_path / "model.onnx", "float[n, 3, h, w]"), "--seconds", 0.01
    )
    assert "made up: x [1, 3, 224, 224]" in printed.err
    assert "p50" in printed.out
    printed = command("bench", write_onnx(tmp_path / "model.onnx", SPLIT), "--runs", 1)
    assert printed.err.startswith("warning: 1 layer(s) run on the slow reference backend")


def test_progress_shows_only_on_a_terminal(command, monkeypatch):
    assert "Timing" not in command("bench", DIGITS, "--runs", 1).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    printed = command("bench", DIGITS, "--runs", 1, "--json")
    assert "Timing" in printed.err
    assert json.loads(printed.out)["runs"] == 1


def test_devices_names_the_instruction_set(command, monkeypatch):
    (processor,) = json.loads(command("devices", "--json").out)["cpu"]["devices"]
    assert f"instruction set: {processor['instruction_set']}" in command("devices").out
    monkeypatch.setenv("ULNA_ISA", "abacus")
    assert "cpu: ULNA_ISA is 'abacus'" in command("devices").out


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_each_command_has_help(command, name):
    assert f"ulna {name}" in command(name, "--help").out


def test_the_version(command):
    assert command("--version").out == f"ulna {ulna.__version__}\n"


def test_explain_leads_with_a_summary(command, tmp_path):
    ports = ", ".join(f"float[2] cache{at}" for at in range(45))
    steps = " ".join(f"x{at + 1} = Add(x{at}, cache{at})" for at in range(45))
    model = onnx.load(
        path := write_onnx(tmp_path / "m.onnx", f"(float[2] x0, {ports}) => (float[2] x45) {{ {steps} }}")
    )
    onnx.helper.set_model_props(model, {"license": "MIT\n\x1b[2J"})
    onnx.save(model, path)
    printed = command("explain", path, "--backends", "cpu").out
    assert len(printed.splitlines()) < 16 and "cache* (45)" in printed and "license: MIT \\x1b[2J" in printed
    assert "45 on cpu: 45 Add" in printed and "--all lists the 45 layers" in printed
    assert len(command("explain", path, "--all").out.splitlines()) > 90
