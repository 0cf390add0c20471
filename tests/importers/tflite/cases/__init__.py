"""One or more small cases for each operator, a file to a family."""

from dataclasses import replace

from tests.importers.tflite.cases.elementwise import ELEMENTWISE
from tests.importers.tflite.cases.movement import DATA_DEPENDENT, INDEXING, SHAPES
from tests.importers.tflite.cases.products import LINEAR
from tests.importers.tflite.cases.recurrent import RECURRENT
from tests.importers.tflite.cases.reductions import REDUCTIONS
from tests.importers.tflite.cases.special import RANDOM, SPECIAL, STABLEHLO

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "linear": LINEAR,
    "reductions": REDUCTIONS,
    "shapes": SHAPES,
    "indexing": INDEXING,
    "data_dependent": DATA_DEPENDENT,
    "recurrent": RECURRENT,
    "special": SPECIAL,
    "random": RANDOM,
    "stablehlo": STABLEHLO,
}

_COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
_STABLEHLO = "STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM"
_MOVES = """
    BATCH_TO_SPACE_ND BROADCAST_TO CAST DILATE DYNAMIC_UPDATE_SLICE EXPAND_DIMS FILL MIRROR_PAD RESHAPE SELECT
    SELECT_V2 SLICE SPACE_TO_BATCH_ND SQUEEZE STABLEHLO_GATHER STABLEHLO_PAD STRIDED_SLICE TILE TRANSPOSE
"""
# The other types that LiteRT has kernels for. An operator's first case stands for it in each of them.
_RARER_TYPES = {
    "float16": f"""
        {_MOVES} {_COMPARISONS} {_STABLEHLO} ADD ATAN2 CONCATENATION COS FLOOR GATHER GATHER_ND GELU LOGISTIC
        MAXIMUM MINIMUM MUL NEG PAD PADV2 RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND SIN SOFTMAX TANH UNPACK
    """,
    "float64": f"{_MOVES} {_STABLEHLO} ATAN2 BUCKETIZE SIGN",
    "uint16": f"{_MOVES} {_STABLEHLO} BITWISE_XOR RIGHT_SHIFT STABLEHLO_AND",
    "uint32": f"{_MOVES} {_STABLEHLO} CONCATENATION PACK RIGHT_SHIFT STABLEHLO_AND WHERE",
    "int64": f"{_STABLEHLO} BITCAST STABLEHLO_AND WHERE",
    "float32": "UNIQUE WHERE",
    "int16": f"{_COMPARISONS} DIV DYNAMIC_UPDATE_SLICE MATRIX_DIAG MATRIX_SET_DIAG REDUCE_PROD UNIQUE",
    "int8": "CAST MATRIX_DIAG ONE_HOT SCATTER_ND SPARSE_TO_DENSE WHERE",
    "uint8": """
        CAST DYNAMIC_UPDATE_SLICE FILL MATRIX_DIAG MATRIX_SET_DIAG ONE_HOT SCATTER_ND
        SPARSE_TO_DENSE UNIQUE WHERE
    """,
    "bool": f"{_STABLEHLO} ARG_MIN DILATE MIRROR_PAD NOT_EQUAL PAD PADV2 REDUCE_MAX REDUCE_MIN STABLEHLO_PAD",
    "plain_uint8": f"{_STABLEHLO} BITWISE_XOR STABLEHLO_AND",
    "plain_int8": f"{_STABLEHLO} BITWISE_XOR FLOOR_DIV FLOOR_MOD NEG RIGHT_SHIFT STABLEHLO_AND STABLEHLO_SHIFT_LEFT",
    "plain_int16": f"{_STABLEHLO} BITWISE_XOR FLOOR_DIV FLOOR_MOD NEG RIGHT_SHIFT STABLEHLO_SHIFT_LEFT",
}
COMMON = [case for family in FAMILIES.values() for case in family]
_FIRST = {case.kind: case for case in reversed(COMMON)}
RARER = [replace(_FIRST[kind], type=type) for type, kinds in _RARER_TYPES.items() for kind in kinds.split()]
