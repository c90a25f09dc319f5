"""What is particular to OpenCL and WebGPU. The op tables run on them too."""

import os
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
import zoo
from op_table import Row, assert_close, float_dtypes, index, mask, real
from plait import optim
from processes import run_python
from test_kernel_shapes import convolution_row, has_kinks, matmul_row, pooling_row

pytestmark = pytest.mark.emulated


@pytest.fixture(autouse=True)
def only_portable(device):
    if not device.startswith(("opencl", "webgpu")):
        pytest.skip("it is for OpenCL and WebGPU")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def output_of(program, device, **settings):
    paths = os.pathsep.join(sys.path)
    return run_python(program, PLAIT_DEVICE=device, PYTHONPATH=paths, **settings)


def test_an_emulated_gpu_is_never_the_default(device):
    names = [each.name for each in plait.devices()]
    is_emulated = "emulated" in plait.Device(device).features
    assert (names.index(device) > names.index("cpu")) == is_emulated
    assert output_of("import plait; print(plait.get_device())", "").stdout == f"{names[0]}\n"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("draw_row", [matmul_row, convolution_row, pooling_row])
def test_random_shapes(draw_row, seed):
    row = draw_row(random.Random(seed))
    row.check_values("model")
    if not has_kinks(row):
        row.check_gradients("compiled")


TILED = """
from op_table import Row, real
for row in [
    Row("relu(a @ b + c)", real(2, 150, 40), real(40, 132), real(132)),
    Row("a.mT @ b.mT", real(3, 37, 131), real(3, 70, 37)),
    Row("conv2d(a, b, stride=2, padding=1, groups=2)", real(2, 16, 19, 20), real(24, 8, 3, 3)),
]:
    row.check_values("compiled")
row.check_gradients("compiled")
"""


@pytest.mark.parametrize(
    "tile",
    [*(pytest.param(x, marks=pytest.mark.zoo) for x in ["32x32", "64x64", "128x64"]), "128x128"],
)
def test_each_tile(tile, device):
    output_of(TILED, device, PLAIT_TILE=tile)


def test_a_deep_product_is_split_and_keeps_its_epilogue():
    row = Row("tanh(a @ b + c)", real(16, 8192), real(8192, 12, scale=0.01), real(12))
    plan = plait.compile(row.function(plait)).explain(*row.draw("float32").for_plait())
    assert [launch.name for launch in plan.launches] == ["matmul", "matmul+add+tanh"]
    row.check_values("compiled")


def test_a_convolution_takes_its_whole_epilogue():
    operands = real(1, 16, 9, 9), real(32, 16, 3, 3, scale=0.1), real(32)
    row = Row("y = conv2d(a, b, c, padding=1); sum(y * sigmoid(y), (2, 3))", *operands)
    plan = plait.compile(row.function(plait)).explain(*row.draw("float32").for_plait())
    assert (
        sum(
            "sigmoid" in x.name or "silu" in x.name
            for x in plan.launches
            if "convolution" in x.name
        )
        == 1
    )
    for dtype in ["float32", *float_dtypes()]:
        row.check_values("model", dtype)


@pytest.mark.parametrize(
    "row",
    [
        # Rows and columns so long that several blocks share each.
        Row("mean(a * a), max(a), argmin(a)", real(300_003)),
        Row("mean(a * a, 0), softmax(a, 0)", real(20_000, 12)),
        Row("softmax(a), layer_norm(a)", real(40, 768)),
        Row("take(a, b, 0)", real(700, 8), index(700, 8000)),
        Row("scatter_add(a, b, c, 0)", real(5, 4), index(5, 3000, 4), real(3000, 4)),
        # Neighbours of fewer than four bytes share a word, alone and as vectors.
        Row("logical_not(a), logical_not(a[:, 1:]), any(a, 1)", mask(100, 100)),
    ],
    ids=repr,
)
def test_large_extents(row):
    row.check_values("compiled")
    row.check_values("compiled", "float16")


