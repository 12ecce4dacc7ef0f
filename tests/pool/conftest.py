import pytest

import rknnzero as rz
from pool.common import NAME
from support import models


@pytest.fixture
def backend(backend):
    if backend.name == "mock":
        backend.add_model(models.path(NAME))  # or every load would open the ONNX graph again
    return backend


@pytest.fixture
def pool(backend):
    with rz.Pool(models.path(NAME), backend=backend, workers=2, queue_size=2) as pool:
        yield pool


@pytest.fixture
def single(backend):
    """Its one worker takes every request, so each meets what the last left behind."""
    with rz.Pool(models.path(NAME), backend=backend, workers=1) as pool:
        yield pool
