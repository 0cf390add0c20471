"""Gives Ulna damaged files, each in a process of its own. Each must run or raise `ulna.Error`.

python -m tests.damage --cases 1000 --shard 1/4
"""

import os
import random
import resource
import signal
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import ulna
from tests.damage.formats import FORMATS, run_model
from tests.shards import Died, command_line, in_a_child

MOST_BYTES, MOST_SECONDS = 6 << 30, 30
MOST_WORK = 1 << 40
"""The one limit that is not the default: a sound model may well take longer than a case is given."""
SOUND = "ran", "refused"


def damaged(format, rng):
    change = format.with_bytes_changed if rng.random() < 0.3 else format.with_a_field_changed
    return change(format.sound_file(rng), rng)


def outcome(use):
    """Counts processor time, so that a busy machine changes nothing. The alarm ends a deadlock."""

    def within_bounds():
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ulna.limits.work = MOST_WORK
        signal.alarm(20 * MOST_SECONDS)
        warnings.simplefilter("error", RuntimeWarning)
        try:
            use()
        except ulna.Error:
            return SOUND.index("refused")
        return SOUND.index("ran")

    try:
        return SOUND[in_a_child(within_bounds)]
    except Died as death:
        return str(death)


def main():
    parser = command_line(__doc__)
    parser.add_argument("--formats", default=",".join(FORMATS))
    parser.add_argument("--backends", default="cpu,reference")
    parser.add_argument("--keep", type=Path, help="a folder for the files that fail")
    options = parser.parse_args()
    names, backends, counts = options.formats.split(","), options.backends.split(","), Counter()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ULNA_CACHE_DIR"] = folder
        for format in map(FORMATS.get, names):
            path = Path(folder, "sound" + format.suffix)
            path.write_bytes(format.made()[0]())
            if outcome(partial(format.use, path, backends)) != "ran":
                return f"a sound {format.suffix} file does not run, so damaged ones would show nothing"
            if format.use is run_model:  # Each child then finds the imports done.
                run_model(path, ["cpu"])
        for number in range(options.first, options.first + options.cases)[options.shard]:
            format = FORMATS[names[number % len(names)]]
            path = Path(folder, f"{number}{format.suffix}")
            path.write_bytes(damaged(format, random.Random(number)))
            result = outcome(partial(format.use, path, backends))
            counts[result if result in SOUND else "failed"] += 1
            if result not in SOUND:
                print(f"{path.name}: {result}\n", file=sys.stderr, flush=True)
                if options.keep:
                    options.keep.mkdir(parents=True, exist_ok=True)
                    (options.keep / path.name).write_bytes(path.read_bytes())
            path.unlink()
    tally = ", ".join(f"{counts[each]} {each}" for each in ("ran", "refused", "failed"))
    print(f"{counts.total()} damaged files: {tally}")
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
