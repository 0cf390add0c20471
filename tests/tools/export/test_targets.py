"""Code for other processors. AArch64 runs under QEMU, as a core that has no more than it was exported for."""

import numpy as np
import pytest

import ulna
from tests.backends.cpu import kernel_cases
from tests.layers.batch import Batch
from tests.layers.case import bias, cases, indices, weights, x
from tests.layers.cases import FAMILIES, ROUNDED
from tests.layers.cases.product import filtered
from tests.tools.export import matrix, native
from ulna.layers import Cast, Convolution, FullyConnected
from ulna.tools.export import export
from ulna.tools.files.inputs import read_input
from ulna.tools.files.preprocessing import Preprocessing

DOTS = [
    # An odd number of rows, of words and of vectors, which smmla takes in twos.
    *cases("odd", FullyConnected(), x(11, 27), weights(19, 27, axis=0), bias(19), types=("int8",)),
    *(case for case in kernel_cases.EXTREMES if case.type == "uint8" and "winograd" not in case.name),
    *filtered("depthwise-narrow", Convolution(1, "same", groups=3), (1, 4, 5, 3), 3, 3, 3, types=("uint8",)),
    *filtered("depthwise", Convolution(1, "same", groups=20), (1, 4, 11, 20), 20, 3, 3, types=("int8",)),
]


def in_turn(every, turn, turns):
    """One of so many shares of the layers' variants, each in one of its types. `matrix` runs all the rest."""
    variants = {}
    for case in every:
        variants.setdefault(case.name, []).append(case)
    return [
        own[number // turns % len(own)]
        for number, own in enumerate(variants.values())
        if number % turns == turn
    ]


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "product"])
def test_layers_on_armv8(family):
    """Their kernels are the same for every Arm instruction set."""
    assert matrix.faults(in_turn(FAMILIES[family], 0, 1), "cortex-a53") == {}


@pytest.mark.parametrize("cpu", native.CORES)
def test_products_on_arm(cpu):
    """The cores share out the variants. The newer two differ from Armv8.0 only in 8 bits."""
    products = FAMILIES["product"] + kernel_cases.CASES
    bytes_only = [case for case in products if case.type in ("int8", "uint8")]
    chosen = (
        in_turn(products, 0, 2)
        if cpu == "cortex-a53"
        else in_turn(bytes_only, 1 + 2 * (cpu == "cortex-a76"), 4)
    )
    assert matrix.faults(chosen + [case for case in DOTS if case not in chosen], cpu) == {}


def test_fixed_point_rounding_on_arm():
    """LLVM aborts on a store of three bytes that come from 64 bits, if it sees them as one vector."""
    three = filtered("three-columns", Convolution(), (1, 2, 2, 8), 3, 1, 1, types=("int8",))
    three += cases("three-bytes", Cast(np.int8), indices(3, high=99, type="int64"), types=("int64",))
    assert matrix.faults(ROUNDED[:1] + three, "cortex-a76", "fixed_point") == {}


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("cortex-a53", "smlal"),
        ("cortex-a76", "sdot"),
        ("neoverse-v1", "smmla"),
        ("alderlake", "{vex} vpdpbusd %ymm"),
        ("skylake-avx512", "vpmaddwd %zmm"),
        ("znver4", "vpdpbusd %zmm"),
    ],
)
def test_each_instruction_set_compiles_here_and_uses_its_multiply(tmp_path, cpu, instruction):
    exported = export(Batch.of([DOTS[0], DOTS[-1], FAMILIES["product"][0]]).graph, tmp_path, cpu=cpu)
    listing = native.call(native.tool(f"{exported.target}-linux-gnu-objdump"), "-d", exported.object)
    assert instruction in " ".join(listing.decode().split())


def real_run(shared, folder, model, cpu):
    """The outputs under QEMU, and those of the cpu backend here."""
    path = shared / "models" / model
    exported = export(path, folder, target="aarch64", cpu=cpu)
    photograph, scaling = shared / "inputs/grace_hopper.jpg", Preprocessing(pixels="-1..1")
    feed = {info.name: read_input(photograph, info, scaling) for info in exported.inputs}
    [(_, outputs)] = native.run(exported, [feed], native.CORES[cpu])
    with ulna.load(path, backends=["cpu"]) as network:
        return *outputs.values(), *network.run(feed).values()


@pytest.mark.parametrize("cpu", native.CORES)
def test_an_8_bit_model_gives_the_same_bytes_on_arm(shared, tmp_path, cpu):
    there, here = real_run(shared, tmp_path, "mobilenet_v2_224_int8.tflite", cpu)
    assert len(np.unique(here)) > 3
    np.testing.assert_array_equal(there, here)


def test_a_float_model_agrees_on_arm(shared, tmp_path):
    there, here = real_run(shared, tmp_path, "mobilenet_v1_025_224_f32.tflite", "cortex-a53")
    np.testing.assert_allclose(there, here, rtol=1e-4, atol=1e-7)
