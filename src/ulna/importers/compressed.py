"""What the importers share in keeping weights compressed."""

from collections.abc import Iterator
from contextlib import contextmanager

from ulna.core import ModelError
from ulna.core.errors import WeightsError
from ulna.graph import Value


@contextmanager
def checking_weights(*parts: Value) -> Iterator[None]:
    """Goes round checks of those alone. If they are constant, a fault is raised at load even where axes are open."""
    try:
        yield
    except ModelError as error:
        if any(part.constant is None for part in parts):
            raise
        raise WeightsError(str(error)) from None
