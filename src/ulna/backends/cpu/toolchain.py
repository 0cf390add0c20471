"""Every call to llvmlite. Importing it costs 45 MiB and a tenth of a second, which a warm start avoids."""

import os
import threading
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

VERSION: str = llvmlite.__version__

# llvmlite has a lock of its own, which a child would inherit held if another thread were compiling at the fork.
_in_use = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release
    )


class Host(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]
    """Empty on a system that LLVM cannot ask."""


def host() -> Host:
    with _in_use:
        features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
        return Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def object_file(text: str, triple: str, cpu: str, features: str, jit: bool = False) -> bytes:
    """From LLVM IR. With `jit` it suits `load`; otherwise it is position-independent."""
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with _in_use, llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.triple = triple
        parsed.verify()
        return _machine(triple, cpu, features, jit).emit_object(parsed)


@cache
def _machine(triple: str, cpu: str, features: str, jit: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    placement = {"jit": True} if jit else {"reloc": "pic", "codemodel": "small"}
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, **placement)


def load(objects: Mapping[str, bytes]) -> tuple[dict[str, int], object]:
    """The address of the function that names each object, and what keeps them all in memory.

    Raises `OSError` on a system that forbids generated code, where calling it would crash.
    """
    with _in_use:
        llvm.check_jit_execution()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # The engine takes the machine with it, so it cannot have one of `_machine`'s.
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        for contents in objects.values():
            engine.add_object_file(llvm.ObjectFileRef.from_data(contents))
        engine.finalize_object()
        return {name: engine.get_function_address(name) for name in objects}, engine
