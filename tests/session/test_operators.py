"""Custom operators. Of the real runtimes, those before 1.6.0 take only the test of their refusal."""

import gc
import os
import platform
import shutil
import subprocess
import weakref
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
import rknnzero_sys
from support import driver, models
from support.spy import Spy

TANH, TWO = models.path("custom_op"), models.case("two_operators")
(X,), EXPECTED = models.reference("custom_op")


def scaled_tanh(x):
    return 2 * np.tanh(x)


def blend(a, b, weight, *, factors=(1, 1)):
    return a * weight + b * factors[1]


def halves(x):
    return tuple(np.split(x, 2, -1))


BOTH = {"cstBlend": blend, "cstHalves": halves}


def two_operators(a, b):
    return halves(blend(1 / (1 + np.exp(-(a * 0.25 + b * 2.5))), b, 2))


def real_version():
    try:
        return rknnzero_sys.version_floor(rknnzero_sys.load())
    except rknnzero_sys.LibraryError:
        return None


def real_if(condition):
    """Chosen when the tests are collected, since a board may skip nothing."""
    return [pytest.param("rknn", marks=pytest.mark.npu)] if REAL and condition(REAL) else []


REAL = real_version()


@pytest.fixture(params=["mock", *real_if(lambda version: version >= (1, 6, 0))])
def able(request, no_leaks):
    if request.param == "mock":
        pytest.importorskip("onnx")
        return rz.mock.MockRuntime(soc="rk3588")
    return request.param


def load(function, backend, **options):
    return rz.Session(TANH, backend=backend, operators={"cstScaledTanh": function}, **options)


@pytest.mark.parametrize("options", [{}, {"copying": True}, {"external": "all"}], ids=str)
def test_true_numbers(able, options):
    with load(scaled_tanh, able, **options) as session:
        models.assert_close(session.run(X), EXPECTED, 0.002)


def test_every_worker_of_a_pool_gives_true_numbers(able):
    pairs = np.random.default_rng(0).uniform(-2, 2, (12, 2, 1, 5, 2, 8))
    with rz.Pool(TWO, backend=able, operators=BOTH, workers=3) as pool:
        for pair, results in zip(pairs, pool.map(pairs[:, 0], pairs[:, 1], layout="NCHW")):
            models.assert_close(results, two_operators(*pair), 0.002)
        assert all(core.completed for core in pool.stats.cores.values())


def test_each_node_gives_its_own_attributes(able):
    seen = []

    def watch(a, b, weight, count=None, *, name_of=None, factors=None, axes=None, **rest):
        seen.append((weight, count, name_of, factors, axes, rest, a.dtype, a.shape))
        return a

    with rz.Session(TWO, backend=able, operators={**BOTH, "cstBlend": watch}) as session:
        session.run(*np.zeros((2, 2, 8, 5)))
    same = {}, np.float32, (1, 5, 2, 8)
    assert seen == [(0.25, 3, "first", (1.5, 2.5), (1, 2), *same), (2.0, None, None, None, None, *same)]


def test_strings_arrive_as_they_were_written(able):
    seen = []

    def watch(a, b, note=None, labels=None):
        seen.append((note, labels))
        return a

    with rz.Session(TWO, backend=able, operators={**BOTH, "cstBlend": watch}) as session:
        session.run(*np.zeros((2, 2, 8, 5)))
    assert seen[1] == ('"grün"\\\n', ("a", "b, c"))


def test_a_function_may_keep_its_arguments(able):
    kept = []
    with load(lambda x: kept.append(x) or x, able) as session:
        session.run(X)
        session.run(-X)
    np.testing.assert_allclose(kept, [sign * X.transpose(0, 3, 1, 2) for sign in (1, -1)], atol=2e-3)


