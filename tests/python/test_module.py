"""Modules that are written in Python, and the Models that trace() makes of them."""

import numpy as np
import pytest

import plait
from op_table import TOLERANCE, assert_close
from plait import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 3, padding=1)
        self.norm = nn.BatchNorm2d(2)
        self.gain = plait.parameter(2.0)
        self.shift = plait.variable(0.5)
        self.constant = plait.tensor(3.0)

    def forward(self, x):
        return plait.relu(self.norm(self.conv(x)) * self.gain + self.shift) + x * self.constant


def images(*shape):
    return plait.tensor(np.random.default_rng(0).standard_normal(shape, "float32"))


def assert_same(actual, expected):
    assert_close(actual, expected.numpy(), TOLERANCE["float32"])


def test_attributes_register_themselves():
    net = nn.Sequential(Block(), nn.ReLU())
    assert {name for name, _ in net.named_parameters()} == {
        f"0.{name}" for name in ["conv.weight", "conv.bias", "norm.weight", "norm.bias", "gain"]
    }
    assert "0.shift" in dict(net.named_buffers())
    assert "0.constant" not in net.state_dict()
    assert not net.eval()[0].norm.training


def test_a_shared_variable_is_one_parameter_with_two_keys():
    first, second = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)
    second.weight = first.weight
    net = nn.Sequential(first, second)
    assert (len(net.parameters()), list(net.state_dict())) == (1, ["0.weight", "1.weight"])
    first.weight.assign([[0, 2], [2, 0]])
    assert net([1.0, 3.0]).tolist() == [4, 12]


def test_a_state_dict_is_a_snapshot_and_loads_whole_or_not_at_all(device):
    block = Block()
    saved = block.state_dict()
    block.gain += 1
    with pytest.raises(plait.Error, match="shift"):
        block.load_state_dict(saved | {"shift": np.zeros(7)})
    assert (saved["gain"].item(), block.gain.item()) == (2, 3)
    keys = block.load_state_dict({"gain": np.float64(2), "other": saved["gain"]}, strict=False)
    assert (block.gain.item(), keys.unexpected_keys) == (2, ["other"])
    assert "shift" in keys.missing_keys


@pytest.mark.parametrize(
    ("make", "name", "value", "cause"),
    [
        (Block, "gain", 1.0, "assign"),
        (Block, "conv", None, "another module"),
        (lambda: nn.GRU(1, 1), "bias_ih_l0", plait.parameter([0.0] * 3), "built into"),
    ],
)
def test_an_attribute_cannot_drift_from_what_is_registered(make, name, value, cause):
    with pytest.raises(plait.Error, match=cause):
        setattr(make(), name, value)


def test_a_module_cannot_contain_itself():
    block = Block()
    outer = nn.Sequential(block)
    with pytest.raises(plait.Error, match="itself"):
        block.parent = outer
    assert len(outer.parameters()) == 5


def test_a_forgotten_super_call_is_named():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(plait.Error, match="super"):
        Forgetful()


def test_a_model_follows_the_variables_that_it_folded(device):
    block, x = Block().eval(), images(1, 2, 5, 5)
    model = plait.trace(block, x)
    assert set(model.state_dict()) >= {"conv.weight", "norm.running_var", "gain", "shift"}
    first = model(x)
    assert_same(first, block(x))
    block.conv.weight *= -1
    assert_same(model(x), block(x))
    plait.compile(lambda: block.norm.running_var.assign(block.norm.running_var * 4))()
    assert_same(model(x), block(x))
    assert_same(model.reference(x), block(x))
    assert not np.allclose(model(x), first)


def test_folding_a_norm_spares_the_other_users_of_its_convolution(device):
    values = {"weight": [[[2.0]]], "bias": [1.0], "mean": [0.0], "var": [1.0], "scale": [3.0]}
    weight, bias, mean, variance, scale = map(plait.variable, values.values())

    def function(x):
        y = plait.convolution(x, weight, bias)
        return plait.batch_norm(y, mean, variance, scale, eps=0) + y

    x = plait.ones((1, 1, 1))
    assert plait.trace(function, x)(x).item() == 12


