"""Runs random graphs on a backend, in guarded memory, and compares them with the layers' definitions.

python -m tests.graphs --backend cpu --cases 20000 --shard 1/4
"""

import faulthandler
import gc
import os
import pickle
import random
import sys
import tempfile
from dataclasses import replace
from functools import partial
from itertools import groupby

from tests.graphs import formulas  # noqa: F401  It adds its moves.
from tests.graphs.moves import drawn
from tests.graphs.trial import Findings, tried
from tests.shards import Died, command_line, in_a_child
from ulna.backends.cpu import isa

GROUP = 50
"""Graphs with consecutive seeds share a process, and its instruction set."""
# A device's compiler takes most of a second for a program of any size. LLVM is given a kernel at a time.
TO_A_PROGRAM = {"cpu": 1, "opencl": 10}


def try_group(seeds, options, report):
    rng = random.Random(seeds[0] // GROUP)
    os.environ.setdefault("ULNA_ISA", rng.choice(isa.available()).name)
    # With a small cache, small tensors are cut into strips and blocks as large ones are.
    chosen = replace(isa.host(), level2_bytes=isa.host().level2_bytes >> rng.choice([0, 4, 6, 8]))
    isa.host = lambda: chosen
    sketches = [drawn(seed, options.sizes == "open") for seed in seeds]
    pickle.dump(tried(sketches, options.backend, TO_A_PROGRAM[options.backend]), report)
    report.flush()
    return 0


def findings_of(seeds, options):
    """In a process of its own, which a guard page may end. Its halves then run apart, to find the graph."""
    with tempfile.TemporaryFile() as report:
        try:
            in_a_child(partial(try_group, seeds, options, report))
            report.seek(0)
            return pickle.load(report)
        except Died as death:
            if len(seeds) == 1:
                return Findings({seeds[0]: f"{drawn(seeds[0], options.sizes == 'open')}\n{death}"})
            failure = Findings({seeds[0]: f"{death}, but only with --cases {len(seeds)}"})
    findings = findings_of(seeds[: len(seeds) // 2], options)
    findings.include(findings_of(seeds[len(seeds) // 2 :], options))
    return findings if findings.failures else failure


def warm_up():
    """Each child then finds the imports done."""
    import ulna.backends.cpu.compiler
    import ulna.backends.cpu.recipes
    import ulna.backends.opencl.backend
    import ulna.optimizer
    import ulna.runtime.execution
    import ulna.runtime.warm  # noqa: F401

    gc.freeze()  # Or its collections would copy every page of them.


def print_sizes(findings, cases):
    """What became of the open sizes, with a seed for each reason that some were fixed."""
    runs, refusals, variants = (findings.counts[name] for name in ("runs", "refusals", "variants"))
    print(f"{runs} runs, {refusals} refusals, and {variants / max(cases, 1):.2f} variants to a graph")
    print(f"{len(findings.fixed)} graphs fell back to fixed sizes")
    seeds_by_reason = {}
    for seed, reason in findings.fixed.items():
        seeds_by_reason.setdefault(reason, []).append(seed)
    for reason, seeds in sorted(seeds_by_reason.items(), key=lambda item: -len(item[1])):
        print(f"{len(seeds):6}: {reason}, as in --first {seeds[0]}")


def main():
    parser = command_line(__doc__)
    parser.add_argument("--backend", choices=TO_A_PROGRAM, default="cpu")
    parser.add_argument(
        "--sizes", choices=["open", "fixed"], default="open", help="whether some axes are open"
    )
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.cases)
    groups = [list(group) for _, group in groupby(seeds, lambda seed: seed // GROUP)][options.shard]
    faulthandler.enable()
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # Or PoCL compiles each kernel twice.
    warm_up()
    total, cases = Findings(), sum(map(len, groups))
    for group in groups:
        total.include(findings := findings_of(group, options))
        for seed, why in findings.failures.items():
            print(f"--first {seed} --cases 1:\n{why}\n", flush=True)
    if options.sizes == "open":
        print_sizes(total, cases)
    print(
        f"{cases} random graphs with {options.sizes} sizes on {options.backend}: {len(total.failures)} failed"
    )
    return int(bool(total.failures))


if __name__ == "__main__":
    sys.exit(main())
