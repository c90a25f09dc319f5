"""Quantised layers of random sizes run on their codes, and give what their graphs define."""

import random

import numpy as np
import pytest
import torch
from torch.nn import functional

import plait
from onnx_graphs import f32, floats, load, model, node, run
from test_kernel_shapes import LARGE, MEDIUM, SMALL, draw_window


def codes(rng, dtype, *shape):
    """Mostly extremes, which make an instruction saturate if anything does."""
    limits = np.iinfo(dtype)
    generator = np.random.default_rng(rng.randrange(2**32))
    values = generator.integers(2 * limits.min - 200, 2 * limits.max + 100, shape)
    return np.asarray(values.clip(limits.min, limits.max), dtype)


def launches(loaded, **inputs):
    return [launch.name.partition("+")[0] for launch in loaded.explain(**inputs).launches]


def compiled(function, *arrays):
    """The result on the CPU, and the launches that make it."""
    with plait.device_scope("cpu"):
        function, tensors = plait.compile(function), [plait.tensor(x) for x in arrays]
        return function(*tensors).numpy(), [x.name for x in function.explain(*tensors).launches]


def constant(x):
    return plait.tensor(x, device="cpu")


def test_matmul_of_codes_is_exact(seed, tmp_path):
    rng = random.Random(seed)
    left, right = rng.choices([np.uint8, np.int8], k=2)
    depth, columns = rng.choice([*LARGE, 9000]), rng.choice(MEDIUM)
    inputs = {"a": codes(rng, left, 2, rng.choice(MEDIUM), depth), "za": codes(rng, left)}
    zero = rng.choice([np.zeros(columns, right), codes(rng, right), codes(rng, right, columns)])
    stored = {"b": codes(rng, right, depth, columns), "zb": zero}
    loaded = load(
        model([node("MatMulInteger", "a,b,za,zb")], inputs, stored), tmp_path, device="cpu"
    )
    assert "integer_product" in launches(loaded, **inputs)
    expected = (inputs["a"].astype(int) - inputs["za"]) @ (stored["b"].astype(int) - zero)
    np.testing.assert_array_equal(run(loaded, inputs)[0], expected)


@pytest.mark.parametrize("kind", ["dense", "grouped", "depthwise"])
def test_convolution_of_codes_is_exact(kind, seed, tmp_path):
    rng = random.Random(f"{kind} {seed}")
    rank = rng.choice([1, 2, 2, 2] + [3] * (kind != "depthwise"))
    sizes, kernel, stride, padding, dilation, _ = draw_window(rng, rank)
    groups, channels, filters = {
        "dense": (1, rng.choice(MEDIUM), rng.choice(MEDIUM)),
        "grouped": (3, 4 * rng.randint(1, 5), rng.choice(SMALL)),
        "depthwise": (rng.choice(MEDIUM[1:]), 1, 1),
    }[kind]
    left, right = rng.choices([np.uint8, np.int8], k=2)
    inputs = {"x": codes(rng, left, rng.randint(1, 2), groups * channels, *sizes)}
    stored = {
        "w": codes(rng, right, groups * filters, channels, *kernel),
        "zx": codes(rng, left),
        "zw": codes(rng, right, groups * filters) * rng.randrange(2),
    }
    window = {"strides": stride, "pads": padding, "dilations": dilation, "group": groups}
    proto = model([node("ConvInteger", "x,w,zx,zw", **window)], inputs, stored)
    loaded = load(proto, tmp_path, device="cpu")
    assert "integer_product" in launches(loaded, **inputs)

    x = torch.tensor(inputs["x"].astype(float) - stored["zx"])
    w = torch.tensor((stored["w"].astype(float).T - stored["zw"]).T)
    amounts = [padding[i + side] for i in reversed(range(rank)) for side in (0, rank)]
    convolve = getattr(functional, f"conv{rank}d")
    expected = convolve(functional.pad(x, amounts), w, None, stride, 0, dilation, groups)
    np.testing.assert_array_equal(run(loaded, inputs)[0], expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("tail", ["none", "relu6", "residual", "silu", "pool", "concat"])
def test_a_block_between_quantisers_stays_in_codes(tail, dtype, seed):
    rng = random.Random(seed)
    channels, middle = rng.choice([3, 16, 21, 40]), 120 if dtype == "uint8" else -8
    weight, scales = (
        codes(rng, np.int8, channels, channels, 3, 3),
        floats(channels) ** 2 / 2e3 + 1e-4,
    )
    weight, scales, bias = constant(weight), constant(scales), constant(floats(channels, seed=1))

    def rounded(x, scale):
        zero = plait.tensor(middle, dtype=dtype, device="cpu")
        return plait.dequantize(plait.quantize(x, scale, zero), scale, zero)

    def block(x):
        x = rounded(x, 0.03)
        y = plait.conv2d(x, plait.dequantize(weight, scales, axis=0), bias, padding=1)
        y = rounded(plait.clip(y, 0, 6) if tail == "relu6" else y, 0.05)
        if tail == "residual":
            y = rounded(plait.relu(x + y), 0.041)
        if tail == "silu":
            y = rounded(y * rounded(plait.sigmoid(y), 1 / 130), 0.041)
        if tail == "pool":
            y = rounded(plait.max_pool2d(y, 2), 0.05)
        return rounded(plait.concat([y, x], 1), 0.05) if tail == "concat" else y

    x = floats(2, channels, 9, 14, seed=seed)
    actual, names = compiled(block, x)
    assert names.count("integer_product") == 1
    assert not any(op in name for name in names for op in ("convolution", "sigmoid", "relu"))
    assert ("max_pool" in names) == (tail == "pool")
    assert ("lookup" in names) == (tail in ("silu", "concat"))
    # A sum that lies on the edge between two codes may round either way.
    steps = np.abs(actual - block(constant(x)).numpy()) / 0.05
    assert steps.max() < 2
    assert np.mean(steps > 0.01) < 2e-3


def test_max_pooling_of_codes(seed):
    rng = random.Random(seed)
    rank, size = rng.randint(1, 2), rng.randint(2, 4)
    x = codes(rng, np.uint8, 2, rng.choice(MEDIUM), *[rng.randint(8, 20) for _ in range(rank)])
    window = {"stride": rng.randint(1, 3), "padding": 1, "dilation": rng.randint(1, 2)}
    window["ceil_mode"], name = rng.random() < 0.5, f"max_pool{rank}d"
    actual, names = compiled(lambda x: getattr(plait, name)(x, size, **window), x)
    assert "max_pool" in names
    expected = getattr(functional, name)(torch.tensor(x).float(), size, **window)
    np.testing.assert_array_equal(actual, expected)


def test_quantising_and_dequantising_round_as_defined():
    x = np.concatenate([np.arange(-300, 300, dtype=np.float32) / 4, f32([np.inf, -np.inf])])
    actual, _ = compiled(lambda x: plait.quantize(x, 0.5, 7, "uint8"), x)
    np.testing.assert_array_equal(actual, np.clip(np.round(x / 0.5) + 7, 0, 255))
    restored, _ = compiled(lambda x: plait.dequantize(x, 0.3, 7) + 1, actual)
    np.testing.assert_array_equal(restored, (f32(actual) - 7) * f32(0.3) + 1)
