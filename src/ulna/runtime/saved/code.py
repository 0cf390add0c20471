"""Makes the machine code that a `.ulna` file holds, for each way that a network can run its model."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import combinations

from ulna.backends.base import Backend
from ulna.backends.cpu.foreign import ForeignCpu
from ulna.backends.cpu.isa import architecture_of
from ulna.core import InputError, ModelError, Shapes, UnsupportedError
from ulna.core.selection import Selection
from ulna.options import Options
from ulna.runtime.covering import cover
from ulna.runtime.saved.bundle import Bundle
from ulna.runtime.saved.circumstances import StoredCode, Target
from ulna.runtime.source import Source
from ulna.runtime.variants import Variants

_MOST_OPTIONAL = 3
"""Of a model's optional inputs, up to so many are served in every combination. More are served all together."""


def stored_code(source: Source, backends: Sequence[Backend], options: Options, cpu: str | None) -> StoredCode:
    """For those backends on this machine, or else for the processor of that name."""
    foreign = None if cpu is None else ForeignCpu.named(cpu, options)
    bundle, others = Bundle(), []

    def add(selection: Selection | None, shapes: Shapes) -> None:
        selected = source.selecting(selection) if selection else source
        with closing(Variants(selected, [foreign] if foreign else backends, shapes)) as variants:
            bundle.add(selection, variants.outline, cover(variants))

    add(None, options.shapes)
    for selection, shapes, words in _other_uses(source, options):
        try:
            add(selection, shapes)
            others.append(selection)
        except (InputError, ModelError, UnsupportedError) as error:
            warnings.warn(f"the stored code does not serve {words}: {error}", stacklevel=3)
    target = Target(architecture_of(foreign.isa.triple), foreign.isa.needs) if foreign else None
    return StoredCode(bundle.block(), target, others)


def _other_uses(source: Source, options: Options) -> Iterator[tuple[Selection, Shapes, str]]:
    """Each with the shapes that a network gives it, and its words for a warning."""
    own, described = source.selection, source.description.records()
    signatures = [] if options.carry else list(described.get("signatures", ()))
    for name in signatures[1:] if own.signature is None else signatures:
        if name != own.signature:
            yield Selection(name), {}, f"the signature {name!r}"
    optional = list(described.get("optional_inputs", ()))
    for count in range(1, len(optional) + 1) if len(optional) <= _MOST_OPTIONAL else [len(optional)]:
        for fed in combinations(optional, count):
            yield own._replace(optional_inputs=fed), options.shapes, f"runs that feed {list(fed)}"
