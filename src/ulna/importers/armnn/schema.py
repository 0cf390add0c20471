"""The `.armnn` format as of its last release. It has only ever grown, so this reads those from 19.05 on.

Every field is declared, so that any other can be refused. A few are never read, since they cannot change an answer:
those that repeat what the slots or the views say, those that call a tensor constant, and StridedSlice's layout.
"""

from ulna.importers.flatbuffer import Schema

_SIDES = "pad_left:uint pad_right:uint pad_top:uint pad_bottom:uint"
_SIDES_3D = f"{_SIDES} pad_front:uint pad_back:uint"
_STRIDES = "stride_x:uint stride_y:uint"
_DILATIONS = "dilation_x:uint=1 dilation_y:uint=1"
_CONVOLUTION = f"{_SIDES} {_STRIDES} {_DILATIONS} bias_enabled:bool data_layout:Layout=1"
_POOLING = "output_shape_rounding:Rounding padding_method:PaddingMethod data_layout:Layout"
_BLOCK = "block_size:uint data_layout:Layout"
_ORIGINS = "concat_axis:uint num_views:uint num_dimensions:uint origins:[Numbers]"
_CORNERS = "data_layout:Layout align_corners:bool half_pixel_centers:bool"
_LSTM_FLAGS = "cifg_enabled:bool=1 peephole_enabled:bool projection_enabled:bool layer_norm_enabled:bool"
_LSTM = f"activation_func:uint clipping_thres_cell:float clipping_thres_proj:float {_LSTM_FLAGS}"

