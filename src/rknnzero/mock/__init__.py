"""A stand-in for the NPU runtime and the kernel, for machines with no Rockchip NPU."""

from .._base.exports import publish
from ._declared import DeclaredModel, declare
from ._faults import Fault
from ._mock import ContextReport, MockRuntime
from ._region import Place

__all__ = ["DeclaredModel", "Fault", "MockRuntime", "declare"]

publish(__name__, *map(globals().get, __all__), ContextReport, Place)
