"""`ulna.stand_in` and `ulna exec`, in processes of their own."""

import signal
import textwrap

import pytest

import ulna
from tests.conftest import finish, start_python
from tests.models import DIGITS

IMPORTS = """
    import importlib.metadata, importlib.util, sys
    import onnxruntime, pyarmnn, tflite_runtime.interpreter as tflite
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_litert import interpreter
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    import ulna
    assert (onnxruntime, pyarmnn, tflite, interpreter) == (ulna.onnxruntime, ulna.armnn, ulna.litert, ulna.litert)
    assert Interpreter is ulna.litert.Interpreter and InvalidArgument.__module__.startswith("ulna")
    assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("tflite-runtime")
"""


def test_stand_in_takes_the_place_of_packages_that_are_absent_or_imported():
    start = "import onnxruntime, ai_edge_litert.interpreter, ulna\nulna.stand_in()\nulna.stand_in()"
    finish(start_python(start + textwrap.dedent(IMPORTS) + "import ai_edge_litert.schema_py_generated"))


def test_a_warm_start_imports_no_engine_and_no_importer():
    program = f"""
        import sys, numpy, ulna
        ulna.stand_in(threads=1)
        import ai_edge_litert.interpreter, onnxruntime
        session = onnxruntime.InferenceSession({str(DIGITS)!r})
        (image,), _ = session.get_inputs(), session.get_modelmeta()
        session.run(None, {{image.name: numpy.zeros([x if type(x) is int else 1 for x in image.shape], "f")}})
        print(sorted({{"onnx", "ulna.layers", "ulna.optimizer", "ulna.armnn", "asyncio"}} & sys.modules.keys()))
    """
    finish(start_python(program))
    assert finish(start_python(program)) == "[]\n"


def start_exec(*arguments, **settings):
    return start_python("from ulna.cli import main; main()", "exec", *arguments, **settings)


def test_exec_passes_on_arguments_options_and_the_status_and_reaches_children(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.CUSTOMIZED = True")
    child = (
        textwrap.dedent(IMPORTS) + f"print(onnxruntime.InferenceSession({str(DIGITS)!r})._options.backends)"
    )
    (script := tmp_path / "program.py").write_text(
        textwrap.dedent(f"""
            import subprocess, sys
            assert CUSTOMIZED and "numpy" not in sys.modules
            print(__name__, sys.argv[1:], flush=True)
            subprocess.run([sys.executable, "-c", {child!r}], check=True)
            sys.exit(7)
        """)
    )
    process = start_exec(
        "--backends", "reference", script, "--threads", "-h", "--", "a b", PYTHONPATH=str(tmp_path)
    )
    assert finish(process, 7) == "__main__ ['--threads', '-h', '--', 'a b']\n['reference']\n"


def test_exec_runs_a_module_and_passes_on_signals(tmp_path):
    (tmp_path / "waiting.py").write_text("import sys, time; print(sys.argv[1:], flush=True); time.sleep(100)")
    process = start_exec("-m", "waiting", "-m", PYTHONPATH=str(tmp_path))
    assert process.stdout.readline() == "['-m']\n"
    process.terminate()
    finish(process, -signal.SIGTERM)


def test_what_cannot_be_run_is_refused(command):
    assert "no script or command 'absent.py'" in command("exec", "absent.py", status=1).err
    assert "one model" in command("exec", "--signature", "main", __file__, status=1).err
    assert "one model" in command("exec", "--carry", "past.*=present.*", __file__, status=1).err
    with pytest.raises(ulna.InputError, match="threads is 0"):
        ulna.stand_in(threads=0)
