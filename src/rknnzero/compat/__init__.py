"""Drop-ins for the vendor's `RKNNLite` and `RKNN`, and for onnxruntime. They use only the library's public API."""

from ._graph_tensors import NodeArg
from ._install import install
from ._lite import RKNNLite
from ._metadata import ModelMetadata
from ._onnxruntime import InferenceSession
from ._runtime import Runtime, TensorAttr
from ._toolkit import RKNN

__all__ = ["RKNN", "InferenceSession", "RKNNLite", "install"]

for _item in (RKNN, InferenceSession, ModelMetadata, NodeArg, RKNNLite, Runtime, TensorAttr, install):
    _item.__module__ = __name__  # so that pickles name no private module
