"""Memory stays flat over 10,000 training steps, in each way that there is to train."""

import pytest

import memory
from processes import SANITIZED

STEPS = 10_000
# Op by op, the steps take too long for `make test`.
SLOW = "eager", "model"


@pytest.mark.skipif(
    SANITIZED,
    reason="AddressSanitizer takes the place of glibc's allocator, and holds on to freed blocks",
)
@pytest.mark.parametrize(
    "way", [pytest.param(way, marks=[pytest.mark.zoo] * (way in SLOW)) for way in memory.WAYS]
)
def test_memory_stays_flat(way):
    (resident, heap), _, (last_resident, last_heap) = memory.measure_apart(way, STEPS)
    # A block of glibc's has at least 32 bytes, so one that is lost in each step is twice this.
    assert last_heap - heap < 16 * 0.9 * STEPS
    assert last_resident - resident < 2 * 2**20
