"""The IR as text, the summary, and the facts of each op."""

import re
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import plait
import test_onnx_ops
import test_ops
from mlir_files import parsed
from onnx_graphs import f32, load, model, node
from plait import nn


def ops_in(ir):
    return Counter(re.findall(r'"plait\.(\w+)"\(', ir))


def convnet(nn):
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, groups=4, bias=False), nn.ConvTranspose2d(8, 4, 3, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 10)),
    )


def traced_convnet(*open_axes):
    return plait.trace(convnet(nn), plait.zeros((2, 3, 32, 32)), dynamic={"input": open_axes})


def test_layers_stay_whole_with_their_settings_and_weights():
    ir = traced_convnet().ir()
    parsed(ir)
    lines = [line.strip() for line in ir.splitlines()]
    assert lines[3:6] == [
        '%0 = "plait.parameter"() {name = "0.weight"} : () -> tensor<8x3x3x3xf32>',
        '%1 = "plait.parameter"() {name = "0.bias"} : () -> tensor<8xf32>',
        '%2 = "plait.conv2d"(%arg0, %0, %1) {kernel_size = [3, 3], stride = [2, 2], '
        "padding = [1, 1, 1, 1], dilation = [1, 1], groups = 1} : (tensor<2x3x32x32xf32>, "
        'tensor<8x3x3x3xf32>, tensor<8xf32>) -> tensor<2x8x16x16xf32> loc("0")',
    ]
    whole = Counter(conv2d=2, batch_norm=1, relu=1, max_pool2d=1, conv_transpose2d=1, linear=1)
    assert ops_in(ir) >= whole + Counter(buffer=2)


def test_open_sizes_show_as_unknown_until_they_are_pinned():
    traced = traced_convnet(0, 2, 3)
    assert "(tensor<?x3x?x?xf32>) -> tensor<?x10xf32>" in parsed(
        traced.ir(), "--mlir-print-op-generic"
    )
    assert "-> tensor<?x8x?x?xf32>" in traced.ir()
    assert traced.ir({"input": (2, 3, 32, 32)}) == traced_convnet().ir()
    with pytest.raises(plait.Error, match='shapes names "x"'):
        traced.ir({"x": (1,)})


def test_written_out_attention_and_norms_are_one_op_at_any_length():
    def block(x):
        centred = x - plait.mean(x, -1, keepdims=True)
        x = centred / plait.sqrt(plait.mean(centred**2, -1, keepdims=True) + 1e-5)
        return plait.softmax(x @ plait.matrix_transpose(x) / 4) @ x

    ir = plait.trace(block, plait.zeros((1, 2, 5, 16)), dynamic={"input": [0, 2]}).ir()
    parsed(ir)
    assert ops_in(ir) == {"layer_norm": 1, "attention": 1}
    assert "causal = false" in ir


def test_a_recurrent_layer_is_one_op():
    layer = nn.LSTM(4, 6)
    traced = plait.trace(lambda x: layer(x)[0], plait.zeros((50, 2, 4)))
    assert ops_in(traced.ir())["lstm"] == 1
    products = 2 * 50 * 2 * 4 * 6 * (4 + 6)
    assert products < sum(op.flops for op in traced.layers()) < 1.3 * products


def test_branches_are_regions(tmp_path):
    def branch(op):
        return model([node(op, "x", "z")], {}, outputs="z").graph

    nodes = [node("If", "c", "y", then_branch=branch("Relu"), else_branch=branch("Tanh"))]
    ir = load(model(nodes, {"x": f32([1, 2]), "c": np.array(True)}), tmp_path).ir()
    parsed(ir)
    assert ops_in(ir) >= Counter({"if": 1, "yield": 2, "relu": 1, "tanh": 1})


def test_any_name_stays_text():
    name = 'a "b"\\\n\x1b é'
    traced = plait.trace(nn.Sequential({name: nn.ReLU()}), plait.zeros(2), input_names=[name])
    assert r'plait.name = "a \22b\22\\\0A\1B \C3\A9"' in parsed(traced.ir())
    assert "\x1b" not in traced.summary()


@pytest.mark.parametrize("open_sizes", [False, True])
def test_every_op_parses(open_sizes, tmp_path):
    texts = [load(case.model(open_sizes), tmp_path).ir() for case in test_onnx_ops.BY_RUNTIME]
    for row in test_ops.ROWS:
        tensors = row.draw("float16").for_plait()
        axes = {f"x{i}": range(x.ndim * open_sizes) for i, x in enumerate(tensors)}
        traced = plait.trace(row.function(plait), tensors, input_names=list(axes), dynamic=axes)
        texts.append(traced.ir())
    assert parsed("".join(texts)).count("func.func @main") == len(texts)


def test_facts_of_each_op_agree_with_pytorch():
    twin = convnet(torch.nn).eval()
    ops = {op.name: op for op in reversed(traced_convnet().layers())}
    x = torch.zeros(2, 3, 32, 32)
    for name, layer in twin.named_children():
        with FlopCounterMode(display=False) as counter:
            x = layer(x)
        parts = [op for op in traced_convnet().layers() if op.name == name]
        assert (parts[-1].shape, parts[-1].bytes) == (x.shape, x.nbytes)
        assert sum(op.parameters for op in parts) == sum(p.numel() for p in layer.parameters())
        assert ops[name].kind == type(layer).__name__
        # PyTorch counts products alone.
        if products := counter.get_total_flops():
            biases = 0 if layer.bias is None else x.numel()
            assert sum(op.flops for op in parts) == products + biases


def test_each_op_has_its_line_of_ir():
    traced = traced_convnet()
    lines = [line.strip() for line in traced.ir().splitlines()]
    for op in traced.layers():
        assert op.ir in lines
        assert f'"plait.{op.op}"(' in op.ir


def test_summary():
    layer = nn.Linear(300, 300)
    module = nn.Sequential({"a": layer, "act": nn.ReLU(), "out": nn.Linear(300, 2, bias=False)})
    layer.bias.requires_grad = False
    traced = plait.trace(module, plait.zeros((5, 300)), dynamic={"input": [0]})
    assert traced.summary().splitlines() == [
        "Input input: float32 [1, 300]",
        "",
        "Layer  Kind    Output shape  Parameters    FLOPs   Memory",
        "a      Linear  [1, 300]          90,300  180,300  1.2 KiB",
        "act    ReLU    [1, 300]               0      300  1.2 KiB",
        "out    Linear  [1, 2]               600    1,200      8 B",
        "",
        "Parameters: 90,900 (90,600 trainable)",
        "FLOPs: 181,800",
        "Memory: 355.1 KiB of parameters, 2.4 KiB of outputs of all layers",
    ]
    assert "FLOPs: 727,200" in traced.summary({"input": (4, 300)})


def test_a_shared_weight_counts_once():
    layer = nn.Linear(4, 4)
    traced = plait.trace(lambda x: layer(layer(x)), plait.zeros((1, 4)))
    assert [op.parameters for op in traced.layers()] == [20, 0]


def test_summary_finds_sizes_or_asks_for_them():
    assert "[1, 3, 224, 224]" in traced_convnet(0, 1, 2, 3).summary({"input": (1, 3, -1, -1)})
    traced = plait.trace(nn.Linear(7, 2), plait.zeros((1, 7)), dynamic={"input": [1]})
    with pytest.raises(plait.Error, match="give them as `shapes`"):
        traced.summary()
