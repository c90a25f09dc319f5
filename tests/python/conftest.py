"""What all Python tests share: the `device` fixture, and Hypothesis's settings."""

import hypothesis
import pytest

import plait

# Seeded, so that a failure repeats; with no deadline, since a first call compiles.
hypothesis.settings.register_profile(
    "plait",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("plait")


@pytest.fixture(params=[device.name for device in plait.devices()])
def device(request):
    """The name of each device in turn. It is the default device during the test."""
    outer = plait.get_device()
    plait.set_device(request.param)
    yield request.param
    plait.set_device(outer)