DESCRIPTORS = {
    "Activation": "function:ActivationFunction a:float b:float",
    "Addition": "",
    "BatchToSpaceNd": "block_shape:[uint] crops:[uint] data_layout:Layout",
    "BatchNormalization": "eps:float data_layout:Layout",
    "Constant": "",
    "Convolution2d": _CONVOLUTION,
    "DepthwiseConvolution2d": _CONVOLUTION,
    "FullyConnected": "bias_enabled:bool transpose_weight_matrix:bool constant_weights:bool=1",
    "Input": "",
    "Multiplication": "",
    "Output": "",
    "Permute": "dim_mappings:[uint]",
    "Pooling2d": f"pool_type:PoolType {_SIDES} pool_width:uint pool_height:uint {_STRIDES} {_POOLING}",
    "Reshape": "target_shape:[int]",
    "Softmax": "beta:float axis:int=-1",
    "SpaceToBatchNd": "block_shape:[uint] pad_list:[uint] data_layout:Layout",
    "Division": "",
    "Minimum": "",
    "Equal": "",
    "Maximum": "",
    "Normalization": "norm_channel_type:NormChannel norm_method_type:NormMethod norm_size:uint "
    "alpha:float beta:float k:float data_layout:Layout=1",
    "Pad": "pad_list:[uint] pad_value:float padding_mode:PaddingMode",
    "Rsqrt": "",
    "Floor": "",
    "Greater": "",
    "ResizeBilinear": f"target_width:uint target_height:uint {_CORNERS}",
    "Subtraction": "",
    "StridedSlice": "begin:[int] end:[int] stride:[int] begin_mask:int end_mask:int shrink_axis_mask:int "
    "ellipsis_mask:int new_axis_mask:int data_layout:Layout",
    "Gather": "axis:int",
    "Mean": "axis:[int] keep_dims:bool",
    "Merger": _ORIGINS,
    "L2Normalization": "data_layout:Layout=1 eps:float=1e-12",
    "Splitter": "views:Concat sizes:[Numbers] has_axis:bool axis:int",
    "DetectionPostProcess": "max_detections:uint max_classes_per_detection:uint detections_per_class:uint "
    "nms_score_threshold:float nms_iou_threshold:float num_classes:uint use_regular_nms:bool "
    "scale_x:float scale_y:float scale_w:float scale_h:float",
    "Lstm": _LSTM,
    "QuantizedLstm": "",
    "Quantize": "",
    "Dequantize": "",
    "Merge": "",
    "Switch": "",
    "Concat": _ORIGINS,
    "SpaceToDepth": _BLOCK,
    "Prelu": "",
    "TransposeConvolution2d": f"{_SIDES} {_STRIDES} bias_enabled:bool data_layout:Layout=1",
    "Resize": f"target_height:uint target_width:uint method:ResizeMethod {_CORNERS}",
    "Stack": "axis:int num_inputs:uint input_shape:[uint]",
    "Abs": "",
    "ArgMinMax": "function:ArgMinMaxFunction axis:int",
    "Slice": "begin:[uint] size:[int]",
    "DepthToSpace": _BLOCK,
    "InstanceNormalization": "gamma:float beta:float eps:float data_layout:Layout",
    "LogSoftmax": "beta:float=1 axis:int=-1",
    "Comparison": "operation:ComparisonOperation",
    "StandIn": "num_inputs:uint num_outputs:uint",
    "ElementwiseUnary": "operation:UnaryOperation",
    "Transpose": "dim_mappings:[uint]",
    "QLstm": f"{_LSTM_FLAGS} cell_clip:float projection_clip:float input_intermediate_scale:float "
    "forget_intermediate_scale:float cell_intermediate_scale:float output_intermediate_scale:float "
    "hidden_state_zero_point:int hidden_state_scale:float",
    "Fill": "value:float",
    "Rank": "",
    "LogicalBinary": "operation:LogicalOperation",
    "Reduce": "keep_dims:bool axis:[int] reduce_operation:ReduceOperation",
    "Cast": "",
    "Shape": "",
    "UnidirectionalSequenceLstm": f"{_LSTM} time_major:bool",
    "ChannelShuffle": "axis:int num_groups:uint",
    "Convolution3d": f"{_SIDES_3D} {_STRIDES} stride_z:uint {_DILATIONS} dilation_z:uint=1 "
    "bias_enabled:bool data_layout:Layout=2",
    "Pooling3d": f"pool_type:PoolType {_SIDES_3D} pool_width:uint pool_height:uint pool_depth:uint "
    f"{_STRIDES} stride_z:uint {_POOLING}",
    "GatherNd": "",
    "BatchMatMul": "transpose_x:bool transpose_y:bool adjoint_x:bool adjoint_y:bool "
    "data_layout_x:Layout=1 data_layout_y:Layout=1",
    "ElementwiseBinary": "operation:BinaryOperation",
    "ReverseV2": "",
    "Tile": "multiples:[uint]",
    "ScatterNd": "function:ScatterFunction input_enabled:bool=1 axis:int axis_enabled:bool",
}
"""The fields of each kind of layer's descriptor, if it has one. The kinds are in the order of their tags."""

MEMBERS = {
    "BatchNormalization": ["mean", "variance", "beta", "gamma"],
    "Constant": ["input"],
    "DetectionPostProcess": ["anchors"],
    **{
        kind: ["weights", "biases"]
        for kind in ("Convolution2d", "DepthwiseConvolution2d", "FullyConnected", "TransposeConvolution2d")
    },
}
"""The constants that follow a layer's descriptor."""


def _each(pattern: str, gates: str) -> list[str]:
    return [pattern.format(gate) for gate in gates.split()]


_ALL, _UNCOUPLED = "input forget cell output", "forget cell output"
_BIASES = ["forget_gate_bias", "cell_bias", "output_gate_bias"]
_REQUIRED = [
    *_each("input_to_{}_weights", _UNCOUPLED),
    *_each("recurrent_to_{}_weights", _UNCOUPLED),
    *_BIASES,
]
_INPUT_GATE = _each("{}_to_input_weights", "input recurrent")
_PROJECTION = ["projection_weights", "projection_bias"]
_PEEPHOLES = _each("cell_to_{}_weights", "input forget output")
_NORMS = _each("{}_layer_norm_weights", _ALL)
_FLOAT = [*_REQUIRED, *_INPUT_GATE, _PEEPHOLES[0], "input_gate_bias", *_PROJECTION, *_PEEPHOLES[1:], *_NORMS]

