"""fit through RGA's stand-in, into the real runtime's inputs. No test here loads OpenCV unless the CPU draws."""

import contextlib
import errno
import os

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory, vision
from rknnzero._runtime.choice import choose
from rknnzero.vision._rga import device
from support import driver, librga, models, pictures, process
from support.pictures import GREY_QUARTERS, QUARTERS, assert_shows
from support.spy import Spy

pytestmark = [pytest.mark.npu, pytest.mark.emulated]


@pytest.fixture(autouse=True)
def fresh_device(no_leaks):
    """Each test meets the chip that it asks for, even while an earlier one's garbage keeps a device open."""
    device._by_process.clear()


@pytest.fixture
def low():
    return memory.DmaHeap(below_4gib=True)


def load(name="classifier_i8", **options):
    return rz.Session(models.path(name), **options)


def of_kind(events, kind):
    return [event for event in events if event.kind == kind]


def refusal(frame, tensor, **options):
    """Why RGA does not get the job. The driver is never asked to run it."""
    with driver.trace() as events, pytest.raises(rz.UnsupportedError) as caught:
        vision.fit(frame, tensor, engine="rga", **options)
    assert not of_kind(events, "rga_run")
    return str(caught.value)


def test_a_padded_nv12_frame_reaches_the_runtime_upright_and_in_its_colours():
    spy = Spy(choose("rknn"))
    with load("detector_i8", backend=spy) as session, pictures.frame("nv12", 1920, 1080, 2048, 1088) as frame:
        with driver.trace() as events:
            placement = vision.fit(frame, session.inputs[0])
        session.invoke()
        (run,), bound = of_kind(events, "rga_run"), spy.bound[session.inputs[0].name]
        fds = {event.handle: event.fd for event in of_kind(events, "rga_import")}
        assert (bound.fd, bound.offset) == (fds[run.target], 0)
        assert (placement.engine, placement.reason, placement.target) == ("rga", None, (0, 140, 640, 500))
        assert_shows(session.inputs[0].array[0], placement.target)


@pytest.mark.parametrize("format", ["nv12", "nv21", "nv16", "i420", "yuyv", "uyvy", "rgb", "bgr", "rgba", "bgra"])
def test_each_format(format, low):
    with load("stride_i8", allocator=low) as session, pictures.frame(format, 96, 48, 384, 56, source=low) as frame:
        for order, quarters in (("rgb", QUARTERS), ("bgr", QUARTERS[..., ::-1])):
            placement = vision.fit(frame, session.inputs[0], order=order, engine="rga")
            assert_shows(session.inputs[0].array[0], placement.target, quarters)


@pytest.mark.parametrize("color", [{"full_range": True}, {"colorspace": "bt709"}])
def test_colour_spaces(color):
    with load() as session, pictures.frame(**color) as frame:
        assert_shows(session.inputs[0].array[0], vision.fit(frame, session.inputs[0], engine="rga").target)


@pytest.mark.parametrize("format", ["gray", "rgb", "nv12"])
def test_a_grey_input_gets_the_full_range(format, low):
    with load("gray_fp16", allocator=low) as session:
        placement = vision.fit(
            pictures.frame(format, 96, 48, source=low, full_range=True), session.inputs[0], mode="stretch", engine="rga"
        )
        assert_shows(session.inputs[0].array[0], placement.target, GREY_QUARTERS)


def test_each_picture_of_a_batch_has_its_own_place_and_bars(low):
    with load("batch4_i8", allocator=low) as session:
        frames = [pictures.frame("nv12", *size, source=low) for size in ((96, 48), (48, 96), (64, 64), (96, 32))]
        image = session.inputs[0]
        placed = [vision.fit(frame, image, index=index, fill=index, engine="rga") for index, frame in enumerate(frames)]
        session.invoke()
        for index, placement in enumerate(placed):
            assert_shows(image.array[index], placement.target, bars=index)


def test_a_dynamic_model_at_each_shape(low):
    with load("dynamic_i8", allocator=low) as session, pictures.frame(source=low) as frame:
        for shapes in session.shapes * 2:
            session.set_shapes(*shapes)
            placement = vision.fit(frame, session.inputs[0], engine="rga")
            session.invoke()
            assert placement.input_size == shapes[0][2:0:-1]
            assert_shows(session.inputs[0].array[0], placement.target)


