"""What was found in one picture."""

import dataclasses
import importlib
from collections.abc import Iterator
from typing import Any, Optional

import numpy as np
from numpy.typing import NDArray

from .. import InputError, UnsupportedError


@dataclasses.dataclass(eq=False, repr=False)
class Detections:
    """Parallel arrays with a row for each box, best first. The names are supervision's.

    `xyxy` is (n, 4). `mask` is (n, height, width) of bool. `keypoints` is (n, k, 3): x, y and confidence.
    `tracker_id` is for a tracker to fill, and `data` holds more arrays by name.
    """

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    class_id: NDArray[np.intp]
    mask: Optional[NDArray[np.bool_]] = None
    keypoints: Optional[NDArray[np.float32]] = None
    tracker_id: Optional[NDArray[np.intp]] = None
    data: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)

    @property
    def class_name(self) -> Optional[NDArray[np.str_]]:
        """Each box's label, or None if the model has no labels."""
        return self.data.get("class_name")

    def to_supervision(self) -> Any:
        """A copy as `supervision.Detections`, for its annotators, zones and trackers. Any keypoints are in `data`."""
        try:
            supervision = importlib.import_module("supervision")
        except ImportError as error:
            raise UnsupportedError(f"this needs supervision ({error}). Run: pip install supervision") from error
        copy = self[:]
        data = copy.data if copy.keypoints is None else {**copy.data, "keypoints": copy.keypoints}
        return supervision.Detections(copy.xyxy, copy.mask, copy.confidence, copy.class_id, copy.tracker_id, data)

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: Any) -> "Detections":
        """A copy of some rows: by number, slice, list of numbers or array of bools."""
        if index is None or isinstance(index, (bool, np.bool_)):  # NumPy would give all rows or none
            raise InputError(f"{index} picks no rows. Without labels, class_name is None: compare class_id instead")
        rows = np.arange(len(self))[index].reshape(-1)
        arrays: Any = {name: None if array is None else array[rows] for name, array in self._arrays().items()}
        return Detections(**arrays, data={name: np.asarray(array)[rows] for name, array in self.data.items()})

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row] for row in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Detections):
            return NotImplemented
        ours, theirs = {**self._arrays(), **self.data}, {**other._arrays(), **other.data}
        return ours.keys() == theirs.keys() and all(_same(ours[name], theirs[name]) for name in ours)

    def __post_init__(self) -> None:
        if np.shape(self.xyxy)[1:] != (4,) or not len(self.xyxy) == len(self.confidence) == len(self.class_id):
            raise InputError("xyxy must have the shape (n, 4), and confidence and class_id the shape (n,)")

    def __repr__(self) -> str:
        names = self.class_id if self.class_name is None else self.class_name
        boxes = [
            f"{name} {confidence:.2f} at ({', '.join(f'{value:.0f}' for value in box)})"
            for name, confidence, box in zip(names[:3], self.confidence, self.xyxy)
        ]
        more = [f"and {len(self) - 3} more"] * (len(self) > 3)
        return f"<Detections: {', '.join(boxes + more) or 'none'}>"

    def _arrays(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.name != "data"}


def _same(ours: Any, theirs: Any) -> bool:
    """A keypoint whose confidence was lost has NaN for it."""
    are_floats = np.asarray(ours).dtype.kind == np.asarray(theirs).dtype.kind == "f"
    return np.array_equal(ours, theirs, equal_nan=are_floats)