def test_a_ufunc(able):
    with load(np.tanh, able) as session:
        models.assert_close([2 * session.run(X)[0]], EXPECTED, 0.002)


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
        (lambda x: throw(KeyboardInterrupt("stop")), KeyboardInterrupt, "stop"),
        (lambda x: np.zeros(10**6), rz.InputError, r"shape \(1, 5, 6, 10\) for 'y', and returned \(1000000,\)"),
        (lambda x: x[..., :1], rz.InputError, r"returned \(1, 5, 6, 1\)"),
        (lambda x: x.transpose(0, 2, 3, 1), rz.InputError, r"returned \(1, 6, 10, 5\)"),
        (lambda x: x * 1j, rz.InputError, "complex64"),
        (lambda x: None, rz.InputError, "returned NoneType"),
        (lambda x: [[1], [1, 2]], rz.InputError, "no array"),
        (lambda x: np.ma.masked_less(x, 0), rz.InputError, "masked values"),
        (lambda x: (x, x), rz.InputError, "returned 2 arrays"),
    ],
)
def test_a_fault_reaches_the_caller_and_the_next_run_is_right(able, fault, kind, message):
    functions = [scaled_tanh, fault]
    with load(lambda x: functions.pop()(x), able) as session:
        with pytest.raises(kind, match=message):
            session.run(X)
        with pytest.raises(rz.StateError, match="no result"):
            session.outputs[0].numpy()
        models.assert_close(session.run(X), EXPECTED, 0.002)


def test_a_pool_gives_the_fault_to_its_request(able):
    operators = {"cstScaledTanh": lambda x: scaled_tanh(x) if x.any() else throw(LookupError("empty"))}
    with rz.Pool(TANH, backend=able, operators=operators, workers=1) as pool:
        bad, good = pool.submit(X * 0), pool.submit(X)
        assert isinstance(bad.exception(), LookupError)
        models.assert_close(good.result(), EXPECTED, 0.002)


def test_a_function_cannot_enter_its_session(able):
    with load(lambda x: session.run(X), able) as session, pytest.raises(rz.StateError, match="already inside"):
        session.run(X)


def test_a_parameter_that_no_attribute_fills(able):
    with load(lambda x, gain: x, able) as session, pytest.raises(rz.InputError, match="takes 'gain'"):
        session.run(X)


def test_a_constant_input_is_an_error_and_never_junk(able):
    with rz.Session(models.case("operator_constant"), backend=able, operators={"cstBlend": np.add}) as session:
        for _ in range(2):
            with pytest.raises(rz.UnsupportedError, match="its input 'w0', as happens to constants"):
                session.run(np.ones(6))


@pytest.mark.parametrize("on", ["mock", *real_if(lambda version: version == (1, 6, 0))])
def test_a_model_that_crashes_the_runtime_at_load_is_refused(on):
    if on == "mock":
        on, tester = Spy(rz.mock.MockRuntime()), os.getpid()
        on.replace["rknn_init"] = lambda *_: os.getpid() == tester or os.abort()
    with pytest.raises(rz.UnsupportedError, match="crashes on loading"):
        rz.Session(models.case("dynamic_operator"), backend=on, operators={"cstBlend": np.add})


@pytest.mark.npu
@pytest.mark.emulated
@pytest.mark.parametrize("model", ["dynamic_operator", "ids_before_mask"])
def test_so_is_a_dynamic_one_whose_file_shows_no_cause(model, no_leaks):
    with pytest.raises(rz.UnsupportedError, match="crashes on loading"):
        rz.Session(models.case(model), backend="rknn")


@pytest.mark.parametrize("kind", [rz.Session, rz.Pool])
def test_closing_lets_go_of_the_functions(able, kind):
    class Owner:
        def operator(self, x):
            return x

    owner = Owner()
    owner.model = kind(TANH, backend=able, operators={"cstScaledTanh": owner.operator})
    owner.model.close()
    owner = weakref.ref(owner)
    gc.collect()
    assert owner() is None