PARAMETERS = {
    "Lstm": _FLOAT,
    "UnidirectionalSequenceLstm": _FLOAT,
    "QLstm": [*_REQUIRED, *_INPUT_GATE, "input_gate_bias", *_PROJECTION, *_PEEPHOLES, *_NORMS],
    "QuantizedLstm": [
        *_each("input_to_{}_weights", _ALL),
        *_each("recurrent_to_{}_weights", _ALL),
        "input_gate_bias",
        *_BIASES,
    ],
}
"""The constants that a recurrent layer has in a table of their own."""


def _constants(names: list[str]) -> str:
    return " ".join(f"{name}:Constants" for name in names)


def _layer(kind: str) -> str:
    base = "bound:Bound" if kind in ("Input", "Output") else "base:Base"
    options = f"options:{kind}" if DESCRIPTORS[kind] else ""
    constants = f"parameters:{kind}Parameters" if kind in PARAMETERS else _constants(MEMBERS.get(kind, []))
    return f"{base} {options} {constants}"


_ENUMERATIONS = {
    "ActivationFunction": "Sigmoid TanH Linear ReLu BoundedReLu SoftReLu LeakyReLu Abs Sqrt Square Elu "
    "HardSwish Gelu",
    "ArgMinMaxFunction": "Min Max",
    "BinaryOperation": "Add Div Maximum Minimum Mul Sub SqDiff Power FloorDiv",
    "ComparisonOperation": "Equal Greater GreaterOrEqual Less LessOrEqual NotEqual",
    "DataType": "Float16 Float32 QAsymmU8 Signed32 Boolean QSymmS16 QAsymmU8 QSymmS16 QAsymmS8 QSymmS8 Signed64",
    "Layout": "NHWC NCHW NDHWC NCDHW",
    "LogicalOperation": "LogicalAnd LogicalOr",
    "NormChannel": "Across Within",
    "NormMethod": "LocalBrightness LocalContrast",
    "PaddingMethod": "IgnoreValue Exclude",
    "PaddingMode": "Constant Reflect Symmetric",
    "PoolType": "Max Average L2",
    "ReduceOperation": "Sum Max Mean Min Prod",
    "ResizeMethod": "NearestNeighbor Bilinear",
    "Rounding": "Floor Ceiling",
    "ScatterFunction": "Update Add Sub Max Min Mul",
    "UnaryOperation": "Abs Rsqrt Sqrt Exp Neg LogicalNot Log Sin Ceil",
}

_TABLES = {
    "Network": "layers:[AnyLayer] inputs:[int] outputs:[int] versions:Versions",
    "Versions": "bindings:uint weights_layout:uint constants_as_inputs:uint",
    "AnyLayer": "layer:Layer",
    "Base": "index:uint name:string layer_type:uint inputs:[InputSlot] outputs:[OutputSlot]",
    "Bound": "base:Base binding:int",
    # A connection is a struct of two uints, the layer's index and the slot's, which reads as one number.
    "InputSlot": "index:uint connection:ulong=-1 overridden:bool info:Info",
    "OutputSlot": "index:uint info:Info",
    "Info": "sizes:[uint] type:DataType scale:float=1 offset:int scales:[float] axis:uint "
    "dimensionality:uint=1 specified:[bool] is_constant:bool",
    "Constants": "info:Info contents:Contents",
    **{f"{element}s": f"data:[{element}]" for element in ("byte", "short", "int", "long")},
    "Numbers": "data:[uint]",
    **DESCRIPTORS,
    **{f"{kind}Layer": _layer(kind) for kind in DESCRIPTORS},
    **{f"{kind}Parameters": _constants(names) for kind, names in PARAMETERS.items()},
}

SCHEMA = Schema(
    tables=_TABLES,
    enums={name: members.split() for name, members in _ENUMERATIONS.items()},
    unions={
        "Layer": {tag: f"{kind}Layer" for tag, kind in enumerate(DESCRIPTORS, 1)},
        # 20.08 stores the bytes of a QAsymmS8 tensor, but tags them as absent.
        "Contents": dict(enumerate(["bytes", "bytes", "shorts", "ints", "longs"])),
    },
    closed=_TABLES.keys(),
)
