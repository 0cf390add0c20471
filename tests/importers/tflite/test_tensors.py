"""The ways in which a file can store a constant."""

import os

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from tests.importers.tflite.builder import Model, Tensor, constant, fed, fixed, out, state, x
from tests.importers.tflite.comparison import assert_as_litert, run
from tests.layers.batch import largest_constant

DENSE = np.float32([[0, 1, 0, 0, 0, 0], [2, 0, 0, 0, 0, 3], [0, 0, 0, 0, 0, 0], [0, 0, 4, 5, 0, 0]])


def stored_as(model, tensor, data, **fields):
    index = model.main.tensor(tensor)
    table = model.main.table.tensors[index]
    vars(table).update(fields, buffer=len(model.table.buffers))
    model.table.buffers.append(schema.BufferT(np.frombuffer(np.asarray(data).tobytes(), np.uint8)))
    return index


def constant_of(model, index):
    model.main.gives(index)
    [[value]] = (outputs.values() for outputs in run(bytes(model), [{}]))
    return value


def sparse(block, tag, vector):
    """Rows of blocks, of which only those that are not all zero are kept."""
    blocks = DENSE.reshape(4 // block[0], block[0], 6 // block[1], block[1]).swapaxes(1, 2)
    kept = blocks.any((2, 3))
    segments, indices = (
        vector(np.append(0, kept.sum(1).cumsum()).tolist()),
        vector(kept.nonzero()[1].tolist()),
    )
    levels = [schema.DimensionMetadataT(0, size) for size in (len(blocks), 0, *block)]
    levels[1] = schema.DimensionMetadataT(1, 0, tag, segments, tag, indices)
    return blocks[kept], schema.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)


@pytest.mark.parametrize(
    ("block", "tag", "vector"),
    [((1, 1), 1, schema.Int32VectorT), ((2, 3), 2, schema.Uint16VectorT), ((1, 2), 3, schema.Uint8VectorT)],
)
def test_sparse(block, tag, vector):
    model, (values, layout) = Model(), sparse(block, tag, vector)
    dense = model.main.add("DENSIFY", [stored_as(model, constant(4, 6), values, sparsity=layout)])
    np.testing.assert_array_equal(constant_of(model, model.main.add("NEG", [dense])), -DENSE)
    assert_as_litert(model)


def test_a_sparse_index_outside_is_refused():
    model, (values, layout) = Model(), sparse((1, 1), 1, schema.Int32VectorT)
    layout.dimMetadata[1].arrayIndices.values[0] = 6
    with pytest.raises(ulna.ModelError, match="sparse layout"):
        constant_of(model, stored_as(model, constant(4, 6), values, sparsity=layout))


@pytest.mark.parametrize(
    ("type", "wanted"), [("INT4", [1, -2, 7]), ("UINT4", [1, 14, 7]), ("INT2", [1, 0, -2, -1, -1])]
)
def test_packed_integers(type, wanted):
    model, tensor = Model(), constant(len(wanted))
    index = stored_as(model, tensor, np.uint8([0xE1, 0x07]), type=getattr(schema.TensorType, type))
    assert constant_of(model, index).tolist() == wanted


def test_four_bit_weights():
    model, tensor = Model(), constant(3, 6, type="int8", quantization=([0.05], [0], 0))
    weights = stored_as(model, tensor, model.rng.integers(0, 256, 9, np.uint8), type=schema.TensorType.INT4)
    model.main.gives(
        model.main.add(
            "FULLY_CONNECTED", [x(2, 6, type="int8"), weights, None], [out("int8")], "FullyConnected"
        )
    )
    assert_as_litert(model, rounding="fixed_point")


@pytest.mark.parametrize("type", ["int8", "int16"])
def test_a_scale_for_each_block(type):
    model = Model()
    scales = model.main.tensor(fixed([[1, 2], [0.5, 4]], "float16"))
    blocks = schema.QuantizationParametersT(
        detailsType=2, details=schema.BlockwiseQuantizationT(scales, -1, 2)
    )
    index = stored_as(model, constant(2, 4, type=type), np.arange(8, dtype=type), quantization=blocks)
    assert constant_of(model, index).tolist() == [[0, 1, 4, 6], [2, 2.5, 24, 28]]


