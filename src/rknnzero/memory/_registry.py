"""Allocators by name, so that a deployment can choose one without a change to the program."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Callable

from .._errors import InputError
from .._runtime.choice import BackendChoice
from ._allocator import Allocator, check_allocator
from ._caching import CachingAllocator
from ._heaps import DmaHeap, default_source
from ._runtime_memory import RuntimeMemory
from ._udmabuf import Udmabuf

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_GROUP = "rknnzero.allocators"


_BUILT_IN: dict[str, Callable[[BackendChoice], Allocator]] = {
    "default": default_source,
    "caching": lambda backend: CachingAllocator(default_source(backend)),
    "dma-heap": lambda backend: DmaHeap(backend=backend),
    "udmabuf": lambda backend: Udmabuf(backend=backend),
    "runtime": lambda backend: RuntimeMemory(backend=backend),
}
_registered: dict[str, Callable[[], Allocator]] = {}


def register_allocator(name: str, factory: Callable[[], Allocator], *, replace: bool = False) -> None:
    """Make `create_allocator(name)` call `factory()`. A name that is taken needs `replace=True`."""
    _check_name(name)
    if not callable(factory):
        raise InputError(f"factory must be a function that returns an Allocator, not {factory!r}")
    if replace:
        _registered[name] = factory
    elif name in _BUILT_IN or name in _advertised() or _registered.setdefault(name, factory) is not factory:
        raise InputError(f"there is already an allocator named {name!r}. Choose another name, or pass replace=True")


def create_allocator(name: str | None = None, *, backend: BackendChoice = None) -> Allocator:
    """The allocator with this name, or the one that RKNNZERO_ALLOCATOR names, or "default".

    `backend` is for the built-in names. Other factories are called with no arguments.
    """
    origin = ""
    if name is None:
        name, origin = os.environ.get("RKNNZERO_ALLOCATOR") or "default", " (from RKNNZERO_ALLOCATOR)"
    _check_name(name)
    if name in _BUILT_IN and name not in _registered:
        return _BUILT_IN[name](backend)
    allocator = (_registered[name] if name in _registered else _load(name, origin))()
    check_allocator(f"what the factory for {name!r} returns", allocator)
    return allocator


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not name:
        raise InputError(f"an allocator's name must be a string that is not empty, not {name!r}")


def _load(name: str, origin: str) -> Callable[[], Allocator]:
    advertised = _advertised()
    if name not in advertised:
        known = ", ".join(sorted({*_BUILT_IN, *_registered, *advertised}))
        raise InputError(f"there is no allocator named {name!r}{origin}. Use one of {known}, or register_allocator()")
    targets = " and ".join(sorted(advertised[name]))
    entry, *rivals = advertised[name].values()
    if rivals:
        raise InputError(f"both {targets} claim the allocator name {name!r}. Uninstall one of them")
    try:
        factory: Callable[[], Allocator] = entry.load()
    except Exception as error:
        raise InputError(f"the allocator {name!r} cannot be loaded from {targets}: {error!r}") from error
    if not callable(factory):
        raise InputError(f"the entry point {targets} must be a function that returns an Allocator, not {factory!r}")
    return factory


def _advertised() -> dict[str, dict[str, EntryPoint]]:
    """Installed packages' entry points, by name and then by target."""
    from importlib.metadata import distributions, entry_points  # slow to import

    if sys.version_info >= (3, 10):
        entries = list(entry_points(group=_GROUP))
    else:
        entries = [entry for package in distributions() for entry in package.entry_points if entry.group == _GROUP]
    found: dict[str, dict[str, EntryPoint]] = {}
    for entry in entries:
        found.setdefault(entry.name, {})[entry.value] = entry
    return found
