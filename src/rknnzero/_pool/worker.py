"""One engine of a pool, and what keeps each request on it apart from the next."""

from __future__ import annotations

import traceback
from typing import Any, Callable

import numpy as np

from .._base.arrays import Array
from .._base.guard import exclusive
from .._errors import InputError
from .._named import Named
from .._session.engine import Engine
from .._session.session import Session
from .._session.slot import Slot
from .._session.tensor import Tensor
from .lending import Ended, LentSession, Loan, View, take_back
from .results import detached


class Worker:
    """Only its own thread calls it, or writes its accounts."""

    def __init__(self, engine: Engine, core: int | None) -> None:
        self.engine, self.core = engine, core
        self.running = False
        self.completed = self.failed = 0
        self.waiting_time = self.running_time = 0.0
        self._guard = engine.guard
        self._ended = Ended(engine)
        self._session = LentSession(engine, Loan(), {})  # for its own use
        self._attributes: dict[str, Any] = {}
        self._untidy = False  # whether a call may have left a buffer bound, or a view alive
        self._escaped: list[View] = []

    def run(self, array: Array) -> Named[Array]:
        if self._untidy:
            self._tidy()
        return self._session.run(array)

    def run_conformed(self, shape_index: int, arrays: dict[int, Array]) -> Named[Array]:
        if self._untidy:
            self._tidy()
        return self.engine.run_arrays(shape_index, arrays)

    def call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if self._untidy:
            self._tidy()
        self.engine.reset()  # nothing of the last request may show
        loan = Loan()
        session = LentSession(self.engine, loan, self._attributes)
        try:
            try:
                result = function(session, *args)
            finally:
                take_back(session, loan, self._ended)
            if result is session or (loan.tensors and _is_tensors(result)):
                raise InputError("a worker's tensors serve one call, so return their numpy() or above() instead")
            if loan.views and (shown := {slot.own_buffer for slot, view in loan.views if view() is not None}):
                result = detached(result, [memory for memory in shown if memory])
        except BaseException as error:
            if loan.views:
                traceback.clear_frames(error.__traceback__)  # or its future would hold the function's views
            raise
        finally:
            if loan.tensors:
                self._end(loan)
        return result

    def close(self) -> None:
        self._attributes.clear()
        self.engine.close()

    def _end(self, loan: Loan) -> None:
        self._untidy = True
        loan.tensors.clear()
        for slot, view in loan.views:
            if (shown := view()) is not None:
                if isinstance(shown, np.ndarray):
                    shown.flags.writeable = False  # so that a program which kept an input's view learns of it
                self._escaped.append((slot, view))
        self._unbind()
        self._untidy = bool(self._escaped)

    @exclusive
    def _unbind(self) -> None:
        for slot in self.engine.inputs + self.engine.outputs:
            if slot.is_foreign:
                assert slot.own_buffer is not None
                self.engine.bind(slot, slot.own_buffer)

    def _tidy(self) -> None:
        """If this fails, so does the request, and the next one tries again."""
        self._unbind()
        for slot in {slot for slot, view in self._escaped if view() is not None}:
            self._move(slot)
        self._escaped, self._untidy = [], False

    @exclusive
    def _move(self, slot: Slot) -> None:
        self.engine.renew(slot)


def _is_tensors(result: object) -> bool:
    first = next(iter(result), None) if isinstance(result, (tuple, list)) else result
    return isinstance(first, (Tensor, Session))
