"""What other tools' quantisers write, and what they make of plait's files."""

import numpy as np
import onnx
import pytest
import torch
import torch.ao.quantization.fx._decomposed
from onnxruntime.quantization import quantize_dynamic

import plait
from onnx_graphs import assert_close, floats, model, node, run, run_oracle, with_output_ranks
from plait import nn
from torch_programs import Function, archive, randn

pytestmark = pytest.mark.filterwarnings("ignore")
ops = torch.ops.quantized_decomposed
INT8 = (-128, 127, torch.int8)


def loaded_like(forward, x):
    return plait.load(archive(Function(lambda _, x: forward(x)), x), device="cpu")


def test_pytorchs_rounding_is_matched_in_every_element():
    x = (torch.arange(-2000, 2000) + 0.5) * 0.013

    def forward(x):
        return ops.quantize_per_tensor(x, float(np.float32(0.013)), 1, -4000, 4000, torch.int16)

    np.testing.assert_array_equal(loaded_like(forward, x)(x).numpy(), forward(x))


def test_a_converted_pytorch_block_runs_on_codes():
    weight, scales = (randn(8, 8, 3, 3) * 40).clamp(-127, 127).char(), randn(8).abs() / 300

    def rounded(x, scale):
        return ops.dequantize_per_tensor(
            ops.quantize_per_tensor(x, scale, -3, *INT8), scale, -3, *INT8
        )

    def forward(x):
        x = rounded(x, 0.03)
        w = ops.dequantize_per_channel(weight, scales, torch.zeros(8).long(), 0, *INT8)
        y = rounded(torch.conv2d(x, w, scales, padding=1), 0.04)
        return rounded(torch.max_pool2d(rounded((x + y).relu(), 0.05), 2), 0.05)

    x = randn(2, 8, 10, 10)
    loaded = loaded_like(forward, x)
    steps = np.abs(loaded(x).numpy() - forward(x).numpy()) / 0.05
    assert steps.max() < 2 and np.mean(steps > 0.01) < 1e-2
    assert [x.name for x in loaded.explain(x).launches][-3:-1] == ["integer_product", "max_pool"]


def test_pytorchs_tokens_and_groups():
    weight, scales, zeros = randn(6, 64), randn(6, 2).abs() / 4 + 0.1, (randn(6, 2) * 2).int()
    nibbles = (-8, 7, torch.int8, 32)
    codes = ops.quantize_per_channel_group(weight, scales, zeros, *nibbles)

    def forward(x):
        parameters = (*ops.choose_qparams_per_token_asymmetric(x, torch.int8), *INT8)
        x = ops.dequantize_per_token(ops.quantize_per_token(x, *parameters), *parameters, x.dtype)
        w = ops.dequantize_per_channel_group(codes, scales, zeros, *nibbles, torch.float32)
        return x @ w.T, ops.quantize_per_channel_group(x[0, :, :], scales, zeros, *nibbles)

    x = randn(2, 6, 64)
    for actual, expected in zip(loaded_like(forward, x)(x), forward(x), strict=True):
        assert_close(actual.numpy(), expected.numpy())


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_a_dynamically_quantised_lstm(direction, per_channel, device, tmp_path):
    count, inputs = 1 + (direction != "forward"), {"x": floats(5, 3, 10)}
    stored = {
        "w": floats(count, 64, 10) / 4,
        "r": floats(count, 64, 16) / 4,
        "b": floats(count, 128),
    }
    cell = node("LSTM", "x,w,r,b", "y,h,c", hidden_size=16, direction=direction)
    source = with_output_ranks(model([cell], inputs, stored, outputs="y,h,c"), inputs)
    onnx.save(source, tmp_path / "float.onnx")
    # With all 8 bits, ONNX Runtime's products saturate on an x86 without VNNI.
    options = {"per_channel": per_channel, "reduce_range": True}
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "small.onnx", **options)
    assert "DynamicQuantizeLSTM" in [
        x.op_type for x in onnx.load(tmp_path / "small.onnx").graph.node
    ]
    loaded = plait.load(tmp_path / "small.onnx")
    assert not any(name.startswith(("w", "r")) for name in loaded.state_dict())
    # ONNX Runtime also rounds the inputs and the states to 8 bits.
    for actual, expected in zip(
        run(loaded, inputs), run_oracle(tmp_path / "small.onnx", inputs), strict=True
    ):
        assert_close(actual, expected, 2e-2)


@pytest.mark.parametrize("shape", [(3, 20), (3, 5, 20)])
def test_onnx_runtimes_quantiser_finds_each_linear_layer(shape, tmp_path):
    net, x = nn.Sequential(nn.Linear(20, 30), nn.ReLU(), nn.Linear(30, 7)), floats(*shape)
    plait.trace(net, x).save(tmp_path / "float.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "small.onnx")
    assert [x.op_type for x in onnx.load(tmp_path / "small.onnx").graph.node].count(
        "MatMulInteger"
    ) == 2
    assert_close(plait.load(tmp_path / "small.onnx")(x).numpy(), net(x).numpy(), 5e-2)

    again = plait.load(tmp_path / "float.onnx").state_dict()
    for name, weight in net.state_dict().items():
        np.testing.assert_array_equal(again[name].numpy(), weight.numpy())
