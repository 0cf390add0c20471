"""Results go to standard output, and all else to standard error. Names from a model stay plain text."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def show(text: str = "") -> None:
    print(_printable(text))


def show_piece(text: str) -> None:
    """Of running text, at once and with no end of line. Tabs stay tabs."""
    print(*map(_printable, text.split("\t")), sep="\t", end="", flush=True)


def note(text: str) -> None:
    print(_printable(text), file=sys.stderr)


def show_json(result: object) -> None:
    """Takes dataclasses and arrays too. JSON has no NaN or infinity, so those become null."""
    print(json.dumps(_plain(result), indent=2))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" aligns its column to the right. No cell is cut or wrapped."""
    lines = [[heading.removeprefix(">") for heading in headings]]
    lines += [[_printable(str(cell)).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, headings, strict=True)
        print("  ".join(x.rjust(n) if heading[:1] == ">" else x.ljust(n) for x, n, heading in cells).rstrip())


def size(nbytes: float) -> str:
    power = min(int(math.log(max(nbytes, 1), 1024)), 3)
    return f"{nbytes / 1024**power:.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"


@contextmanager
def progress(description: str) -> Iterator[Callable[[float, float], None]]:
    """On a terminal, shows a moving bar. Call what it yields with the work done and its total, if known."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(_printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def showing_log() -> Iterator[None]:
    """Prints the lines of the `ulna` logger as notes."""
    import logging

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(record.getMessage())

    logger, handler = logging.getLogger("ulna"), Notes()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _printable(text: str) -> str:
    """Spells out what a terminal would obey, or could not encode."""
    text = "".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _plain(x: Any) -> Any:
    if is_dataclass(x):
        return {field.name: _plain(getattr(x, field.name)) for field in fields(x)}
    if isinstance(x, np.ndarray | np.generic):
        return _plain(x.tolist())
    if isinstance(x, Mapping):
        return {str(key): _plain(value) for key, value in x.items()}
    if isinstance(x, list | tuple):
        return list(map(_plain, x))
    if isinstance(x, float):
        return x if math.isfinite(x) else None
    return x if x is None or isinstance(x, int | str) else str(x)
