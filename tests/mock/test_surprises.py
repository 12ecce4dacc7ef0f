"""One model for each kind on which the mock once differed. scripts/modelling/surprises.py describes them.

Beside each are the answers that real runtimes gave to the questions of scripts/mock_checks/asking.py.
"""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from mock_checks import asking, comparing

import rknnzero as rz
from rknnzero.mock import MockRuntime, MockWarning
from support import models

FOLDER = Path(__file__).parents[1] / "surprises"
NAMES = sorted(file.stem for file in FOLDER.glob("*.rknn"))


def path(name):
    return FOLDER / f"{name}.rknn"


def given(name):
    return asking.stored_arrays(path(name), "input_")[0]


def simulated(name):
    return asking.stored_arrays(path(name), "sim_")


def answers(name, version="1.5.2"):
    return json.loads((FOLDER / f"{name}.{version}.json").read_text())


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.fixture
def mock():
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    return MockRuntime()


@pytest.mark.slow
@pytest.mark.usefixtures("mock")
class TestComparison:
    @pytest.mark.parametrize("name", NAMES)
    def test_nothing_differs_in_silence(self, name):
        found = list(comparing.with_simulator(path(name)))
        for version in ("1.5.2", "1.6.0"):
            found += comparing.with_runtime(path(name), answers(name, version), version)
        assert [difference for difference in found if difference.verdict == comparing.SILENT] == []

    def test_it_notices_other_numbers_and_attributes(self):
        real = answers("uint8_source_cpu")
        real["session"]["outputs"][0]["values"].reverse()
        real["attributes"]["attributes"]["OUTPUT 0"]["zp"] += 1
        real["copied"] = {"crashed": "SIGSEGV"}
        found = comparing.with_runtime(path("uint8_source_cpu"), real, "1.5.2")
        silent = {difference.question for difference in found if difference.verdict == comparing.SILENT}
        assert silent == {"session", "attributes", "copied"}

    def test_a_warning_about_another_output_excuses_nothing(self):
        about, real = rz.describe(path("cut_outputs")), [asking.digest(array) for array in simulated("cut_outputs")]
        wrong = [{**output, "values": [value + 9 for value in output["values"]]} for output in real]
        warned = f"A board may give {about.outputs[0].name!r} another scale"
        found = comparing._numbers("session", about, real, wrong, warned, values=True)
        assert [difference.verdict for difference in found] == [comparing.WARNED, comparing.SILENT]

    def test_the_simulators_lost_mean_excuses_only_the_source_graphs_numbers(self, tmp_path):
        for file in FOLDER.glob("std_5d.*"):
            shutil.copy(file, tmp_path)
        model, arrays = tmp_path / "std_5d.rknn", dict(np.load(FOLDER / "std_5d.npz"))
        exact = sigmoid(given("std_5d") / 255)
        for reference, verdict in ((exact, comparing.SIMULATOR_MEAN), (-exact, comparing.SILENT)):
            np.savez(tmp_path / "std_5d.npz", **{**arrays, "ort_0": reference})
            assert [difference.verdict for difference in comparing.with_simulator(model)] == [verdict]


class TestQuantisedSources:
    @pytest.mark.parametrize("dtype", [None, "float32"])
    def test_raw_values_are_the_sources_integers(self, backend, dtype):
        with rz.Session(path("uint8_source_cpu"), backend=backend, input_dtypes=dtype) as session:
            models.assert_close(session.run(given("uint8_source_cpu")), simulated("uint8_source_cpu"))

    @pytest.mark.parametrize("dtype", [None, "float32"])
    def test_also_of_a_1d_input(self, mock, dtype):
        x = given("uint8_source_1d")
        with rz.Session(path("uint8_source_1d"), backend=mock, input_dtypes=dtype) as session:
            np.testing.assert_allclose(session.run(x)[0], sigmoid((x - 100.0) / 64), atol=0.011)

    def test_the_mock_warns_of_products_that_the_toolkit_merges_wrongly(self):
        (exact,) = asking.stored_arrays(path("two_products"), "ort_")
        assert np.abs(simulated("two_products")[0] - exact).max() > 0.2 * np.abs(exact).max()
        with pytest.warns(MockWarning, match="two constants in a row"):
            rz.Session(path("two_products"), backend=MockRuntime()).close()

    def test_the_input_is_uint8_and_zero_copy(self, backend):
        with rz.Session(path("uint8_source"), backend=backend) as session:
            assert (session.inputs[0].dtype, session.inputs[0].zero_copy) == (np.uint8, True)
            with pytest.raises(rz.InputError, match="cannot hold"):
                session.run(given("uint8_source") / 255)


