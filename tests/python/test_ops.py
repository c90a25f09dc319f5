"""Every public op, on floats, against PyTorch: values and gradients, in each mode and device."""

import re

import pytest

import network_rows
import plait
from op_table import LAYOUTS, MODES, Row, float_dtypes, given, index, label, mask, positive, real

UNARY = (
    "negative abs sign square exp expm1 sin cos tanh erf floor ceil trunc round isnan isinf "
    "logical_not relu leaky_relu sigmoid silu softplus hardsigmoid hardswish gelu zeros_like "
    "ones_like shape_of"
)
BINARY = (
    "add subtract multiply maximum minimum equal not_equal less less_equal greater greater_equal"
)
DIVIDING = "divide floor_divide trunc_divide remainder fmod"
LOGICAL = "logical_and logical_or logical_xor"

# 67 is no multiple of any vector width.
SHAPES = [(3, 67), (), (2, 0)]
BROADCASTS = [
    ((3, 67), (3, 67)),
    ((2, 1, 19), (3, 1)),
    ((), (5,)),
    ((5,), ()),
    ((), ()),
    ((0, 3), (1, 3)),
]
REDUCED = [
    ((3, 4, 19), ""),
    ((3, 4, 19), "keepdims=True"),
    ((5, 67), "-1"),
    ((67, 5), "0"),
    ((3, 4, 19), "1, keepdims=True"),
    ((3, 1, 5), "1"),
    ((0, 3), "1"),
    ((), ""),
]
REDUCED_TOGETHER = [((3, 4, 5), "(0, 2)"), ((2, 3, 4, 5), "(-1, 1), keepdims=True")]

ELEMENTWISE = [
    *[Row(f"{op}(a)", real(*shape, scale=2)) for op in UNARY.split() for shape in SHAPES],
    *[
        Row(f"{op}(a)", positive(*shape))
        for op in ["reciprocal", "sqrt", "rsqrt", "log", "log1p"]
        for shape in SHAPES
    ],
    *[Row(f"{op}(a, b)", real(*a), real(*b)) for op in BINARY.split() for a, b in BROADCASTS],
    *[
        Row(f"{op}(a, b)", real(*a, scale=3), positive(*b))
        for op in DIVIDING.split()
        for a, b in BROADCASTS
    ],
    *[Row(f"{op}(a, -b)", real(67, scale=3), positive(67)) for op in DIVIDING.split()],
    *[Row(f"{op}(a, 0.75)", real(67)) for op in f"{BINARY} {DIVIDING}".split()],
    *[Row(f"{op}(a, b)", mask(*a), mask(*b)) for op in LOGICAL.split() for a, b in BROADCASTS],
    *[
        Row(f"{op}(a, b)", given([0.0, 0, 0.5, -2]), given([0.0, 3, 0, 1]))
        for op in LOGICAL.split()
    ],
    *[Row("pow(a, b)", positive(*a), real(*b)) for a, b in BROADCASTS],
    *[Row(f"a ** {exponent}", real(67)) for exponent in [0, 1, 2, 3, 4]],
    *[Row(f"a ** {exponent}", positive(67)) for exponent in [-2, -1, -0.5, 0.5, 1.5]],
    Row("2 ** a, 1 - a, 3 / (a * a + 1), -a + 2 * abs(a), +a", real(67)),
    Row("(a > 0) & (b < 0), (a >= 0) | (b <= 0), (a == b) ^ ~(a != 0)", real(67), real(67)),
    Row("gelu(a, approximate='tanh')", real(3, 67, scale=2)),
    Row("leaky_relu(a, 0.25), leaky_relu(a, -2.0)", real(67)),
    Row("clip(a, -0.5, 1), clip(a, min=0), clip(a, max=0.25), clip(a, 1, -1)", real(3, 67)),
    Row("clip(a, -b, c)", real(3, 67), positive(67), positive(3, 1)),
    Row("where(c, a, b)", real(3, 1), real(19), mask(2, 1, 19)),
    Row("where(b, a, 0.5), where(b, 2, a)", real(3, 19), mask(19)),
    Row("where(c, a, b)", real(), real(), mask()),
    Row("where(c, a, b)", real(0, 2), real(2), mask(0, 1)),
    Row("astype(a, 'int32'), astype(a, 'bool')", real(67, scale=9)),
    Row("full_like(a, 2.5), a + full_like(a, -1)", real(2, 3)),
    Row("a * arange(5), arange(7, -2, -3), arange(2, 2), full((2, 1), 7)", real(3, 5)),
    Row("(zeros((2, 3)) < a), (ones((3,)) < a), arange(0.0, 1.5, 0.5) < a", real(2, 3)),
]

