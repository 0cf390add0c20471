"""Whether `ulna batch` survives being killed, how fast it is, and how its memory grows.

    python benchmarks/batch.py survive MODEL PHOTOGRAPH [--files 5000]
    python benchmarks/batch.py scale MODEL PHOTOGRAPH [--files 2000]

The files are crops of the photograph. Ray listens on loopback alone, and only processes that this started are
killed. Memory is the largest sum of the proportional set sizes of the driver and all of Ray, so it needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
from PIL import Image
from ray.cluster_utils import Cluster

import ulna
from ulna.tools.batch.cluster import on_loopback
from ulna.tools.files.inputs import read_feed
from ulna.tools.files.preprocessing import Preprocessing

DISTINCT = 101
"""File n is a link to crop n % DISTINCT."""
PIXELS = "-1..1"
"""Any scaling will do, for any model, as long as the batch and the plain loop share it."""
PATIENCE_SECONDS = 900


def make_files(folder: Path, photograph: Path, count: int) -> Path:
    folder.mkdir()
    image = Image.open(photograph).convert("RGB").resize((224 + DISTINCT, 224 + DISTINCT))
    for number in range(count):
        if number < DISTINCT:
            image.crop((number, number, number + 224, number + 224)).save(folder / f"{number:06}.jpg")
        else:
            os.link(folder / f"{number % DISTINCT:06}.jpg", folder / f"{number:06}.jpg")
    return folder


def plain_loop(model: Path, files: list[Path], threads: int) -> Iterator[dict[str, np.ndarray]]:
    with ulna.load(model, backends="cpu", threads=threads) as network:
        for file in files:
            yield network.run(read_feed([str(file)], network, Preprocessing(pixels=PIXELS)))


@contextmanager
def driver(model: Path, source: Path, output: Path, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "ulna", "batch", model, source, "--output", output, "--backends", "cpu"]
    with subprocess.Popen(
        [*command, "--pixels", PIXELS, "--json", *flags], stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def rows_in(output: Path) -> int:
    return sum(pq.read_metadata(part).num_rows for part in output.glob("part-*.parquet"))


def wait_until(condition: Callable[[], object], process: subprocess.Popen[bytes]) -> None:
    end = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if process.poll() is not None or time.monotonic() > end:
            sys.exit("the driver ended or hung before the moment to kill; try more files")
        time.sleep(0.02)


def kill_a_busy_worker() -> bool:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if (title := " ".join(process.cmdline())).startswith("ray::MapWorker") and "submit" in title:
                process.kill()
                return True
    return False


@contextmanager
def two_nodes() -> Iterator[str]:
    with on_loopback():
        cluster = Cluster(enable_token_auth=False)
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True)
            yield cluster.address
        finally:
            cluster.shutdown()


def survive(model: Path, photograph: Path, count: int, folder: Path) -> bool:
    source, output = make_files(folder / "files", photograph, count), folder / "output"
    (source / "damaged.jpg").write_bytes((source / "000000.jpg").read_bytes()[:900])
    with two_nodes() as address:
        with driver(model, source, output, "--address", address) as first:
            wait_until(lambda: rows_in(output) >= count / 5, first)
        print(f"Killed the driver at {(before := rows_in(output)):,} rows.", flush=True)
        with driver(model, source, output, "--address", address) as second:
            wait_until(lambda: rows_in(output) > before and kill_a_busy_worker(), second)
            print(f"Killed a busy worker at {rows_in(output):,} rows.", flush=True)
            summary = json.loads(second.communicate(timeout=PATIENCE_SECONDS)[0])
    table, files = pq.read_table(output).sort_by("key"), sorted(source.iterdir())
    once = table["key"].to_pylist() == [file.name for file in files]
    wanted = list(plain_loop(model, files[: min(count, DISTINCT)], 1))
    right = once and all(
        np.array_equal(table[name][number].values, array.ravel())
        for number in range(count)
        for name, array in wanted[number % DISTINCT].items()
    )
    print(
        f"{table.num_rows:,} rows from {summary['workers']} workers. Each once: {once}. As from a plain loop: {right}."
    )
    return (
        right and summary["resumed"] == before and [x["key"] for x in summary["failures"]] == ["damaged.jpg"]
    )


def memory_of(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


def scale(model: Path, photograph: Path, count: int, folder: Path) -> bool:
    sources = {files: make_files(folder / str(files), photograph, files) for files in (count, 10 * count)}
    print(
        "| | Files | Seconds | Files a second | Once started | MiB |\n| --- | --- | --- | --- | --- | --- |"
    )
    for threads in sorted({1, os.cpu_count() or 1}):
        start = time.perf_counter()
        stamps = [time.perf_counter() for _ in plain_loop(model, sorted(sources[count].iterdir()), threads)]
        seconds, steady = stamps[-1] - start, (count - 1) / (stamps[-1] - stamps[0])
        print(
            f"| A plain loop, {threads} thread(s) | {count:,} | {seconds:.1f} | {count / seconds:.0f} "
            f"| {steady:.0f} | |"
        )
    peaks = []
    for files, source in sources.items():
        start, peak, output = time.perf_counter(), 0, folder / f"output-{files}"
        with driver(model, source, output) as process:
            while process.poll() is None:
                peak = max(peak, memory_of(psutil.Process(process.pid)))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
        seconds, parts = time.perf_counter() - start, sorted(output.glob("part-*.parquet"))
        if rows_in(output) != files:
            return False
        later = sum(pq.read_metadata(part).num_rows for part in parts[2:])
        steady = later / (parts[-1].stat().st_mtime - parts[1].stat().st_mtime)
        print(
            f"| `ulna batch` | {files:,} | {seconds:.1f} | {files / seconds:.0f} | {steady:.0f} | {peak / 2**20:,.0f} |"
        )
        peaks.append(peak)
    return peaks[1] < 1.15 * peaks[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=["survive", "scale"])
    parser.add_argument("model", type=Path)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("--files", type=int)
    arguments = parser.parse_args()
    check, files = {"survive": (survive, 5000), "scale": (scale, 2000)}[arguments.check]
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN_PATH": f"{folder}/token"}
        Path(folder, "token").write_text(os.urandom(16).hex())
        sys.exit(not check(arguments.model, arguments.photograph, arguments.files or files, Path(folder)))
