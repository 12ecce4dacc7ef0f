"""How long the last run took, and where the time went."""

import re
from typing import NamedTuple, Optional

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._base.exports import publish
from .._errors import AllocationError, DeviceError, InputError, UnsupportedError
from .._runtime.context import Context

_MOST_CHARACTERS = 16 << 20  # about 50,000 layers
_MOST_LINES = 200_000
_LONGEST_LINE = 1 << 16
_MOST_COLUMNS = 64
_LONGEST_RUN = 24 * 3600

Shapes = tuple[tuple[int, ...], ...]

_HEADER = re.compile(r"ID +OpType ")
# Headings are words, but for those that the older format writes as two.
_HEADING = re.compile(r"(?:DDR|NPU|Total) Cycles|(?:Task|Lut|Regcmd) (?:Number|Size)|\S+")
_SPELLINGS = {"DDRCycles": "DDR Cycles", "NPUCycles": "NPU Cycles", "MaxCycles": "Total Cycles"}  # of runtime 1.6.0
_TOTAL = re.compile(r"^Total Operator Elapsed (?:Per Frame )?Time\(us\): *(\d{1,18}(?:\.\d+)?) *\r?$", re.MULTILINE)
_COUNT = r"\d{1,20}"
_NUMBER = rf"{_COUNT}(?:\.\d+)?"
_PERCENTAGES = rf"{_NUMBER}%?(?:/{_NUMBER}%?)*"
_SHAPES = rf"\((?:{_COUNT}(?:,{_COUNT})*)?\)(?:,\((?:{_COUNT}(?:,{_COUNT})*)?\))*"
_REQUIRED = {
    "ID": _COUNT,
    "OpType": r"\S+",
    "DataType": r"[A-Z][A-Z0-9_]*",
    "Target": r"[A-Z]+",
    "Time(us)": _NUMBER,
}
_OPTIONAL = {
    "InputShape": _SHAPES,
    "OutputShape": _SHAPES,
    "DDR Cycles": _COUNT,
    "NPU Cycles": _COUNT,
    "Total Cycles": _COUNT,
    "Cycles(DDR/NPU/Total)": rf"{_COUNT}/{_COUNT}/{_COUNT}",
    "MacUsage(%)": _PERCENTAGES,
    "WorkLoad": rf"{_PERCENTAGES}(?:(?: - |--)Up:-?{_NUMBER}%)?",
    "RW(KB)": _NUMBER,
}


class Layer(NamedTuple):
    """One row of a profile. What the runtime left blank is None or empty."""

    id: int
    name: str
    op_type: str
    dtype: str  # as the runtime writes it, such as "INT8"
    target: str  # "NPU", "CPU" or "GPU"
    time: float  # seconds
    input_shapes: Shapes
    output_shapes: Shapes
    ddr_cycles: Optional[int]
    npu_cycles: Optional[int]
    total_cycles: Optional[int]
    mac_usage: tuple[float, ...]  # percent: one figure, or one for each core
    workload: tuple[float, ...]  # percent, for each core
    memory_kb: Optional[float]  # read and written

    @property
    def on_cpu(self) -> bool:
        """Whether the layer fell to the CPU. The rows that stand for inputs and outputs do not count."""
        return self.target == "CPU" and self.op_type not in ("InputOperator", "OutputOperator")


class Profile(NamedTuple):
    """The runtime's table of layers. `layers` is empty if any row could not be read with certainty."""

    layers: tuple[Layer, ...]
    total_time: Optional[float]  # seconds, as the runtime adds them up
    text: str

    @classmethod
    def parse(cls, text: str) -> "Profile":
        """Read the first table in a text of any known format. Beyond the limits, only the text is kept."""
        if not isinstance(text, str):
            raise InputError(f"a profile is parsed from a str, not {type(text).__name__}")
        if len(text) > _MOST_CHARACTERS or text.count("\n") > _MOST_LINES:
            return cls((), None, text)
        total = _TOTAL.search(text)
        if not total:  # it was cut short, perhaps in the middle of a number
            return cls((), None, text)
        try:
            layers = _layers([line.rstrip("\r") for line in text[: total.start()].split("\n")])
        except _Unreadable:
            layers = ()
        except MemoryError:
            raise AllocationError("the profile's layers do not fit in memory. Free some") from None
        return cls(layers, float(total[1]) / 1e6, text)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        on_cpu = sum(layer.on_cpu for layer in self.layers)
        return f"<Profile of {len(self.layers)} layers, {on_cpu} on the CPU, total_time={self.total_time}>"


