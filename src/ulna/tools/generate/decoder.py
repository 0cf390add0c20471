"""Runs a decoder on a growing list of tokens, and keeps its cache for as long as the list starts the same."""

from collections.abc import Callable
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np

import ulna
from ulna.core import Array, InputError, ModelError
from ulna.runtime.network import carried_rows, keep_rows
from ulna.runtime.source import opened

_CARRY = {"past_key_values.*": "present.*"}
_PIECE = 128
"""Tokens of a prompt for one run. More would take more memory, and be no faster."""
_INPUTS: dict[str, Callable[[list[int], int], Any]] = {
    "input_ids": lambda tokens, start: [tokens[start:]],
    "attention_mask": lambda tokens, start: np.ones((1, len(tokens)), np.int64),
    "position_ids": lambda tokens, start: [range(start, len(tokens))],
    "cache_position": lambda tokens, start: range(start, len(tokens)),
    "use_cache_branch": lambda tokens, start: [start > 0],
    "num_logits_to_keep": lambda tokens, start: 1,
}
"""For a run on the tokens from `start` on."""


class Decoder:
    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        try:
            self.network = ulna.load(path, **options | {"carry": options.get("carry") or _CARRY})
        except InputError:
            names = [x.name for x in opened(path, {})[0].inputs({})]
            if options.get("carry") or any(name.startswith("past_key_values.") for name in names):
                raise
            raise ModelError(
                f"{path} is no decoder with a cache: it has no inputs past_key_values.*, only {names}"
            ) from None
        inputs, outputs = ([x.name for x in side] for side in (self.network.inputs, self.network.outputs))
        if missing := [
            name for name, side in (("input_ids", inputs), ("logits", outputs)) if name not in side
        ]:
            raise ModelError(f"{path} is no decoder of text: it has no {' and no '.join(missing)}")
        if unknown := [name for name in inputs if name not in _INPUTS]:
            raise ModelError(f"{path} is no decoder of text alone: it also takes {unknown}")
        self._seen: list[int] = []
        self._settled = 0
        """How many of those the cache has. After an interrupted run, it may have them all."""

    def rewind(self, tokens: list[int]) -> int:
        """Drops from the cache what these do not start with, and their last. Gives how many it still has."""
        seen, wanted = self._seen, tokens[:-1]
        if self._settled == len(seen) and wanted[: len(seen)] == seen:
            return len(seen)
        rows = carried_rows(self.network)
        kept = sum(takewhile(bool, map(eq, seen[:rows], wanted))) if rows in (self._settled, len(seen)) else 0
        self._settled = -1
        if kept:
            keep_rows(self.network, kept)
        else:
            self.network.reset()
        self._seen, self._settled = seen[:kept], kept
        return kept

    def logits_after(self, tokens: list[int]) -> Array:
        for start in range(self.rewind(tokens), len(tokens), _PIECE):
            self._seen = seen = tokens[: start + _PIECE]
            feed = {x.name: np.asarray(_INPUTS[x.name](seen, start), x.dtype) for x in self.network.inputs}
            logits = self.network.run(feed)["logits"][0, -1].astype(np.float32)
            self._settled = len(seen)
        return logits
