"""Models of one node, for each operator in the opsets between which it changed."""

from tests.importers.onnx.cases import arithmetic, images, movement, nonstandard, sequences

CASES = [case for family in (arithmetic, movement, images, sequences, nonstandard) for case in family.CASES]