@pytest.mark.parametrize("options", [{}, {"mode": "stretch"}, {"mode": "crop"}, {"region": (51, 21, 269.5, 159.5)}])
def test_both_engines_put_the_picture_in_one_place(options):
    pytest.importorskip("cv2")
    with load() as session, pictures.frame() as frame:
        drawn = []
        for engine in ("rga", "cpu"):
            session.inputs[0].array[...] = 0
            placement = vision.fit(frame, session.inputs[0], engine=engine, **options)
            drawn.append((placement.source, placement.target, session.inputs[0].numpy()))
        assert drawn[0][:2] == drawn[1][:2]
        assert np.abs(drawn[0][2] - drawn[1][2]).mean() < 1.5


def asked_of_fit():
    """The recorded jobs whose target is a test model's input, but for those that convert grey in limited range."""
    sides = {640: "detector_i8", 224: "classifier_i8"}
    for name, asked in librga.copies().items():
        if asked["dst"]["width"] in sides and "GRAY" not in (asked["src"]["format"], asked["dst"]["format"]):
            yield name, sides[asked["dst"]["width"]], asked


@pytest.mark.parametrize("soc", ["rk3588", "rk3576"])
def test_fit_sends_librgas_bytes(soc, low, monkeypatch):
    monkeypatch.setenv("NPU_RGA_SOC", soc)
    monkeypatch.setenv("NPU_RGA_NO_DRAWING", "1")
    cases = [case for case in asked_of_fit() if soc == "rk3588" or "core" not in case[2]]
    assert len(cases) >= 19
    with contextlib.ExitStack() as stack:
        sessions = {name: stack.enter_context(load(name, allocator=low)) for name in {case[1] for case in cases}}
        for name, model, asked in cases:
            source, target = asked["src"], asked["dst"]
            format, (x, y, width, height) = source["format"].lower(), source["rect"]
            pitch = source["stride"] * {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "yuyv": 2, "uyvy": 2}.get(format, 1)
            space, _, span = asked.get("color", "bt601-limited").partition("-")
            # In low memory, where RGA2 could take the job too, it is pinned to RGA3. Only RGA2 has I420.
            heap = low if "core" in asked or format == "i420" else memory.DmaHeap("system")
            layout = {"width": source["width"], "height": source["height"], "pitch": pitch, "rows": source["rows"]}
            with heap.allocate(2 * pitch * source["rows"]) as buffer, driver.trace() as events:
                vision.fit(
                    vision.Frame.from_fd(buffer, format=format, colorspace=space, full_range=span == "full", **layout),
                    sessions[model].inputs[0],
                    mode="letterbox" if target["rect"][1] else "stretch",
                    region=(x, y, x + width, y + height),
                    order=target["format"].lower(),
                    engine="rga",
                )
            (run,) = of_kind(events, "rga_run")
            changes = {"src.yrgb_addr": run.source, "dst.yrgb_addr": run.target}
            changes |= {"interp": 19} if "wide" in name and soc != "rk3588" else {}
            assert bytes.fromhex(run.task[1:]) == librga.request(name, **changes), name


def test_a_ring_is_imported_once_and_released_with_its_buffers():
    before = driver.rga_handles()
    with load() as session:
        ring = [pictures.fill("nv12", 320, 180) for _ in range(3)]
        with driver.trace() as events:
            for turn in range(9):
                with vision.Frame.from_fd(ring[turn % 3], width=320, height=180, format="nv12") as frame:
                    vision.fit(frame, session.inputs[0])
        assert (len(of_kind(events, "rga_import")), len(of_kind(events, "rga_run"))) == (4, 9)
        for buffer in ring:
            buffer.close()
        assert driver.rga_handles() == before + 1
    assert driver.rga_handles() == before
    assert not device._by_process


