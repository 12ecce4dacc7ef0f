"""RGA's requests and limits, against what Rockchip's librga sent and refused."""

import pytest

from rknnzero.vision._layout import Color
from rknnzero.vision._rga import limits
from rknnzero.vision._rga.task import TO_RGB, Image, Job, encode
from support import librga

RGA3, RGA2, RK3562, RK3576 = limits.KINDS.values()
COLORS = {"bt601-limited": Color(), "bt601-full": Color("bt601", True), "bt709-limited": Color("bt709")}
# librga's defaults for grey are limited range, which fit never asks for.
GREY_DEFAULTS = {"gray_letterbox": 1, "rgb_to_gray": 8, "nv12_to_gray": 0}


def job_of(asked, conversion=None):
    source, target = (
        Image(side["format"].lower(), side["stride"], side["rows"], *side["rect"])
        for side in map(asked.get, ("src", "dst"))
    )
    if conversion is None:
        conversion = limits.conversion(source.format, COLORS[asked.get("color", "bt601-limited")], target.format)
    return Job(source, target, conversion, asked.get("core", 0))


@pytest.mark.parametrize("case", librga.copies())
def test_a_request_is_librgas(case):
    job = job_of(librga.copies()[case], GREY_DEFAULTS.get(case))
    assert encode(job, 1, 2, (1, 3, 3), True) == librga.request(case)
    assert encode(job, 1, 2, (1, 2, 20), True) == librga.request(case, feature=0)
    assert encode(job, 1, 2, (1, 3, 3), False) == librga.request(case, **{"interp": 19} if "wide" in case else {})
    assert limits.able((RGA3, RGA2), job)


@pytest.mark.parametrize("case", ["odd_crop", "scale_1_20", "scale_x20", "rgb_stride_299"])
def test_what_librga_refused_is_refused(case):
    with pytest.raises(limits.Refusal):
        limits.able((RGA3, RGA2, RK3562, RK3576), job_of(librga.RECORDED["refused"][case]["asked"]))


def image(width, height=100, format="rgb", stride=None, y=0):
    return Image(format, stride or -(-width // 16) * 16, y + height, 0, y, width, height)


@pytest.mark.parametrize(
    ("kind", "last", "beyond"),
    [
        (RGA3, (image(68), image(68)), (image(67), image(68))),
        (RGA3, (image(68), image(68)), (image(68), image(67))),
        (RGA3, (image(800), image(100)), (image(801), image(100))),
        (RGA3, (image(100, 10), image(100, 80)), (image(100, 10), image(100, 81))),
        (RGA3, (image(8176), image(8128)), (image(8177), image(8128))),
        (RGA3, (image(8176), image(8128)), (image(8176), image(8129))),
        (RGA3, (image(100), image(100, y=8076)), (image(100), image(100, y=8077))),
        (RGA3, (image(100), image(100, stride=112)), (image(100), image(100, stride=104))),
        (RGA3, (image(100, format="nv12"), image(100)), (image(100, format="i420"), image(100))),
        (RGA2, (image(2, 2), image(2, 2)), (image(2, 1), image(2, 2))),
        (RGA2, (image(1600), image(100)), (image(1601), image(100))),
        (RGA2, (image(8192), image(4096)), (image(8193), image(4096))),
        (RGA2, (image(100), image(100, stride=100)), (image(100), image(100, stride=102))),
        (RGA2, (image(96, format="i420", stride=104), image(96)), (image(96, format="i420", stride=100), image(96))),
        (RGA2, (image(96, format="rgba", stride=8192), image(96)), (image(96, format="rgba", stride=8193), image(96))),
        (RGA2, (image(96), image(96, y=65435)), (image(96), image(96, y=65436))),
        (RGA2, (image(96), image(96, 96, "gray", y=2)), (image(96), image(96, 96, "gray", y=3))),
        (RGA2, (image(96, y=2), image(96)), (image(96, y=1), image(96))),
        (RK3562, (image(8192), image(4096)), (image(8192), image(4097))),
        (RK3576, (image(8192), image(8192)), (image(8192), image(8193))),
    ],
)
def test_each_limit_is_exact(kind, last, beyond):
    assert limits.able((kind,), Job(*last, 0)) == (kind,)
    with pytest.raises(limits.Refusal):
        limits.able((kind,), Job(*beyond, 0))


def test_colours_without_a_code_are_refused():
    for color in {Color(space, full) for space in ("bt601", "bt709", "bt2020") for full in (False, True)} - set(TO_RGB):
        with pytest.raises(limits.Refusal, match=color.space):
            limits.conversion("nv12", color, "rgb")
