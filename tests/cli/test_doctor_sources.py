"""Doctor on the decoder and the cameras. tests/vision/real/ tries both checks on the real things."""

import os
import sys
import types

import pytest

from rknnzero.cli import _doctor_sources
from support.command import answer


def checks(**facts):
    facts = {"device": "/dev/dri/renderD129", "container": False, "heaps": {"system": True, "cma": False}, **facts}
    return {check.name: check for check in _doctor_sources.check_sources(types.SimpleNamespace(**facts))}


@pytest.fixture
def devices(tmp_path, monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr(_doctor_sources, "_DECODER", str(tmp_path / "mpp_service"))
    monkeypatch.setattr(_doctor_sources, "_CAMERAS", str(tmp_path / "video[0-9]*"))
    monkeypatch.setattr("av.codec.hwaccel.hwdevices_available", lambda: ["drm", "rkmpp"])
    return tmp_path


def test_the_decoder(devices, monkeypatch):
    def forbidden(*_):
        raise PermissionError(13, "Permission denied")

    assert checks(device=None) == {}
    assert "CONFIG_ROCKCHIP_MPP_SERVICE" in checks()["decoder"].fix
    assert "--device" in checks(container=True)["decoder"].fix
    (devices / "mpp_service").touch()
    assert checks()["decoder"].status == "ok"
    assert "dma_heap" in checks(heaps={"system": False})["decoder"].fix
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", forbidden)
        assert 'KERNEL=="mpp_service"' in checks()["decoder"].fix
    monkeypatch.setattr("av.codec.hwaccel.hwdevices_available", list)
    assert "decodes on the CPU" in checks()["decoder"].finding
    monkeypatch.setitem(sys.modules, "av", None)
    assert "not installed" in checks()["decoder"].finding


def test_the_cameras(devices, monkeypatch):
    assert "cameras" not in checks()
    for name in "video10", "video0", "video1", "video2", "video3", "video-dec0":
        (devices / name).touch()
    (found,) = (check for check in answer("doctor")["checks"] if check["name"] == "cameras")
    assert (found["status"], found["finding"].endswith("video3 and 1 more")) == ("ok", True)
    monkeypatch.setattr(os, "access", lambda path, mode: not path.endswith("video1"))
    assert checks()["cameras"][1:3] == ("warn", f"this user may not open {devices}/video1")
