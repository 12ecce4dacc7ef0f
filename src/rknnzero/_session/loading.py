"""From a model file to a context, with every check that must come before the runtime sees the file."""

from __future__ import annotations

import abc
import os
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._backend import FLUSH, Backend
from .._base.checks import whole_number
from .._base.fds import check_spare_fds
from .._base.log import log_warning
from .._board.soc import family, is_known
from .._errors import Error, InputError, ModelError, UnsupportedError
from .._formats.description import ModelDescription, describe, lost_normalisation
from .._formats.model_file import PathOrBytes
from .._formats.origin import Origin
from .._handover.caches import keeps_cpu_writes
from .._handover.descriptors import lasting_descriptor
from .._handover.regions import borrow_region, chosen_allocator
from .._runtime.calls import call
from .._runtime.choice import choose
from .._runtime.context import FDS_OF_A_CONTEXT, Context, ContextOwner
from .._runtime.traits import may_crash_on_dynamic, traits_of
from ..memory._buffer import Buffer, mapping_of
from ..memory._heaps import default_source
from ..memory._runtime_memory import RuntimeMemory
from .options import Options

if TYPE_CHECKING:
    from .operators import Operators

# How runtimes say that the model, the driver and they themselves do not go together.
_DISAGREEMENTS = (
    c.RKNN_ERR_FAIL,
    c.RKNN_ERR_MODEL_INVALID,
    c.RKNN_ERR_DEVICE_UNMATCH,
    c.RKNN_ERR_INCOMPATILE_PRE_COMPILE_MODEL,
    c.RKNN_ERR_INCOMPATILE_OPTIMIZATION_LEVEL_VERSION,
    c.RKNN_ERR_TARGET_PLATFORM_UNMATCH,
)


class Loaded(NamedTuple):
    """A context with its weights in place and nothing bound."""

    context: Context
    description: ModelDescription
    options: Options  # its allocator is None where the runtime's own memory stands in
    soc: str
    iommu: bool | None
    origin: Origin
    operators: Operators | None = None

    def duplicate(self) -> Loaded:
        return self._replace(context=self.context.duplicate())

    def borrow(self, size: int, holder: str = "a session", *, from_runtime: bool = False) -> Buffer:
        """Memory from the session's allocator, or from the runtime if it has none."""
        allocator = self.options.allocator
        if allocator is None or from_runtime:
            allocator = RuntimeMemory(self.context)
        return borrow_region(allocator, size, self.iommu, holder)


class ModelOwner(ContextOwner):
    """A session, as `weights_from` knows it."""

    @abc.abstractmethod
    def _share_model(self) -> Loaded:
        """Its model, with a new claim on the context."""

    def _share_context(self) -> Context:
        return self._share_model().context


def load(
    model: PathOrBytes,
    options: Options,
    *,
    extra_flags: int = 0,
    only_to_measure: bool = False,
    check: Callable[[Loaded], object] | None = None,
) -> Loaded:
    """`check` runs before weights are taken from the allocator."""
    options = options.checked()
    check_spare_fds(FDS_OF_A_CONTEXT, "loading a model")
    if isinstance(model, os.PathLike):
        model = os.fsdecode(model)
    offset = whole_number("offset", options.offset, 0, 2**31 - 1)
    description = describe(model, offset, None if options.size is None else whole_number("size", options.size))
    origin = Origin.of(model, offset, description.size)
    donor = _donor(options, origin)
    backend = donor.backend if donor and options.backend is None else choose(options.backend)
    if donor and donor.runtime is not backend.runtime:
        raise InputError("weights_from is a session of another backend")
    soc = backend.kernel.soc()
    _check_runnable(description, options, soc)
    if description.custom_ops or options.operators:
        from . import operators  # few models have any

        operators.check_operators(description, options, backend.runtime)
    if not only_to_measure:
        if backend.name != "mock":  # which says so itself
            for lost in filter(None, map(lost_normalisation, description.inputs)):
                log_warning("%s", lost)
        allocator = chosen_allocator(options.allocator, backend)
        options = options._replace(allocator=allocator, external="io" if allocator is None else options.external)
    flags = options.init_flags(backend.runtime) | extra_flags
    options = options._replace(weights_from=None)  # a borrower holds the donor's context, and not its session

    extend = ffi.new("rknn_init_extend *") if donor or offset or options.size else ffi.NULL
    if donor:
        extend.ctx = donor.handle
    if isinstance(model, str):  # the runtime reads the file itself, so that Python never holds a copy
        data, size = ffi.new("char[]", os.fsencode(model)), 0
        if offset or options.size:
            extend.real_model_offset, extend.real_model_size = offset, description.size
    else:
        data, size = ffi.from_buffer(memoryview(model).cast("B")[offset : offset + description.size]), description.size

    def init(handle: Any) -> None:
        try:
            call(backend.runtime, "rknn_init", handle, data, size, flags, extend)
        except Error as error:
            # A context is left behind, with a driver handle. After a failed allocation, destroying it can crash.
            if handle[0] and error.code == traits_of(backend.runtime.version).refusal_code:
                backend.runtime.rknn_destroy(handle[0])
            if error.code not in _DISAGREEMENTS:
                raise
            raise _refusal(error, description, backend, soc) from None

    if options.operators or (description.dynamic and backend.name != "mock" and may_crash_on_dynamic(backend.runtime)):
        from .trial import try_loading

        try_loading(backend.runtime, origin, init)
    # The runtime keeps memory of its own for each sample of a batch, and for each shape.
    fds = FDS_OF_A_CONTEXT + 4 * (description.batch_size - 1 + sum(len(t.shapes) for t in description.inputs[:1]))
    context = Context.create(backend, init, needs=(donor,), fds=fds)
    platform = soc or next(iter(description.platforms), "")
    try:
        loaded = Loaded(context, description, options, platform, backend.kernel.iommu(), origin)
        if options.operators:
            with context.guard.lock:
                loaded = loaded._replace(operators=operators.Operators(options.operators, context))
        if options.external == "all" and not only_to_measure:
            with context.guard.lock:
                if check:
                    check(loaded)
                _place_weights(loaded)  # the runtime copies them from `data`, which must still be alive
    except BaseException:
        context.release()
        raise
    return loaded


