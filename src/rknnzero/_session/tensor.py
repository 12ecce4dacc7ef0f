"""A model's input or output."""

from __future__ import annotations

import functools
import numbers
from typing import Any, Callable

import numpy as np

from .._base.arrays import Array, ArrayLike
from .._base.checks import whole_number
from .._base.guard import exclusive, forks
from .._errors import InputError, StateError
from .._formats.quantization import Quantization
from .._tensors import reading
from .._tensors.cells import Cells
from .._tensors.feeding import as_array, conform
from ..memory._buffer import Buffer, label_of, set_label
from .edit import Edit, Result, run_edit
from .engine import Engine
from .foreign import check_contents
from .slot import Slot

_POSITION = np.dtype(np.intp)


class Tensor:
    """One of `session.inputs` or `session.outputs`. It keeps its session loaded until that is closed."""

    def __init__(self, engine: Engine, slot: Slot, keep_alive: object) -> None:
        self._engine = engine
        self._slot = slot
        self._guard = engine.guard
        self._keep_alive = keep_alive

    @property
    def name(self) -> str:
        return self._slot.plan.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape, as the runtime reports it: NHWC for 4-D inputs, NCHW for 4-D outputs."""
        return self._slot.plan.attr.dims

    @property
    def quantization(self) -> Quantization | None:
        """The model's own, whatever `array` holds. None for floats and plain integers."""
        return self._slot.plan.quantization

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of `array`."""
        return self._slot.plan.storage.dtype

    @property
    def layout(self) -> str:
        """The order of `array`'s axes: "NHWC", "NCHW", "NC1HWC2", or "UNDEFINED" when it is not 4-D."""
        return self._slot.plan.storage.layout

    @property
    def row_pitch(self) -> int:
        """Bytes from one row of `array` to the next, padding included."""
        return self._slot.plan.storage.row_pitch

    @property
    def nbytes(self) -> int:
        """The least size of a buffer for `bind`."""
        return self._slot.least_size

    @property
    def zero_copy(self) -> bool:
        """False when the CPU converts or copies this tensor at every run."""
        return self._slot.zero_copy

    @property
    def takes_pixels(self) -> bool:
        """Whether this is an input of 1, 3 or 4 channels whose `array` may hold a picture's values from 0 to 255.

        A "native" input may not, nor one that was calibrated on another range.
        """
        return self._slot.plan.takes_pixels

    @property
    @exclusive
    def buffer(self) -> Buffer:
        """The memory under `array`. Other devices may use its fd."""
        self._engine.check_open()
        self._engine.expose(self._slot)
        assert self._slot.users_buffer is not None
        return self._slot.users_buffer

    @property
    @exclusive
    def array(self) -> Array:
        """A view of the memory that the NPU uses, valid until the next bind or change of shape.

        An input's holds raw values, before mean and std, unless its dtype was set to "native". An output's is
        read-only, holds the stored values (quantised, if `dtype` is an integer), and changes at every run.
        """
        self._engine.check_open()
        self._slot.was_viewed = True
        if self._slot.is_input:
            self._engine.note_cpu_write(self._slot)
            return self._hand_out(self._slot.lend())
        self._engine.make_readable()
        return self._hand_out(self._slot.array())

    @exclusive
    def write(self, array: ArrayLike, *, layout: str | None = None) -> None:
        """Copy an array into this input, with the checks and conversions of `Session.run`."""
        self._engine.check_open()
        slot = self._slot
        if not slot.is_input:
            raise InputError(f"{self.name!r} is an output, and only inputs can be written")
        target = slot.array()
        if not target.flags.writeable:
            raise StateError(f"input {self.name!r} is bound to a read-only buffer")
        array = as_array(array, self.name)
        if slot.plan.storage.layout == "NC1HWC2" and array.shape == target.shape:
            raise InputError(f"write() takes the logical shape {self.shape}. Assign NC1HWC2 data to `array` instead")
        _, ready = conform({0: array}, [[slot.plan]], layout)
        self._engine.write(slot, ready[0])

    @exclusive
    def edit(self, change: Callable[[Edit], Result]) -> Result:
        """Call `change(edit)` to write into this input with the CPU or another device, and return its result.

        The session is busy meanwhile, also for `change`. Keep nothing that the `Edit` gives after the call.
        """
        self._engine.check_open()
        slot = self._slot
        if not slot.is_input:
            raise InputError(f"{self.name!r} is an output, and only inputs can be written")
        if slot.plan.is_state:
            raise StateError(f"input {self.name!r} is state. Set it with write()")
        if not callable(change):
            raise InputError(f"edit takes a function, not {change!r}")
        if not slot.array().flags.writeable:
            raise StateError(f"input {self.name!r} is bound to a read-only buffer")
        return run_edit(self._engine, slot, self._hand_out, self._hand_out_slice, change)

    @exclusive
    def numpy(self) -> Array:
        """A fresh float32 array of `shape`. Integers and bools that are not quantised keep their type."""
        self._readable()
        return self._slot.read()

    @exclusive
    def above(self, threshold: float) -> tuple[tuple[Array, ...], Array]:
        """`np.nonzero(x > threshold)` and `x[x > threshold]` for `x = self.numpy()`.

        Of a quantised or float16 output, only the hits are converted.
        """
        _check_threshold(threshold)
        return reading.above(self._readable(), self._slot.plan, threshold)

    @exclusive
    def cells_above(self, threshold: float, channels: slice | None = None, *, axis: int = 1) -> Array:
        """The ascending positions, for `cells`, at which any of `channels` is over the threshold.

        Nothing is converted: the threshold is compared with the stored values, where they lie.
        """
        if type(threshold) is not float:
            _check_threshold(threshold)
        stored, cells = self._readable(), self._cells_along(axis)
        if channels is not None:
            try:
                channels.indices(1)
            except (AttributeError, TypeError, ValueError):
                raise InputError(
                    f"channels must be a slice of integers, such as slice(4, None), not {channels!r}"
                ) from None
        return cells.positions_above(stored, float(threshold), channels)

    @exclusive
    def cells(self, positions: ArrayLike, *, axis: int = 1) -> Array:
        """Every channel at a few places: `np.moveaxis(x, axis, -1).reshape(-1, C)[positions]` for `x = self.numpy()`.

        Only those values are converted. In a map of shape (1, C, H, W), a cell's position is `row * W + column`.
        """
        stored, cells = self._readable(), self._cells_along(axis)
        if type(positions) is not np.ndarray or positions.dtype is not _POSITION or positions.ndim != 1:
            positions = as_array(positions, "positions")
            if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
                raise InputError(f"positions must be a list of integers, not {positions.dtype} of {positions.shape}")
            positions = positions.astype(np.intp)
        try:
            return cells.values_at(stored, positions)
        except IndexError:
            raise InputError(f"{self.name!r} has {cells.count} cells, and a position lies outside them") from None

    def bind(self, buffer: Buffer | Tensor, row_pitch: int | None = None) -> None:
        """Use someone else's memory from the next run on. It must be laid out as `array` is.

        Give `row_pitch` where the producer has one, so that a mismatch is refused. Another tensor, or its `buffer`,
        is checked in full.
        """
        guard, slot = self._guard, self._slot  # `exclusive`, written out: a ring of buffers makes this a hot path
        try:
            if forks or guard.forked or guard.pending or guard.held_by_this_thread():
                guard.make_way_once()
            with guard.lock:
                fits = row_pitch is None or (type(row_pitch) is int and row_pitch == slot.plan.storage.row_pitch)
                if not (fits and type(buffer) is Buffer and self._engine.bind_again(slot, buffer)):
                    self._check_and_bind(buffer, row_pitch)
        finally:
            if guard.pending:
                guard.drain()

    def _check_and_bind(self, buffer: Buffer | Tensor, row_pitch: int | None) -> None:
        self._engine.check_open()
        if isinstance(buffer, Tensor):
            buffer = buffer._share()  # noqa: SLF001
        if not isinstance(buffer, Buffer):
            raise InputError(f"bind takes a Buffer, not {type(buffer).__name__}. Use Buffer.from_fd(fd), or write()")
        pitch = None if row_pitch is None else whole_number("row_pitch", row_pitch, 1)
        ours, theirs = self._slot.contents, label_of(buffer)
        check = functools.partial(check_contents, self.name, ours, theirs, pitch)
        check()
        can_change = ours.can_change or (theirs is not None and theirs.can_change)
        self._engine.bind(self._slot, buffer, check if can_change else None)

    @exclusive
    def unbind(self) -> None:
        """Go back to the session's own memory, which frees the foreign buffer to be closed."""
        self._engine.check_open()
        if self._slot.is_foreign:
            assert self._slot.own_buffer is not None
            self._engine.bind(self._slot, self._slot.own_buffer)

    def __reduce__(self) -> Any:
        raise StateError("a Tensor cannot be pickled or copied. Take its values with numpy()")

    def __repr__(self) -> str:
        kind = "input" if self._slot.is_input else "output"
        how = "zero-copy" if self.zero_copy else "converted"
        return f"<{kind} {self.name!r} {self.shape} as {self.dtype} {self.layout}, {how}>"

    def _hand_out(self, view: Array) -> Array:
        return view.view()  # the caller may change its shape or flags

    def _hand_out_slice(self, buffer: Buffer) -> Buffer:
        return buffer.slice(0, buffer.size)

    def _share(self) -> Buffer:
        """As `buffer`, but it takes no lock: two sessions that bind each other's tensors would deadlock."""
        self._engine.check_open()
        buffer = self._slot.users_buffer
        if buffer is None:
            raise StateError("this session is closed")
        self._guard.defer(functools.partial(self._engine.expose, self._slot))
        shared = buffer.slice(0, buffer.size)
        set_label(shared, self._slot.contents)
        return shared

    def _cells_along(self, axis: int) -> Cells:
        cells, plan = self._slot.cells, self._slot.plan
        if cells is None or cells.plan is not plan or type(axis) is not int or cells.axis != axis:
            rank = len(plan.attr.dims)
            axis = whole_number(f"the axis of the channels of {self.name!r}", axis, -rank, rank - 1)
            self._slot.cells = cells = Cells(plan, axis % rank)
        return cells

    def _readable(self) -> Array:
        self._engine.check_open()
        if self._slot.is_input:
            self._engine.refresh(self._slot)
        else:
            if not self._engine.has_results:
                raise StateError(f"output {self.name!r} has no result: no run has succeeded since it was set up")
            self._engine.make_readable()
        return self._slot.array()


def _check_threshold(threshold: object) -> None:
    if not isinstance(threshold, numbers.Real) or (isinstance(threshold, int) and abs(threshold) >= 2**63):
        raise InputError(f"the threshold must be one real number, not {threshold!r}")