REDUCTIONS = [
    *[
        Row(f"{op}(a, {options})", real(*shape))
        for op in ["sum", "mean", "max", "min"]
        for shape, options in REDUCED + REDUCED_TOGETHER
    ],
    *[
        Row(f"prod(1 + a / 8, {options})", given([[0.5, -1.0, 2.0], [4.0, -12.0, 1.0]]))
        for options in ["", "0", "-1, keepdims=True"]
    ],
    *[Row(f"prod(a, {options})", positive(*shape)) for shape, options in REDUCED[4:]],
    *[
        Row(f"{op}(a > {bound}, {options})", real(*shape))
        for op, bound in [("any", 1.5), ("all", -1.5)]
        for shape, options in REDUCED + REDUCED_TOGETHER
    ],
    *[
        Row(f"{op}(a, {options})", real(*shape))
        for op in ["argmax", "argmin"]
        for shape, options in REDUCED
    ],
    Row("sum(a, 1), prod(a, 1), mean(a, 1), any(a, 1), all(a, 1), sum(a)", real(2, 0)),
    Row("a.sum(0), a.mean(), a.argmax(1), a.argmin(0)", real(4, 5)),
    *[Row(f"cumulative_sum(a, {axis})", real(3, 5, 19)) for axis in [0, 1, -1]],
    *[Row("cumulative_sum(a)", real(*shape)) for shape in [(1,), (0, 2), (300,)]],
    *[
        Row(f"sort(a, {options}), argsort(a, {options})", real(*shape))
        for shape, options in [((3, 67), "-1"), ((9, 2, 3), "0, True"), ((1,), "0"), ((2, 0), "1")]
    ],
    Row("argsort(floor(a)), argsort(floor(a), descending=True), argmax(floor(a), 1)", real(2, 67)),
    *[Row(f"topk(a, {options})", real(5, 67)) for options in ["5", "67", "0", "2, 0, False"]],
]

