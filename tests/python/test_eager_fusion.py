"""Eager functions of several ops, and their gradients, take as few launches as compiled ones."""

import numpy as np
import pytest

import plait
from processes import run_python

COUNT_LAUNCHES = """
import sys
import plait

plait.set_device("cpu")
a, b = (plait.tensor([[0.5, -2.0, 1.5] * 40] * 3).requires_grad_() for _ in range(2))
labels, dy = plait.tensor([[1, 2, 3] * 40] * 3, "uint8"), plait.tensor([[1.0] * 120] * 3)
for source in sys.argv[1:]:
    print("source", file=sys.stderr, flush=True)
    eval(source, vars(plait) | globals())
"""

LAUNCHES = {
    "elu(a)": 1,
    "grad([mish(a)], [a], [dy])": 2,
    "grad([tanh(a)], [a], [dy])": 2,
    "grad([atan2(a, b)], [a, b], [dy])": 3,
    "var(a, 1)": 1,
    "huber_loss(a, b, reduction='none')": 1,
    "sum(labels, 1)": 1,
    "labels << labels": 1,
}


def test_launches():
    log = run_python(COUNT_LAUNCHES, *LAUNCHES, PLAIT_DEBUG=1).stderr
    counts = [part.count("\nlaunch ") for part in log.split("source\n")[1:]]
    assert dict(zip(LAUNCHES, counts, strict=True)) == LAUNCHES


def test_each_number_has_its_own_plan(device):
    x = np.linspace(-1, 1, 100, dtype=np.float32)
    for slope in 0.5, 0.25, 0.5:
        leaf = plait.parameter(plait.tensor(x))
        y = plait.leaky_relu(leaf, slope)
        np.testing.assert_array_equal(y.numpy(), np.where(x > 0, x, x * slope))
        np.testing.assert_array_equal(plait.grad(y.sum(), [leaf])[0], np.where(x > 0, 1, slope))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dropout_passes_gradients_where_it_passed_values(dtype, device):
    plait.seed(0)
    x = plait.parameter(plait.ones((300,), dtype=dtype))
    y = plait.dropout(x, 0.5)
    assert set(y.tolist()) == {0, 2}
    assert plait.grad(y.sum(), [x])[0].tolist() == y.tolist()
