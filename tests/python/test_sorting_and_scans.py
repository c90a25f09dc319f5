"""Sorts, top-k, scans and masks against NumPy and PyTorch, at sizes that reach every path.

A GPU works on tiles of 1,024 or 2,048 elements. The CPU's threads share rows of over 65,536.
"""

import numpy as np
import pytest
import torch

import plait

pytestmark = pytest.mark.emulated

INTEGERS = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
SCANS = {
    "sum": np.add.accumulate,
    "prod": np.multiply.accumulate,
    "max": np.maximum.accumulate,
    "min": np.minimum.accumulate,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[1, 5])
def threads(request):
    outer = plait.get_num_threads()
    plait.set_num_threads(request.param)
    yield
    plait.set_num_threads(outer)


def stable_order(x, axis=-1, descending=False):
    """NaN is the largest value, the zeros tie, and ties keep their order in both directions."""
    ranks = np.unique(x, return_inverse=True, equal_nan=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def with_ties(rng, shape):
    return np.round(rng.normal(size=shape) * np.prod(shape) ** 0.5).astype("float32") / 7


def every_kind_of(rng, dtype, shape):
    """A tensor of random bits and extreme values, and an array of the same numbers."""
    if dtype == "bool":
        array = rng.random(shape) < 0.5
        return plait.tensor(array), array
    stored = np.dtype("float16" if dtype == "bfloat16" else dtype)
    width = 8 * stored.itemsize
    sign = 1 << width - 1
    bits = rng.integers(0, 2 * sign, shape, f"uint{width}")
    extremes = [0, 1, sign - 1, sign, sign + 1, 2 * sign - 1]
    if dtype in FLOATS:
        infinity = 0x7F80 if dtype == "bfloat16" else int(np.array(np.inf, dtype).view(bits.dtype))
        extremes += [base + infinity + step for base in (0, sign) for step in (-1, 0, 1)]
    picked = rng.choice(np.array(extremes, bits.dtype), shape)
    bits = np.where(rng.random(shape) < 0.3, picked, bits)
    if dtype != "bfloat16":
        return plait.tensor(bits.view(dtype)), bits.view(dtype)
    halves = torch.from_numpy(bits.view("int16")).view(torch.bfloat16)
    return plait.tensor(halves), (bits.astype("uint32") << 16).view("float32")


def skip_without(dtype, device):
    if dtype == "float64" and "float64" not in plait.Device(device).features:
        pytest.skip("the device has no float64")


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *[((length,), 0) for length in [65, 2048, 2049, 4096, 7000, 65_536, 70_001, 131_072]],
        *[((700, length), 1) for length in [1, 2, 8, 9, 48, 49]],
        ((5, 1025), 1),
        ((3, 6145), 1),
        ((2, 66_000), 1),
        ((2500, 3), 0),
        ((4, 130, 33), 1),
    ],
    ids=str,
)
def test_sorting(shape, axis, rng, device):
    x = with_ties(rng, shape)
    for descending in [False, True]:
        order = stable_order(x, axis, descending)
        np.testing.assert_array_equal(plait.argsort(plait.tensor(x), axis, descending), order)
    np.testing.assert_array_equal(plait.sort(plait.tensor(x), axis), np.sort(x, axis))


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_sorting_each_dtype(dtype, rng, device):
    for shape in [(40, 30), (2, 5000)]:
        x, array = every_kind_of(rng, dtype, shape)
        for descending in [False, True]:
            order = stable_order(array, 1, descending)
            np.testing.assert_array_equal(plait.argsort(x, 1, descending), order)
            np.testing.assert_array_equal(plait.topk(x, 9, 1, descending).indices, order[:, :9])


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "uint32", "float64"])
def test_radix_sorts(dtype, rng, device):
    """A GPU takes these from 4,096 elements on, times two for each byte of the dtype."""
    length = (4096 << np.dtype(dtype).itemsize) + 3001
    x, array = every_kind_of(rng, dtype, (1 if dtype == "float64" else 3, length))
    np.testing.assert_array_equal(plait.argsort(x), stable_order(array))
    found = plait.topk(x, length - 3000).indices
    np.testing.assert_array_equal(found, stable_order(array, 1, True)[:, :-3000])


