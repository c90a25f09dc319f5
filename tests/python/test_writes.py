"""A write takes effect as in PyTorch, or is an error. None is lost."""

import numpy as np
import pytest
import torch

import plait
from plait import nn


@pytest.mark.parametrize(
    "statement",
    [
        "x[0][1] = 5",
        "x[0][1] += 5",
        "x[:1][0, 1] = 5",
        "x.T[0] = 5",
        "x.reshape(-1)[0] = 5",
        "x.detach()[0] = 5",
        "x.flatten()[::2] *= 2",
    ],
)
@pytest.mark.parametrize("make", [plait.tensor, plait.variable])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_write_through_a_temporary_is_refused(statement, make, compiled):
    def write(x):
        exec(statement, {"x": x})

    x = make(np.ones((2, 2), "float32"))
    with pytest.raises(plait.Error, match="would be lost"):
        (plait.compile(write) if compiled else write)(x)
    assert x.tolist() == [[1, 1], [1, 1]]


def test_an_item_of_a_part_of_a_variable_cannot_be_assigned():
    bias = plait.variable(plait.zeros(4))
    gate = bias[1:3]
    with pytest.raises(plait.Error, match="would be lost"):
        gate[:] = 1
    own, picked = gate.clone(), bias[[0, 1]]
    own[0] = picked[1] = 1
    assert (bias.tolist(), own.tolist(), picked.tolist()) == ([0] * 4, [1, 0], [0, 1])


def test_a_tensor_that_something_holds_can_be_written():
    x, held, layer = plait.zeros((2, 2)), [plait.zeros(2)], nn.Linear(1, 2)
    x[0] += 1
    held[0][1] = 2
    layer.parameters()[1][:] = 3
    layer.bias[0] = 4
    assert (x.tolist(), held[0].tolist(), layer.bias.tolist()) == ([[1, 1], [0, 0]], [0, 2], [4, 3])


@pytest.mark.parametrize(
    "statements",
    [
        "w.grad[0] = 0",
        "w.grad[1:] *= 3",
        "w.grad *= 3",
        "g = w.grad; g *= 3; g += 1",
        "g = w.grad; g[0] = 7; g[1] = 8",
        "for g in [p.grad for p in [w]]: g /= 4",
        "old = w.grad; w.grad = None; (w * 5).sum().backward(); old += w.grad",
    ],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_write_to_a_gradient_takes_effect(statements, compiled, device):
    def step(w):
        w.grad = None
        (w * w).sum().backward()
        exec(statements, {"w": w})

    ours, theirs = plait.parameter([1.0, 2.0]), torch.tensor([1.0, 2.0], requires_grad=True)
    (plait.compile(step) if compiled else step)(ours)
    step(theirs)
    assert ours.grad.tolist() == theirs.grad.tolist()


@pytest.mark.parametrize(
    "statement",
    ["for v in net.state_dict().values(): v *= 0.9", "s = net.state_dict(); s['bias'][0] = 1"],
)
def test_a_state_dict_is_a_snapshot_that_cannot_be_written(statement):
    net = nn.Linear(2, 2)
    state, bias = net.state_dict(), net.bias.tolist()
    with pytest.raises(plait.Error, match='"bias" belongs to a state_dict'):
        exec(statement, {"net": net})
    net.bias += 1
    assert state["bias"].tolist() == bias
    state["bias"] = state["bias"] * 0
    net.load_state_dict(state)
    assert net.bias.tolist() == [0, 0]


def test_a_compiled_function_updates_its_arguments_as_it_does_uncompiled(device):
    def function(x, y, z):
        x += y
        y[0] = 0
        z = z + 1
        return x * z

    ours, theirs = [[make([1.0, 2.0]) for _ in range(3)] for make in (plait.tensor, torch.tensor)]
    compiled = plait.compile(function)
    for _ in range(3):
        assert compiled(*ours).tolist() == function(*theirs).tolist()
        assert [x.tolist() for x in ours] == [x.tolist() for x in theirs]


def test_an_optimisers_state_dict_cannot_be_written():
    state = plait.optim.SGD([plait.parameter(1.0)], lr=1).state_dict()
    with pytest.raises(plait.Error, match='"lr" belongs to a state_dict'):
        state["lr"] *= 0.1
