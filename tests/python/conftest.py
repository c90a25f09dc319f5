"""What all Python tests share: the `device` and `seed` arguments, and Hypothesis's settings."""

import os

import hypothesis
import pytest

import plait

os.environ["KERAS_BACKEND"] = "torch"
os.environ["KERAS_TORCH_DEVICE"] = "cpu"

# Seeded, so that a failure repeats; with no deadline, since a first call compiles.
hypothesis.settings.register_profile(
    "plait",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("plait")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=60, help="how many seeds each random test tries")


@pytest.fixture(params=[device.name for device in plait.devices()])
def device(request):
    """The name of each device in turn. It is the default device during the test."""
    outer = plait.get_device()
    plait.set_device(request.param)
    yield request.param
    plait.set_device(outer)


def pytest_generate_tests(metafunc):
    """A test that takes `seed`, and does not list its values, runs for each of --seeds."""
    listed = any("seed" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "seed" in metafunc.fixturenames and not listed:
        metafunc.parametrize("seed", range(metafunc.config.getoption("seeds")))
