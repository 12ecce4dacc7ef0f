"""How much memory models will ask of an arena."""

from __future__ import annotations

from typing import Any

from .._base.checks import whole_number
from .._base.interrupts import uninterrupted
from .._errors import InputError
from .._formats.model_file import PathOrBytes
from .._handover.regions import region_size
from .loading import load
from .options import Options
from .planning import plan_model
from .slot import own_size


def arena_size(*models: PathOrBytes, external: str = "all", workers: int | None = None, **options: Any) -> int:
    """The bytes of an `Arena` that exactly holds a `Session` of each model, made with the same options.

    That is all their weights and I/O, and the largest scratch. With `workers`, it is a `Pool` of each instead, whose
    workers each have their own scratch. Each model is loaded for a moment, so ask on the machine that will run them.
    """
    if not models:
        raise InputError("arena_size takes at least one model")
    settings = Options.of({**options, "external": external})
    count = 1 if workers is None else whole_number("workers", workers, 1)
    persistent = overlay = 0
    for model in models:
        weights, scratch, tensors = _needs(model, settings)
        persistent += (weights if external == "all" else 0) + count * tensors
        if external != "io" and workers is None:
            overlay = max(overlay, scratch)
        elif external != "io":
            persistent += count * scratch
    return persistent + overlay


@uninterrupted
def _needs(model: PathOrBytes, options: Options) -> tuple[int, int, int]:
    loaded = load(model, options, only_to_measure=True)
    with loaded.context.guard.lock:
        sizes = loaded.context.memory_sizes()
        plans = plan_model(loaded)
    tensors = sum(region_size(own_size(shapes)) for shapes in plans.inputs + plans.outputs)
    return region_size(sizes.total_weight_size), region_size(sizes.total_internal_size), tensors
