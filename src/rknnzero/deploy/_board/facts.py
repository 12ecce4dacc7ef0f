"""What the preflight needs to know. Nothing here loads librknnrt or changes anything."""

from __future__ import annotations

import array
import fcntl
import grp
import os
import platform
import pwd
import re
import struct
import sys
from pathlib import Path
from typing import Any

SYSTEM = Path("/")
CONFIGURATION = SYSTEM  # above /etc and /run. Tests move it alone, to keep an emulated board's devices

_DRM_VERSION = struct.Struct("@3iNPNPNP")
_LIBRARY_FOLDERS = ("lib", "lib64", "local/lib", "lib/aarch64-linux-gnu", "lib/arm-linux-gnueabihf")


def read(path: str) -> bytes:
    try:
        return (SYSTEM / path).read_bytes()
    except OSError:
        return b""


def listed(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(SYSTEM / folder), reverse=True)  # render nodes before cards
    except OSError:
        return []


def _drm_driver(fd: int) -> bytes:
    name = array.array("B", bytes(32))
    request = _DRM_VERSION.pack(0, 0, 0, len(name), name.buffer_info()[0], 0, 0, 0, 0)
    fcntl.ioctl(fd, 0xC0006400 | _DRM_VERSION.size << 16, request)
    return name.tobytes().rstrip(b"\0")


def _npu() -> tuple[str | None, list[str]]:
    """The driver, if it is rknpu and can be opened or is rocket, and the nodes that were denied."""
    nodes, denied = ["dev/rknpu"], []
    for name in listed("dev/dri"):
        link = SYSTEM / f"sys/class/drm/{name}/device/driver"
        if name.startswith(("renderD", "card")) and (not link.is_symlink() or link.resolve().name.lower() == "rknpu"):
            nodes.append(f"dev/dri/{name}")
    for node in nodes:
        try:
            with open(SYSTEM / node, "r+b", buffering=0) as device:
                if node == "dev/rknpu" or _drm_driver(device.fileno()) == b"rknpu":
                    return "rknpu", []
        except PermissionError:
            denied.append(f"/{node}")
        except OSError:
            continue
    rocket = any(name.endswith("npu") for name in listed("sys/bus/platform/drivers/rocket"))
    return "rocket" if rocket else None, denied


def access(node: str) -> str:
    """Found without opening it, which would wake a camera."""
    path = SYSTEM / node.lstrip("/")
    return "open" if os.access(path, os.R_OK | os.W_OK) else "denied" if os.path.exists(path) else "absent"


def _soc() -> str | None:
    compatible = read("proc/device-tree/compatible") or read("sys/firmware/devicetree/base/compatible")
    names = re.findall(r"rockchip,(rk\d{4}|rv\d{4}b?)", compatible.decode(errors="replace"))
    return names[-1] if names else None


def _runtime() -> str | None:
    cached = [os.fsdecode(text) for text in read("etc/ld.so.cache").split(b"\0") if text.endswith(b"/librknnrt.so")]
    usual = [f"/usr/{folder}/librknnrt.so" for folder in _LIBRARY_FOLDERS]
    return next((path for path in cached + usual if (SYSTEM / path.lstrip("/")).is_file()), None)


def _architecture() -> str:
    machine = os.uname().machine
    on_32_bits = machine.startswith(("arm", "aarch64")) and struct.calcsize("P") == 4  # also under a 64-bit kernel
    return "armv7l" if on_32_bits else machine


def _glibc() -> str | None:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
    except (OSError, ValueError):
        return None


def _markers() -> dict[str, str]:
    system = os.uname()
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": ".".join(map(str, sys.implementation.version[:3])),
        "os_name": os.name,
        "platform_machine": system.machine,
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": system.release,
        "platform_system": system.sysname,
        "platform_version": system.version,
        "python_full_version": platform.python_version().rstrip("+"),
        "python_version": ".".join(map(str, sys.version_info[:2])),
        "sys_platform": sys.platform,
    }


def _user() -> dict[str, Any]:
    user_id = os.getuid()
    try:
        user = pwd.getpwuid(user_id).pw_name
    except KeyError:
        user = str(user_id)
    mine = {os.getgid(), *os.getgroups()}
    groups = [group.gr_name for group in grp.getgrall() if group.gr_gid in mine or user in group.gr_mem]
    return {"user": user, "user_id": user_id, "groups": groups}


def gather(root: Path) -> dict[str, Any]:
    existing = next(folder for folder in (root, *root.parents) if os.path.exists(folder))
    disk = os.statvfs(existing)
    driver, denied = _npu()
    return {
        "architecture": _architecture(),
        "glibc": _glibc(),
        "python": sys.version_info[:3],
        "abi": f"cp{sys.version_info[0]}{sys.version_info[1]}{sys.abiflags}",
        "interpreter": os.path.realpath(sys.executable),
        "markers": _markers(),
        "soc": _soc(),
        "driver": driver,
        "denied": denied,
        "heaps": [name for name in listed("dev/dma_heap") if os.access(SYSTEM / "dev/dma_heap" / name, os.R_OK)],
        "runtime": _runtime(),
        "systemd": (CONFIGURATION / "run/systemd/system").is_dir(),
        "root": str(root),
        "free": disk.f_bavail * disk.f_frsize,
        "writable": existing.is_dir() and os.access(existing, os.W_OK),
        **_user(),
    }
