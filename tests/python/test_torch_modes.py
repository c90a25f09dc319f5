"""train() and eval() do to a Model what they do to its module, or train() refuses."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import StochasticDepth

import plait
from onnx_graphs import assert_close
from torch_programs import Function, archive, assert_agree, assert_gradients_agree, randn

pytestmark = pytest.mark.filterwarnings("ignore")

ONES = torch.ones(200, 50)


def assert_same_course(model, module, shape=(6, 3, 4)):
    """The results and the state agree through training and back."""
    for step, training in enumerate([False, True, True, True, False]):
        x = randn(*shape, seed=step) * 2 + step
        assert_agree(model.train(training), module.train(training), x, tolerance=1e-4)
        state = model.state_dict()
        for name, value in module.state_dict().items():
            assert_close(state[name].numpy(), value.numpy(), 1e-4)


def with_statistics(function):
    return Function(function, mean=nn.Buffer(randn(3)), var=nn.Buffer(randn(3).exp()))


class FrozenNorm(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()
        return self


def averaged(self, x):
    if self.training:
        self.average.mul_(0.9).add_(x.mean(), alpha=0.1)
    return x - self.average


def without_gradient(self, x):
    with torch.no_grad():
        return self.norm(x)


MODULES = {
    "layer": lambda: nn.BatchNorm1d(3),
    "twice": lambda: Function(lambda s, x: s.norm(s.norm(x) * 3), norm=nn.BatchNorm1d(3)),
    "no_grad": lambda: Function(without_gradient, norm=nn.BatchNorm1d(3)),
    "instance": lambda: nn.InstanceNorm1d(3, track_running_stats=True),
    "pinned_off": lambda: with_statistics(lambda s, x: F.batch_norm(x, s.mean, s.var)),
    "pinned_on": lambda: with_statistics(
        lambda s, x: F.batch_norm(x, s.mean, s.var, training=True)
    ),
    "pinned_instance": lambda: with_statistics(lambda s, x: F.instance_norm(x, s.mean, s.var)),
    "functional": lambda: with_statistics(
        lambda s, x: F.batch_norm(x, s.mean, s.var, training=s.training)
    ),
    "frozen": lambda: FrozenNorm(nn.BatchNorm1d(3), nn.BatchNorm1d(3)),
    "cumulative": lambda: nn.BatchNorm1d(3, momentum=None),
    "branch": lambda: Function(lambda s, x: x * torch.tensor(2.0 if s.training else 3.0)),
    "buffer": lambda: Function(averaged, average=nn.Buffer(torch.zeros(()))),
    "unsaved": lambda: Function(averaged, average=nn.Buffer(torch.zeros(()), persistent=False)),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_model_follows_its_module(name, device):
    module = MODULES[name]()
    assert_same_course(plait.from_torch(module, (randn(6, 3, 4),)), module)


@pytest.mark.parametrize(
    ("name", "training", "decomposed"),
    [
        ("layer", False, False),
        ("layer", True, False),
        ("layer", True, True),
        ("twice", True, False),
        ("no_grad", True, False),
        ("pinned_off", False, False),
        ("pinned_on", False, True),
        ("frozen", True, False),
    ],
)
def test_a_file_follows_its_module(name, training, decomposed):
    module = MODULES[name]().train(training)
    file = archive(copy.deepcopy(module), randn(6, 3, 4), decomposed=decomposed)
    assert_same_course(plait.load(file), module)


class Dropouts(nn.Module):
    def forward(self, x):
        always = F.dropout(x, 0.5)
        never = F.dropout(x, 0.5, training=False)
        return always, never, F.dropout(x, 0.5, training=self.training)


@pytest.mark.parametrize("source", ["module", "evaluation", "training"])
def test_dropout_keeps_a_mode_that_is_pinned(source):
    module = Dropouts().train(source == "training")
    model = (
        plait.from_torch(module, ONES) if source == "module" else plait.load(archive(module, ONES))
    )
    for training in (False, True):
        shares = [(y.numpy() == 0).mean() for y in model.train(training)(ONES)]
        assert shares == pytest.approx([0.5, 0, 0.5 * training], abs=0.03)


@pytest.mark.parametrize(
    "layer",
    [nn.Dropout1d(0.3), nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3), nn.RReLU(0.1, 0.9)],
    ids=str,
)
def test_random_layers_have_pytorchs_moments(layer):
    x = -torch.ones(100, 100, 2)
    model = plait.from_torch(layer, x)
    assert_agree(model, layer.eval(), x)
    ours, theirs = model.train()(x).numpy(), layer.train()(x).numpy()
    assert (ours.mean(), ours.std()) == pytest.approx((theirs.mean(), theirs.std()), abs=0.05)


@pytest.mark.parametrize("source", ["module", "file"])
def test_stochastic_depth(source):
    module = nn.Sequential(nn.Dropout(0), StochasticDepth(0.5, "row"))
    model = (
        plait.from_torch(module.eval(), ONES)
        if source == "module"
        else plait.load(archive(module, ONES))
    )
    assert (model(ONES).numpy() == 1).all()
    rows = model.train()(ONES).numpy()
    assert np.unique(rows).tolist() == [0, 2] and (rows == rows[:, :1]).all()
    assert rows.mean() == pytest.approx(1, abs=0.3)


def test_a_graph_of_its_own_for_training_has_gradients_and_saves(tmp_path):
    module = Function(
        lambda s, x: s.norm(s.linear(x)).tanh() * (2 if s.training else 1),
        linear=nn.Linear(4, 3),
        norm=nn.BatchNorm1d(3),
    )
    model = plait.from_torch(module, randn(1, 4), dynamic={"inputs_0": [0]})
    assert_gradients_agree(model.train(), module.train(), randn(7, 4))
    model.save(tmp_path / "m.onnx")
    assert_agree(plait.load(tmp_path / "m.onnx"), module.eval(), randn(5, 4))

    traced = plait.trace(model, plait.tensor(randn(7, 4)))
    assert_agree(traced, module, randn(7, 4))
    assert_agree(traced.train(), module.train(), randn(7, 4))


@pytest.mark.parametrize("need_weights", [False, True])
def test_attentions_dropout(need_weights):
    module = Function(
        lambda s, x: s.attention(x, x, x, need_weights=need_weights)[0],
        attention=nn.MultiheadAttention(4, 2, dropout=1.0),
    )
    assert_same_course(plait.from_torch(module.eval(), randn(6, 3, 4)), module)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: -gradient)


def hooked(self, x):
    (y := x * self.scale).register_hook(torch.neg)
    return y


def counted(self, x):
    self.steps += self.training
    return x * self.steps


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Function(lambda s, x: -x if s.training and torch.rand(()) < 0.5 else x), "export failed"),
        (Function(lambda s, x: -x if s.training and random.random() < 0.5 else x), "`random`"),
        (Function(lambda _, x, reverse=Reversal.apply: reverse(x)), "Reversal"),
        (Function(hooked, scale=nn.Parameter(torch.ones(()))), "hook"),
        (Function(counted, steps=1), '"steps"'),
        (Function(lambda s, x: (x, -x) if s.training else x), "outputs are then"),
        (Function(lambda s, x: x.digamma() if s.training else x), "aten.digamma"),
    ],
)
def test_train_refuses_what_it_cannot_do(module, message, capfd):
    model = plait.from_torch(module, ONES)
    assert capfd.readouterr().err == ""
    assert (model(ONES).numpy() == 1).all()
    with pytest.raises(plait.Error, match=message):
        model.train()


@pytest.mark.parametrize(
    ("module", "decomposed", "message"),
    [
        (nn.BatchNorm1d(3, momentum=None), False, "momentum=None"),
        (nn.Dropout(), True, "probability of a dropout"),
        (nn.TransformerEncoderLayer(4, 2, 4), False, "dropout of attention"),
        (Function(lambda s, x: F.dropout(x, 0.5, s.training)), False, "follows the mode"),
        (
            Function(
                lambda s, x: x + s.stochastic_depth(x), stochastic_depth=StochasticDepth(0.5, "row")
            ),
            False,
            "stochastic depth",
        ),
    ],
)
def test_train_refuses_what_a_file_does_not_tell(module, decomposed, message):
    model = plait.load(archive(module.eval(), randn(6, 3, 4), decomposed=decomposed))
    assert_agree(model, module, randn(6, 3, 4))
    with pytest.raises(plait.Error, match=message):
        model.train()
