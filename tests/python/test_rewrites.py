"""What the compiler raises and folds, and what only looks like it, against eager PyTorch."""

from math import inf, nan

import numpy as np
import pytest
import torch

import plait
import torch_twin
from op_table import Row, as_list, assert_close, given, mask, positive, real, run

X = real(2, 5, 19)
CENTRED = "m = a - mean(a, -1, True); v = mean(m ** 2, -1, True); "
NORMED = f"{CENTRED}n = m / sqrt(v + 0.01); "
HEADS = real(2, 3, 5, 8), real(2, 3, 7, 8), real(2, 3, 7, 4)
# The second query has no key.
SOME_KEYS = given([[True] * 7, [False] * 7, *[[True, False] * 3 + [True]] * 3])
IMAGES, FILTERS = real(2, 4, 4, 4), real(4, 4, 3, 3)
CONVOLVED = "y = conv2d(a, b, padding=1); "

# Each with the op that it must become.
RAISED = [
    ("silu", Row("sigmoid(a) * a", X)),
    ("gelu", Row("a * (erf(a * 0.7071067811865476) + 1) / 2", X)),
    ("hardswish", Row("a * clip(a + 3, 0, 6) / 6", X)),
    ("layer_norm", Row(f"{NORMED}n * b + c", X, real(19), real(19))),
    ("layer_norm", Row(f"{NORMED}c + b * n, n, v", X, real(19), real(19))),
    ("layer_norm", Row(f"{NORMED}n * b + c", X, real(5, 19), real(5, 1))),
    ("layer_norm", Row(f"{NORMED}(n + c) * b", X, real(19), real(19))),
    ("layer_norm", Row(f"{NORMED}n * b * b + c + c", X, real(1, 1, 19), real())),
    ("layer_norm", Row(f"{NORMED}n * n + n", X)),
    ("layer_norm", Row(f"{CENTRED}rsqrt(v) * m", X)),
    ("attention", Row("softmax(a @ b.mT / 3) @ c", *HEADS)),
    ("attention", Row("softmax((a * 0.5) @ (b.mT * -0.5) + d) @ c", *HEADS, real(2, 1, 1, 7))),
    ("attention", Row("softmax((d + a @ b.mT) * -2 + d[0]) @ c", *HEADS, real(5, 7))),
    ("attention", Row("softmax(a @ b.mT + d) @ c", *HEADS, real(5, 1))),
    ("attention", Row("softmax(a @ b.mT + a @ flip(b).mT) @ c", *HEADS)),
    ("attention", Row("w = softmax(a @ b.mT); w @ c, w", *HEADS)),
    ("attention", Row("softmax(a @ b.mT) @ c", real(5, 8), real(3, 7, 8), real(2, 1, 7, 4))),
    ("attention", Row("softmax(where(d, a @ b.mT, -1e9)) @ c", *HEADS, SOME_KEYS)),
    ("attention", Row("softmax(where(~d, -3e38, a @ b.mT / 2)) @ c", *HEADS, SOME_KEYS)),
    ("attention", Row("softmax(where(d, a @ b.mT, -3e38) * -0.5) @ c", *HEADS, SOME_KEYS)),
    ("attention", Row("softmax(where(d, a @ b.mT, -2) + e) @ c", *HEADS, mask(5, 7), real(7))),
    (
        "attention",
        Row(
            "softmax(where(e, 1, where(d, a @ b.mT, f) / 2)) @ c",
            *HEADS,
            mask(5, 1),
            mask(7),
            real(7),
        ),
    ),
    (
        "attention",
        Row(
            "s = reshape(a @ b.mT + d, (1, 2, 3, 5, 7)) + e; softmax(reshape(s, (2, 3, 5, 7))) @ c",
            *HEADS,
            real(3, 5, 7),
            real(1, 2, 1, 5, 7),
        ),
    ),
    ("hardswish", Row("a * clip(a + 3, 0, 6) / 6", given([-3.0, 3, 1]))),
]

# These give NaN for the query with no key, unless they guard against it.
MASKED = [
    Row("softmax(where(d, a @ b.mT, -inf)) @ c", *HEADS, SOME_KEYS),
    Row("w = softmax(where(d, a @ b.mT, -inf)); where(isnan(w), 0, w) @ c", *HEADS, SOME_KEYS),
]

