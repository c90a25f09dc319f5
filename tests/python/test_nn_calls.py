"""Layers that take or give several tensors, against PyTorch: sequences, attention and losses."""

import pytest
import torch
import torchvision

import plait
from exports import check_saved
from twins import assert_close, twins

torch.manual_seed(0)
OPERANDS = {
    "x": torch.randn(5, 2, 8),
    "memory": torch.randn(7, 2, 8),
    "h": torch.randn(4, 2, 3),
    "c": torch.randn(4, 2, 3),
    "ids": torch.tensor([[1, 0, 4], [4, 4, 2]]),
    "padding": torch.arange(7) >= torch.tensor([[7], [4]]),
    "future": torch.ones(5, 5, dtype=torch.bool).triu(1),
    "bias": torch.randn(4, 5, 7),
    "chances": torch.rand(5, 2, 8),
    "images": torch.randn(2, 4, 5, 5),
    "offsets": torch.randn(2, 8, 4, 4),
}
ENCODER = "nn.TransformerEncoderLayer(8, 2, 16, 0.0{})"
DECODER = "nn.TransformerDecoderLayer(8, 2, 16, 0.0{})"

# How each layer is made from plait.nn or torch.nn, and how it is called.
CALLS = [
    ("nn.Embedding(5, 3, padding_idx=4)", "ids"),
    ("nn.RNN(8, 3, 2, 'relu', bidirectional=True)", "x, h"),
    ("nn.GRU(8, 3, 2, bidirectional=True)", "x, h"),
    ("nn.GRU(8, 3, bias=False, batch_first=True)", "x"),
    ("nn.LSTM(8, 3, 2, bidirectional=True)", "x, (h, c)"),
    ("nn.LSTM(8, 3, batch_first=True)", "x"),
    ("nn.LSTM(8, 3)", "x[:, 0]"),
    ("nn.RNNCell(8, 3)", "x[0], h[0]"),
    ("nn.GRUCell(8, 3)", "x[0]"),
    ("nn.LSTMCell(8, 3)", "x[0], (h[0], c[0])"),
    ("nn.MultiheadAttention(8, 2)", "x, memory, memory, padding"),
    (
        "nn.MultiheadAttention(8, 2)",
        "x, memory, memory, attn_mask=bias, average_attn_weights=False",
    ),
    (
        "nn.MultiheadAttention(8, 2)",
        "x, x, x, need_weights=False, attn_mask=future, is_causal=True",
    ),
    ("nn.MultiheadAttention(8, 4, bias=False, batch_first=True)", "x, x, chances"),
    ("nn.MultiheadAttention(8, 2, kdim=3, vdim=3)", "x[:, 0], h[:, 0], c[:, 0]"),
    (ENCODER.format(", 'gelu', norm_first=True"), "x, future"),
    (ENCODER.format(", nn.functional.silu, bias=False"), "memory, None, padding"),
    (DECODER.format(""), "x, memory, future, memory_key_padding_mask=padding"),
    (f"nn.TransformerEncoder({ENCODER.format('')}, 2, nn.LayerNorm(8))", "x, mask=future"),
    (f"nn.TransformerDecoder({DECODER.format(', norm_first=True')}, 2)", "x, memory"),
    ("nn.MaxPool2d(2, return_indices=True)", "images"),
    ("nn.AdaptiveMaxPool1d(3, True)", "x"),
    ("getattr(nn, 'DeformConv2d', ops.DeformConv2d)(4, 6, 2, groups=2)", "images, offsets"),
    ("nn.MSELoss()", "x, chances"),
    ("nn.L1Loss(reduction='sum')", "x, chances"),
    ("nn.SmoothL1Loss(beta=0.5)", "x, chances"),
    ("nn.HuberLoss('none', 0.5)", "x, chances"),
    ("nn.NLLLoss(ignore_index=4)", "x[:3, 0], ids[0]"),
    ("nn.CrossEntropyLoss(torch.arange(1.0, 9), label_smoothing=0.1)", "x[:3, 0], ids[0]"),
    ("nn.BCELoss()", "chances, x.sigmoid()"),
    ("nn.BCEWithLogitsLoss(pos_weight=torch.arange(1.0, 9))", "x, chances"),
]


def flat(results):
    if isinstance(results, tuple):
        return [y for part in results for y in flat(part)]
    return [] if results is None else [results]


class Case:
    def __init__(self, layer, arguments):
        self.ours, self.theirs = twins(
            lambda nn: eval(layer, {"nn": nn, "torch": torch, "ops": torchvision.ops})
        )
        self.code = compile(f"layer({arguments})", "call", "eval")
        self.names = [name for name in self.code.co_names if name in OPERANDS]
        self.their_inputs = [OPERANDS[name].clone() for name in self.names]
        self.our_inputs = [plait.tensor(x) for x in self.their_inputs]

    def call(self, layer, *inputs):
        return flat(eval(self.code, dict(zip(self.names, inputs, strict=True), layer=layer)))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("layer", "arguments"), CALLS)
def test_results_and_gradients(layer, arguments, compiled, device):
    case = Case(layer, arguments)
    for ours, theirs in zip(case.our_inputs, case.their_inputs, strict=True):
        ours.requires_grad = theirs.requires_grad = theirs.is_floating_point()

    def step(module, inputs):
        results = case.call(module, *inputs)
        sum((y * y.sin()).sum() for y in results if y.requires_grad).backward()
        return results

    actual = (
        plait.compile(lambda: step(case.ours, case.our_inputs))
        if compiled
        else lambda: step(case.ours, case.our_inputs)
    )()
    for pair in zip(actual, step(case.theirs, case.their_inputs), strict=True):
        assert_close(*pair)
    ours = dict(case.ours.named_parameters(), **dict(zip(case.names, case.our_inputs, strict=True)))
    theirs = dict(
        case.theirs.named_parameters(), **dict(zip(case.names, case.their_inputs, strict=True))
    )
    expected = {name: x.grad for name, x in theirs.items() if x.grad is not None}
    # One scale for all, since a key's bias has only rounding errors for a gradient.
    scale = max(gradient.abs().max().item() for gradient in expected.values())
    for name, gradient in expected.items():
        assert_close(ours[name].grad, gradient, scale)


@pytest.mark.parametrize(("layer", "arguments"), CALLS)
def test_saved_with_an_open_first_axis(layer, arguments, tmp_path):
    case = Case(layer, arguments)
    model = plait.trace(
        lambda *inputs: case.call(case.ours, *inputs),
        case.our_inputs,
        input_names=case.names,
        dynamic={name: [0] for name in case.names},
    )
    check_saved(model, tmp_path, {name: OPERANDS[name].numpy() for name in case.names})
