from pathlib import Path

import pytest

import rknnzero as rz
from rknnzero_sys import constants as c

MODELS = Path(__file__).parents[1] / "models"

FIRST = {"ID": 5, "OpType": 17, "DataType": 9, "Target": 7, "InputShape": 30, "OutputShape": 16}
NEWER = {**FIRST, "Cycles(DDR/NPU/Total)": 25, "Time(us)": 13, "MacUsage(%)": 21, "WorkLoad(0/1/2)": 21, "RW(KB)": 13}
OLDER = {
    **FIRST,
    **dict.fromkeys(["DDR Cycles", "NPU Cycles", "Total Cycles", "Time(us)", "MacUsage(%)"], 15),
    "WorkLoad(0/1/2)-ImproveTherical": 39,
    **dict.fromkeys(["Task Number", "Task Size", "Regcmd Size", "RW(KB)"], 15),
}
INPUT = r"1|InputOperator|UINT8|CPU|\|(1,3,8,8)|0/0/0|4||0.0%/0.0%/0.0%|0|InputOperator:x"
CONV = "2|Conv|INT8|NPU|(1,3,8,8),(4,3,1,1),(4)|(1,4,8,8)|10/20/30|250|1.50/0.00/0.25|50.0%/50.0%/0.0%|7|Conv:a b"
SOFTMAX = "3|Softmax|FLOAT16|CPU|(1,4,8,8)|(1,4,8,8)|0/0/0|46||0.0%/0.0%/0.0%|1|"
TOTAL = "Total Operator Elapsed Per Frame Time(us): 300\n"


def table(columns, *rows, total=TOTAL):
    lines = [[*columns, "FullName"], *(row.split("|") for row in rows)]
    header, *body = ("".join(map(str.ljust, cells, [*columns.values(), 0])) + "\n" for cells in lines)
    rule = "-" * 100 + "\n"
    return f"{rule}  A title\n{rule}{header}{rule}{''.join(body)}{rule}{total}"


def test_the_newer_format():
    text = table(NEWER, INPUT, CONV, SOFTMAX) + "\nOpType  Calls\nConv    1\n"
    profile = rz.Profile.parse(text)
    assert (profile.total_time, profile.text, str(profile)) == (300e-6, text, text)
    first, conv, softmax = profile.layers
    shapes = ((1, 3, 8, 8), (4, 3, 1, 1), (4,)), ((1, 4, 8, 8),)
    usage = (1.5, 0, 0.25), (50, 50, 0)
    assert conv == rz.Layer(2, "Conv:a b", "Conv", "INT8", "NPU", 250e-6, *shapes, 10, 20, 30, *usage, 7)
    assert (first.input_shapes, first.mac_usage, first.workload, softmax.name) == ((), (), (0, 0, 0), "")
    assert [layer.on_cpu for layer in profile.layers] == [False, False, True]
    assert rz.Profile.parse(text.replace("\n", "\r\n")).layers == profile.layers


def test_the_older_format():
    row = r"7|Add|INT8|NPU|(1,4),()|(1,4)|10|20|30|9|\|60.0%/40.0%/0.0% - Up:33.3%|1|2|3|0.25|Add:sum"
    profile = rz.Profile.parse(table(OLDER, row, total="Total Operator Elapsed Time(us): 9\n"))
    shapes = ((1, 4), ()), ((1, 4),)
    assert profile.layers == (
        rz.Layer(7, "Add:sum", "Add", "INT8", "NPU", 9e-6, *shapes, 10, 20, 30, (), (60, 40, 0), 0.25),
    )


def test_the_format_of_1_6():
    widths = {"DDRCycles": 13, "NPUCycles": 13, "MaxCycles": 13, "Time(us)": 13, "MacUsage(%)": 21}
    columns = {**FIRST, **widths, "WorkLoad(0/1/2)--ImproveTherical": 35, "TaskNumber": 13, "RW(KB)": 13}
    row = "2|Conv|INT8|NPU|(1,4)|(1,4)|10|20|30|9|0.50/0.00/0.00|300.0%/0.0%/0.0%--Up:-200.0%|3/0|148|Conv:c"
    shapes = ((1, 4),), ((1, 4),)
    assert rz.Profile.parse(table(columns, row)).layers == (
        rz.Layer(2, "Conv:c", "Conv", "INT8", "NPU", 9e-6, *shapes, 10, 20, 30, (0.5, 0, 0), (300, 0, 0), 148),
    )


