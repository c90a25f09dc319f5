"""What all Python tests share: options, the `device` and `seed` arguments, and settings."""

import gc
import os

import hypothesis
import pytest

import plait
import selection

os.environ["KERAS_BACKEND"] = "torch"
os.environ["KERAS_TORCH_DEVICE"] = "cpu"
# PoCL then compiles each kernel once, and not twice.
os.environ["POCL_WORK_GROUP_SPECIALIZATION"] = "0"
# Parallel workers already fill the cores, so PyTorch's threads would only spin waiting for one
# another. plait keeps its threads, since they are under test.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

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
    parser.addoption("--devices", help="with commas between; the default is in conftest.py")
    parser.addoption(
        "--subset",
        choices=["all", "covering", "rest"],
        default="all",
        help="`covering` samples the cases of emulated GPUs and exporters; `rest` is what it omits",
    )
    parser.addoption("--shard", metavar="I/N", help="run only the Ith of N parts, counted from 1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The collected tests and imported libraries stay alive, so garbage collection skips them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """The subset is chosen before -k and -m apply, so they do not change it. The shard is after."""

    def keep(chosen):
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]

    if (subset := config.getoption("subset")) != "all":
        covering = selection.covering(items)
        keep(covering if subset == "covering" else set(items) - covering)
    yield
    if shard := config.getoption("shard"):
        keep(selection.shard(items, *map(int, shard.split("/"))))


def devices_for(test):
    """An emulated GPU is slow to compile for, so it gets only the tests that are marked for it."""
    if chosen := test.config.getoption("devices"):
        return [plait.Device(name).name for name in chosen.split(",")]
    takes_all = test.get_closest_marker("emulated")
    return [each.name for each in plait.devices() if takes_all or "emulated" not in each.features]


@pytest.fixture
def device(request):
    """The name of each device in turn. It is the default device during the test."""
    outer = plait.get_device()
    plait.set_device(request.param)
    yield request.param
    plait.set_device(outer)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that is marked for emulated GPUs has to leave out float64 by itself."""
    try:
        return (yield)
    except plait.Error as error:
        if "cannot compute in float64" in str(error) and not item.get_closest_marker("emulated"):
            pytest.skip("the device has no float64")
        raise


def pytest_generate_tests(metafunc):
    """A test that does not list its own gets each device, and each of --seeds."""
    marks = [*metafunc.definition.iter_markers("parametrize")]

    def lacks(name):
        return name in metafunc.fixturenames and not any(name in mark.args[0] for mark in marks)

    if lacks("device"):
        metafunc.parametrize("device", devices_for(metafunc.definition), indirect=True)
    if lacks("seed"):
        metafunc.parametrize("seed", range(metafunc.config.getoption("seeds")))