@pytest.mark.parametrize(
    ("model", "operators", "kind", "message"),
    [
        (TWO, {"cstBlend": blend}, rz.UnsupportedError, "needs the custom operator cstHalves"),
        (TWO, {**BOTH, "cstOther": blend}, rz.InputError, "no operator 'cstOther'"),
        (TWO, {**BOTH, "Sigmoid": np.tanh}, rz.UnsupportedError, "standard operator"),
        (models.path("cpu_only_batch_i8"), BOTH, rz.UnsupportedError, "rknn_batch_size"),
        (TANH, {"cstScaledTanh": 3}, rz.InputError, "operators maps"),
        (TANH, [scaled_tanh], rz.InputError, "operators maps"),
        (TANH, {"cstScaledTanh": "missing.so"}, rz.InputError, "missing.so"),
        (TANH, {"cstScaledTanh": __file__}, rz.InputError, "cannot be used"),
    ],
)
def test_what_is_refused_at_load(able, model, operators, kind, message):
    with pytest.raises(kind, match=message):
        rz.Session(model, backend=able, operators=operators)


def test_a_model_without_any_ignores_them(able):
    with rz.Session(models.path("cpu_only_fp16"), backend=able, operators=BOTH) as session:
        models.check(session, "cpu_only_fp16")


def test_the_runtime_judges_names_that_the_file_does_not_list():
    pytest.importorskip("onnx")
    with pytest.raises(rz.InputError, match="are not cstOther"):
        rz.Session(models.case("dynamic_operator"), backend="mock", operators={"cstOther": blend})


def test_weights_are_not_shared(able):
    with load(scaled_tanh, able) as first, pytest.raises(rz.UnsupportedError, match="weights_from"):
        load(scaled_tanh, able, weights_from=first)


@pytest.mark.parametrize("on", ["mock", *real_if(lambda version: version < (1, 6, 0))])
def test_an_old_runtime_is_refused(on):
    backend = rz.mock.MockRuntime(version="1.5.2") if on == "mock" else on
    with pytest.raises(rz.UnsupportedError, match=r"cstScaledTanh needs librknnrt 1\.6\.0"):
        load(scaled_tanh, backend)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    cross = "aarch64-linux-gnu-gcc" if platform.machine() == "aarch64" else "arm-linux-gnueabihf-gcc"
    if not (compiler := shutil.which(cross if driver.EMULATED else "cc")):
        pytest.skip("needs a C compiler")
    here, library = Path(__file__).parent, tmp_path_factory.mktemp("plugin") / "librkcst_blend.so"
    flags = ["-shared", "-fPIC", f"-I{here.parent.parent / 'cdefs'}"]
    subprocess.run([compiler, *flags, here / "blend_plugin.c", "-o", library], check=True)
    return library


@pytest.mark.filterwarnings("ignore:cstBlend failed")
def test_a_plugin_beside_a_function(able, plugin):
    a, b = np.random.default_rng(0).uniform(0, 2, (2, 1, 5, 2, 8))
    with rz.Session(TWO, backend=able, operators={"cstBlend": plugin, "cstHalves": halves}) as session:
        with pytest.raises(rz.DeviceError, match="cstBlend returned 7"):
            session.run(-a, b)
        models.assert_close(session.run(a, b), halves(3 / (1 + np.exp(-(3 * a - b))) - b), 0.002)
    with pytest.raises(rz.InputError, match="is the operator 'cstBlend', not 'cstScaledTanh'"):
        load(str(plugin), able)


def test_the_mock_takes_the_graph_from_elsewhere(tmp_path):
    pytest.importorskip("onnxruntime")
    mock, model = rz.mock.MockRuntime(), shutil.copy(TANH, tmp_path)
    mock.add_model(model, onnx=Path(TANH).with_suffix(".onnx"))
    with rz.Session(model, backend=mock, operators={"cstScaledTanh": scaled_tanh}) as session:
        models.assert_close(session.run(X), EXPECTED, 0.002)