def test_one_core_has_no_workload():
    columns = {heading: width for heading, width in NEWER.items() if "WorkLoad" not in heading}
    (layer,) = rz.Profile.parse(table(columns, CONV.replace("|50.0%/50.0%/0.0%", ""))).layers
    assert (layer.workload, layer.memory_kb) == ((), 7)


@pytest.mark.parametrize("gap", ["", " "])
def test_shapes_that_overflow_their_column(gap):
    row = CONV.replace("(4)", ",".join(["(1,2,3)"] * 5) + gap)
    (layer,) = rz.Profile.parse(table(NEWER, row)).layers
    assert (len(layer.input_shapes), layer.output_shapes, layer.time) == (7, ((1, 4, 8, 8),), 250e-6)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "no table\n" + TOTAL,
        table(NEWER, INPUT, CONV, total=""),
        table(NEWER, INPUT, CONV.replace("|250|", "|fast|")),
        table(NEWER, INPUT, CONV.replace("|250|", "||")),
        table(NEWER, INPUT, CONV.replace("10/20/30", "10/20/" + "3" * 19)),
        table(NEWER, INPUT, CONV.replace("Conv|", "ConvWithAVeryLongName|")),
        table(NEWER, INPUT, CONV + "x" * 70_000),
        table(NEWER, INPUT, CONV).replace("Time(us)  ", "Time(ms)  "),
        table(NEWER, INPUT, CONV).replace("250   ", "250"),
        " ".join([*NEWER, "FullName\n"]) + INPUT.replace("|", " ") + "\n" + TOTAL,
        table(NEWER, CONV) + " " * (16 << 20),
    ],
    ids=lambda text: str(len(text)),
)
def test_a_doubtful_text_gives_no_rows(text):
    profile = rz.Profile.parse(text)
    assert (profile.layers, profile.text) == ((), text)


def test_parse_takes_a_str():
    with pytest.raises(rz.InputError, match="not bytes"):
        rz.Profile.parse(b"ID")


def test_a_session_reports_its_last_run(backend):
    with rz.Session(MODELS / "cpu_only_i8.rknn", profile=True, backend=backend) as session:
        session.invoke()
        profile, seconds = session.profile(), session.run_time
    assert profile.layers
    assert profile.total_time == pytest.approx(sum(layer.time for layer in profile.layers))
    assert seconds > 0


@pytest.mark.parametrize(("microseconds", "seconds"), [(1500, 0.0015), (-1, None), (2**62, None)])
def test_run_time_is_in_seconds_or_refused(spy, microseconds, seconds):
    def answer(real, handle, query, info, size):
        code = real(handle, query, info, size)
        if query == c.RKNN_QUERY_PERF_RUN:
            info.run_duration = microseconds
        return code

    spy.replace["rknn_query"] = answer
    with rz.Session(MODELS / "cpu_only_i8.rknn", backend=spy) as session:
        session.invoke()
        if seconds:
            assert session.run_time == seconds
        else:
            with pytest.raises(rz.UnsupportedError, match="did not time"):
                _ = session.run_time


@pytest.mark.emulated
def test_the_real_runtime_s_table():
    with rz.Session(MODELS / "classifier_i8.rknn", profile=True, backend="rknn") as session:
        session.invoke()
        layers = session.profile().layers
    assert [layer.id for layer in layers] == list(range(1, 10))
    assert [layer.op_type for layer in layers if layer.on_cpu] == ["Reshape"]
    conv = layers[1]
    assert (conv.name, conv.op_type, conv.dtype, conv.target) == ("Conv:conv0", "ConvRelu", "UINT8", "NPU")
    assert (conv.input_shapes, conv.output_shapes) == (((1, 3, 224, 224), (8, 3, 3, 3), (8,)), ((1, 8, 112, 112),))
    costs = {"1.5.2": (20184, 2646, (100, 0, 0), 344.38), "1.6.0": (14909, 112896, (300, 0, 0), 148.0)}
    assert (conv.ddr_cycles, conv.npu_cycles, conv.workload, conv.memory_kb) == costs[rz.board_facts().library_version]
    assert (layers[-1].output_shapes, layers[-1].mac_usage) == ((), ())
