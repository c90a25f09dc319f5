"""Each element of a convolution, and of its gradients, is accurate relative to its own terms.

Winograd's algorithm mixes the pixels of a tile, so these are the inputs that it could spoil.
"""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import plait
from op_table import MODES, normal, run

pytestmark = pytest.mark.parametrize("device", ["cpu"], indirect=True)

# The first takes tiles of 4 x 4 and the second of 2 x 2. Both have cut-off tiles at the edges.
SHAPES = [(1, 40, 26, 23), (2, 72, 9, 10)]
FILTERS = 44
OUTLIERS = [1e3, 1e4, 1e6, -3.4e38, math.inf, math.nan]
# As a share of the sum of the terms' magnitudes.
TOLERANCE = 3e-6


def filters_for(shape):
    return normal(FILTERS, shape[1], 3, 3) / (9 * shape[1])


def exactly(function, *arrays):
    return function(*[torch.tensor(x).double() for x in arrays]).numpy()


def assert_accurate(actual, function, *arrays):
    """`function` is PyTorch's, and only adds and multiplies."""
    actual, expected = actual.numpy(), exactly(function, *arrays)
    terms = exactly(function, *map(np.abs, arrays))
    special = ~np.isfinite(expected)
    np.testing.assert_array_equal(actual[special], expected[special])
    # Whether such a sum overflows depends on the order of its terms.
    finite = ~special & (terms < np.finfo(np.float32).max)
    error = np.abs(actual[finite] - expected[finite])
    np.testing.assert_array_less(error, TOLERANCE * terms[finite] + 1e-45)


def check_convolution(x, w, mode, padding=1):
    y = run(lambda x, w: plait.conv2d(x, w, padding=padding), [*map(plait.tensor, (x, w))], mode)
    assert_accurate(y, lambda x, w: functional.conv2d(x, w, padding=padding), x, w)


