import os
import shutil
import subprocess
import sys
from typing import Annotated

from typer import Argument, Option

from ulna.cli.flags import LoadOptions
from ulna.core import InputError
from ulna.substitution import environment


def exec(
    program: Annotated[
        list[str],
        Argument(metavar="SCRIPT [ARG]...", help="A Python script, or a command that a package installed."),
    ],
    options: LoadOptions,
    module: Annotated[bool, Option("-m", help="Run a module, as `python -m` does.")] = False,
) -> None:
    """Run a Python program, with Ulna in the place of ONNX Runtime, LiteRT and Arm NN.

    Its child processes get Ulna too. The flags go before the script, and overrule what the program asks for.
    """
    if module or os.path.exists(program[0]):
        command = [sys.executable, "-m" if module else "--", *program]
    elif installed := shutil.which(program[0]):
        command = [installed, *program[1:]]
    else:
        raise InputError(f"there is no script or command {program[0]!r}; for a module, give -m before it")
    variables = environment(options)
    if os.name == "nt":  # Windows cannot replace a process.
        sys.exit(subprocess.run(command, env=variables).returncode)
    try:
        os.execve(command[0], command, variables)
    except OSError as error:
        raise InputError(f"cannot run {program[0]}: {error.strerror}") from None
