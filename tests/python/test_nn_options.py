"""Writes to a layer's options and tensors, `inplace=True` and defaults, against PyTorch."""

import inspect
import re

import numpy as np
import pytest
import torch

import plait
from plait import nn
from twins import assert_close, assert_same_state, twins

torch.manual_seed(0)
OPERANDS = {
    "images": torch.randn(3, 4, 7, 6),
    "x": torch.randn(5, 5, 8),
    "rows": torch.randn(5, 8),
    "chances": torch.rand(5, 8),
    "ids": torch.tensor([1, 0, 4, 4, 2]),
}
ENCODER = "TransformerEncoderLayer(8, 2, 16, 0.0)"

# A layer, its arguments, and a write that changes its result or its state.
WRITES = [
    ("Dropout(1.0)", "x", "p = 0"),
    ("Dropout2d(0.0)", "images", "p = 1.0"),
    ("Dropout(1.0)", "x", "training = False"),
    ("LeakyReLU()", "x", "negative_slope = 0.5"),
    ("ELU()", "x", "alpha = 2"),
    ("CELU()", "x", "alpha = 2"),
    ("Softplus()", "x", "beta = 3"),
    ("Hardtanh()", "x", "min_val = 0"),
    ("Hardshrink()", "x", "lambd = 1"),
    ("Softshrink()", "x", "lambd = 1"),
    ("Threshold(0, 1)", "x", "value = 5"),
    ("GLU()", "images", "dim = 1"),
    ("Softmax(0)", "x", "dim = 2"),
    ("Flatten()", "images", "end_dim = 2"),
    ("Unflatten(2, (2, 4))", "x", "unflattened_size = (4, 2)"),
    ("Linear(8, 3)", "x", "bias = None"),
    ("Linear(8, 3, False)", "x", "bias = nn.Parameter(torch.ones(3))"),
    ("Linear(8, 3)", "x", "weight = nn.Parameter(torch.eye(3, 8))"),
    ("Conv2d(4, 2, 3)", "images", "stride = (2, 1)"),
    ("Conv2d(4, 2, 3)", "images", "padding = 'same'"),
    ("Conv2d(4, 2, 3, padding='same')", "images", "padding = (0, 2)"),
    ("Conv2d(4, 2, 3)", "images", "dilation = (2, 2)"),
    ("Conv2d(4, 2, 3, padding=1)", "images", "padding_mode = 'reflect'"),
    ("ConvTranspose2d(4, 2, 3, 2)", "images", "output_padding = (1, 0)"),
    ("MaxPool2d(2)", "images", "kernel_size = 3"),
    ("MaxPool2d(2)", "images", "ceil_mode = True"),
    ("MaxPool2d(2)", "images", "return_indices = True"),
    ("AvgPool2d(3, 1, 1)", "images", "count_include_pad = False"),
    ("AdaptiveAvgPool2d(1)", "images", "output_size = (2, 3)"),
    ("AdaptiveMaxPool2d(1)", "images", "output_size = 2"),
    ("Upsample(scale_factor=2)", "images", "scale_factor = 3"),
    ("Upsample(9)", "images", "mode = 'bilinear'"),
    ("Upsample(9, mode='bilinear')", "images", "align_corners = True"),
    ("BatchNorm2d(4)", "images", "momentum = 0.01"),
    ("BatchNorm2d(4)", "images", "momentum = None"),
    ("BatchNorm2d(4)", "images", "eps = 0.5"),
    ("BatchNorm2d(4)", "images", "track_running_stats = False"),
    ("BatchNorm2d(4)", "images", "running_mean = layer.running_var = None"),
    ("BatchNorm2d(4)", "images", "running_mean = torch.ones(4)"),
    ("InstanceNorm2d(4, track_running_stats=True)", "images", "momentum = None"),
    ("InstanceNorm2d(4, track_running_stats=True)", "images", "track_running_stats = False"),
    ("GroupNorm(2, 4)", "images", "num_groups = 1"),
    ("LayerNorm(8)", "x", "eps = 0.5"),
    ("RMSNorm(8, elementwise_affine=False)", "x", "normalized_shape = (5, 8)"),
    ("LSTM(8, 3)", "x", "batch_first = True"),
    ("GRU(8, 3, 2)", "x", "dropout = 1.0"),
    ("RNNCell(8, 3)", "rows", "nonlinearity = 'relu'"),
    ("GRUCell(8, 3, False)", "rows", "bias_hh = nn.Parameter(torch.ones(9))"),
    ("MultiheadAttention(8, 2)", "x, x, x", "batch_first = True"),
    ("MultiheadAttention(8, 2)", "x, x, x", "dropout = 1.0"),
    (
        "MultiheadAttention(8, 2, bias=False)",
        "x, x, x",
        "in_proj_bias = nn.Parameter(x[0, :3].ravel())",
    ),
    (ENCODER, "x", "norm_first = True"),
    (ENCODER, "x", "activation = nn.PReLU()"),
    (ENCODER, "x", "dropout1.p = 1.0"),
    (f"TransformerEncoder(nn.{ENCODER}, 1)", "x", "norm = nn.Tanh()"),
    ("MSELoss()", "rows, chances", "reduction = 'none'"),
    ("SmoothL1Loss()", "rows, chances", "beta = 0.1"),
    ("HuberLoss()", "rows, chances", "delta = 0.1"),
    ("NLLLoss()", "rows, ids", "ignore_index = 4"),
    ("CrossEntropyLoss()", "rows, ids", "label_smoothing = 0.5"),
    ("CrossEntropyLoss()", "rows, ids", "weight = torch.arange(1.0, 9)"),
    ("BCEWithLogitsLoss(pos_weight=torch.arange(1.0, 9))", "rows, chances", "pos_weight = None"),
]


