"""What a program that runs for months needs. `benchmarks/longevity.py` has the full counts, and the times."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from itertools import count

import numpy as np
import pytest

import ulna
from tests.conftest import finish, start_python
from tests.models import DIGITS, convolutions, doubling, uniform

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, or forks")
compiled = pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)
FEEDS = [uniform(1, 32, 32, 16, seed=seed) for seed in range(4)]


@cache
def _answers(backend):
    with ulna.load(convolutions(), backends=[backend], threads=1) as network:
        return [network.run(x)["y"].tobytes() for x in FEEDS]


@pytest.fixture(autouse=True)
def _four_cores(monkeypatch):
    monkeypatch.setattr("ulna.backends.cpu.backend.usable_cores", lambda: 4)


def _load(backend="cpu", **options):
    return ulna.load(convolutions(), backends=[backend], threads=2, **options)


def _workers():
    return {thread for thread in threading.enumerate() if thread.name == "ulna"}


def _interrupt(action, handler, moment):
    """Calls the handler at one of the places where Python might for a signal. False if there are fewer."""
    places = count()

    def watch(frame, event, _):
        if event in ("call", "c_return") and "ulna" in frame.f_globals["__name__"] and next(places) == moment:
            sys.setprofile(None)
            handler()

    sys.setprofile(watch)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(places) > moment


@on_linux
@pytest.mark.parametrize(
    ("backend", "runs", "loads"), [("cpu", 100_000, 150), ("opencl", 3000, 30)], indirect=["backend"]
)
def test_runs_and_loads_leak_nothing(backend, runs, loads):
    program = """
        import gc, os, sys, ulna
        from tests.models import DIGITS, accumulator, uniform

        def held():
            gc.collect()
            sys._clear_type_cache()
            pages = int(open("/proc/self/statm").read().split()[1])
            counts = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]
            return pages * os.sysconf("SC_PAGESIZE"), sys.getallocatedblocks(), *counts

        def live(runs, loads):
            images, x = uniform(8, 1, 28, 28), uniform(3)
            model = DIGITS if sys.argv[1] == "cpu" else ulna.Graph()  # Only cpu has a warm start.
            if model != DIGITS:
                model.output(model.add(ulna.layers.Unary("relu"), model.input("image", images.shape)))
            with ulna.load(accumulator(), backends=sys.argv[1]) as network:
                for _ in range(runs):
                    network.run(x)
            for count in range(loads):
                network = ulna.load(model, backends=sys.argv[1], threads=2, shapes={"image": images.shape})
                network.run(images)
                if count % 2:
                    network.close()

        live(100, 5)
        before = held()
        live(*map(int, sys.argv[2:]))
        print(*(after - first for after, first in zip(held(), before)))
    """
    nbytes, blocks, handles, threads = map(int, finish(start_python(program, backend, runs, loads)).split())
    assert nbytes < 1 << 20
    assert blocks < 150
    assert handles == threads == 0


def test_threads_end_on_close_or_when_the_network_is_dropped():
    gc.collect()
    before, closed, dropped = _workers(), _load(), _load()
    assert len(_workers() - before) == 2
    closed.close()
    del dropped
    assert not _workers() - before


def test_there_are_never_more_threads_than_cores():
    before = _workers()
    with ulna.load(convolutions(), backends=["cpu"], threads=64) as network:
        assert len(_workers() - before) == 3
        assert network.run(FEEDS[0])["y"].tobytes() == _answers("cpu")[0]


def test_threads_can_load_at_once(empty_cache):
    def load_and_run(size):
        return ulna.load(doubling(size), backends=["cpu"]).run(np.ones(size, np.float32))["y"].sum()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(load_and_run, [33, 33, 34, 35])) == [66, 66, 68, 70]


@on_linux
def test_idle_threads_sleep():
    before = _workers()
    with _load() as network:
        network.run(FEEDS[0])
        (worker,) = _workers() - before
        clock, spent = time.pthread_getcpuclockid(worker.ident), [-1]
        while spent[-3:] != spent[-1:] * 3 and len(spent) < 200:
            time.sleep(0.02)
            spent.append(time.clock_gettime_ns(clock))
        with open(f"/proc/self/task/{worker.native_id}/stat") as status:
            assert status.read().rpartition(")")[2].split()[0] == "S"
        assert len(spent) < 200


def test_a_clone_runs_at_the_same_time_and_a_pools_networks_take_turns():
    pool, started, may_end = ulna.MemoryPool(), threading.Event(), threading.Event()
    first, second = (ulna.load(doubling(1), backends=["cpu"], pool=pool) for _ in range(2))
    clone = first.clone()

    class Slow:
        def __array__(self, *_, **__):
            started.set()
            may_end.wait(60)
            return np.float32([1])

    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(first.run, Slow())]
        started.wait(60)
        runs += [threads.submit(network.run, [2]) for network in (first, second)]
        assert clone.run([3])["y"] == 6
        assert not wait(runs, 0.05).done
        may_end.set()
        assert [run.result()["y"] for run in runs] == [2, 4, 4]


@compiled
@pytest.mark.parametrize("sharing", ["one network", "clones", "one pool"])
def test_threads_run_while_another_closes(backend, sharing):
    pool = ulna.MemoryPool()
    first = _load(backend, pool=pool)
    ways = {
        "one network": lambda: first,
        "clones": first.clone,
        "one pool": lambda: _load(backend, pool=pool),
    }
    networks, under_way = [first, *(ways[sharing]() for _ in FEEDS[1:])], threading.Barrier(len(FEEDS) + 1)

    def run_until_closed(network, x):
        seen = {network.run(x)["y"].tobytes() for _ in range(10)}
        under_way.wait(60)
        with pytest.raises(ulna.Error, match="closed"):
            while True:
                seen.add(network.run(x)["y"].tobytes())
        return seen

    with ThreadPoolExecutor(len(FEEDS)) as threads:
        results = threads.map(run_until_closed, networks, FEEDS)
        under_way.wait(60)
        for network in networks:
            pool.release()
            network.close()
        assert list(results) == [{answer} for answer in _answers(backend)]


@compiled
@pytest.mark.parametrize("earlier_runs", [0, 1])
def test_a_signals_handler_may_close_the_network_that_is_running(backend, earlier_runs):
    first = _load(backend)
    for moment in count():
        network, found = first.clone(), []
        for _ in range(earlier_runs):
            network.run(FEEDS[1])

        def run(network=network, found=found):
            with suppress(ulna.Error):
                found.append(network.run(FEEDS[0])["y"].tobytes())

        if not _interrupt(run, network.close, moment):
            break
        assert found in ([], _answers(backend)[:1])
        with pytest.raises(ulna.Error, match="closed"):
            network.run(FEEDS[0])
    assert moment > 2


@compiled
def test_ctrl_c_at_any_moment_leaves_no_network_with_freed_memory(backend):
    pool = ulna.MemoryPool()
    networks = [_load(backend, pool=pool) for _ in range(2)]

    def release_and_run():
        pool.release()
        networks[0].run(FEEDS[0])

    for moment in count():
        if not _interrupt(release_and_run, partial(signal.default_int_handler, signal.SIGINT, None), moment):
            break
        assert networks[1].run(FEEDS[1])["y"].tobytes() == _answers(backend)[1]
        assert pool.nbytes
        assert networks[0].run(FEEDS[0])["y"].tobytes() == _answers(backend)[0]
    assert moment > 10


@on_linux
def test_a_fork_in_the_middle_of_another_threads_load_can_load():
    program = """
        import itertools, os, signal, threading, time, ulna
        from tests.models import doubling

        def load(size):
            return ulna.load(doubling(size), backends=["cpu"], cache=False)

        def keep_loading():
            for size in itertools.count(3):
                load(size).close()

        load(1)
        threading.Thread(target=keep_loading, daemon=True).start()
        for _ in range(10):
            time.sleep(0.01)
            if not (child := os.fork()):
                signal.alarm(15)
                os._exit(int(load(2).run([1, 2])["y"].sum() != 6))
            print(os.waitpid(child, 0)[1], flush=True)
    """
    assert finish(start_python(program)).split() == ["0"] * 10


@on_linux
@pytest.mark.parametrize("module", ["ulna.backends.reference", "llvmlite.binding"])
def test_a_fork_in_the_middle_of_another_threads_import_can_load(module):
    program = """
        import os, signal, sys, threading, time, ulna

        class Slow:
            def find_spec(self, name, *_):
                if name == sys.argv[2] and not importing.is_set():
                    importing.set()
                    time.sleep(0.2)

        def load():
            return ulna.load(sys.argv[1], backends="cpu,reference", cache=False)

        importing = threading.Event()
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=load, daemon=True).start()
        assert importing.wait(60)
        if not (child := os.fork()):
            signal.alarm(60)
            __import__(sys.argv[2])
            os._exit(ulna.load(sys.argv[1], backends="reference").outputs[0].shape != (1, 10))
        print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
    """
    assert finish(start_python(program, DIGITS, module)).split() == ["0"]


@on_linux
def test_a_fork_that_a_load_is_waiting_for_goes_ahead_and_its_child_says_so():
    program = """
        import os, threading, pytest, ulna
        from tests.models import doubling
        from ulna.core import forks

        def load():
            with forks.delaying_forks():
                loading.set()
                forked.wait()

        forks._PATIENCE_SECONDS, loading, forked = 0.1, threading.Event(), threading.Event()
        threading.Thread(target=load).start()
        loading.wait()
        if not (child := os.fork()):
            with pytest.raises(ulna.Error, match="spawn"):
                ulna.load(doubling(2))
            os._exit(0)
        forked.set()
        print(os.waitpid(child, 0)[1], *ulna.load(doubling(2), backends="reference").run([1, 2])["y"])
    """
    assert finish(start_python(program)).split() == ["0", "2.0", "4.0"]


@on_linux
def test_a_fork_in_the_middle_of_a_run_can_use_the_network():
    program = """
        import os, signal, threading, ulna
        from tests.models import convolutions, uniform

        network, x = ulna.load(convolutions(), backends=["cpu"], threads=2), uniform(1, 32, 32, 16)
        wanted = network.run(x)["y"]
        threading.Thread(target=lambda: [network.run(x) for _ in iter(int, 1)], daemon=True).start()
        for _ in range(10):
            if not (child := os.fork()):
                signal.alarm(60)
                right = all((each.run(x)["y"] == wanted).all() for each in (network, network.clone()))
                network.close()
                os._exit(not right)
            print(os.waitpid(child, 0)[1])
    """
    assert finish(start_python(program)).split() == ["0"] * 10


@on_linux
@pytest.mark.parametrize("backend", ["opencl"], indirect=True)
def test_a_fork_cannot_use_its_parents_opencl_and_says_so(backend):
    program = """
        import multiprocessing, os, signal, pytest, ulna
        from tests.models import doubling

        network = ulna.load(doubling(2), backends=["opencl"])
        if not (child := os.fork()):
            signal.alarm(60)
            for use in lambda: network.run([1, 2]), lambda: ulna.load(doubling(2), backends=["opencl"]):
                with pytest.raises(ulna.DeviceError, match="spawn"):
                    use()
            print(*ulna.load(doubling(2), backends=["opencl", "cpu"]).run([1, 2])["y"], flush=True)
            os._exit(0)
        with multiprocessing.get_context("fork").Pool(1) as processes:
            with pytest.raises(ulna.DeviceError, match="spawn"):
                processes.apply_async(network.run, [[1, 2]]).get(60)
        print(os.waitpid(child, 0)[1], *network.run([3, 4])["y"])
    """
    assert finish(start_python(program)).split() == ["2.0", "4.0", "0", "6.0", "8.0"]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}))
def test_a_network_can_be_sent_to_other_processes(method):
    network, images = ulna.load(DIGITS, backends=["cpu"]), list(uniform(3, 1, 1, 28, 28))
    with multiprocessing.get_context(method).Pool(1) as processes:
        found = processes.map_async(network.run, images).get(100)
    np.testing.assert_equal(found, list(map(network.run, images)))


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
@compiled
def test_ctrl_c_leaves_the_network_working_and_exit_needs_no_close(backend):
    program = """
        import signal, sys, threading, ulna
        from tests.models import convolutions, uniform

        signal.signal(signal.SIGINT, signal.default_int_handler)
        network, x = ulna.load(convolutions(), backends=sys.argv[1], threads=3), uniform(1, 32, 32, 16)
        wanted, twin = network.run(x)["y"], network.clone()
        threading.Thread(target=lambda: [twin.run(x) for _ in iter(int, 1)], daemon=True).start()
        try:
            print("running", flush=True)
            while True:
                network.run(x)
        except KeyboardInterrupt:
            print((network.run(x)["y"] == wanted).all())
    """
    process = start_python(program, backend)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == "True\n"
