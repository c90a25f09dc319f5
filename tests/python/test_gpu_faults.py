"""What must not harm any GPU: an index that is out of range, and a damaged cache."""

import os
import subprocess
import sys

import numpy as np
import pytest

import plait

pytestmark = pytest.mark.emulated

ROWS = 8

# Each takes a table of [ROWS, ROWS] and ROWS indices.
LOOKUPS = {
    "take": lambda x, ids: plait.take(x, ids, 0),
    "gather": lambda x, ids: plait.gather(x, 1, ids[:, None]),
    "reduced": lambda x, ids: plait.take(x, ids, 1).sum(1),
    "embedding": lambda x, ids: plait.embedding(ids, x),
    "scatter_add": lambda x, ids: plait.scatter_add(x, ids[:, None], x, 0),
    "scatter": lambda x, ids: plait.scatter(x, 1, ids[:, None], 5.0),
    "cross_entropy": plait.cross_entropy,
}


@pytest.fixture(autouse=True)
def only_gpus(device):
    if device == "cpu":
        pytest.skip("it is for GPUs")


@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
def test_an_index_out_of_range_is_reported_and_harms_nothing(lookup):
    table = np.random.default_rng(0).standard_normal((ROWS, ROWS), "float32")
    ids = np.arange(ROWS)
    with plait.device_scope("cpu"):
        expected = lookup(plait.tensor(table), plait.tensor(ids)).numpy()
    x, function = plait.tensor(table), plait.compile(lookup)
    # Just outside, far enough to fault, and in range if cut to 32 bits.
    for bad in [ROWS, -ROWS - 1, 2**31 - 1, -(2**31), 2**32 + 1, -(2**63)]:
        with pytest.raises(plait.Error, match=f"index {bad} is out of range for size {ROWS}"):
            function(x, plait.tensor(np.where(ids == 5, bad, ids)))
        np.testing.assert_allclose(function(x, plait.tensor(ids)).numpy(), expected, 1e-5, 1e-5)
    np.testing.assert_array_equal(x.numpy(), table)


# A product that is worth timing, where that is quick, and a convolution for cuDNN to choose for.
CACHED = """
import plait

side = 16 if "emulated" in plait.get_device().features else 512
x, images = plait.ones((side, side)).clone(), plait.ones((8, 8, 3, 3)).clone()
function = plait.compile(lambda x, images: (x @ x / side, plait.conv2d(images, images) / 72))
for _ in range(3):
    for y in function(x, images):
        assert abs(y.numpy() - 1).max() < 1e-5
"""


def test_a_cache_that_is_damaged_or_cannot_be_written_costs_only_time(device, tmp_path):
    def run(folder):
        settings = {"PLAIT_DEVICE": device, "PLAIT_CACHE_DIR": str(folder)}
        subprocess.run([sys.executable, "-c", CACHED], env=os.environ | settings, check=True)

    run(tmp_path)
    entries = [*tmp_path.rglob("*.kernel")]
    if not entries:
        pytest.skip("nothing is cached for this device")
    for damage in (lambda data: data[:-1], lambda data: data[:-1] + bytes([data[-1] ^ 1])):
        damaged = {path: damage(path.read_bytes()) for path in entries}
        for path, data in damaged.items():
            path.write_bytes(data)
        run(tmp_path)
        assert any(path.read_bytes() != data for path, data in damaged.items())
    # No folder can be made within a file.
    run(entries[0])
