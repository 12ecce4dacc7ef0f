"""Checks of arguments, and the import of OpenCV."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Collection
from typing import Any, Callable, TypeVar, cast

from .. import InputError, UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])


def remembered(function: Function) -> Function:
    """For a pure function of positional arguments that checks them: a stream asks the same for every frame."""
    cached = functools.lru_cache(maxsize=256, typed=True)(function)

    def wrapper(*arguments: Any) -> Any:
        try:
            return cached(*arguments)
        except TypeError:  # one cannot be hashed, and the function has better words for that
            pass
        return function(*arguments)

    return cast(Function, wrapper)


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or not least <= number <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {_shown(value)}")
    return number


def real_number(name: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not least <= cast(float, value) <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {_shown(value)}")
    return float(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def opencv(needed_for: str = "pixel work on the CPU") -> Any:
    """The `cv2` module. A board whose RGA does all the work never loads it."""
    try:
        import cv2
    except ImportError as error:
        raise UnsupportedError(f"{needed_for} needs OpenCV ({error}). Run: pip install 'rknnzero[vision]'") from error
    return cv2


def _shown(value: object) -> str:
    """Python refuses to write out a number of thousands of digits."""
    return "one that large" if isinstance(value, int) and abs(value) > 10**30 else repr(value)
