"""docs/c-api.md says of every function, query and flag whether the library uses it, and where that has run."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from rknnzero_sys import SINCE, constants
from support import models
from support.spy import Spy

TABLE = Path(__file__).resolve().parents[2] / "docs" / "c-api.md"
REAL, NEWER, MOCK, UNUSED = "real runtime", "runtime 1.6.0", "mock only", "unused"
ALLOCATION_FLAGS = [name for name in SINCE if name.startswith(("RKNN_FLAG_MEMORY_", "RKNN_MEM_FLAG_"))]
INIT_FLAGS = [name for name in SINCE if name.startswith("RKNN_FLAG_") and name not in ALLOCATION_FLAGS]
QUERIES = [name for name in SINCE if name.startswith("RKNN_QUERY_") and name != "RKNN_QUERY_CMD_MAX"]
FUNCTIONS = [name for name in SINCE if name.startswith("rknn_")]


def documented():
    found = {}
    for names, status, note in re.findall(r"^\| (`.*`) \| (.*?) \| (.*?) ?\|$", TABLE.read_text(), re.MULTILINE):
        assert status in (REAL, NEWER, MOCK, UNUSED)
        assert note, f"{names} needs its use, or the reason why it has none"
        for name in re.findall(r"`(\w+)`", names):
            assert name not in found
            found[name] = status
    return found


def tour(backend):
    """Use every feature of the safe API that this backend has, and return the C names that it took."""
    spy, small = Spy(backend), models.path("cpu_only_2d_fp16")
    b = np.ones((32, 32), np.int8)

    def run(path=small, **options):
        with rz.Session(path, backend=spy, **options) as session:
            session.invoke()
            return session.custom_string, session.memory_usage

    def profile():
        with rz.Session(small, backend=spy, profile=True) as session:
            session.invoke()
            return session.run_time, session.profile()

    def share():
        with rz.Session(small, backend=spy) as donor:
            run(weights_from=donor)

    def physical():
        spy.replace["iommu"] = lambda real: False
        run(allocator=rz.memory.PhysicalHeap(backend=spy))
        del spy.replace["iommu"]

    def runtime_memory(**options):
        with rz.RuntimeMemory(backend=spy, **options).allocate(64) as buffer, buffer.cpu_access() as data:
            data[:] = 1

    def fenced():
        with rz.experimental.FencedSession(models.path("one_image_i8"), backend=spy) as session:
            session.invoke()

    def multiply(**options):
        with rz.Matmul(b, backend=spy, **options) as product:
            product(b[:1])

    for feature in [
        lambda: run(external="all", cores=1, priority="low"),
        lambda: run(external="scratch", priority="medium"),
        lambda: run(copying=True),
        lambda: run(gpu_fallback=True),
        lambda: run(sram="shared"),
        lambda: run(flush_inputs=False, flush_outputs=False, input_dtypes="native"),
        lambda: run(models.path("cpu_only_batch_i8"), batch_cores=2),
        lambda: run(models.path("cpu_only_dynamic_fp16")),
        lambda: rz.Pool(small, backend=spy, workers=2).close(),
        lambda: run(models.path("custom_op"), operators={"cstScaledTanh": lambda x, gain=2: gain * np.tanh(x)}),
        profile,
        share,
        physical,
        runtime_memory,
        lambda: runtime_memory(cached=False, sram=True),
        fenced,
        lambda: multiply(rows=(1, 4), core=1),
        lambda: multiply(c_dtype=np.int8, a_scale=0.1, b_scale=0.1, c_scale=1.0),
        lambda: multiply(b_dtype="int4", a_dtype="int4"),
    ]:
        with contextlib.suppress(rz.UnsupportedError):
            feature()

    used = {name for name in spy.names() if name in FUNCTIONS}
    commands = {args[1] for args in spy.arguments("rknn_query")}
    used |= {name for name in QUERIES if getattr(constants, name) in commands}
    for flags, names in [
        ([args[3] for args in spy.arguments("rknn_init")], INIT_FLAGS),
        ([args[2] for args in spy.arguments("rknn_create_mem2")], ALLOCATION_FLAGS),
    ]:
        used |= {name for name in names for value in flags if value & getattr(constants, name)}
    return used | {"RKNN_FLAG_PRIOR_HIGH" for args in spy.arguments("rknn_init") if not args[3] & 3}


def test_every_function_query_and_flag_is_used_or_has_a_reason():
    pytest.importorskip("onnxruntime")
    table = documented()
    assert sorted(table) == sorted(FUNCTIONS + QUERIES + INIT_FLAGS + ALLOCATION_FLAGS)
    used = set().union(*(tour(rz.mock.MockRuntime("rk3588", version=version)) for version in ("2.0.0b0", "2.3.2")))
    assert used == {name for name, status in table.items() if status != UNUSED}


@pytest.mark.emulated
def test_what_is_said_to_have_run_on_the_real_runtime_does():
    with rz.Session(models.path("cpu_only_i8"), backend="rknn") as session:
        statuses = {"1.5.2": [REAL], "1.6.0": [REAL, NEWER]}.get(session.versions.runtime.split()[0], [])
    claimed = {name for name, status in documented().items() if status in statuses}
    used = tour("rknn")
    assert used == claimed if statuses else used > {"rknn_run"}
