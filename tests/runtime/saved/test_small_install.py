"""Stored code for a named processor, in a process that can import only NumPy and Ulna."""

import platform
import textwrap

import numpy as np
import pytest

import ulna
from tests.conftest import finish, start_python
from tests.importers.tflite.test_signatures import counter
from tests.models import write_onnx

CPU = "x86-64-v2" if platform.machine() == "x86_64" else "cortex-a53"
PRELUDE = """
import sys
absent = "llvmlite", "onnx", "google", "ml_dtypes", "flatbuffers", "pyopencl"
sys.modules.update(dict.fromkeys(absent))
import ulna

def refusal(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except ulna.DeviceError as error:
        print(error)
"""
GAIN = (
    "(float[n] x, float gain) => (float[m] y) { at = NonZero(x) found = Gather(x, at) y = Mul(found, gain) }"
)

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="such code is for Linux")


def compiled(model, path):
    ulna.load(model, backends=["reference"]).save(path, code=True, cpu=CPU)
    return path


def printed(program, *paths):
    cache = str(paths[0].with_name("board"))  # Not the one that compiling filled.
    return finish(start_python(PRELUDE + textwrap.dedent(program), *paths, ULNA_CACHE_DIR=cache)).splitlines()


def test_every_signature_runs(tmp_path):
    program = """
        network = ulna.load(sys.argv[1], trust_code=True)
        network.run({"step": [3, 4]}, signature="add")
        network.run({"factor": [2, 3]}, signature="scale")
        for own in network, network.clone(), ulna.load(sys.argv[1], trust_code=True, signature="peek"):
            print(own.run({}, signature="peek")["total"].tolist())
    """
    found = printed(program, compiled(counter(), tmp_path / "m.ulna"))
    assert found == ["[8.0, 18.0]", "[1.0, 2.0]", "[1.0, 2.0]"]


@pytest.mark.parametrize("count", [2, 4])
def test_optional_inputs_are_served_in_every_combination_or_all_together(tmp_path, count):
    names = "abcd"[:count]
    ports = ", ".join(f"float {name}" for name in names)
    text = f"(float[n] x, {ports}) => (float[n] y) {{ y = Sum(x, {', '.join(names)}) }}"
    model = write_onnx(tmp_path / "m.onnx", text, dict.fromkeys(names, np.float32(1)))
    program = f"""
        network = ulna.load(sys.argv[1], trust_code=True)
        for fed in "", {names!r}, "b":
            refusal(lambda: print(network.run({{"x": [0, 1]}} | dict.fromkeys(fed, 10))["y"].tolist()))
    """
    none, every, one = printed(program, compiled(model, tmp_path / "m.ulna"))
    assert (none, every) == (str([count + 0.0, count + 1.0]), str([count * 10.0, count * 10 + 1.0]))
    assert one == "[11.0, 12.0]" if count == 2 else "does not serve runs that feed ['b']" in one


def test_what_needs_another_package_says_so(tmp_path):
    program = """
        network = ulna.load(sys.argv[1], trust_code=True)
        print(network.run([0, 3, 4])["y"].tolist())
        refusal(network.profile, [1])
        refusal(ulna.load, sys.argv[1], trust_code=True, outputs=["at"])
        refusal(ulna.load, sys.argv[1])
        refusal(ulna.load, sys.argv[2])
    """
    model = write_onnx(tmp_path / "m.onnx", GAIN, {"gain": np.float32(2)})
    answer, *errors = printed(program, compiled(model, tmp_path / "m.ulna"), model)
    causes = "needs onnx", "other outputs", "needs onnx", "needs onnx"
    assert answer == "[[6.0, 8.0]]"
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))


def test_sizes_that_are_left_out_are_named_at_both_ends(tmp_path):
    text = "(float[6] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"
    with pytest.warns(UserWarning, match="does not serve every size"):
        path = compiled(write_onnx(tmp_path / "m.onnx", text), tmp_path / "m.ulna")
    program = 'refusal(ulna.load(sys.argv[1], trust_code=True).run, {"x": [0] * 6, "shape": [2, 3]})'
    (error,) = printed(program, path)
    assert "does not serve these inputs" in error


def test_a_fork_waits_for_every_import_of_a_load(tmp_path):
    program = """
        from threading import get_ident
        from ulna.core import forks

        class Watch:
            def find_spec(self, name, *_):
                if get_ident() not in forks._gate.inside:
                    print(name)

        sys.meta_path.insert(0, Watch())
        ulna.load(sys.argv[1], trust_code=True).run([1, 1])
        graph = ulna.Graph()
        graph.output(graph.input("x", (2,)), "y")
        print(dict(ulna.load(graph, backends=["reference"]).metadata))
    """
    assert printed(program, compiled(counter(), tmp_path / "m.ulna")) == ["{}"]