MOVEMENTS = [
    *[
        Row(source, real(2, 3, 4))
        for source in [
            "reshape(a, (4, -1)), reshape(a, (24,)), a.reshape(1, 6, 1, 4)",
            "flatten(a), flatten(a, 1), flatten(a, 0, 1), a.flatten(-1)",
            "expand_dims(a), expand_dims(a, -1), expand_dims(a, (0, 2, -1))",
            "permute_dims(a), permute_dims(a, (1, -1, 0)), a.permute(2, 0, 1)",
            "transpose(a, 0, -1), transpose(a, 1, 1), matrix_transpose(a), a.mT",
            "reshape(permute_dims(a, (2, 0, 1)), (8, 3))",
            "broadcast_to(a, (5, 2, 3, 4)), broadcast_to(a[:, :1], (2, 7, 4))",
            "sum_to_shape(a, (3, 1)), sum_to_shape(a, (2, 3, 4)), sum_to_shape(a, ())",
            "flip(a), flip(a, 1), flip(a, (0, -1))",
            "slice(a, (1, 0), (2, -1)), slice(a, -3, 99, -1, 2), slice(a, 2, 1, 1)",
            "slice(a, (-1, 3), (-99, 0), (1, 2), (-2, -1))",
            "a[1], a[:, -1], a[..., 1::2], a[None, 0, :, None, 1:3], a[1, 2, 3]",
            "split(a, (1, 0, 3), -1)",
            "tile(a, (2, 1, 3)), tile(a, (2,)), tile(a, (2, 1, 1, 1)), tile(a, (0, 1))",
            "pad(a, (1, 2)), pad(a, (0, 1, 2, 0, 1, 1), value=1.5), pad(a, (-1, 2, 1, -2))",
            "pad(a, (3, 1, 2, 2), 'reflect')",
            "pad(a, (5, 0, 1, 2), 'replicate')",
            "pad(a, (2, 4, 0, 1), 'circular')",
            "tril(a), tril(a, -1), tril(a, 9), triu(a), triu(a, 2), triu(a, -1)",
            "concat([a]), concat([a, a * 2, a], 1), stack([a, a], -1)",
        ]
    ],
    Row("squeeze(a), squeeze(a, 0), squeeze(a, (0, -2))", real(1, 3, 1, 2)),
    Row("reshape(a, (1, 1)), flatten(a), expand_dims(a), flip(a), tile(a, (3,))", real()),
    Row("broadcast_to(a, (2, 3)), permute_dims(a), squeeze(a), stack([a, a])", real()),
    Row(
        "reshape(a, (3, 0, 2)), permute_dims(a), flip(a), pad(a, (0, 0, 1, 1)), tril(a)", real(0, 6)
    ),
    Row("permute_dims(a, (0, 2, 1)) + b", real(2, 67, 35), real(67)),
    Row("unfold(a, 1, 3, 2), unfold(a, -1, 2, 1, 3), unfold(a, 0, 2, 5)", real(2, 9, 5)),
    *[
        Row(f"concat([a, b, c], {axis})", real(2, 3, 19), real(2, 3, 19), real(2, 3, 19))
        for axis in [0, 1, -1]
    ],
    Row("concat([a, b, c], 1)", real(2, 3), real(2, 0), real(2, 67)),
    Row("stack([a, b]), stack([a, b], 1)", real(2, 3), real(2, 3)),
    *[
        Row(f"take(a, b, {axis})", real(5, 5, 19), index(5, *shape))
        for axis in [0, 1, -1]
        for shape in [(), (7,), (2, 3), (0,)]
    ],
    Row("take(a, b)", real(5, 3), index(5, 4, dtype="int32")),
    Row("a[b], a[1, b], a[None, 1:, b]", real(5, 5), index(5, 2, 3)),
    *[
        Row(f"take_along_axis(a, b, {axis})", real(5, 5), index(5, *shape))
        for axis, shape in [(0, (7, 5)), (1, (5, 19)), (-1, (1, 3)), (0, (0, 5))]
    ],
    Row("take_along_axis(a, b)", real(1, 5), index(5, 4, 3)),
    *[
        Row(f"scatter_add(a, b, c, {axis})", real(5, 5), index(5, *places), real(*updates))
        for axis, places, updates in [
            (0, (7, 5), (7, 5)),
            (1, (5, 19), (5, 19)),
            (0, (9, 1), (9, 5)),
            (1, (5, 3), ()),
            (1, (5, 0), (5, 0)),
        ]
    ],
]

PRODUCTS = [
    *[
        Row("matmul(a, b)", real(*a), real(*b))
        for a, b in [
            ((7, 19), (19, 35)),
            ((1, 19), (19, 1)),
            ((19,), (19,)),
            ((19,), (2, 19, 3)),
            ((2, 3, 19), (19,)),
            ((2, 3, 5), (5, 19)),
            ((3, 5), (2, 5, 19)),
            ((2, 1, 3, 5), (4, 5, 7)),
            ((3, 1), (1, 19)),
            ((3, 0), (0, 4)),
            ((0, 3), (3, 4)),
            ((0, 2, 3), (3, 4)),
        ]
    ],
    Row("dot(a, b), a @ b, a @ a.mT", real(3, 5), real(5, 2)),
    Row("linear(a, b, c), linear(a, b)", real(2, 3, 19), real(35, 19), real(35)),
    Row("linear(a, b, c)", real(19), real(3, 19), real(3)),
]

