"""Every combination of Lstm's variants, beside LiteRT's reference kernels."""

from dataclasses import replace
from itertools import combinations

import pytest

from tests.importers.tflite.builder import x
from tests.importers.tflite.cases.recurrent import SEQUENCE, integer_lstm, lstm
from tests.importers.tflite.test_operators import check

TRAITS = ("coupled", "peephole", "projection", "normalized")
VARIANTS = [variant for count in range(len(TRAITS) + 1) for variant in combinations(TRAITS, count)]


def case(type, variant, clipped):
    normalized, traits = "normalized" in variant, [trait for trait in variant if trait != "normalized"]
    if type == "int8":
        made = integer_lstm("LSTM", x(2, 5), normalized, traits)
    else:
        [made] = lstm(SEQUENCE, type, x(2, 3, 5), 2, normalized, traits)
    clips = {"cellClip": 0.4 * clipped, "projClip": 0.2 * clipped}
    return replace(made, fields=made.fields | clips)


@pytest.mark.parametrize("clipped", [False, True], ids=["free", "clipped"])
@pytest.mark.parametrize("variant", VARIANTS, ids="-".join)
@pytest.mark.parametrize("type", ["float32", "hybrid", "int8"])
def test_definition(type, variant, clipped):
    check([case(type, variant, clipped)], "reference")


@pytest.mark.parametrize("type", ["float32", "int8"])
def test_each_variant_alone_on_cpu(type):
    check([case(type, variant, clipped=True) for variant in VARIANTS if len(variant) == 1], "cpu")
