"""How far precision="float16" moves each model's answers, and how much arena it saves.

    python benchmarks/float16.py MODEL... --images PHOTOGRAPH... [--backends reference,cpu,opencl]

The error is the largest difference from the same backend in float32, as a share of the output's largest value.
"""

import argparse
from pathlib import Path

import numpy as np

import ulna
from ulna.tools.files.inputs import read_feed
from ulna.tools.files.preprocessing import Preprocessing

PRECISIONS = "float32", "float16"


def error(model: str, images: list[str], backend: str) -> str:
    """The worst over all images and outputs."""
    full, half = (ulna.load(model, backends=[backend], precision=precision) for precision in PRECISIONS)
    errors = []
    for image in images:
        feed = read_feed([image], full, Preprocessing(pixels="-1..1"))
        pairs = zip(full.run(feed).values(), half.run(feed).values(), strict=True)
        errors += [np.abs(found - wanted).max() / np.abs(wanted).max() for wanted, found in pairs]
    return f"{np.max(errors):.2%}"


def arenas(model: str, backend: str) -> str:
    plans = (
        ulna.optimize(model, backends=[backend], precision=precision, threads=1) for precision in PRECISIONS
    )
    return " to ".join(f"{max(part.arena_bytes for part in plan.parts) / 2**20:.2f}" for plan in plans)


def main(models: list[str], images: list[str], backends: list[str]) -> None:
    compiled = [name for name in backends if name != "reference"]
    headings = [
        *(f"Error on `{name}`" for name in backends),
        *(f"Arena on `{name}`, MiB" for name in compiled),
    ]
    print("| Model |", " | ".join(headings), "|\n" + "| --- " * (len(headings) + 1) + "|")
    for model in models:
        cells = [
            *(error(model, images, name) for name in backends),
            *(arenas(model, name) for name in compiled),
        ]
        print(f"| {Path(model).stem} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+")
    parser.add_argument("--images", nargs="+", required=True)
    parser.add_argument(
        "--backends", type=lambda text: text.split(","), default=["reference", "opencl", "cpu"]
    )
    main(**vars(parser.parse_args()))
