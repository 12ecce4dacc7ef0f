"""What this machine has, as facts for a diagnosis."""

import os
import sys
from pathlib import Path
from typing import NamedTuple, Optional, Union

import rknnzero_sys

from .._backend import automatic_backend, is_arm_linux
from .._base.exports import publish
from .librknnrt import library_version
from .linux import LinuxKernel
from .soc import core_count, is_known

_CONTAINER_MARKS = (".dockerenv", "run/.containerenv", "run/systemd/container", "run/secrets/kubernetes.io")


class Clock(NamedTuple):
    hertz: int
    highest_hertz: int
    governor: str
    folder: str
    """Its devfreq folder in sysfs."""


class BoardFacts(NamedTuple):
    """`None` means absent, or that it cannot be told. Later versions may add fields: use them by name."""

    machine: str
    """Such as "linux aarch64"."""
    arm_linux: bool
    backend: str
    """What the environment and the machine make the default: "rknn" or "mock"."""
    container: bool
    soc: Optional[str]
    cores: Optional[int]
    """Those that the driver serves, and so can be used."""
    driver: Optional[str]
    """"rknpu", or the mainline "rocket", which librknnrt cannot use."""
    driver_version: Optional[str]
    device: Optional[str]
    """The NPU's node, if this user can open it."""
    device_problem: Optional[str]
    """Otherwise why not, as "cause: fix"."""
    heaps: dict[str, bool]
    """Each dma-heap, and whether this user can open it."""
    iommu: Optional[bool]
    clock: Optional[Clock]
    library: Optional[str]
    library_version: Optional[str]
    library_problem: Optional[str]

    @property
    def dead_cores(self) -> int:
        """How many more cores this SoC has, which the driver does not serve."""
        return core_count(self.soc) - self.cores if self.soc and self.cores else 0


publish("rknnzero", BoardFacts, Clock)  # users get these without asking the package for their names


def board_facts(root: Union[str, os.PathLike[str]] = "/") -> BoardFacts:
    """Look at the machine, whatever it is. This opens devices and librknnrt, and runs nothing on the NPU.

    `/dev`, `/proc` and `/sys` are looked up under `root`. The library is the one that a session would load.
    """
    kernel = LinuxKernel(root)
    soc = kernel.soc()
    cores = core_count(soc) if soc and is_known(soc) else None
    try:
        library, problem = rknnzero_sys.load(), None
    except rknnzero_sys.LibraryError as error:
        library, problem = None, str(error)
    return BoardFacts(
        machine=f"{sys.platform} {os.uname().machine}",
        arm_linux=is_arm_linux(),
        backend=os.environ.get("RKNNZERO_BACKEND") or automatic_backend(),
        container=any(os.path.exists(Path(root, mark)) for mark in _CONTAINER_MARKS),
        soc=soc,
        cores=cores and min(cores, kernel.live_cores() or cores),
        driver=kernel.driver(),
        driver_version=kernel.driver_version(),
        device=kernel.npu_node(),
        device_problem=kernel.explain_missing_npu(),
        heaps=kernel.heap_access(),
        iommu=kernel.iommu(),
        clock=_clock(Path(root)),
        library=library.path if library else None,
        library_version=library_version(library) if library else None,
        library_problem=problem,
    )


def _clock(root: Path) -> Optional[Clock]:
    try:
        folder = min((root / "sys/class/devfreq").glob("*.npu"))
        steps = map(int, (folder / "available_frequencies").read_text().split())
        governor = (folder / "governor").read_text().strip()
        return Clock(int((folder / "cur_freq").read_text()), max(steps), governor, str(folder))
    except (OSError, ValueError):
        return None
