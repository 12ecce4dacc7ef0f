"""NumPy's types for annotations, without the time that importing `numpy.typing` takes."""

from typing import TYPE_CHECKING, Any

import numpy as np

__all__ = ["Array", "ArrayLike", "DTypeLike"]

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    Array = NDArray[Any]
else:
    Array, ArrayLike, DTypeLike = np.ndarray, Any, Any
