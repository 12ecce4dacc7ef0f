"""A loaded model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rknnzero_sys import constants as c

from .._base.arrays import Array
from .._base.checks import whole_number
from .._base.guard import exclusive, forks, guarded, when_collected
from .._base.interrupts import uninterrupted
from .._errors import InputError, StateError, UnsupportedError
from .._formats.description import ModelDescription
from .._formats.model_file import PathOrBytes
from .._named import Named
from .._runtime.choice import BackendChoice
from .._runtime.context import Context, Versions, text
from .._runtime.cores import Cores
from .._tensors.feeding import conform, unlisted
from .._tensors.padding import Pad, conform_padded, fill_values
from ..memory import Allocator
from .engine import Engine
from .loading import Loaded, ModelOwner, load
from .options import InputDtypes, Operator, Options
from .planning import check_options
from .state import StatefulEngine
from .tensor import Tensor

if TYPE_CHECKING:
    from .profile import Profile


class MemoryUsage(NamedTuple):
    """In bytes, as the runtime reports them."""

    weights: int
    scratch: int
    runtime_allocated: int
    sram_total: int
    sram_free: int


class _KeepAlive:
    """Held by a session and its tensors. When the last of them goes, the model is unloaded."""


class Session(ModelOwner):
    """A model on the NPU, with every input and output in memory that an allocator supplied.

    Calls from several threads take turns. To fill several cores, use `Pool`.

    Args:
        model: A `.rknn` file's path, or its bytes.
        allocator: Where memory comes from. By default `memory.default_source()`, or else the runtime's own.
        external: What the allocator supplies: "io", "scratch" (I/O and scratch) or "all" (weights too).
        input_dtypes: One dtype for all inputs, a list, or a dict by name. By default uint8 for pixels, the model's
            own type for ids and masks, and otherwise float32. "native" takes normalised and quantised data.
        cores: A core's number, `(0, 1)`, `(0, 1, 2)` or "all". By default any idle core. Ignored on one-core SoCs.
        backend: "rknn", "mock" or a `MockRuntime`. By default `RKNNZERO_BACKEND`, or else what suits the machine.
        float_outputs: Have the runtime convert outputs to float32 during each run, instead of NumPy on demand.
        batch_cores: How many cores share a model that was compiled with `rknn_batch_size`.
        priority: "high", "medium" or "low".
        weights_from: A session of the same model, whose weights this one uses. They stay loaded until both close.
        weightless: This model was compiled with `remove_weight=True` from the network of `weights_from`. That
            cannot be checked.
        sram: Put scratch in the SoC's SRAM where it fits. "shared" does the same.
        flush_inputs: False skips the cache flush of inputs that only devices write.
        flush_outputs: False puts off the cache invalidation of outputs until `array`, `numpy` or `above` is used.
        gpu_fallback: Prefer the GPU to the CPU for layers that the NPU lacks.
        profile: Time each layer, which slows runs.
        offset: Where the model starts in its file or bytes.
        size: The model's length there. By default its own header tells.
        copying: Run through the runtime's copying calls, as RKNNLite does. By default if `RKNNZERO_COPYING` is 1, or
            if binding this model's tensors is not known to be right on this runtime.
        state: By an input's name, the output whose value it takes from the run before. It starts at zero.
        operators: By a custom operator's name, a function of its input arrays that returns an array or a tuple, or
            the path of a plugin library. A function gets the node's attributes that it names as parameters.
    """

    @uninterrupted
    def __init__(
        self,
        model: PathOrBytes,
        *,
        allocator: Allocator | None = None,
        external: str = "io",
        input_dtypes: InputDtypes = None,
        cores: Cores = None,
        backend: BackendChoice = None,
        float_outputs: bool = False,
        batch_cores: int | None = None,
        priority: str = "high",
        weights_from: Session | None = None,
        weightless: bool = False,
        sram: bool | str = False,
        flush_inputs: bool = True,
        flush_outputs: bool = True,
        gpu_fallback: bool = False,
        profile: bool = False,
        offset: int = 0,
        size: int | None = None,
        copying: bool | None = None,
        state: Mapping[str, str] | None = None,
        operators: Mapping[str, Operator] | None = None,
    ) -> None:
        given = locals()
        options = Options(*(given[name] for name in Options._fields))
        loaded = load(model, options, check=check_options)
        self._start(StatefulEngine(loaded) if state else Engine(loaded))

    def _start(self, engine: Engine) -> None:
        self._engine = engine
        self._guard = engine.guard
        self._keep_alive = _KeepAlive()
        when_collected(self._keep_alive, engine.abandon)
        self._inputs, self._outputs = (
            Named(Tensor(engine, slot, self._keep_alive) for slot in slots) for slots in (engine.inputs, engine.outputs)
        )
        self._inputs.names, self._outputs.names = engine.input_names, engine.output_names

    @guarded  # another thread may be closing it
    def _share_model(self) -> Loaded:
        loaded = self._engine.check_open()
        return loaded._replace(context=loaded.context.share())

    @property
    def inputs(self) -> Named[Tensor]:
        return self._inputs

    @property
    def outputs(self) -> Named[Tensor]:
        return self._outputs

    def run(self, *arrays: Any, layout: str | None = None, pad: Pad = None) -> Named[Array]:
        """Copy the arrays in, run, and return fresh float32 outputs in the model's own layout.

        Give one array per input, or a dict by name, which may leave out inputs that are bound to foreign buffers.
        4-D arrays are NHWC unless their shape fits only NCHW or `layout` says so. A dynamic model takes its shape
        from them. Tensors of the `state` are neither given nor returned.

        With `pad`, each axis is filled at its end, up to the smallest shape that holds the arrays. It is one value
        for all inputs, a list, or a dict by name. Outputs have the size of that shape. An array that would fit in
        both layouts needs `layout`.
        """
        guard = self._guard  # `exclusive`, written out
        try:
            if forks or guard.forked or guard.held_by_this_thread():
                guard.make_way_once()
            with guard.lock:
                engine = self._engine
                # The hot path: one array that needs no conversion. Closing, a bind or a new shape clears `shortcuts`.
                if len(arrays) == len(engine.inputs) == 1 and layout is None and pad is None:
                    array = arrays[0]
                    view = engine.inputs[0].shortcuts.get(array.shape) if type(array) is np.ndarray else None
                    if view is not None and array.dtype == view.dtype:
                        view[...] = array
                        return engine.run_and_read()
                return self._run_checked(arrays, layout, pad)
        finally:
            if guard.pending:
                guard.drain()

    def _run_checked(self, arrays: tuple[Any, ...], layout: str | None, pad: Pad) -> Named[Array]:
        engine = self._engine
        engine.check_open()
        values, plans, preferred = engine.values_of(arrays), engine.input_plans, engine.shapes_to_prefer()
        if pad is None:
            return engine.run_arrays(*conform(values, plans, layout, (engine.shape_index, *preferred)))
        return engine.run_arrays(*conform_padded(values, plans, layout, fill_values(pad, engine.fed_names), preferred))

    @exclusive
    def reset(self) -> None:
        """Set the state to zero, for a new stream. Without `state` it does nothing."""
        self._engine.check_open()
        self._engine.clear_state()

    def invoke(self) -> None:
        """Run on what the inputs hold, and leave the results in the outputs. Zero-copy tensors are not copied."""
        guard = self._guard  # `exclusive`, written out: this is the hot path
        try:
            if forks or guard.forked or guard.held_by_this_thread():
                guard.make_way_once()
            with guard.lock:
                self._engine.run()
        finally:
            if guard.pending:
                guard.drain()

    @property
    def shapes(self) -> list[tuple[tuple[int, ...], ...]]:
        """Each set of input shapes that the model was compiled for. A static model has one."""
        return [tuple(plan.attr.dims for plan in row) for row in zip(*self._engine.input_plans)]

    @exclusive
    def set_shapes(self, *shapes: Sequence[int]) -> None:
        """Choose one of `shapes` for `invoke`. Take new views from the tensors afterwards."""
        self._engine.check_open()
        if not all(map(np.iterable, shapes)):
            raise InputError("set_shapes takes one shape for each input, such as set_shapes((1, 480, 640, 3))")
        wanted = tuple(tuple(whole_number("a dimension", dim) for dim in shape) for shape in shapes)
        if wanted not in self.shapes:
            raise unlisted(wanted, self._engine.input_plans)
        self._engine.use_shapes(self.shapes.index(wanted))

    @property
    def backend_name(self) -> str:
        """Either "rknn" or "mock"."""
        return self._engine.backend_name

    @property
    def path(self) -> str | None:
        """The absolute path of the model's file, or None if it was given as bytes."""
        return self._engine.check_open().origin.path or None

    @property
    def copying(self) -> bool:
        """Whether every tensor is copied at each run, on request or because binding is not known to be right."""
        return self._engine.copying

    @property
    def description(self) -> ModelDescription:
        """What the model file says about itself."""
        return self._engine.description

    @property
    @guarded
    def versions(self) -> Versions:
        """Of the runtime and the driver."""
        return self._engine.open_context().versions

    @property
    @guarded
    def custom_string(self) -> str:
        """The text that was given to the toolkit when the model was compiled."""
        return text(self._engine.open_context().query(c.RKNN_QUERY_CUSTOM_STRING, "rknn_custom_string").string)

    @property
    @guarded
    def memory_usage(self) -> MemoryUsage:
        sizes = self._engine.open_context().memory_sizes()
        sram = sizes.total_sram_size, sizes.free_sram_size
        return MemoryUsage(sizes.total_weight_size, sizes.total_internal_size, sizes.total_dma_allocated_size, *sram)

    @property
    @exclusive
    def run_time(self) -> float:
        """Seconds that the last run took, as the runtime measured it."""
        from .profile import run_time

        if self._engine.description.batch_size > 1 and self._after_a_run().traits.mistimes_batches:
            raise UnsupportedError("this runtime reports nonsense as the run time of a batch model. Time invoke()")
        return run_time(self._after_a_run())

    @exclusive
    def profile(self) -> Profile:
        """The last run's time, layer by layer. The session must have been made with `profile=True`."""
        if not self._engine.options.profile:
            raise StateError("this session does not time its layers. Make it with profile=True")
        from .profile import read_profile

        return read_profile(self._after_a_run())

    def _after_a_run(self) -> Context:
        context = self._engine.open_context()
        if not self._engine.has_results:
            raise StateError("there is nothing to report until a run has succeeded")
        return context

    @property
    def closed(self) -> bool:
        return self._engine.closed

    def close(self) -> None:
        """Unload the model, after any run in progress. Arrays that were taken from its tensors stay readable."""
        self._engine.close()

    def __enter__(self) -> Session:
        self._engine.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise StateError("a Session cannot be pickled or copied. Pass the model's path, and load it in each process")

    def __repr__(self) -> str:
        state = "closed" if self.closed else self.backend_name
        return f"<Session ({state}): {', '.join(self._inputs.names)} -> {', '.join(self._outputs.names)}>"
