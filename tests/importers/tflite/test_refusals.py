"""Models that cannot run, and files that are damaged."""

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from tests.importers.tflite import subgraphs
from tests.importers.tflite.builder import Model, constant, fixed, out, x
from ulna.importers.tflite.schema import SCHEMA


def test_one_error_lists_every_layer():
    model = Model()
    main = model.main
    main.gives(
        main.add("FlexErf", [x(2)]),
        main.add("SKIP_GRAM", [x(2)]),
        main.add("ADD", [x(2), x(2)], None, "Add", fusedActivationFunction=5),
        main.add("SQUARE", [x(2, type="complex64", role="constant")]),
        main.add("EQUAL", [out("string"), out("string")], [out("bool")]),
        main.add("AudioSpectrogram", [x(9, 1)], window="kaiser"),
        main.add("MAX_POOL_2D", [x(1, 2, 2, 1)], None, "Pool2D", padding=2),
    )
    with pytest.raises(ulna.UnsupportedError, match="7 layers cannot run") as error:
        ulna.read(bytes(model))
    for reason in ("TensorFlow's", "SKIP_GRAM", "sign_bit", "complex", "strings", "'window'", "padding is 2"):
        assert reason in str(error.value)


def test_an_option_from_a_later_schema_is_refused(monkeypatch):
    model = Model()
    model.main.gives(model.main.add("CUMSUM", [x(2), fixed(0)], None, "Cumsum", reverse=True))
    monkeypatch.delitem(SCHEMA.layout("Cumsum"), "reverse")
    with pytest.raises(ulna.UnsupportedError, match=r"\(Cumsum\) set the field\(s\) \[1\]"):
        ulna.read(bytes(model))


TABLES = {
    "Model": "Model",
    "OperatorCode": "Code",
    "SubGraph": "Subgraph",
    "Buffer": "Buffer",
    "SignatureDef": "Signature",
    "Operator": "Operator",
    "Tensor": "Tensor",
    "QuantizationParameters": "Quantization",
    "BlockwiseQuantization": "Blockwise",
    "SparsityParameters": "Sparsity",
    "DimensionMetadata": "Level",
}


def with_every_table():
    model = Model()
    blocks = schema.BlockwiseQuantizationT(model.main.tensor(fixed([2], "float16")), -1, 2)
    stored = {
        "quantization": schema.QuantizationParametersT(detailsType=2, details=blocks),
        "sparsity": schema.SparsityParametersT([0], [], [schema.DimensionMetadataT(0, 2)]),
    }
    model.main.gives(model.main.add("ADD", [x(2), constant(2, type="int8", stored=stored)]))
    model.table.signatureDefs = [schema.SignatureDefT([], [], "only", 0)]
    return model


@pytest.mark.parametrize(("theirs", "ours"), TABLES.items())
def test_a_field_from_a_later_schema_is_refused_in_any_table(theirs, ours, monkeypatch):
    assert ulna.read(bytes(with_every_table())).nodes
    builder = flatbuffers.Builder()
    getattr(schema, f"{theirs}Start")(builder)
    fields = len(builder.current_vtable)

    def start_with_one_more(builder):
        builder.StartObject(fields + 1)
        builder.PrependInt32Slot(fields, 1, 0)

    monkeypatch.setattr(schema, f"{theirs}Start", start_with_one_more)
    with pytest.raises(ulna.UnsupportedError, match=rf"\({ours}\) sets the field\(s\) \[{fields}\]"):
        ulna.read(bytes(with_every_table()))


@pytest.mark.parametrize(
    ("stored", "reason"),
    [
        (
            {
                "quantization": schema.QuantizationParametersT(
                    detailsType=2, details=schema.BlockwiseQuantizationT()
                )
            },
            "only a constant",
        ),
        (
            {
                "quantization": schema.QuantizationParametersT(
                    detailsType=1, details=schema.CustomQuantizationT()
                )
            },
            "not by tensor",
        ),
        ({"isVariable": True, "buffer": 1}, "start as zeros"),
    ],
)
def test_what_a_computed_tensor_cannot_have(stored, reason):
    model = Model()
    model.main.gives(model.main.add("NEG", [fixed([1], "float32")], [out(stored=stored)]))
    with pytest.raises(ulna.UnsupportedError, match=reason):
        ulna.read(bytes(model))


def test_a_subgraph_that_calls_itself():
    model = subgraphs.built(subgraphs.composite)
    model.main.table.operators[0].builtinOptions2.decompositionSubgraphIndex = 0
    with pytest.raises(ulna.ModelError, match="nesting"):
        ulna.read(bytes(model))


def test_every_truncation():
    data = bytes(subgraphs.built(subgraphs.streaming_window))
    for length in range(0, data.rindex(b"held"), 7):
        with pytest.raises(ulna.ModelError):
            ulna.read(data[:length])
