"""Matrix products on the NPU."""

from .._base.exports import lazy_exports

__getattr__, _ = lazy_exports(globals(), {"matmul": ["Matmul"]})  # for old pickles
