"""Floats over their whole range, with infinities, NaN and signed zeros, against PyTorch."""

import math

import numpy as np
import pytest
import torch

import plait
import torch_twin
from op_table import MODES, Row, given, run

INF, NAN = math.inf, math.nan
SPECIAL = np.float32([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, -2, -2.5, 3, -3, 1e30, INF, -INF, NAN])
MAGNITUDES = np.concatenate([np.geomspace(1e-37, 3e38, 3001), np.linspace(0, 110, 4401)])
SWEEP = np.concatenate([MAGNITUDES, -MAGNITUDES, SPECIAL, [8388607.5, 0.49999997]], dtype="float32")

EPSILON = 2.0**-23
SMALLEST_NORMAL = 2.0**-126

# The error that each function may have: a relative one in units of float32's epsilon, plus an
# absolute one where its formula cancels.
BOUNDS = {
    **dict.fromkeys("negative abs sign floor ceil trunc round relu isnan isinf".split(), (0, 0)),
    **dict.fromkeys("square reciprocal sqrt".split(), (1, 0)),
    **dict.fromkeys("rsqrt exp expm1 log log1p tanh erf sigmoid silu softplus".split(), (4, 0)),
    **dict.fromkeys("sin cos hardsigmoid hardswish".split(), (4, 2 * EPSILON)),
    "gelu": (4, 4 * EPSILON),
}


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("op", BOUNDS)
def test_unary_ops_over_the_whole_range(op, mode, device):
    x = SWEEP
    if op in ("gelu", "silu", "hardswish"):
        x = x[np.isfinite(x)]  # PyTorch's own kernels disagree on infinity times zero.
    if op == "sign":
        x = x[~np.isnan(x)]  # PyTorch gives 0 for NaN, and NumPy gives NaN.
    expected = getattr(torch_twin, op)(torch.tensor(x).double()).float().numpy()
    actual = run(getattr(plait, op), [plait.tensor(x)], mode).numpy()
    relative, absolute = BOUNDS[op]
    # Times x, a sigmoid that underflows leaves results a hundred times larger than itself.
    underflow = SMALLEST_NORMAL * (100 if op == "silu" else 1)
    np.testing.assert_allclose(actual, expected, relative * EPSILON, absolute + underflow)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "op",
    "add subtract multiply divide floor_divide remainder fmod pow maximum minimum equal not_equal "
    "less less_equal greater greater_equal logical_and logical_or logical_xor".split(),
)
def test_binary_ops_on_every_pair_of_special_values(op, dtype, mode, device):
    a, b = SPECIAL.astype(dtype)[:, None], SPECIAL.astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, op)(a, b)
    actual = run(getattr(plait, op), [plait.tensor(a), plait.tensor(b)], mode).numpy()
    np.testing.assert_allclose(actual, expected, 4 * np.finfo(dtype).eps, SMALLEST_NORMAL)


def with_one(value, *shape):
    """Noise, with `value` in one place of every second row."""

    def draw(rng):
        x = rng.standard_normal(shape)
        for row in x.reshape(-1, shape[-1])[::2]:
            row[rng.integers(shape[-1])] = value
        return x

    return draw


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("value", [NAN, INF, -INF])
@pytest.mark.parametrize(
    "source",
    [
        "max(a, -1), min(a, -1), max(a, 2), min(a), sum(a, -1), mean(a, 2)",
        "argmax(a, -1), argmin(a, -1), argmax(a, 2)",
        "sort(a), argsort(a, -1, True), topk(a, 3)[1]",
        "cumulative_sum(a, -1)",
        "softmax(a), softmax(a, 2)",
        "log_softmax(a)",
        "layer_norm(a)",
        "max_pool2d(a, 2), avg_pool2d(a, 2)",
        "relu(a), clip(a, -1, 1), leaky_relu(a)",
        "relu(a @ b), clip(a @ b, 0, 6)",
        "relu(conv2d(a, b[:2, :2, None, None]))",
        "a * 0, a - a, a / a, a == a, 0 / a",
        "where(isnan(a) | isinf(a), 0, a), tril(a), pad(a, (1, 1))",
    ],
)
def test_nan_and_infinity_reach_what_depends_on_them_and_nothing_else(source, value, mode, device):
    Row(source, with_one(value, 1, 2, 6, 35), with_one(1, 35, 19)).check_values(mode)


@pytest.mark.parametrize("mode", MODES)
def test_signed_zeros_survive(mode, device):
    def reciprocals(x):
        return 1 / plait.stack([-x, x - 0, x * 1, abs(x), 0 - x, plait.ceil(x - 0.5), x * -0.0])

    x = plait.tensor([0.0, -0.0])
    signs = [[-1, 1], [1, -1], [1, -1], [1, 1], [1, 1], [-1, -1], [-1, 1]]
    np.testing.assert_array_equal(run(reciprocals, [x], mode), np.multiply(signs, INF))


@pytest.mark.parametrize("mode", MODES)
def test_reducing_nothing_gives_the_identity(mode, device):
    results = run(lambda x: (x.sum(1), x.max(1), x.min(1)), [plait.zeros((2, 0))], mode)
    assert [y.tolist() for y in results] == [[0, 0], [-INF, -INF], [INF, INF]]


@pytest.mark.parametrize("mode", MODES)
def test_a_query_with_no_key_gives_zeros_and_finite_gradients(mode, device):
    x = plait.tensor([[1.0], [1.0]], requires_grad=True)
    mask = plait.tensor([[True, True], [False, False]])
    y = run(lambda x, mask: plait.scaled_dot_product_attention(x, x, x, mask), [x, mask], mode)
    assert y.tolist() == [[1], [0]]
    row = Row("scaled_dot_product_attention(a, a, a, b)", given(x.tolist()), given(mask.tolist()))
    row.check_gradients(mode)


@pytest.mark.parametrize("mode", MODES)
def test_a_power_of_zero_has_finite_gradients(mode, device):
    Row("pow(a, b)", given([0.0, 0, 0]), given([0.0, 1, 2])).check_gradients(mode)


@pytest.mark.parametrize("mode", MODES)
def test_norms_keep_their_precision_far_from_zero(mode, device):
    # The mean of the squares less the square of the mean would have no correct digit.
    x = np.float32(4096 + np.arange(128).reshape(2, 64) % 7)
    expected = torch_twin.layer_norm(torch.tensor(x).double())
    np.testing.assert_allclose(run(plait.layer_norm, [plait.tensor(x)], mode), expected, atol=1e-3)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_pooling_a_constant_gives_that_constant(device):
    assert (plait.avg_pool2d(plait.ones((1, 9, 14, 14)), 7).numpy() == 1).all()
    assert np.signbit(plait.max_pool2d(-plait.zeros((1, 9, 14, 14)), 2).numpy()).all()
