"""Whole numbers of tiles, blocks and aligned bytes."""


def ceil_divide(total: int, each: int) -> int:
    """How many parts of that size cover the total."""
    return (total + each - 1) // each


def round_up(total: int, each: int) -> int:
    """To a multiple of `each`."""
    return ceil_divide(total, each) * each
