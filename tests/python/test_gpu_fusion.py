"""On a GPU, kernels compute values anew and share their passes, to move less memory."""

import types

import numpy as np
import pytest

import plait
from op_table import Row, real

pytestmark = pytest.mark.emulated

NORM = "batch_norm(conv2d(a, b), None, None, c, d, training=True)"
IMAGES = real(8, 8, 6, 6), real(16, 8, 1, 1), real(16), real(16)


@pytest.fixture(autouse=True)
def only_gpus(device):
    if device == "cpu":
        pytest.skip("the CPU's arithmetic is too dear for that")


def backward_launches(row):
    operands = row.draw("float32").as_parameters()

    norm = plait.nn.BatchNorm2d(16)

    def tracking(x, _mean, _variance, weight, bias, training):
        return plait.batch_norm(x, norm.running_mean, norm.running_var, weight, bias, training)

    library = types.SimpleNamespace(**vars(plait) | {"batch_norm": tracking})

    def gradients(dy, *operands):
        (y,) = row.function(library)(*operands)
        return y, plait.grad(y, operands, grad_outputs=[dy @ dy.mT @ dy])

    (y,) = row.function(plait)(*operands)
    plan = plait.compile(gradients).explain(plait.ones(y.shape).clone(), *operands)
    return [x.name for x in plan.launches if x.name != "copy"]


@pytest.mark.parametrize(
    ("row", "passes"),
    [
        # The first sample's mean; the statistics, the result; the gradient's sums, the gradient.
        (Row(f"relu({NORM})", *IMAGES), 3),
        (Row(f"relu({NORM} + e)", *IMAGES, real(8, 16, 6, 6)), 3),
        # The result; the input's gradient; those of the weight and the bias.
        (Row("layer_norm(a @ b, c, d)", real(4, 9, 8), real(8, 24), real(24), real(24)), 3),
    ],
    ids=repr,
)
def test_the_sums_of_a_norm_share_their_passes(row, passes):
    names = backward_launches(row)
    assert sum("reduce" in name for name in names) == passes, names
    row.check_values("compiled")
    row.check_gradients("compiled")


def test_a_variance_in_one_pass_keeps_its_digits_far_from_zero():
    x = np.random.default_rng(0).normal(1000, 0.1, (64, 4, 8, 8)).astype("float32")
    norm = plait.compile(lambda x: plait.batch_norm(x, None, None, training=True, eps=0))
    np.testing.assert_allclose(norm(plait.tensor(x)).numpy().std((0, 2, 3)), 1, 1e-4)


@pytest.mark.parametrize("first", [1e4, np.inf])
def test_moments_in_one_pass_do_not_depend_on_the_first_element(first):
    x = np.random.default_rng(0).standard_normal((64, 4, 32, 32), "float32")
    x[0, :, 0, 0] = first

    @plait.compile
    def moments(x):
        centre = plait.mean(x, (0, 2, 3), keepdims=True)
        return centre.flatten(), plait.mean(plait.square(x - centre), (0, 2, 3))

    mean, variance = moments(plait.tensor(x))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(mean, x.mean((0, 2, 3), float), 1e-4)
        np.testing.assert_allclose(variance, x.var((0, 2, 3), float), 1e-4)


@pytest.mark.parametrize(("axis", "shape"), [(0, (1, 600)), (1, (600, 1)), (1, (600, 600))])
def test_a_kernel_may_use_the_average_that_it_updates(axis, shape):
    x = np.random.default_rng(0).standard_normal((600, 600), "float32")
    average = plait.variable(plait.ones(shape))

    @plait.compile
    def step(x):
        mean = plait.mean(x, axis, keepdims=True)
        other = plait.flip(mean)
        average.assign(average * 0.5 + mean)
        return x - average, other

    expected = np.ones(shape)
    for _ in range(2):
        expected = expected * 0.5 + x.mean(axis, keepdims=True)
        np.testing.assert_allclose(step(plait.tensor(x))[0], x - expected, atol=1e-5)
