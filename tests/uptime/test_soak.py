"""The short soak. scripts/soak runs the long one, which also measures memory."""

import pytest

from uptime import soak
from uptime.census import linux_only


@linux_only
@pytest.mark.parametrize(("work", "steps"), [(soak.frames, 3), (soak.loads, 12), (soak.threaded_loads, 6)])
def test_counts_stay_flat(backend, work, steps):
    first, *later = soak.measure(work, backend, steps, warm_up=4 if work is soak.loads else 2)
    assert later == [first] * 10


@linux_only
def test_counts_stay_flat_over_reconnections(backend):
    pytest.importorskip("av")
    pytest.importorskip("cv2")
    first, *later = soak.measure(soak.reconnections, backend, 10, warm_up=2)
    assert later == [first] * 10
