"""What Rockchip's librga asked of the driver, as recorded in rga-requests.json."""

import json
import struct
from pathlib import Path

RECORDED = json.loads((Path(__file__).parent.parent / "vision" / "rga-requests.json").read_text())
CODES = {"u8": "B", "u16": "H", "u32": "I", "i32": "i", "u64": "Q"}


def request(case, **changes):
    """The 504 bytes of a case, with some fields changed."""
    data = bytearray(504)
    for name, value in {**RECORDED["requests"][case]["request"], **changes}.items():
        offset, kind = RECORDED["fields"][name]
        struct.pack_into("<" + CODES[kind], data, offset, value)
    return bytes(data)


def copies():
    """The cases that neither turn, mirror nor fill, and that name buffers by handle."""
    asked = {name: case["asked"] for name, case in RECORDED["requests"].items()}
    return {name: job for name, job in asked.items() if set(job) <= {"src", "dst", "color", "core"}}