publish("rknnzero", Layer, Profile)  # users get these without asking the package for their names


def run_time(context: Context) -> float:
    """Seconds that the last run took. Call it under the context's lock, after a run."""
    seconds = context.query(c.RKNN_QUERY_PERF_RUN, "rknn_perf_run").run_duration / 1e6
    if not 0 <= seconds <= _LONGEST_RUN:
        raise UnsupportedError(
            "the runtime did not time this run, as 1.5.2 does not for batch models. Time invoke() yourself",
            call="rknn_query",
        )
    return float(seconds)


def read_profile(context: Context) -> Profile:
    """Call it under the context's lock, after a run: the text is the runtime's, and the next run replaces it."""
    detail = context.query(c.RKNN_QUERY_PERF_DETAIL, "rknn_perf_detail")
    if detail.perf_data == ffi.NULL or not detail.data_len:
        raise DeviceError("the runtime gave no profile. Load the model with profile=True and run it", call="rknn_query")
    return Profile.parse(bytes(ffi.string(detail.perf_data, min(detail.data_len, 2**31 - 1))).decode(errors="replace"))


class _Unreadable(Exception):
    pass


def _layers(lines: list[str]) -> tuple[Layer, ...]:
    first = next((number for number, line in enumerate(lines) if _HEADER.match(line)), None)
    if first is None or any(len(line) > _LONGEST_LINE for line in lines):
        raise _Unreadable
    found = list(_HEADING.finditer(lines[first]))
    if len(found) > _MOST_COLUMNS:
        raise _Unreadable
    headings = ["WorkLoad" if at[0].startswith("WorkLoad") else _SPELLINGS.get(at[0], at[0]) for at in found]
    if headings[-1] != "FullName" or len(set(headings)) < len(headings) or not _REQUIRED.keys() <= set(headings):
        raise _Unreadable
    starts = [match.start() for match in found]
    rows = [line for line in lines[first + 1 :] if line.strip("-= ")]
    return tuple(_layer(_cells(row, headings, starts)) for row in rows)


def _cells(row: str, headings: list[str], starts: list[int]) -> dict[str, str]:
    """Cut a row where the headings start. Shapes too long for their column push the rest of the row to the right."""
    cells, start = {}, 0
    for heading, width in zip(headings, (after - before for before, after in zip(starts, starts[1:]))):
        end = start + width
        if row[end - 1 : end].strip():
            shapes = re.compile(_SHAPES).match(row, start) if heading.endswith("Shape") else None
            if not shapes:
                raise _Unreadable
            end = shapes.end() + row.startswith(" ", shapes.end())
        cell = row[start:end].rstrip()
        blank = cell in ("", "\\") and heading not in _REQUIRED
        # Cells are aligned left, so one that starts with a space belongs to another column.
        if not blank and not re.fullmatch(_REQUIRED.get(heading) or _OPTIONAL.get(heading, r"\S.*"), cell):
            raise _Unreadable
        cells[heading], start = "" if blank else cell, end
    return {**cells, "FullName": row[start:].strip()}


def _layer(cells: dict[str, str]) -> Layer:
    joined = cells.get("Cycles(DDR/NPU/Total)")
    counts = joined.split("/") if joined else [cells.get(f"{part} Cycles", "") for part in ("DDR", "NPU", "Total")]
    ddr_cycles, npu_cycles, total_cycles = (int(count) if count else None for count in counts)
    return Layer(
        id=int(cells["ID"]),
        name=cells["FullName"],
        op_type=cells["OpType"],
        dtype=cells["DataType"],
        target=cells["Target"],
        time=float(cells["Time(us)"]) / 1e6,
        input_shapes=_shapes(cells.get("InputShape", "")),
        output_shapes=_shapes(cells.get("OutputShape", "")),
        ddr_cycles=ddr_cycles,
        npu_cycles=npu_cycles,
        total_cycles=total_cycles,
        mac_usage=_percentages(cells.get("MacUsage(%)", "")),
        workload=_percentages(cells.get("WorkLoad", "")),
        memory_kb=float(cells["RW(KB)"]) if cells.get("RW(KB)") else None,
    )


def _shapes(cell: str) -> Shapes:
    return tuple(tuple(map(int, re.findall(r"\d+", shape))) for shape in re.findall(r"\(.*?\)", cell))


def _percentages(cell: str) -> tuple[float, ...]:
    return tuple(map(float, re.findall(_NUMBER, re.split("[ -]", cell)[0])))
