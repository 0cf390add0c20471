import json
import os
import platform

import numpy as np
import pytest

import ulna
from tests import models
from tests.conftest import ROOT
from tests.tools.export import native
from ulna import layers
from ulna.core import Quantization
from ulna.tools.export import export

EXAMPLE = ROOT / "examples/export/classify.c"
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")
OK, BAD_INDEX, ENDLESS_LOOP = range(3)


def floats(*values):
    return np.array(values, np.float32)


def results(graph, folder, feeds, **options):
    """For each feed, the status and then the outputs as lists."""
    runs = native.run(export(graph, folder, **options), feeds)
    return [(status, *(y.tolist() for y in outputs.values())) for status, outputs in runs]


def printed_by(folder, source, *arguments):
    (folder / "main.c").write_text("#include <stdio.h>\n" + source)
    program = native.link(platform.machine(), folder / "main", *STRICT, folder / "main.c", *arguments)
    return native.call(program)


@pytest.mark.parametrize(("target", "core"), [(None, None), ("aarch64", "cortex-a53")])
def test_the_example_classifies(command, tmp_path, target, core):
    flags = ["--target", target] if target else []
    told = json.loads(command("export", models.DIGITS, "--output", tmp_path, "--json", *flags).out)
    assert sorted(os.listdir(tmp_path)) == ["net.h", "net.o"]
    program = native.link(
        told["target"], tmp_path / "classify", *STRICT, "-I", tmp_path, EXAMPLE, told["object"]
    )
    image = models.uniform(1, 1, 28, 28)
    image.tofile(tmp_path / "image")
    (scores,) = ulna.load(models.DIGITS, backends=["reference"]).run(image).values()
    printed = native.call(*native.emulator(core), program, tmp_path / "image")
    assert printed.decode() == f"class {scores.argmax()}, score {scores.max():.3f}\n"


def test_a_state_starts_from_its_initial_value_and_carries_over(tmp_path):
    graph = ulna.Graph()
    older, old = graph.state("older", floats(0, 0)), graph.state("old", floats(10, 20))
    total = graph.add(models.ADD, graph.add(models.ADD, older, old), graph.input("x", (2,)))
    graph.output(old, "older")
    graph.output(total, "old")
    graph.output(total, "y")
    assert results(graph, tmp_path, [{"x": floats(1, 2)}] * 3) == [
        (OK, [11, 22]),
        (OK, [22, 44]),
        (OK, [34, 68]),
    ]


def test_a_bad_index_is_reported_and_leaves_the_state(tmp_path):
    graph = ulna.Graph()
    picked = graph.add(layers.Gather(), floats(1, 10, 100), graph.input("at", (1,), np.int32))
    total = graph.add(models.ADD, picked, graph.state("total", floats(0)))
    graph.output(total, "y")
    graph.output(total, "total")
    feeds = [{"at": np.array([at], np.int32)} for at in (1, 1 << 30, 2)]
    first, second, third = results(graph, tmp_path, feeds)
    assert (first, second[0], third) == ((OK, [10]), BAD_INDEX, (OK, [110]))


def test_outputs_that_no_layer_writes_are_copied(tmp_path):
    graph = models.doubling(2)
    graph.output(graph.outputs["y"], "again")
    graph.output(graph.inputs["x"], "same")
    graph.output(graph.constant(floats(7)), "constant")
    assert results(graph, tmp_path, [{"x": floats(1, 2)}]) == [(OK, [2, 4], [2, 4], [1, 2], [7])]


def branching_loop():
    """While x is below 100: doubles it, or adds one. The answer is then doubled."""

    def function(layer, operand, *flags):
        graph = ulna.Graph()
        x = graph.input("x", (1,))
        for name in flags:
            graph.input(name, (), bool)
        graph.output(graph.add(layer, x, floats(operand)))
        return graph

    body = ulna.Graph()
    x, doubles = body.input("x", (1,)), body.input("doubles", (), bool)
    body.output(body.add(layers.If(function(models.MULTIPLY, 2), function(models.ADD, 1)), doubles, x))
    graph, loop = ulna.Graph(), layers.While(function(layers.Binary("less"), 100, "doubles"), body)
    y = graph.add(loop, graph.input("x", (1,)), graph.input("doubles", (), bool))
    graph.output(graph.add(models.ADD, y, y))
    return graph


def test_branches_and_loops_run_and_an_endless_loop_is_cut_short(tmp_path):
    fed = (3, True), (90.5, False), (0, True), (500, True)
    runs = results(
        branching_loop(), tmp_path, [{"x": floats(x), "doubles": np.array(flag)} for x, flag in fed]
    )
    assert runs.pop(2)[0] == ENDLESS_LOOP
    assert runs == [(OK, [384]), (OK, [201]), (OK, [1000])]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86-64 code")
