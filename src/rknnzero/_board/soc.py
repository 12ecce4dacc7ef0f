"""What differs between Rockchip's SoCs."""

from .._errors import InputError

# SoCs that run each other's models, under the name that the toolkit writes.
_FAMILIES = {"rk3568": "rk3566", "rk3582": "rk3588", "rk3583": "rk3588", "rv1103": "rv1106", "rv1103b": "rv1106b"}
_CORES = {"rk3588": 3, "rk3582": 2, "rk3583": 2, "rk3576": 2, "rk3566": 1, "rk3562": 1}
_ONE_CORE = ("rv1106", "rv1106b", "rv1126b", "rk2118")


def family(soc: str) -> str:
    """For a name as `Kernel.soc` gives it. `soc_family` takes them as people write them."""
    return _FAMILIES.get(soc, soc)


def soc_family(soc: str) -> str:
    """The platform that models for this SoC are compiled for: "rk3566" for "RK3568", or "rk3588" for "rk3588s".

    Two SoCs of one family run each other's models. An unknown SoC is a family of its own.
    """
    if not isinstance(soc, str):
        raise InputError(f"an SoC's name is a string such as 'rk3588', not {soc!r}")
    name = soc.lower()
    return family(name[:6] if name.startswith("rk") else name)  # a letter after an RK number is a package or a grade


def is_known(soc: str) -> bool:
    return family(soc) in _CORES or family(soc) in _ONE_CORE


def has_32_bit_npu(soc: str) -> bool:
    """Whether the driver keeps its own memory below 4 GiB even behind the IOMMU."""
    return family(soc) in ("rk3566", "rv1106")


def core_count(soc: str) -> int:
    """An unknown SoC counts as one core, which is always safe."""
    return _CORES.get(soc) or _CORES.get(family(soc), 1)
