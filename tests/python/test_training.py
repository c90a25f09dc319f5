"""Whole training steps as one Plan, against PyTorch."""

import numpy as np
import pytest
import torch

import plait
from op_table import assert_close

STEPS = 5
# Each step starts from the last one's errors.
TOLERANCE = 1e-5 * STEPS


def mlp(nn):
    return nn.Sequential(nn.Linear(20, 48), nn.ReLU(), nn.Linear(48, 10))


def convnet(nn):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, stride=2, groups=4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 10),
    )


@pytest.mark.parametrize("way", ["eager", "compiled", "model", "compiled model"])
@pytest.mark.parametrize(("make", "shape"), [(mlp, (16, 20)), (convnet, (4, 3, 10, 10))])
def test_sgd_with_momentum(make, shape, way, device):
    torch.manual_seed(0)
    theirs, ours = make(torch.nn), make(plait.nn)
    ours.load_state_dict(theirs.state_dict())
    net = plait.trace(ours, plait.zeros(shape)).train() if "model" in way else ours
    optimizer = torch.optim.SGD(theirs.parameters(), lr=0, momentum=0.9)
    rate = plait.variable(0.0)
    velocities = [plait.variable(plait.zeros(weight.shape)) for weight in net.parameters()]
    python_calls = []

    def step(x, labels):
        python_calls.append(None)
        net.zero_grad()
        loss = plait.cross_entropy(net(x), labels)
        loss.backward()
        with plait.no_grad():
            for weight, velocity in zip(net.parameters(), velocities, strict=True):
                velocity.assign(0.9 * velocity + weight.grad)
                weight -= rate * velocity
        return loss

    run = plait.compile(step) if "compiled" in way else step
    for count in range(1, STEPS + 1):
        x, labels = torch.randn(shape), torch.randint(10, shape[:1])
        optimizer.param_groups[0]["lr"] = 0.2 / count
        rate.assign(0.2 / count)
        optimizer.zero_grad()
        expected = torch.nn.functional.cross_entropy(theirs(x), labels)
        expected.backward()
        optimizer.step()
        assert_close(run(x, labels), expected, TOLERANCE, f"the loss of step {count}")

    assert len(python_calls) == (1 if "compiled" in way else STEPS)
    gradients = {name: weight.grad for name, weight in ours.named_parameters()}
    for name, weight in theirs.named_parameters():
        assert_close(gradients[name], weight.grad, TOLERANCE, f"the gradient of {name}")
    for name, value in theirs.state_dict().items():
        # A Model counts no batches: its batch norms have a fixed momentum.
        if not ("model" in way and name.endswith("num_batches_tracked")):
            assert_close(ours.state_dict()[name], value, TOLERANCE, name)
    assert_close(net.eval()(x), theirs.eval()(x), TOLERANCE, "the evaluation")


def test_a_model_in_evaluation_mode_has_gradients(device):
    torch.manual_seed(0)
    theirs, ours = convnet(torch.nn).eval(), convnet(plait.nn).eval()
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(2, 3, 10, 10, requires_grad=True)
    expected = torch.autograd.grad(theirs(x).square().sum(), [x, *theirs.parameters()])

    leaves = [plait.tensor(x, requires_grad=True), *ours.parameters()]
    loss = plait.square(plait.trace(ours, x)(leaves[0])).sum()
    # The backward pass recomputes, and must do so with the weights of the forward pass.
    for weight in ours.parameters():
        weight.assign(np.zeros(weight.shape))
    for actual, wanted in zip(plait.grad(loss, leaves), expected, strict=True):
        assert_close(actual, wanted, TOLERANCE)
