"""Outputs that are maps over the input, at several strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .family import NOTHING, Cells, Floats, Indices, MismatchError, Model, Output, joined

_STRIDES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Scale(NamedTuple):
    stride: int
    first: int  # the number of its first cell
    rows: int
    columns: int
    maps: list[Output]  # in the model's order


class Grids:
    """Maps grouped by their grid, the finest first, with all the cells numbered in that order."""

    def __init__(self, model: Model, maps: Sequence[Output], expected: str) -> None:
        groups: dict[tuple[int, ...], list[Output]] = {}
        for output in maps:
            if len(output.shape) != 3:
                raise MismatchError(expected)
            groups.setdefault(output.shape[1:], []).append(output)
        if len({tuple(output.shape[0] for output in group) for group in groups.values()}) != 1:
            raise MismatchError(expected)
        self.scales: list[Scale] = []
        self.count = 0
        for (rows, columns), group in sorted(groups.items(), reverse=True):
            if not (stride := stride_of(model, rows, columns)):
                raise MismatchError(expected)
            self.scales.append(Scale(stride, self.count, rows, columns, group))
            self.count += rows * columns
        self.channels = [output.shape[0] for output in self.scales[0].maps]
        self._places = np.concatenate([_places(scale) for scale in self.scales])

    def places(self, cells: Indices) -> tuple[Floats, Floats]:
        """Each cell's column and row (n, 2), and its stride (n, 1)."""
        found = self._places.take(cells, 0)
        return found[:, :2], found[:, 2:]

    def nth_maps(self, which: int) -> list[Output]:
        return [scale.maps[which] for scale in self.scales]

    def passing(self, outputs: Sequence[Cells], threshold: float, channels: slice) -> tuple[Indices, Floats]:
        """The cells of the first maps with one of these channels over the threshold, and all their channels."""
        cells, values = [], []
        for scale in self.scales:
            output = outputs[scale.maps[0].position]
            if len(positions := output.cells_above(threshold, channels)):
                cells.append(positions + scale.first)
                values.append(output.cells(positions))
        return (joined(cells), joined(values)) if cells else (NOTHING.cell, NOTHING.xyxy)

    def gather(self, outputs: Sequence[Cells], which: int, cells: Indices) -> Floats:
        """The channels of each scale's map number `which`, at cells of any scales."""
        values = np.empty((len(cells), self.channels[which]), np.float32)
        for scale in self.scales:
            own = (cells >= scale.first) & (cells < scale.first + scale.rows * scale.columns)
            values[own] = outputs[scale.maps[which].position].cells(cells[own] - scale.first)
        return values


def stride_of(model: Model, rows: int, columns: int) -> int | None:
    """Where a side is no multiple of the stride, the network's layers may round either way."""
    fitting = [s for s in _STRIDES if abs(rows * s - model.height) < s and abs(columns * s - model.width) < s]
    return min(fitting, key=lambda s: abs(rows * s - model.height) + abs(columns * s - model.width), default=None)


def _places(scale: Scale) -> Floats:
    rows, columns = np.divmod(np.arange(scale.rows * scale.columns), scale.columns)
    return np.stack((columns, rows, np.full_like(rows, scale.stride)), 1).astype(np.float32)