def test_two_models_link_together_on_the_oldest_x86(tmp_path):
    """Each has its own copy of the same kernel, and of the float16 conversions."""
    for name in ("first", "Second_2"):
        export(models.doubling(1, dtype=np.float16), tmp_path, name, target="x86_64")
    source = """
        #include "first.h"
        #include "Second_2.h"
        static _Alignas(64) char one[FIRST_ARENA_BYTES], other[SECOND_2_ARENA_BYTES];
        int main(void) {
            FIRST_INPUT_0_TYPE x = 0x3E00, y, z;
            first_run((const void *[]){&x}, (void *[]){&y}, one);
            Second_2_run((const void *[]){&y}, (void *[]){&z}, other);
            fwrite(&z, SECOND_2_OUTPUT_0_BYTES, 1, stdout);
        }
    """
    assert printed_by(tmp_path, source, *tmp_path.glob("*.o")) == np.float16(6).tobytes()


def test_the_header_describes_tensors_and_their_names_stay_text(tmp_path):
    name = '*/ "\n#error \\??/ %s {name} \u00e91\u202e\\'
    graph = ulna.Graph()
    graph.output(graph.input(name, (2, 3), np.int8, Quantization(0.1, -3)), name)
    exported = export(graph, tmp_path)
    source = """
        #include "net.h"
        int main(void) {
            int shape[NET_INPUT_0_RANK] = NET_INPUT_0_SHAPE;
            NET_OUTPUT_0_TYPE stored = -1;
            printf("%d %d %d %d %d ", shape[0], shape[1], NET_INPUT_0_ELEMENTS, stored-NET_INPUT_0_ZERO_POINT,
                   NET_OUTPUT_0_SCALE == 0.1f);
            fputs(NET_OUTPUT_0_NAME, stdout);
        }
    """
    assert printed_by(tmp_path, source, "-std=c99").decode() == f"2 3 6 2 1 {name}"
    native.call(native.tool("g++"), *STRICT, "-fsyntax-only", "-x", "c++", exported.header)


def test_open_sizes_are_fixed_and_the_command_says_so(command, tmp_path):
    model = models.write_onnx(tmp_path / "m.onnx", "(float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }")
    assert "fixed at [1, 2]" in command("export", model, "--output", tmp_path).err
    assert not command("export", model, "--output", tmp_path, "--shape", "x=5,2").err
    assert "#define NET_OUTPUT_0_SHAPE {5, 2}" in (tmp_path / "net.h").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *(
            (["--name", name], "not a C identifier")
            for name in ("", "1st", "my-net", "../net", "net\n", "é", "int")
        ),
        (["--name", "n" * 300], "too long"),
        (["--target", "riscv64"], "there are aarch64, x86_64, "),
        (["--target", ""], "there is no target"),
        (["--target", "x86_64", "--cpu", "pentium"], "there is no cpu 'pentium'"),
        (["--target", "aarch64", "--cpu", "Cortex_A76"], "such as cortex-a76"),
        (["--cpu", "help"], "instruction sets"),
        (["--target", "aarch64", "--cpu", "znver3"], "is x86_64, but the target is aarch64"),
        (["--backends", "reference"], "runs on the cpu"),
        (["--precision", "float16", "--keep-float32", "nothing"], "no layer"),
    ],
)
def test_a_bad_request_leaves_no_file(command, tmp_path, flags, message):
    model = models.write_identity(tmp_path / "m.onnx", "float[2]")
    assert message in command("export", model, "--output", tmp_path / "new/folder", *flags, status=1).err
    assert os.listdir(tmp_path) == ["m.onnx"]


def test_a_model_that_needs_python_leaves_no_file(tmp_path):
    printing = models.doubling(2)
    printing.output(printing.add(layers.Debug(), printing.outputs["y"], name="peek"), "seen")
    text = "(int64[1] x) => (float[n] y) { y = ConstantOfShape(x) }"
    for model, message in (
        (models.with_determinant(), r"'determinant' \(Determinant\)(.|\n)*cpu backend"),
        (printing, r"'peek' \(Debug\)"),
        (models.write_onnx(tmp_path / "m.onnx", text), "shapes depend on the values"),
    ):
        with pytest.raises(ulna.UnsupportedError, match=message):
            export(model, tmp_path / "out")
    assert os.listdir(tmp_path) == ["m.onnx"]


def test_nothing_is_lost_where_a_file_cannot_be_written(tmp_path):
    model = models.write_identity(tmp_path / "model.o", "float[2]")
    (tmp_path / "net.o").write_text("old")
    (tmp_path / "net.h").mkdir()
    before = model.read_bytes()
    for output, name, message in (
        (tmp_path, "net", "cannot write"),
        (tmp_path, "model", "also an input"),
        (model, "net", "cannot make the folder"),
    ):
        with pytest.raises(ulna.InputError, match=message):
            export(model, output, name)
    assert sorted(os.listdir(tmp_path)) == ["model.o", "net.h", "net.o"]
    assert ((tmp_path / "net.o").read_text(), model.read_bytes()) == ("old", before)
