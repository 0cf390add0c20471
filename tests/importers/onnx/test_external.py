import ml_dtypes
import numpy as np
import onnx
import pytest

import ulna


@pytest.mark.parametrize("length", [None, "0"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, ml_dtypes.int4, ml_dtypes.bfloat16])
@pytest.mark.parametrize("following", [b"", b"the next tensor"], ids=["last", "first"])
def test_data_with_no_length_has_its_tensors_size(tmp_path, length, dtype, following):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[5] x) => (float[5] y) { wide = Cast<to=1>(w)  y = Add(x, wide) }
    """)
    tensor = onnx.numpy_helper.from_array(np.array([1, -2, 3, -4, 5]).astype(dtype), "w")
    (tmp_path / "weights").write_bytes(b"abc" + tensor.raw_data + following)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "weights", "offset": "3", "length": length}.items():
        if value:
            tensor.external_data.add(key=key, value=value)
    model.graph.initializer.append(tensor)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    network = ulna.load(tmp_path / "model.onnx", backends="reference")
    assert network.run(np.zeros(5, np.float32))["y"].tolist() == [1, -2, 3, -4, 5]
