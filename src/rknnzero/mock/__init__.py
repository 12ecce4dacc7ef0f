"""A stand-in for the NPU runtime and the kernel, for machines with no Rockchip NPU."""

import sys

from .._base.exports import publish
from ._declared import DeclaredModel, declare
from ._doubts import MockWarning
from ._faults import Fault
from ._mock import ContextReport, MockRuntime
from ._span import Place

__all__ = ["DeclaredModel", "Fault", "MockRuntime", "MockWarning", "declare"]

publish(__name__, *map(globals().get, __all__), ContextReport, Place)
sys.modules[f"{__name__}._region"] = sys.modules[__name__]  # where old pickles look for `Place`
