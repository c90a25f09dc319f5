"""Quantised and half-precision weights stay packed on every device, and can still be read whole."""

import random

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import plait
from onnx_graphs import assert_close, f32, floats, load, model, node, run, run_oracle
from test_integer_kernels import codes, compiled, constant, launches
from test_kernel_shapes import LARGE, MEDIUM


def packed_layer(rng, rows, dtype):
    """A function of two inputs, those inputs, its result, and the size of its terms."""
    depth, columns = rng.choice([*LARGE[-12:], 256, 1040, 4112]), rng.choice(MEDIUM)
    block = rng.choice([0, 8, 32, 128])
    lowest, count = -8 * (dtype == "int4") - 128 * (dtype == "int8"), 2 ** int(dtype[-1])
    draw = np.random.default_rng(rng.randrange(2**32)).integers
    table = (columns, -(-depth // block)) if block else (columns,)
    steps, zeros = (draw(lowest, lowest + count, shape) for shape in [(columns, depth), table])
    zeros, scales = zeros * rng.randrange(2), floats(*table) / count
    spread = (lambda x: x.repeat(block, 1)[:, :depth]) if block else (lambda x: x[:, None])
    weight = (steps - spread(zeros)) * spread(scales).astype(float)
    # As Linear has them, or as MatMul does.
    turned = rng.choice([np.asarray, np.transpose])
    operands = [constant(turned(x)) for x in (steps, scales, zeros)]
    operands[::2] = [x.astype(dtype) for x in operands[::2]]
    axis = int(bool(block) == (turned is np.asarray))

    def layer(x, residual):
        w = plait.dequantize(*operands, axis=axis, block_size=block)
        return plait.relu(x @ (w.mT if turned is np.asarray else w) + residual)

    x, residual = floats(rows, depth, seed=1) + 1, floats(rows, columns, seed=2)
    # Errors scale with the terms, whose size the ReLU or a cancellation may hide.
    sums = x @ weight.T + residual
    size = max(np.abs(sums).max(), np.abs(x[:, None] * weight).max())
    return layer, (x, residual), np.maximum(sums, 0), size


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 70])
def test_floats_times_packed_weights_are_one_launch_on_the_cpu(rows, dtype, seed):
    layer, inputs, expected, size = packed_layer(
        random.Random(f"{rows} {dtype} {seed}"), rows, dtype
    )
    actual, names = compiled(layer, *inputs)
    assert names == ["block_product+add+relu"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * size)


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize("rows", [1, 2, 3, 7, 40])
def test_floats_times_packed_weights(rows, dtype, device):
    layer, inputs, expected, size = packed_layer(random.Random(f"{rows} {dtype}"), rows, dtype)
    actual = plait.compile(layer)(*map(plait.tensor, inputs)).numpy()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * size)


