"""A module of plait's and one of PyTorch's with the same state, and how to compare them."""

import numpy as np
import torch

import plait


def assert_close(actual, expected, scale=None):
    """Within 1e-4 of the largest expected value."""
    expected = expected.detach().numpy()
    atol = 1e-4 * (scale or np.abs(expected).max())
    np.testing.assert_allclose(actual.numpy(), expected, rtol=0, atol=atol, strict=True)


def assert_same_state(ours, theirs):
    state = ours.state_dict()
    assert sorted(state) == sorted(theirs.state_dict())
    for name, value in theirs.state_dict().items():
        assert_close(state[name], value)


def scrambled(module):
    """Fresh biases, gains and statistics are 0 or 1, and would hide mistakes."""
    for name, value in module.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            value.normal_(0, 0.1)
        elif value.ndim == 1:
            value.uniform_(0.5, 1.5)
    return module


def twins(make):
    torch.manual_seed(0)
    ours, theirs = make(plait.nn), scrambled(make(torch.nn))
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    return ours, theirs
