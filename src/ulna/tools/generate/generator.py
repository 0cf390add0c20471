"""The loop that turns a prompt into text."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from ulna.core import Array, InputError, ModelError
from ulna.runtime.network import seconds_compiling
from ulna.tools.generate.decoder import Decoder
from ulna.tools.generate.folder import Folder, Message


@dataclass
class Speed:
    """Of one answer, with no time for compiling. A rate is None until there is something to measure."""

    prompt_tokens: int = 0
    """Those that the cache did not have."""
    tokens: int = 0
    prompt_tokens_per_second: float | None = None
    tokens_per_second: float | None = None


class Generator:
    """`model` is a language model's folder or `hf://OWNER/NAME`, and the options are those of `ulna.load`."""

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        self._folder = Folder(model)
        self._decoder = Decoder(self._folder.model, options)
        self.speed = Speed()
        """Of the latest answer, so far."""

    def stream(
        self,
        prompt: str | Sequence[Message],
        *,
        tokens: int | None = None,
        temperature: float = 0.7,
        top_p: float = 0.9,
        seed: int | None = None,
    ) -> Iterator[str]:
        """Yields the answer to a user's text or to a whole conversation, in at most that many tokens.

        Only what differs from the last prompt and its answer is run, so a conversation's next turn is quick.
        """
        for name, value, holds, wanted in (
            ("tokens", tokens, tokens is None or (isinstance(tokens, Integral) and tokens > 0), "1 or more"),
            (
                "temperature",
                temperature,
                isinstance(temperature, Real) and 0 <= temperature < math.inf,
                "0 or more",
            ),
            ("top_p", top_p, isinstance(top_p, Real) and 0 < top_p <= 1, "above 0, and at most 1"),
            (
                "seed",
                seed,
                seed is None or (isinstance(seed, Integral) and seed >= 0),
                "a whole number from 0",
            ),
        ):
            if not holds:
                raise InputError(f"{name} is {value!r}; it needs to be {wanted}")
        if not (text := self._folder.tokens(prompt)):
            raise InputError("the prompt is empty")
        self._require_room(text)
        return self._answer(text, tokens, partial(sample, np.random.default_rng(seed), temperature, top_p))

    def _require_room(self, text: list[int]) -> None:
        if (context := self._folder.context) and len(text) > context:
            raise InputError(
                f"the conversation has {len(text):,} tokens, and the model's context holds {context:,}; "
                "shorten it, or start a new one"
            )

    def _answer(self, text: list[int], most: int | None, choose: Callable[[Array], int]) -> Iterator[str]:
        self.speed = speed = Speed(len(text) - self._decoder.rewind(text))
        spelling = _Spelling(self._folder.tokenizer.decode, [] if self._folder.template else text[-4:])
        seconds = 0.0
        while speed.tokens != most:
            self._require_room(text)
            start = self._clock()
            text.append(token := choose(self._decoder.logits_after(text)))
            piece = None if token in self._folder.end_tokens else spelling.add(token)
            if speed.tokens:
                seconds += self._clock() - start
                speed.tokens_per_second = speed.tokens / seconds
            else:
                speed.prompt_tokens_per_second = speed.prompt_tokens / (self._clock() - start)
            if token in self._folder.end_tokens:
                return
            speed.tokens += 1
            if piece:
                yield piece

    def _clock(self) -> float:
        return time.perf_counter() - seconds_compiling(self._decoder.network)

    def close(self) -> None:
        """Frees the model's memory and threads."""
        self._decoder.network.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Spelling:
    """Turns tokens into text as they come. A character may take several, and a space may depend on the one before."""

    def __init__(self, decode: Callable[[list[int]], str], before: list[int]) -> None:
        self._decode, self._shown, self._waiting = decode, before, list[int]()

    def add(self, token: int) -> str:
        self._waiting.append(token)
        piece = self._decode(self._shown + self._waiting)[len(self._decode(self._shown)) :]
        if not piece or piece.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self._shown, self._waiting = self._waiting, []
        return piece


def sample(rng: np.random.Generator, temperature: float, top_p: float, logits: Array) -> int:
    """Draws among the fewest likeliest tokens whose chances add up to `top_p`."""
    if not math.isfinite(logits[best := int(logits.argmax())]):
        raise ModelError(
            f"the model gave a token the score {logits[best]}; if it runs in float16, try float32"
        )
    if not temperature:
        return best
    with np.errstate(over="ignore", under="ignore"):
        weights = np.exp((logits - logits[best]) / np.float64(temperature))
    total = weights.sum()
    # The others cannot add up to the share that is left out, so they need no sorting.
    likely = np.flatnonzero(weights > (1 - top_p) * total / len(weights) / 2)
    likely = likely[np.argsort(-weights[likely])]
    sums = weights[likely].cumsum()
    sums = sums[: sums.searchsorted(top_p * total) + 1]
    return int(likely[sums.searchsorted(rng.random() * sums[-1])])
