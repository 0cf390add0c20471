import os
import weakref
from concurrent.futures import wait

import numpy as np
import pytest

from ulna.backends.opencl import copying
from ulna.native.memory import aligned

SIZE = (5 << 20) + 77


@pytest.fixture(params=["helpers", "no thread", "no native code"])
def copiers(request, monkeypatch):
    def refuse(*_):
        raise RuntimeError("cannot schedule new futures after interpreter shutdown")

    monkeypatch.setattr(copying, "usable_cores", lambda: 4)
    if request.param == "no thread":
        monkeypatch.setattr(copying.ThreadPoolExecutor, "submit", refuse)
    elif request.param == "no native code":
        monkeypatch.setattr(copying, "_native", lambda: None)
    yield (made := copying.Copiers())
    made.close()


def noise():
    return np.random.default_rng(0).integers(1, 256, SIZE + 1, np.uint8)[1:]


@pytest.mark.parametrize(("streams", "shift"), [(True, 0), (True, 3), (False, 0)])
def test_a_copy_grows_from_its_start_and_keeps_within_its_size(copiers, streams, shift):
    source, target = noise(), aligned(SIZE + 100)[shift:]
    target[:] = 0
    copy = copiers.start(source, target, streams, SIZE)
    done = copy.advance(1_000_001, SIZE)
    assert done >= 1_000_001 and np.array_equal(target[:done], source[:done])
    copy.finish()
    assert np.array_equal(target[:SIZE], source) and not target[SIZE:].any()


def test_bytes_are_not_read_before_they_are_ready(copiers):
    wanted, source, target, ready = noise(), np.zeros(SIZE, np.uint8), np.zeros(SIZE, np.uint8), 0
    copy = copiers.start(source, target, False, 0)
    for end in (*range(700_001, SIZE, 700_001), SIZE):
        source[ready:end] = wanted[ready:end]
        copy.advance(ready := end, end)
    copy.finish()
    assert np.array_equal(target, wanted)


def test_helpers_that_tired_of_waiting_come_back(monkeypatch):
    monkeypatch.setattr(copying, "usable_cores", lambda: 2)
    copiers, source, target = copying.Copiers(), noise(), np.zeros(SIZE, np.uint8)
    copy = copiers.start(source, target, False, 0)
    wait(copy.helpers.values())
    copy.advance(0, ready=SIZE)
    assert not target.any()
    copy.summon()
    wait(copy.helpers.values())
    assert np.array_equal(target, source)
    copiers.close()


def test_a_finished_copy_lets_go_of_its_arrays(copiers):
    source = noise()
    alive, copy = weakref.ref(source), copiers.start(source, np.empty_like(source), False, SIZE)
    copy.finish()
    del source
    assert alive() is None


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system places threads by itself")
def test_helpers_have_cores_of_their_own(monkeypatch):
    masks = []
    monkeypatch.setattr(copying, "usable_cores", lambda: 4)
    monkeypatch.setattr(copying, "present_core", lambda: 3)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, cores: masks.append(cores))
    copiers, source = copying.Copiers(), np.ones(8 << 20, np.uint8)
    for _ in range(2):
        copiers.start(source, np.empty_like(source), False, source.size).finish()
    copiers.close()
    assert all(masks) and sorted(core for mask in masks for core in mask) == [0, 1, 2, 4, 5, 6, 7]
