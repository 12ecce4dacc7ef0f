"""Which of a dynamic model's shapes the runtime is set to."""

from __future__ import annotations

from collections.abc import Sequence

from .._runtime.context import Context
from .._tensors.plans import Plan
from .planning import set_shapes


class ShapeSwitch:
    def __init__(self, context: Context, inputs: Sequence[Sequence[Plan]]) -> None:
        self._context = context
        self._inputs = inputs
        self._fused: set[int] = set()
        self.current: int | None = None  # None while it is not known

    def select(self, index: int) -> None:
        self.current = None
        plans = [shapes[index] for shapes in self._inputs]
        dims = [plan.attr.dims for plan in plans]
        if index in self._fused and self._context.traits.swaps_fused_shapes:
            dims = [(d[0], d[3], d[1], d[2]) if plan.is_fused else d for plan, d in zip(plans, dims)]
        set_shapes(self._context, [plan.attr for plan in plans], dims)
        self.current = index

    def note_input_bound(self, plan: Plan) -> None:
        if plan.is_fused and self.current is not None:
            self._fused.add(self.current)