def in_blocks(model, codes, scales, zeros, shape):
    zero_points = -1 if zeros is None else model.main.tensor(fixed(zeros))
    details = schema.BlockwiseQuantizationT(
        model.main.tensor(fixed(scales, "float16")), zero_points, 32, shape
    )
    blocks = schema.QuantizationParametersT(detailsType=2, details=details)
    return stored_as(model, constant(*codes.shape, type="int8"), np.int8(codes), quantization=blocks)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("has_other_reader", [False, True])
def test_weights_stay_bytes_through_a_dequantize(has_other_reader, backend):
    model, scales = Model(), (np.linspace(0.01, 0.02, 6), [0] * 6, 0)
    filters, matrix = (
        model.main.add("DEQUANTIZE", [constant(*shape, type="int8", low=-1, high=1, quantization=scales)])
        for shape in ((6, 3, 3, 4), (6, 8))
    )
    y = model.main.add("CONV_2D", [x(1, 5, 5, 4), filters, constant(6)], None, "Conv2D", strideH=1, strideW=1)
    model.main.gives(y, model.main.add("FULLY_CONNECTED", [x(2, 8), matrix, None]))
    if has_other_reader:
        model.main.gives(model.main.add("NEG", [matrix]))
    assert_as_litert(model, backend=backend)
    stored = [node.inputs[1].dtype for node in ulna.read(bytes(model)).nodes if len(node.inputs) > 1]
    assert stored == [np.int8, np.float32 if has_other_reader else np.int8]


def test_blocks_stay_compressed_through_a_dequantize():
    model, scales = Model(), np.float16([[0.5, 2], [1, 4], [3, 0.25]])
    codes = model.rng.integers(-99, 99, (3, 64))
    matrix = model.main.add("DEQUANTIZE", [in_blocks(model, codes, scales, None, [1, 32])])
    model.main.gives(model.main.add("FULLY_CONNECTED", [fed(np.eye(64), "float32"), matrix, None]))
    assert "Decompress" in [node.layer.kind for node in ulna.read(bytes(model)).nodes]
    [[y]] = (outputs.values() for outputs in run(bytes(model), model.feeds(1)))
    np.testing.assert_array_equal(y.T, codes * scales.repeat(32, 1))


