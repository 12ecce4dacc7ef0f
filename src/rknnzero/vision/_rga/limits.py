"""What each kind of RGA core can do. The driver answers only EINVAL, and draws some bad jobs wrong instead."""

from __future__ import annotations

from typing import NamedTuple

from .._layout import FORMATS, Color
from .task import TO_FULL_RANGE_LUMA, TO_RGB, Image, Job

_MOST_ROW_BYTES = 32768
_MOST_ROWS = 65535


class Refusal(Exception):
    """Why RGA cannot do a job, as a sentence for `Placement.reason`."""


class Kind(NamedTuple):
    name: str
    cores: int  # the mask of all cores of this kind
    least_width: int
    most_source: int
    most_target: int
    most_scale: int
    row_alignment: int  # in bytes
    lacks: tuple[str, ...] = ()
    needs_low_memory: bool = False


RGA3 = Kind("RGA3", 0b0011, 68, 8176, 8128, 8, 16, ("gray", "i420"))
_RGA2 = Kind("RGA2", 0b1100, 2, 8192, 4096, 16, 4)

# By a core's version, the faster kind first.
KINDS = {
    (3, 0x0, 0x76831): RGA3,  # RK3588
    (3, 0x2, 0x63318): _RGA2._replace(needs_low_memory=True),  # RK3588, RK3566 and RK3568
    (3, 0x6, 0x92812): _RGA2,  # RK3562
    (3, 0xE, 0x19357): _RGA2._replace(most_target=8192),  # RK3576
}


def conversion(source: str, color: Color, target: str) -> int:
    """The code that gives the values that the CPU would."""
    is_yuv = FORMATS[source].is_yuv
    if target == "gray":
        if is_yuv and not color.full_range:
            raise Refusal("RGA cannot widen limited-range luma to a grey input's 0 to 255")
        return 0 if is_yuv or source == "gray" else TO_FULL_RANGE_LUMA
    if source == "gray":  # the driver points the chroma at the luma, which would tint the picture
        raise Refusal("RGA cannot turn a grey frame into RGB")
    if is_yuv and color not in TO_RGB:
        raise Refusal(f"RGA cannot convert {'full' if color.full_range else 'limited'}-range {color.space}")
    return TO_RGB[color] if is_yuv else 0


def able(kinds: tuple[Kind, ...], job: Job) -> tuple[Kind, ...]:
    """Those that can do the job, wherever its memory lies. There is at least one."""
    _check_image("frame", job.source)
    _check_image("input", job.target)
    found = tuple(kind for kind in kinds if not obstacle(kind, job))
    if not found:
        raise Refusal("; ".join(f"{kind.name} {obstacle(kind, job)}" for kind in kinds))
    return found


def obstacle(kind: Kind, job: Job) -> str | None:
    source, target = job.source, job.target
    for name, image, most in (("frame", source, kind.most_source), ("input", target, kind.most_target)):
        size, pitch = f"{image.width}x{image.height}", image.stride * FORMATS[image.format].pixel_bytes
        alignment = kind.row_alignment * (2 if image.format == "i420" else 1)  # its chroma rows are half as long
        if image.format in kind.lacks:
            return f"lacks {image.format}"
        if image.width < kind.least_width or image.height < 2:
            return f"needs at least {kind.least_width}x2 pixels of the {name}, not {size}"
        if max(image.width, image.height) > most:
            return f"takes at most {most}x{most} pixels of the {name}, not {size}"
        if kind is RGA3 and max(image.x + image.width, image.y + image.height) > kind.most_source:
            return f"reaches only the first {kind.most_source} rows and columns of the {name}"
        if pitch % alignment:
            return f"needs rows of a multiple of {alignment} bytes, and the {name}'s have {pitch}"
    for sides in ((source.width, target.width), (source.height, target.height)):
        if max(sides) > min(sides) * kind.most_scale:
            return f"scales by at most {kind.most_scale}, not from {sides[0]} pixels to {sides[1]}"
    return None


def _check_image(name: str, image: Image) -> None:
    kind = FORMATS[image.format]
    if image.stride * kind.pixel_bytes > _MOST_ROW_BYTES or image.rows > _MOST_ROWS:
        raise Refusal(f"RGA takes up to {_MOST_ROWS} rows of {_MOST_ROW_BYTES} bytes, and the {name} is larger")
    if 1 in (image.x, image.y):  # librga refuses it as beyond the hardware
        raise Refusal(f"RGA cannot start one pixel from the edge of the {name}")
    needs_pairs = kind.is_yuv or image.format == "gray"  # to RGA, grey is YUV with no chroma
    if needs_pairs and (image.x | image.y | image.width | image.height | image.rows) % 2:
        raise Refusal(f"RGA needs an even width, height, position and number of rows in the {image.format} {name}")
