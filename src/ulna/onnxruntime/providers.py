"""From the execution providers that a program asks for to Ulna's backends."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ulna.backends.opencl.presence import has_gpu
from ulna.onnxruntime.environment import CPU_PROVIDER, GPU_PROVIDERS, get_available_providers
from ulna.options import ON_THE_HOST

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]


def granted(providers: Providers, options: ProviderOptions | None) -> dict[str, dict[str, str]]:
    """Those that can be had, in order, each with its options. As in ONNX Runtime, the CPU's is always one."""
    found: dict[str, dict[str, str]] = {}
    for name, settings in _pairs(providers, options):
        if name == CPU_PROVIDER:
            found[name] = {}
        elif name in GPU_PROVIDERS and has_gpu():
            found.setdefault(name, {"device_id": "0"} | {str(key): str(x) for key, x in settings.items()})
        else:
            available = ", ".join(get_available_providers())
            warnings.warn(f"the provider {name!r} is not available; there is {available}", stacklevel=4)
    return found | {CPU_PROVIDER: {}}


def _pairs(providers: Providers, options: ProviderOptions | None) -> list[Any]:
    if not isinstance(providers, Sequence) or (options is not None and len(options) != len(providers)):
        raise ValueError("providers needs to be a list, and provider_options a dict for each of them")
    if options is not None:
        pairs: list[Any] = list(zip(providers, options, strict=True))
    else:
        pairs = [(x, {}) if isinstance(x, str) else x for x in providers]
    for pair in pairs:
        match pair:
            case (str(), Mapping()):
                continue
        raise ValueError(f"{pair!r} is not a provider's name with a dict of its options")
    return pairs


def load_options(providers: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    """For `ulna.load`, given the providers that were granted."""
    name, settings = next(iter(providers.items()))
    if name == CPU_PROVIDER:
        return {"backends": ON_THE_HOST}
    if not (number := int(settings["device_id"])):
        return {}
    from ulna.backends.opencl.device import devices

    gpus = [index for index, device in enumerate(devices()) if device.kind == "GPU"]
    if number not in range(len(gpus)):
        raise RuntimeError(f"the device_id of {name} is {number}, but there are {len(gpus)} GPU(s)")
    return {"device": gpus[number]}