def test_dynamic_axes(device):
    block = Block().eval()
    model = plait.trace(block, images(1, 2, 5, 5), dynamic={"input": [0, -1]})
    assert [(spec.name, spec.shape, spec.dtype) for spec in model.inputs + model.outputs] == [
        (name, (None, 2, 5, None), "float32") for name in ["input", "output"]
    ]
    model.warmup({"input": (3, 2, 5, 7)})
    for shape in [(3, 2, 5, 7), (0, 2, 5, 1), (1, 2, 5, 5)]:
        assert_same(model(images(*shape)), block(images(*shape)))


@pytest.fixture
def two_way():
    def function(x, *, offset):
        return x + offset, x - offset

    x = plait.ones(2)
    return plait.trace(function, x, kwargs={"offset": x}, output_names=["plus", "minus"])


def test_inputs_by_position_and_by_name(two_way):
    x, offset = np.float32([5, 6]), np.float32([1, 2])
    by_name = two_way.run({"offset": offset, "input": x})
    assert list(by_name) == ["plus", "minus"]
    for results in [two_way(x, offset), two_way(x, offset=offset), by_name.values()]:
        assert [y.tolist() for y in results] == [[6, 8], [4, 4]]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("model(x)", "offset"),
        ("model(x, x, x)", "3"),
        ("model(x, ofset=x)", "ofset"),
        ("model(x, input=x)", "both by position and by name"),
        ("model.run({'input': x})", "offset"),
        ("model(x, x[:1])", r"offset.*\[1\]"),
        ("model(x, x[None])", r"offset.*\[1, 2\]"),
        ("model(x, x > 0)", "offset.*bool"),
    ],
)
def test_wrong_inputs(two_way, source, cause):
    with pytest.raises(plait.Error, match=cause):
        eval(source, {"model": two_way, "x": plait.ones(2)})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_model_keeps_float32_at_its_ends(dtype, device):
    block, x = Block().eval(), images(2, 2, 5, 5)
    model = plait.trace(block, x, dtype=dtype)
    assert {y.dtype for y in [model(x), *model.parameters()]} == {plait.float32}
    assert_close(model(x), block(x).numpy(), TOLERANCE[dtype])


def test_a_written_out_norm_does_not_overflow_in_float16(device):
    def norm(x):
        centred = x - x.mean(-1, keepdims=True)
        return centred / plait.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)

    x = plait.tensor([-300.0, 300.0])
    for dtype, values in [("float16", x), (None, x.astype("float16"))]:
        np.testing.assert_allclose(plait.trace(norm, values, dtype=dtype)(values), [-1, 1], 1e-3)


def test_a_model_describes_itself(device):
    x = images(1, 2, 5, 5)
    model = plait.trace(Block().eval(), x)
    assert "conv2d" in [layer.op for layer in model.layers(x)]
    plan, profile = model.explain(x), model.profile(x, runs=2)
    assert [step.name for step in plan.launches] == [step.name for step in profile.launches]
    assert sum(step.seconds for step in profile.launches) > 0
    report = model.check(x, tolerance=1e-5)
    assert report.error < 1e-5
    assert report.first_mismatch is None


def test_containers_are_lists():
    first, second, third = nn.Linear(2, 3), nn.ReLU(), Block()
    layers = nn.ModuleList([first])
    layers.extend([second, third])
    assert list(layers) == layers.children() == [first, second, third]
    assert layers.get_submodule("2.conv") is third.conv

    net = nn.Sequential({"in": first, "act": second, "out": nn.Linear(3, 1)})
    assert list(net[1:].state_dict()) == ["out.bias", "out.weight"]
    net[-1] = nn.Identity()
    assert net([1.0, 2.0]).tolist() == net[:2]([1.0, 2.0]).tolist()
    assert (
        repr(net) == "Sequential\n  in: Linear weight[3, 2] bias[3]\n  act: ReLU\n  out: Identity"
    )


def test_apply_reaches_each_module_once():
    block, seen = Block(), []
    net = nn.Sequential(block, block).apply(seen.append)
    assert seen == net.modules() == [net, block, block.conv, block.norm]
    assert [name for name, _ in net.named_modules()] == ["", "0", "0.conv", "0.norm"]


def test_built_in_state_is_an_attribute():
    lstm = nn.LSTM(2, 3)
    nn.init.ones_(lstm.weight_hh_l0)
    assert (lstm.state_dict()["weight_hh_l0"] == 1).all()
    assert not hasattr(lstm, "weight_hh_l1")
