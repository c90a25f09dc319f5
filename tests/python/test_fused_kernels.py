"""Seeded random shapes, layouts and dtypes for fused kernels, against NumPy.

The sizes reach each way of cutting a kernel into tiles: short axes, long rows, and sums that
threads share. The elements are small whole numbers, so every order of a sum gives the same answer.
"""

import math

import numpy as np
import pytest

import plait
from op_table import LAYOUTS, run

SIZES = [1, 2, 3, 4, 7, 16, 21, 33, 64, 130, 257, 1030, 5000, 9000, 70_000]
MOST_ELEMENTS = 600_000
DTYPES = ["float32"] * 4 + ["float16", "bfloat16", "float64", "uint8", "int16", "int32", "int64"]


def draw_shape(rng):
    shape = []
    for _ in range(rng.integers(1, 5)):
        shape.append(int(rng.choice([n for n in SIZES if n * math.prod(shape) <= MOST_ELEMENTS])))
    return tuple(map(int, rng.permutation(shape)))


def broadcasting_to(shape, rng):
    return tuple(size if rng.random() < 0.6 else 1 for size in shape)


def check(function, arrays, expected, dtype, rng):
    """The floats among `arrays` get `dtype`. `expected` is rounded to the dtype of the result."""

    def place(x):
        return plait.tensor(x, "float32").astype(dtype) if x.dtype.kind == "f" else plait.tensor(x)

    tensors = [LAYOUTS[rng.choice(list(LAYOUTS))](x, place) for x in arrays]
    for mode in ["eager", "compiled"]:
        y = run(function, tensors, mode)
        wanted = plait.tensor(np.asarray(expected, np.float64)).astype(y.dtype)
        np.testing.assert_array_equal(y.numpy(), wanted.numpy(), f"{mode}, {dtype}", strict=True)


def whole(rng, shape, below=4):
    return rng.integers(0, below, shape).astype(np.float64)


@pytest.fixture
def case(seed, request, device):
    rng = np.random.default_rng([seed, len(request.node.originalname)])
    return rng, draw_shape(rng), str(rng.choice(DTYPES))


def test_maps(case, seed, device):
    rng, shape, dtype = case
    arrays = [whole(rng, shape), *(whole(rng, broadcasting_to(shape, rng)) for _ in range(2))]

    def function(m):
        return lambda a, b, c: m.where(a < b, a * c + 1, m.maximum(b, c))

    check(function(plait), arrays, function(np)(*arrays), dtype, rng)
    check(lambda a: a.astype("int8"), arrays[:1], arrays[0], dtype, rng)


@pytest.mark.parametrize("op", ["sum", "max", "min"])
def test_reductions(op, case, seed, device):
    rng, shape, dtype = case
    axes = tuple(i for i in range(len(shape)) if rng.random() < 0.5) or (len(shape) - 1,)
    a, b = whole(rng, shape), whole(rng, broadcasting_to(shape, rng), 2)
    # An extreme that is there only once cannot be found by luck.
    a = a + 1
    a.flat[rng.integers(0, a.size, 2)] = 0, 9

    def reduced(m):
        return lambda a, b: getattr(m, op)(a + b, axes, keepdims=True)

    def compared(m):
        return lambda a, b: m.where(a + b == m.max(a + b, axes, keepdims=True), a, b)

    for function in reduced, compared:
        check(function(plait), [a, b], function(np)(a, b), dtype, rng)
    check(lambda a: plait.argmax(a, axes[0]), [a], a.argmax(axes[0]), dtype, rng)


def test_gathers(case, seed, device):
    rng, shape, dtype = case
    axis = int(rng.integers(len(shape)))
    size = shape[axis]
    a = whole(rng, shape, 100)
    picks = list(broadcasting_to(shape, rng))
    picks[axis] = int(rng.integers(1, 2 * size + 1))
    indices = rng.integers(-size, size, picks, rng.choice(["int32", "int64"]))
    expected = np.take_along_axis(a, indices, axis)
    check(lambda a, i: plait.take_along_axis(a, i, axis), [a, indices], expected, dtype, rng)
    check(
        lambda a, i: plait.take_along_axis(a, i, axis) + 1, [a, indices], expected + 1, dtype, rng
    )
    padded = np.pad(a, [(0, 0)] * (a.ndim - 1) + [(2, 1)], "edge")
    check(lambda a: plait.pad(a, (2, 1), "replicate"), [a], padded, dtype, rng)


def test_writes_at_indices(case, seed, device):
    rng, shape, dtype = case
    axis = int(rng.integers(len(shape)))
    a, updates = whole(rng, shape), whole(rng, shape)
    indices = rng.integers(0, shape[axis], shape)
    places = list(np.indices(shape))
    places[axis] = indices
    added, replaced = a.copy(), a.copy()
    np.add.at(added, tuple(places), updates)
    replaced[tuple(places)] = updates
    for op, expected in (plait.scatter_add, added), (plait.put_along_axis, replaced):
        check(lambda *x, op=op: op(*x, axis), [a, indices, updates], expected, dtype, rng)


def test_matmuls_of_other_dtypes_and_of_vectors(case, seed, device):
    rng, _, dtype = case
    rows, depth, columns = rng.choice([1, 1, 2, 5, 13, 33, 70, 97, 200, 400], 3)
    a, b = whole(rng, (2, rows, depth)), whole(rng, (rng.integers(1, 3), depth, columns))
    check(plait.matmul, [a, b], a @ b, dtype, rng)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("shape", [(700_001, 1), (100_000, 7), (3000, 300)])
def test_shared_sums_do_not_depend_on_the_threads(shape, device):
    x = plait.tensor(np.random.default_rng(0).standard_normal(shape, np.float32))
    before, results = plait.get_num_threads(), []
    try:
        for threads in 1, 2, 5:
            plait.set_num_threads(threads)
            results.append([x.sum(0).numpy(), plait.log_softmax(x, 0).numpy()])
    finally:
        plait.set_num_threads(before)
    for other in results[1:]:
        np.testing.assert_equal(other, results[0])