def test_more_blocks_than_one_axis_of_a_launch_counts():
    x = plait.ones((4099, 1)).clone() + plait.arange(4099.0)
    assert x.size > 65535 * 256
    np.testing.assert_array_equal(x.numpy(), np.broadcast_to(np.arange(1, 4100), x.shape))


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_inputs_need_no_alignment(dtype):
    whole = plait.tensor(np.arange(100 * 100 + 8) % 3, dtype)
    function = plait.compile(lambda x: (x + 1, x @ x[:, :12]))
    for start in [0, 1, 3, 4]:
        x = whole[start : start + 100 * 100].reshape(100, 100)
        exact = (np.arange(start, start + 100 * 100) % 3).reshape(100, 100).astype(dtype)
        np.testing.assert_array_equal(x, exact)
        for actual, expected in zip(function(x), [exact + 1, exact @ exact[:, :12]], strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_vectors_of_long_elements_need_no_more_alignment(dtype):
    x = plait.arange(16386, dtype=dtype)
    assert not (x[2:] == x[:-2]).any().item()
    assert plait.compile(lambda x: x[2:] - x[:-2])(x).tolist() == [2] * 16384


def test_a_long_sum_takes_in_all_its_terms():
    distances = plait.compile(lambda a, b: abs(a[:, None] - b).sum(0))
    assert distances(plait.ones(70_000), plait.zeros(2049)).tolist() == [70_000] * 2049


LOST = """
import os
import plait

for _ in range(3):
    try:
        x = plait.ones((512, 512))
        (plait.tanh(x[:, :, None] - x[0, :64]).sum(0) + plait.ones(1)).numpy()
    except plait.Error as error:
        print(error, flush=True)
# The kernel that was given up on is still running, and would crash as its compiler is unloaded.
os._exit(0)
"""


def test_a_lost_device_is_an_error(device):
    if "llvmpipe" not in plait.Device(device).description:
        pytest.skip("only Mesa's drivers can be made to lose a device")
    # They take a wait of more than so many milliseconds for a hang.
    result = run_python(LOST, PLAIT_DEVICE=device, MESA_VK_MAX_TIMEOUT=1)
    assert result.stdout.count("the device is lost") == 3


def test_a_device_without_float64_only_stores_and_converts_it(device):
    values = np.array([0, -1 / 3, 1e-30, 1 + 2.0**-24, 1 + 3 * 2.0**-24, 1e300, -np.inf, np.nan])
    x = plait.tensor(values, "float64")
    np.testing.assert_array_equal(plait.flip(x), values[::-1])
    with np.errstate(over="ignore"):
        narrow = values.astype("float32")
    np.testing.assert_array_equal(x.astype("float32").astype("float64"), narrow)
    if "float64" not in plait.Device(device).features:
        for compute in (plait.sqrt, plait.sum, lambda x: x.astype("int64")):
            with pytest.raises(plait.Error, match=f"{device} cannot compute in float64"):
                compute(x)


@pytest.mark.parametrize("bad", [50, -51, 2**40])
def test_an_index_out_of_range_is_an_error(bad):
    table = plait.parameter(plait.tensor(normal(50, 4)))

    @plait.compile
    def step(ids):
        table.assign(table * 1)
        return plait.take(table, ids, 0)

    with pytest.raises(plait.Error, match=f"index {bad} is out of range for size 50"):
        plait.take(table, plait.tensor([1, bad]), 0)
    # A step that assigns does not wait, so the error comes with the next result.
    late = step(plait.tensor([1, bad]))
    with pytest.raises(plait.Error, match=f"index {bad} is out of range for size 50"):
        late.numpy()
    np.testing.assert_array_equal(step(plait.tensor([1, -1])), normal(50, 4)[[1, -1]])


def test_threads_share_a_device():
    function = plait.compile(lambda x: plait.tanh(x * 2).sum(0))
    home = plait.get_device()

    def call(seed):
        x = normal(7, 5) + seed / 100
        if seed % 3 == 0:
            table, ids = plait.tensor(x, device=home), plait.tensor([1, 7 + seed], device=home)
            with pytest.raises(plait.Error, match=f"index {7 + seed} is out of range"):
                plait.take(table, ids, 0)
        assert_close(function(plait.tensor(x, device=home)), np.tanh(x * 2).sum(0), 1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(200)))


def test_a_card_has_the_memory_that_cuda_reports(device):
    card = plait.Device(device)
    same = [
        x for x in plait.devices() if x.name[:4] == "cuda" and x.description in card.description
    ]
    if not same:
        pytest.skip("CUDA does not know this device")
    assert card.memory_bytes == pytest.approx(same[0].memory_bytes, rel=0.05)


OUT_OF_MEMORY = """
import resource
import plait

def block():
    return plait.ones((1 << 24,)).clone()

print(plait.sum(block()).item())
device = plait.get_device()
if "emulated" in device.features and device.name.startswith("webgpu"):
    # lavapipe takes the process's own memory.
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
held = []
try:
    while True:
        held.append(block())
except plait.Error as error:
    print(error)
held.clear()
print(plait.sum(block()).item())
"""


