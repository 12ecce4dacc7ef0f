"""A tuple whose items also go by name."""

from __future__ import annotations

from typing import Any, SupportsIndex, TypeVar, overload

from ._errors import InputError

Item = TypeVar("Item")


class _NoSuchItemError(InputError, KeyError, IndexError):
    __str__ = InputError.__str__  # KeyError's would quote the sentence


class Named(tuple[Item, ...]):
    """A session's tensors or a run's results: index it by position or by name, unpack it, or pass it to `dict`."""

    names: tuple[str, ...]
    _positions: dict[str, int] | None = None

    @overload
    def __getitem__(self, key: str | SupportsIndex) -> Item: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Item, ...]: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if (position := self._position_of(key)) is None:
                raise _NoSuchItemError(f"there is no {key!r}. The names are {self._listing()}")
            key = position
        try:
            return tuple.__getitem__(self, key)
        except (IndexError, TypeError):
            raise _NoSuchItemError(f"there is no item {key!r}. The names are {self._listing()}") from None

    def __contains__(self, item: object) -> bool:
        return self._position_of(item) is not None if isinstance(item, str) else any(item is own for own in self)

    def keys(self) -> tuple[str, ...]:
        return self.names

    def items(self) -> list[tuple[str, Item]]:
        return list(zip(self.names, self))

    def _position_of(self, name: str) -> int | None:
        if self._positions is None:
            self._positions = {own: position for position, own in enumerate(self.names)}
        return self._positions.get(name)

    def _listing(self) -> str:
        return ", ".join(map(repr, self.names))
