"""What a long life costs: leaks, idle threads, and more threads than cores. It reads /proc, so it needs Linux.

python benchmarks/longevity.py [MODEL] [--backend cpu]
"""

import argparse
import gc
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ulna
from ulna.tools.bench import bench
from ulna.tools.files.inputs import made_up

DIGITS = Path(__file__).parents[1] / "examples/digits/digits.onnx"


def held() -> np.ndarray:
    """Resident KiB, threads, open files and mappings."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    counts = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
    mappings = Path("/proc/self/maps").read_text().count("\n")
    return np.array([pages * os.sysconf("SC_PAGESIZE") >> 10, *counts, mappings])


def leaks(what: str, count: int, act: Callable[[], object]) -> None:
    for _ in range(count // 20):  # Python's and the allocator's own pools fill first.
        act()
    before = held()
    for _ in range(count):
        act()
    print(
        "{:,} {}: {:+} KiB, {:+} threads, {:+} files, {:+} mappings".format(count, what, *(held() - before))
    )


def main(model: str, backend: str) -> None:
    cores = len(os.sched_getaffinity(0))
    network = ulna.load(model, backends=[backend])
    feed = made_up(network.inputs)
    leaks("runs", 100_000, lambda: network.run(feed))

    def load_run_and_close(**options: object) -> None:
        with ulna.load(model, backends=[backend], **options) as another:
            another.run(feed)

    leaks("warm loads and closes", 1000, load_run_and_close)
    leaks("loads and closes with no cache", 1000, lambda: load_run_and_close(cache=False))

    network.run(feed)
    start = time.process_time()
    time.sleep(1)
    print(f"an idle second: {(time.process_time() - start) * 1e3:.2f} ms of processor time")
    for threads in sorted({1, cores, 4 * cores, 16 * cores}):
        result = bench(model, seconds=1, backends=[backend], threads=threads)
        print(f"{threads} threads on {cores} cores: {1e6 / result.runs_per_second:,.0f} us a run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default=DIGITS)
    parser.add_argument("--backend", default="cpu")
    main(**vars(parser.parse_args()))
