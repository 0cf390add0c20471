"""Seeded properties of the algebra of sizes, against Python's own integers."""

import json
import operator
import pickle
import random
from contextlib import suppress

import numpy as np
import pytest

from ulna.core.sizes import (
    LARGEST,
    Assumptions,
    Fixing,
    Formulas,
    Symbol,
    agree,
    equal,
    is_open,
    known,
    maximum,
    minimum,
    simplified,
    upper_bound,
    value_of,
)

SYMBOLS = [Symbol(number, name, 128).size for number, name in enumerate("abc")]
A, B, C = SYMBOLS
SMALL = (0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16)
VALUES = (*SMALL, 17, 63, 64, 1000, 2**16, LARGEST - 1, LARGEST)
DIVISORS = (1, 2, 2, 3, 4, 6, 8, 16, -1, -2, -3)
SEEDS = range(3)


def formula(rng, depth=3):
    """A function that does the same arithmetic on sizes and on integers."""
    if not depth or rng.random() < 0.15:
        number, constant = rng.randrange(4), rng.randint(-9, 17)
        return lambda sizes: (*sizes, constant)[number]
    x, y, divisor = formula(rng, depth - 1), formula(rng, depth - 1), rng.choice(DIVISORS)
    if rng.random() < 0.4:
        function = rng.choice([operator.floordiv, operator.floordiv, operator.mod, operator.mul])
        return lambda sizes: function(x(sizes), divisor)
    function = rng.choice([operator.add, operator.add, operator.sub, operator.mul, least, most, quotient])
    return lambda sizes: function(x(sizes), y(sizes))


def least(x, y):
    return minimum(x, y) if is_open(x, y) else min(x, y)


def most(x, y):
    return maximum(x, y) if is_open(x, y) else max(x, y)


def quotient(x, y):
    """It has no meaning where the divisor is 0."""
    return x // most(y, 1)


def runs(rng, count, values=VALUES):
    return [[rng.choice(values) for _ in SYMBOLS] for _ in range(count)]


@pytest.mark.parametrize("seed", SEEDS)
def test_arithmetic_is_that_of_integers(seed):
    rng = random.Random(seed)
    functions = [formula(rng) for _ in range(150)]
    sizes = [function(SYMBOLS) for function in functions]
    formulas = Formulas(*json.loads(json.dumps(Formulas.of(sizes).flatten())))
    assert pickle.loads(pickle.dumps(sizes)) == sizes
    for run in runs(rng, 20):
        wanted = tuple(function(run) for function in functions)
        assert tuple(value_of(size, run) for size in sizes) == wanted
        assert formulas(run) == wanted
        assert all(value <= upper_bound(size) for value, size in zip(wanted, sizes, strict=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_known_holds_in_every_run(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(400):
        low, high = formula(rng, 2), formula(rng, 2)
        trials = runs(rng, 30, SMALL) + runs(rng, 10)
        # The claim that only just fails in one of the runs is the likeliest to be proved by mistake.
        gap = min(high(run) - low(run) for run in trials)
        assert not known(low(SYMBOLS) + gap + 1, high(SYMBOLS)), (low(SYMBOLS), high(SYMBOLS), gap)
        proved += known(low(SYMBOLS) + gap, high(SYMBOLS))
    assert proved > 50


@pytest.mark.parametrize("seed", SEEDS)
def test_every_run_that_passes_the_guards_gets_the_same_answers(seed):
    rng, others = random.Random(seed), 0
    questions = [operator.lt, operator.ge, equal, agree, agree]
    for _ in range(60):
        first, *trials = runs(rng, 150, SMALL[:9])
        assumptions, answers = Assumptions(first), []
        with assumptions.in_force():
            for _ in range(3):
                ask, x, y = rng.choice(questions), formula(rng, 2), formula(rng, 1)
                gap = x(first) - y(first) + rng.choice([0, 0, 0, 1])
                answers.append((ask, x, y, gap, ask(x(SYMBOLS), y(SYMBOLS) + gap)))
            if rng.random() < 0.2:
                with suppress(Fixing):
                    int(rng.choice(SYMBOLS))
            later = [
                (function, simplified(function(SYMBOLS))) for function in [formula(rng) for _ in range(3)]
            ]
        guards = Formulas.of(assumptions.guards)
        passing = [run for run in (first, *trials) if min(guards(run), default=0) >= 0]
        assert passing[0] is first
        others += sum(run != first for run in passing)
        for run in passing:
            assert all(ask(x(run), y(run) + gap) == answer for ask, x, y, gap, answer in answers)
            assert all(value_of(size, run) == function(run) for function, size in later)
    assert others > 300


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((A + B) * (A - B), A * A - B * B),
        (A * B * 6 // (2 * B), 3 * A),
        ((4 * A + 2) // 2, 2 * A + 1),
        (((A + 1) // 2 + 1) // 2, (A + 3) // 4),
        (8 * A % 4, 0),
        (minimum(A, A + B), A),
        (maximum(A, B), maximum(B, A)),
    ],
)
def test_equal_formulas_have_one_form(x, y):
    assert x == y and hash(x) == hash(y)


def test_an_equality_makes_two_formulas_one():
    with Assumptions([3, 5, 8]).in_force():
        assert agree(A + B, C) and simplified(A + B) == simplified(C)
    with Assumptions([12, 0, 0]).in_force():
        assert agree(A % 4, 0) and simplified(A // 4 * 4) == simplified(A)


@pytest.mark.parametrize(
    "ask", [int, range, np.arange, lambda x: x / 2, lambda x: np.ones(2) / x, lambda x: x * 0.5]
)
def test_asking_for_a_value_fixes_only_the_symbols_of_that_size(ask):
    with (assumptions := Assumptions([3, 5, 8])).in_force():
        with pytest.raises(Fixing):
            ask(A + B)
        np.testing.assert_equal(ask(A + B), ask(8))
        assert simplified(A * C) == 3 * C
    assert sorted(map(str, assumptions.fixed)) == ["a", "b"]
