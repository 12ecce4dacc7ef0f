"""Zero-copy inference on Rockchip NPUs. Importing it touches no device, no library and no global state."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import memory
from ._base.exports import lazy_exports
from ._board.soc import soc_family
from ._errors import (
    AllocationError,
    DeviceError,
    Error,
    InputError,
    ModelError,
    QueueFullError,
    StateError,
    UnsupportedError,
)
from ._formats.description import ModelDescription, TensorDescription, describe
from ._formats.quantization import Quantization
from ._named import Named
from ._session.session import Session
from ._session.tensor import Tensor
from ._version import __version__
from .memory._runtime_memory import RuntimeMemory

if TYPE_CHECKING:
    from . import experimental, mock
    from ._board.facts import BoardFacts, board_facts
    from ._formats.recording import Recording
    from ._matmul.matmul import Matmul
    from ._pool.pool import Pool
    from ._session.profile import Layer, Profile
    from ._session.record import record
    from ._session.sizing import arena_size

__all__ = [
    "AllocationError",
    "BoardFacts",
    "DeviceError",
    "Error",
    "InputError",
    "Layer",
    "Matmul",
    "ModelDescription",
    "ModelError",
    "Named",
    "Pool",
    "Profile",
    "Quantization",
    "QueueFullError",
    "Recording",
    "RuntimeMemory",
    "Session",
    "StateError",
    "Tensor",
    "TensorDescription",
    "UnsupportedError",
    "__version__",
    "arena_size",
    "board_facts",
    "describe",
    "experimental",
    "memory",
    "mock",
    "record",
    "soc_family",
]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "BoardFacts": "_board.facts",
            "Layer": "_session.profile",
            "Matmul": "_matmul.matmul",
            "Pool": "_pool.pool",
            "Profile": "_session.profile",
            "Recording": "_formats.recording",
            "arena_size": "_session.sizing",
            "board_facts": "_board.facts",
            "experimental": "experimental",
            "mock": "mock",
            "record": "_session.record",
        },
    )