@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("shape", [[32, 1], [1, 32], [16, 8], [48, 20]], ids=str)
def test_blocks_of_any_shape(shape, offset):
    model, counts = Model(), -(-np.array([64, 32]) // shape)
    codes, scales = model.rng.integers(-99, 99, (64, 32)), model.rng.uniform(0.1, 1, counts)
    zeros = model.rng.integers(-9, 9, counts) if offset else None
    table = in_blocks(model, codes, scales, zeros, shape)
    model.main.gives(model.main.add("EMBEDDING_LOOKUP", [fed(np.arange(64)), table]))
    assert_as_litert(model, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    assert largest_constant(bytes(model), "cpu") <= codes.size


@pytest.mark.parametrize("shape", [[2], [2, 0], [2, 2]], ids=str)
def test_blocks_that_do_not_fit(shape):
    model = Model()
    with pytest.raises(ulna.ModelError, match="blocks of"):
        constant_of(model, in_blocks(model, np.ones((2, 4)), [1] * 4, None, shape))


@pytest.mark.parametrize("shape", [[1, 2], [2, 2]], ids=str)
def test_blocks_that_do_not_fit_are_refused_at_load_though_the_batch_is_open(shape):
    model = Model()
    rows, matrix = (
        x(1, 4, stored={"shapeSignature": [-1, 4]}),
        in_blocks(model, np.ones((2, 4)), [1] * 3, None, shape),
    )
    model.main.gives(model.main.add("FULLY_CONNECTED", [rows, matrix, None]))
    with pytest.raises(ulna.ModelError, match="blocks of"):
        ulna.load(bytes(model), backends=["cpu"])


@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_an_embeddings_zero_points_are_heeded(type):
    model = Model()
    table = constant(2, 2, type=type, values=[[1, 2], [3, 4]], quantization=([0.5, 2], [3, 1], 0))
    assert constant_of(model, model.main.add("EMBEDDING_LOOKUP", [fixed([1, 0]), table])).tolist() == [
        [4, 6],
        [-1, -0.5],
    ]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("type", ["int4", "uint4"])
@pytest.mark.parametrize(("there", "back"), [("QUANTIZE", "DEQUANTIZE"), ("CAST", "CAST")])
def test_a_result_of_four_bits_saturates(there, back, type, backend):
    model, scales = Model(), ([1], [0], 0) if there == "QUANTIZE" else ()
    stored = {"type": getattr(schema.TensorType, type.upper())}
    narrow = Tensor((4,), type.replace("4", "8"), role="computed", quantization=scales, stored=stored)
    packed = model.main.add(there, [fed([-20, -1.2, 1.2, 20], "float32")], [narrow])
    model.main.gives(model.main.add(back, [packed]))
    assert_as_litert(model, backend=backend)


def test_data_after_the_flatbuffer():
    model = Model()
    model.main.gives(model.main.add("ADD", [x(4, 6), fixed(DENSE, "float32")]))
    [feed], inline = model.feeds(1), bytes(model)
    model.table.buffers[1] = schema.BufferT(None, 1001, DENSE.nbytes)
    appended = bytes(model).ljust(1001, b"\0") + DENSE.tobytes()
    np.testing.assert_equal(run(appended, [feed]), run(inline, [feed]))
    with pytest.raises(ulna.ModelError, match="cut short"):
        ulna.read(appended[:-1])


@pytest.mark.parametrize("length", [DENSE.nbytes, 0])
def test_data_in_another_file_stays_within_the_folder(length, tmp_path):
    model, path = Model(), tmp_path / "inner" / "model.tflite"
    model.main.gives(model.main.tensor(Tensor((4, 6), role="computed", stored={"externalBuffer": 7})))
    model.table.externalBuffers = [schema.ExternalBufferT(7, 0, 2, length)]
    path.parent.mkdir()
    for folder in (tmp_path, path.parent):
        (folder / "weights").write_bytes(b"ab" + DENSE.tobytes())
    model.table.externalBufferGroups = [schema.ExternalBufferGroupT("weights")]
    path.write_bytes(bytes(model))
    np.testing.assert_array_equal(*run(path, [{}])[0].values(), DENSE)
    model.table.externalBufferGroups[0].name = "../weights"
    path.write_bytes(bytes(model))
    with pytest.raises(ulna.ModelError, match="outside its own folder"):
        ulna.read(path)


@pytest.mark.parametrize("location", ["pipe", "loop", "outward", "x" * 999, "", "a\0b"], ids=lambda x: x[:9])
def test_data_in_what_is_no_file_of_the_folder(location, tmp_path):
    model, path = Model(), tmp_path / "model.tflite"
    model.main.gives(model.main.tensor(Tensor((2,), role="computed", stored={"externalBuffer": 7})))
    model.table.externalBuffers = [schema.ExternalBufferT(7, 0, 0, 8)]
    model.table.externalBufferGroups = [schema.ExternalBufferGroupT(location)]
    path.write_bytes(bytes(model))
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "outward").symlink_to(__file__)
    with pytest.raises(ulna.ModelError, match="keeps data in"):
        ulna.read(path)


def test_ports_get_distinct_names():
    model = Model()
    unnamed = model.main.add("NEG", [x(2)], [out(stored={"name": ""})])
    model.main.gives(unnamed, 0, 0, unnamed)
    assert list(ulna.read(bytes(model)).outputs) == ["", "NEG:0", "NEG:0#2", "#3"]


@pytest.mark.parametrize("block", [32, 63], ids=["blocks", "channels"])
def test_four_bit_weights_stay_compressed(block):
    model, depth = Model(), 64 - (block == 63)
    levels = model.rng.integers(-8, 8, (6, depth))
    scales = np.float16(model.rng.uniform(0.1, 1, (6, depth // block)))
    if block == depth:
        quantization = schema.QuantizationParametersT(scale=np.float32(scales.ravel()), zeroPoint=[0] * 6)
    else:
        details = schema.BlockwiseQuantizationT(model.main.tensor(fixed(scales, "float16")), -1, block)
        quantization = schema.QuantizationParametersT(detailsType=2, details=details)
    data = np.uint8(levels.ravel()[::2] & 15 | (levels.ravel()[1::2] & 15) << 4)
    stored = stored_as(
        model, constant(6, depth, type="int8"), data, type=schema.TensorType.INT4, quantization=quantization
    )
    rows = model.main.add("EMBEDDING_LOOKUP", [fed([5, 0]), stored])
    model.main.gives(
        model.main.add("FULLY_CONNECTED", [rows, stored, fixed([1] * 6, "float32")], None, "FullyConnected")
    )
    graph, real = ulna.read(bytes(model)), levels * np.repeat(np.float64(scales), block, 1)
    assert [node.layer.kind for node in graph.nodes].count("Decompress") == 2
    [found] = ulna.load(graph).run(np.int32([5, 0])).values()
    np.testing.assert_allclose(found, real[[5, 0]] @ real.T + 1, 1e-5, 1e-4)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("kind", "options", "shape", "axis"),
    [("CONV_2D", "Conv2D", (6, 3, 3, 16), 0), ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 3, 3, 16), 3)],
)
def test_a_convolution_keeps_four_bit_weights(kind, options, shape, axis, backend):
    def convolution(data, **fields):
        model, count = Model(), shape[axis]
        tensor = constant(*shape, type="int8", quantization=(np.linspace(0.1, 0.2, count), [0] * count, axis))
        inputs = [x(1, 5, 6, 16), stored_as(model, tensor, data, **fields), fixed([1] * count, "float32")]
        model.main.gives(model.main.add(kind, inputs, None, options, strideH=1, strideW=1))
        return bytes(model)

    levels = np.random.default_rng(0).integers(-8, 8, shape, np.int8).ravel()
    narrow = convolution(levels[::2] & 15 | levels[1::2] << 4, type=schema.TensorType.INT4)
    image = np.random.default_rng(0).uniform(-1, 1, (1, 5, 6, 16)).astype(np.float32)
    (found,), (wanted,) = (
        ulna.load(own, backends=[backend]).run(image).values() for own in (narrow, convolution(levels))
    )
    np.testing.assert_allclose(found, wanted, atol=2e-5)
    assert largest_constant(narrow, backend) == levels.size // 2


@pytest.mark.parametrize("type", [schema.TensorType.INT4, schema.TensorType.INT8])
def test_hybrid_weights_with_an_empty_depth_leave_the_bias(type):
    model, tensor = Model(), constant(3, 0, type="int8", quantization=([0.5] * 3, [0] * 3, 0))
    inputs = [x(2, 0), stored_as(model, tensor, np.int8([]), type=type), fixed([1, 2, 3], "float32")]
    model.main.gives(model.main.add("FULLY_CONNECTED", inputs, None, "FullyConnected", keepNumDims=True))
    [found] = ulna.load(bytes(model), backends=["cpu"]).run(np.zeros((2, 0), np.float32)).values()
    assert found.tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_hybrid_weights_for_an_auxiliary_input_stay_bytes(backend):
    def recurrence(is_hybrid):
        def matrix(columns, step):
            levels = np.random.default_rng(columns).integers(-127, 128, (20, columns), np.int8)
            tensor = constant(20, columns, type="int8", quantization=([step], [0], 0))
            return stored_as(model, tensor, levels) if is_hybrid else fixed(levels * step, "float32")

        model = Model()
        way = [matrix(30, 1e-3), matrix(20, 2e-3), fixed([0.1] * 20, "float32"), state(2, 20)]
        inputs = [x(3, 2, 30), *way, *way, x(3, 2, 30), matrix(30, 3e-4), matrix(30, 5e-4)]
        fields = {"fusedActivationFunction": 4, "timeMajor": True, "mergeOutputs": True}
        model.main.gives(
            model.main.add("BIDIRECTIONAL_SEQUENCE_RNN", inputs, None, "BidirectionalSequenceRNN", **fields)
        )
        return bytes(model)

    sequences = np.random.default_rng(0).uniform(-1, 1, (2, 3, 2, 30)).astype(np.float32)
    networks = (ulna.load(recurrence(is_hybrid), backends=[backend]) for is_hybrid in (True, False))
    (found,), (wanted,) = (
        own.run(dict(zip((info.name for info in own.inputs), sequences, strict=True))).values()
        for own in networks
    )
    np.testing.assert_allclose(found, wanted, atol=2e-5)
    assert largest_constant(recurrence(True), backend) < 2 * 20 * 30
