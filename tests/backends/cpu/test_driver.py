"""How the driver shares a step's tasks, seen through kernels that only keep count."""

from dataclasses import replace

import numpy as np
import pytest

import ulna
from tests import models
from tests.conftest import finish, start_python
from ulna.backends.cpu import abi, isa
from ulna.backends.cpu.backend import Cpu
from ulna.backends.cpu.calling import KernelCall, calls_of
from ulna.backends.cpu.runner import Runner
from ulna.loops import INDEX, Kernel
from ulna.loops.llvm import module, render
from ulna.native.code import Library, machine_code, needs_jit
from ulna.options import Options

THREADS = 5


@pytest.fixture
def run(monkeypatch):
    """Runs steps of (tasks, threads, pieces), in which `write(k, counts, task)` is the whole of a task."""
    monkeypatch.setattr("ulna.backends.cpu.backend.usable_cores", lambda: THREADS)
    cpu, host = Cpu("cpu", Options(threads=THREADS, pool=ulna.MemoryPool())), isa.host()
    real = cpu.prepare(ulna.optimize(models.convolutions(depth=1), backends=["cpu"]).parts[0]).program

    def run(write, steps, counts):
        k = Kernel()
        _, bases, first, last = k.buffer(INDEX), k.buffer(INDEX), k.parameter(INDEX), k.parameter(INDEX)
        with k.loop(last, first) as task:
            write(k, k.pointer(bases.load(abi.Base.COUNT), INDEX), task)
        objects = {"count": machine_code(module({"count": render(k)}), host.triple)}
        kernels = Library.of(objects, needs_jit(host.triple))
        calls = calls_of([KernelCall("count", *step, table=[]) for step in steps], 0, 0)
        Runner(replace(real, kernels=kernels, constants=[], calls=calls, arrays=1), cpu).run(counts)
        return counts.tolist()

    yield run
    cpu.close()


def test_each_task_runs_once_however_its_step_is_shared(run):
    noise = np.random.default_rng(0)
    steps = noise.integers(1, [60, THREADS + 1, 9], (3000, 3)).tolist()

    def count(k, counts, task):
        with k.loop(task * 20):  # Uneven work, in which a second thread would lose an update.
            counts.store(task, counts.load(task).pinned("r"))
        counts.store(task, counts.load(task) + 1)

    wanted = [sum(task < tasks for tasks, _, _ in steps) for task in range(60)]
    assert run(count, steps, np.zeros(60, np.int64)) == wanted


@pytest.mark.parametrize("stuck", [0, 4])
def test_the_rest_of_a_stuck_threads_share_is_taken_by_another(run, stuck):
    """The first task of one share waits for the last, which would be for ever if the share were its thread's alone."""

    def wait(k, done, task):
        with k.when(task.equal(stuck)), k.loop(1 << 35):
            k.leave_if(k.effect("atomic_load", [(done + stuck + 3).address], INDEX).not_equal(0))
        done.store(task, task.equal(stuck).select(done.load(stuck + 3), 1))

    assert run(wait, [(8, 2, 4)], np.zeros(8, np.int64)) == [1] * 8


def test_workers_wake_a_sleeping_caller_as_on_windows(empty_cache):
    program = """
        import faulthandler, ulna
        from tests import models
        from ulna.backends.cpu import driver
        faulthandler.dump_traceback_later(60, exit=True)
        driver._oversleeps, driver._SPINS = lambda isa: True, 0
        graph, x = models.convolutions(depth=2), models.uniform(1, 32, 32, 16)
        alone, shared = (ulna.load(graph, backends=["cpu"], threads=count) for count in (1, 3))
        wanted = alone.run(x)["y"]
        print(all((shared.run(x)["y"] == wanted).all() for _ in range(300)))
    """
    assert finish(start_python(program)) == "True\n"
