"""The text of RKNN_QUERY_PERF_DETAIL. The mock knows no layers, so one row stands for the whole model."""

from ._context import Context
from ._tensor import Tensor


def table(context: Context, form: str) -> str:
    inputs, outputs = context.signature
    time = str(context.run_microseconds)
    cells = {
        "ID": "1",
        "OpType": "Model",
        "DataType": inputs[0].dtype.name.upper(),
        "Target": "NPU",
        "InputShape": _shapes(inputs),
        "OutputShape": _shapes(outputs),
    }
    totals = [f"Total Operator Elapsed Per Frame Time(us): {time}", "Total Memory Read/Write Per Frame Size(KB): 0"]
    if form == "1.5":
        cells |= {"DDR Cycles": "0", "NPU Cycles": "0", "Total Cycles": "0", "Time(us)": time, "MacUsage(%)": "\\"}
        workload = {"WorkLoad(0/1/2)-ImproveTherical": "100.0%/0.0%/0.0% - Up:0.0%"}
        rest = {"Task Number": "0", "Lut Number": "0"}
        totals = [f"Total Operator Elapsed Time(us): {time}", "Total Memory RW Amount(MB): 0"]
    elif form == "1.6":
        cells |= {"DDRCycles": "0", "NPUCycles": "0", "MaxCycles": "0", "Time(us)": time, "MacUsage(%)": "\\"}
        workload = {"WorkLoad(0/1/2)--ImproveTherical": "100.0%/0.0%/0.0%--Up:0.0%"}
        rest = {"TaskNumber": "0/0"}
    else:
        cells |= {"Cycles(DDR/NPU/Total)": "0/0/0", "Time(us)": time, "MacUsage(%)": ""}
        workload, rest = {"WorkLoad(0/1/2)": "100.0%/0.0%/0.0%"}, {}
    cells |= (workload if context.model.soc.cores > 1 else {}) | rest | {"RW(KB)": "0", "FullName": "Model:mock"}
    widths = [max(len(heading), len(cell)) + 2 for heading, cell in cells.items()]
    rows = ["".join(cell.ljust(width) for cell, width in zip(row, widths)) for row in (cells, cells.values())]
    return "\n".join([*rows, *totals, ""])


def _shapes(tensors: tuple[Tensor, ...]) -> str:
    return ",".join(f"({','.join(map(str, tensor.shape))})" for tensor in tensors)