ALIKE = [
    Row("a * sigmoid(b), a * sigmoid(-a), b * sigmoid(b) * a", X, real(19)),
    Row("a * 0.5 * (1 + erf(a * 0.707)), a * 0.5 * (1 - erf(a * 0.7071067811865476))", X),
    Row("a * clip(a + 3, 0, 5) / 6, a * clip(a + 3, -1, 6) / 6", X),
    Row(f"{CENTRED}m / (sqrt(v) + 0.01), a / sqrt(v + 0.01), m / sqrt(v + b)", X, positive(5, 1)),
    Row(f"{CENTRED}m / sqrt(mean(m * m, -2, True) + 0.01)", X),
    Row(f"{CENTRED}m / sqrt(mean(m * m, -1) + 0.01)", real(6, 6)),
    Row("m = a - mean(a, -1); m / sqrt(mean(m * m, -1) + 0.01)", real(6, 6)),
    Row("m = a - mean(a, 1, True); m / sqrt(mean(m * m, 1, True) + 0.01)", X),
    Row(f"{CENTRED}m / sqrt(v.detach() + 0.01), a * sigmoid(a).detach()", X),
    Row("mean(square(a - mean(a))) + a", real()),
    Row("softmax(a @ b.mT, -2) @ c", *HEADS),
    Row("softmax(a @ b) @ c", real(8), real(8, 7), real(7, 1)),
    Row("softmax(where(d, a @ b.mT, -1e9) * 1e-9) @ c", *HEADS, mask(5, 7)),
    Row(
        "softmax((a * 1e-25) @ (b.mT * 1e-25)) @ c",
        real(5, 8, scale=1e25),
        real(7, 8, scale=1e25),
        real(7, 4),
    ),
    Row("a * 0.5 * (1 + erf(a * 0.70703125))", given([0.5, -1.0, -1.5])),
    Row("permute_dims(a.reshape(6, 4, 5), (-1, 0, -2)).reshape(5, 2, 3, 4) * 2", real(2, 3, 20)),
    Row("softmax(a @ b.mT * d) @ c", *HEADS, real(7)),
    Row("softmax(a @ b.mT + d) @ c", real(1, 8), real(7, 8), real(7, 4), real(5, 7)),
]

FOLDED = [
    *[
        Row(f"{CONVOLVED}(y + c) * c - c", IMAGES, FILTERS, real(*shape))
        for shape in [(4, 1, 1), (4,), (4, 1), (), (2, 1, 1, 1), (2, 4, 1, 1), (1, 1, 1, 1, 1)]
    ],
    Row(f"{CONVOLVED}y * c, y", IMAGES, FILTERS, real(4, 1, 1)),
    Row(
        f"{CONVOLVED}y * c + conv2d(a, b, padding=1, dilation=1) * 2",
        IMAGES,
        FILTERS,
        real(4, 1, 1),
    ),
    Row(f"{CONVOLVED}conv2d(y * c, b)", IMAGES, FILTERS, real(4, 1, 1)),
    Row("conv2d(a, b) * c", IMAGES, real(1, 4, 1, 1), real(3, 1, 1)),
    Row(
        "batch_norm(conv2d(a, b, c, groups=2), c, d, -d, c)",
        IMAGES,
        real(4, 2, 3, 3),
        real(4),
        positive(4),
    ),
    *[
        Row("batch_norm(a @ b + c, c, d, d, c)", real(*shape), real(4, 4), real(4), positive(4))
        for shape in [(3, 4), (3, 4, 4)]
    ],
    *[Row("(a @ b + c) * c", real(4, 4), real(4, 4), real(*shape)) for shape in [(4,), (4, 1)]],
    Row("(b @ a) * c", real(4, 4), real(4, 4), real(4)),
    Row("(a @ b) * c", real(4, 4), real(4, 3), given([1.0, 0, -2])),
    *[
        Row(f"y = a @ b; {bounds}", real(5, 4), real(4, 19))
        for bounds in [
            "maximum(minimum(y, -0.5), 0.5)",
            "minimum(maximum(y, 0.5), -0.5)",
            "maximum(relu(y), -1)",
            "relu(minimum(y, 1)) + y",
            "minimum(minimum(y, 0.5), 1) + b[0]",
        ]
    ],
]

ROWS = [row for _, row in RAISED] + ALIKE + FOLDED


@pytest.mark.parametrize(("op", "row"), RAISED, ids=str)
def test_a_pattern_is_raised(op, row):
    operands = row.draw("float32").for_plait()
    assert op in [
        layer.op for layer in plait.trace(row.function(plait), operands).layers(*operands)
    ]


@pytest.mark.parametrize("mode", ["compiled", "model", "dynamic"])
@pytest.mark.parametrize("row", ROWS + MASKED, ids=repr)
def test_values(row, mode, device):
    row.check_values(mode)


@pytest.mark.parametrize("mode", ["compiled", "model"])
@pytest.mark.parametrize("row", ROWS, ids=repr)
def test_gradients(row, mode, device):
    row.check_gradients(mode)


