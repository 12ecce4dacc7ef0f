"""A loaded model, from its file to its runs."""

from .._base.exports import lazy_exports

__getattr__, _ = lazy_exports(globals(), {"session": ["MemoryUsage", "Session"]})  # for old pickles
