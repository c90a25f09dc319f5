"""Integers at their limits, casts and promotion, against NumPy and PyTorch."""

import itertools

import numpy as np
import pytest
import torch

import plait
from op_table import run

INTEGERS = [dtype.value for dtype in plait.DType if plait.is_integer(dtype)]
FLOATS = [dtype.value for dtype in plait.DType if plait.is_floating(dtype)]
DTYPES = ["bool", *INTEGERS, *FLOATS]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["eager", "compiled"])
def check(request, device):
    """Asserts that function(*arrays) has exactly the expected elements and dtype."""

    def compare(function, arrays, expected):
        actual = run(function, [plait.tensor(x) for x in arrays], request.param)
        np.testing.assert_array_equal(actual.numpy(), expected, strict=True)

    return compare


def limits(dtype):
    """Small numbers, and those at which a narrower or a floating type would fail."""
    if dtype == "bool":
        return np.array([False, True])
    info = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 7, 8, -1, -2, -3, -7, -8, 2**24 + 1, 2**31, 2**53 + 1, -(2**53) - 1]
    numbers += [info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max]
    return np.array([n for n in numbers if info.min <= n <= info.max], dtype)


def trunc_divide(a, b):
    return (a - np.fmod(a, b)) // b


ORDERING = "maximum minimum equal not_equal less less_equal greater greater_equal"
LOGIC = "logical_and logical_or logical_xor"
ARITHMETIC = "add subtract multiply floor_divide trunc_divide remainder fmod"


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *itertools.product(f"{ARITHMETIC} {ORDERING} {LOGIC}".split(), INTEGERS),
        *itertools.product(f"add multiply {ORDERING} {LOGIC}".split(), ["bool"]),
    ],
)
def test_binary_ops_on_every_pair_of_limits(op, dtype, check):
    a, b = limits(dtype)[:, None], limits(dtype)
    oracle = trunc_divide if op == "trunc_divide" else getattr(np, op)
    check(getattr(plait, op), [a, b], oracle(a, b))


# Source that means the same to plait and to NumPy, which are both called `m`.
SHARED = [
    "m.negative(x)",
    "m.abs(x)",
    "m.sign(x)",
    "m.square(x)",
    "m.floor(x) + m.ceil(x) + m.trunc(x) + m.round(x)",
    "m.isnan(x) | m.isinf(x) | m.logical_not(x)",
    "m.pow(x, x % 5)",
    "m.clip(x, 2, 100)",
    "m.where(x > 2, x, 7)",
    "(x + 100) * 3 // 2",
    "(x * x) < x",
    "m.max(x, 0)",
    "m.min(x, 1)",
    "m.argmax(x, 1)",
    "m.argmin(x)",
    "m.any(x, 0)",
    "m.all(x, 1)",
    "m.sort(x)",
    "m.matmul(x, x.T)",
    "m.concat([x, m.flip(x)])",
    "m.take(x, m.arange(3), axis=1)",
    "m.tril(x)",
    "m.tile(x.T, (2, 2))",
]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("source", SHARED)
def test_integer_ops_wrap_around_as_in_numpy(source, dtype, check):
    x = np.random.default_rng(0).choice(limits(dtype), (5, 19))
    check(lambda x: eval(source, {"m": plait, "x": x}), [x], eval(source, {"m": np, "x": x}))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
@pytest.mark.parametrize("op", ["sum", "prod", "cumulative_sum"])
def test_sums_and_products_are_64_bits_wide(op, dtype, check):
    x = np.random.default_rng(0).choice(limits(dtype), (300, 7))
    wide = "uint64" if dtype == "uint64" else "int64"
    check(lambda x: getattr(plait, op)(x, 1), [x], getattr(np, op)(x, axis=1, dtype=wide))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_ops_that_numpy_spells_otherwise(dtype, check):
    x = np.random.default_rng(0).choice(limits(dtype), (1, 2, 4, 6))
    check(plait.relu, [x], np.maximum(x, 0))
    check(
        lambda x: plait.pad(x, (1, 2), value=9),
        [x[0, 0, 0]],
        np.pad(x[0, 0, 0], (1, 2), constant_values=9),
    )
    check(lambda x: plait.max_pool2d(x, 2), [x], x.reshape(1, 2, 2, 2, 3, 2).max((3, 5)))
    check(lambda x: plait.max(x[..., :0], -1), [x], np.full((1, 2, 4), np.iinfo(dtype).min, dtype))
    totals, places = x[0, 0, 0].copy(), np.array([0, 5, 0, 0, 2, 5])
    np.add.at(totals, places, x[0, 0, 1])
    check(plait.scatter_add, [x[0, 0, 0], places, x[0, 0, 1]], totals)