def test_running_out_of_memory_is_an_error_that_passes(device):
    before, error, after = output_of(
        OUT_OF_MEMORY, device, POCL_MEMORY_LIMIT="1"
    ).stdout.splitlines()
    assert f"{device} is out of memory" in error
    assert float(before) == float(after) == 1 << 24
    with pytest.raises(plait.Error, match=r"out of memory|cannot index"):
        plait.ones((1 << 46,)).clone()


TRAINING = """
import sys
import numpy as np
import plait
from plait import nn, optim

x = np.random.default_rng(0).standard_normal((640, 20), "float32")
net = nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = optim.Adam(net.parameters(), lr=0.03)
history = plait.fit(
    net, optimizer, (x, x[:, :3].argmax(1)), epochs=2, progress=False,
    schedule=optim.CosineAnnealingLR(optimizer, 40), schedule_each_step=True,
    callbacks=[plait.Callback(on_step=lambda _: print("STEP", file=sys.stderr, flush=True))],
)
print(*history["loss"])
"""


def test_a_training_step_downloads_only_its_scores(device):
    ours = output_of(TRAINING, device, PLAIT_DEBUG="1")
    expected = np.float64(output_of(TRAINING, "cpu").stdout.split())
    np.testing.assert_allclose(np.float64(ours.stdout.split()), expected, 1e-4)
    for step in ours.stderr.split("STEP\n")[2:19]:
        # The scores have 16 bytes, and each launch that looks labels up adds a report of 16.
        (size,) = map(int, re.findall(r"^download (\d+) bytes$", step, re.MULTILINE))
        assert size in (16, 32, 48)


BASELINE = """
import plait
import test_portable_gpus as tests
from op_table import Row, index, real
device = plait.get_device()
assert set(device.features) <= {"emulated"}
tests.test_a_device_without_float64_only_stores_and_converts_it(device.name)
many = Row("a + b + c + d + e + f + g + h + take(i, j, 0)", *[real(5)] * 9, index(5, 5))
many.check_values("compiled")
Row("softmax(a), argmax(a, 1), a > 0", real(3, 67)).check_values("compiled", "float16")
"""


def test_no_optional_feature_is_needed(device):
    ours = output_of(BASELINE + TRAINING, device, PLAIT_BASELINE="1").stdout.split()
    np.testing.assert_allclose(
        np.float64(ours), np.float64(output_of(TRAINING, "cpu").stdout.split()), 1e-4
    )


def test_one_graph_runs_on_all_devices():
    def trained(places):
        with plait.Graph().as_default(), plait.Session(device="cpu") as session:
            y = x = plait.placeholder("float32", [None, 4])
            for place in places:
                with plait.device_scope(place):
                    y = plait.tanh(y @ plait.Variable(normal(4, 4)))
            step = optim.Adam(lr=0.1).minimize(loss := plait.mean(y * y))
            session.run(plait.global_variables_initializer())
            feeds = {x: normal(3, 4)}
            assert {each.device.name for each in session.profile(step, feeds).launches} == {*places}
            return [session.run([step, loss], feeds)[1] for _ in range(4)]

    names = [each.name for each in plait.devices()]
    np.testing.assert_allclose(trained(names), trained(["cpu"] * len(names)), 1e-4)


def test_opencl_programs_are_cached_on_disk(device, tmp_path):
    if not device.startswith("opencl"):
        pytest.skip("Vulkan's and Metal's drivers have caches of their own")

    def run(size):
        program = f"import plait; print((plait.ones({size}).clone() * {size})[0].item())"
        assert float(output_of(program, device, PLAIT_CACHE_DIR=str(tmp_path)).stdout) == size
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("opencl/*.kernel")}

    first = run(40)
    assert first
    assert run(56) == first


@pytest.mark.zoo
@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_pretrained_models_match_the_cpu(name):
    import timm

    if name == "minilm":
        model = plait.load(zoo.MODELS[name].onnx(), device="cpu")
        inputs = [*zoo.MODELS[name].inputs(2, 24).values()]
    else:
        import torch

        inputs = [*zoo.images(2, 96).values()]
        module = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        model = plait.from_torch(module, tuple(map(torch.from_numpy, inputs)), device="cpu")
    expected = model(*inputs).numpy()
    model.to(plait.get_device())
    actual = model(*inputs)
    assert actual.device == plait.get_device()
    assert_close(actual, expected, 1e-4)