def n_bits(rows, bits, zeros, depth=160, columns=70, dtype=np.float32, block=32, **options):
    """A MatMulNBits file, its input, and its weights as floats."""
    rng, blocks = random.Random(0), -(-depth // block)
    stored = {"b": codes(rng, np.uint8, columns, blocks, block * bits // 8)}
    # The largest sums that a kernel must hold.
    stored["b"][0] = 255
    stored["s"] = (floats(columns, blocks) / 2**bits).astype(dtype)

    def split(x):
        return (np.stack([x & 15, x >> 4], -1) if bits == 4 else x).reshape(columns, -1)

    zero = np.full((columns, blocks), 2 ** (bits - 1))
    if zeros == "codes":
        stored["z"] = codes(rng, np.uint8, columns, -(-blocks * bits // 8))
        zero = split(stored["z"])[:, :blocks]
    if zeros == "floats":
        zero = stored["z"] = (zero + floats(columns, blocks, seed=1)).astype(dtype)
    steps = split(stored["b"]).reshape(columns, blocks, block).astype(float) - zero[..., None]
    weight = (steps * stored["s"][..., None]).reshape(columns, -1)[:, :depth]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, **options}
    product = node("MatMulNBits", ",".join(["x", *stored]), domain="com.microsoft", **sizes)
    x = floats(rows, depth).astype(dtype)
    proto = model([product], {"x": x}, stored, open_sizes=True)
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto, x, weight


@pytest.mark.emulated
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("rows", "depth"), [(1, 160), (4, 2080), (9, 150), (30, 160)])
@pytest.mark.parametrize("zeros", ["none", "codes", "floats"])
def test_matmul_n_bits_keeps_its_weights_packed(zeros, rows, depth, bits, device, tmp_path):
    proto, x, weight = n_bits(rows, bits, zeros, depth)
    loaded = load(proto, tmp_path)
    assert_close(run(loaded, {"x": x})[0], f32(x @ weight.T))
    assert loaded.explain(x).weight_bytes < weight.size * (bits / 8 + 0.6)


@pytest.mark.parametrize("rows", [1, 4, 30])
@pytest.mark.parametrize("mixed", [False, True])
def test_matmul_n_bits_in_half_precision(mixed, rows, device, tmp_path):
    proto, x, weight = n_bits(rows, 4, "codes", dtype=np.float32 if mixed else np.float16)
    loaded = load(proto, tmp_path, dtype="float16" if mixed else None)
    assert_close(run(loaded, {"x": x})[0], (x @ weight.T).astype(x.dtype), 2e-3)
    assert loaded.explain(x).weight_bytes < weight.size * 1.1


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("rows", "block"), [(1, 32), (2, 16), (3, 128), (5, 32), (6, 64), (7, 32), (64, 32)]
)
@pytest.mark.parametrize("zeros", ["none", "codes", "floats"])
def test_an_accuracy_level_of_4_lets_the_input_be_rounded(zeros, rows, block, bits, tmp_path):
    proto, x, weight = n_bits(rows, bits, zeros, depth=150, block=block, accuracy_level=4)
    x[:, 32:64], x[:, 64:96], x[:, 96:128] = 0, 3, -3
    actual = run(load(proto, tmp_path, device="cpu"), {"x": x})[0]

    def rounded(group):
        groups = np.pad(x, [(0, 0), (0, 106)]).reshape(rows, -1, group)
        step = np.abs(groups).max(-1, keepdims=True) / np.float32(127)
        return (np.round(groups / np.maximum(step, 1e-30)) * step).reshape(rows, -1)[:, :150]

    # A processor may round in smaller groups, and one with no suitable instruction does not round.
    inputs = [rounded(block), rounded(min(block, 32)), x]
    errors = [np.abs(actual - each @ weight.T).max() for each in inputs]
    assert min(errors) < 1e-5 * np.abs(actual).max()


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_rounding_does_not_hide_an_input_that_is_not_finite(special, tmp_path):
    proto, x, _ = n_bits(3, 4, "none", accuracy_level=4)
    x[1, 77] = special
    actual = run(load(proto, tmp_path, device="cpu"), {"x": x})[0]
    assert np.isfinite(actual).any(1).tolist() == [True, False, True]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_half_precision_weights_stay_so_on_the_cpu(rows, dtype, seed):
    rng = random.Random(f"{rows} {dtype} {seed}")
    depth, columns = rng.choice([*LARGE, 3001]), rng.choice(MEDIUM[2:])
    weight = torch.tensor(floats(columns, depth)).to(getattr(torch, dtype)).double().numpy()
    weight[0, -1] = -np.inf
    stored, x = plait.variable(constant(weight).astype(dtype)), floats(rows, depth, seed=1)
    traced = plait.trace(lambda x: plait.linear(x, stored.astype("float32")), constant(x))
    size = np.abs(x[:, None] * weight[1:]).sum(-1).max()
    np.testing.assert_allclose(traced(x).numpy(), x @ weight.T, rtol=0, atol=1e-6 * size)
    assert traced.explain(x).weight_bytes <= 2 * (1.1 * depth + 8) * (columns + 15)


@pytest.mark.emulated
@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 64, 32), (37, 528, 72), (9, 70, 33)])
def test_a_matmul_of_codes_keeps_its_weights(rows, depth, columns, left, right, device, tmp_path):
    rng = random.Random(rows)
    inputs = {"a": codes(rng, left, 2, rows, depth), "za": codes(rng, left)}
    stored = {"b": codes(rng, right, depth, columns), "zb": codes(rng, right, columns)}
    loaded = load(model([node("MatMulInteger", "a,b,za,zb")], inputs, stored), tmp_path)
    expected = (inputs["a"].astype(int) - inputs["za"]) @ (stored["b"].astype(int) - stored["zb"])
    np.testing.assert_array_equal(run(loaded, inputs)[0], expected)
    assert loaded.explain(**inputs).weight_bytes < 2 * depth * columns
    if device.startswith("cuda") and depth % 16 == 0:
        assert "code_matmul" in launches(loaded, **inputs)


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
def test_a_matmul_between_quantisers(dtype, device):
    x, scales = plait.tensor(floats(3, 40, 256)), constant(floats(96) ** 2 / 50 + 0.03)
    weight = plait.quantize(constant(floats(96, 256)), scales, dtype=dtype, axis=0)

    def operands(x):
        rounded = plait.dequantize(plait.quantize(x, 0.03, dtype=dtype), 0.03)
        return rounded, plait.dequantize(weight, scales, axis=0)

    layer = plait.compile(lambda x: plait.linear(*operands(x)))
    a, b = (each.numpy().astype(float) for each in operands(x))
    # Tensor cores add up float8 with fewer bits than float32 has.
    assert_close(layer(x).numpy(), f32(a @ b.T), 1e-5 if dtype == "int8" else 1e-3)
    if device.startswith("cuda"):
        assert any("code_matmul" in launch.name for launch in layer.explain(x).launches)


