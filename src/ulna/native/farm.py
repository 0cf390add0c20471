"""Compiles many modules at once. llvmlite has one lock for a process, so that takes other processes.

Each worker is a new interpreter that runs `codegen` alone. Unlike `multiprocessing`, that never imports the user's
`__main__`, and works in a daemon process. Workers only ever save time: the caller compiles whatever they do not.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, PriorityQueue, SimpleQueue
from typing import IO, Self

from ulna.core.forks import delaying_forks
from ulna.native import codegen
from ulna.native.code import needs_jit

_CHARACTERS_FOR_A_WORKER = 150_000
"""Of IR. A worker takes about as long to start as those take to compile."""
_MOST_WORKERS = 7
_PATIENCE_SECONDS = 10
"""After which the caller stops waiting for a worker, and compiles its module too."""

_log = logging.getLogger("ulna")


class Farm:
    """Workers compile what is added while the caller writes more. They end with the `with` block."""

    def __init__(self, target: tuple[str, str, str], processes: int) -> None:
        """`target` is a triple, a processor and its features. The caller's is one of the `processes`."""
        self._target = target
        self._most_workers = min(processes - 1, _MOST_WORKERS) if _has_interpreter() else 0
        self._workers: list[subprocess.Popen[bytes]] = []
        self._feeders: list[threading.Thread] = []
        # The longest go first, so that all finish at about the same time. An empty text dismisses a feeder.
        self._waiting: PriorityQueue[tuple[int, str]] = PriorityQueue()
        self._answers: SimpleQueue[tuple[str, bytes | None]] = SimpleQueue()
        self._characters = 0
        self._is_writing = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.kill()
            self._waiting.put((0, ""))
        for feeder in self._feeders:
            feeder.join()
        for worker in self._workers:
            with suppress(OSError), worker:  # It closes the pipes, and waits.
                pass

    def add(self, text: str) -> None:
        self._is_writing = True
        self._waiting.put((-len(text), text))
        self._characters += len(text)
        self._start_up_to(self._characters // _CHARACTERS_FOR_A_WORKER)

    def expect_work(self) -> None:
        """Starts a worker now, so that it is ready for the first text."""
        self._start_up_to(1)

    def _start_up_to(self, workers: int) -> None:
        if len(self._workers) < min(self._most_workers, workers):
            try:
                self._start_worker()
            except (OSError, RuntimeError) as error:
                _log.info("compiling with fewer processes, since one did not start: %s", error)
                self._most_workers = 0

    def finish(
        self, texts: Iterable[str], compile_here: Callable[[str], bytes]
    ) -> Iterator[tuple[str, bytes]]:
        """Each with its object file, in any order. Others may have been added, by a compile that started over."""
        self._is_writing, unfinished = False, set(texts)
        while unfinished:
            text, contents = self._next() or (next(iter(unfinished)), None)
            if text in unfinished:
                unfinished.remove(text)
                yield text, contents or compile_here(text)

    def _next(self) -> tuple[str, bytes | None] | None:
        """A worker's answer, or else a text for the caller to compile. None if the workers are stuck."""
        with suppress(Empty):
            return self._answers.get_nowait()
        with suppress(Empty):
            return self._waiting.get_nowait()[1], None
        with suppress(Empty):
            return self._answers.get(timeout=_PATIENCE_SECONDS)
        return None

    def _start_worker(self) -> None:
        jit = "jit" if needs_jit(self._target[0]) else ""
        with delaying_forks():
            worker = subprocess.Popen(
                [sys.executable, "-S", "-P", codegen.__file__, *self._target, jit],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": str(Path(codegen.BINDING).parents[2])},
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        self._workers.append(worker)
        feeder = threading.Thread(target=self._feed, args=(worker,), name="ulna-compile", daemon=True)
        feeder.start()
        self._feeders.append(feeder)

    def _feed(self, worker: "subprocess.Popen[bytes]") -> None:
        assert worker.stdin and worker.stdout
        if sys.platform != "win32":  # Writing to a dead worker would end a program that does not ignore this.
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})
        sent: deque[str] = deque()
        try:
            with worker.stdin:
                if codegen.receive(worker.stdout) == os.fsencode(codegen.BINDING):
                    self._exchange(worker.stdin, worker.stdout, sent)
        except (OSError, EOFError):
            for text in sent:
                self._answers.put((text, None))

    def _exchange(self, requests: IO[bytes], answers: IO[bytes], sent: deque[str]) -> None:
        """While the caller writes, this thread waits long for the interpreter's lock, so it keeps a text ahead."""
        while True:
            with suppress(Empty):
                while len(sent) < 1 + self._is_writing:
                    if not (text := self._waiting.get(block=not sent)[1]):
                        return
                    sent.append(text)
                    codegen.send(requests, text.encode())
            self._answers.put((sent[0], codegen.receive(answers)))
            sent.popleft()


def _has_interpreter() -> bool:
    """In a frozen or an embedding application, `sys.executable` would start that application again."""
    return not hasattr(sys, "frozen") and Path(sys.executable or "").name.lower().startswith("python")
