"""Sessions whose outputs feed their inputs.

A run leaves the new state in the outputs, and the next one starts by carrying it over. So the outputs can be read in
between, and a run that fails finds the state it started from still in the inputs.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._base.arrays import Array
from .._base.interrupts import uninterrupted
from .._errors import InputError, StateError
from .._handover.caches import Step
from .._named import Named
from .._tensors.feeding import convert, store
from .._tensors.states import as_input, direct_copies, state_pairs
from ..memory._buffer import Buffer
from .binder import Binder
from .engine import Engine, given_values
from .loading import Loaded
from .slot import Slot


class StatefulEngine(Engine):
    def __init__(self, loaded: Loaded) -> None:
        self._behind: set[Slot] = set()  # the inputs whose outputs hold a newer state
        self._is_zero = True
        self._sources: dict[Slot, Slot] = {}  # by input, the output that feeds it
        self._copies: dict[Slot, list[Step]] = {}  # by input, while its buffer and shape stay
        super().__init__(loaded)

    def _set_up(self, loaded: Loaded, shares_scratch: bool) -> None:
        super()._set_up(loaded, shares_scratch)
        pairs = state_pairs(self.options.state, self.input_names, self.output_names)
        self._sources = {self.inputs[target]: self.outputs[source] for target, source in pairs.items()}
        self._fed = [position for position in range(len(self.inputs)) if position not in pairs]
        self.fed_names = tuple(self.input_names[position] for position in self._fed)
        self._returned = [slot for position, slot in enumerate(self.outputs) if position not in pairs.values()]
        self._returned_names = tuple(slot.plan.name for slot in self._returned)
        self._write_zeros()

    def values_of(self, arrays: tuple[Any, ...]) -> dict[int, Any]:
        for name in arrays[0] if len(arrays) == 1 and isinstance(arrays[0], Mapping) else ():
            if name in self.input_names and name not in self.fed_names:
                raise InputError(f"input {name!r} is state, which the session feeds. To set it, use its write()")
        values = given_values(arrays, self.fed_names, [self.inputs[position] for position in self._fed])
        return {self._fed[place]: value for place, value in values.items()}

    def run(self) -> None:
        self._carry(self._sources, may_swap=True)
        super().run()
        self._behind, self._is_zero = set(self._sources), False
        # Or what a user writes through a kept view would be overwritten.
        self._carry(filter(_is_seen, self._sources))

    def run_and_read(self) -> Named[Array]:
        self.run()
        self.make_readable()
        results = Named([slot.read() for slot in self._returned])
        results.names = self._returned_names
        return results

    @uninterrupted
    def clear_state(self) -> None:
        self._behind, self.has_results = set(), False
        self._write_zeros()

    def write(self, slot: Slot, array: Array) -> None:
        if slot in self._behind:
            self._write_over(slot, array)
        else:
            super().write(slot, array)

    @uninterrupted
    def _write_over(self, slot: Slot, array: Array) -> None:
        self._behind.remove(slot)  # the newer state may be one that the input refuses, such as a NaN
        super().write(slot, array)

    def note_cpu_write(self, slot: Slot) -> None:
        if slot in self._sources:
            self.refresh(slot)
            self._is_zero = False
        super().note_cpu_write(slot)

    def refresh(self, slot: Slot) -> None:
        self._carry([slot])
        super().refresh(slot)

    def expose(self, slot: Slot) -> None:
        if slot in self._sources:
            self.note_cpu_write(slot)
        super().expose(slot)

    def bind(self, slot: Slot, buffer: Buffer, recheck: Step | None = None) -> None:
        if slot in self._sources or slot in self._sources.values():
            raise StateError(f"{slot.plan.name!r} is state, which stays in the session's own memory")
        super().bind(slot, buffer, recheck)

    def shapes_to_prefer(self) -> Sequence[int]:
        if self._is_zero or len(self.input_plans[0]) == 1:
            return ()
        return [index for index in range(len(self.input_plans[0])) if not self._reshaped_at(index)]

    @uninterrupted
    def _change_shapes(self, index: int) -> None:
        if (slot := self._reshaped_at(index)) and not self._is_zero:
            raise InputError(
                f"with these shapes the state {slot.plan.name!r} is {slot.plans[index].attr.dims}, and it now is "
                f"{slot.plan.attr.dims}. Call reset() first"
            )
        self._carry(self._sources)
        super()._change_shapes(index)
        self._copies.clear()
        if slot:
            self._write_zeros()

    def _reshaped_at(self, index: int) -> Slot | None:
        return next((slot for slot in self._sources if slot.plans[index].storage != slot.plan.storage), None)

    def _write_zeros(self) -> None:
        for slot in self._sources:
            super().note_cpu_write(slot)  # for good: every later run flushes what a copy wrote
            quantization = slot.plan.storage.quantization
            slot.array()[...] = quantization.zero_point if quantization else 0
        self._is_zero = True

    def _carry(self, targets: Iterable[Slot], *, may_swap: bool = False) -> None:
        """If it is cut short, the next call goes on from outputs that have not changed."""
        behind = [target for target in targets if target in self._behind]
        if not behind:
            return
        self.check_open()
        self.make_readable()
        swaps = []
        for target in behind:
            source = self._sources[target]
            if may_swap and target.plan.swaps and not (_is_seen(target) or _is_seen(source)):
                swaps.append(target)
                continue
            for copy in self._copies.get(target) or self._copies.setdefault(target, _copies(target, source)):
                copy()
            self._behind.remove(target)
        if swaps:
            self._swap(swaps)

    @uninterrupted
    def _swap(self, targets: list[Slot]) -> None:
        """The run binds them. If that fails, the state is in the inputs' new buffers all the same."""
        assert isinstance(self._link, Binder)
        self._ready = self.has_results = False
        for target in targets:
            self._behind.remove(target)
            self._copies.pop(target, None)
            self._occupancy.moved.update((target, self._sources[target]))
            self._link.exchange(target, self._sources[target])

    def _tear_down(self) -> None:
        self._behind.clear()
        self._copies.clear()  # their views would keep the memory
        super()._tear_down()


def _is_seen(slot: Slot) -> bool:
    """Whether a user may have a view of its memory, or its fd."""
    return slot.was_viewed or slot.exposed


def _copies(target: Slot, source: Slot) -> list[Step]:
    if views := direct_copies(target.array(), target.plan, source.array(), source.plan):
        return [functools.partial(into.__setitem__, ..., out_of) for into, out_of in views]
    return [functools.partial(_convert, target, source)]


def _convert(target: Slot, source: Slot) -> None:
    values = as_input(source.read(), source.plan, target.plan)
    store(convert(values, target.plan), target.plan, target.array())
