"""quantize(), dequantize() and the narrow dtypes, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import plait
from exports import check_saved
from onnx_graphs import f32, floats

INTEGERS = ["int4", "uint4", "int2", "uint2"]
BYTES = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = [*BYTES, "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
NARROW = [*INTEGERS, *FLOATS, "float8_e8m0fnu"]


def limits_of(dtype):
    return (ml_dtypes.iinfo if "int" in dtype else ml_dtypes.finfo)(np.dtype(dtype))


def every_code(dtype):
    return np.arange(2 ** limits_of(dtype).bits, dtype=np.uint8).view(dtype)


def assert_same(actual, expected):
    """The same dtype and numbers, where a zero has a sign and NaN has none."""
    assert actual.dtype == expected.dtype.name
    actual, expected = actual.numpy().astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


@pytest.fixture(params=["eager", "compiled"])
def run(request, device):
    wrap = plait.compile if request.param == "compiled" else lambda function: function
    return lambda function, *arrays: wrap(function)(*map(plait.tensor, arrays))


@pytest.mark.parametrize("dtype", NARROW)
def test_every_code_converts_and_comes_back(dtype, run):
    codes = every_code(dtype)
    numbers = codes.astype(np.float32)
    assert_same(run(lambda x: plait.astype(x, "float32"), codes), numbers)
    assert_same(run(lambda x: plait.astype(x, dtype), numbers), codes)
    assert_same(run(lambda x: plait.bitcast(x, "uint8"), codes), codes.view(np.uint8))
    assert_same(run(lambda x: plait.bitcast(x, dtype), codes.view(np.uint8)), codes)


@pytest.mark.parametrize("dtype", [*FLOATS, "float8_e8m0fnu"])
def test_ties_their_neighbours_and_overflows_round_as_in_ml_dtypes(dtype, run):
    numbers = every_code(dtype).astype(np.float32)
    numbers = np.unique(numbers[np.isfinite(numbers)])
    ties = (numbers[1:] / 2) + (numbers[:-1] / 2)
    beyond = numbers[-1] * f32([1.02, 1.05, 1.1, 1.2, 1.6])
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), beyond, -beyond])
    # ml_dtypes rounds every subnormal float32 up on its way to float8_e8m0fnu.
    x = np.append(x[np.abs(x) >= np.finfo(np.float32).tiny], f32([np.inf, -np.inf, 0, -0.0]))
    assert_same(run(lambda x: plait.astype(x, dtype), x), x.astype(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_floats_are_truncated(dtype, run):
    whole = np.arange(-40, 40)
    assert_same(run(lambda x: plait.astype(x, dtype), whole), whole.astype(dtype))
    real = np.linspace(limits_of(dtype).min, limits_of(dtype).max, 50, dtype=np.float32)
    assert_same(run(lambda x: plait.astype(x, dtype), real), real.astype(dtype))


MOVES = {
    "transpose": (lambda x: x.T.reshape(-1), None),
    "slice": (lambda x: x[::-1, 1::2], None),
    "gather": (lambda x: x[[1, 1, 0]], None),
    "concat": (lambda x: plait.concat([x, x[:1]]), lambda x: np.concatenate([x, x[:1]])),
    "broadcast": (lambda x: plait.broadcast_to(x, (3, *x.shape)), lambda x: np.stack([x] * 3)),
}


@pytest.mark.parametrize("dtype", ["int4", "uint2", "float8_e5m2", "float4_e2m1fn"])
@pytest.mark.parametrize("move", MOVES)
def test_narrow_tensors_move(move, dtype, run):
    ours, theirs = MOVES[move]
    x = every_code(dtype).reshape(2, -1)
    assert_same(run(ours, x), (theirs or ours)(x))


def test_narrow_tensors_take_no_arithmetic(device):
    with pytest.raises(plait.Error, match="int4"):
        plait.add(*[plait.tensor(every_code("int4"))] * 2)


# The shape of the scale for a tensor of [6, 10], the options, and how NumPy spreads it.
GRAINS = {
    "tensor": ((), {}, lambda values: values),
    "rows": ((6,), {"axis": 0}, lambda values: values[:, None]),
    "columns": ((10,), {"axis": -1}, lambda values: values),
    "blocks": ((6, 3), {"block_size": 4}, lambda values: values.repeat(4, 1)[:, :10]),
}


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", *INTEGERS, *FLOATS])
@pytest.mark.parametrize("grain", GRAINS)
def test_quantizes_and_dequantizes(grain, dtype, run):
    shape, options, spread = GRAINS[grain]
    rng = np.random.default_rng(0)
    lowest, highest = float(limits_of(dtype).min), float(limits_of(dtype).max)
    scale = f32(2.0 ** rng.integers(-2, 3, shape))
    zero_point = np.asarray(rng.integers(0, 2, shape)).astype(dtype)
    # Halves of steps, of which some are out of range.
    x = np.round(floats(6, 10) * 2 * highest) / 2 * spread(scale)

    steps = x / spread(scale)
    offset = spread(zero_point).astype(np.float32)
    codes = np.clip((np.rint(steps) if "int" in dtype else steps) + offset, lowest, highest)
    codes = codes.astype(dtype)
    assert_same(run(lambda *xs: plait.quantize(*xs, **options), x, scale, zero_point), codes)
    assert_same(
        run(lambda *xs: plait.dequantize(*xs, **options), codes, scale, zero_point),
        (codes.astype(np.float32) - offset) * spread(scale),
    )


@pytest.mark.parametrize("dtype", BYTES)
def test_a_float8_may_overflow(dtype, run):
    x = f32([1e6, -1e6, np.inf, np.nan, 1])
    assert_same(
        run(lambda x: plait.quantize(x, 1, dtype=dtype, saturate=False), x), x.astype(dtype)
    )


def test_int32_codes_saturate(run):
    codes = run(lambda x: plait.quantize(x, 0.5, dtype="int32"), f32([3e9, -3e9, 1.25]))
    assert_same(codes, np.int32([2**31 - 1, -(2**31), 2]))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int4", "float8_e4m3fn", "int32"])
@pytest.mark.parametrize("grain", GRAINS)
def test_a_round_trip_is_saved(grain, dtype, tmp_path):
    shape, options, _ = GRAINS[grain]
    scale = plait.tensor(np.full(shape, 0.25, np.float32))
    inputs = {"input": floats(6, 10)}

    def round_trip(x):
        return plait.dequantize(plait.quantize(x, scale, dtype=dtype, **options), scale, **options)

    check_saved(plait.trace(round_trip, plait.tensor(inputs["input"])), tmp_path, inputs)


def test_a_scale_gets_its_gradient(device):
    scale = plait.tensor([0.5, 2.0], requires_grad=True)
    plait.dequantize(plait.tensor(np.int8([[1, 2], [5, -9]])), scale, 1).sum().backward()
    assert_same(scale.grad, f32([4, -9]))


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        ((3,), {}, r"must be one number or \[10\], not \[3\]"),
        ((6, 2), {"block_size": 4}, r"must be one number or \[6, 3\]"),
        ((6,), {"axis": 2}, "axis 2"),
        ((), {"block_size": -1}, "block size"),
        ((), {"dtype": "float32"}, "codes must be"),
    ],
)
def test_bad_arguments_are_named(scale, options, message, device):
    with pytest.raises(plait.Error, match=message):
        plait.quantize(plait.ones((6, 10)), plait.ones(scale), **options)


def test_safetensors_hold_the_narrow_dtypes_that_they_name(tmp_path):
    x = plait.tensor([0.5, 2.0, 4.0])
    plait.save_safetensors(tmp_path / "x", {"x": x.astype("float8_e5m2")})
    again = plait.load_safetensors(tmp_path / "x")["x"]
    assert (again.dtype, again.tolist()) == ("float8_e5m2", x.tolist())
    with pytest.raises(plait.Error, match='"x" is int4, which safetensors lacks'):
        plait.save_safetensors(tmp_path / "x", {"x": x.astype("int4")})


@pytest.mark.parametrize("use", [lambda x: x + 1, lambda x: x * x, plait.sum, plait.max])
def test_narrow_dtypes_take_no_arithmetic(use):
    with pytest.raises(plait.Error, match="int4 only stores numbers"):
        use(plait.tensor([1, 2]).astype("int4"))


def test_an_item_keeps_its_fraction():
    assert plait.tensor([1.5]).astype("float8_e4m3fn").item() == 1.5
