"""The scale and zero point that the toolkit makes of an entry in a model's table of calibrated ranges."""

import math
from typing import Any, Optional, Union

_BITS = {"int8": 8, "int16": 16}
_ASYMMETRIC = ("asym", "asymmetric_quantized")  # The second is how toolkits up to 1.6 spell it.


def scale_and_zero_point(dtype: Optional[str], entry: Any) -> Union[tuple[float, int], tuple[None, None]]:
    """As stated for a model that came quantised, else from the calibrated range."""
    if dtype not in _BITS:
        return None, None
    scales, zero_points, lows, highs = (list(entry.get(key) or ()) for key in ("scale", "zero_point", "min", "max"))
    if len(scales) == 1 and len(zero_points) == 1:
        shift = 128 if entry.get("dtype") == "uint8" and dtype == "int8" else 0
        return float(scales[0]), int(zero_points[0]) - shift
    if len(lows) != 1 or len(highs) != 1:
        return None, None
    low, high = min(lows[0], 0), max(highs[0], 0)
    if low == high:  # Calibration saw only zeros.
        low, high = -1, 1
    if not high - low < math.inf:
        return None, None
    bits = _BITS[dtype]
    if entry.get("qtype") in _ASYMMETRIC:
        scale = (high - low) / (2**bits - 1)
        return scale, round(-(2 ** (bits - 1)) - low / scale)
    if (dtype, entry.get("qtype")) == ("int16", "dfp"):
        fraction_bits = bits - 1 - math.frexp(max(high, -low))[1]
        if fraction_bits > 0:
            return 1 / (2.0**fraction_bits - 1), 0  # Not quite a power of two, as the runtime reports it.
    return None, None
