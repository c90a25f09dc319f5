"""Which ONNX nodes follow train() and eval(), and what a saved file keeps of training."""

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from torch.nn import functional

import plait
from exports import save
from onnx_graphs import assert_close, f32, floats, i64, load, model, node, run, run_oracle
from plait import nn

pytestmark = pytest.mark.filterwarnings("ignore")

X = floats(500, 3) + 5
STATISTICS = {"gain": f32([1, 2, 3]), "shift": floats(3), "mean": floats(3), "var": f32([3, 2, 1])}


def with_its_copy(first, folder):
    first.save(folder / "copy.onnx")
    return first, plait.load(folder / "copy.onnx")


def dropped(y):
    return round(float((y == 0).mean()), 1)


@pytest.mark.parametrize("open_sizes", [False, True])
def test_a_dropout_that_is_stored_as_training_always_drops(open_sizes, tmp_path, device):
    stored = {"p": f32(0.5), "yes": np.array(True)}
    proto = model([node("Dropout", "x,p,yes")], {"x": X}, stored, open_sizes=open_sizes)
    for loaded in with_its_copy(load(proto, tmp_path), tmp_path):
        for mode in False, True:
            once, twice = (loaded.train(mode)(X).numpy() for _ in range(2))
            assert dropped(once) == 0.5 and (once != twice).any()
            assert_close(once[once != 0], 2 * X[once != 0])
    assert dropped(*run_oracle(tmp_path / "copy.onnx", {"x": X})) == 0.5


def test_a_dropout_whose_mode_is_an_input_follows_that_alone(tmp_path, device):
    proto = model([node("Dropout", "x,p,on")], {"x": X, "on": np.array(True)}, {"p": f32(0.5)})
    for loaded in with_its_copy(load(proto, tmp_path), tmp_path):
        for mode in False, True:
            results = [
                run(loaded.train(mode), {"x": X, "on": np.array(on)}) for on in (False, True)
            ]
            assert [dropped(*each) for each in results] == [0, 0.5]


def test_the_mask_of_a_dropout_does_not_depend_on_its_input(tmp_path, device):
    proto = model([node("Dropout", "x", "y,mask")], {"x": X}, outputs="mask")
    assert dropped(load(proto, tmp_path).train()(X * 0).numpy()) == 0.5


def test_a_batch_norm_that_is_stored_as_training_uses_the_batch(tmp_path, device):
    norm = node("BatchNormalization", "x,gain,shift,mean,var", "y,a,b", training_mode=1)
    proto = model([norm], {"x": X}, STATISTICS)
    for loaded in with_its_copy(load(proto, tmp_path), tmp_path):
        assert_close(loaded(X).numpy(), *run_oracle(proto, {"x": X}))


class Mixed(torch.nn.Module):
    """Layers that follow the mode, beside calls that pin the other one."""

    def __init__(self, always_drops, has_norm):
        super().__init__()
        self.always_drops = always_drops
        self.norm = torch.nn.BatchNorm1d(3) if has_norm else torch.nn.Identity()
        self.dropout = torch.nn.Dropout(0.2)
        for name in "mean", "var":
            self.register_buffer(name, torch.tensor(STATISTICS[name]))

    def forward(self, x):
        fixed = functional.batch_norm(x, self.mean, self.var, training=False)
        last = functional.dropout(x, 0.5, True) if self.always_drops else self.dropout(x)
        return self.norm(x), fixed, last


@pytest.mark.parametrize("has_norm", [False, True])
@pytest.mark.parametrize("form", ["dynamo", "evaluation", "training"])
def test_what_pytorch_pins_stays_pinned(form, has_norm, tmp_path, device):
    module = Mixed(form != "training", has_norm).eval()
    options = {
        "dynamo": {"dynamo": True, "optimize": False},
        "evaluation": {"dynamo": False, "do_constant_folding": False},
        "training": {
            "dynamo": False,
            "do_constant_folding": False,
            "training": torch.onnx.TrainingMode.TRAINING,
        },
    }[form]
    torch.onnx.export(module, (torch.tensor(X),), tmp_path / "model.onnx", **options)
    for loaded in with_its_copy(plait.load(tmp_path / "model.onnx"), tmp_path):
        source = Mixed(form != "training", has_norm)
        loaded.load_state_dict(source.state_dict(), strict=False)
        for mode in False, True, False:
            *expected, last = (y.detach().numpy() for y in source.train(mode)(torch.tensor(X)))
            *actual, found = (y.numpy() for y in loaded.train(mode)(X))
            assert dropped(found) == dropped(last)
            for pair in zip(actual, expected, strict=True):
                assert_close(*pair, 1e-4)