@pytest.mark.parametrize("partial_syncs", [True, False])
def test_a_steady_frame_costs_one_request_and_no_sync_of_ours(partial_syncs, monkeypatch):
    monkeypatch.setenv("NPU_NO_PARTIAL_SYNC", "" if partial_syncs else "1")
    with load() as session, pictures.frame() as frame:
        image = session.inputs[0]
        fd = image.edit(lambda edit: edit.for_device().fd)
        for _ in range(2):
            with driver.trace() as fitting:
                target = vision.fit(frame, image).target
            with driver.trace() as running:
                session.invoke()
        assert [event.kind for event in fitting] == ["rga_run"]
        assert not [event for event in of_kind(running, "dma_buf_sync") if event.fd == fd and not event.partial]
        assert_shows(image.array[0], target)


def test_a_pool_keeps_its_bars_and_imports_between_calls():
    def work(session):
        target = vision.fit(frame, session.inputs[0], engine="rga").target
        return target, session.inputs[0].numpy()[0]

    with rz.Pool(models.path("classifier_i8"), workers=1) as pool, pictures.frame() as frame:
        pool.call(work).result()
        with driver.trace() as events:
            target, picture = pool.call(work).result()
        assert [event.kind for event in events] == ["rga_run", "dma_buf_sync"]  # the sync is for numpy()
        assert_shows(picture, target)


def test_a_usb_cameras_buffer_is_imported_for_each_frame(monkeypatch):
    read = device._proc
    with load() as session, pictures.fill("yuyv", 320, 180) as buffer:
        exporter = {f"self/fdinfo/{buffer.fd}": "exp_name:\tvideobuf2_vmalloc\n"}
        monkeypatch.setattr(device, "_proc", lambda name: exporter.get(name) or read(name))
        frame = vision.Frame.from_fd(buffer, width=320, height=180, format="yuyv")
        vision.fit(frame, session.inputs[0])
        with driver.trace() as events:
            vision.fit(frame, session.inputs[0])
        assert [event.kind for event in events if "rga" in event.kind] == ["rga_import", "rga_run", "rga_release"]


@pytest.mark.parametrize(
    ("made", "asked", "reason"),
    [
        ({"colorspace": "bt709", "full_range": True}, {}, "full-range bt709"),
        ({"format": "gray"}, {}, "grey frame"),
        ({"width": 321, "pitch": 336}, {}, "even width"),
        ({"rows": 181}, {}, "even width"),
        ({"pitch": 322}, {}, "multiple of 4 bytes, and the frame's have 322"),
        ({"format": "rgb", "pitch": 1024}, {}, "whole pixels"),
        ({"offset": 64}, {}, "start of a dma-buf"),
        ({}, {"region": (0, 0, 8, 8)}, "RGA2 scales by at most 16"),
        ({}, {"region": (0, 0, 60, 60)}, "RGA3 needs at least 68x2 pixels of the frame, not 60x60; RGA2 reaches only"),
    ],
)
def test_a_job_past_a_limit_never_reaches_the_driver(made, asked, reason):
    with load() as session, pictures.frame(**made) as frame:
        assert reason in refusal(frame, session.inputs[0], **asked)


def test_padding_beyond_the_buffer_is_not_read():
    with load() as session, pictures.fill("nv12", 320, 180, 320, 192) as buffer:
        short = buffer.slice(0, 320 * (192 + 90))
        assert "padding" in refusal(
            vision.Frame.from_fd(short, width=320, height=180, format="nv12", rows=192), session.inputs[0]
        )


def test_inputs_that_rga_cannot_write():
    with pictures.frame() as frame:
        with load(input_dtypes="float32") as session:
            assert "float32" in refusal(frame, session.inputs[0])
        with load() as session, memory.default_source().allocate(2 * session.inputs[0].nbytes) as buffer:
            session.inputs[0].bind(buffer.slice(4096, session.inputs[0].nbytes))
            assert "input at the start" in refusal(frame, session.inputs[0])
            session.inputs[0].bind(buffer)
            inside = vision.Frame.from_fd(buffer, width=224, height=224, format="rgb")
            assert "one dma-buf" in refusal(inside, session.inputs[0])
            session.inputs[0].unbind()


