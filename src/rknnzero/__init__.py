"""Zero-copy inference on Rockchip NPUs. Importing it touches no device, no library and no global state."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from . import memory
from ._base.exports import lazy_exports, publish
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
from ._named import Named, _NoSuchItemError
from ._runtime.context import Versions
from ._runtime.traits import runtime_traits
from ._session.edit import Edit
from ._session.session import MemoryUsage, Session
from ._session.tensor import Tensor
from ._version import __version__
from .memory._runtime_memory import RuntimeMemory

if TYPE_CHECKING:
    from . import experimental, mock
    from ._board.facts import BoardFacts, board_facts
    from ._formats.recording import Recording
    from ._matmul.matmul import Matmul
    from ._pool.pool import Pool
    from ._pool.stats import CoreStats, PoolStats
    from ._session.profile import Layer, Profile
    from ._session.record import record
    from ._session.sizing import arena_for, arena_size

__all__ = [
    "AllocationError",
    "BoardFacts",
    "CoreStats",
    "DeviceError",
    "Edit",
    "Error",
    "InputError",
    "Layer",
    "Matmul",
    "ModelDescription",
    "ModelError",
    "Named",
    "Pool",
    "PoolStats",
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
    "arena_for",
    "arena_size",
    "board_facts",
    "describe",
    "experimental",
    "memory",
    "mock",
    "record",
    "runtime_traits",
    "soc_family",
]

# The last three are not exported, but users get objects of them, and pickles look for their classes here.
publish(__name__, *map(globals().get, __all__), MemoryUsage, Versions, _NoSuchItemError)

# Pickles from the first release name these modules, and also `_board`, `_matmul`, `_pool` and `_session`.
_MOVED = "_context _description _profile _quantization _recording _recording_maker _runtime_memory _sizing _tensor"
sys.modules.update({f"{__name__}.{name}": sys.modules[__name__] for name in _MOVED.split()})

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "_board.facts": ["BoardFacts", "Clock", "board_facts"],
            "_formats.recording": ["RecordedRun", "Recording"],
            "_matmul.matmul": ["Matmul"],
            "_pool.pool": ["Pool"],
            "_pool.stats": ["CoreStats", "PoolStats"],
            "_session.profile": ["Layer", "Profile"],
            "_session.record": ["record"],
            "_session.sizing": ["arena_for", "arena_size"],
            "experimental": ["experimental"],
            "mock": ["mock"],
        },
    )
