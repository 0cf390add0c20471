"""Exported code on processors that have its instructions and on those that lack some, and code for Apple's systems."""

import platform
from dataclasses import replace

import numpy as np
import pytest

import ulna
from tests import models
from tests.tools.export import native
from ulna import layers
from ulna.backends.cpu import isa
from ulna.tools.export import export

OK, WRONG_PROCESSOR = 0, 3
X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it links x86-64 code")
MAIN = """
    #include "net.h"
    static _Alignas(NET_ARENA_ALIGNMENT) char arena[NET_ARENA_BYTES];
    _Static_assert(NET_WRONG_PROCESSOR == 3, "the status keeps its number");
    int main(void) {
        float x = 1.5f, y = 0;
        for (int run = 0; run < 2; run++) {
            net_run((const void *[]){&x}, (void *[]){&y}, arena);
            putchar(NET_STATUS(arena));
        }
        putchar(y == 3);
    }
"""
RUNS, REFUSES = [OK, OK, True], [WRONG_PROCESSOR, WRONG_PROCESSOR, False]


def linked(folder, cpu, source=""):
    exported = export(models.doubling(1), folder, cpu=cpu)
    (folder / "main.c").write_text("#include <stdio.h>\n" + source + MAIN)
    return native.link(exported.target, folder / "main", folder / "main.c", exported.object)


def as_for_apple(monkeypatch):
    """LLVM then follows Apple's conventions, but writes an object that links here."""
    target = isa.target

    def for_apple(*arguments):
        own = target(*arguments)
        return replace(own, triple=f"{isa.architecture_of(own.triple)}-apple-darwin-elf")

    monkeypatch.setattr(isa, "target", for_apple)


@X86
@pytest.mark.parametrize(
    ("cpu", "able", "unable"),
    [
        ("x86-64", ["qemu64"], []),
        ("nehalem", ["Nehalem"], ["qemu64", "Conroe"]),
        (
            "haswell",
            ["Haswell"],
            ["Nehalem", "IvyBridge", *(f"Haswell,-{x}" for x in ("xsave", "movbe", "abm"))],
        ),
        ("alderlake", [], ["Haswell"]),
        ("znver4", [], ["qemu64", "Haswell"]),
    ],
)
def test_x86_code_checks_the_processor(tmp_path, cpu, able, unable):
    program = linked(tmp_path, cpu)
    found = {
        core: list(native.call(native.tool("qemu-x86_64"), "-cpu", core, program)) for core in able + unable
    }
    assert found == dict.fromkeys(able, RUNS) | dict.fromkeys(unable, REFUSES)


@pytest.mark.parametrize("name", [own.name for own in isa.available()])
def test_code_for_each_instruction_set_of_this_processor_runs(tmp_path, name):
    assert list(native.call(linked(tmp_path, name))) == RUNS


@pytest.mark.parametrize("cpu", native.CORES)
def test_arm_code_checks_the_processor(tmp_path, cpu):
    program, older = linked(tmp_path, cpu), list(native.CORES).index(cpu)
    found = [list(native.call(*native.emulator(core), program)) for core in native.CORES.values()]
    assert found == [REFUSES] * older + [RUNS] * (len(found) - older)


@pytest.mark.parametrize(("present", "wanted"), [(0, REFUSES), (1, RUNS)])
def test_arm_code_for_a_mac_asks_its_system(tmp_path, monkeypatch, present, wanted):
    as_for_apple(monkeypatch)
    system = f"""
        #include <string.h>
        int sysctlbyname(const char *name, int *value, size_t *size, void *new, size_t new_size) {{
            if (strcmp(name, "hw.optional.arm.FEAT_I8MM") || *size != sizeof *value || new) return -1;
            *value = {present};
            return 0;
        }}
    """
    assert list(native.call(*native.emulator("max"), linked(tmp_path, "apple-m2", system))) == wanted


@X86
@pytest.mark.parametrize("is_apple", [False, True])
def test_every_half_converts_both_ways_without_f16c(tmp_path, monkeypatch, is_apple):
    if is_apple:
        as_for_apple(monkeypatch)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        # Between them, the two factors give ties, and values that round up and down.
        floats = (halves.astype(np.float32) * np.float32([[1.5], [1.0003]])).ravel()
        wanted = {"wide": halves.astype(np.float32), "narrow": floats.astype(np.float16)}
    graph, feed = ulna.Graph(), {"halves": halves, "floats": floats}
    for (name, x), (result, y) in zip(feed.items(), wanted.items(), strict=True):
        graph.output(graph.add(layers.Cast(y.dtype), graph.input(name, x.shape, x.dtype)), result)
    [(_, found)] = native.run(export(graph, tmp_path, target="x86_64"), [feed])
    for name, y in wanted.items():
        np.testing.assert_array_equal(found[name], y)
