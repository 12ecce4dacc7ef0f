"""cdefs/rga.h against the offsets and sizes that were measured from Rockchip's headers."""

from pathlib import Path

import pytest

from rknnzero_sys.media import ffi
from support import librga

CDEFS = Path(__file__).parents[2] / "cdefs"
SIZES = {"rga_req": 504, "rga_img_info_t": 56, "rga_external_buffer": 288, "rga_buffer_pool": 16}
SIZES |= {"rga_version_t": 28, "rga_hw_versions_t": 144}
# Offset and size. A fill's colour and the fields for raw fds are not declared.
FIELDS = {
    ("rga_req", name): (offset, int(kind[1:]) // 8)
    for name, (offset, kind) in librga.RECORDED["fields"].items()
    if not name.startswith(("fg_color", "mmu_info"))
}
FIELDS |= {("rga_external_buffer", "memory"): (0, 8), ("rga_external_buffer", "type"): (8, 4)}
FIELDS |= {("rga_external_buffer", "handle"): (12, 4), ("rga_external_buffer", "size"): (28, 4)}
FIELDS |= {("rga_buffer_pool", "buffers"): (0, 8), ("rga_buffer_pool", "size"): (8, 4)}
FIELDS |= {("rga_version_t", "revision"): (8, 4), ("rga_hw_versions_t", "size"): (140, 4)}


@pytest.mark.parametrize("where", ["anywhere", pytest.param("on a board", marks=pytest.mark.npu)])
def test_cffi_agrees(where):
    assert {name: ffi.sizeof(f"struct {name}") for name in SIZES} == SIZES
    for (struct, member), (offset, _) in FIELDS.items():
        assert ffi.offsetof(f"struct {struct}", *member.split(".")) == offset, member


@pytest.mark.host
@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"])
def test_a_compiler_agrees(compile_c, compiler):
    claims = [f"sizeof(struct {name}) == {size}" for name, size in SIZES.items()]
    for (struct, member), (offset, size) in FIELDS.items():
        claims += [
            f"offsetof(struct {struct}, {member}) == {offset}",
            f"sizeof(((struct {struct} *)0)->{member}) == {size}",
        ]
    arguments = {"GET_DRVIER_VERSION": "rga_version_t", "GET_HW_VERSION": "rga_hw_versions_t"}
    arguments |= {"IMPORT_BUFFER": "rga_buffer_pool", "RELEASE_BUFFER": "rga_buffer_pool"}
    claims += [f"(RGA_IOC_{name} >> 16 & 0x3fff) == sizeof(struct {struct})" for name, struct in arguments.items()]
    lines = ["#include <stddef.h>", "#include <stdint.h>", '#include "rga.h"']
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    assert compile_c("\n".join(lines), "-ffreestanding", f"-I{CDEFS}", compiler=compiler).exists()