@pytest.mark.parametrize(
    ("shape", "axis", "ks"),
    [
        ((300, 8), 1, [1, 2, 8]),
        ((70, 100), 1, [1, 8, 9, 33, 100]),
        ((3, 2049), 1, [1, 512, 513, 2049]),
        ((2, 20_000), 1, [5, 300, 2048, 2049, 5000, 19_999]),
        ((200_000,), 0, [1, 50, 512, 7000, 40_000]),
        ((3000, 5), 0, [7, 1000]),
    ],
    ids=str,
)
def test_topk(shape, axis, ks, rng, device):
    x = with_ties(rng, shape)
    for largest in [True, False]:
        order = stable_order(x, axis, largest)
        for k in ks:
            values, indices = plait.topk(plait.tensor(x), k, axis, largest)
            np.testing.assert_array_equal(indices, order.take(range(k), axis))
            np.testing.assert_array_equal(values, np.take_along_axis(x, indices.numpy(), axis))


@pytest.mark.parametrize("slope", [-1, 0, 1])
def test_rows_that_are_already_in_order(slope, device):
    x = np.arange(9000, dtype="float32") * slope
    order = stable_order(x, 0, True)
    np.testing.assert_array_equal(plait.argsort(plait.tensor(x), 0, True), order)
    for k in [3, 700]:
        np.testing.assert_array_equal(plait.topk(plait.tensor(x), k).indices, order[:k])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *[((length,), 0) for length in [65, 2048, 2049, 8193, 100_001]],
        *[((700, length), 1) for length in [1, 2, 8, 9, 100]],
        ((300, 9000), 1),
        ((3, 40_000), 1),
        ((9000, 3), 0),
        ((17_000, 33), 0),
        ((50, 5, 7), 1),
        ((3, 300, 1100), 1),
    ],
    ids=str,
)
def test_scans(shape, axis, rng, device):
    """All these sums and products are exact, in any order."""
    steps = rng.integers(-9, 10, shape).astype("float32")
    signs = np.where(steps < 0, -1, 1).astype("float32")
    walk = steps.cumsum(axis)
    for name, x in {"sum": steps, "prod": signs, "max": walk, "min": walk}.items():
        found = getattr(plait, f"cumulative_{name}")(plait.tensor(x), axis)
        np.testing.assert_array_equal(found, SCANS[name](x, axis), name)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_scans_of_integers(dtype, rng, device):
    x, array = every_kind_of(rng, dtype, (9000, 2))
    wide = "uint64" if dtype == "uint64" else "int64"
    for name, scan in SCANS.items():
        expected = scan(array, 0, wide if name in ["sum", "prod"] else dtype)
        found = getattr(plait, f"cumulative_{name}")(x, 0)
        np.testing.assert_array_equal(found.numpy(), expected, name, strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_sum_is_rounded_once(dtype, rng, device):
    skip_without(dtype, device)
    x = torch.from_numpy(rng.integers(0, 4, 10_000))
    found = plait.cumulative_sum(plait.tensor(x.numpy()).astype(dtype))
    expected = x.cumsum(0).to(getattr(torch, dtype))
    np.testing.assert_array_equal(found.astype("float32"), expected.float())


@pytest.mark.parametrize("shape", [(1_000_000,), (20_000, 40)], ids=str)
def test_long_sums_keep_their_precision(shape, rng, device):
    x = rng.random(shape, "float32")
    found = plait.cumulative_sum(plait.tensor(x))
    np.testing.assert_allclose(found, x.cumsum(0, "float64"), rtol=5e-7)


def test_scans_keep_nans_infinities_and_signed_zeros(device):
    x = np.full((4, 10_000), -0.0, "float32")
    x[1, 5000] = np.nan
    x[2, [3000, 9000]] = np.inf, -np.inf
    x[3, 2047:7000:2] = 0
    theirs = torch.from_numpy(x)
    with np.errstate(invalid="ignore"):
        sums = np.add.accumulate(x, 1)
    for found, expected in [
        (plait.cumulative_sum(plait.tensor(x), 1).numpy(), sums),
        (plait.cumulative_max(plait.tensor(x), 1).numpy(), theirs.cummax(1).values.numpy()),
        (plait.cumulative_min(plait.tensor(x), 1).numpy(), theirs.cummin(1).values.numpy()),
    ]:
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(
            np.signbit(found[found == 0]), np.signbit(expected[found == 0])
        )


VIEWS = {
    "reversed": lambda m, x: m.flip(x, 1),
    "transposed": lambda m, x: m.permute_dims(x, (2, 0, 1)),
    "sliced": lambda m, x: x[1:, 3::2, 1:],
    "offset": lambda m, x: x[1:],
    "broadcast": lambda m, x: m.broadcast_to(x[:, :1], (3, 70, 37)),
}


@pytest.mark.parametrize("dtype", ["int8", "float32", "int64"])
@pytest.mark.parametrize("view", VIEWS)
def test_views(view, dtype, rng, device):
    array = rng.integers(-3, 4, (3, 71, 37)).astype(dtype)
    x, array = VIEWS[view](plait, plait.tensor(array)), VIEWS[view](np, array)
    for axis in range(3):
        np.testing.assert_array_equal(plait.argsort(x, axis), stable_order(array, axis))
        np.testing.assert_array_equal(plait.cumulative_sum(x, axis), array.cumsum(axis))
        np.testing.assert_array_equal(plait.cumulative_max(x, axis), SCANS["max"](array, axis))
    np.testing.assert_array_equal(plait.nonzero(x), np.nonzero(array))
    mask = VIEWS[view](np, rng.random((3, 71, 37)) < 0.5)
    np.testing.assert_array_equal(x[plait.tensor(mask)], array[mask])


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
@pytest.mark.parametrize(
    "shape", [(65,), (2048,), (2049,), (100_001,), (3000, 7), (5, 1, 3000), (9, 8, 70, 1)], ids=str
)
def test_masks(shape, share, rng, device):
    mask = rng.random(shape) < share
    x = rng.random((2, *shape, 3), "float32")
    np.testing.assert_array_equal(plait.nonzero(plait.tensor(mask)), np.nonzero(mask))
    np.testing.assert_array_equal(plait.tensor(x)[:, plait.tensor(mask)].numpy(), x[:, mask])
    np.testing.assert_array_equal(plait.tensor(x)[1, plait.tensor(mask), 2].numpy(), x[1, mask, 2])
    y = plait.tensor(x)
    y[:, plait.tensor(mask)] = plait.tensor(-x[:, mask])
    np.testing.assert_array_equal(y, np.where(mask[..., None], -x, x))


def test_threads_that_share_a_row(threads, rng):
    x = with_ties(rng, (300_000,))
    order = stable_order(x, 0, True)
    on_cpu = plait.tensor(x, device="cpu")
    np.testing.assert_array_equal(plait.argsort(on_cpu, 0, True), order)
    for k in [1, 100, 15_000, 40_000]:
        np.testing.assert_array_equal(plait.topk(on_cpu, k).indices, order[:k])
    np.testing.assert_array_equal(plait.nonzero(on_cpu > 0), np.nonzero(x > 0))


def test_sums_do_not_depend_on_the_number_of_threads(threads, rng):
    x = plait.tensor(rng.normal(size=200_000), device="cpu")
    # So many rows get a thread each.
    rows = plait.cumulative_sum(plait.broadcast_to(x, (5, 200_000)), 1)
    np.testing.assert_array_equal(plait.cumulative_sum(x), rows[4])
    np.testing.assert_allclose(rows[4], x.numpy().cumsum(), atol=1e-10)


GRADIENTS = {
    "sum": (lambda x: plait.cumulative_sum(x, 1), lambda x: x.cumsum(1)),
    "prod": (lambda x: plait.cumulative_prod(x, 1), lambda x: x.cumprod(1)),
    "max": (lambda x: plait.cumulative_max(x, 1), lambda x: x.cummax(1).values),
    "min": (lambda x: plait.cumulative_min(x, 0), lambda x: x.cummin(0).values),
    "sort": (lambda x: plait.sort(x, 1), lambda x: x.sort(stable=True, dim=1).values),
    "topk": (
        lambda x: plait.topk(x, 5, 1).values,
        lambda x: x.sort(stable=True, dim=1, descending=True).values[:, :5],
    ),
    "mask": (lambda x: x[x > 0], lambda x: x[x > 0]),
}


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name, compiled, rng, device):
    ours, theirs = GRADIENTS[name]
    array = rng.choice(np.float32([-1, 1]), (4, 9000))
    array[1, 2100] = array[2, [0, 9]] = array[3, [70, 2499]] = 0
    array[:, [40, 50]] = 2, 0.5
    twin = torch.tensor(array, requires_grad=True)
    expected = theirs(twin)
    dy = rng.integers(-3, 4, expected.shape).astype("float32")
    expected.backward(torch.from_numpy(dy))
    x = plait.parameter(plait.tensor(array))
    y = (plait.compile(ours) if compiled else ours)(x)
    np.testing.assert_array_equal(y.detach(), expected.detach())
    np.testing.assert_array_equal(plait.grad((y * plait.tensor(dy)).sum(), [x])[0], twin.grad)


