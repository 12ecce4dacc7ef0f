"""What differs between Rockchip's SoCs."""

from __future__ import annotations

# SoCs that run each other's models, under the name that the toolkit writes.
_FAMILIES = {"rk3568": "rk3566", "rk3582": "rk3588", "rk3583": "rk3588", "rv1103": "rv1106", "rv1103b": "rv1106b"}
_CORES = {"rk3588": 3, "rk3582": 2, "rk3583": 2, "rk3576": 2, "rk3566": 1, "rk3562": 1}
_ONE_CORE = ("rv1106", "rv1106b", "rv1126b", "rk2118")


def family(soc: str) -> str:
    return _FAMILIES.get(soc, soc)


def is_known(soc: str) -> bool:
    return family(soc) in _CORES or family(soc) in _ONE_CORE


def core_count(soc: str) -> int:
    """An unknown SoC counts as one core, which is always safe."""
    return _CORES.get(soc) or _CORES.get(family(soc), 1)
