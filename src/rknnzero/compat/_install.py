"""Making `import rknnlite.api` find the drop-in."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import rknnzero as rz

from ._lite import RKNNLite


def install() -> None:
    """Make `from rknnlite.api import RKNNLite` give the drop-in, in this process. No file is written."""
    if sys.modules.get("rknnlite.api") is not None:
        if getattr(sys.modules["rknnlite.api"], "RKNNLite", None) is RKNNLite:
            return
        raise rz.StateError("the vendor's rknnlite is already imported. Call install() before whatever imports it")
    package, api, lite = (
        module_from_spec(ModuleSpec(name, None, is_package=True))
        for name in ("rknnlite", "rknnlite.api", "rknnlite.api.rknn_lite")
    )
    vars(package).update(api=api)
    vars(api).update(RKNNLite=RKNNLite, rknn_lite=lite)
    vars(lite).update(RKNNLite=RKNNLite)
    sys.modules.update({module.__name__: module for module in (package, api, lite)})