def check_gradients(x, w, dy, **options):
    leaves = [plait.parameter(x), plait.parameter(w)]
    dx, dw = plait.grad((plait.conv2d(*leaves, **options) * plait.tensor(dy)).sum(), leaves)
    oracle = torch.nn.grad
    assert_accurate(dx, lambda w, dy: oracle.conv2d_input(x.shape, w, dy, **options), w, dy)
    assert_accurate(dw, lambda x, dy: oracle.conv2d_weight(x, w.shape, dy, **options), x, dy)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("outlier", OUTLIERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_an_outlier_changes_nothing_beyond_its_reach(shape, outlier, mode, device):
    x = normal(*shape)
    x[0, :, 1, 0] = x[-1, 7, -1, -2] = outlier
    for padding in [0, 1, 2]:
        check_convolution(x, filters_for(shape), mode, padding)


@pytest.mark.parametrize("outlier", [1e6, -3.4e38])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_outlier_that_cancels_between_two_channels(shape, outlier, device):
    x, w = normal(*shape), filters_for(shape)
    x[0, :2, 3, 3] = outlier
    w[:, 1] = -w[:, 0]
    check_convolution(x, w, "model")


@pytest.mark.parametrize("shape", SHAPES)
def test_an_outlier_behind_a_larger_channel(shape, device):
    x, w = normal(*shape), filters_for(shape)
    x[:, 0] *= 1e8
    w[:, 0] /= 1e8
    x[0, 1, 3, 3] = 1e7
    # Within the reach of an outlier that is hidden so, errors go by the largest tap that meets it.
    w[:, 1] = np.sign(w[:, 1]) * w[:, 1].std()
    check_convolution(x, w, "model")


@pytest.mark.parametrize("mode", ["eager", "model"])
@pytest.mark.parametrize("outlier", [1e6, 1e30, math.inf, math.nan])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_outlier_among_the_weights(shape, outlier, mode, device):
    x, w = np.abs(normal(*shape)), filters_for(shape)
    x[:, 3, 2:] = 0
    x[:, :, :, :3] = 0
    w[5, 3, 0, 1] = outlier
    check_convolution(x, w, mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_window_of_zeros_gives_exactly_the_bias(shape, mode, device):
    x, w, bias = normal(*shape) ** 2, np.abs(filters_for(shape)), normal(FILTERS)
    x[:, :, 2:15, 2:14] = 0
    operands = [*map(plait.tensor, (x, w, bias))]
    root, y = run(
        lambda x, w, bias: (plait.conv2d(x, w).sqrt(), plait.conv2d(x, w, bias)), operands, mode
    )
    np.testing.assert_allclose(root, np.sqrt(exactly(functional.conv2d, x, w)), rtol=1e-5)
    assert (y.numpy()[:, :, 2:13, 2:12] == bias[:, None, None]).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_zeros_in_the_only_channels_or_taps_that_a_filter_reads(shape, device):
    x, w = normal(*shape) ** 2, np.abs(filters_for(shape))
    x[:, :8, 1:4, 1:4] = 0
    w[::2, 8:] = 0
    w[1::4, :, 1:] = 0
    check_convolution(x, w, "model")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", SHAPES)
def test_tiles_that_are_computed_directly_get_the_whole_epilogue(shape, mode, device):
    def layer(library, x, w, bias, residual):
        return library.tanh(library.clip(library.conv2d(x, w, bias, padding=1) + residual, -1, 2))

    x = normal(*shape)
    x[0, 0, 1, 1], x[-1, 5, -1, -1] = -math.inf, math.nan
    arrays = [x, filters_for(shape), normal(FILTERS), normal(shape[0], FILTERS, *shape[2:])]
    y = run(lambda *operands: layer(plait, *operands), [*map(plait.tensor, arrays)], mode)
    np.testing.assert_allclose(y, exactly(lambda *xs: layer(torch, *xs), *arrays), atol=1e-6)


@pytest.mark.parametrize("outlier", [1e4, 1e6, -1e37, math.inf, math.nan])
@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_with_an_outlier_in_the_input(shape, outlier, device):
    x, dy = normal(*shape), normal(shape[0], FILTERS, *shape[2:])
    # Some taps never meet the first, which is at the edge. The loss ignores the second's reach.
    x[0, 3, -1, -1] = x[0, 9, 2, 2] = x[-1, 20, 3, 3] = outlier
    dy[0, :, 1:4, 1:4] = 0
    check_gradients(x, filters_for(shape), dy, padding=1)


@pytest.mark.parametrize("outlier", [1e6, -1e37, math.inf, math.nan])
@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_with_an_outlier_in_the_result_s_gradient(shape, outlier, device):
    x, dy = np.maximum(normal(*shape), 0), normal(shape[0], FILTERS, *shape[2:])
    dy[0, 4, 2, 3] = outlier
    check_gradients(x, filters_for(shape), dy, padding=1)


@pytest.mark.parametrize("value", [math.inf, math.nan])
@pytest.mark.parametrize(
    ("size", "options"),
    [
        (3, {"stride": 2, "padding": 1}),
        (5, {"stride": (3, 2), "padding": 4, "groups": 2}),
        (2, {"stride": 2, "dilation": 3}),
    ],
)
def test_a_strided_convolution_s_gradient_keeps_to_its_reach(size, options, value, device):
    x, w = normal(1, 4, 13, 12), normal(6, 4 // options.get("groups", 1), size, size)
    dy = normal(*functional.conv2d(torch.tensor(x), torch.tensor(w), **options).shape)
    dy[0, 1, 2, 2] = value
    check_gradients(x, w, dy, **options)


def test_the_bits_do_not_depend_on_the_threads(device):
    x = normal(2, 40, 26, 23)
    x[:, :, ::7, ::9] *= 1e5
    leaves = [plait.parameter(x), plait.parameter(filters_for(x.shape))]
    results, before = [], plait.get_num_threads()
    try:
        for threads in [1, 3]:
            plait.set_num_threads(threads)
            y = plait.conv2d(*leaves, padding=1)
            results.append(
                [each.numpy().tobytes() for each in [y, *plait.grad((y * y).sum(), leaves)]]
            )
    finally:
        plait.set_num_threads(before)
    assert results[0] == results[1]
