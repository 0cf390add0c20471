"""Where a layer runs."""

from ulna.core.records import frozen


@frozen
class Placement:
    """One of a model's layers, its backend, and why each backend that came before refused it."""

    layer: str
    kind: str
    backend: str
    refusals: dict[str, str]


class FallbackWarning(UserWarning):
    """Work does not run where it was meant to: a backend is absent or failed, or `reference` had to step in."""
