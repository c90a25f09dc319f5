"""The layers between convolutions keep an image's layout, and take few passes over it."""

import numpy as np
import pytest

import plait
from onnx_graphs import assert_close, f32, floats, i64, load, model, node, run, run_oracle
from op_table import Row, given, real

pytestmark = pytest.mark.emulated

IMAGE = real(2, 16, 9, 11), real(48, 16, 1, 1)


def launches(row):
    plan = plait.compile(row.function(plait)).explain(*row.draw("float32").for_plait())
    return [(launch.name, int(np.prod(launch.shape))) for launch in plan.launches]


def copies_between_convolutions(row, size):
    steps = launches(row)
    first = next(i for i, (name, _) in enumerate(steps) if name.startswith("convolution"))
    return steps[first:].count(("copy", size))


def between_convolutions(source, *operands):
    """The source makes a tensor of 48 channels from y, and may use the operands from d on."""
    return Row(f"y = conv2d(a, b); conv2d({source}, c)", *IMAGE, real(8, 48, 1, 1), *operands)


@pytest.mark.parametrize(
    "norm",
    ["group_norm(y, 4, d, e)", "group_norm(y + 300, 1)", "instance_norm(y, None, None, d, e)"],
)
def test_a_group_norm_copies_no_image(norm, device):
    row = between_convolutions(f"silu({norm})", real(48), real(48))
    assert copies_between_convolutions(row, 2 * 48 * 9 * 11) == 0
    row.check_values("compiled")
    row.check_gradients("compiled")


@pytest.mark.parametrize("groups", [1, 4, 12])
def test_a_group_norm_as_onnx_files_have_it(groups, device, tmp_path):
    inputs = {"x": floats(2, 12, 5, 7)}
    stored = {
        "w": floats(12, 12, 1, 1),
        "rows": i64([0, groups, -1]),
        "shape": i64([2, 12, 5, 7]),
        **{name: floats(groups, seed=i) for i, name in enumerate(["gain", "offset"])},
        **{name: floats(12, 1, 1, seed=i) for i, name in enumerate(["scale", "shift"])},
    }
    nodes = [
        node("Conv", "x,w", "c"),
        node("Reshape", "c,rows", "r"),
        node("InstanceNormalization", "r,gain,offset", "n"),
        node("Reshape", "n,shape", "s"),
        node("Mul", "scale,s", "m"),
        node("Add", "m,shift"),
    ]
    proto = model(nodes, inputs, stored)
    loaded = load(proto, tmp_path)
    assert not any("layer_norm" in x.name for x in loaded.explain(**inputs).launches)
    assert_close(run(loaded, inputs)[0], run_oracle(proto, inputs)[0])


@pytest.mark.parametrize(
    "source",
    [
        "pad(y, (1, 2, 3, 0), 'reflect')",
        "interpolate(y, (13, 20), mode='nearest')",
        "pad(interpolate(y, scale_factor=2, mode='nearest'), (1, 1, 1, 1), 'replicate')",
    ],
)
def test_gathers_along_both_axes_are_one(source, device):
    row = between_convolutions(source)
    assert sum(name.count("take") for name, _ in launches(row)) == 1
    row.check_values("compiled")
    row.check_gradients("compiled")


def test_rolling_two_axes_is_one_gather(device):
    row = Row(
        "y = concat([a[:, 3:], a[:, :3]], 1); concat([y[:, :, -2:], y[:, :, :-2]], 2)",
        real(2, 7, 5, 32),
    )
    assert [name for name, _ in launches(row)] == ["take_along_axis"]
    row.check_values("compiled")


@pytest.mark.parametrize(
    "source",
    [
        "concat([a[:, :3], a[:, 1:5]], 1)",
        "concat([a[:, ::2], a[:, 1::2]], 1)",
        "concat([flip(a[:, 3:], 2), a[:, :3]], 1)",
        "concat([a[:, 3:, :, :], flip(a, 1)[:, :3]], 1)",
    ],
)
def test_what_only_looks_like_a_roll(source, device):
    Row(source, real(2, 7, 5, 32)).check_values("compiled")


def test_merged_gathers_still_check_their_indices(device):
    rows, columns = (plait.tensor(x, device="cpu") for x in ([0, 1], [0, 5]))
    picked = plait.compile(lambda x: plait.take(plait.take(x, rows, 1), columns, 2))
    with pytest.raises(plait.Error, match="5 is out of range"):
        picked(plait.ones((8, 3, 5))).numpy()


def test_a_pixel_shuffle_is_one_copy(device):
    split = "reshape(y, (2, 48, 2, 2, 24, 20))"
    shuffled = f"reshape(permute_dims({split}, (0, 1, 4, 2, 5, 3)), (2, 48, 48, 40))"
    row = Row(
        f"y = conv2d(a, b); conv2d({shuffled}, c)",
        *(real(2, 8, 24, 20), real(192, 8, 1, 1), real(8, 48, 1, 1)),
    )
    assert copies_between_convolutions(row, 2 * 192 * 24 * 20) == 1
    row.check_values("compiled")


@pytest.mark.parametrize("shape", [(3, 100, 272), (70, 36, 40), (2, 3, 20000)])
def test_large_transpositions(shape, device):
    Row("a.mT + b", real(*shape), real(shape[0], shape[2], shape[1])).check_values("compiled")


def test_kernels_write_into_their_concat(device):
    operands = real(3, 40), real(3, 24)
    row = Row("concat([exp(a), tanh(b)], 1)", *operands)
    assert sorted(dict(launches(row))) == ["exp", "tanh"]
    row.check_values("compiled")
    row = Row("stack([exp(a), tanh(a)], 1)", *operands[:1])
    assert sorted(dict(launches(row))) == ["exp", "tanh"]
    row.check_values("compiled")
    Row("y = exp(a); concat([y, b, y * 2, y], 1), sum(y)", *operands).check_values("compiled")


@pytest.mark.parametrize("slope", [0.2, 1.5, -0.5, 0])
def test_a_leaky_relu_keeps_special_values(slope, device):
    values = f32([np.nan, np.inf, -np.inf, 0, -0.0, 3, -3])
    actual = plait.compile(lambda x: plait.leaky_relu(x, slope))(plait.tensor(values)).numpy()
    with np.errstate(invalid="ignore"):
        expected = np.where(values > 0, values, values * f32(slope))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[3:5]), np.signbit(expected[3:5]))


@pytest.mark.parametrize("filters", [3, 16])
def test_a_nan_reaches_only_its_own_windows(filters, device):
    x = np.ones((1, 32, 6, 20))
    x[0, 5, 2, 9] = np.nan
    Row("conv2d(a, b, padding=2)", given(x), real(filters, 32, 5, 5)).check_values("compiled")


@pytest.mark.parametrize(("batch", "channels", "squeezed"), [(1, 960, 40), (3, 21, 5)])
def test_squeeze_and_excitation(batch, channels, squeezed, device):
    row = Row(
        "a * sigmoid(conv2d(silu(conv2d(mean(a, (2, 3), True), b, c)), d, e))",
        real(batch, channels, 3, 3),
        *(real(squeezed, channels, 1, 1, scale=0.1), real(squeezed)),
        *(real(channels, squeezed, 1, 1, scale=0.1), real(channels)),
    )
    assert not {"silu", "sigmoid"} & set(dict(launches(row)))
    row.check_values("compiled")
