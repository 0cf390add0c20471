"""Makes Python collect garbage less often while Ulna is imported, and while a model is compiled.

A compile makes millions of small objects, and many of them live until it ends. At the usual pace the collector
searches them all again and again, which takes a sixth of the time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Of several threads within it, the first restores the pace. A program's own slower pace is left alone."""
    pace = gc.get_threshold()
    if not 0 < pace[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    try:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *pace[1:])
        yield
    finally:
        gc.set_threshold(*pace)


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """For imports. What they make goes straight to the oldest generation, with no search of it for garbage."""
    with collecting_seldom():
        yield
        if not gc.get_freeze_count():  # A program's own frozen objects have to stay so.
            gc.freeze()
            gc.unfreeze()