@pytest.mark.parametrize(
    ("soc", "small_board", "reaches"),
    [("rk3568", "", False), ("rk3568", "1", True), ("rk3562", "", True), ("rk3576", "", True), ("rk3588", "", True)],
)
def test_memory_above_4gib(soc, small_board, reaches, monkeypatch):
    monkeypatch.setenv("NPU_RGA_SOC", soc)
    monkeypatch.setenv("NPU_LOW_MEMORY", small_board)
    assert device.rga_facts().needs_low_memory == (soc in ("rk3568", "rk3588") and not small_board)
    with load() as session, pictures.frame() as frame:
        if reaches:
            assert_shows(session.inputs[0].array[0], vision.fit(frame, session.inputs[0], engine="rga").target)
        else:
            assert "DmaHeap(below_4gib=True)" in refusal(frame, session.inputs[0])


def test_the_driver_is_asked_once_where_a_foreign_frame_lies(low, monkeypatch):
    monkeypatch.setenv("NPU_RGA_SOC", "rk3568")
    with load(allocator=low) as session, pictures.frame() as high:
        with pytest.raises(rz.UnsupportedError, match="4 GiB, and the frame is not there"):
            vision.fit(high, session.inputs[0], engine="rga")
        assert "the frame is not there" in refusal(high, session.inputs[0])
        with pictures.fill("nv12", 320, 180, source=low) as made:
            fd = os.dup(made.fd)
        with memory.Buffer.from_fd(fd) as foreign:
            os.close(fd)
            assert not foreign.below_4gib
            frame = vision.Frame.from_fd(foreign, width=320, height=180, format="nv12")
            assert vision.fit(frame, session.inputs[0]).engine == "rga"


@pytest.mark.parametrize(
    ("switch", "value", "reason"),
    [
        ("NPU_RGA", "hidden", "there is no /dev/rga"),
        ("NPU_RGA", "denied", "may not open /dev/rga"),
        ("NPU_RGA", "old", "older than 1.2.20"),
        ("NPU_RGA_DRIVER", "1.2.4", "older than 1.2.20"),
        ("RKNNZERO_RGA", "0", "RKNNZERO_RGA"),
    ],
)
def test_without_rga_the_cpu_draws(switch, value, reason, monkeypatch):
    pytest.importorskip("cv2")
    monkeypatch.setenv(switch, value)
    with load() as session, pictures.frame() as frame:
        placement = vision.fit(frame, session.inputs[0])
        assert (placement.engine, placement.reason) == ("cpu", device.rga_facts().problem)
        assert reason in placement.reason
        assert_shows(session.inputs[0].array[0], placement.target)


def test_an_engine_that_keeps_failing_gets_a_rest(monkeypatch):
    pytest.importorskip("cv2")
    with load() as session, pictures.frame() as frame:
        monkeypatch.setenv("NPU_RGA_ERRNO", str(errno.EBUSY))
        with driver.trace() as events:
            placements = [vision.fit(frame, session.inputs[0]) for _ in range(6)]
        assert len(of_kind(events, "rga_run")) == 3
        assert all(os.strerror(errno.EBUSY) in placement.reason for placement in placements)
        assert_shows(session.inputs[0].array[0], placements[-1].target)
        monkeypatch.delenv("NPU_RGA_ERRNO")
        monkeypatch.setattr(device, "_REST_SECONDS", 0)
        assert vision.fit(frame, session.inputs[0]).engine == "rga"


def test_a_forked_child_releases_nothing_and_rga_needs_no_opencv():
    result = process.python(f"""
        import os, sys
        import rknnzero as rz
        from rknnzero import memory, vision

        session = rz.Session({models.path("classifier_i8")!r})
        frame = vision.Frame.from_fd(memory.default_source().allocate(86400), width=320, height=180, format="nv12")
        vision.fit(frame, session.inputs[0], engine="rga")
        os.environ["NPU_TRACE"] = "1"
        if not os.fork():
            frame.close()
            os._exit(0)
        os.wait()
        del os.environ["NPU_TRACE"]
        assert "cv2" not in sys.modules
    """)
    assert result.returncode == 0, result.stderr
    assert "rga_release" not in result.stderr
