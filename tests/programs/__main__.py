"""Runs random programs of branches and loops, and compares them with ONNX Runtime.

python -m tests.programs --backend cpu --cases 2000 --shard 1/4
"""

import faulthandler
import os
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as peer

from tests.graphs.__main__ import warm_up
from tests.importers.onnx.building import oracle
from tests.programs.moves import drawn
from tests.programs.ways import WAYS
from tests.shards import Died, command_line, in_a_child

RUNS = 6


def answers(program):
    """Feeds with their answers. ONNX Runtime refuses some that have empty tensors."""
    for feed in (program.feed() for _ in range(RUNS)):
        with suppress(peer.Fail, peer.InvalidArgument, peer.RuntimeException):
            yield feed, oracle(program.model, feed)


def check(seed, backend, way):
    """Gives the number of runs that were compared."""
    program = drawn(seed)
    runs = list(answers(program))
    with tempfile.TemporaryDirectory() as folder:
        feeds = [feed for feed, _ in runs]
        results = way(program.model, feeds, Path(folder), backends=[backend], threads=1 + seed % 2)
    for (feed, wanted), found in zip(runs, results, strict=True) if results is not None else ():
        sizes = {name: len(x) if x.ndim else x.item() for name, x in feed.items()}
        for pair in zip(found.values(), wanted, strict=True):
            np.testing.assert_array_equal(*pair, f"with {sizes}", strict=True)
    return len(results or ())


def main():
    parser = command_line(__doc__)
    parser.add_argument("--backend", choices=["cpu", "opencl", "reference"], default="cpu")
    parser.add_argument("--way", choices=WAYS, default="guarded", help="in which each program is run")
    options = parser.parse_args()
    seeds, runs, failures = range(options.first, options.first + options.cases)[options.shard], 0, 0
    faulthandler.enable()
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # Or PoCL compiles each kernel twice.
    warm_up()
    for seed in seeds:
        try:
            runs += in_a_child(partial(check, seed, options.backend, WAYS[options.way]))
        except Died as death:
            failures += 1
            print(f"--first {seed} --cases 1: {death}\n{drawn(seed) if len(seeds) == 1 else ''}", flush=True)
    print(f"{len(seeds)} random programs on {options.backend}, in {runs} runs: {failures} failed")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
