"""What runs on another platform's Python, which has Ulna's source but no pytest. Each command prints JSON."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

import ulna


def layers(first, step):
    """The faults of every so many layer cases, on two threads."""
    from tests.layers.batch import faults
    from tests.layers.cases import CASES

    chosen = CASES[int(first) :: int(step)]
    found = {}
    for start in range(0, len(chosen), 30):
        found |= faults(chosen[start : start + 30], "cpu", threads=2, cache=False)
    return {
        "instruction_set": ulna.backends.survey(["cpu"])["cpu"].devices[0]["instruction_set"],
        "cases": len(found),
        "faults": {str(case): fault for case, fault in found.items() if fault},
    }


def run(model, arrays, results, options):
    """Runs the model on each array of an .npz file, and writes the first output for each to another."""
    try:
        with warnings.catch_warnings(record=True) as caught, np.load(arrays) as inputs:
            network = ulna.load(model, backends=["cpu"], **json.loads(options))
            np.savez(results, *(next(iter(network.run(x).values())) for x in inputs.values()))
    except ulna.Error as error:
        return {"error": f"{type(error).__name__}: {error}"}
    return {"compiled": "llvmlite" in sys.modules, "warnings": [str(x.message) for x in caught]}


def replace(first, second, arrays):
    """Whether a network keeps its answers while its file is replaced, saved over and deleted."""
    with np.load(arrays) as inputs:
        x = next(iter(inputs.values()))

    def answer(network):
        return next(iter(network.run(x).values())).tobytes()

    loaded, other = (ulna.load(path, backends=["cpu"]) for path in (first, second))
    before = answer(loaded)
    other.save(first)
    is_replaced = answer(ulna.load(first, backends=["cpu"])) == answer(other) != before
    Path(first).unlink()
    return {"replaced": is_replaced, "kept": answer(loaded) == before}


if __name__ == "__main__":
    print(json.dumps({"layers": layers, "run": run, "replace": replace}[sys.argv[1]](*sys.argv[2:])))
