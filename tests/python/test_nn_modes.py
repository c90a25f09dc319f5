"""A traced Model in both modes, against the same module in PyTorch."""

import numpy as np
import pytest
import torch

import plait
from plait import nn
from twins import assert_close, assert_same_state, twins

# The bodies of forward(). A dropout of 1 tells the modes apart with no chance involved.
FORWARDS = [
    "y = self.norm(x)",
    "y = self.drop(x) + 1",
    "y = self.norm(self.norm(x) + x)",
    "self.norm.momentum = None; y = self.norm(x)",
    "self.norm.track_running_stats = False; y = self.norm(x)",
    "y = F.dropout(x, 1.0, self.training) + 1",
    "y = F.dropout(x, 1.0, True) + F.dropout(x, 1.0, False)",
    "y = F.batch_norm(x, self.norm.running_mean, self.norm.running_var, training=False)",
    "y = F.batch_norm(x, self.norm.running_mean, self.norm.running_var, training=True)",
    "y = F.batch_norm(x, self.norm.running_mean, self.norm.running_var, training=self.training)",
    "y = self.norm(x) * 2 if self.training else x",
    "y = self.norm.eval()(x)",
    "y = self.norm.train()(x)",
    "y = self.drop.train()(x) + self.drop.eval()(x)",
    "y = self.gru.train()(x)[0] + 2 * self.gru.eval()(x)[0]",
    "y = self.attention.train()(x, x, x, None, False)[0] + self.attention.eval()(x, x, x)[0]",
]


def module_of(library, body):
    class Net(library.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.drop = library.BatchNorm1d(4), library.Dropout1d(1.0)
            self.gru = library.GRU(6, 6, 2, dropout=1.0)
            self.attention = library.MultiheadAttention(6, 2, 1.0)

        def forward(self, x):
            scope = {"self": self, "x": x, "F": library.functional}
            exec(body, scope)
            return scope["y"]

    return Net()


@pytest.mark.parametrize("traced_in_training", [True, False])
@pytest.mark.parametrize("body", FORWARDS)
def test_a_model_does_in_each_mode_what_its_module_does(body, traced_in_training):
    ours, theirs = twins(lambda library: module_of(library, body))
    ours.train(traced_in_training)
    model = plait.trace(ours, plait.zeros((3, 4, 6)), dynamic={"input": [0]})
    assert {layer.training for layer in ours.modules()} == {traced_in_training}
    nested = plait.trace(model, plait.zeros((5, 4, 6)))
    for subject, call in (model, model), (model, plait.compile(model)), (nested, nested):
        for training in False, True, True, False:
            x = torch.randn(5, 4, 6)
            subject.train(training)
            assert_close(call(plait.tensor(x)), theirs.train(training)(x))
            assert_same_state(model, theirs)


def test_a_model_keeps_the_modes_that_an_override_of_train_chooses():
    def make(library):
        class Frozen(library.Sequential):
            def train(self, mode=True):
                super().train(mode)
                self[0].eval()
                return self

        return Frozen(library.BatchNorm1d(4), library.BatchNorm1d(4))

    (ours, theirs), x = twins(make), torch.randn(5, 4)
    model = plait.trace(ours, plait.tensor(x))
    for training in False, True:
        assert_close(model.train(training)(x), theirs.train(training)(x))
        assert_same_state(model, theirs)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = (x, x) if self.training else x", "other outputs"),
        ("y = x * x.sum().item() if self.training else x", "no elements"),
    ],
)
def test_a_model_refuses_to_train_what_it_could_not_record(body, cause):
    x = plait.ones((3, 4, 6))
    model = plait.trace(module_of(nn, body), x)
    np.testing.assert_array_equal(model(x), x)
    for subject in model, plait.trace(model, x):
        with pytest.raises(plait.Error, match=cause):
            subject.train()


@pytest.mark.parametrize("layers", [nn, torch.nn], ids=["plait", "PyTorch"])
def test_a_parent_calls_its_descendants_own_train(layers):
    class Frozen(layers.Module):
        def __init__(self):
            super().__init__()
            self.norm = layers.BatchNorm1d(2)

        def train(self, mode=True):
            super().train(mode)
            self.norm.eval()
            return self

    net = layers.Sequential(layers.Sequential(Frozen())).eval().train()
    assert [each.training for each in net.modules()] == [True, True, True, False]


def test_a_model_that_refuses_to_train_can_be_the_frozen_part_of_a_module():
    class Uneven(nn.Module):
        def forward(self, x):
            return (x, x) if self.training else x

    x = plait.ones(2)
    net = nn.Sequential(plait.trace(Uneven(), x), nn.Linear(2, 1)).train()
    with pytest.raises(plait.Error, match="other outputs than in evaluation"):
        net(x)
    net[0].eval()
    assert net(x).requires_grad


def test_a_model_that_draws_in_evaluation_has_the_gradient_of_what_it_drew():
    weight = plait.parameter(plait.ones(64))
    y = plait.trace(lambda x: plait.dropout(x * weight, 0.5), plait.ones(64))(plait.ones(64))
    y.sum().backward()
    assert weight.grad.tolist() == y.tolist() != [2] * 64