@pytest.mark.filterwarnings("ignore::rknnzero.mock.MockWarning")
class TestMeans:
    def test_the_first_serves_all_of_an_input_that_is_not_4d(self, backend):
        x = given("means_2d")
        with rz.Session(path("means_2d"), backend=backend) as session:
            models.assert_close(session.run(x), [sigmoid((x - 0.5) / 2)])

    def test_so_one_for_all_channels_works(self, backend, caplog):
        x = given("std_5d")
        with warnings.catch_warnings():
            warnings.simplefilter("error", MockWarning)
            with rz.Session(path("std_5d"), backend=backend) as session:
                models.assert_close(session.run(x), [sigmoid(x / 255)])
        assert "normalised" not in caplog.text

    def test_the_first_serves_every_channel_after_the_fourth(self, backend):
        x = given("six_means")
        expected = sigmoid((x - [0.5, -1, 1, -2, 0.5, 0.5]) / [2, 1, 3, 4, 2, 2]).transpose(0, 3, 1, 2)
        with rz.Session(path("six_means"), backend=backend) as session:
            models.assert_close(session.run(x), [expected])

    @pytest.mark.parametrize("name", ["means_2d", "six_means"])
    def test_a_session_says_so_once(self, backend, name, caplog):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rz.Session(path(name), backend=backend).close()
        said = caplog.messages + [str(warning.message) for warning in caught]
        assert sum("'x' may not be normalised as it was configured" in text for text in said) == 1

    @pytest.mark.host
    def test_inspect_says_so(self):
        from support import command

        result = command.rknnzero("inspect", path("means_2d"))
        assert "ignore all but mean 0.5 and std 2" in " ".join(result.out.split())

    def test_the_mock_warns_of_an_input_that_was_calibrated_without_them(self):
        assert rz.describe(path("miscalibrated_3d")).inputs[0].scale > 0.9
        with pytest.warns(MockWarning, match="calibrates 'x' without its mean and std"):
            rz.Session(path("miscalibrated_3d"), backend=MockRuntime()).close()

    def test_data_that_would_skip_them_is_refused(self, backend):
        with pytest.raises(rz.UnsupportedError, match="skips the mean and std"):
            rz.Session(path("std_5d"), backend=backend, input_dtypes="float16")


class TestIntegerOutputs:
    def test_converted_ones_keep_their_values(self, backend):
        inputs, expected = models.reference("cpu_only_argmax_fp16")
        with rz.Session(models.path("cpu_only_argmax_fp16"), backend=backend, float_outputs=True) as session:
            outputs = session.run(*inputs)
        assert expected[0].any()
        models.assert_close(outputs, expected)

    @pytest.mark.tried_runtime
    def test_int32_arrives_in_a_session_that_copies(self, backend):
        with rz.Session(path("int32_output"), backend=backend, copying=True) as session:
            (output,) = session.run(given("int32_output"))
        assert output.dtype == np.int32
        np.testing.assert_allclose(output, simulated("int32_output")[0], atol=1)


class TestScales:
    def test_that_of_a_sigmoid_holds_one_half(self, backend):
        with rz.Session(path("low_sigmoid"), backend=backend) as session:
            assert session.outputs[0].quantization == (pytest.approx(0.5 / 255), -128)

    def test_that_of_a_saturated_sigmoid_reaches_one(self, backend):
        assert rz.describe(path("saturated_sigmoid")).outputs[0].scale * 255 < 0.99999
        with rz.Session(path("saturated_sigmoid"), backend=backend) as session:
            assert session.outputs[0].quantization.scale == pytest.approx(1 / 255)

    def test_a_selection_is_in_doubt_even_if_the_source_quantised_it(self):
        with pytest.warns(MockWarning, match="ReduceMean may keep the scale"):
            rz.Session(path("idle_mean"), backend=MockRuntime()).close()

    def test_a_low_sigmoid_is_in_doubt_behind_operators_that_may_do_nothing(self):
        assert answers("idle_product")["attributes"]["attributes"]["OUTPUT 0"]["scale"] == pytest.approx(0.5 / 255)
        with pytest.warns(MockWarning, match="a sigmoid's wider scale"):
            rz.Session(path("idle_product"), backend=MockRuntime()).close()

    def test_an_input_that_is_only_sliced_is_in_doubt_too(self):
        real = answers("sliced_input")["attributes"]["attributes"]["INPUT 0"]["scale"]
        assert real != pytest.approx(rz.describe(path("sliced_input")).inputs[0].scale)
        with pytest.warns(MockWarning, match="'x' another scale"):
            rz.Session(path("sliced_input"), backend=MockRuntime()).close()

    def test_without_a_graph_the_mock_warns_once_until_it_is_told(self, tmp_path):
        mock, alone = MockRuntime(), shutil.copy(path("low_sigmoid"), tmp_path)
        with pytest.warns(MockWarning, match="another scale.*recording"):
            rz.Session(alone, backend=mock).close()
        told = MockRuntime()
        told.add_model(alone, function=abs, tensors={rz.describe(alone).outputs[0].name: {"scale": 0.25}})
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            rz.Session(alone, backend=mock).close()
            with rz.Session(alone, backend=told) as session:
                assert session.outputs[0].quantization.scale == 0.25


