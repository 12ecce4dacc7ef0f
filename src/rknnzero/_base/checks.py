"""Checks of arguments that several classes take."""

from __future__ import annotations

import operator
from typing import Any

from .._errors import InputError


def whole_number(name: str, value: Any, minimum: int = 0, maximum: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an integer, not {value!r}") from None
    if number < minimum or (maximum is not None and number > maximum):
        limits = f"at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be {limits}, not {number}")
    return number


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
