"""fit on the CPU, and its placement. test_rga.py has the other engine."""

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory, vision
from support import models, pictures
from support.pictures import GREY_QUARTERS, QUARTERS, assert_shows

cv2 = pytest.importorskip("cv2")

RGB = pictures.planes("rgb", 320, 180)[0].reshape(180, 320, 3)


def declared(channels=3, height=48, width=50, **fields):
    pixels = {"shape": (1, channels, height, width), "dtype": "int8", "scale": 1 / 255, "zero_point": -128, "std": 255}
    model = rz.mock.declare({"image": pixels | fields}, {"means": (1, channels)}, lambda image: image.mean((2, 3)))
    return rz.Session(model, backend="mock")


@pytest.fixture(scope="module")
def session():
    with declared() as session:
        yield session


@pytest.fixture
def image(session):
    session.inputs[0].array[...] = 1
    return session.inputs[0]


@pytest.mark.parametrize("format", pictures.FORMATS)
@pytest.mark.parametrize("size", [(200, 96), (20, 24), (50, 48), (100, 62)])
def test_each_format_smaller_larger_and_as_it_is(image, format, size):
    quarters = GREY_QUARTERS if format == "gray" else QUARTERS
    for order in ("rgb", "bgr"):
        placement = vision.fit(pictures.frame(format, *size, 832, 100), image, order=order)
        assert_shows(image.array[0], placement.target, quarters[..., :: 1 if order == "rgb" else -1])


@pytest.mark.parametrize("format", pictures.FORMATS)
def test_grey_and_rgba_inputs(format):
    with declared(1) as grey, declared(4) as rgba:
        frame = pictures.frame(format, 96, 48)
        assert_shows(grey.inputs[0].array[0], vision.fit(frame, grey.inputs[0]).target, GREY_QUARTERS)
        target, picture = vision.fit(frame, rgba.inputs[0]).target, rgba.inputs[0].array[0]
        assert_shows(picture[..., :3], target, GREY_QUARTERS if format == "gray" else QUARTERS)
        assert (picture[..., 3] == 255).all()


@pytest.mark.parametrize(
    ("options", "source", "target"),
    [
        ({}, (0, 0, 320, 180), (0, 10, 50, 38)),
        ({"mode": "stretch"}, (0, 0, 320, 180), (0, 0, 50, 48)),
        ({"mode": "crop"}, (66, 0, 254, 180), (0, 0, 50, 48)),
        ({"region": (130.5, -9, 189.1, 999)}, (130, 0, 190, 180), (17, 0, 33, 48)),
    ],
)
def test_placement(image, options, source, target):
    placement = vision.fit(RGB, image, fill=7, **options)
    assert (placement.source, placement.target, placement.engine) == (source, target, "cpu")
    assert "array" in placement.reason
    assert_shows(image.array[0], target, bars=7)
    np.testing.assert_allclose(placement.to_source([target]), [source], atol=1e-3)
    np.testing.assert_allclose(placement.to_source([25, 24]), [160, 90], atol=1e-3)
    assert placement.to_source([-99, -99, 999, 999]).tolist() == list(source)
    assert placement.to_source([-99, -99], clip=False).max() < 0
    assert placement.to_source([]).shape == (0, 4)


def test_a_region_of_a_yuv_frame_grows_to_even_pixels(image):
    placement = vision.fit(pictures.frame(), image, region=(161, 91, 171, 101), mode="stretch")
    assert placement.source == (160, 90, 172, 102)
    assert np.abs(image.array[0] - QUARTERS[1, 1]).max() <= 3


@pytest.mark.parametrize("size", [(1, 1), (2000, 1), (1, 2000)])
def test_extreme_shapes_keep_a_pixel(image, size):
    left, top, right, bottom = vision.fit(np.full((*size, 3), 9, np.uint8), image).target
    assert (image.array[0] == 9).sum() == (right - left) * (bottom - top) * 3 > 0


@pytest.mark.parametrize("ratios", [(2, 2), (3, 3), (3, 5), (3, 4), (5, 5), (3.02, 3)])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_scaling_is_bilinear_at_every_ratio(ratios, channels):
    size = round(51 * ratios[0]), 47 * ratios[1]
    noise = np.random.default_rng(0).integers(0, 256, (size[1], size[0], channels), np.uint8)
    with declared(channels, 47, 51) as session:
        frame = vision.Frame.from_array(noise, {1: "gray", 3: "rgb", 4: "rgba"}[channels])
        vision.fit(frame, session.inputs[0], mode="stretch")
        assert np.array_equal(session.inputs[0].array.squeeze(), cv2.resize(noise, (51, 47)))


def test_arrays_with_any_strides(image):
    turned = np.asfortranarray(RGB[::-1, ::-1, ::-1])[::-1, ::-1, ::-1]
    assert_shows(image.array[0], vision.fit(turned, image).target)


