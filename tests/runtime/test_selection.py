"""Other outputs, optional inputs, metadata and signatures: at first, on a warm start, and from a `.ulna` file."""

import asyncio
import pickle
import threading

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from tests.importers.tflite.builder import Model, x
from tests.importers.tflite.test_signatures import counter
from tests.models import accumulator, convolutions, doubling, uniform, write_onnx

X = np.float32([1, -2])


@pytest.fixture(params=["cold", "warm", "saved"])
def use(request, tmp_path, monkeypatch, empty_cache):
    """Loads a model and checks it. A warm start comes after the same use, and may import no model."""

    def use(path, check, **options):
        if request.param == "saved":
            ulna.load(path, backends=["cpu"]).save(path := tmp_path / "model.ulna")
        if request.param == "warm":
            check(ulna.load(path, backends=["cpu"], **options))
            for name in "read", "declared_inputs", "described":
                monkeypatch.setattr(f"ulna.importers.{name}", None)
        check(ulna.load(path, backends=["cpu"], **options))

    return use


def chain(folder, size=2, last="Neg"):
    text = f"(float[{size}] x) => (float[{size}] y) {{ a = Add(x, x) [second] b = Relu(a) y = {last}(b) }}"
    return write_onnx(folder / "chain.onnx", text)


@pytest.mark.parametrize("size", [2, "n"])
def test_any_tensor_can_be_an_output(use, tmp_path, size):
    def check(network):
        assert [info.name for info in network.outputs] == ["b", "x", "a"]
        np.testing.assert_equal(network.run(X), {"b": [2, 0], "x": X, "a": 2 * X})
        assert "Neg" not in str(network.placement)

    use(chain(tmp_path, size), check, outputs=["b", "x", "a"])


@pytest.mark.parametrize("size", [2, "n"])
def test_a_saved_file_keeps_its_outputs_and_its_code(tmp_path, size, monkeypatch):
    ulna.load(chain(tmp_path, size), outputs=["b"], backends=["cpu"]).save(
        path := tmp_path / "b.ulna", code=True
    )
    np.testing.assert_equal(ulna.load(path, outputs=["a"], trust_code=True).run(X), {"a": 2 * X})
    np.testing.assert_equal(pickle.loads(pickle.dumps(ulna.load(path))).run(X), {"b": [2, 0]})
    monkeypatch.setattr("ulna.optimizer.make_plan", None)
    np.testing.assert_equal(ulna.load(path, trust_code=True, backends=["cpu"]).run(X), {"b": [2, 0]})


def test_layers_that_are_cut_off_are_not_refused(tmp_path):
    np.testing.assert_equal(
        ulna.load(chain(tmp_path, last="other.Mystery"), outputs=["a"]).run(X), {"a": 2 * X}
    )
    model = Model()
    inner = model.main.add("NEG", [model.main.tensor(x(2))])
    model.main.gives(model.main.add("SKIP_GRAM", [inner]))
    with pytest.raises(ulna.UnsupportedError):
        ulna.load(bytes(model))
    (name,) = (info.name for info in ulna.load(bytes(model), outputs=[inner]).outputs)
    np.testing.assert_equal(ulna.load(bytes(model), outputs=[name]).run(X), {name: -X})


def test_variables_go_on_changing_whatever_the_outputs():
    before = ulna.load(counter(), backends=["reference"]).signatures["add"].outputs["before"].name
    network = ulna.load(counter(), outputs=[before], backends=["reference"])
    assert [network.run([1, 1])[before].tolist() for _ in range(2)] == [[1, 2], [2, 3]]
    assert network.run([1, 1], signature="add")["after"].tolist() == [4, 5]
    network = ulna.load(accumulator(), outputs=["sum"], backends=["reference"])
    assert [network.run([1, 2, 3])["sum"][2] for _ in range(2)] == [3, 6]


def test_a_graphs_layers_name_its_tensors():
    image, graph = uniform(1, 5, 5, 2), convolutions(4, 2, open_axes=[1, 2])
    cut = ulna.load(graph, outputs=["relu0"], backends=["reference"]).run(image)["relu0"]
    shallow = ulna.load(convolutions(5, 2, depth=1), backends=["reference"])
    np.testing.assert_equal(cut, shallow.run(image)["y"])


def test_an_unknown_output_is_refused_with_the_nearest_names(tmp_path):
    for model, name, near in (chain(tmp_path), "bb", "b"), (doubling(2), "duble", "double"):
        with pytest.raises(ulna.InputError, match=f"no tensor '{name}'.*'{near}'"):
            ulna.load(model, outputs=[name])
    with pytest.raises(ulna.InputError, match="list of one or more"):
        ulna.load(chain(tmp_path), outputs="a")


