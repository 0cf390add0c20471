"""Compiles ahead of time the variants that a model's runs will need."""

from contextlib import suppress

from ulna.core import InputError
from ulna.runtime.source import likely_shapes
from ulna.runtime.variants import Variants


def cover(variants: Variants) -> None:
    for shapes in likely_shapes(variants.resizable):
        with suppress(InputError):
            variants.prepare(list(shapes.values()))
