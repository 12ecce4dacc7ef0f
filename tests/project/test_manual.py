"""Every example in the manual runs, on the mock, and every link in it leads somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import toolkit
from support.command import rknnzero

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- needs a board -->\n+)?```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language, *, for_a_board=False):
    found = BLOCK.findall(page.read_text())
    return [code for mark, kind, code in found if kind == language and bool(mark) == for_a_board]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("rknnzero ")]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def marked_by_its_commands(page):
    marks = {"convert": pytest.mark.host, "selftest": pytest.mark.slow}
    return pytest.param(page, marks=[marks[name] for name in marks.keys() & {words[0] for words in commands(page)}])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    for example in ("digits", "shapes"):
        shutil.copytree(ROOT / "examples" / example, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RKNNZERO_BACKEND", "mock")
    monkeypatch.setenv("RKNNZERO_TOOLKIT", toolkit.standin(tmp_path))
    return tmp_path


@pytest.mark.host
@each([page for page in PAGES if blocks(page, "python")])
def test_python_examples(page, folder):
    """A page's blocks are one program. The tests that it defines are run too."""
    code = "\n".join(blocks(page, "python"))
    (folder / "test_example.py").write_text(code)
    how = ["-m", "pytest", "-q"] if re.search(r"^def test_", code, re.MULTILINE) else []
    done = subprocess.run([sys.executable, *how, "test_example.py"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.npu
@each([page for page in PAGES if blocks(page, "python", for_a_board=True)])
def test_python_examples_that_need_the_runtime(page):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", "\n".join(blocks(page, "python", for_a_board=True))]
    done = subprocess.run(command, cwd=ROOT / "examples" / "digits", env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.usefixtures("folder")
@each([marked_by_its_commands(page) for page in PAGES if commands(page)])
def test_commands(page):
    for arguments in commands(page):
        result = rknnzero(*arguments)
        assert result.code == 0, (arguments, result)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())):
        destination = page.parent / target if target else page
        assert destination.exists(), target
        assert not anchor or anchor in anchors(destination), (target, anchor)


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