def _donor(options: Options, origin: Origin) -> Context | None:
    if options.weights_from is None:
        if options.weightless:
            raise InputError("a weightless model needs weights_from")
        return None
    if not isinstance(options.weights_from, ModelOwner):
        raise InputError(f"weights_from must be a Session, not {options.weights_from!r}")
    donor = options.weights_from._share_model()  # noqa: SLF001
    try:
        if donor.description.dynamic or donor.description.batch_size > 1:
            raise UnsupportedError("a model with dynamic shapes or a batch cannot share its weights")
        if donor.options.external == "scratch":
            raise UnsupportedError(
                "borrowers get wrong numbers from a donor with external='scratch'. Use 'io' or 'all'"
            )
        if not options.weightless and not origin.same_model(donor.origin):
            raise InputError(
                "weights_from was loaded from another model, whose weights the runtime would use without a word. "
                "If this one was compiled from the same network with remove_weight=True, pass weightless=True"
            )
    except BaseException:
        donor.context.release()
        raise
    return donor.context


def _check_runnable(model: ModelDescription, options: Options, soc: str | None) -> None:
    if soc and is_known(soc) and model.platforms and family(soc) not in map(family, model.platforms):
        mismatch = f"the model was compiled for {', '.join(model.platforms)}, and this board is an {soc}"
        if model.format > 1:
            raise ModelError(f"{mismatch}. Compile it again with target_platform={soc!r}")
        log_warning("%s. Its toolkit often wrote the wrong name, so it is tried anyway", mismatch)
    if options.external == "all" and (model.dynamic or model.batch_size > 1):
        kind = "dynamic shapes" if model.dynamic else "a batch"
        raise UnsupportedError(
            f"the runtime crashes on external weights for a model with {kind}: use external='scratch'"
        )
    if (model.dynamic or model.batch_size > 1) and options.weights_from is not None:
        raise UnsupportedError("a model with dynamic shapes or a batch cannot borrow weights")
    for tensor in model.inputs + model.outputs:
        if not tensor.name.isascii():
            raise ModelError(
                f"the runtime aborts on a tensor name that is not ASCII. Rename {tensor.name!r} and recompile"
            )


def _refusal(error: Error, model: ModelDescription, backend: Backend, soc: str | None) -> ModelError:
    return ModelError(
        f"rknn_init returned {error.code} for a model that toolkit {model.toolkit_version} compiled for "
        f"{', '.join(model.platforms)}, on runtime {backend.runtime.version} ({backend.runtime.path}), "
        f"driver {backend.kernel.driver_version() or 'unknown'} and SoC {soc or 'unknown'}. Update librknnrt to the "
        "toolkit's version and the rknpu driver to 0.9.2 or later, or compile the model again for this SoC with a "
        "toolkit of the runtime's version. The runtime's own reason is on stderr: it may also be a lack of memory",
        call=error.call,
        code=error.code,
    )


def _place_weights(loaded: Loaded) -> None:
    context = loaded.context
    size = context.memory_sizes().total_weight_size
    buffer = loaded.borrow(size, "weights")
    if not keeps_cpu_writes(buffer):  # this context's own memory would keep it alive for ever
        buffer = borrow_region(default_source(context.backend), size, loaded.iommu)
    # Duplicates and borrowers use these weights too, so they last as long as the context, not the session.
    context.call("rknn_set_weight_mem", lasting_descriptor(context, buffer))
    mapping = mapping_of(buffer)
    if mapping.cached:  # the runtime copied them in with the CPU, and does not flush foreign memory
        mapping.sync(context.backend.kernel, FLUSH, buffer.offset, buffer.size)
