"""The emulated board that the scripts share."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from _environment import CACHE, PIP_INSTALL, ROOT, outdated, run_or_exit

BOARD_SOURCES = ROOT / "scripts" / "emulated-board"
BOARD_PACKAGES = ["qemu-user-static", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"]
ARMHF_PACKAGES = ["gcc-arm-linux-gnueabihf", "libc6-dev-armhf-cross"]
GSTREAMER_PACKAGES = ["python3-gi", "gir1.2-gst-plugins-base-1.0", "gstreamer1.0-plugins-base"]


def is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", package]
    return "installed" in subprocess.run(query, capture_output=True, text=True).stdout.split()


def install_debian_packages(packages: list[str]) -> None:
    if not shutil.which("dpkg-query"):
        sys.exit("The emulated board needs Debian 12. Run this in a container.")
    missing = [package for package in packages if not is_installed(package)]
    if not missing:
        return
    print("Installing", *missing, flush=True)
    sudo = ["sudo"] if os.geteuid() and shutil.which("sudo") else []
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    failure = f"Could not install packages. As root, run: apt-get install {' '.join(missing)}"
    run_or_exit([*apt, "update"], failure)
    run_or_exit([*apt, "install", "-y", "--no-install-recommends", *missing], failure)


def emulated_board(python: Path, librknnrt: Path | None) -> Path:
    """Each runtime has a board of its own, so that going from one to another builds nothing."""
    library = [librknnrt] if librknnrt else []
    install_debian_packages(BOARD_PACKAGES + (ARMHF_PACKAGES if librknnrt else []))
    board = CACHE / (f"board-{hashlib.sha256(librknnrt.read_bytes()).hexdigest()[:12]}" if librknnrt else "board")
    with outdated(board, [*BOARD_SOURCES.iterdir(), ROOT / "pyproject.toml", *library]) as build:
        if build:
            failure = "Could not build the emulated board."
            make_board = [BOARD_SOURCES / "make-board", board, *library]
            run_or_exit(make_board, failure, env={**os.environ, "PYTHON": str(python)}, stdout=subprocess.DEVNULL)
            packages = board / "usr/local/lib/python3.11/dist-packages"
            run_or_exit([python, *PIP_INSTALL, "--no-deps", "--target", packages, "--editable", ROOT], failure)
    return board
