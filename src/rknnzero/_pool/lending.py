"""The session that `Pool.call` lends. It and its tensors are made for one call, and lose their engine when it ends."""

# ruff: noqa: SLF001

from __future__ import annotations

import copy
import weakref
from typing import Any, NoReturn, cast

import numpy as np

from .._base.arrays import Array
from .._base.guard import Guard, exclusive
from .._errors import StateError
from .._named import Named
from .._session.engine import Engine
from .._session.session import Session
from .._session.slot import Contents, Slot
from .._session.tensor import Tensor
from .._tensors.plans import Storage
from ..memory._buffer import Buffer, lease_of, revoke, set_extent, set_label
from ..memory._mapping import Lease

View = tuple[Slot, "weakref.ref[Any]"]  # the reference lives as long as something of the call's shows the slot's memory

_TOO_LATE = (
    "this session was lent for one call, which has ended. Read its tensors inside the function and return the values: "
    "a generator, a closure, a kept tensor or a bind to one uses them too late"
)


class Ended:
    """Stands in for the engine after the call. It knows the model, and nothing of any request."""

    closed = True

    def __init__(self, engine: Engine) -> None:
        self.description, self.options = engine.description, engine.options
        self.backend_name, self.input_plans = engine.backend_name, engine.input_plans
        self.input_names, self.output_names = engine.input_names, engine.output_names

    def __getattr__(self, name: str) -> NoReturn:
        raise StateError(_TOO_LATE)


class _Sublease(Lease):
    """Dies with the last view or slice of a lent buffer."""

    __slots__ = ("alive", "parent")

    def __init__(self, parent: Lease) -> None:
        self.parent, self.alive = parent, weakref.ref(self)


class _LentContents:
    """For another session that binds a lent tensor. It looks again before each run, and is refused after the call."""

    can_change = True

    def __init__(self, contents: Contents, loan: Loan) -> None:
        self._contents, self._loan = contents, loan

    @property
    def storage(self) -> Storage:
        if self._loan.ended:
            raise StateError(_TOO_LATE)
        return self._contents.storage


class Loan:
    """What one call has taken from its worker's engine."""

    __slots__ = ("_most_views", "buffers", "ended", "tensors", "views")

    def __init__(self) -> None:
        self.ended = False
        self.tensors: list[LentTensor] = []
        self.views: list[View] = []
        self.buffers: dict[Slot, Buffer] = {}
        self._most_views = 64

    def note_view(self, slot: Slot, reference: weakref.ref[Any]) -> None:
        if len(self.views) >= self._most_views:  # one call may serve a camera for weeks
            self.views = [view for view in self.views if view[1]() is not None]
            self._most_views = 64 + 2 * len(self.views)
        self.views.append((slot, reference))


class LentTensor(Tensor):
    def __init__(self, engine: Engine, guard: Guard, slot: Slot, loan: Loan) -> None:
        self._engine, self._slot, self._guard = engine, slot, guard
        self._loan = loan

    def _hand_out(self, view: Array) -> Array:
        if self._slot.is_foreign:
            return view.view()
        root = np.asarray(view.data)  # over a memoryview, so that NumPy makes it the base of all that derive from it
        self._loan.note_view(self._slot, weakref.ref(root))
        return root

    def _hand_out_slice(self, buffer: Buffer) -> Buffer:
        lent = buffer.slice(0, buffer.size)
        if not self._slot.is_foreign:
            set_extent(lent, buffer.size, lease := _Sublease(lease_of(buffer)))
            self._loan.note_view(self._slot, lease.alive)
        return lent

    @property
    def buffer(self) -> Buffer:
        return self._lend(super().buffer)

    @exclusive
    def _lend(self, buffer: Buffer) -> Buffer:
        """A handle of the call's own, which is closed when it ends."""
        self._engine.check_open()
        slot, loan = self._slot, self._loan
        if slot.is_foreign:
            return buffer
        if slot not in loan.buffers or loan.buffers[slot].closed:
            loan.buffers[slot] = self._hand_out_slice(buffer)
            set_label(loan.buffers[slot], _LentContents(slot.contents, loan))
        return loan.buffers[slot]

    def bind(self, buffer: Buffer | Tensor, row_pitch: int | None = None) -> None:
        if self._loan.buffers and buffer is self._loan.buffers.get(self._slot):
            self.unbind()
        else:
            super().bind(buffer, row_pitch)

    def _share(self) -> Buffer:
        shared = super()._share()
        if not self._slot.is_foreign:
            shared = self._hand_out_slice(shared)
            set_label(shared, _LentContents(self._slot.contents, self._loan))
        return shared


class LentSession(Session):
    # Its own state is in slots, so that `__dict__` can be the worker's: what a function sets there, the next finds.
    __slots__ = ("_engine", "_guard", "_loan", "_sides", "_slots")

    def __init__(self, engine: Engine, loan: Loan, attributes: dict[str, Any]) -> None:
        self.__dict__ = attributes
        self._engine, self._guard, self._loan = engine, engine.guard, loan
        self._slots = engine.inputs, engine.outputs
        self._sides: list[Named[Tensor] | None] = [None, None]

    @property
    def _inputs(self) -> Named[Tensor]:  # type: ignore[override]
        return self._sides[0] or self._make_tensors(0, self._engine.input_names)

    @property
    def _outputs(self) -> Named[Tensor]:  # type: ignore[override]
        return self._sides[1] or self._make_tensors(1, self._engine.output_names)

    def _make_tensors(self, side: int, names: tuple[str, ...]) -> Named[Tensor]:
        with self._guard.lock:  # or the call could end between reading the engine and listing the tensors
            made = [LentTensor(self._engine, self._guard, slot, self._loan) for slot in self._slots[side]]
            self._loan.tensors += made
        tensors: Named[Tensor] = Named(made)
        tensors.names = names
        self._sides[side] = tensors
        return tensors

    def close(self) -> None:
        raise StateError("this session belongs to a pool. Close the pool instead")


def take_back(session: LentSession, loan: Loan, ended: Ended) -> None:
    """Under the lock, where each of their methods looks for its engine: no thread of the function's can slip past."""
    with session._guard.lock:
        session._engine = engine = cast(Engine, ended)
        loan.ended = True
        for tensor in loan.tensors:
            tensor._engine = engine
            if len(tensor._slot.plans) > 1:  # or its shape would be a later request's
                tensor._slot = copy.copy(tensor._slot)
        for buffer in loan.buffers.values():
            revoke(buffer)