def run(source, library, **more):
    exec(source, {"nn": library, "torch": torch, **OPERANDS, **more})


def make(source):
    return twins(lambda library: eval(f"nn.{source}", {"nn": library, "torch": torch}))


def first_of(results):
    return results[0] if isinstance(results, tuple) else results


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("source", "arguments", "write"), WRITES)
def test_a_write_takes_effect(source, arguments, write, compiled):
    ours, theirs = make(source)
    inputs = [OPERANDS[name] for name in arguments.split(", ")]
    call = plait.compile(ours) if compiled else ours

    def compare():
        actual, expected = call(*map(plait.tensor, inputs)), theirs(*inputs)
        assert type(actual) is tuple or not isinstance(expected, tuple)
        assert_close(first_of(actual), first_of(expected))
        assert_same_state(ours, theirs)

    compare()
    run(f"layer.{write}", nn, layer=ours)
    run(f"layer.{write}", torch.nn, layer=theirs)
    compare()
    ours.eval(), theirs.eval()
    compare()


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    "source",
    sorted(
        {source for source, _, _ in WRITES} | {"Embedding(5, 2, -1)", "ReLU6(True)", "PReLU(3)"}
    ),
)
def test_options_read_as_pytorchs_and_no_write_is_ignored(source):
    ours, theirs = make(source)
    # These only choose among PyTorch's kernels, or are its own notes.
    private = {
        "name",
        "activation_relu_or_gelu",
        "mask_check",
        "enable_nested_tensor",
        "use_nested_tensor",
    }
    for name, expected in vars(theirs).items():
        if name.startswith("_") or name in private or name == "training" or callable(expected):
            continue
        actual = getattr(ours, name)
        assert actual == expected or (actual is False and expected is None), name
        setattr(ours, name, expected)
        if name not in ("inplace", "return_indices"):
            with pytest.raises((TypeError, plait.Error)):
                setattr(ours, name, object())


@pytest.mark.parametrize(
    ("source", "write", "cause"),
    [
        ("Dropout()", "p = 1.5", "p must be from 0 to 1"),
        ("GRU(2, 2)", "dropout = -1", "dropout must be from 0 to 1"),
        ("GroupNorm(2, 4)", "num_groups = 3", "3 groups must divide"),
        ("Embedding(5, 2)", "padding_idx = 5", "out of range"),
        ("LayerNorm(4)", "normalized_shape = (2, 4)", "is not of the normalized_shape"),
        ("Conv2d(4, 2, 3)", "kernel_size = 5", r"kernel_size cannot be changed from \(3, 3\)"),
        ("Linear(2, 2)", "in_features = 3", "in_features cannot be changed"),
        ("Linear(2, 2, False)", "bias = torch.ones(2)", "replaced by a variable"),
        ("LSTM(2, 2)", "bidirectional = True", "bidirectional cannot be changed"),
        ("Embedding(5, 2)", "max_norm = 1.0", "max_norm cannot be changed from None"),
        ("AvgPool2d(2)", "divisor_override = 1", "divisor_override cannot be changed"),
        ("MultiheadAttention(2, 1)", "bias_k = nn.Parameter([0.0])", "bias_k cannot be changed"),
    ],
)
def test_a_refused_write_changes_nothing(source, write, cause):
    layer, name = eval(f"nn.{source}"), write.split()[0]
    before = getattr(layer, name), list(layer.state_dict())
    with pytest.raises(plait.Error, match=cause):
        run(f"layer.{write}", nn, layer=layer)
    assert (getattr(layer, name), list(layer.state_dict())) == before


