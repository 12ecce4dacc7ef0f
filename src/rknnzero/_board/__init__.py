"""The real backend: librknnrt and the Linux kernel."""

from .._base.exports import lazy_exports

__getattr__, _ = lazy_exports(globals(), {"facts": ["BoardFacts", "Clock", "board_facts"]})  # for old pickles
