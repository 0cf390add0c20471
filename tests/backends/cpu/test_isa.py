import re

import llvmlite.binding as llvm
import pytest

from ulna.backends.cpu import isa
from ulna.backends.cpu.isa.processors import PROCESSORS
from ulna.native import system


@pytest.mark.parametrize(
    ("told", "name", "expected"),
    [
        (set(), "cortex-a76", ["neon"]),  # The system knows of every core, and the name is that of one.
        ({"dotprod"}, "generic", ["dotprod", "neon"]),
        ({"dotprod", "i8mm"}, "generic", ["i8mm", "dotprod", "neon"]),
        (None, "apple-m1", ["dotprod", "neon"]),
        (None, "apple-m3", ["i8mm", "dotprod", "neon"]),
        (None, "generic", ["neon"]),
    ],
)
def test_arm_features_are_found_where_llvm_lists_none(monkeypatch, told, name, expected):
    triple = "arm64-apple-darwin24.0.0" if told is None else "aarch64-unknown-linux-gnu"
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "get_host_cpu_features", dict)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: name)
    monkeypatch.setattr(system, "arm_features", lambda: told)
    assert [own.name for own in isa.available.__wrapped__()] == expected


@pytest.mark.parametrize(
    ("target", "cpu", "expected"),
    [
        ("aarch64", None, "neon"),
        ("arm64", "generic", "neon"),
        ("aarch64", "cortex-a76", "dotprod"),
        (None, "neoverse-v2", "i8mm"),
        (None, "dotprod", "dotprod"),
        ("x86_64", None, "sse2"),
        ("x86-64", "x86-64-v3", "avx2"),
        (None, None, isa.host().name),
        (None, "native", isa.host().name),
    ],
)
def test_a_target_is_chosen_by_name(target, cpu, expected):
    assert isa.target(target, cpu).name == expected


@pytest.mark.parametrize("architecture", isa.FAMILIES)
def test_llvm_agrees_that_each_processor_has_its_instruction_set(architecture, capfd):
    """LLVM inlines a function only into one that has all its features."""
    triple = f"{architecture}-unknown-linux-gnu"
    targets = {name: isa.target(None, name) for name in PROCESSORS}
    targets = {name: own for name, own in targets.items() if isa.architecture_of(own.triple) == architecture}
    functions = (
        f"""
        define i32 @"needs {name}"(i32 %x) "target-cpu"="{name}" "target-features"="{own.features}" {{
            %y = mul i32 %x, %x
            ret i32 %y
        }}
        define i32 @"{name}"(i32 %x) "target-cpu"="{name}" {{
            %y = call i32 @"needs {name}"(i32 %x)
            ret i32 %y
        }}"""
        for name, own in targets.items()
    )
    llvm.initialize_all_targets()
    module = llvm.parse_assembly(f'target triple = "{triple}"' + "".join(functions))
    machine = llvm.Target.from_triple(triple).create_target_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    unknown = set(re.findall(r"'(.+)' is not a recognized processor", capfd.readouterr().err))
    assert len(targets.keys() - unknown) > 40
    assert not unknown or llvm.llvm_version_info < (22,)  # The newest processors came with that one.
    assert {name for name in targets if "call" in str(module.get_function(name))} <= unknown
