"""As in the folder `toolkit`, for `python -m rknnzero.compat --replace-toolkit`."""

from rknnzero.compat._install import install_toolkit

install_toolkit([])