WINDOWS = [
    *[
        Row(f"conv2d(a, b, c, {options})", real(2, 6, 9, 8), real(*weight), real(weight[0]))
        for weight, options in [
            ((5, 6, 3, 3), ""),
            ((19, 6, 3, 3), "padding=1"),
            ((19, 6, 1, 1), ""),
            ((5, 6, 1, 1), "stride=2, padding=1"),
            ((5, 6, 2, 3), "stride=(2, 3), padding=(0, 2)"),
            ((5, 6, 3, 2), "padding=(0, 1, 2, 0), dilation=(2, 3)"),
            ((5, 6, 9, 8), ""),
            ((4, 3, 3, 3), "groups=2, padding=1"),
            ((6, 1, 3, 3), "groups=6, padding=1"),
            ((6, 1, 5, 5), "groups=6, stride=2, padding=2"),
            ((12, 1, 3, 3), "groups=6, dilation=2"),
            ((5, 6, 2, 3), "stride=2, auto_pad='same_upper'"),
            ((5, 6, 2, 3), "stride=2, auto_pad='same_lower'"),
        ]
    ],
    *[
        Row(f"conv_transpose(a, b, c, {options})", real(2, 4, 5, 3), real(*weight), real(outputs))
        for weight, outputs, options in [
            ((4, 3, 3, 3), 3, "padding=1"),
            ((4, 3, 4, 4), 3, "stride=2, padding=1"),
            ((4, 3, 1, 2), 3, "stride=3, output_padding=(2, 1)"),
            ((4, 3, 3, 2), 6, "stride=(2, 3), padding=(3, 0), dilation=2, groups=2"),
            ((4, 1, 3, 3), 4, "stride=2, padding=1, output_padding=1, groups=4"),
            ((4, 2, 2, 2), 2, "dilation=3, output_padding=2"),
        ]
    ],
    Row("conv_transpose(a, b, stride=2, padding=2)", real(2, 3, 7), real(3, 2, 5)),
    Row("conv_transpose(a, b, stride=(1, 2, 2))", real(1, 2, 2, 3, 2), real(2, 3, 2, 3, 2)),
    Row("conv2d(a, b)", real(0, 2, 4, 4), real(3, 2, 3, 3)),
    Row("convolution(a, b, stride=2, padding=2)", real(2, 3, 19), real(4, 3, 5)),
    Row(
        "convolution(a, b, c, padding=(1, 0, 1))", real(1, 2, 4, 5, 3), real(3, 2, 3, 2, 3), real(3)
    ),
    *[
        Row(f"{op}(a, {options})", real(2, 3, 9, 8))
        for op in ["max_pool2d", "avg_pool2d"]
        for options in [
            "2",
            "3, 2, 1",
            "(3, 2), (1, 2)",
            "(9, 8)",
            "3, 2, ceil_mode=True",
            "2, 3, 1, ceil_mode=True",
            "3, 2, (0, 1, 2, 0)",
            "2, 1, dilation=(2, 3)",
            "(2, 3), 2, auto_pad='same_upper'",
            "(2, 3), 2, auto_pad='same_lower'",
        ]
    ],
    Row("avg_pool2d(a, 3, 2, 1, ceil_mode=True, count_include_pad=False)", real(2, 3, 9, 8)),
    Row("avg_pool2d(a, 3, 2, count_include_pad=False, auto_pad='same_upper')", real(2, 3, 9, 8)),
    Row(
        "max_pool2d(floor(a) + a - a.detach(), 3, 1, 1)",
        given([[[[1.0, 1, 0], [0, 1, 2], [2, 2, 0]]]]),
    ),
    Row("max_pool(a, 3, 2), avg_pool(a, 3, 2, 1), adaptive_avg_pool(a, 4)", real(2, 3, 19)),
    Row("max_pool(a, 2), avg_pool(a, 2, 1), adaptive_avg_pool(a, 2)", real(1, 2, 4, 5, 3)),
    Row("max_pool2d(a, 2), avg_pool2d(a, 2), adaptive_avg_pool2d(a, 1)", real(0, 2, 4, 4)),
    *[
        Row(f"adaptive_avg_pool2d(a, {size})", real(2, 3, 9, 8))
        for size in [1, (3, 4), (4, 3), (9, 11)]
    ],
]

ATTENTION = "scaled_dot_product_attention"
HEADS = real(2, 3, 5, 8), real(2, 3, 19, 8), real(2, 3, 19, 4)

