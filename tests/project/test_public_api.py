"""A program written against a release keeps working, so nothing public may go or change unseen."""

import rknnzero as rz
from support import public_api


def test_every_promise_still_holds():
    """Do not edit public_api.txt to pass this: keep the old form working."""
    assert sorted(filter(public_api.can_check, public_api.pinned() - public_api.promises())) == []


def test_whatever_is_new_is_pinned_and_in_the_reference():
    """Run scripts/public-api, unless it need not be public."""
    assert sorted(public_api.promises() - public_api.pinned()) == []
    assert public_api.REFERENCE.read_text() == public_api.reference()


def test_a_break_would_show(monkeypatch):
    def bind(self, pitch, buffer): ...

    monkeypatch.setattr(rz.Tensor, "bind", bind)
    monkeypatch.delattr(rz.Session, "invoke")
    monkeypatch.delattr(public_api.handed_out("rknnzero.compat.RKNNLite.rknn_runtime"), "get_tensor_attr")
    broken = public_api.pinned() - public_api.promises()
    assert {
        "rknnzero.Session.invoke",
        "rknnzero.compat.RKNNLite.rknn_runtime.get_tensor_attr",
        "rknnzero.Tensor.bind(buffer at 0)",
        "rknnzero.Tensor.bind(row_pitch by name)",
    } <= broken
