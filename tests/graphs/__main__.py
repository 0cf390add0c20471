"""Runs random graphs on a backend, in guarded memory, and compares them with the layers' definitions.

python -m tests.graphs --backend cpu --cases 20000 --shard 1/4
"""

import faulthandler
import os
import random
import sys
from dataclasses import replace
from functools import partial

from tests.graphs.trial import HAND, drawn, mismatches
from tests.shards import Died, command_line, in_a_child
from ulna.backends.cpu import isa
from ulna.core import ceil_divide

# A device's compiler takes most of a second for a program of any size. LLVM is given a kernel at a time.
HANDS_TO_A_PROGRAM = {"cpu": 1, "opencl": 5}


def count_mismatches(seeds, backend):
    """The first seed also chooses the instruction set."""
    rng = random.Random(seeds[0])
    os.environ.setdefault("ULNA_ISA", rng.choice(isa.available()).name)
    # With a small cache, small tensors are cut into strips and blocks as large ones are.
    chosen = replace(isa.host(), level2_bytes=isa.host().level2_bytes >> rng.choice([0, 4, 6, 8]))
    isa.host = lambda: chosen
    seed_of = {sketch: seed for seed in seeds for sketch in drawn(seed)}
    found = list(
        mismatches(list(seed_of), backend, seeds[0], together=1 if backend == "cpu" else len(seed_of))
    )
    for sketch, why in found:
        print(f"--first {seed_of[sketch] * HAND} --cases {HAND}:\n{sketch}\n{why}\n")
    return len(found)


def failures(seeds, backend):
    """In a process of its own, which a guard page may end."""
    try:
        return in_a_child(partial(count_mismatches, seeds, backend))
    except Died as death:
        print(f"--first {seeds[0] * HAND} --cases {len(seeds) * HAND}: {death}\n", flush=True)
        return 1


def warm_up():
    """Each child then finds the imports done, and Hypothesis's look through the source for constants."""
    import ulna.backends.cpu.compiler
    import ulna.backends.cpu.recipes
    import ulna.backends.opencl.backend
    import ulna.optimizer
    import ulna.runtime.execution
    import ulna.runtime.warm  # noqa: F401

    drawn(0)


def main():
    parser = command_line(__doc__)
    parser.add_argument("--backend", choices=HANDS_TO_A_PROGRAM, default="cpu")
    options = parser.parse_args()
    seeds = range(options.first // HAND, ceil_divide(options.first + options.cases, HAND))
    step = HANDS_TO_A_PROGRAM[options.backend]
    groups = [seeds[first : first + step] for first in range(0, len(seeds), step)][options.shard]
    faulthandler.enable()
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # Or PoCL compiles each kernel twice.
    warm_up()
    failed = sum(failures(group, options.backend) for group in groups)
    print(f"{sum(map(len, groups)) * HAND} random graphs on {options.backend}: {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