NETWORKS = [
    *[
        Row(f"{op}(a, {axis})", real(*shape, scale=3))
        for op in ["softmax", "log_softmax"]
        for shape, axis in [((3, 67), -1), ((3, 5, 19), 1), ((67, 2), 0), ((3, 1), 1), ((0, 3), 1)]
    ],
    Row("softmax(a), log_softmax(a)", given([[1000.0, 1002, 996], [-1000, -1004, -1000]])),
    Row("softmax(where(b, a, -inf))", real(2, 3), given([[True, False, True]])),
    Row("layer_norm(a, b, c)", real(2, 3, 67), real(67), real(67)),
    Row("layer_norm(a), layer_norm(a, b), layer_norm(a, None, b)", real(3, 19), real(19)),
    Row("layer_norm(a, b, c, axis=1, eps=0.125)", real(2, 3, 5), real(3, 5), real(5)),
    Row("layer_norm(a, b, c)", real(0, 4), real(4), real(4)),
    Row("rms_norm(a, b), rms_norm(a, axis=-2, eps=0.125)", real(2, 3, 67), real(67)),
    *[
        Row("batch_norm(a, b, c, d, e)", real(*shape), real(3), positive(3), real(3), real(3))
        for shape in [(2, 3, 4, 5), (4, 3), (0, 3, 2)]
    ],
    Row("batch_norm(a, b, c, eps=0.125)", real(2, 3, 19), real(3), positive(3)),
    Row("batch_norm(a, None, None, b, c, training=True)", real(4, 3, 2, 5), real(3), real(3)),
    *[
        Row(f"{ATTENTION}(a, b, c, {options})", *HEADS)
        for options in ["", "scale=0.5", "is_causal=True"]
    ],
    *[
        Row(f"{ATTENTION}(a, b, c, d)", *HEADS, operand)
        for operand in [mask(2, 1, 1, 19), mask(5, 19), mask(2, 3, 5, 1), real(3, 5, 19)]
    ],
    Row(f"{ATTENTION}(a, b, c, d, is_causal=True)", *HEADS, mask(2, 1, 1, 19)),
    Row(f"{ATTENTION}(a, b, c, is_causal=True)", real(19, 8), real(5, 8), real(5, 3)),
    Row(f"{ATTENTION}(a, b, c)", real(2, 2, 3, 5, 8), real(2, 1, 1, 7, 8), real(7, 8)),
    Row(f"{ATTENTION}(a, b, b)", real(2, 0, 8), real(2, 3, 8)),
    Row("mse_loss(a, b)", real(3, 19), real(3, 19)),
    Row("cross_entropy(a, b)", real(5, 19, scale=3), label(19, 5)),
    Row("cross_entropy(a, b)", real(2, 5, 3, 4), label(5, 2, 3, 4)),
]

KINKS = [
    Row("max(a), min(-a)", given([2.0, 2, 1])),
    Row("erfinv(a)", given([0.0, 1e-3, -0.3, 0.75, -0.875])),
    Row("maximum(a, b), minimum(a, b)", given([1.0, 2]), given([1.0, 0])),
    Row("prod(a, 1)", given([[0.0, 2, 3], [0, 0, 3], [1, 2, 3]])),
    Row("relu(a), abs(a), leaky_relu(a), clip(a, 0, 1)", given([0.0, 1, -1])),
    Row("elu(a)", given([-25.0, -17, -9, 1])),
    Row("a ** 2, a ** 0, a ** 1, a ** 3", given([0.0, 1])),
]

BITS = [
    *[
        Row(
            f"bitwise_{op}(a, b), bitwise_{op}(c, c.T)",
            index(999, 9, 11),
            index(999, 11),
            mask(3, 3),
        )
        for op in ["and", "or", "xor"]
    ],
    Row("bitwise_invert(a), ~b, a & 6 | 1", index(99, 100, dtype="int8"), mask(3)),
    *[
        Row(
            "bitwise_left_shift(a, b), bitwise_right_shift(a, b), a << 2, a >> 1",
            index(99, 200, dtype=dtype),
            index(70, 200, dtype=dtype),
        )
        for dtype in ["int8", "int32", "int64"]
    ],
]

