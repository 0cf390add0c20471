import numpy as np
import onnxruntime
import pytest

import ulna
from tests.models import convolutions, doubling, uniform, write_onnx
from ulna.native.memory import Constant
from ulna.runtime import variants
from ulna.runtime.tracing import Trace

ROWS = "(float[rows, 3] x) => (float[rows, 2] y) { y = MatMul(x, w) }"
QUARTERS = "(float[n] x) => (float[4, m] y) { y = Reshape(x, shape) }"


def test_open_axes_follow_each_run(tmp_path):
    path = write_onnx(tmp_path / "model.onnx", ROWS, {"w": uniform(3, 2)})
    networks = [ulna.load(model) for model in (path, ulna.read(path))]
    path.unlink()
    for network in networks:
        assert [(x.shape, x.open_axes) for x in network.inputs + network.outputs] == [
            ((1, 3), (0,)),
            ((1, 2), (0,)),
        ]
        for rows in (5, 1, 0, 5):
            np.testing.assert_allclose(
                network.run(uniform(rows, 3))["y"], uniform(rows, 3) @ uniform(3, 2), 1e-5
            )
        with pytest.raises(ulna.InputError, match=r"takes float32 \[rows, 3\]"):
            network.run(uniform(5, 4))


def test_shapes_closes_an_open_axis():
    network = ulna.load(doubling(1, open_axes=[0]), shapes={"x": [3]})
    assert (network.inputs[0].shape, network.inputs[0].open_axes) == ((3,), ())
    with pytest.raises(ulna.InputError):
        network.run(uniform(4))


def test_an_error_names_many_inputs_of_one_shape_once(tmp_path):
    names = [f"x{number}" for number in range(8)]
    inputs = ", ".join(f"float[{name}_size] {name}" for name in names)
    text = f"({inputs}) => (float[n] y) {{ y = Sum({', '.join(names)}) }}"
    network = ulna.load(write_onnx(tmp_path / "model.onnx", text))
    with pytest.raises(ulna.InputError, match=r"shapes {'x0' and 6 more: \(2,\), 'x7': \(3,\)}: "):
        network.run(dict.fromkeys(names, uniform(2)) | {"x7": uniform(3)})


def test_a_model_that_cannot_take_a_size_of_one_waits_for_a_real_one(tmp_path):
    path = write_onnx(tmp_path / "model.onnx", QUARTERS, {"shape": np.int64([4, -1])})
    network = ulna.load(path)
    with pytest.raises(ulna.InputError, match=r"does not take the shapes {'x': \(1,\)}"):
        network.run(uniform(1))
    assert network.run(uniform(8))["y"].shape == (4, 2)
    assert (
        [row.kind for row in network.placement]
        == [row.kind for row in ulna.support(path, "cpu")]
        == ["Reshape"]
    )


def test_a_bounded_number_of_variants_is_kept(monkeypatch):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 3)
    network, compiled, variant = (
        ulna.load(doubling(1, open_axes=[0]), backends=["reference"]),
        [],
        Trace.variant,
    )
    monkeypatch.setattr(
        Trace,
        "variant",
        lambda trace, *given: compiled.append(*trace.assumptions.sizes) or variant(trace, *given),
    )
    network.prepare(uniform(2))
    assert compiled == [2]
    for size in (2, 1, 3, 2, 4, 2, 1):
        np.testing.assert_array_equal(network.run(uniform(size))["y"], 2 * uniform(size))
    assert compiled == [2, 1, 3, 4, 1]


def test_a_new_size_compiles_nothing(monkeypatch):
    network = ulna.load(doubling(1, 7, open_axes=[0]), backends=["cpu"])
    network.prepare(shapes={"x": (2, 7)})
    monkeypatch.delattr(Trace, "variant")
    for rows in 143, 3, 5:
        np.testing.assert_array_equal(network.run(uniform(rows, 7))["y"], 2 * uniform(rows, 7))


def test_a_run_does_not_evict_its_own_stages(monkeypatch, tmp_path):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 1)
    text = "(float[3] x) => (int64[2, n] y) { at = NonZero(x) y = NonZero(at) }"
    network = ulna.load(write_onnx(tmp_path / "model.onnx", text), backends=["reference"])
    first = network.run([1, 0, 2])["y"]
    monkeypatch.delattr(Trace, "variant")
    np.testing.assert_array_equal(network.run([1, 0, 2])["y"], first)


def test_shapes_and_clones_share_their_weights():
    def held():
        return sum(constant.block.nbytes for constant in Constant._held.values())

    network = ulna.load(convolutions(side=16, channels=64, depth=1, open_axes=[0, 1]), backends=["cpu"])
    network.prepare(uniform(1, 16, 16, 64))
    before, twin = held(), network.clone()
    for each, shape in (network, (1, 24, 16, 64)), (twin, (2, 16, 16, 64)), (twin, (1, 40, 16, 64)):
        each.run(uniform(*shape))
    assert held() - before < 64 * 9 * 64


def test_an_outputs_size_can_depend_on_the_data(tmp_path):
    text = "(float[4] x) => (float[1, n] y) { at = NonZero(x) y = Gather(x, at) }"
    network = ulna.load(write_onnx(tmp_path / "model.onnx", text))
    for x in ([1, 0, 2, 0], [0, 0, 0, 0], [0, 3, 0, 4], [5, 6, 7, 8]):
        assert network.run(x)["y"].tolist() == [list(filter(None, x))]
    profile = network.profile([5, 6, 7, 8])
    assert network.clone().run([0, 9, 0, 0])["y"].tolist() == [[9]]
    assert [profile.placement[row.id].layer for row in profile] == [row.layer for row in profile]
    assert profile.placement == network.placement


def test_yunet_takes_three_sizes_in_turn(shared):
    path = shared / "models/yunet_dynamic_f32.onnx"
    network, peer = ulna.load(path, backends=["cpu"]), onnxruntime.InferenceSession(path)
    for size in (32, 32), (64, 32), (32, 96), (32, 32):
        image = (uniform(1, 3, *size) + 1) * 127
        for found, wanted in zip(network.run(image).values(), peer.run(None, {"input": image}), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("most", [1, 4])
def test_a_product_of_rows_that_are_bound_to_be_few_stays_within_them(tmp_path, most):
    text = f"""(float[{most}, 32] x, float[{most}] keep) => (float[n, 48] y) {{
        at = NonZero(keep) found = Squeeze(at, zero) rows = Gather(x, found) y = MatMul(rows, w)
    }}"""
    x, w, room = uniform(most, 32), uniform(32, 48), np.full((41, 48), 7, np.float32)
    path = write_onnx(tmp_path / "model.onnx", text, {"zero": np.int64([0]), "w": w})
    network = ulna.load(path, backends=["cpu"], threads=1)
    network.run({"x": x, "keep": np.eye(most, dtype=np.float32)[-1]}, out={"y": room[20:21]})
    np.testing.assert_allclose(room[20], x[-1] @ w, atol=1e-5)
    assert (np.delete(room, 20, 0) == 7).all()
