"""A drop-in for the vendor's `rknnlite.api.RKNNLite`. It uses only the library's public API."""

from ._install import install
from ._lite import RKNNLite
from ._runtime import Runtime, TensorAttr

__all__ = ["RKNNLite", "install"]

for _item in (RKNNLite, Runtime, TensorAttr, install):
    _item.__module__ = __name__  # so that pickles name no private module