def test_quotients_round_as_in_c_or_as_in_python(check):
    operands = [np.array([8, -8, 7, -7]), np.array([-3, 3, -2, 2])]
    check(plait.trunc_divide, operands, np.array([-2, -2, -3, -3]))
    check(plait.floor_divide, operands, np.array([-3, -3, -4, -4]))


def test_real_functions_turn_integers_into_float32(check):
    x = np.array([1, 4, 16], "int32")
    check(plait.sqrt, [x], np.float32([1, 2, 4]))
    check(lambda x: x / 8, [x], np.float32([0.125, 0.5, 2]))
    check(plait.mean, [x[:2]], np.float32(2.5))


@pytest.mark.parametrize(("source", "target"), list(itertools.product(DTYPES, DTYPES)))
def test_casts(source, target, check):
    if source in FLOATS:
        # Floats that do not fit an integer type have no defined result.
        values = [0, -0.0, 0.25, 0.75, 1, 1.5, 2.5, 100.5, 127]
        values += [] if plait.is_unsigned(target) else [-0.75, -1.5, -128]
        values += [] if target in INTEGERS else [1 / 3, 1e-7, 65519, 65520, 1e38, np.inf, np.nan]
        x = torch.tensor(values, dtype=torch.float64).to(getattr(torch, source))
    else:
        x = torch.from_numpy(limits(source))
    expected = x.to(getattr(torch, target))
    if target == "bfloat16":
        expected = expected.float()
    check(lambda x: plait.astype(x, target), [x], expected.numpy())


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_every_half_widens_exactly_and_narrows_to_the_even_neighbour(half, check):
    dtype = getattr(torch, half)
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    check(lambda x: x.astype("float32"), [halves], halves.float().numpy())
    middles = ((halves[1:].double() + halves[:-1].double()) / 2).float()
    near = torch.cat([middles, middles.nextafter(middles * 2), middles.nextafter(middles / 2)])
    check(lambda x: x.astype(half).astype("float32"), [near], near.to(dtype).float().numpy())


def test_result_types_are_those_of_pytorch():
    # PyTorch does not promote the wide unsigned integers.
    known = [dtype for dtype in DTYPES if dtype not in ("uint16", "uint32", "uint64")]
    for a, b in itertools.product(known, known):
        expected = torch.promote_types(getattr(torch, a), getattr(torch, b))
        assert f"torch.{plait.result_type(a, b)}" == str(expected)
        assert (plait.ones(2, a) * plait.ones(2, b)).dtype == plait.result_type(a, b)


@pytest.mark.parametrize("number", [True, 3, 0.5, np.float64(0.5), np.int64(3)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", *FLOATS])
def test_a_number_never_widens_a_tensor(dtype, number):
    expected = torch.result_type(
        torch.ones(2, dtype=getattr(torch, dtype)), np.array(number).item()
    )
    x = plait.ones(2, dtype)
    for result in [x * number, number * x, plait.maximum(x, number), plait.where(x, x, number)]:
        assert f"torch.{result.dtype}" == str(expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_integer_is_compared_with_a_number_beyond_its_range(dtype, check):
    x = limits(dtype)
    for source in ["x == 256", "x < 2**32", "x > -1", "x != -1", "-(2**31) - 1 <= x", "x >= 255"]:
        check(lambda x, source=source: eval(source), [x], eval(source))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_halves_accumulate_in_float32(half, check):
    # One more term would not change a half that has reached 2048.
    ones = np.ones((2, 8192), "float32")
    for function in [lambda x: x.sum(1), lambda x: x.T.sum(0), lambda x: x @ x[0]]:
        check(lambda x, f=function: f(x.astype(half)).astype("float32"), [ones], ones.sum(1))
    check(plait.layer_norm, [np.float16([-300, 300])], np.float16([-1, 1]))


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize(("shape", "axis"), [((2**22,), 0), ((2**18, 3), 0), ((3, 2**20), 1)])
def test_a_long_float32_sum_keeps_its_precision(shape, axis, mode, device):
    x = np.full(shape, 0.1, "float32")
    total = run(lambda x: x.sum(axis), [plait.tensor(x)], mode)
    np.testing.assert_allclose(total.numpy(), x.sum(axis, "float64"), rtol=1e-4)
