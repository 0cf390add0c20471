"""Arm NN's delegate, whose options become those of `ulna.load`. Its library need not exist."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ulna import backends
from ulna.core import Error
from ulna.options import ON_THE_HOST, HostBackends, Options


def _flag(text: str) -> bool:
    return {"1": True, "true": True, "0": False, "false": False}[text.strip().lower()]


_SETTINGS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "backends": ("Backends", lambda text: [name.strip() for name in text.split(",") if name.strip()]),
    "number-of-threads": ("NumberOfThreads", int),
    "reduce-fp32-to-fp16": ("ReduceFp32ToFp16", _flag),
    "enable-fast-math": ("FastMathEnabled", _flag),
    "gpu-tuning-level": ("TuningLevel", int),
    "gpu-tuning-file": ("TuningFile", str),
    "save-cached-network": ("SaveCachedNetwork", _flag),
    "cached-network-filepath": ("CachedNetworkFilePath", str),
    "disable-tflite-runtime-fallback": ("DisableFallback", _flag),
}
"""For each option that has a meaning in Ulna, its name within Arm NN, and how its text is read."""
_NO_EFFECT = """
    allow-expanded-dims counter-capture-period debug-data dynamic-backends-path enable-external-profiling
    enable-internal-profiling file-only-external-profiling gpu-enable-profiling gpu-kernel-profiling-enabled
    gpu-mlgo-tuning-file incoming-capture-file infer-output-shape internal-profiling-detail logging-severity
    memory-import outgoing-capture-file profiling-file-format reduce-fp32-to-bf16 serialize-to-dot timeline-profiling
"""


class NoDelegate(OSError, ValueError):
    """Programs catch one or the other, and then go on with no delegate."""


class Delegate:
    def __init__(self, library: str | os.PathLike[str], options: Mapping[Any, Any] | None = None) -> None:
        from ulna.armnn.settings import CachedNetwork, tuning_of

        if "armnn" not in os.path.basename(library).lower():
            raise NoDelegate(f"cannot load the delegate {os.fspath(library)}: Ulna takes only Arm NN's")
        settings, messages = _settings(options or {}), list[str]()
        try:
            self.load_options: dict[str, Any] = {
                "backends": _backends(settings, messages),
                "threads": settings.get("NumberOfThreads") or None,
                "precision": "float16" if settings.get("ReduceFp32ToFp16") else None,
                "fast_math": settings.get("FastMathEnabled", False),
                "tuning": tuning_of(settings, messages),
            }
            Options.of(self.load_options)
        except Error as error:
            raise ValueError(f"the delegate's options do not fit: {error}") from None
        self.compiling = CachedNetwork(settings, messages).compiling
        for message in messages:
            warnings.warn(message.removeprefix("WARNING: "), stacklevel=3)


def load_delegate(library: str | os.PathLike[str], options: Mapping[Any, Any] | None = None) -> Delegate:
    return Delegate(library, options)


def _settings(options: Mapping[Any, Any]) -> dict[str, Any]:
    settings = {}
    for key, value in options.items():
        if key in _SETTINGS:
            name, read = _SETTINGS[key]
            try:
                settings[name] = read(str(value))
            except (KeyError, ValueError):
                wanted = "true or false" if read is _flag else "a whole number"
                raise ValueError(
                    f"the delegate's option {key} is {value!r}; it needs to be {wanted}"
                ) from None
        elif key not in _NO_EFFECT.split():
            raise ValueError(f"the delegate has no option {key!r}; Ulna acts on {', '.join(_SETTINGS)}")
    return settings


def _backends(settings: Mapping[str, Any], messages: list[str]) -> tuple[str, ...]:
    """What Arm NN's backends refuse goes to LiteRT's own kernels, so here to the CPU."""
    named = settings.get("Backends", ["CpuAcc"])
    messages += [f"Ulna has no backend {name}" for name in named if name not in backends.ALIASES]
    chosen = [backends.ALIASES[name] for name in named if name in backends.ALIASES]
    if settings.get("DisableFallback"):
        return tuple(chosen)
    return (*chosen, *ON_THE_HOST) if "reference" in chosen else HostBackends((*chosen, *ON_THE_HOST))
