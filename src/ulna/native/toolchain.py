"""This process's llvmlite. Importing it costs 45 MiB and a tenth of a second, which a warm start avoids."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

from ulna.core.forks import admit_forks, delaying_forks
from ulna.core.packages import importing

with importing("llvmlite", "compiling a model"):
    import llvmlite
    import llvmlite.binding as llvm

from ulna.native import codegen

VERSION: str = llvmlite.__version__

_in_use = threading.RLock()


class Host(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]
    """Empty on a system that LLVM cannot ask."""


def host() -> Host:
    with delaying_forks(), _in_use:
        features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
        return Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def object_file(text: str, triple: str, cpu: str, features: str, jit: bool = False) -> bytes:
    """From LLVM IR. With `jit` it suits `load`; otherwise it is position-independent."""
    admit_forks()
    with delaying_forks(), _in_use:
        return codegen.emit(text, triple, cpu, features, jit)


def load(objects: Mapping[str, bytes]) -> tuple[dict[str, int], object]:
    """The address of the function that names each object, and what keeps them all in memory.

    Raises `OSError` on a system that forbids generated code, where calling it would crash.
    """
    with delaying_forks(), _in_use:
        llvm.check_jit_execution()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # The engine takes the machine with it, so it cannot have one of `codegen`'s.
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        for contents in objects.values():
            engine.add_object_file(llvm.ObjectFileRef.from_data(contents))
        engine.finalize_object()
        return {name: engine.get_function_address(name) for name in objects}, engine
