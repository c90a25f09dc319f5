"""Bounds outside a dtype's range, and labels that a compiled step checks on the host alone."""

import numpy as np
import pytest

import plait
from plait import nn


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32"])
def test_a_bound_of_clip_does_not_wrap_around(dtype, device):
    limits = np.iinfo(dtype)
    values = [limits.min, 1, 100, limits.max]
    x = plait.tensor(np.array(values, dtype))
    assert plait.clip(x, limits.min - 5, limits.max + 45).tolist() == values
    assert plait.clip(x, 2, limits.max + 1).tolist() == [2, 2, 100, limits.max]


def training_step(labels_of):
    """It returns nothing, so only what the gradient needs is computed."""
    layer = nn.Linear(3, 200)
    optimizer = plait.optim.SGD(layer.parameters(), lr=0.1)

    @plait.compile
    def step(x, labels):
        optimizer.zero_grad()
        plait.cross_entropy(layer(x), labels_of(labels)).backward()
        optimizer.step()

    return step


def test_labels_that_are_an_argument_are_checked_once_on_the_cpu():
    x, labels = plait.ones((2, 3)), plait.tensor([0, 199])
    given, computed = training_step(lambda y: y), training_step(plait.abs)

    def checks(step):
        return sum("take_along_axis" in each.name for each in step.explain(x, labels).launches)

    assert (checks(given), checks(computed)) == (0, 1)
    given(x, labels)
    for bad in [-1, 200]:
        with pytest.raises(plait.Error, match=f"the label {bad} is out of range"):
            given(x, plait.tensor([0, bad]))


def test_a_label_that_a_cast_wraps_around_is_still_refused():
    step = training_step(lambda y: y.astype("int8"))
    with pytest.raises(plait.Error, match="index -57 is out of range"):
        step(plait.ones((2, 3)), plait.tensor([0, 199]))
