"""From LLVM IR to an object file. It imports nothing of Ulna's, so that it starts quickly as a worker: see `farm`.

Run as a script, it takes a target as its arguments and answers each message of IR with one of machine code.
"""

import os
import sys
import threading
from functools import cache
from queue import SimpleQueue
from typing import IO

import llvmlite.binding as llvm

BINDING: str = llvm.__file__


def emit(text: str, triple: str, cpu: str, features: str, jit: bool) -> bytes:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.triple = triple
        parsed.verify()
        return _machine(triple, cpu, features, jit).emit_object(parsed)


@cache
def _machine(triple: str, cpu: str, features: str, jit: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    placement = {"jit": True} if jit else {"reloc": "pic", "codemodel": "small"}
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, **placement)


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(4, "little") + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """Raises `EOFError` if the other process has ended."""
    header = pipe.read(4)
    message = pipe.read(size := int.from_bytes(header, "little"))
    if len(header) < 4 or len(message) < size:
        raise EOFError
    return message


def _serve(triple: str, cpu: str, features: str, jit: str) -> None:
    """Begins by saying which LLVM it has loaded. A thread reads ahead, so that neither pipe can fill for good."""
    texts: SimpleQueue[bytes] = SimpleQueue()

    def read() -> None:
        try:
            while True:
                texts.put(receive(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    send(sys.stdout.buffer, os.fsencode(BINDING))
    try:
        while True:
            send(sys.stdout.buffer, emit(texts.get().decode(), triple, cpu, features, bool(jit)))
    finally:
        os._exit(1)  # Python's own exit would wait for the lock on the input, which the thread holds.


if __name__ == "__main__":
    _serve(*sys.argv[1:])
