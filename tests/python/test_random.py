"""Random numbers: their distributions, and that they are the same however they are computed."""

import numpy as np
import pytest
import torch

import plait

COUNT = 20_000
NORMAL = torch.distributions.Normal(1.0, 2.0)


def normal_cdf(x):
    return NORMAL.cdf(torch.tensor(x, dtype=torch.float64)).numpy()


def truncated_cdf(x):
    return (normal_cdf(x) - normal_cdf(0.0)) / (normal_cdf(7.0) - normal_cdf(0.0))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "arguments", "cdf"),
    [
        ("rand", (), lambda x: x),
        ("uniform", (-1, 3), lambda x: (x + 1) / 4),
        ("randn", (), lambda x: normal_cdf(2 * x + 1)),
        ("normal", (1, 2), normal_cdf),
        ("truncated_normal", (1, 2, 0, 7), truncated_cdf),
    ],
)
def test_distributions(name, arguments, cdf, dtype, device):
    plait.seed(1)
    first, second = (getattr(plait, name)(COUNT, *arguments, dtype=dtype) for _ in range(2))
    assert (first.dtype, first.device) == (dtype, device)
    x = first.numpy()
    shares = cdf(np.sort(x))
    assert 0 <= shares[0] <= shares[-1] <= 1
    # Kolmogorov and Smirnov's bound at 0.1%, and four standard errors of a correlation.
    assert np.abs(shares - np.arange(COUNT) / COUNT).max() < 1.95 / COUNT**0.5
    for other in (np.roll(x, 1), second.numpy()):
        assert abs(np.corrcoef(x, other)[0, 1]) < 4 / COUNT**0.5


def test_integers(device):
    plait.seed(2)
    values, counts = np.unique(plait.randint(-2, 3, COUNT).numpy(), return_counts=True)
    assert values.tolist() == [-2, -1, 0, 1, 2]
    np.testing.assert_allclose(counts, COUNT / 5, rtol=0.06)
    order = plait.randperm(100).tolist()
    assert order != sorted(order) == list(range(100))


def test_the_stream_is_splitmix64():
    def outputs(state):
        while True:
            state = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            yield z ^ z >> 31

    plait.set_rng_state(5)
    elements = outputs(next(outputs(5)))
    assert plait.rand(3).tolist() == [(next(elements) >> 40) / 2**24 for _ in range(3)]


def draws():
    ones = plait.ones((3, 50))
    return plait.rand((4, 30)), plait.randint(0, 1000, 7), plait.dropout(ones), plait.rand(())


def test_every_device_and_mode_draws_the_same(device):
    def two_rounds(function):
        plait.seed(3)
        return [[x.tolist() for x in function()] for _ in range(2)]

    with plait.device_scope("cpu"):
        expected = two_rounds(draws)
    assert expected[0] != expected[1]
    assert two_rounds(draws) == expected
    assert two_rounds(plait.compile(draws)) == expected
    assert two_rounds(plait.trace(draws)) == expected


@pytest.mark.parametrize("compiled", [False, True])
def test_dropout_passes_the_gradient_where_it_passed_the_value(compiled, device):
    plait.seed(4)
    x = plait.ones(COUNT, requires_grad=True)
    y = (plait.compile(plait.dropout) if compiled else plait.dropout)(x, 0.75)
    y.sum().backward()
    assert set(y.tolist()) == {0, 4}
    assert y.mean().item() == pytest.approx(1, abs=0.05)
    assert x.grad.tolist() == y.tolist()
    assert plait.dropout(x, 0.75, training=False).min().item() == 1
    assert plait.dropout(x, 1).max().item() == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plait.rand(2, "int32"), "see randint"),
        (lambda: plait.randint(3, 3, 1), "no integer from 3 up to 3"),
        (lambda: plait.normal(2, std=-1), "cannot be -1"),
        (lambda: plait.rand(-2), "negative"),
        (lambda: plait.dropout(plait.ones(2), 1.5), "from 0 to 1, not 1.5"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(plait.Error, match=message):
        call()