class TestCutsAndTypes:
    @pytest.mark.parametrize("name", ["cut_outputs", "cut_inputs", "w16a16i", "bfloat16"])
    def test_the_numbers_are_the_simulators(self, mock, name):
        with rz.Session(path(name), backend=mock) as session:
            models.assert_close(session.run(given(name)), simulated(name), tolerance=0.03)

    def test_a_bfloat16_input_that_cannot_be_converted_is_refused_for_its_type(self):
        flat = rz.mock.declare({"x": {"shape": (6,), "dtype": "bfloat16"}}, {"y": (6,)}, abs, soc="rk3576")
        with pytest.raises(rz.UnsupportedError, match=r"stored as bfloat16.*second dimension"):
            rz.Session(flat, backend=MockRuntime())
        with pytest.raises(rz.UnsupportedError, match=r"stored as bfloat16.*Leave it out of input_dtypes"):
            rz.Session(path("bfloat16"), backend=MockRuntime(), input_dtypes="native")

    def test_removed_reshapes_change_only_shapes(self, mock):
        with rz.Session(path("reshape_removed"), backend=mock) as session:
            outputs = session.run(given("reshape_removed").reshape(1, 8, 3, 4))
        models.assert_close(outputs, [simulated("reshape_removed")[0].reshape(1, 16, 3, 4)])

    @pytest.mark.filterwarnings("ignore::rknnzero.mock.MockWarning")
    def test_yuv_inputs_need_another_source_of_numbers(self, mock):
        refusal = pytest.raises(rz.UnsupportedError, match=r"inputs_yuv_fmt.*recording, or a function")
        with rz.Session(path("yuv_input"), backend=mock) as session, refusal:
            session.invoke()


def test_native_channel_groups_follow_the_last_operator(mock):
    real = answers("channel_groups")["attributes"]["attributes"]
    own = asking.attributes(mock, path("channel_groups"), [])["attributes"]
    for attributes in (real, own):
        assert [attributes[f"NATIVE_OUTPUT {k}"]["dims"][1] for k in (0, 1)] == [20, 1]


class TestFaultsOf160:
    @pytest.fixture(params=["mock", pytest.param("rknn", marks=pytest.mark.npu)])
    def backend(self, request):
        if request.param == "mock":
            pytest.importorskip("onnxruntime")
            return MockRuntime(version="1.6.0")
        return "rknn"

    @pytest.mark.filterwarnings("ignore::rknnzero.mock.MockWarning")
    def test_a_batch_whose_output_is_misreported_is_refused(self, backend):
        with pytest.raises(rz.UnsupportedError, match="too small a shape"):
            rz.Session(path("flat_batch"), backend=backend)

    def test_a_native_stack_runs(self, backend):
        with rz.Session(path("native_stack"), backend=backend, input_dtypes="native") as session:
            session.invoke()
            assert session.outputs[0].numpy().shape == (2, 33, 2, 16)

    def test_dynamic_outputs_of_cpu_layers_get_exactly_their_size(self, backend):
        with rz.Session(path("dynamic_classes"), backend=backend) as session:
            classes, scores = session.run(given("dynamic_classes"))
        np.testing.assert_allclose(scores, simulated("dynamic_classes")[1], atol=0.1)
        np.testing.assert_array_equal(classes, simulated("dynamic_classes")[0])

    def test_the_mock_refuses_them_more(self):
        model = path("dynamic_classes")
        on_cpu = comparing.built_facts(model)["on_cpu"]
        answer, _ = comparing.ask_mock("bound, stored outputs", model, on_cpu=on_cpu, version="1.6.0")
        assert "has exactly 48 bytes" in answer["raised"]

    def test_a_float16_input_may_have_more_memory_than_it_needs(self, backend):
        x = given("dynamic_3d")
        with rz.Session(path("dynamic_3d"), backend=backend, input_dtypes="float16") as session:
            models.assert_close(session.run(x), [sigmoid(x)])