GEOMETRY = [
    *[Row(f"{op}(a)", real(3, 67)) for op in ["atan", "sinh", "cosh", "asinh", "isfinite"]],
    *[
        Row(f"{op}(a / 4)", positive(67))
        for op in ["tan", "asin", "acos", "atanh", "log2", "log10"]
    ],
    Row("acosh(a * 4), atan2(b, a), atan2(a, b), clamp(b, -0.5)", positive(67), real(2, 67)),
    Row("cross(a, b), cross(a.T, a.T * a.T, 0)", real(4, 3), real(1, 3)),
    *[
        Row(f"einsum('{equation}', {', '.join('abc'[: len(shapes)])})", *[real(*s) for s in shapes])
        for equation, *shapes in [
            ("ij,jk", (3, 4), (4, 5)),
            ("bij,bkj,k->bi", (2, 3, 4), (2, 5, 4), (5,)),
            ("...ij,...j->...i", (2, 1, 3, 4), (5, 4)),
            ("ii", (4, 4)),
            ("iji,j->ij", (3, 4, 3), (4,)),
            ("ij,j->", (3, 4), (1,)),
            ("ba", (2, 3)),
            ("i,j", (3,), (2,)),
        ]
    ],
]

RUNNING = [
    *[
        Row(f"cumulative_{op}(a, {axis})", real(5, 7))
        for op in ["prod", "max", "min"]
        for axis in [0, -1]
    ],
    Row("sum(cumulative_prod(a))", given([2.0, 0, 3, 4])),
    Row("cumulative_max(a), cumulative_min(a)", given([1.0, 1, 0, 1, 0])),
    *[
        Row(f"{op}(a, {axes})", real(3, 4, 9))
        for op in ["var", "std", "logsumexp"]
        for axes in ["", "-1", "(0, 2), keepdims=True"]
    ],
    Row("var(a, 1, correction=1), std(a, correction=1)", real(3, 9)),
]

PLACES = [
    Row("expand(a, (2, -1, 4)), unsqueeze(a, -1), a.view(3), a.squeeze(1)", real(3, 1)),
    Row(
        "a + astype(eye(3, 4, 1) + linspace(-1, 2, 4), 'int64'), one_hot(b, 5)",
        index(9, 3, 4),
        label(5, 6),
    ),
    Row("gather(a, 1, b), gather(a, 0, b)", real(4, 5), label(4, 3, 2)),
    Row(
        "scatter(a, 0, b, c), scatter(a, 1, b, 2.0)",
        real(4, 5),
        given([[1, 3], [2, 0]]),
        real(3, 3),
    ),
    Row("put_along_axis(a, b, c)", real(3, 5), index(5, 1, 7), real(3, 7)),
    Row("slice_scatter(a, b, 1, 6, 1, 2)", real(2, 7), real(2, 3)),
    Row(
        "a[b, :, c], a[:, b, c], a[b, None, ..., c], a[:, b, 1:]",
        real(4, 5, 6),
        index(4, 2, 1),
        index(4, 3),
    ),
    Row(
        "x = a * 1; x[1:, ::2] = b; x[c] = 0.5; x[0, d] = b; x",
        real(3, 6),
        real(3),
        mask(3, 6),
        given([4, -1, 0]),
    ),
]

ROWS = (
    GEOMETRY
    + RUNNING
    + PLACES
    + BITS
    + ELEMENTWISE
    + REDUCTIONS
    + MOVEMENTS
    + PRODUCTS
    + WINDOWS
    + NETWORKS
    + KINKS
    + network_rows.ROWS
)
DIFFERENTIABLE = [row for row in ROWS if row.is_differentiable()]

