"""Millions of equal terms, whose rounding errors all point one way unless the sums are pairwise."""

import math

import numpy as np
import pytest

import plait
from op_table import run

pytestmark = pytest.mark.parametrize("device", ["cpu"], indirect=True)

COUNT = 3_000_000
TENTH = float(np.float32(0.1))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((COUNT,), 0),
        ((COUNT, 3), 0),
        ((3, COUNT), 1),
        ((150_000, 64), 0),
        ((50_000, 40, 3), (0, 2)),
    ],
)
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_reductions(shape, axis, mode, device):
    def reductions(x):
        return x.sum(axis), x.mean(axis), plait.logsumexp(x, axis), plait.var(x, axis)

    # The first element of each line stands out, so that the others' exponentials are not 1.
    x = np.full(shape, 0.1, np.float32)
    np.moveaxis(x, axis, range(np.size(axis)))[(0,) * np.size(axis)] = 1
    exact = x.astype(np.float64)
    expected = exact.sum(axis), exact.mean(axis), np.log(np.exp(exact).sum(axis)), exact.var(axis)
    for ours, theirs in zip(run(reductions, [plait.tensor(x)], mode), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_more_ones_than_a_float32_can_count(dtype, device):
    ones = plait.broadcast_to(plait.ones((1, 2), dtype=dtype), (2**25, 2))
    assert ones.sum(0).tolist() == [2**25] * 2


def test_softmax_and_norms_along_the_first_axis(device):
    x = np.full((COUNT, 2), 0.1, np.float32)
    x[::2] = 0.7
    y = plait.softmax(plait.tensor(x), 0)
    np.testing.assert_allclose(y[0], 2 / COUNT / (1 + math.exp(-0.6)), rtol=2e-6)
    y = plait.batch_norm(plait.tensor(x), None, None, training=True)
    np.testing.assert_allclose(y[0], 0.3 / math.sqrt(0.09 + 1e-5), rtol=2e-6)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, COUNT, 1), (100, 40_000, 19)])
def test_deep_products(rows, depth, columns, device):
    a = np.full((rows, depth), 0.1, np.float32) + np.arange(rows, dtype=np.float32)[:, None]
    b, bias = plait.ones((depth, columns)), np.arange(columns, dtype=np.float32) * -1000
    y = plait.compile(lambda a, b: plait.relu(a @ b + plait.tensor(bias)))(plait.tensor(a), b)
    products = a.sum(1, np.float64, keepdims=True)
    assert (abs(y.numpy() - np.maximum(products + bias, 0)) < 1e-5 * products).all()


@pytest.mark.parametrize(("channels", "size"), [(1, 1500), (16, 500)])
def test_a_convolution_s_gradients_and_its_mean(channels, size, device):
    x = plait.full((1, channels, size + 2, size + 2), 0.1)
    leaves = [plait.parameter(plait.ones(shape)) for shape in [(16, channels, 3, 3), (16,)]]
    dw, db = plait.grad((plait.conv2d(x, *leaves) * 0.1).sum(), leaves)
    np.testing.assert_allclose(dw, size**2 * TENTH**2, rtol=1e-5)
    np.testing.assert_allclose(db, size**2 * TENTH, rtol=2e-6)
    mean = plait.compile(lambda x: plait.conv2d(x, leaves[0][..., :1, :1]).mean((2, 3)))(x)
    np.testing.assert_allclose(mean, channels * TENTH, rtol=2e-6)


def test_large_pooling_windows(device):
    x = plait.full((1, 2, 1200, 1200), 0.1)
    for y in [plait.avg_pool2d(x, 1200), plait.adaptive_avg_pool2d(x, 2)]:
        np.testing.assert_allclose(y, TENTH, rtol=2e-6)


def test_the_gradient_of_a_window_too_large_for_a_half_to_count(device):
    x = plait.parameter(plait.ones((1, 1, 2**16), dtype="float16"))
    (dx,) = plait.grad(plait.avg_pool1d(x, 2**16).sum() * 1024, [x])
    assert (dx.numpy() == 1024 / 2**16).all()


def test_scatter_add_and_cumulative_sum(device):
    tenths, indices = plait.full((COUNT,), 0.1), plait.arange(COUNT) % 2
    y = plait.scatter_add(plait.tensor([1.0, 2, 3]), indices, tenths)
    np.testing.assert_allclose(y, np.array([1, 1, 0]) * COUNT / 2 * TENTH + [1, 2, 3], rtol=2e-7)
    np.testing.assert_allclose(plait.cumulative_sum(tenths)[-1], COUNT * TENTH, rtol=2e-7)
