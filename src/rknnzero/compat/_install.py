"""Making `import rknnlite.api` and `import rknn.api` find the drop-ins."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec

import rknnzero as rz

from ._lite import RKNNLite
from ._toolkit import RKNN

_INSIDE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_path", "inside")


def install(*, replace_toolkit: bool = False) -> None:
    """Make `rknnlite.api.RKNNLite` and `rknn.api.RKNN` the drop-ins, in this process. No file is written.

    Where the vendor's toolkit is installed, `rknn.api` is left to it unless `replace_toolkit` is true.
    """
    for package, kind in [("rknnlite", RKNNLite), *[("rknn", RKNN)] * bool(replace_toolkit)]:
        api = sys.modules.get(f"{package}.api")
        if api is not None and getattr(api, kind.__name__, None) is not kind:
            raise rz.StateError(
                f"the vendor's {package} is already imported. Call install() before whatever imports it"
            )
    install_lite()
    if (folders := _plain_folders()) is not None or replace_toolkit:
        install_toolkit(folders or [])


def install_lite() -> None:
    _provide("rknnlite", "rknn_lite", RKNNLite, [])


def install_toolkit(folders: list[str]) -> None:
    _provide("rknn", "rknn", RKNN, folders)


def _plain_folders() -> list[str] | None:
    """The folders named rknn on the path, whose modules must stay importable. None if there is more to `rknn`."""
    try:
        spec = find_spec("rknn")
    except ValueError:  # someone has put a module of their own making there
        return None
    if spec is None:
        return []
    folders = list(spec.submodule_search_locations or ())
    is_taken = spec.has_location or sys.modules.get("rknn.api") or PathFinder.find_spec("api", folders)
    return None if is_taken else folders


def _provide(name: str, module: str, kind: type, folders: list[str]) -> None:
    if getattr(sys.modules.get(f"{name}.api"), kind.__name__, None) is kind:
        return
    package, api, inner = (
        module_from_spec(ModuleSpec(each, None, is_package=True))
        for each in (name, f"{name}.api", f"{name}.api.{module}")
    )
    vars(package).update(api=api, __path__=[_INSIDE, *folders])
    vars(api).update({kind.__name__: kind, module: inner})
    vars(inner).update({kind.__name__: kind})
    sys.modules.update({each.__name__: each for each in (package, api, inner)})