def quantized_files():
    rng, x = random.Random(0), floats(2, 6, 9, 9)
    zero, scale = np.uint8(120), f32(0.02)
    convolution = [
        node("QuantizeLinear", "x,s,z", "q"),
        node("DequantizeLinear", "q,s,z", "r"),
        node("DequantizeLinear", "w,s,z", "v"),
        node("Conv", "r,v"),
    ]
    stored = {"s": scale, "z": zero, "w": codes(rng, np.uint8, 70, 6, 3, 2)}
    yield model(convolution, {"x": x}, stored), x

    x = floats(5, 100)
    nibbles = codes(rng, np.int8, 100, 33).clip(-8, 7)
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    product = [node("DequantizeLinear", "w,s", "v", axis=0, block_size=32), node("MatMul", "x,v")]
    yield model(product, {"x": x}, {"w": nibbles.astype(int4), "s": floats(4, 33)}), x

    for dtype in np.float32, np.float16:
        yield n_bits(5, 4, "codes", dtype=dtype)[:2]


@pytest.mark.parametrize("kind", range(4))
def test_weights_are_whole_after_they_have_been_packed(kind, tmp_path):
    proto, x = list(quantized_files())[kind]
    loaded = load(proto, tmp_path, device="cpu")
    (tmp_path / "model.onnx").write_bytes(b"gone")
    tolerance = 1e-5 if x.dtype == np.float32 else 2e-3
    first = run(loaded, {"x": x})[0]
    assert_close(first, loaded.reference(x).numpy(), tolerance)

    loaded.save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx")
    held = {numpy_helper.to_array(each).tobytes() for each in saved.graph.initializer}
    assert all(
        numpy_helper.to_array(each).tobytes() in held
        for each in proto.graph.initializer
        if each.name in "wb"
    )
    assert_close(run_oracle(saved, {"x": x})[0], first, tolerance)

    loaded.to("cpu")
    np.testing.assert_array_equal(run(loaded, {"x": x})[0], first)
    assert_close(loaded.train()(x).numpy(), first, tolerance)
    assert not loaded.state_dict()
    assert "plait.variable" not in loaded.ir()


def test_a_gradient_passes_through_packed_weights(tmp_path):
    proto, x, weight = n_bits(3, 4, "codes")
    leaf = plait.parameter(constant(x))
    load(proto, tmp_path, device="cpu")(leaf).sum().backward()
    assert_close(leaf.grad.numpy(), f32(np.broadcast_to(weight.sum(0), x.shape)))


def test_a_quantised_table_is_not_converted_whole(device, tmp_path):
    table, ids = codes(random.Random(0), np.uint8, 300, 40), np.array([[3, 299], [0, -1]])
    nodes = [node("DequantizeLinear", "t,s,z", "v"), node("Gather", "v,i")]
    loaded = load(model(nodes, {"i": ids}, {"t": table, "s": f32(0.1), "z": np.uint8(9)}), tmp_path)
    assert_close(run(loaded, {"i": ids})[0], (f32(table[ids]) - 9) * f32(0.1))
    assert loaded.explain(ids).weight_bytes < 1.1 * table.size
