"""`frozen` gives what `dataclass(frozen=True)` gives."""

import copy
import dataclasses
import inspect
import pickle
from dataclasses import FrozenInstanceError, dataclass, field

import pytest

from ulna.core import frozen


def define(decorator):
    @decorator
    class Box:
        width: int
        height: int = 2
        label: str = field(default="", compare=False, repr=False)

    @decorator
    class Crate(Box):
        slats: tuple = field(default_factory=tuple)
        notes: dict = field(default_factory=dict, hash=False)

    @decorator
    class One:
        value: object

    @decorator
    class Empty:
        pass

    return [Box(1), Box(1, label="a"), Box(1, 3), Crate(1), Crate(1, slats=(4,)), One(1), One((1,)), Empty()]


def test_it_compares_hashes_and_prints_as_a_dataclass_does():
    def behavior(values):
        return [(repr(x), hash(x), dataclasses.asdict(x), [x == y for y in values]) for x in values]

    assert behavior(define(frozen)) == behavior(define(dataclass(frozen=True)))


@frozen
class Point:
    x: int
    y: int = 0


@pytest.mark.parametrize("name", ["x", "y", "z"])
def test_nothing_can_be_set_or_deleted(name):
    point = Point(1)
    with pytest.raises(FrozenInstanceError, match=f"its {name!r} cannot be changed"):
        setattr(point, name, 5)
    with pytest.raises(FrozenInstanceError):
        delattr(point, name)
    assert vars(point) == {"x": 1, "y": 0}


def test_it_is_copied_pickled_and_replaced():
    point = Point(1, 2)
    assert copy.copy(point) == copy.deepcopy(point) == pickle.loads(pickle.dumps(point)) == point
    assert dataclasses.replace(point, y=3) == Point(1, 3)


def test_an_ordinary_frozen_dataclass_can_extend_it():
    @dataclass(frozen=True)
    class Voxel(Point):
        z: int = 0

    assert dataclasses.astuple(Voxel(1, z=3)) == (1, 0, 3)


def test_the_options_and_a_class_s_own_methods_hold():
    @frozen(eq=False, kw_only=True)
    class Handle:
        number: int

        def __repr__(self):
            return "a handle"

    assert Handle(number=1) != Handle(number=1)
    assert repr(Handle(number=1)) == "a handle"
    with pytest.raises(TypeError):
        Handle(1)


def test_it_has_a_dataclass_signature():
    assert str(inspect.signature(Point)) == "(x: int, y: int = 0)"


@pytest.mark.parametrize(
    ("args", "keywords", "reason"),
    [
        ((), {"y": 1}, "missing a required argument: 'x'"),
        ((1, 2, 3), {}, "too many"),
        ((1,), {"x": 1}, "multiple values"),
        ((1,), {"z": 1}, "unexpected keyword argument 'z'"),
    ],
)
def test_wrong_arguments_are_refused(args, keywords, reason):
    with pytest.raises(TypeError, match=f"Point.*{reason}"):
        Point(*args, **keywords)
