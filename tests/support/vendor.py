"""The vendor's RKNNLite, which tests only run in a child: importing it breaks `logging`."""

import importlib.util

import pytest


def require():
    if importlib.util.find_spec("rknnlite") is None:
        pytest.skip("needs the vendor's RKNNLite, which has no build for 32-bit ARM")
