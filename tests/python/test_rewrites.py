"""What the compiler raises and folds, and what only looks like it, against eager PyTorch."""

import pytest

import plait
from op_table import Row, given, mask, positive, real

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
    Row("softmax(where(d, a @ b.mT, -2)) @ c", *HEADS, mask(5, 7)),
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
