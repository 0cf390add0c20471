import io
import os
from functools import partial

import numpy as np
import pytest

import ulna
from tests.conftest import finish, start_python
from tests.models import DIGITS, SEVEN, convolutions, doubling, uniform, write_onnx
from ulna.core import resources
from ulna.tools.explain import explain


def test_a_path_bytes_and_a_graph_give_the_same_answer():
    models = DIGITS, str(DIGITS), DIGITS.read_bytes(), bytearray(DIGITS.read_bytes()), ulna.read(DIGITS)
    answers = {ulna.load(model).run(uniform(1, 1, 28, 28))["probabilities"].tobytes() for model in models}
    assert len(answers) == 1


def test_inputs_and_outputs_describe_themselves(shared):
    network = ulna.load(shared / "models/tiny_kws_int8.tflite", backends=["reference"])
    (x,), (y,) = network.inputs, network.outputs
    assert (x.name, x.shape, x.open_axes, x.dtype) == ("input_1", (1, 49, 10, 1), (0,), np.int8)
    assert (y.name, y.quantization.scale, y.quantization.zero_point) == ("Identity", 1 / 256, -128)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read .*model.onnx: No such file"),
        (b"", "model.onnx is empty"),
        (DIGITS.read_bytes()[:5000], "model.onnx.*(cut short|damaged)"),
        (b"\x1c\0\0\0TFL3\0\0", "model.onnx.*(cut short|damaged)"),
        (SEVEN.read_bytes(), "model.onnx is not a TFLite.*PNG"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["missing", "empty", "short onnx", "short tflite", "image", "pointer"],
)
def test_a_bad_file_is_a_model_error(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("model", [None, 3, io.BytesIO(), b"", "", "a\0b", DIGITS.parent])
def test_what_is_no_model_is_a_model_error(model):
    with pytest.raises(ulna.ModelError):
        ulna.load(model)


def test_every_unknown_operator_is_listed(tmp_path):
    text = "(float[2] x) => (float[2] y) { z = other.Frobnicate(x) y = other.Twiddle(z) }"
    with pytest.raises(ulna.UnsupportedError, match=r"(?s)2 layers.*Frobnicate.*Twiddle"):
        ulna.load(write_onnx(tmp_path / "model.onnx", text))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"thread": 1}, "no option 'thread'; there are backends, "),
        ({"threads": 0}, "threads is 0; it needs to be from 1"),
        ({"threads": 1.5}, "threads is 1.5"),
        ({"backends": []}, "one or more names"),
        ({"backends": ["tpu"]}, "no backend 'tpu'; there are .*cpu, reference"),
        ({"rounding": "up"}, "'float' or 'fixed_point'"),
        ({"precision": "int8"}, "'float16' or 'float32'"),
        ({"keep_float32": ["double"]}, "give precision='float16' too"),
        ({"precision": "float16", "keep_float32": ["triple"]}, "'triple', which is no layer"),
        ({"fast_math": "no"}, "True or False"),
        ({"cache": np.ones(2)}, "True or False"),
        ({"pool": 1}, "a ulna.MemoryPool"),
        ({"shapes": (1, 2)}, "{input name: shape}"),
        ({"shapes": {"x": (-1,)}}, "{input name: shape}"),
        ({"shapes": {"x": 3}}, "{input name: shape}"),
        ({"shapes": {"z": (1,)}}, r"'z'.*\['x'\]"),
        ({"signature": "main"}, "no signatures"),
    ],
)
def test_a_bad_option_says_what_would_work(given, message):
    with pytest.raises(ulna.Error, match=message):
        ulna.load(doubling(2), **given)


@pytest.mark.parametrize("use", [ulna.optimize, partial(ulna.support, backend="cpu"), explain])
def test_what_only_plans_refuses_an_unknown_layer_too(use):
    assert use(doubling(2), precision="float16", keep_float32=["double"])
    with pytest.raises(ulna.InputError, match="'triple', which is no layer"):
        use(doubling(2), precision="float16", keep_float32=["triple"])


def test_shapes_resizes_a_fixed_input():
    network = ulna.load(DIGITS, shapes={"image": np.array([3, 1, 28, 28])})
    assert network.outputs[0].shape == (3, 10)
    images = uniform(3, 1, 28, 28)
    singly = [ulna.load(DIGITS).run(image[None])["probabilities"][0] for image in images]
    np.testing.assert_allclose(network.run(images)["probabilities"], singly, atol=1e-5)


def test_the_answer_does_not_depend_on_threads(monkeypatch):
    monkeypatch.setattr("ulna.backends.cpu.backend.usable_cores", lambda: 5)
    networks = (ulna.load(convolutions(), backends=["cpu"], threads=n) for n in (1, 2, 5))
    assert len({network.run(uniform(1, 32, 32, 16))["y"].tobytes() for network in networks}) == 1


@pytest.mark.parametrize(
    ("listing", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, [2]),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, [1]),
        ("0::/\n", {"cpu.max": "max 100000\n"}, []),
        ("1:cpu:/\n0::/a/b\n", {"a/b/cpu.max": "4 1", "a/cpu.max": "3 1", "c/cpu.max": "1 1"}, [4, 3]),
        ("1:cpu:/on-the-host\n", {"cpu/cpu.cfs_quota_us": "300\n", "cpu/cpu.cfs_period_us": "100\n"}, [3]),
        ("1:cpu,cpuacct:/a\n", {"cpu/a/cpu.cfs_quota_us": "200\n", "cpu/a/cpu.cfs_period_us": "100\n"}, [2]),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
        ("", {}, []),
    ],
)
def test_the_quotas_of_all_its_control_groups_bound_the_default_threads(tmp_path, listing, files, cores):
    for name, text in {**files, "listing": listing}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.group_quotas(tmp_path, tmp_path / "listing") == cores


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_importing_is_light_and_threads_follow_affinity():
    program = """
        import os, sys, ulna
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(ulna.backends.Options().threads, *{"llvmlite", "onnx", "pyopencl", "PIL", "typer"} & {*sys.modules})
    """
    assert finish(start_python(program)).split() == ["1"]


@pytest.mark.parametrize("setting", ["pass", "gc.freeze()", "gc.disable()", "gc.set_threshold(99)"])
def test_importing_leaves_the_collector_as_the_program_set_it(setting):
    program = f"""
        import gc
        {setting}
        state = lambda: (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 0)
        before = state()
        import ulna
        print(state() == before)
    """
    assert finish(start_python(program)).split() == ["True"]


def test_it_runs_with_none_of_linuxs_own_calls():
    program = """
        import os, platform
        vars(os).pop("sched_getaffinity", None)
        platform.machine = lambda: "another"
        import ulna
        from tests.models import convolutions, uniform

        x = uniform(1, 32, 32, 16)
        found, defined = (ulna.load(convolutions(), backends=[name], threads=2) for name in ("cpu", "reference"))
        print(ulna.native.code.links_itself(), abs(found.run(x)["y"] - defined.run(x)["y"]).max() < 1e-3)
    """
    assert finish(start_python(program)).split() == ["False", "True"]
