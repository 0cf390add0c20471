"""TFLite's schema, as of LiteRT 2.4. The fields that are not read cannot change an answer."""

from ulna.importers.flatbuffer import Schema

# In the order of their codes.
_BUILTINS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6
    RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM
    EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
    TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN
    EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX
    MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV
    SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT
    REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
    REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
    SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU
    REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
    HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE
    READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM
    MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX
    UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT
    STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
    STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM
    STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS
    STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM
    STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT
    STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
    STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER
    STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE
    STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
"""
BUILTINS = _BUILTINS.split()

_TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource
    variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
"""

# By their tags in an operator's two unions of options. Tables with no fields need no row.
_OPTIONS = {
    1: (
        "Conv2D",
        (
            "padding:Padding stride_w:int stride_h:int activation:Activation dilation_w:int=1 "
            "dilation_h:int=1 bias_type:Type"
        ),
    ),
    2: (
        "DepthwiseConv2D",
        (
            "padding:Padding stride_w:int stride_h:int depth_multiplier:int activation:Activation "
            "dilation_w:int=1 dilation_h:int=1"
        ),
    ),
    5: ("Pool2D", "padding:Padding stride_w:int stride_h:int width:int height:int activation:Activation"),
    6: ("SVDF", "rank:int activation:Activation asymmetric_inputs:bool"),
    7: ("RNN", "activation:Activation asymmetric_inputs:bool"),
    8: (
        "FullyConnected",
        ("activation:Activation shuffled_weights:Flag keep_dims:bool asymmetric_inputs:bool bias_type:Type"),
    ),
    9: ("Softmax", "beta:float"),
    10: ("Concatenation", "axis:int activation:Activation"),
    11: ("Add", "activation:Activation power_of_two_scales:bool=1"),
    12: ("L2Norm", "activation:Activation"),
    13: ("LocalResponseNormalization", "radius:int bias:float alpha:float beta:float"),
    14: (
        "LSTM",
        (
            "activation:Activation cell_clip:float projection_clip:float basic_kernel:Flag "
            "asymmetric_inputs:bool"
        ),
    ),
    15: ("ResizeBilinear", "_ _ align_corners:bool half_pixel_centers:bool"),
    17: ("Reshape", "new_shape:[int]"),
    19: ("SpaceToDepth", "block:int"),
    21: ("Mul", "activation:Activation"),
    23: ("Gather", "axis:int batch_dims:int"),
    27: ("Reducer", "keep_dims:bool"),
    28: ("Sub", "activation:Activation power_of_two_scales:bool=1"),
    29: ("Div", "activation:Activation"),
    30: ("Squeeze", "axes:[int]"),
    31: ("SequenceRNN", "time_major:bool activation:Activation asymmetric_inputs:bool"),
    32: (
        "StridedSlice",
        "begin_mask:int end_mask:int ellipsis_mask:int new_axis_mask:int shrink_mask:int offset:bool",
    ),
    35: ("Split", "count:int"),
    37: ("Cast", "from_type:Type to_type:Type"),
    40: ("ArgMax", "output_type:Type"),
    49: ("TransposeConv", "padding:Padding stride_w:int stride_h:int activation:Activation bias_type:Type"),
    50: ("SparseToDense", "validate_indices:bool"),
    55: ("Shape", "output_type:Type"),
    57: ("ArgMin", "output_type:Type"),
    58: ("FakeQuant", "low:float high:float bits:int narrow_range:bool"),
    59: ("Pack", "count:int axis:int"),
    61: ("OneHot", "axis:int"),
    64: ("Unpack", "count:int axis:int"),
    69: (
        "BidirectionalSequenceLSTM",
        (
            "activation:Activation cell_clip:float projection_clip:float merge_outputs:bool "
            "time_major:bool=1 asymmetric_inputs:bool"
        ),
    ),
    70: (
        "BidirectionalSequenceRNN",
        "time_major:bool activation:Activation merge_outputs:bool asymmetric_inputs:bool",
    ),
    71: (
        "UnidirectionalSequenceLSTM",
        (
            "activation:Activation cell_clip:float projection_clip:float time_major:bool "
            "asymmetric_inputs:bool diagonal_recurrence:bool"
        ),
    ),
    74: ("ResizeNearestNeighbor", "align_corners:bool half_pixel_centers:bool"),
    75: ("LeakyRelu", "alpha:float"),
    77: ("MirrorPad", "mode:Mirror"),
    79: ("SplitV", "count:int"),
    80: ("Unique", "index_type:Type=2"),
    87: ("ReverseSequence", "sequence_axis:int batch_axis:int"),
    92: ("If", "then:int otherwise:int"),
    93: ("While", "condition:int body:int"),
    94: ("DepthToSpace", "block:int"),
    101: ("BatchMatMul", "transpose_x:bool transpose_y:bool asymmetric_inputs:bool"),
    102: ("Cumsum", "exclusive:bool reverse:bool"),
    103: ("CallOnce", "subgraph:int"),
    106: (
        "Conv3D",
        (
            "padding:Padding stride_d:int stride_w:int stride_h:int activation:Activation "
            "dilation_d:int=1 dilation_w:int=1 dilation_h:int=1"
        ),
    ),
    111: ("VarHandle", "container:string name:string"),
    114: ("Random", "seed:long stream:long"),
    115: ("Bucketize", "boundaries:[float]"),
    116: ("Gelu", "approximate:bool"),
}
_MORE_OPTIONS = {
    7: ("StablehloScatter", "_ places:[long] dropped:[long] axes:[long] vector_axis:long _ body:int"),
    10: ("StablehloPad", "before:[long] after:[long] gaps:[long]"),
    13: (
        "StablehloReduceWindow",
        "size:[long] stride:[long] input_dilation:[long] dilation:[long] padding:[long] body:int",
    ),
    16: ("StablehloGather", "places:[long] dropped:[long] axes:[long] vector_axis:long window:[long] _"),
    21: ("Composite", "name:string decomposition:int attributes:[ubyte] format:ubyte version:int"),
    23: ("StablehloCase", "branches:[int]"),
}

