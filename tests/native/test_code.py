import errno

import llvmlite.binding as llvm
import pytest

import ulna
from tests.conftest import finish, start_python
from ulna.native import code


def test_llvm_loads_the_code_where_ulna_cannot(empty_cache):
    """As on macOS and Windows."""
    program = """
        from ulna.native import code
        code.links_itself = lambda: False

        import numpy as np, ulna
        from tests import models
        graph, x = models.convolutions(depth=1), models.uniform(1, 32, 32, 16)
        found, wanted = (ulna.load(graph, backends=[name], threads=2).run(x)["y"] for name in ("cpu", "reference"))
        print(np.allclose(found, wanted, atol=1e-4))
    """
    assert finish(start_python(program)) == "True\n"


@pytest.mark.parametrize("links_itself", [True, False])
def test_a_system_that_forbids_generated_code_says_so(monkeypatch, links_itself):
    def forbidden(*_):
        raise OSError(errno.EACCES, "forbidden here")

    monkeypatch.setattr(code, "links_itself", lambda: links_itself)
    monkeypatch.setattr(code.mmap, "mmap", forbidden)
    monkeypatch.setattr(llvm, "check_jit_execution", forbidden)
    with pytest.raises(ulna.DeviceError, match=r"forbidden here.*reference"):
        code.Code({})


def test_a_child_can_compile_although_another_thread_was_compiling_at_the_fork():
    program = """
        import os, signal, threading, time
        from llvmlite.binding import ffi
        from ulna.native import toolchain

        def compile():
            return toolchain.object_file("define void @f() { ret void }", toolchain.host().triple, "", "")

        def linger():
            if threading.current_thread() is other:
                inside.set()
                time.sleep(0.01)

        inside, other = threading.Event(), threading.Thread(target=compile)
        ffi.register_lock_callback(linger, lambda: None)
        other.start()
        inside.wait()
        if not os.fork():
            signal.alarm(20)
            os._exit(not compile())
        print(os.wait()[1])
    """
    assert finish(start_python(program)) == "0\n"