# What makes no tensor of tensors, or has tests of its own.
NOT_OPS = (
    "asarray bit_width compile crop_image decode_image device_scope devices enable_grad encode_png "
    "from_dlpack get_device get_num_threads grad is_floating is_grad_enabled is_integer "
    "is_unsigned load load_image load_labels load_npy load_npz load_safetensors "
    "load_safetensors_metadata no_grad normalize_image parameter preprocess resize_image "
    "result_type save_image save_npy save_npz save_safetensors seed set_device set_num_threads "
    "tensor trace unavailable_backends variable custom_function detect_anomaly gradcheck jacobian "
    "dropout get_rng_state normal rand randint randn randperm set_rng_state truncated_normal "
    "uniform nonzero accuracy confusion_matrix csv_logger early_stopping evaluate fit "
    "format_confusion_matrix idx_dataset image_folder load_checkpoint load_idx load_pth "
    "mnist_dataset save_checkpoint run_kernel onnx_ops register_onnx_rule "
    "register_keras_rule register_torch_rule from_keras from_torch load_tokenizer "
    "from_transformers generate generation_config language_model "
    # Those of graphs and sessions.
    "Variable add_to_collection assert_that assign assign_add assign_sub case check_numerics cond "
    "constant control_dependencies dynamic_partition dynamic_stitch get_collection "
    "get_default_graph get_or_create_global_step get_variable global_variables "
    "global_variables_initializer gradients group identity load_graph name_scope placeholder "
    "placeholder_with_default print random_normal random_uniform register_tensorflow_rule "
    "reset_default_graph stop_gradient tensorboard_logger to_math trainable_variables "
    "variable_scope variables_initializer while_loop "
    # The tests of quantisation have these, whose oracle is not PyTorch.
    "bitcast quantize dequantize quantize_model quantization_report"
)


def test_every_op_has_a_row():
    functions = {
        name
        for name, value in vars(plait).items()
        if callable(value) and not isinstance(value, type) and not name.startswith("_")
    }
    called = {name for row in ROWS for name in re.findall(r"(?<![.\w])(\w+)\(", row.source)}
    assert functions - called == set(NOT_OPS.split())


@pytest.mark.emulated
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("row", ROWS, ids=repr)
def test_values_in_each_layout(row, mode, device):
    for layout in LAYOUTS:
        row.check_values(mode, layout=layout)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("row", ROWS, ids=repr)
def test_values_in_each_float_dtype(row, mode, device):
    for dtype in float_dtypes():
        row.check_values(mode, dtype)


@pytest.mark.parametrize("row", ROWS, ids=repr)
def test_values_with_every_size_unknown(row, device):
    row.check_values("dynamic")


@pytest.mark.parametrize("row", ROWS, ids=repr)
def test_values_by_the_reference_path(row):
    row.check_values("reference")


@pytest.mark.emulated
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("row", DIFFERENTIABLE, ids=repr)
def test_gradients(row, mode, device):
    row.check_gradients(mode)


@pytest.mark.parametrize("row", DIFFERENTIABLE, ids=repr)
def test_gradients_in_each_float_dtype(row, device):
    for dtype in float_dtypes():
        row.check_gradients("compiled", dtype)


@pytest.mark.parametrize("row", DIFFERENTIABLE, ids=repr)
def test_second_gradients(row, device):
    # PyTorch has none for the first two, and adds an epsilon for the last.
    if re.match(r"(grid_sample|deform_conv2d|binary_cross_entropy)\(", row.source):
        row.check_against_differences(order=2)
    else:
        row.check_gradients("eager", "float64", order=2)


# Rows at a tie or a kink, with a NaN result, or that stop a gradient on purpose.
NOT_SMOOTH = (
    "relu(a), abs(a)",
    "cumulative_max(a), ",
    "max_pool2d(floor(a)",
    "sum(a, 1), prod(a, 1), mean",
    "embedding(b, a, 1)",
)


@pytest.mark.parametrize(
    "row", [row for row in DIFFERENTIABLE if not row.source.startswith(NOT_SMOOTH)], ids=repr
)
def test_gradcheck(row, device):
    row.check_against_differences()


@pytest.mark.parametrize(
    ("auto_pad", "expected"), [("same_upper", [1, 10, 102, 20]), ("same_lower", [10, 102, 20, 200])]
)
def test_conv_transpose_pads_by_itself(auto_pad, expected, device):
    y = plait.conv_transpose([[[1.0, 2]]], [[[1.0, 10, 100]]], stride=2, auto_pad=auto_pad)
    assert y.tolist() == [[expected]]