_STRUCTURE = {
    "Model": "version:uint codes:[Code] subgraphs:[Subgraph] _ buffers:[Buffer] _ metadata:[Entry] "
    "signatures:[Signature] external_files:[ExternalFile] external_buffers:[ExternalBuffer]",
    "Code": "narrow_builtin:byte custom:string version:int=1 builtin:int",
    "Subgraph": "tensors:[Tensor] inputs:[int] outputs:[int] operators:[Operator] name:string _",
    "Buffer": "data:[ubyte] offset:ulong size:ulong",
    "Signature": "inputs:[Alias] outputs:[Alias] key:string _ subgraph:uint",
    "Alias": "name:string tensor:uint",
    "ExternalFile": "name:string",
    "ExternalBuffer": "id:uint file:uint offset:ulong size:ulong packing:string",
    "Operator": "code:uint inputs:[int] outputs:[int] options:Options custom_options:[ubyte] custom_format:Format _ "
    "intermediates:[int] custom_offset:ulong custom_size:ulong more_options:MoreOptions _",
    "Tensor": "shape:[int] type:Type buffer:uint name:string quantization:Quantization is_variable:bool "
    "sparsity:Sparsity shape_signature:[int] _ _ external_buffer:uint",
    "Quantization": "_ _ scales:[float] zero_points:[long] details:Details axis:int",
    "Blockwise": "scales:int zero_points:int block:int block_shape:[int]",
    "Sparsity": "order:[int] blocked_axes:[int] levels:[Level]",
    "Level": "compressed:Flag size:int segments:Indices indices:Indices",
    "IntIndices": "values:[int]",
    "ShortIndices": "values:[ushort]",
    "ByteIndices": "values:[ubyte]",
}

SCHEMA = Schema(
    tables={"Entry": "name:string buffer:uint"}
    | _STRUCTURE
    | dict(_OPTIONS.values())
    | dict(_MORE_OPTIONS.values()),
    # Options are checked with their operator, so that one error lists every layer that cannot run.
    closed=_STRUCTURE,
    enums={
        "Type": _TYPES.split(),
        "Padding": ("same", "valid"),
        "Activation": ("none", "relu", "relu_n1_to_1", "relu6", "tanh", "sign_bit"),
        "Mirror": ("reflect", "symmetric"),
        "Format": ("flexbuffers",),
        "Flag": (False, True),  # An enum that has two members so far.
    },
    unions={
        "Options": {tag: name for tag, (name, _) in _OPTIONS.items()},
        "MoreOptions": {tag: name for tag, (name, _) in _MORE_OPTIONS.items()},
        "Details": {2: "Blockwise"},
        "Indices": {1: "IntIndices", 2: "ShortIndices", 3: "ByteIndices"},
    },
)
