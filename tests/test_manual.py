"""Runs the manual's examples, and checks that what it cites exists.

A `python` block must run, and a `pycon` or `console` block must also print what it shows. A `c` block is saved as
main.c. The lines of a `sh` block run too, but for those that install, test or measure.
"""

import copy
import doctest
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import fields
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from PIL import Image

import ulna
from tests.conftest import ROOT, absent
from tests.models import DIGITS, SEVEN

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
SOURCES = [
    path
    for folder in ("src", "tests", "benchmarks", "examples")
    for path in (ROOT / folder).rglob("*.py")
    if path != Path(__file__)
]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NOT_RUN = ("make", "pip", "pytest", "python")
# Words that the manual puts in code, although they belong to other programs.
FOREIGN = """
    ExecuteNetwork SUBGRAPH fp16 turbo iterations loadtxt OPENBLAS_NUM_THREADS ORT_ENABLE_EXTENDED
    x64quantprecision BeamSearch CompiledModel uname
"""
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def workplace(page, request, tmp_path, monkeypatch):
    """A folder with the files that the page names."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copyfile(DIGITS, "model.onnx")
    Path("photos").mkdir()
    for angle in range(20):
        Image.open(SEVEN).rotate(angle).save(f"photos/{angle}.png")
    Image.open(SEVEN).save("photo.jpg")
    if any("model.tflite" in text for _, text in BLOCK.findall(page.read_text())):
        models = request.getfixturevalue("shared") / "models"
        shutil.copyfile(models / "mobilenet_v1_025_224_f32.tflite", "model.tflite")
    if page.stem == "batch":
        from tests.tools.batch.loop import stand_in_for_ray

        stand_in_for_ray(monkeypatch)
    limits = copy.copy(ulna.limits)
    yield
    for field in fields(limits):
        setattr(ulna.limits, field.name, getattr(limits, field.name))


def run_line(line, command):
    program, *arguments = shlex.split(line, comments=True)
    if [program, *arguments[:1]] == ["ulna", "exec"]:  # It takes over its process.
        Path("my_program.py").write_text("import onnxruntime; assert 'Ulna' in onnxruntime.get_build_info()")
        return subprocess.check_output([sys.executable, "-m", "ulna", *arguments], text=True)
    if program == "ulna":
        return command(*arguments).out
    if program not in NOT_RUN:
        if not shutil.which(program):
            absent(program)
        subprocess.run([program, *arguments], check=True)
    return None


def run_session(text, page, names):
    session, report = doctest.DocTestParser().get_doctest(text, {}, page.name, page.name, 0), []
    session.globs = names
    assert not doctest.DocTestRunner().run(session, out=report.append, clear_globs=False).failed, report[0]


@for_each_page
def test_the_examples_run(page, workplace, command):
    names = {"ulna": ulna, "np": np, "image": np.zeros((1, 224, 224, 3), np.float32), "__name__": "manual"}
    for language, text in BLOCK.findall(page.read_text()):
        match language:
            case "python":
                exec(compile(text, page.name, "exec"), names)
            case "pycon":
                run_session(text, page, names)
            case "c":
                Path("main.c").write_text(text)
            case "sh":
                for line in text.replace("\\\n", "").splitlines():
                    run_line(line, command)
            case "console":
                line, shown = text.removeprefix("$ ").split("\n", 1)
                printed = run_line(line, command)
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                assert doctest.OutputChecker().check_output(shown, printed, flags), printed


@for_each_page
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@cache
def source_text():
    return "\n".join(path.read_text() for path in [*SOURCES, ROOT / "Makefile", ROOT / "pyproject.toml"])


@cache
def known_words():
    words = re.findall(r"\w+", (source_text() + FOREIGN).lower())
    return {part for word in set(words) for part in (word, *word.split("_"))}


@for_each_page
def test_the_paths_and_names_exist(page):
    text = page.read_text()
    paths = re.findall(r"(?<![\w/])(?:src|tests|benchmarks|examples|docs|\.ci)/[\w/.-]*\w", text)
    paths += [module.replace(".", "/") for module in re.findall(r"python -m ([\w.]+)", text)]
    assert not [path for path in paths if not (ROOT / path).exists() and not (ROOT / f"{path}.py").exists()]
    for name in re.findall(r"(?<![\w./])ulna(?:\.\w+)+", text):
        resolve_name(name)
    for target in re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE):
        assert f"\n{target}:" in source_text()
    code = " ".join(re.findall(r"`([^`]+)`", BLOCK.sub("", text)))
    assert [word for word in re.findall(r"\b[^\W\d]\w+", code) if word.lower() not in known_words()] == []


def test_the_pages_that_the_source_cites_exist():
    assert not [page for page in re.findall(r"docs/[\w/-]+\.md", source_text()) if not (ROOT / page).exists()]


def test_the_readmes_table_has_each_page_once():
    listed = re.findall(r"\]\((docs/.*?)\)", README.read_text().partition("## Manual")[2])
    assert sorted(ROOT / path for path in listed) == PAGES[1:]
