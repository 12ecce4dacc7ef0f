"""The two kinds of arena memory, after TensorFlow Lite Micro's buffer allocator interfaces."""

import abc

from ._allocator import DEFAULT_ALIGNMENT, Allocator
from ._buffer import Buffer


class PersistentAllocator(Allocator):
    """Memory for what lasts as long as a model: freeing a buffer returns no space."""

    @abc.abstractmethod
    def allocate_persistent(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        """A buffer below the previous one."""

    @property
    @abc.abstractmethod
    def persistent_used_bytes(self) -> int:
        """The space that persistent buffers have taken, with padding."""

    def allocate(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        return self.allocate_persistent(size, alignment)


class NonPersistentAllocator(Allocator):
    """Memory that is used again and again: one region that can change size, and temporaries after it.

    The region is known both as the resizable buffer, which has one owner, and as the overlay, which users share.
    """

    @abc.abstractmethod
    def allocate_temp(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        """A buffer after the previous temporary. Its space returns at `reset_temps`."""

    @abc.abstractmethod
    def deallocate_temp(self, buffer: Buffer) -> None:
        """Close a buffer that `allocate_temp` returned."""

    @property
    @abc.abstractmethod
    def all_temps_deallocated(self) -> bool:
        """Whether every temporary is gone, with its views and slices."""

    @abc.abstractmethod
    def reset_temps(self) -> None:
        """Take back the space of all temporaries, which must be deallocated."""

    @abc.abstractmethod
    def allocate_resizable(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        """The one resizable buffer. Temporaries must be reset."""

    @abc.abstractmethod
    def resize(self, buffer: Buffer, size: int, alignment: int = 1) -> Buffer:
        """Change the resizable buffer's size in place, and return it. It never moves, and keeps its contents."""

    @abc.abstractmethod
    def deallocate_resizable(self, buffer: Buffer) -> None:
        """Close the resizable buffer. Temporaries must be reset."""

    @abc.abstractmethod
    def reserve_overlay(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> None:
        """Set the overlay's size. If the resizable buffer is out, this resizes it."""

    @property
    @abc.abstractmethod
    def overlay(self) -> Buffer:
        """A buffer over the overlay as it is now."""

    @property
    @abc.abstractmethod
    def non_persistent_used_bytes(self) -> int:
        """The space that the overlay and the temporaries take, with padding."""

    @abc.abstractmethod
    def available(self, alignment: int = DEFAULT_ALIGNMENT) -> int:
        """The free bytes between the first and the last free address with this alignment."""

    def allocate(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        return self.allocate_temp(size, alignment)
