"""Labels, rows and lengths are checked wherever they are computed, and on every device."""

import numpy as np
import pytest

import plait
from plait import nn

pytestmark = pytest.mark.emulated

# Each is a layer, and a loss of it and of two indices, which may go up to 2.
LOSSES = {
    "cross_entropy": (lambda: nn.Linear(3, 3), lambda f, x, i: plait.cross_entropy(f(x), i)),
    "nll_loss": (lambda: nn.Linear(3, 3), lambda f, x, i: plait.nll_loss(f(x), i)),
    "one_hot": (lambda: nn.Linear(3, 3), lambda f, x, i: (f(x) * plait.one_hot(i, 3)).sum()),
    "embedding": (lambda: nn.Embedding(3, 2), lambda f, x, i: f(i).sum()),
    "lengths": (
        lambda: nn.RNN(3, 2),
        lambda f, x, i: f(plait.stack([x, x]), lengths=i)[0].sum(),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_compiled_step_refuses_an_index_that_it_computes(name, device):
    make, loss = LOSSES[name]
    layer, x = make(), plait.ones((2, 3))
    optimizer = plait.optim.SGD(layer.parameters(), lr=0.1)

    # It returns nothing, so only what the gradient needs is computed.
    @plait.compile
    def step(indices):
        optimizer.zero_grad()
        loss(layer, x, indices[1:]).backward()
        optimizer.step()

    step(plait.tensor([-1, 0, 2]))
    before = [p.tolist() for p in layer.parameters()]
    for bad in [-1, 3]:
        with pytest.raises(plait.Error, match=f"index {bad} is out of range for size 3"):
            step(plait.tensor([0, 1, bad]))
            plait.get_device().synchronize()
    if device == "cpu":
        assert [p.tolist() for p in layer.parameters()] == before


@pytest.mark.parametrize("way", ["eager", "model"])
@pytest.mark.parametrize("name", LOSSES)
def test_a_negative_index_does_not_count_from_the_end(name, way, device):
    make, loss = LOSSES[name]
    layer, x = make(), plait.ones((2, 3))

    def function(indices):
        return loss(layer, x, indices)

    if way == "model":
        function = plait.trace(function, plait.tensor([0, 1]))
    with pytest.raises(plait.Error, match="-1"):
        function(plait.tensor([0, -1])).item()


def test_a_step_that_fails_leaves_no_gradient_behind():
    with plait.device_scope("cpu"):
        logits = plait.zeros((1, 2), requires_grad=True)
        step = plait.compile(lambda labels: plait.cross_entropy(logits, labels[1:]).backward())
        with pytest.raises(plait.Error, match="out of range"):
            step(plait.tensor([0, -1]))
        step(plait.tensor([0, 1]))
    assert logits.grad.tolist() == [[0.5, -0.5]]


def test_what_is_no_probability_gives_no_finite_gradient(device):
    x = plait.parameter([0.25, 1.0])
    plait.compile(lambda y: plait.binary_cross_entropy(x * 2, y).backward())(plait.ones(2))
    np.testing.assert_allclose(x.grad, [-2, np.nan])