def test_padding_idx_stops_the_gradient_of_another_row():
    ours, theirs = make("Embedding(5, 2, 0)")
    for layer, ids in (ours, OPERANDS["ids"].numpy()), (theirs, OPERANDS["ids"]):
        layer.padding_idx = 4
        layer(ids).sum().backward()
    assert_close(ours.weight.grad, theirs.weight.grad)


def test_setting_training_leaves_the_children():
    net = nn.Sequential(nn.Dropout(), nn.Dropout().eval())
    net.training = False
    assert [layer.training for layer in net.modules()] == [False, True, False]


def test_a_subclass_may_use_the_names_of_options():
    class Causal(nn.Conv1d):
        def __init__(self):
            self.stride = 1
            super().__init__(1, 1, 2, bias=False)
            self.kernel_size, self.padding, self.note = 2, "causal", "mine"
            self.groups = nn.Parameter(3.0)

        def forward(self, x):
            return super().forward(plait.pad(x, (1, 0))) * self.groups

    layer = Causal()
    nn.init.ones_(layer.weight)
    assert (layer.padding, layer.note, len(layer.parameters())) == ("causal", "mine", 2)
    assert layer(plait.ones((1, 1, 3))).tolist() == [[[3, 6, 6]]]


def test_the_layers_of_a_built_in_network_keep_what_is_set():
    net = nn.TransformerEncoderLayer(4, 1, 4)
    for layer in net.modules():
        if isinstance(layer, nn.Dropout):
            layer.inplace = True
    assert net.dropout2.inplace


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_a_stack_copies_its_layer_as_it_now_is():
    def stack(library):
        layer = library.TransformerEncoderLayer(8, 2, 16, 0.0, library.SiLU())
        layer.norm_first, layer.norm1.eps, layer.dropout2.p = True, 0.5, 1.0
        layer.linear1.requires_grad_(False)
        return library.TransformerEncoder(layer, 2)

    ours, theirs = twins(stack)
    assert_close(ours(OPERANDS["x"]), theirs(OPERANDS["x"]))
    assert {name: x.requires_grad for name, x in ours.named_parameters()} == {
        name: x.requires_grad for name, x in theirs.named_parameters()
    }


def test_a_stack_refuses_a_layer_that_it_cannot_copy():
    class Doubled(nn.TransformerEncoderLayer):
        def forward(self, src):
            return 2 * super().forward(src)

    changed = nn.TransformerEncoderLayer(4, 1, 4)
    changed.dropout1 = nn.Tanh()
    for layer in Doubled(4, 1, 4), changed, nn.TransformerEncoderLayer(4, 1, 4, 0.0, nn.PReLU()):
        with pytest.raises(plait.Error, match="cannot copy"):
            nn.TransformerEncoder(layer, 2)


IN_PLACE = """ReLU(True)(x) ReLU6(True)(x) SELU(True)(x) SiLU(True)(x) Mish(True)(x) ELU(2,True)(x)
CELU(2,True)(x) Hardsigmoid(True)(x) Hardswish(True)(x) LeakyReLU(0.2,True)(x) Hardtanh(0,1,True)(x)
Threshold(0,3,True)(x) Dropout(1.0,True)(x) Dropout1d(1.0,True)(x) Dropout(1.0,True).eval()(x)
Sequential(nn.ReLU(inplace=True),nn.Tanh())(x) Sequential(nn.Tanh(),nn.ReLU(inplace=True))(x)
functional.relu(x,True) functional.silu(x,inplace=True) functional.leaky_relu(x,0.2,True)
functional.threshold(x,0,3,True) functional.dropout(x,1.0,True,True)
functional.dropout(x,1.0,False,True)"""


@pytest.mark.parametrize("hold", [plait.tensor, plait.variable, np.array])
@pytest.mark.parametrize("source", IN_PLACE.split())
def test_inplace_writes_its_argument(source, hold):
    ours, theirs = hold(OPERANDS["x"].numpy()), OPERANDS["x"].clone()
    actual = eval(f"nn.{source}", {"nn": nn, "x": ours})
    assert_close(actual, eval(f"nn.{source}", {"nn": torch.nn, "x": theirs}), scale=1)
    assert_close(plait.tensor(ours), theirs)


