"""Imports of the packages that a small install, which has only NumPy, goes without."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ulna.core.errors import DeviceError
from ulna.core.forks import delaying_forks


@contextmanager
def importing(package: str, purpose: str) -> Iterator[None]:
    """For a block that imports it. If it is missing, the error says what it was needed for."""
    try:
        with delaying_forks():
            yield
    except ModuleNotFoundError as error:
        raise DeviceError(
            f"{purpose} needs {package}, which is not installed; install it, or load a .ulna file that has code "
            "for this processor, with trust_code=True"
        ) from error


@cache
def is_installed(package: str) -> bool:
    """It does not import the package."""
    with delaying_forks():
        from importlib.util import find_spec

        return find_spec(package) is not None


def add_numpy_types() -> None:
    """Gives NumPy the names of bfloat16 and of the types that are smaller still."""
    with importing("ml_dtypes", "a type that NumPy lacks"):
        import ml_dtypes  # noqa: F401