def test_a_picture_may_come_from_the_input_itself(image):
    vision.fit(RGB, image, mode="stretch")
    assert_shows(image.array[0], vision.fit(image.array[0], image, region=(0, 12, 50, 36)).target)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("stride_i8", {}),
        ("stride_i8", {"input_dtypes": "float16"}),
        ("gray_fp16", {}),
        ("batch4_i8", {}),
        ("dynamic_i8", {}),
    ],
)
def test_compiled_models(backend, name, options):
    with rz.Session(models.path(name), backend=backend, **options) as session:
        image = session.inputs[0]
        for shapes in session.shapes:
            session.set_shapes(*shapes)
            placement = vision.fit(RGB, image, index=image.shape[0] - 1)
            session.invoke()
            assert_shows(image.array[-1], placement.target, GREY_QUARTERS if "gray" in name else QUARTERS)
            assert not image.array[:-1].any()


def test_the_model_computes_on_what_fit_wrote(backend):
    (given,), expected = models.reference("cpu_only_image_i8")
    with rz.Session(models.path("cpu_only_image_i8"), backend=backend) as session:
        vision.fit(vision.Frame.from_array(given[0, ..., ::-1], "bgr"), session.inputs[0])
        session.invoke()
        models.assert_close([session.outputs[0].numpy()], expected)


def overwrite_through_a_bind(session):
    with memory.default_source("mock").allocate(session.inputs[0].nbytes) as buffer:
        session.inputs[0].bind(buffer)
        vision.fit(RGB, session.inputs[0], fill=3)
        session.inputs[0].unbind()


@pytest.mark.parametrize(
    "overwrite",
    [
        lambda session: session.run(np.zeros((48, 50, 3), np.uint8)),
        lambda session: session.inputs[0].write(np.zeros((48, 50, 3), np.uint8)),
        lambda session: session.inputs[0].array.fill(0),
        lambda session: session.inputs[0].buffer.view().fill(0),
        lambda session: session.inputs[0].edit(lambda edit: edit.for_cpu().fill(0)),
        lambda session: vision.fit(RGB, session.inputs[0], mode="stretch"),
        lambda session: vision.fit(RGB.transpose(1, 0, 2), session.inputs[0]),
        lambda session: vision.fit(RGB, session.inputs[0], fill=0),
        overwrite_through_a_bind,
    ],
)
def test_bars_come_back_after_any_other_write(overwrite):
    with declared() as session:
        for _ in range(2):  # `run` takes a shorter way the second time
            vision.fit(RGB, session.inputs[0])
            overwrite(session)
            target = vision.fit(RGB, session.inputs[0]).target
            assert_shows(session.inputs[0].numpy()[0], target)


@pytest.mark.parametrize("take", [lambda image: image.array[0, :4], lambda image: np.asarray(image.buffer)])
def test_bars_come_back_after_a_write_through_an_old_view(take):
    with declared() as session:
        view = take(session.inputs[0])
        for _ in range(3):
            view[...] = 0
            target = vision.fit(RGB, session.inputs[0]).target
            assert_shows(session.inputs[0].numpy()[0], target)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "fill"},
        {"order": "RGB"},
        {"engine": None},
        {"mode": ["crop"]},
        {"index": False},
        {"fill": 114.0},
        {"index": 1},
        {"index": -1},
        {"fill": 256},
        {"fill": (1, 2, 3)},
        {"region": (0, 0, 10)},
        {"region": (0, 0, 10**400, 9)},
        {"region": (0, 0, float("nan"), 9)},
        {"region": (20, 20, 10, 30)},
        {"region": (320, 0, 400, 9)},
    ],
)
def test_bad_arguments_leave_the_input_alone(image, options):
    with pytest.raises(rz.InputError, match=next(iter(options))):
        vision.fit(RGB, image, **options)
    assert (image.array == 1).all()


def test_a_refusal_by_rga_leaves_the_input_alone(image):
    with pytest.raises(rz.UnsupportedError, match="RGA reads dma-bufs"):
        vision.fit(RGB, image, engine="rga")
    assert (image.array == 1).all()


def test_tensors_that_take_no_pixels_are_refused(session):
    native = rz.Session(models.path("stride_i8"), backend="mock", input_dtypes="native")
    with declared(std=1) as unit_range, declared(5) as planes, native:
        for tensor in (unit_range.inputs[0], planes.inputs[0], native.inputs[0], session.outputs[0], session):
            with pytest.raises(rz.InputError, match="fit writes"):
                vision.fit(RGB, tensor)


@pytest.mark.parametrize(("picture", "advice"), [("cat.png", "read_picture"), (RGB[..., 0], "format='gray'")])
def test_what_is_no_rgb_array_gets_advice(image, picture, advice):
    with pytest.raises(rz.InputError, match=advice):
        vision.fit(picture, image)


def test_an_input_with_its_channels_first():
    model = rz.mock.declare({"image": {"shape": (1, 3, 24, 24), "dtype": "uint8"}}, {"sum": (1,)}, lambda image: [0])
    with rz.Session(model, backend="mock") as session:
        target = vision.fit(RGB, session.inputs[0]).target
        assert_shows(session.inputs[0].array[0].transpose(1, 2, 0), target)


def test_closed_frames_and_sessions_are_refused(image):
    frame, closed = vision.Frame.from_array(RGB), declared()
    frame.close(), closed.close()
    for arguments in ((frame, image), (RGB, closed.inputs[0])):
        with pytest.raises(rz.StateError):
            vision.fit(*arguments)
