"""Doctor's verdicts on where frames come from. A model needs neither, so none of them fails."""

from __future__ import annotations

import glob
import os

import rknnzero as rz

from ._doctor_checks import INFO, OK, WARN, Check

_DECODER, _CAMERAS = "/dev/mpp_service", "/dev/video[0-9]*"
_MOST_LISTED = 4  # an ISP has dozens of devices
_JOIN_VIDEO = "run `sudo usermod -aG video $USER` and log in again"


def check_sources(facts: rz.BoardFacts) -> list[Check]:
    return [check for check in (_decoder(facts) if facts.device else None, _cameras()) if check]


def _decoder(facts: rz.BoardFacts) -> Check:
    try:
        import av
        from av.codec.hwaccel import hwdevices_available
    except ImportError:
        return Check(
            "decoder", INFO, "PyAV 15.1 or later is not installed: for video files and streams, get pyav-rkmpp"
        )
    if "rkmpp" not in hwdevices_available():
        finding = f"PyAV {av.__version__} decodes on the CPU: for Rockchip's decoder, replace it with pyav-rkmpp"
        return Check("decoder", INFO, finding)
    try:
        os.close(os.open(_DECODER, os.O_RDWR))
    except OSError as error:
        if facts.container:
            fix = f"Start the container with --device {_DECODER}, as a user who may open it"
        elif isinstance(error, PermissionError):
            fix = f'Add the udev rule KERNEL=="mpp_service", GROUP="video", MODE="0660", then {_JOIN_VIDEO}'
        else:
            fix = "Boot Rockchip's kernel, with CONFIG_ROCKCHIP_MPP_SERVICE"
        return Check("decoder", WARN, f"{_DECODER} cannot be opened ({error.strerror}), so the CPU decodes", fix)
    if denied := [name for name, opens in facts.heaps.items() if name.startswith("system") and not opens]:
        fix = f'Add the udev rule SUBSYSTEM=="dma_heap", GROUP="video", MODE="0660", then {_JOIN_VIDEO}'
        return Check("decoder", WARN, f"it may not open the dma-heaps for its frames ({', '.join(denied)})", fix)
    return Check("decoder", OK, f"PyAV {av.__version__} with Rockchip's MPP, at {_DECODER}")


def _cameras() -> Check | None:
    """It opens none, since that can power a sensor up."""
    devices = sorted(glob.glob(_CAMERAS), key=lambda path: (len(path), path))
    if forbidden := [path for path in devices if not os.access(path, os.R_OK | os.W_OK)]:
        return Check(
            "cameras", WARN, f"this user may not open {_listed(forbidden)}", f"If one is needed, {_JOIN_VIDEO}"
        )
    return Check("cameras", OK, f"this user may open {_listed(devices)}") if devices else None


def _listed(paths: list[str]) -> str:
    more = len(paths) - _MOST_LISTED
    return ", ".join(paths[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
