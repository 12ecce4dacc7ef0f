"""The facts that a diagnosis starts from. tests/cli/test_doctor.py takes them through each situation."""

import os
from types import SimpleNamespace

import pytest

import rknnzero as rz
from rknnzero._board.librknnrt import library_version
from rknnzero._runtime import choice
from support import models


def test_an_empty_tree_has_nothing(tmp_path):
    facts = rz.board_facts(tmp_path)
    assert {facts.soc, facts.cores, facts.driver, facts.driver_version, facts.device, facts.iommu, facts.clock} == {
        None
    }
    assert (facts.heaps, facts.container) == ({}, False)


@pytest.mark.parametrize("path", ["sys/module/rknpu/version", "proc/rknpu/version", "sys/kernel/debug/rknpu/version"])
def test_the_drivers_version_without_its_node(tmp_path, path):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text("RKNPU driver: v0.9.10\n")
    assert rz.board_facts(tmp_path).driver_version == "0.9.10"


@pytest.mark.parametrize("text", ["", "fast"])
def test_a_clock_that_makes_no_sense_is_unknown(tmp_path, text):
    folder = tmp_path / "sys/class/devfreq/fdab0000.npu"
    folder.mkdir(parents=True)
    for name in ("cur_freq", "available_frequencies", "governor"):
        (folder / name).write_text(text)
    assert rz.board_facts(tmp_path).clock is None


@pytest.mark.parametrize("machine", ["x86_64", "aarch64", "armv7l"])
@pytest.mark.parametrize("library", ["", "absent.so"])
def test_the_backend_is_the_one_that_a_session_takes(tmp_path, monkeypatch, machine, library):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine=machine))
    monkeypatch.setattr(choice, "_warn_of_mock", lambda: None)
    monkeypatch.delenv("RKNNZERO_BACKEND", raising=False)
    monkeypatch.setenv("RKNNZERO_LIBRARY", library)
    assert rz.board_facts(tmp_path).backend == choice._automatic()


@pytest.mark.parametrize(
    ("content", "version"), [(b"\0librknnrt version: 2.0.0b0 (35a6907d79@2024)\0", "2.0.0b0"), (b"", "1.5.2 or later")]
)
def test_the_librarys_version(tmp_path, content, version):
    (tmp_path / "library").write_bytes(content)
    runtime = SimpleNamespace(path=tmp_path / "library", has=lambda name: name == "rknn_set_input_shapes")
    assert library_version(runtime) == version


@pytest.mark.npu
def test_a_boards_facts_agree_with_its_runtime():
    facts = rz.board_facts()
    with rz.Session(models.path("cpu_only_i8"), backend="rknn") as session:
        assert session.versions.runtime.split()[0] == facts.library_version
        assert session.versions.driver == facts.driver_version
    assert (facts.driver, facts.device_problem, facts.library_problem) == ("rknpu", None, None)


def test_socs_that_run_each_others_models_are_one_family():
    families = {
        "rk3588": ["rk3588", "RK3588", "rk3588s", "rk3582", "rk3583"],
        "rk3566": ["rk3566", "rk3568", "rk3568j"],
        "rk3576": ["rk3576"],
        "rv1106": ["rv1106", "rv1103"],
        "rv1106b": ["rv1106b", "rv1103b"],
        "rk9999": ["rk9999"],
    }
    for family, socs in families.items():
        assert {rz.soc_family(soc) for soc in socs} == {family}
    with pytest.raises(rz.InputError, match="string"):
        rz.soc_family(None)
