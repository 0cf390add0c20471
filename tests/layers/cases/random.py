"""The literal answers are those that Philox's authors publish with Random123."""

from tests.layers.case import cases, known, plain
from ulna.layers import Philox


def scalars(*values):
    return [plain(value, "int64") for value in values]


CASES = [
    *cases("philox", Philox((3, 19)), *scalars(-5, 2**40 + 1, 2**32 - 20), types=["int64"]),
    *known(
        "philox-zeros",
        Philox(()),
        *scalars(0, 0, 0),
        gives=(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8),
        types=["int64"],
    ),
    *known(
        "philox-ones",
        Philox(()),
        *scalars(-1, -1, -1),
        gives=(0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD),
        types=["int64"],
    ),
]
