"""Transformers from `transformers` and `torchvision`, with seeded weights, as `torch.onnx.export` writes them."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ulna
from ulna.core import Array


class Transformer(NamedTuple):
    make: Callable[[], Any]
    shape: tuple[int, ...]
    """Of one input: tokens if it has one axis and is short, and otherwise an image or a sound."""


def _from_transformers(family: str, **sizes: Any) -> Any:
    import transformers

    return getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**sizes))


def _from_torchvision(name: str) -> Any:
    import torchvision

    return torchvision.models.get_model(name)


_SMOLLM = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
MODELS = {
    "bert_base": Transformer(partial(_from_transformers, "Bert"), (128,)),
    "gpt2": Transformer(partial(_from_transformers, "GPT2", use_cache=False), (256,)),
    "llama_8_layers": Transformer(
        partial(_from_transformers, "Llama", num_hidden_layers=8, use_cache=False, **_SMOLLM), (256,)
    ),
    "wav2vec2_base": Transformer(partial(_from_transformers, "Wav2Vec2"), (48_000,)),
    "swin_t": Transformer(partial(_from_torchvision, "swin_t"), (3, 224, 224)),
}
_MOST_TOKENS, _VOCABULARY = 1024, 20_000


def sample(name: str, batch: int) -> Array:
    noise, shape = np.random.default_rng(0), (batch, *MODELS[name].shape)
    if len(shape) == 2 and shape[1] <= _MOST_TOKENS:
        return noise.integers(1, _VOCABULARY, shape)
    return noise.standard_normal(shape, np.float32)


def module(name: str) -> Any:
    """It gives one tensor: the logits, or the last hidden state."""
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = MODELS[name].make().eval().requires_grad_(False)
    model.register_forward_hook(lambda _, __, y: getattr(y, "last_hidden_state", y))
    return model


def load(name: str, batch: int, **options: Any) -> ulna.Network:
    import torch

    with tempfile.TemporaryDirectory() as folder:
        path, x = Path(folder, "model.onnx"), torch.from_numpy(sample(name, batch))
        torch.onnx.export(torch.nn.Sequential(module(name)).eval(), (x,), path, verbose=False)
        return ulna.load(path, **options)
