"""What differs between SoCs."""

from typing import NamedTuple

from rknnzero_sys import constants as c


class Soc(NamedTuple):
    platform: str  # What its models name as their target.
    cores: int
    atom: int  # Bytes that the NPU reads at once: sets C2 and the alignment of rows.
    sram: int = 0  # The most that a device tree can give the NPU.

    @property
    def core_masks(self) -> tuple[int, ...]:
        masks = (c.RKNN_NPU_CORE_0, c.RKNN_NPU_CORE_1, c.RKNN_NPU_CORE_2, c.RKNN_NPU_CORE_0_1, c.RKNN_NPU_CORE_0_1_2)
        if self.cores == 1:
            return ()
        return (c.RKNN_NPU_CORE_AUTO, c.RKNN_NPU_CORE_ALL, *(mask for mask in masks if mask < 1 << self.cores))


SOCS = {
    "rk3588": Soc("rk3588", cores=3, atom=16, sram=956 << 10),
    "rk3588s": Soc("rk3588", cores=3, atom=16, sram=956 << 10),
    "rk3576": Soc("rk3576", cores=2, atom=16, sram=480 << 10),
    "rk3568": Soc("rk3566", cores=1, atom=8),
    "rk3566": Soc("rk3566", cores=1, atom=8),
    "rk3562": Soc("rk3562", cores=1, atom=16),
}
