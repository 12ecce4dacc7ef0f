"""Several contexts of one model, on threads of their own."""

from .._base.exports import lazy_exports

__getattr__, _ = lazy_exports(globals(), {"pool": ["Pool"]})  # for old pickles