def spoiled(value, *shape, at):
    """Normal numbers, but for `value` at one index."""

    def draw(rng):
        x = rng.standard_normal(shape)
        x[at] = value
        return x

    return draw


def assert_as_eager(row, mode, dtype="float32", tolerance=1e-5):
    """Against PyTorch in the same dtype, in which a huge term absorbs a small one."""
    operands = row.draw(dtype)
    theirs = [torch.tensor(x) for x in operands.arrays]
    theirs = [x.to(getattr(torch, dtype)) if x.is_floating_point() else x for x in theirs]
    expected = row.function(torch_twin)(*theirs)
    actual = as_list(run(row.function(plait), operands.for_plait(), mode))
    for ours, wanted in zip(actual, expected, strict=True):
        wanted = wanted.double().numpy()
        assert_close(ours, wanted, tolerance, repr(row), smallest_scale=0)
        zeros = (wanted == 0) & (ours.numpy() == 0)
        np.testing.assert_array_equal(np.signbit(ours.numpy())[zeros], np.signbit(wanted)[zeros])


QUERIES, _, VALUES = HEADS
LAST_HIDDEN = given([False] * 6 + [True])
CAUSAL = given(np.triu(np.ones((5, 7), bool), 1))
GUARDED = "where(isnan(w), 0, w) @ c"

ATTENDED = [
    *[
        Row(
            f"softmax(where(d, {fill}, a @ b.mT)) @ c",
            *(QUERIES, spoiled(value, 2, 3, 7, 8, at=(..., 6, 0)), VALUES, LAST_HIDDEN),
        )
        for fill in ["-inf", -1e9]
        for value in [nan, inf, 1e33]
    ],
    # The first queries see only padding, and so weigh it like the keys after them.
    Row("softmax(where(d, -1e9, a @ b.mT) + e) @ c", *HEADS, CAUSAL, given([-1e9] * 2 + [0] * 5)),
    Row("softmax(where(d, -1e9, a @ b.mT + e)) @ c", *HEADS, CAUSAL, given([-3e38] * 2 + [0] * 5)),
    Row(f"w = softmax(a @ b.mT); {GUARDED}", spoiled(nan, 2, 3, 5, 8, at=(0, 0, 1, 2)), *HEADS[1:]),
    Row(f"w = softmax(a @ b.mT + d); {GUARDED}", *HEADS, spoiled(inf, 5, 7, at=(1, 2))),
]


@pytest.mark.parametrize("mode", ["compiled", "model"])
@pytest.mark.parametrize("row", ATTENDED, ids=repr)
def test_attention_keeps_what_its_masks_do(row, mode, device):
    test_a_pattern_is_raised("attention", row)
    assert_as_eager(row, mode)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("keys", [7, 70, 71])