@pytest.mark.parametrize("name", ["prod", "max"])
def test_gradients_along_an_outer_axis_and_of_the_second_order(name, rng, device):
    array = rng.choice(np.float32([-1, 1]), (300, 40))
    array[[5, 200, 250], [0, 1, 1]] = 0
    weights = rng.integers(-3, 4, array.shape).astype("float32")
    twin, x = torch.tensor(array, requires_grad=True), plait.parameter(plait.tensor(array))
    theirs = twin.cumprod(0) if name == "prod" else twin.cummax(0).values
    ours = getattr(plait, f"cumulative_{name}")(x, 0)
    for _ in range(2):
        loss = ((theirs + 1) ** 2 * torch.from_numpy(weights)).sum()
        (theirs,) = torch.autograd.grad(loss, twin, create_graph=True)
        loss = ((ours + 1) ** 2 * plait.tensor(weights)).sum()
        (ours,) = plait.grad(loss, [x], create_graph=True)
        np.testing.assert_array_equal(ours.detach(), theirs.detach())


def test_an_infinite_gradient_reaches_only_its_own_maximum(device):
    x = plait.parameter(plait.arange(9000).astype("float32") // 3 * 3 - plait.arange(9000) % 3)
    dy = np.ones(9000, "float32")
    dy[7000] = np.inf
    expected = np.zeros(9000, "float32")
    expected[::3] = dy.reshape(-1, 3).sum(1)
    (dx,) = plait.grad((plait.cumulative_max(x) * plait.tensor(dy)).sum(), [x])
    np.testing.assert_array_equal(dx, expected)


@pytest.mark.parametrize("shape", [(0,), (1,), (0, 100), (100, 0), (100, 1)], ids=str)
def test_empty_and_single_lines(shape, rng, device):
    array = rng.random(shape, "float32")
    x = plait.parameter(plait.tensor(array))
    np.testing.assert_array_equal(plait.argsort(x), np.zeros(shape))
    np.testing.assert_array_equal(plait.topk(x, shape[-1]).indices, np.zeros(shape))
    np.testing.assert_array_equal(plait.nonzero(x), np.nonzero(array))
    np.testing.assert_array_equal(x[x > 0.5].detach(), array[array > 0.5])
    for name in SCANS:
        y = getattr(plait, f"cumulative_{name}")(x, -1)
        np.testing.assert_array_equal(y.detach(), array)
        np.testing.assert_array_equal(plait.grad(y.sum(), [x])[0], np.ones(shape))


def test_a_compiled_training_step_in_half_precision(rng, device):
    """The small integers here are exact in bfloat16."""
    array = rng.integers(-2, 3, (6, 16)).astype("float32")
    weights = rng.integers(-2, 3, (16, 80)).astype("float32")
    w = plait.parameter(plait.tensor(weights))

    def step(x):
        y = x @ w
        peaks = plait.cumulative_max(y, 1)
        return peaks, plait.topk(y, 3).indices, plait.grad(peaks[:, ::20].sum(), [w])[0]

    peaks, best, dw = plait.compile(step, dtype="bfloat16")(plait.tensor(array))
    twin = torch.tensor(weights, requires_grad=True)
    expected = (torch.from_numpy(array) @ twin).cummax(1).values
    expected[:, ::20].sum().backward()
    np.testing.assert_array_equal(peaks.detach(), expected.detach())
    np.testing.assert_array_equal(best, stable_order(array @ weights, 1, True)[:, :3])
    np.testing.assert_array_equal(dw, twin.grad)


def test_a_compiled_write_through_a_mask_has_gradients(rng, device):
    def doubled(x):
        y = x * 1
        y[x > 0] = x[x > 0] * 2
        return y

    compiled = plait.compile(doubled)
    for shift in [0, 1, -9]:
        array = rng.normal(shift, size=(50, 60)).astype("float32")
        x = plait.parameter(plait.tensor(array))
        y, slopes = compiled(x), np.where(array > 0, 2, 1)
        np.testing.assert_array_equal(y.detach(), array * slopes)
        np.testing.assert_array_equal(plait.grad(y.sum(), [x])[0], slopes)
