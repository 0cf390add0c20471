"""Sizes that are known only when a model runs, so that one compiled plan serves many shapes.

A `Size` stands wherever an integer would, and arithmetic on it builds a formula over the model's open axes.
What code learns from it depends on how it asks:

    a == b            whether they are the same formula. False only means "not for every run"
    known(a, b)       whether a <= b in every run
    hint(a)           a typical value, for a cost model
    a < b, bool(a)    the answer for this run, and a guard that the plan then checks before each run
    equal(a, b)       likewise, for equality
    agree(a, b)       as `equal`, where the model is invalid unless it holds
    int(a), range(a)  nothing: it starts the compile over, with those axes fixed at this run's sizes

So code that was written for integers stays right, and at worst compiles for each size. The one trap is `==`, where
False must mean no more than a shortcut that is not taken.
"""

from ulna.core.formulas import Formulas
from ulna.core.sizes.assumptions import (
    Assumptions,
    Fixing,
    agree,
    current_assumptions,
    equal,
    is_compiling,
    is_nothing,
    shapes_agree,
    working_on,
)
from ulna.core.sizes.bounds import known, maximum, minimum, upper_bound
from ulna.core.sizes.size import (
    Size,
    Symbol,
    as_inequality,
    as_size,
    hint,
    hints,
    is_open,
    simplified,
    value_of,
)
from ulna.core.types import LARGEST

__all__ = [
    "LARGEST",
    "Assumptions",
    "Fixing",
    "Formulas",
    "Size",
    "Symbol",
    "agree",
    "as_inequality",
    "as_size",
    "current_assumptions",
    "equal",
    "hint",
    "hints",
    "is_compiling",
    "is_nothing",
    "is_open",
    "known",
    "maximum",
    "minimum",
    "shapes_agree",
    "simplified",
    "upper_bound",
    "value_of",
    "working_on",
]
