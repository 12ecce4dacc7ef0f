"""What a family of heads is given, and what it gives back."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ... import Quantization

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]


class Cells(Protocol):
    """What a family uses of a `Tensor`."""

    def cells_above(self, threshold: float, channels: slice | None = None, *, axis: int = 1) -> NDArray[Any]: ...
    def cells(self, positions: NDArray[Any], *, axis: int = 1) -> NDArray[Any]: ...


class Output(NamedTuple):
    """What is known of an output before a run."""

    position: int
    name: str
    shape: tuple[int, ...]  # of one sample, without the batch axis
    quantization: Quantization | None
    bits: int

    @property
    def step(self) -> float:
        """Between two values that it can hold. Floats count as having none."""
        return self.quantization.scale if self.quantization else 0.0

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value that it can hold."""
        if not self.quantization:
            return -np.inf, np.inf
        (scale, zero_point), half = self.quantization, 2 ** (self.bits - 1)
        return (-half - zero_point) * scale, (half - 1 - zero_point) * scale

    @property
    def table(self) -> tuple[int, ...]:
        """The shape of a 3-D output. Runtimes up to 1.5 report one with a fourth axis of length 1."""
        return self.shape[:2] if self.shape[2:] == (1,) else self.shape


class Model(NamedTuple):
    """A model at one input size, and what the user or its metadata say of it."""

    width: int
    height: int
    outputs: Sequence[Output]
    confidence: float
    anchors: Floats | None = None
    logits: bool | None = None
    metadata: dict[str, Any] | None = None


class Candidates(NamedTuple):
    """The boxes that passed the threshold, in the input's pixels."""

    xyxy: Floats
    confidence: Floats
    class_id: Indices
    cell: Indices  # counted through all scales, from the finest


NOTHING = Candidates(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.intp), np.empty(0, np.intp))


class MismatchError(Exception):
    """The outputs are not this family's. The message says what those look like."""


class Family(abc.ABC):
    """Reads the outputs of one model. Its constructor raises `MismatchError` if they are another family's."""

    classes: int
    suppresses = True  # whether boxes that overlap need suppression
    unmistakable = False  # whether no other family has such outputs, so that the kind need not be given

    @abc.abstractmethod
    def __init__(self, model: Model) -> None: ...

    @abc.abstractmethod
    def candidates(self, outputs: Sequence[Cells]) -> Candidates: ...

    def keypoints(self, outputs: Sequence[Cells], cells: Indices) -> Floats | None:
        """(n, k, 3) for these of the candidates' cells: x and y in the input's pixels, and a confidence."""
        return None

    def mask_parts(self, outputs: Sequence[Cells], cells: Indices) -> tuple[Floats, Output] | None:
        """The coefficients of these cells, and the output with the prototypes that they weigh."""
        return None


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def corners(centres: Floats, sizes: Floats) -> Floats:
    half = sizes * np.float32(0.5)
    return np.concatenate((centres - half, centres + half), 1)


def grown(exponents: Floats) -> Floats:
    """`exp` that cannot overflow. A box so large is clipped to the picture anyway."""
    factors: Floats = np.exp(np.minimum(exponents, 20))
    return factors