def test_what_a_trace_pins_stays_pinned(tmp_path, device):
    mean, var = (plait.variable(STATISTICS[name]) for name in ("mean", "var"))

    def function(x):
        return plait.batch_norm(x, mean, var), plait.dropout(x, 0.5, True)

    path = save(plait.trace(function, plait.tensor(X), dynamic={"input": [0]}), tmp_path)
    expected = (X - STATISTICS["mean"]) / np.sqrt(STATISTICS["var"] + f32(1e-5))
    for mode in False, True:
        fixed, last = run(plait.load(path).train(mode), {"input": X})
        assert_close(fixed, expected)
        assert dropped(last) == 0.5


def test_a_saved_batch_norm_trains_as_its_layer(tmp_path, device):
    layer = nn.BatchNorm1d(3, momentum=0.25)
    again = plait.load(save(plait.trace(layer, plait.tensor(X)), tmp_path)).train()
    source = torch.nn.BatchNorm1d(3, momentum=0.25)
    assert_close(again(X).numpy(), source(torch.tensor(X)).detach().numpy())
    assert_close(again.state_dict()["running_var"].numpy(), source.running_var.numpy())


def test_a_pinned_dropout_in_a_loop_draws_in_each_trip(tmp_path, device):
    proto = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        g (float[500,3] x) => (float[2,500,3] y) <float p = {0.5}, bool yes = {1}, int64 n = {2}> {
            y = Loop(n, yes) <body = b (int64 i, bool on) => (bool more, float[500,3] z) {
                more = Identity(on)
                z = Dropout(x, p, yes)
            }>
        }""")
    once, twice = load(proto, tmp_path)(X).numpy()
    assert dropped(once) == 0.5 and (once != twice).any()


def test_dropout_within_attention_is_saved(tmp_path, device):
    layer = nn.MultiheadAttention(4, 2, dropout=0.5)
    x = floats(5, 2, 4)
    traced = plait.trace(lambda x: layer(x, x, x, need_weights=False)[0], plait.tensor(x))
    again = plait.load(save(traced, tmp_path))
    assert_close(again(x).numpy(), traced(x).numpy())
    assert (again.train()(x).numpy() != again(x).numpy()).any()


def test_train_refuses_what_the_file_does_not_hold(tmp_path):
    x = floats(2, 3, 5)
    traced = plait.trace(nn.InstanceNorm1d(3, track_running_stats=True), plait.tensor(x))
    for loaded in with_its_copy(plait.load(save(traced, tmp_path)), tmp_path):
        assert_close(loaded(x).numpy(), traced(x).numpy())
        with pytest.raises(plait.Error, match="instance norm with running statistics"):
            loaded.train()

    class Noisy(nn.Module):
        def forward(self, x):
            return x * (2 if self.training else 1.5)

    with pytest.raises(plait.Error, match="steps that only training takes"):
        plait.load(save(plait.trace(Noisy(), plait.tensor(x)), tmp_path)).train()

    proto = model([node("Relu", "x")], {"x": X})
    proto.training_info.add().algorithm.name = "step"
    with pytest.raises(plait.Error, match="training_info"):
        load(proto, tmp_path).train()


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.trained = nn.Linear(3, 3), nn.Linear(3, 3)
        self.frozen.requires_grad_(False)
        self.temperature = plait.parameter(plait.tensor(2.0))
        self.register_buffer("table", plait.tensor(floats(3)))
        self.register_buffer("order", plait.tensor(i64([2, 0, 1])))

    def forward(self, x):
        y = self.trained(self.frozen(x + self.table)) / self.temperature
        return plait.take(y, self.order, 1) * plait.tensor(floats(3, seed=1))


def test_state_comes_back_as_what_it_was(tmp_path, device):
    def roles(module):
        trains = {name: x.requires_grad for name, x in module.named_parameters()}
        return trains, dict(module.named_buffers()).keys()

    module = Stateful()
    path = save(plait.trace(module, plait.tensor(X)), tmp_path)
    for loaded in with_its_copy(plait.load(path), tmp_path):
        assert roles(loaded) == roles(module)
        assert_close(loaded(X).numpy(), module(plait.tensor(X)).numpy())

    # The marks are no more than hints, which older files lack.
    proto = onnx.load(path)
    for initializer in proto.graph.initializer:
        initializer.ClearField("metadata_props")
    assert_close(load(proto, tmp_path)(X).numpy(), module(plait.tensor(X)).numpy())


def test_saved_constants_stay_constants(tmp_path):
    traced = plait.trace(lambda x: x * plait.tensor(floats(3)), plait.tensor(X))
    assert not plait.load(save(traced, tmp_path)).state_dict()
