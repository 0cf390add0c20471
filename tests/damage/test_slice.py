"""A quick slice of the damaged files."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT, require_device


@pytest.mark.parametrize(
    ("formats", "cases"), [("tflite,onnx,armnn,ulna,open_tflite,open_onnx", 48), ("tuning", 20)]
)
def test_damaged_files_run_or_are_refused(formats, cases):
    if formats == "tuning":
        require_device("opencl")
    command = [sys.executable, "-m", "tests.damage", "--formats", formats, "--cases", str(cases)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    tally = rf"{cases} damaged files: [1-9]\d* ran, [1-9]\d* refused, 0 failed\n"
    assert re.fullmatch(tally, result.stdout), result.stderr
