"""How much memory models will ask of an arena, and of which kind."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from .._backend import Backend
from .._base.checks import whole_number
from .._base.interrupts import uninterrupted
from .._errors import AllocationError, InputError
from .._formats.model_file import PathOrBytes
from .._handover.caches import Caches
from .._handover.regions import region_size
from .._runtime.traits import Traits
from ..memory._allocator import Allocator
from ..memory._arenas import Arena
from ..memory._buffer import mapping_of
from ..memory._heaps import default_source, heap_for_npu
from ..memory._runtime_memory import RuntimeMemory
from ..memory._split_arena import SplitArena
from .loading import load
from .options import Options
from .planning import plan_model
from .slot import own_size


class _Needs(NamedTuple):
    """The bytes that sessions will ask of their allocator, and who will use them."""

    weights: int
    scratch: int
    tensors: int
    backend: Backend
    traits: Traits

    @property
    def total(self) -> int:
        return self.weights + self.scratch + self.tensors


def arena_size(*models: PathOrBytes, external: str = "all", workers: int | None = None, **options: Any) -> int:
    """The bytes of an `Arena` that exactly holds a `Session` of each model, made with the same options.

    That is all their weights and I/O, and the largest scratch. With `workers`, it is a `Pool` of each instead, whose
    workers each have their own scratch. Each model is loaded for a moment, so ask on the machine that will run them.
    """
    return _needs_of_all("arena_size", models, external, workers, options).total


def arena_for(*models: PathOrBytes, external: str = "all", workers: int | None = None, **options: Any) -> Arena:
    """An `Arena` that exactly holds these models, in memory that suits this kernel and runtime.

    The arguments are `arena_size`'s. Where parts of cached memory cannot be synced, weights and scratch lie in an
    uncached arena, and sessions get their inputs and outputs from a cached source that comes with it.
    """
    needs = _needs_of_all("arena_for", models, external, workers, options)
    backend = needs.backend
    try:
        cached = default_source(backend)
    except AllocationError:
        return Arena(RuntimeMemory(backend=backend), needs.total)
    if _suits_everything(cached, needs):
        return Arena(cached, needs.total)
    size = needs.weights + needs.scratch
    if not needs.scratch:
        return SplitArena(cached, size, default_source(backend))
    with contextlib.suppress(AllocationError):
        return SplitArena(heap_for_npu(backend, cached=False), size, cached)
    return SplitArena(RuntimeMemory(backend=backend), size, cached)


def _suits_everything(source: Allocator, needs: _Needs) -> bool:
    caches = Caches(needs.backend.kernel, needs.traits)
    with source.allocate(1) as sample:
        mapping = mapping_of(sample)
        return caches.runtime_syncs_scratch(mapping) if needs.scratch else mapping.syncs_ranges(caches.kernel)


def _needs_of_all(
    function: str, models: tuple[PathOrBytes, ...], external: str, workers: int | None, options: dict[str, Any]
) -> _Needs:
    if not models:
        raise InputError(f"{function} takes at least one model")
    settings = Options.of({**options, "external": external})
    count = 1 if workers is None else whole_number("workers", workers, 1)
    each = [_needs(model, settings) for model in models]
    scratches = [0 if external == "io" else needs.scratch for needs in each]
    return each[0]._replace(
        weights=sum(needs.weights for needs in each) if external == "all" else 0,
        scratch=max(scratches) if workers is None else count * sum(scratches),
        tensors=count * sum(needs.tensors for needs in each),
    )


@uninterrupted
def _needs(model: PathOrBytes, options: Options) -> _Needs:
    loaded = load(model, options, only_to_measure=True)
    with loaded.context.guard.lock:
        sizes, traits = loaded.context.memory_sizes(), loaded.context.traits
        plans = plan_model(loaded)
    tensors = sum(region_size(own_size(shapes)) for shapes in plans.inputs + plans.outputs)
    weights, scratch = region_size(sizes.total_weight_size), region_size(sizes.total_internal_size)
    return _Needs(weights, scratch, tensors, loaded.context.backend, traits)
