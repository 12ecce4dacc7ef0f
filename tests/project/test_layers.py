"""The checks that hold the layers have no exceptions, and each can fail."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "src" / "rknnzero"
SETTINGS = (ROOT / "pyproject.toml").read_text()
# Python and pytest have no public way to ask what these tell.
NOT_OURS = {"_getframe", "_is_owned", "_fixtureinfo", "_register_atexit"}

pytestmark = pytest.mark.host


def test_the_top_folder_holds_few_modules():
    assert len(list(PACKAGE.glob("*.py"))) <= 10


def test_no_import_is_excused():
    assert not re.search("ignored?_imports|exclude_type_checking_imports|exhaustive_ignores", SETTINGS)


def test_every_package_on_top_is_kept_from_every_private_one():
    contract = SETTINGS.partition("What sits on top uses only the public API")[2].partition("[[")[0]
    on_top, private = (set(re.findall(r'"rknnzero\.(\w+)"', part)) for part in contract.split("forbidden_modules"))
    names = {path.stem for path in PACKAGE.iterdir() if not path.name.startswith(("__", "."))} - {"py"}
    assert private == {name for name in names if name.startswith("_")}
    assert on_top == names - private - {"memory", "mock", "experimental"}


@pytest.mark.skipif(sys.version_info < (3, 10), reason="import-linter needs it")
@pytest.mark.parametrize(
    ("file", "imported", "contract"),
    [
        ("_runtime/calls.py", "rknnzero.memory._mapping", "Each package imports only those below it"),
        ("mock/_socs.py", "rknnzero._board.soc", "Each package imports only those below it"),
        ("_session/slot.py", "rknnzero._session.engine", "No modules import each other in a circle"),
        ("_session/slot.py", "rknnzero.mock._socs", "Only the choice of backend knows the mock"),
        ("cli/_run.py", "rknnzero._base.checks", "What sits on top uses only the public API"),
        ("compat/_lite.py", "rknnzero.memory._buffer", "What sits on top uses only the public API"),
        ("cli/_run.py", "rknnzero.deploy._toml", "The command line uses only the public names of its neighbours"),
        ("memory/_region.py", "rknnzero._formats.description", "Memory knows nothing of models"),
        ("_tensors/plans.py", "rknnzero._runtime.calls", "What a tensor's bytes mean needs no context and no buffer"),
        ("_runtime/calls.py", "rknnzero_sys._ffi", "The bindings are used through their public names"),
    ],
)
def test_a_wrong_import_is_found_even_if_it_serves_only_types(tmp_path, file, imported, contract):
    shutil.copytree(PACKAGE, tmp_path / "rknnzero", ignore=shutil.ignore_patterns("__pycache__"))
    with open(tmp_path / "rknnzero" / file, "a") as planted:
        planted.write(f"if TYPE_CHECKING:\n    import {imported}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--config", ROOT / "pyproject.toml"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "bindings"), "COLUMNS": "200"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert f"{contract} BROKEN" in done.stdout


def ruff(*arguments, text=None):
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", "--output-format=json", *arguments]
    return json.loads(subprocess.run(command, cwd=ROOT, input=text, capture_output=True, text=True).stdout)


def test_reaching_for_a_private_attribute_is_found():
    found = ruff("--stdin-filename=src/rknnzero/_session/new.py", text="def fd_of(buffer):\n    return buffer._held\n")
    assert [finding["code"] for finding in found] == ["SLF001"]


def test_that_rule_is_waived_only_for_a_modules_own_attributes():
    waived = ruff("--select=SLF001", "--ignore-noqa", "src", "bindings")
    assert waived
    for finding in waived:
        name = re.search(r"`(\w+)`", finding["message"])[1]
        defined = rf"def {name}\(|self\.{name}\b.* = |\n    {name}( = |: )"
        assert name in NOT_OURS or re.search(defined, Path(finding["filename"]).read_text()), finding
