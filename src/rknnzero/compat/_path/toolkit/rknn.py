"""On the path of programs that `python -m rknnzero.compat` starts. It puts another module in its own place.

Each process decides for itself, since a child may be another Python, which has the toolkit and no rknnzero.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

spec = PathFinder.find_spec("rknn", [folder for folder in sys.path if folder != os.path.dirname(__file__)])
folders = list(spec.submodule_search_locations or ()) if spec else []
if spec and (spec.has_location or PathFinder.find_spec("api", folders)):
    sys.modules["rknn"] = module = module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(module)
else:
    from rknnzero.compat._install import install_toolkit

    install_toolkit(folders)
