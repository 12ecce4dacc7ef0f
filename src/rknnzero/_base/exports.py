"""Exports that are imported on first use, so that a program pays only for what it touches."""

from __future__ import annotations

import importlib
from typing import Any, Callable


def lazy_exports(
    namespace: dict[str, Any], modules: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `modules` gives each name's submodule, which may be the name itself."""

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        module = importlib.import_module(f".{modules[name]}", namespace["__name__"])
        namespace[name] = module if modules[name] == name else getattr(module, name)
        return namespace[name]

    return get, lambda: sorted({*namespace, *modules})
