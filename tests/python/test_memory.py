"""Memory stays flat in inference, and over 10,000 steps in each way that there is to train."""

import numpy as np
import pytest

import memory
import plait
from plait import nn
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


@pytest.fixture
def recurrence(tmp_path):
    with plait.device_scope("cpu"):
        net = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        plait.trace(net, plait.ones((1, 4))).save(tmp_path / "net.onnx")
        yield net, plait.load(tmp_path / "net.onnx")


@pytest.mark.parametrize("way", ["alone", "compiled", "within a module"])
def test_inference_keeps_no_tape(way, recurrence):
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = model, nn.Identity()

        def forward(self, x):
            return self.second(self.first(x))

    _, model = recurrence
    function = {"alone": lambda: model, "compiled": lambda: plait.compile(model)}.get(way, Pair)()
    repr(function), model.summary(), model.state_dict(), hasattr(model, "nothing")
    state = total = plait.ones((1, 4))
    for _ in range(20):
        state = state - 0.1 * function(state)
        total = total + state
    assert not state.requires_grad and not total.requires_grad
    with pytest.raises(plait.Error, match=r"until train\(\) or parameters\(\) is called"):
        state.sum().backward()


@pytest.mark.parametrize("reason", ["first calls", "parameters", "training", "the input"])
def test_a_loaded_model_keeps_a_tape_once_that_can_be_used(reason, recurrence):
    net, model = recurrence
    x = plait.ones((1, 4), requires_grad=reason == "the input")
    for _ in range(0 if reason == "first calls" else 20):
        model(x.detach())
    if reason == "parameters":
        model.parameters()
    model.train(reason == "training")
    for module in net, model:
        module(module(x)).sum().backward()
    for ours, theirs in zip(model.parameters(), net.parameters(), strict=True):
        np.testing.assert_allclose(ours.grad, theirs.grad, atol=1e-6)


def test_a_loaded_model_keeps_its_tapes_after_one_has_been_used(recurrence):
    for module in recurrence:
        for _ in range(20):
            module(plait.ones((1, 4))).sum().backward()
    for theirs, ours in zip(*(module.parameters() for module in recurrence), strict=True):
        np.testing.assert_allclose(ours.grad, theirs.grad, atol=1e-4)
