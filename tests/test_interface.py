"""Pins the public names and flags. Programs are written against them, so a name may be added but never taken away."""

import inspect
from dataclasses import fields

import pytest
import typer

import ulna
from tests.conftest import ROOT
from tests.models import DIGITS
from ulna import cli
from ulna.options import Options

OPTIONS = (
    "backends device threads shapes signature outputs precision keep_float32 fast_math rounding tuning cache "
    "trust_code pool carry"
)
LOADING = (
    "--backends --device --threads --shape --signature --outputs --carry --verbose --precision --keep-float32 "
    "--fast-math --no-fast-math --rounding --tuning --cache --no-cache --trust-code --json"
)
READING = f"{LOADING} --pixels --mean --std --bgr --sample-rate"
FLAGS = {
    "run": f"{READING} --labels --threshold --output",
    "chat": f"{LOADING} --prompt --tokens --temperature --top-p --seed",
    "exec": LOADING.replace(" --json", ""),
    "explain": f"{LOADING} --size --all",
    "bench": f"{READING} --seconds --runs --size",
    "devices": "--json --verbose",
    "profile": f"{READING} --trace --html --runs --top --size",
    "compare": f"{READING} --against --against-backends --against-precision --against-rounding --tolerance "
    "--expected --size",
    "tune": f"{READING} --level --seconds --output --size",
    "quantize": f"{READING} --output --percentile --keep-float --keep-worst --weights --block",
    "compile": f"{READING} --output --code --cpu --safe-float16 --tolerance",
    "export": f"{LOADING} --output --name --target --cpu --largest",
    "batch": f"{READING} --output --address --workers --column --key",
}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_names_at_the_top():
    names = """
        load stand_in read optimize support limits Network Graph Plan MemoryPool Tuning TensorInfo Quantization
        Error ModelError UnsupportedError InputError DeviceError FallbackWarning
    """
    assert set(ulna.__all__) == set(names.split())
    assert all(getattr(ulna, name) for name in ulna.__all__)
    assert set(ulna.backends.__all__) == {"Backend", "Executable", "Part", "Recipe", "Refusal"}
    assert set(ulna.Error.__subclasses__()) >= {
        ulna.ModelError,
        ulna.UnsupportedError,
        ulna.InputError,
        ulna.DeviceError,
    }


def test_the_modules():
    assert public(ulna.onnx_backend) >= {
        "prepare",
        "run_model",
        "run_node",
        "supports_device",
        "is_compatible",
    }
    assert public(ulna.armnn) >= {
        "IRuntime",
        "Optimize",
        "ITfLiteParser",
        "IOnnxParser",
        "make_input_tensors",
    }
    assert public(ulna.onnxruntime) >= {"InferenceSession", "SessionOptions", "OrtValue", "IOBinding", "capi"}
    assert public(ulna.litert) >= {"Interpreter", "load_delegate"}
    assert ulna.ray.__all__ == ["Predictor", "Preprocessing"]


def test_the_options_and_their_defaults():
    assert {field.name for field in fields(Options)} == set(OPTIONS.split())
    chosen = Options.of({})
    assert (chosen.fast_math, chosen.rounding, chosen.cache, chosen.trust_code) == (
        True,
        "float",
        True,
        False,
    )
    assert chosen.pool is not Options.of({}).pool


@pytest.mark.parametrize(
    ("gpu", "order"), [(True, ("opencl", "cpu", "reference")), (False, ("cpu", "reference"))]
)
def test_the_default_order_and_the_aliases(monkeypatch, gpu, order):
    monkeypatch.setattr("ulna.backends.opencl.presence.has_gpu", lambda: gpu)
    assert ulna.backends.names(Options.of({})) == order
    assert (
        ulna.backends.names(Options.of({"backends": ["GpuAcc", "CpuAcc", "CpuRef"][-len(order) :]})) == order
    )


def test_a_networks_members():
    network = ulna.load(DIGITS, backends=["reference"])
    assert public(network) == {
        "inputs",
        "outputs",
        "optional_inputs",
        "metadata",
        "run",
        "run_async",
        "prepare",
        "clone",
        "reset",
        "placement",
        "signatures",
        "profile",
        "save",
        "close",
        "queue",
    }
    assert list(inspect.signature(network.run).parameters) == ["feed", "out", "signature"]
    assert public(network.inputs[0]) >= {
        "name",
        "shape",
        "open_axes",
        "dtype",
        "quantization",
        "quantize",
        "dequantize",
    }
    assert public(network.placement[0]) == {"layer", "kind", "backend", "refusals"}
    assert public(ulna.support(DIGITS, "reference")[0]) == {"layer", "kind", "supported", "code", "reason"}


def test_the_commands_and_their_flags():
    commands = typer.main.get_command(cli.application(cli.COMMANDS)).commands
    found = {
        name: {flag for x in command.params for flag in x.opts + x.secondary_opts if flag.startswith("--")}
        for name, command in commands.items()
    }
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}


def test_every_option_is_a_flag_that_reaches_load(command, monkeypatch):
    given = {}

    def load(model, **options):
        given.update(options)
        raise ulna.Error("enough")

    monkeypatch.setattr(ulna, "load", load)
    flags = (
        "--backends opencl,cpu --device 1 --threads 3 --shape a=b=1,3 --shape c= --signature s --precision float16 "
        "--keep-float32 one --no-fast-math --rounding fixed_point --tuning t.json --no-cache --trust-code "
        "--carry a*=b*"
    )
    command("run", DIGITS, *flags.split(), status=1)
    assert Options.of(given | {"pool": (pool := ulna.MemoryPool())}) == Options(
        backends=["opencl", "cpu"],
        device="1",
        threads=3,
        shapes={"a=b": (1, 3), "c": ()},
        signature="s",
        carry={"a*": "b*"},
        precision="float16",
        keep_float32=("one",),
        fast_math=False,
        rounding="fixed_point",
        tuning=ulna.Tuning(file="t.json", mode="use"),
        cache=False,
        trust_code=True,
        pool=pool,
    )


def test_the_manual_has_every_option_member_and_command():
    api, commands = ((ROOT / "docs" / name).read_text() for name in ("api.md", "command-line.md"))
    assert not [name for name in [*OPTIONS.split(), *public(ulna.Network)] if f"`{name}" not in api]
    assert not [name for name in cli.COMMANDS if f"`{name}`" not in commands]
