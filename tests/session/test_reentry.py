"""A signal handler or a finalizer that uses the session whose call it interrupted."""

import numpy as np
import pytest

import rknnzero as rz
from support import models

NAME = "cpu_only_2d_fp16"
(X,), EXPECTED = models.reference(NAME)
USES = [
    lambda session: session.run(-X),
    lambda session: session.invoke(),
    lambda session: session.set_shapes((1, 20)),
    lambda session: session.inputs[0].write(-X),
    lambda session: session.inputs[0].array,
    lambda session: session.inputs[0].unbind(),
    lambda session: session.outputs[0].numpy(),
    lambda session: session.outputs[0].bind(session.inputs[0]),
]


@pytest.mark.parametrize("outer", [lambda s: s.run(X), lambda s: (s.invoke(), s.outputs[0].numpy())[1:]])
def test_it_is_refused_before_a_tensor_changes(spy, outer):
    refused = []

    def interrupted(real, *args):
        del spy.replace["rknn_run"]
        for use in USES:
            with pytest.raises(rz.StateError, match="already inside"):
                use(session)
            refused.append(use)
        return real(*args)

    with rz.Session(models.path(NAME), backend=spy) as session:
        session.run(X)
        spy.replace["rknn_run"] = interrupted
        models.assert_close(outer(session), EXPECTED)
    assert refused == USES


def test_a_matmul_refuses_too(spy):
    def interrupted(real, *args):
        with pytest.raises(rz.StateError, match="already inside"):
            product(np.zeros((1, 32), np.int8))
        return real(*args)

    with rz.Matmul(np.ones((32, 32), np.int8), backend=spy) as product:
        spy.replace["rknn_matmul_run"] = interrupted
        product(np.ones((1, 32), np.int8))
    assert spy.names().count("rknn_matmul_run") == 1