@pytest.mark.parametrize(
    "source",
    [
        "softmax(where(d, -inf, a @ b.mT / 4)) @ c",
        "softmax(where(d, -2, a @ b.mT / 4) + e.detach()) @ c",
        f"w = softmax(where(d, -inf, a @ b.mT / 4) + where(e > 2, -inf, e).detach()); {GUARDED}",
    ],
)
def test_fills_in_halves(source, keys, dtype, device):
    """A GPU has a kernel of its own for these, which loads masks in pairs where it can."""

    def hidden(rng):
        return (rng.random((37, keys)) < 0.4) & (np.arange(keys) > 1)

    heads = [real(2, 2, length, 16) for length in (37, keys, keys)]
    row = Row(source, *heads, hidden, real(2, 1, 1, keys))
    row.check_values("compiled", dtype)
    row.check_gradients("compiled", dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("row", [ATTENDED[0], ATTENDED[4], *ATTENDED[6:]], ids=repr)
def test_attention_keeps_its_masks_in_mixed_precision(row, dtype, device):
    arrays = row.draw("float32").arrays
    # A head of 8 values suits a GPU's kernel.
    arrays[2] = np.tile(arrays[2], 2)
    operands = [x.astype("float32") if x.dtype.kind == "f" else x for x in arrays]
    (expected,) = row.function(torch_twin)(*map(torch.tensor, operands))
    (actual,) = plait.compile(row.function(plait), dtype=dtype)(*map(plait.tensor, operands))
    assert_close(actual, expected, 0.05)


@pytest.mark.parametrize(
    ("turned", "fuses"),
    [
        ("concat([-a[..., 4:], a[..., :4]], -1)", True),
        ("concat([-a[..., :4], a[..., 4:]], -1)", False),
        ("concat([-a[..., 5:], a[..., :5]], -1)", False),
        ("concat([-a[..., 1::2], a[..., ::2]], -1)", False),
    ],
)
def test_rotary_embedding_is_one_launch(turned, fuses, device):
    row = Row(f"a * b + c * {turned}", real(2, 3, 5, 8), real(2, 1, 5, 8), real(5, 8))
    row.check_values("compiled", layout="transposed")
    row.check_gradients("compiled")
    compiled = plait.compile(lambda a, b, c: eval(row.source, vars(plait) | locals()))
    plan = compiled.explain(*map(plait.ones, [(2, 3, 5, 8), (2, 1, 5, 8), (5, 8)]))
    assert (len(plan.launches) == 1) == fuses


def test_no_gradient_reaches_keys_that_were_turned_without_one(device):
    def attend(queries, keys):
        with plait.no_grad():
            turned = plait.permute_dims(keys, (1, 0))
        return plait.softmax(queries @ turned) @ queries

    queries, keys = Row("a", real(4, 4), real(4, 4)).draw("float32").as_parameters()
    (plait.trace(attend, [queries, keys])(queries, keys) + 0 * keys).sum().backward()
    assert not keys.grad.numpy().any()


TINY, LARGE = real(64, 8, scale=1e-3), real(4, 64, scale=1000)
NORM = "batch_norm(a @ b, c * 0, c, c / c, c * 0)"


@pytest.mark.parametrize(
    ("dtype", "row"),
    [
        ("float16", Row("a @ b * 1e-4", LARGE, TINY)),
        ("float16", Row("a @ b * c", LARGE, TINY, given([1e-4] * 8))),
        ("float16", Row("a @ b * c", given([[0.0, 3e4]]), given([[1.0], [1e-4]]), given([1e-3]))),
        ("float16", Row("a @ b * c", real(4, 8, scale=1e-3), real(8, 8, scale=300), given([1e3]))),
        ("float16", Row("a @ b + c + c", given([[-6e4]]), given([[1.0]]), given([4e4]))),
        ("float16", Row(NORM, LARGE, real(64, 8, scale=2e-5), given([6e4] * 8))),
        ("float32", Row("a @ b * 1e-25", real(4, 8, scale=1e30), real(8, 8, scale=1e-25))),
        ("float32", Row("a @ b * 1e25", real(4, 8, scale=1e-30), real(8, 8, scale=1e25))),
        ("float32", Row("a @ b * c", real(4, 8), real(8, 3), given([inf, 1, nan]))),
        ("float32", Row("conv2d(a, b) * c", IMAGES, FILTERS, spoiled(-inf, 4, 1, 1, at=2))),
        ("float32", Row("a @ b * c", given([[0.0, 0], [1, 2]]), real(2, 3), given([-2.0, 0, 1]))),
        ("float32", Row("clip(a @ b, -1, 1)", given([[nan], [inf], [0.5]]), real(1, 3))),
        ("float32", Row("a + 0, a - 0, 0 + a, a + -0.0, a - -0.0", given([-0.0, 0.0, 1]))),
        ("float32", Row("a * sigmoid(a + a * 0), a * sigmoid(a + a - a)", given([inf, 1.0]))),
        (
            "float32",
            Row(
                "softmax((a / 8) @ b.mT) @ c",
                given([[2e19] * 2]),
                given([[2e19] * 2, [1, 1]]),
                real(2, 2),
            ),
        ),
    ],
    ids=str,
)
def test_a_rewrite_stays_within_the_range_of_its_dtype(dtype, row, device):
    assert_as_eager(row, "model", dtype, 4e-3 if dtype == "float16" else 1e-5)


@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16"])
def test_batch_norm_is_folded_while_its_weights_allow(dtype, device):
    plait.seed(0)
    convolution, norm = plait.nn.Conv2d(8, 8, 3), plait.nn.BatchNorm2d(8)
    norm.weight.assign(plait.tensor([1, -1, 0, 0.1, 5, 1, 1, 1]))
    layers = plait.nn.Sequential(convolution, norm).eval()
    (x,) = Row("a", real(1, 8, 6, 6)).draw("float32").for_plait()
    model = plait.trace(layers, x, dtype=dtype)

    def is_folded():
        return not any("multiply" in launch.name for launch in model.explain(x).launches)

    assert is_folded()
    norm.weight.assign(plait.full((8,), 1e-38))
    assert not is_folded()


def test_a_raised_attention_is_saved_with_its_fills(tmp_path):
    row = ATTENDED[0]
    operands = row.draw("float32")
    tensors = operands.for_plait()
    raised = plait.trace(row.function(plait), tensors)
    plait.trace(lambda *inputs: raised(*inputs), tensors).save(tmp_path / "model.onnx")
    (expected,) = row.function(torch_twin)(*operands.for_torch())
    assert_close(as_list(plait.load(tmp_path / "model.onnx")(*tensors))[0], expected, 1e-5)