@pytest.mark.parametrize("compiled", [False, True])
def test_inplace_has_pytorchs_gradient(compiled):
    ours, theirs = make("Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8))")

    def step(net, x):
        hidden = net[0](x)
        net[1](hidden)
        (hidden + net(x)).sum().backward()

    (plait.compile(step) if compiled else step)(ours, plait.tensor(OPERANDS["x"]))
    step(theirs, OPERANDS["x"])
    assert_close(ours[0].weight.grad, theirs[0].weight.grad)


def test_inplace_writes_a_parameter_only_under_no_grad():
    weight = nn.Parameter([-1.0, 2.0])
    with pytest.raises(plait.Error, match="no_grad"):
        nn.ReLU(inplace=True)(weight)
    assert nn.Dropout(inplace=True).eval()(weight).tolist() == [-1, 2]
    with plait.no_grad():
        nn.functional.relu(weight, inplace=True)
    assert weight.tolist() == [0, 2]


@pytest.mark.parametrize("target", ["w[0]", "w.T", "w.detach()", "w.numpy()"])
def test_an_initialiser_refuses_what_is_not_a_variable(target):
    with pytest.raises(plait.Error, match="not a variable"):
        nn.init.zeros_(eval(target, {"w": nn.Linear(2, 2).weight}))


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize(
    "source",
    ["Softmax()(x)", "LogSoftmax()(x)", "functional.softmax(x)", "functional.log_softmax(x)"],
)
def test_a_softmax_without_dim_is_pytorchs_or_an_error(source):
    def call(library, x):
        return eval(f"nn.{source}", {"nn": library, "x": x})

    for x in OPERANDS["rows"], OPERANDS["rows"][0]:
        assert_close(call(nn, x), call(torch.nn, x))
    for x in OPERANDS["x"], OPERANDS["images"]:
        with pytest.raises(plait.Error, match="give `dim`"):
            call(nn, x)


@pytest.mark.filterwarnings("ignore:dropout")
@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("Dropout1d", 2),
        ("Dropout2d", 2),
        ("Dropout2d", 3),
        ("Dropout2d", 5),
        ("Dropout3d", 3),
        ("Dropout3d", 4),
    ],
)
def test_channel_dropout_finds_the_channels_of_any_rank_as_pytorch(name, rank):
    def varying_axes(library):
        layer, x = getattr(library, name)(), torch.ones([4] * rank)
        draws = np.stack([layer(x).numpy() for _ in range(20)])
        return [bool(draws.std(axis + 1).any()) for axis in range(rank)]

    assert varying_axes(nn) == varying_axes(torch.nn)


def arguments_of(function):
    """The name and the default of each argument, and how many may be given by position."""
    if hasattr(function, "__nb_signature__"):
        text, _, defaults = function.__nb_signature__[-1]
        scope = {"defaults": defaults}
        text = re.sub(r"\\=?(\d+)", r"defaults[\1]", text)
        exec(f"from __future__ import annotations\n{text}: ...", scope)
        function = scope[function.__name__]
    return list(inspect.signature(function).parameters.values())[1:]


def twin_functions():
    for name in dir(nn):
        if inspect.isclass(getattr(nn, name)) and hasattr(torch.nn, name):
            yield name, getattr(nn, name).__init__, getattr(torch.nn, name).__init__
    for ours, theirs in (nn.functional, torch.nn.functional), (nn.init, torch.nn.init):
        for name in dir(ours):
            if not name.startswith("_") and inspect.isfunction(getattr(theirs, name, None)):
                yield name, getattr(ours, name), getattr(theirs, name)


# The same default, or the same argument, under another spelling.
RESPELT = {"modules", "activation", "align_corners", "pads", "value", "param"}


def test_arguments_have_pytorchs_order_and_defaults():
    for name, ours, theirs in twin_functions():
        expected = arguments_of(theirs)
        if any(
            argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
            for argument in expected
        ):
            continue
        defaults = {argument.name: argument.default for argument in expected}
        for place, argument in enumerate(arguments_of(ours)):
            if argument.name in RESPELT:
                continue
            if argument.kind == argument.POSITIONAL_OR_KEYWORD:
                assert argument.name == expected[place].name, name
            if argument.name in defaults:
                assert argument.default in (defaults[argument.name], argument.empty), name


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("pad(x, (1, 1), 'reflect', 2.0)", "value"),
        ("interpolate(x, 7, recompute_scale_factor=True)", "recompute_scale_factor"),
        ("cross_entropy(x, x.softmax(1), ignore_index=1)", "ignore_index"),
    ],
)
def test_an_argument_that_would_be_ignored_is_an_error_as_in_pytorch(source, cause):
    for library, error in (nn, plait.Error), (torch.nn, (RuntimeError, ValueError)):
        with pytest.raises(error, match=cause):
            run(f"nn.functional.{source}", library)
