"""A virtual machine for checks that need a real kernel: Debian's, in software emulation, with no network.

Its root is this machine's, read-only under a layer of RAM, so the guest runs the host's programs and changes no file.
"""

from __future__ import annotations

import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from _board import install_debian_packages
from _environment import CACHE, outdated, run_or_exit

BUSYBOX = "/bin/busybox"
BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]

INIT = """#!/busybox sh
/busybox mkdir -p /bin /proc /host /ram /new
/busybox --install -s /bin
mount -t proc proc /proc
set -e
{modprobes}
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t tmpfs -o mode=755 ram /ram
mkdir /ram/upper /ram/work
mount -t overlay -o lowerdir=/host,upperdir=/ram/upper,workdir=/ram/work root /new
mkdir -p /new/shared
mount -t 9p -o trans=virtio,msize=512000 shared /new/shared
mount -t devtmpfs dev /new/dev
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
ip link set lo up
cp /busybox /start /new/
exec switch_root /new /bin/sh /start
"""
START = """export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
trap 'echo $? > /shared/status; /busybox poweroff -f' EXIT
{script}
"""


def _kernel() -> Path:
    """A folder with Debian's kernel and its modules, unpacked and not installed."""
    folder = CACHE / "kernel"
    with outdated(folder, []) as build:
        if build:
            folder.mkdir()
            failure = "Could not get Debian's kernel. Run apt-get update, and try again."
            depends = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True, text=True)
            packages = [word for word in depends.stdout.split()[1:] if word.startswith("linux-image-")]
            run_or_exit(["apt-get", "-qq", "download", *packages[:1]], failure, cwd=folder)
            (package,) = folder.glob("*.deb")
            run_or_exit(["dpkg-deb", "-x", package, folder], failure)
            package.unlink()
            run_or_exit([BUSYBOX, "depmod", "-b", folder, next(folder.glob("lib/modules/*")).name], failure)
    return folder


def _write_initrd(target: Path, kernel: Path, modules: Sequence[str], script: str) -> None:
    tree = target.with_suffix(".tree")
    library = next(kernel.glob("lib/modules/*"))
    lines = [line.replace(":", "").split() for line in (library / "modules.dep").read_text().splitlines()]
    needs = {Path(line[0]).name.partition(".")[0].replace("-", "_"): line for line in lines if line}
    for file in {"modules.dep", *(file for module in modules for file in needs[module.split()[0]])}:
        copy = tree / library.relative_to(kernel) / file
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library / file, copy)
    shutil.copy(BUSYBOX, tree / "busybox")
    (tree / "start").write_text(START.format(script=script))
    (tree / "init").write_text(INIT.format(modprobes="\n".join(f"modprobe {module}" for module in modules)))
    (tree / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    with target.open("wb") as archive:
        command = [BUSYBOX, "cpio", "-o", "-H", "newc"]
        subprocess.run(command, input=names.encode(), stdout=archive, stderr=subprocess.DEVNULL, cwd=tree, check=True)


def boot(script: str, shared: Path, *, modules: Sequence[str] = (), megabytes: int = 1024, seconds: int = 900) -> int:
    """Run a shell script as the guest's first process, on this terminal, and return its exit status.

    The guest can write only to `shared`, which it sees as /shared. Each module is a name and its options. A script
    that hands over to another init must see to it that /shared/status is written and the machine is powered off.
    """
    if platform.machine() != "x86_64":
        sys.exit("The virtual machine runs this machine's programs, which must be x86-64.")
    install_debian_packages(["qemu-system-x86", "busybox-static"])
    kernel, status = _kernel(), shared / "status"
    status.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as work:
        initrd = Path(work, "initrd")
        _write_initrd(initrd, kernel, [*BOOT_MODULES, *modules], script)
        command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-smp", "1", "-m", str(megabytes)),
            *("-cpu", "Nehalem"),  # the oldest that NumPy runs on
            *("-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", next(kernel.glob("boot/vmlinuz-*")), "-initrd", initrd),
            *("-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check"),
            *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
            *("-virtfs", f"local,path={str(shared).replace(',', ',,')},mount_tag=shared,security_model=none"),
        ]
        try:
            subprocess.run(command, timeout=seconds)
        except subprocess.TimeoutExpired:
            sys.exit(f"The virtual machine was still running after {seconds} seconds.")
    if not status.exists():
        sys.exit("The virtual machine stopped before its script ended; its console is above.")
    return int(status.read_text())
