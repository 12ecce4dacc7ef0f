"""An arena for what the NPU works in, with the tensors that the CPU reads kept elsewhere."""

from .._base.guard import guarded
from ._allocator import Allocator, TensorsApart
from ._arenas import Arena


class SplitArena(Arena, TensorsApart):
    """Sessions keep weights and scratch in it, and take their tensors from `tensor_source`, which it owns."""

    def __init__(self, upstream: Allocator, size: int, tensor_source: Allocator) -> None:
        super().__init__(upstream, size)
        self._tensor_source = tensor_source

    @guarded
    def _source_of_tensors(self) -> Allocator:
        self._check_open()
        return self._tensor_source

    def memory_map(self) -> str:
        return f"{super().memory_map()}\n{self._tensor_source.memory_map()}"

    def close(self) -> None:
        self._tensor_source.close()  # first, since it refuses while a session is open
        super().close()