def with_defaults(folder):
    text = "(float[2] x, float gain, float[n] bias) => (float[2] y) { a = Mul(x, gain) y = Add(a, bias) }"
    return write_onnx(folder / "defaults.onnx", text, {"gain": np.float32(2), "bias": np.float32([1])})


def test_an_optional_input_is_a_constant_until_it_is_fed(use, tmp_path):
    def check(network):
        assert [[info.name for info in side] for side in (network.inputs, network.optional_inputs)] == [
            ["x"],
            ["gain", "bias"],
        ]
        for fed in {}, {"gain": np.array(3, np.float32)}, {}, {"bias": X, "gain": 5}, {"bias": X[:1]}:
            for _ in range(2):
                wanted = X * fed.get("gain", 2) + fed.get("bias", 1)
                np.testing.assert_equal(network.run({"x": X, **fed})["y"], wanted)

    use(with_defaults(tmp_path), check)


def test_optional_inputs_are_checked_cloned_prepared_and_profiled(tmp_path):
    network = ulna.load(with_defaults(tmp_path), backends=["cpu"])
    for feed, words in ({"gain": 1}, "'x' is missing"), ({"x": X, "gain": X}, "'gain' is float32 \\[2\\]"):
        with pytest.raises(ulna.InputError, match=words):
            network.run(feed)
    network.prepare(feed := {"x": X, "gain": 4})
    assert network.profile(feed)
    np.testing.assert_equal(network.clone().run(feed)["y"], 4 * X + 1)


def test_before_version_4_an_initializer_is_no_input(tmp_path):
    model = onnx.load(with_defaults(tmp_path))
    model.ir_version = 3
    assert ulna.load(model.SerializeToString(), backends=["reference"]).optional_inputs == ()


def test_onnx_metadata(use, tmp_path):
    model = onnx.load(path := chain(tmp_path))
    onnx.helper.set_model_props(model, entries := {"labels": "é\ncat", "empty": ""})
    onnx.save(model, path)
    use(path, lambda network: np.testing.assert_equal(dict(network.metadata), entries))


def test_tflite_metadata_is_text_where_it_can_be(use, tmp_path):
    model = Model()
    model.main.gives(model.main.add("NEG", [model.main.tensor(x(2))]))
    model.table.metadata = []
    for name, contents in ("version", b"1.5.0\0\0\0"), ("table", b"\x0c\0\0\0M001\xff"):
        model.table.metadata.append(schema.MetadataT(name, len(model.table.buffers)))
        model.table.buffers.append(schema.BufferT(np.frombuffer(contents, np.uint8)))
    (path := tmp_path / "model.tflite").write_bytes(bytes(model))
    entries = {"version": "1.5.0", "table": b"\x0c\0\0\0M001\xff"}
    use(path, lambda network: np.testing.assert_equal(dict(network.metadata), entries))


def test_all_signatures_can_be_run(use, tmp_path):
    def check(network):
        assert list(network.signatures) == ["add", "scale", "peek"]
        network.run([10])
        assert network.run([1, 1], signature="add")["after"].tolist() == [11, 21]

    (path := tmp_path / "counter.tflite").write_bytes(counter())
    use(path, check, signature="scale")


def test_run_async_leaves_the_event_loop_free():
    pool, inside, released = ulna.MemoryPool(), threading.Event(), threading.Event()
    network = ulna.load(doubling(2), backends=["reference"], pool=pool)

    def hold():
        with pool.lock:
            inside.set()
            assert released.wait(20)

    async def main():
        threading.Thread(target=hold).start()
        inside.wait()
        run = asyncio.create_task(network.run_async(X))
        await asyncio.sleep(0.01)
        assert not run.done()
        released.set()
        np.testing.assert_equal((await run)["y"], 2 * X)
        with pytest.raises(ulna.InputError):
            await network.run_async([1, 2, 3])

    asyncio.run(main())


class Foreign:
    """Another library's tensor, which has only DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_a_tensor_is_taken_by_dlpack():
    network = ulna.load(doubling(2), backends=["cpu"])
    np.testing.assert_equal(network.run(Foreign(np.float32([1, 0, -2])[::2]))["y"], 2 * X)
    with pytest.raises(ulna.InputError, match="'x' is not an array"):
        network.run({"x": Foreign(np.array(["a", "b"]))})
