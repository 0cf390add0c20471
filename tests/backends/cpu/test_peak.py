import math
from dataclasses import astuple

from ulna.backends.cpu import peak


def test_every_limit_is_measured():
    *rates, by_size = astuple(peak.measure(threads=2))
    assert by_size and all(0 < rate < math.inf for rate in [*rates, *by_size.values()])
