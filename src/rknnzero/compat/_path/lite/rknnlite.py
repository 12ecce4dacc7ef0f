"""On the path of programs that `python -m rknnzero.compat` starts. It puts the drop-in in its own place."""

from rknnzero.compat._install import install_lite

install_lite()
