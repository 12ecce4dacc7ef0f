"""cdefs/v4l2.h, and the numbers in vision/_v4l2.py, against the kernel's own header for both word sizes."""

import re
from pathlib import Path

import pytest

from rknnzero.vision import _v4l2
from rknnzero_sys.media import ffi

OURS = (Path(__file__).parents[2] / "cdefs" / "v4l2.h").read_text()


def members(kind, prefix=""):
    for name, field in kind.fields:
        if not name.startswith("_"):
            yield prefix + name
            if field.type.kind in ("struct", "union"):
                yield from members(field.type, f"{prefix}{name}.")


@pytest.mark.host
@pytest.mark.parametrize("compiler", ["cc", "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"])
def test_the_kernels_header_agrees(compile_c, compiler):
    constants = {name: value for name, value in vars(_v4l2).items() if name[0] != "_" and isinstance(value, int)}
    claims = [f"V4L2_{name} == {value}" for name, value in constants.items()]
    for name, (direction, number, argument) in _v4l2.REQUESTS.items():
        claims.append(
            f"VIDIOC_{name} == _IOC({direction}u, 'V', {number}, sizeof({argument.replace('v4l2_', 'our_')}))"
        )
    for struct in set(re.findall(r"^struct v4l2_(\w+) ", OURS, re.MULTILINE)) - {"timeval"}:
        theirs, ours = f"struct v4l2_{struct}", f"struct our_{struct}"
        claims.append(f"sizeof({theirs}) == sizeof({ours})")
        claims += [f"offsetof({theirs}, {name}) == offsetof({ours}, {name})" for name in members(ffi.typeof(theirs))]
    lines = [f"#include <{header}.h>" for header in ("stddef", "stdint", "linux/videodev2")]
    lines += [OURS.replace("v4l2_", "our_"), *(f'_Static_assert({claim}, "{claim}");' for claim in claims)]
    assert len(claims) > 150
    assert compile_c("\n".join(lines), compiler=compiler).exists()
