"""`INetwork`: a network that is built layer by layer, or that a parser has read."""

from ulna.armnn import descriptors as d
from ulna.armnn.builder import Builder, Name, Weights
from ulna.armnn.conventions import instance
from ulna.armnn.lstm import LstmDescriptor, LstmInputParams, QLstmDescriptor, QuantizedLstmInputParams
from ulna.armnn.slots import IConnectableLayer as Layer
from ulna.armnn.tensors import ConstTensor
from ulna.armnn.views import ConcatDescriptor, SplitterDescriptor


class INetwork(Builder):
    """A network under construction. Each method copies its arguments, and `Optimize` checks the result."""

    def AddInputLayer(self, id: int, name: Name = None) -> Layer:
        return self._add_port("Input", id, name)

    def AddOutputLayer(self, id: int, name: Name = None) -> Layer:
        return self._add_port("Output", id, name)

    def AddConstantLayer(self, input: ConstTensor, name: Name = None) -> Layer:
        return self._add("Constant", name, inputs=0, input=input)

    # Layers with weights. Where those are left out, they and the bias are the second and third inputs.

    def AddConvolution2dLayer(
        self,
        convolution2dDescriptor: d.Convolution2dDescriptor,
        weights: Weights = None,
        biases: ConstTensor | None = None,
        name: Name = None,
    ) -> Layer:
        return self._add_product("Convolution2d", convolution2dDescriptor, weights, biases, name)

    def AddConvolution3dLayer(
        self, convolution3dDescriptor: d.Convolution3dDescriptor, name: Name = None
    ) -> Layer:
        return self._add_product("Convolution3d", convolution3dDescriptor, None, None, name)

    def AddDepthwiseConvolution2dLayer(
        self,
        convolution2dDescriptor: d.DepthwiseConvolution2dDescriptor,
        weights: Weights = None,
        biases: ConstTensor | None = None,
        name: Name = None,
    ) -> Layer:
        return self._add_product("DepthwiseConvolution2d", convolution2dDescriptor, weights, biases, name)

    def AddFullyConnectedLayer(
        self,
        fullyConnectedDescriptor: d.FullyConnectedDescriptor,
        weights: Weights = None,
        biases: ConstTensor | None = None,
        name: Name = None,
    ) -> Layer:
        return self._add_product("FullyConnected", fullyConnectedDescriptor, weights, biases, name)

    def AddTransposeConvolution2dLayer(
        self,
        descriptor: d.TransposeConvolution2dDescriptor,
        weights: ConstTensor,
        biases: ConstTensor | None = None,
        name: Name = None,
    ) -> Layer:
        return self._add_product("TransposeConvolution2d", descriptor, weights, biases, name)

    def AddBatchNormalizationLayer(
        self,
        desc: d.BatchNormalizationDescriptor,
        mean: ConstTensor,
        variance: ConstTensor,
        beta: ConstTensor,
        gamma: ConstTensor,
        name: Name = None,
    ) -> Layer:
        return self._add(
            "BatchNormalization", name, desc, mean=mean, variance=variance, beta=beta, gamma=gamma
        )

    def AddDetectionPostProcessLayer(
        self, descriptor: d.DetectionPostProcessDescriptor, anchors: ConstTensor, name: Name = None
    ) -> Layer:
        """From box encodings and scores to boxes, classes, scores and their count."""
        return self._add("DetectionPostProcess", name, descriptor, inputs=2, outputs=4, anchors=anchors)

    def AddLstmLayer(self, descriptor: LstmDescriptor, params: LstmInputParams, name: Name = None) -> Layer:
        """From the input, output state and cell state to scratch space, both states and the output."""
        tensors = instance(params, "params", LstmInputParams)._tensors()
        return self._add("Lstm", name, descriptor, 3, 4, **tensors)

    def AddQLstmLayer(self, descriptor: QLstmDescriptor, params: LstmInputParams, name: Name = None) -> Layer:
        """From the input, output state and cell state to both states and the output."""
        tensors = instance(params, "params", LstmInputParams)._tensors()
        return self._add("QLstm", name, descriptor, 3, 3, **tensors)

    def AddQuantizedLstmLayer(self, params: QuantizedLstmInputParams, name: Name = None) -> Layer:
        """From the input, cell state and output state to the cell state and the output."""
        tensors = instance(params, "params", QuantizedLstmInputParams)._tensors()
        return self._add("QuantizedLstm", name, None, 3, 2, **tensors)

    def AddUnidirectionalSequenceLstmLayer(
        self, descriptor: LstmDescriptor, params: LstmInputParams, name: Name = None
    ) -> Layer:
        """From a sequence, the output state and the cell state to both states and a sequence."""
        tensors = instance(params, "params", LstmInputParams)._tensors()
        return self._add("UnidirectionalSequenceLstm", name, descriptor, 3, 3, **tensors)

    # Layers whose descriptor says how many slots they have.

    def AddConcatLayer(self, concatDescriptor: ConcatDescriptor, name: Name = None) -> Layer:
        views = instance(concatDescriptor, "the descriptor", ConcatDescriptor).GetNumViews()
        return self._add("Concat", name, concatDescriptor, inputs=views)

    def AddSplitterLayer(self, splitterDescriptor: SplitterDescriptor, name: Name = None) -> Layer:
        views = instance(splitterDescriptor, "the descriptor", SplitterDescriptor).GetNumViews()
        return self._add("Splitter", name, splitterDescriptor, outputs=views)

    def AddStackLayer(self, descriptor: d.StackDescriptor, name: Name = None) -> Layer:
        inputs = instance(descriptor, "the descriptor", d.StackDescriptor).m_NumInputs
        return self._add("Stack", name, descriptor, inputs)

    def AddStandInLayer(self, descriptor: d.StandInDescriptor, name: Name = None) -> Layer:
        inputs = instance(descriptor, "the descriptor", d.StandInDescriptor).m_NumInputs
        return self._add("StandIn", name, descriptor, inputs, descriptor.m_NumOutputs)

    # The rest.

    def AddGatherLayer(self, descriptor: d.GatherDescriptor | Name = None, name: Name = None) -> Layer:
        """Before 20.08 it took only a name."""
        if descriptor is None or isinstance(descriptor, str):
            return self._add("Gather", descriptor or name, d.GatherDescriptor(), inputs=2)
        return self._add("Gather", name, descriptor, inputs=2)

    def AddActivationLayer(self, activationDescriptor: d.ActivationDescriptor, name: Name = None) -> Layer:
        return self._add("Activation", name, activationDescriptor)

    def AddAdditionLayer(self, name: Name = None) -> Layer:
        return self._add("Addition", name, inputs=2)

    def AddArgMinMaxLayer(self, desc: d.ArgMinMaxDescriptor, name: Name = None) -> Layer:
        return self._add("ArgMinMax", name, desc)

    def AddBatchMatMulLayer(self, descriptor: d.BatchMatMulDescriptor, name: Name = None) -> Layer:
        return self._add("BatchMatMul", name, descriptor, inputs=2)

    def AddBatchToSpaceNdLayer(
        self, batchToSpaceNdDescriptor: d.BatchToSpaceNdDescriptor, name: Name = None
    ) -> Layer:
        return self._add("BatchToSpaceNd", name, batchToSpaceNdDescriptor)

    def AddBroadcastToLayer(self, descriptor: d.BroadcastToDescriptor, name: Name = None) -> Layer:
        return self._add("BroadcastTo", name, descriptor)

    def AddCastLayer(self, name: Name = None) -> Layer:
        return self._add("Cast", name)

    def AddChannelShuffleLayer(
        self, channelShuffleDescriptor: d.ChannelShuffleDescriptor, name: Name = None
    ) -> Layer:
        return self._add("ChannelShuffle", name, channelShuffleDescriptor)

    def AddComparisonLayer(self, comparisonDescriptor: d.ComparisonDescriptor, name: Name = None) -> Layer:
        return self._add("Comparison", name, comparisonDescriptor, inputs=2)

    def AddDepthToSpaceLayer(
        self, depthToSpaceDescriptor: d.DepthToSpaceDescriptor, name: Name = None
    ) -> Layer:
        return self._add("DepthToSpace", name, depthToSpaceDescriptor)

    def AddDequantizeLayer(self, name: Name = None) -> Layer:
        return self._add("Dequantize", name)

    def AddDivisionLayer(self, name: Name = None) -> Layer:
        return self._add("Division", name, inputs=2)

    def AddElementwiseBinaryLayer(
        self, elementwiseBinaryDescriptor: d.ElementwiseBinaryDescriptor, name: Name = None
    ) -> Layer:
        return self._add("ElementwiseBinary", name, elementwiseBinaryDescriptor, inputs=2)

    def AddElementwiseUnaryLayer(
        self, elementwiseUnaryDescriptor: d.ElementwiseUnaryDescriptor, name: Name = None
    ) -> Layer:
        return self._add("ElementwiseUnary", name, elementwiseUnaryDescriptor)

    def AddFillLayer(self, fillDescriptor: d.FillDescriptor, name: Name = None) -> Layer:
        return self._add("Fill", name, fillDescriptor)

    def AddFloorLayer(self, name: Name = None) -> Layer:
        return self._add("Floor", name)

    def AddGatherNdLayer(self, name: Name = None) -> Layer:
        return self._add("GatherNd", name, inputs=2)

    def AddInstanceNormalizationLayer(
        self, desc: d.InstanceNormalizationDescriptor, name: Name = None
    ) -> Layer:
        return self._add("InstanceNormalization", name, desc)

    def AddL2NormalizationLayer(self, desc: d.L2NormalizationDescriptor, name: Name = None) -> Layer:
        return self._add("L2Normalization", name, desc)

    def AddLogicalBinaryLayer(
        self, logicalBinaryDescriptor: d.LogicalBinaryDescriptor, name: Name = None
    ) -> Layer:
        return self._add("LogicalBinary", name, logicalBinaryDescriptor, inputs=2)

    def AddLogSoftmaxLayer(self, logSoftmaxDescriptor: d.SoftmaxDescriptor, name: Name = None) -> Layer:
        return self._add("LogSoftmax", name, logSoftmaxDescriptor)

    def AddMaximumLayer(self, name: Name = None) -> Layer:
        return self._add("Maximum", name, inputs=2)

    def AddMeanLayer(self, meanDescriptor: d.MeanDescriptor, name: Name = None) -> Layer:
        return self._add("Mean", name, meanDescriptor)

    def AddMergeLayer(self, name: Name = None) -> Layer:
        return self._add("Merge", name, inputs=2)

    def AddMinimumLayer(self, name: Name = None) -> Layer:
        return self._add("Minimum", name, inputs=2)

    def AddMultiplicationLayer(self, name: Name = None) -> Layer:
        return self._add("Multiplication", name, inputs=2)

    def AddNormalizationLayer(
        self, normalizationDescriptor: d.NormalizationDescriptor, name: Name = None
    ) -> Layer:
        return self._add("Normalization", name, normalizationDescriptor)

    def AddPadLayer(self, padDescriptor: d.PadDescriptor, name: Name = None) -> Layer:
        return self._add("Pad", name, padDescriptor)

    def AddPermuteLayer(self, permuteDescriptor: d.PermuteDescriptor, name: Name = None) -> Layer:
        return self._add("Permute", name, permuteDescriptor)

    def AddPooling2dLayer(self, pooling2dDescriptor: d.Pooling2dDescriptor, name: Name = None) -> Layer:
        return self._add("Pooling2d", name, pooling2dDescriptor)

    def AddPooling3dLayer(self, pooling3dDescriptor: d.Pooling3dDescriptor, name: Name = None) -> Layer:
        return self._add("Pooling3d", name, pooling3dDescriptor)

    def AddPreluLayer(self, name: Name = None) -> Layer:
        return self._add("Prelu", name, inputs=2)

    def AddQuantizeLayer(self, name: Name = None) -> Layer:
        return self._add("Quantize", name)

    def AddRankLayer(self, name: Name = None) -> Layer:
        return self._add("Rank", name)

    def AddReduceLayer(self, reduceDescriptor: d.ReduceDescriptor, name: Name = None) -> Layer:
        return self._add("Reduce", name, reduceDescriptor)

    def AddReshapeLayer(self, reshapeDescriptor: d.ReshapeDescriptor, name: Name = None) -> Layer:
        return self._add("Reshape", name, reshapeDescriptor)

    def AddResizeLayer(self, resizeDescriptor: d.ResizeDescriptor, name: Name = None) -> Layer:
        return self._add("Resize", name, resizeDescriptor)

    def AddReverseV2Layer(self, name: Name = None) -> Layer:
        return self._add("ReverseV2", name, inputs=2)

    def AddScatterNdLayer(self, descriptor: d.ScatterNdDescriptor, name: Name = None) -> Layer:
        return self._add("ScatterNd", name, descriptor, inputs=3)

    def AddShapeLayer(self, name: Name = None) -> Layer:
        return self._add("Shape", name)

    def AddSliceLayer(self, sliceDescriptor: d.SliceDescriptor, name: Name = None) -> Layer:
        return self._add("Slice", name, sliceDescriptor)

    def AddSoftmaxLayer(self, softmaxDescriptor: d.SoftmaxDescriptor, name: Name = None) -> Layer:
        return self._add("Softmax", name, softmaxDescriptor)

    def AddSpaceToBatchNdLayer(
        self, spaceToBatchNdDescriptor: d.SpaceToBatchNdDescriptor, name: Name = None
    ) -> Layer:
        return self._add("SpaceToBatchNd", name, spaceToBatchNdDescriptor)

    def AddSpaceToDepthLayer(
        self, spaceToDepthDescriptor: d.SpaceToDepthDescriptor, name: Name = None
    ) -> Layer:
        return self._add("SpaceToDepth", name, spaceToDepthDescriptor)

    def AddStridedSliceLayer(
        self, stridedSliceDescriptor: d.StridedSliceDescriptor, name: Name = None
    ) -> Layer:
        return self._add("StridedSlice", name, stridedSliceDescriptor)

    def AddSubtractionLayer(self, name: Name = None) -> Layer:
        return self._add("Subtraction", name, inputs=2)

    def AddSwitchLayer(self, name: Name = None) -> Layer:
        return self._add("Switch", name, inputs=2, outputs=2)

    def AddTileLayer(self, descriptor: d.TileDescriptor, name: Name = None) -> Layer:
        return self._add("Tile", name, descriptor)

    def AddTransposeLayer(self, transposeDescriptor: d.TransposeDescriptor, name: Name = None) -> Layer:
        return self._add("Transpose", name, transposeDescriptor)
