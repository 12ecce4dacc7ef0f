"""One model for all workers, on the CPUs that suit them."""

import os
import sys
import threading

import numpy as np
import pytest

import rknnzero as rz
from pool.common import NAME, WAIT
from rknnzero._pool import cpus
from support import models
from support.spy import Spy

needs_two_cpus = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux with two CPUs"
)


def on_every_worker(pool, function):
    together = threading.Barrier(pool.workers)
    futures = [pool.call(lambda session: (together.wait(WAIT), function(session))[1]) for _ in range(pool.workers)]
    return [future.result(WAIT) for future in futures]


@pytest.mark.parametrize("replacements", [1, 1000])
def test_workers_have_one_model_though_its_file_is_replaced(backend, tmp_path, replacements):
    names, path, spy = ["cpu_only_batch_i8", "cpu_only_dynamic_fp16"], tmp_path / "model.rknn", Spy(backend)
    for name in names if backend.name == "mock" else ():
        backend.add_model(models.path(name))

    def install():
        names.reverse()
        with open(models.path(names[0]), "rb") as file:
            (tmp_path / "next").write_bytes(file.read())
        os.replace(tmp_path / "next", path)

    def load_and_replace(real, *args):
        code = real(*args)
        if spy.names().count("rknn_init") <= replacements:
            install()
        return code

    install()
    spy.replace["rknn_init"] = load_and_replace
    with rz.Pool(path, backend=spy, workers=2) as pool:
        first, second = on_every_worker(pool, lambda session: session.shapes)
        assert first == second
        pool.submit(np.zeros(first[0][0], np.uint8)).result(WAIT)


@pytest.mark.parametrize(
    ("capacities", "allowed", "fastest"),
    [
        ([414] * 4 + [1002, 1002, 1024, 1024], range(8), {4, 5, 6, 7}),
        ([414] * 4 + [1024] * 4, [2, 3, 4], {4}),
        ([414] * 4 + [1024] * 4, range(4), None),
        ([1024] * 4, range(4), None),
        ([], range(4), None),
    ],
)
def test_the_fastest_cpus_that_the_process_may_use(monkeypatch, tmp_path, capacities, allowed, fastest):
    for cpu, capacity in enumerate(capacities):
        (tmp_path / str(cpu)).write_text(f"{capacity}\n")
    monkeypatch.setattr(cpus, "CAPACITY_FILE", f"{tmp_path}/{{}}")
    assert cpus._fastest(set(allowed)) == fastest


@needs_two_cpus
def test_only_the_workers_move(monkeypatch, tmp_path):
    allowed = os.sched_getaffinity(0)
    for cpu in allowed:
        (tmp_path / str(cpu)).write_text("1024" if cpu == max(allowed) else "400")
    monkeypatch.setattr(cpus, "CAPACITY_FILE", f"{tmp_path}/{{}}")
    model = rz.mock.declare({"x": (1, 2)}, {"y": (1, 2)}, lambda x: x)
    for given, expected in [(None, {max(allowed)}), ("all", allowed), (min(allowed), {min(allowed)})]:
        with rz.Pool(model, backend="mock", workers=2, cpus=given) as pool:
            assert on_every_worker(pool, lambda session: os.sched_getaffinity(0)) == [expected] * 2
            assert os.sched_getaffinity(0) == allowed


@pytest.mark.parametrize("wrong", ["fast", [], [-1], [0.5], *([[100_000]] if sys.platform == "linux" else [])])
def test_wrong_cpus(wrong):
    with pytest.raises(rz.InputError, match=r"CPU|cpus"):
        rz.Pool(models.path(NAME), backend="mock", cpus=wrong)
