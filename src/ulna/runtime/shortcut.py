"""Runs a network in about a microsecond of Python, on arrays that are just like the last ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ulna.core import Array
from ulna.graph import ENTROPY
from ulna.runtime.entropy import Entropy
from ulna.runtime.stage import Stage

Shortcut = Callable[[Any], dict[str, Array] | None]
"""Takes a feed and gives the results, or None if the feed has to go the long way."""


def no_shortcut(feed: Any) -> None:
    return None


def shortcut_to(stage: Stage, state: dict[str, Array], entropy: Entropy) -> Shortcut:
    """It does what `Dispatcher.run` would, with that stage alone, and keeps `state` current."""
    inputs = [(info.name, info.shape, info.dtype) for info in stage.inputs]
    outputs = [(info.name, info.shape, info.dtype) for info in stage.outputs]
    spare = {name: np.empty_like(initial) for name, initial in stage.states.items()}
    run, empty, ndarray, count = stage.executable.run, np.empty, np.ndarray, len(inputs)
    draws = ENTROPY in spare

    def shortcut(feed: Any) -> dict[str, Array] | None:
        if type(feed) is not dict:
            feed = {inputs[0][0]: feed} if inputs else feed
        if type(feed) is not dict or len(feed) != count:
            return None
        arrays = []
        for name, shape, dtype in inputs:
            x = feed.get(name)
            if type(x) is not ndarray or x.shape != shape or x.dtype != dtype or not x.flags.c_contiguous:
                return None
            arrays.append(x)
        results = {}
        for name, shape, dtype in outputs:
            results[name] = empty(shape, dtype)
        if not spare:
            run(*arrays, *results.values())
            return results
        if draws:
            state[ENTROPY] = entropy()
        run(*arrays, *map(state.__getitem__, spare), *results.values(), *spare.values())
        for name in spare:
            state[name], spare[name] = spare[name], state[name]
        return results

    if spare or not count == len(outputs) == 1:
        return shortcut
    ((name, shape, dtype),), ((result_name, result_shape, result_dtype),) = inputs, outputs

    def one_to_one(feed: Any) -> dict[str, Array] | None:
        """The same with no loops, which take half of its time."""
        x = feed.get(name) if type(feed) is dict and len(feed) == 1 else feed
        if type(x) is not ndarray or x.shape != shape or x.dtype != dtype or not x.flags.c_contiguous:
            return None
        run(x, result := empty(result_shape, result_dtype))
        return {result_name: result}

    return one_to_one
