"""Compiling in worker processes gives what compiling here gives, whatever happens to the workers."""

import logging
import multiprocessing
import subprocess
import sys
import time

import pytest

from ulna.native import farm, toolchain
from ulna.native.code import machine_code

TARGET = toolchain.host().triple, "", ""
TEXTS = [f"define i32 @f() {{ ret i32 {number} }}" for number in range(4)]


def here(text):
    return machine_code(text, *TARGET)


@pytest.fixture(autouse=True)
def workers(monkeypatch):
    """Those that have been started. Any module is enough to start one."""
    started, start = [], subprocess.Popen
    monkeypatch.setattr(farm, "_CHARACTERS_FOR_A_WORKER", 1)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    yield started
    assert all(worker.returncode is not None for worker in started)


def hand_over(own, texts):
    """Returns once workers have taken all that was added."""
    for text in texts:
        own.add(text)
    deadline = time.monotonic() + 60
    while not own._waiting.empty():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def compile_in_workers():
    with farm.Farm(TARGET, 3) as own:
        hand_over(own, TEXTS)
        assert dict(own.finish(TEXTS, pytest.fail)) == {text: here(text) for text in TEXTS}


def test_workers_make_the_same_objects(workers):
    compile_in_workers()
    assert len(workers) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_daemon_process_can_have_workers():
    daemon = multiprocessing.get_context("fork").Process(target=compile_in_workers, daemon=True)
    daemon.start()
    daemon.join()
    assert daemon.exitcode == 0


def test_the_caller_compiles_what_a_dead_worker_took(workers):
    with farm.Farm(TARGET, 2) as own:
        hand_over(own, TEXTS[:1])
        workers[0].kill()
        workers[0].wait()
        for text in TEXTS[1:]:
            own.add(text)
        assert dict(own.finish(TEXTS, here)) == {text: here(text) for text in TEXTS}


def test_a_worker_that_is_sent_more_than_a_pipe_holds_can_answer_with_as_much():
    texts = [f'@c = constant [200000 x i8] c"{letter * 200_000}"' for letter in "abc"]
    with farm.Farm(TARGET, 2) as own:
        hand_over(own, texts)
        assert dict(own.finish(texts, pytest.fail)) == {text: here(text) for text in texts}


def test_an_error_in_a_worker_is_raised_by_the_caller():
    with farm.Farm(TARGET, 2) as own:
        hand_over(own, ["nonsense"])
        with pytest.raises(RuntimeError, match="LLVM IR parsing error"):
            dict(own.finish(["nonsense"], here))


@pytest.mark.parametrize("processes", [1, 2])
def test_texts_of_a_compile_that_started_over_are_left_out(processes):
    with farm.Farm(TARGET, processes) as own:
        for text in (*TEXTS, TEXTS[1]):
            own.add(text)
        assert dict(own.finish(TEXTS[1:2], here)) == {TEXTS[1]: here(TEXTS[1])}


def test_an_interrupt_ends_the_workers(workers):
    def interrupted():
        with farm.Farm(TARGET, 2) as own:
            own.add(TEXTS[0])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert workers[0].returncode is not None


@pytest.mark.parametrize(
    ("processes", "executable"), [(1, sys.executable), (2, "uwsgi"), (2, None), (2, "absent/python")]
)
def test_the_caller_works_alone_where_it_must(processes, executable, workers, monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", executable)
    with caplog.at_level(logging.INFO, "ulna"), farm.Farm(TARGET, processes) as own:
        for text in TEXTS:
            own.add(text)
        assert dict(own.finish(TEXTS, here)) == {text: here(text) for text in TEXTS}
    assert not workers
    assert ("did not start" in caplog.text) == (executable == "absent/python")
