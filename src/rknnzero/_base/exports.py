"""A package's exports: under its own name, and imported on first use so that a program pays only for what it uses."""

from __future__ import annotations

import importlib
from types import FunctionType
from typing import Any, Callable


def publish(package: str, *items: object) -> None:
    """Make pickles, tracebacks and `help` name the public package, so that the files behind it are free to move."""
    for item in items:
        if isinstance(item, (type, FunctionType)):
            item.__module__ = package


def lazy_exports(
    namespace: dict[str, Any], names_by_module: dict[str, list[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. A submodule that lists its own name is exported itself."""
    package, public = namespace["__name__"], namespace.get("__all__", ())
    modules = {name: module for module, names in names_by_module.items() for name in names}

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f".{modules[name]}", package)
        namespace[name] = module if modules[name] == name else getattr(module, name)
        publish(package.partition("._")[0], namespace[name])
        return namespace[name]

    return get, lambda: sorted({*namespace, *public})
