"""Seeded random shapes for the tuned kernels: tails of vectors, tiles and blocks, and epilogues."""

import math
import random
import re

import pytest

from op_table import LAYOUTS, MODES, Row, mask, positive, real

# Around the widths of vectors and of micro-kernels, and beyond one cache block.
SMALL = [1, 2, 3, 4, 5, 7, 8, 12, 13, 15, 16, 17, 24, 31, 32, 33]
MEDIUM = [*SMALL, 47, 48, 63, 64, 65, 96, 100, 127, 128, 129]
LARGE = [*MEDIUM, 200, 255, 256, 257, 384, 513, 770, 1100]

# What may follow the product y. c has one value for each channel, and so has the positive d.
EPILOGUES = [
    "y",
    "y + c",
    "relu(y + c)",
    "clip(y + c, 0, 6)",
    "relu(y + c + e)",
    "e + y",
    "relu(y) + e",
    "y * d + c",
    "gelu(y + c)",
    "hardswish(y + c) * e",
    "silu(y / d) - e",
    "c - y",
    "y + y",
    "y, relu(y + c)",
    "relu(y + c) + y",
    "sum(relu(y + c) * e, -1)",
]


def has_kinks(row):
    """The slightest error moves a value across a kink, and then changes a gradient wholly."""
    return any(name in row.source for name in ["relu", "clip", "hardswish", "max"])


def matmul_row(rng):
    rows, depth, columns = rng.choice(LARGE[:-3]), rng.choice(LARGE), rng.choice(LARGE)
    left, right, batch = rng.choice(
        [((), (), ())] * 4 + [((3,), (), (3,)), ((), (2,), (2,)), ((2, 1), (3,), (2, 3))]
    )
    if batch:
        rows, columns = rng.choice(MEDIUM), rng.choice(MEDIUM)
    flip_a, flip_b = rng.random() < 0.3, rng.random() < 0.5
    return Row(
        f"y = a{'.mT' * flip_a} @ b{'.mT' * flip_b}; {rng.choice(EPILOGUES)}",
        real(*left, *(rows, depth)[:: -1 if flip_a else 1]),
        real(*right, *(depth, columns)[:: -1 if flip_b else 1], scale=depth**-0.5),
        real(columns),
        positive(columns),
        real(*batch, rows, columns),
    )


def draw_window(rng, rank):
    """The input's sizes, the kernel, stride, padding and dilation, and the output's sizes."""
    square = rng.random() < 0.7

    def draw(choices):
        return (rng.choice(choices),) * rank if square else tuple(rng.choices(choices, k=rank))

    kernel = draw([1, 1, 2, 3, 3, 3, 3, 5, 7] if rank < 3 else [1, 2, 3])
    stride, dilation = draw([1, 1, 1, 1, 2, 2, 3]), draw([1] * 7 + [2, 3])
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    usual = rng.random() < 0.6
    padding = tuple(r // 2 if usual else rng.randint(0, r) for r in reach * 2)
    sizes, outputs = [], []
    for axis in range(rank):
        added = padding[axis] + padding[rank + axis]
        sizes.append(max(rng.randint(1, [150, 30, 7][rank - 1]), reach[axis] - added))
        outputs.append((sizes[-1] + added - reach[axis]) // stride[axis] + 1)
    return sizes, kernel, stride, padding, dilation, outputs


def convolution_row(rng):
    rank = rng.choice([1, 2, 2, 2, 2, 2, 2, 3])
    sizes, kernel, stride, padding, dilation, outputs = draw_window(rng, rank)
    groups, inputs, filters = rng.choice(
        [(1, rng.choice(MEDIUM), rng.choice(MEDIUM))] * 3
        + [
            (1, 3, rng.choice(MEDIUM)),
            (rng.choice(MEDIUM), 1, 1),
            (rng.choice(SMALL), 1, rng.randint(1, 3)),
            (rng.randint(2, 4), rng.choice(SMALL), rng.choice(SMALL)),
        ]
    )
    batch, channels = rng.choice([1, 1, 2, 3]), groups * filters
    normalised = "relu(batch_norm(y, flatten(c), flatten(d), flatten(d), flatten(c)) + e)"
    return Row(
        f"y = convolution(a, b, None, {stride}, {padding}, {dilation}, {groups}); "
        + rng.choice([*EPILOGUES, normalised, normalised]),
        real(batch, groups * inputs, *sizes),
        real(channels, inputs, *kernel, scale=(inputs * math.prod(kernel)) ** -0.5),
        real(channels, *[1] * rank),
        positive(channels, *[1] * rank),
        real(batch, channels, *outputs),
    )


def transposed_convolution_row(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    _, kernel, stride, _, dilation, sizes = draw_window(rng, rank)
    padding = tuple(rng.randint(0, (k - 1) * d // 2) for k, d in zip(kernel, dilation, strict=True))
    extra = tuple(rng.randrange(step) for step in stride)
    groups, inputs, filters = rng.choice(
        [(rng.choice([1, 1, 3]), rng.choice(SMALL), rng.choice(SMALL)), (rng.choice(MEDIUM), 1, 1)]
    )
    return Row(
        f"conv_transpose(a, b, c, stride={stride}, padding={padding}, output_padding={extra}, "
        f"dilation={dilation}, groups={groups})",
        real(rng.randint(1, 2), groups * inputs, *sizes),
        real(groups * inputs, filters, *kernel, scale=inputs**-0.5),
        real(groups * filters),
    )


def plain_3x3_row(rng):
    """Wide and deep enough for Winograd's algorithm."""
    inputs, channels = rng.choices([16, 32, 40, 64, 72, 128, 160], k=2)
    batch, padding = rng.randint(1, 2), rng.choice([0, 1, 1, 1, 2])
    sizes = rng.randint(3, 30), rng.randint(3, 30)
    return Row(
        f"y = conv2d(a, b, padding={padding}); {rng.choice(EPILOGUES)}",
        real(batch, inputs, *sizes),
        real(channels, inputs, 3, 3, scale=(9 * inputs) ** -0.5),
        real(channels, 1, 1),
        positive(channels, 1, 1),
        real(batch, channels, *[size + 2 * padding - 2 for size in sizes]),
    )


def dilated_or_deep_3x3_row(rng):
    """For Winograd's algorithm too: with dilation, or through the planes of a volume."""
    inputs, channels = rng.choices([16, 24, 40, 72], k=2)
    planes = [rng.choice([1, 2, 3, 3])] * rng.randrange(2)
    dilation = [rng.choice([1, 2, 5] if planes else [2, 3, 4, 12]) for _ in [*planes, 3, 3]]
    kernel, stride = [*planes, 3, 3], [*(rng.randint(1, 2) for _ in planes), 1, 1]
    padding = [
        gap * rng.randint(size // 2, size - 1) for size, gap in zip(kernel, dilation, strict=True)
    ]
    sizes = [*(rng.randint(1, 4) for _ in planes), rng.randint(9, 26), rng.randint(9, 26)]
    epilogue = rng.choice([each for each in EPILOGUES if not re.search(r"\be\b", each)])
    return Row(
        f"y = convolution(a, b, None, {stride}, {padding}, {dilation}); {epilogue}",
        real(rng.randint(1, 2), inputs, *sizes),
        real(channels, inputs, *kernel, scale=(inputs * math.prod(kernel)) ** -0.5),
        real(channels, *[1] * len(kernel)),
        positive(channels, *[1] * len(kernel)),
    )


def few_filters_row(rng):
    rank = rng.choice([1, 2, 2, 3])
    kernel = [*rng.choices([1, 3], k=rank - 1), rng.choice([2, 3, 7, 9])]
    stride, dilation = [*rng.choices([1, 2], k=rank - 1), 1], rng.choices([1, 1, 2], k=rank)
    padding = [rng.randint(0, size) for size in kernel * 2]
    inputs, filters = rng.choice([48, 65]), rng.randint(1, 4)
    return Row(
        f"tanh(convolution(a, b, c, {stride}, {padding}, {dilation}))",
        real(rng.randint(1, 2), inputs, *[6] * (rank - 1), rng.randint(34, 50)),
        real(filters, inputs, *kernel, scale=(inputs * math.prod(kernel)) ** -0.5),
        real(filters),
    )


def pooling_row(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    kernel = tuple(rng.choices([1, 2, 3, 3, 5], k=rank))
    stride = tuple(rng.choices([1, 2, 2, 3], k=rank))
    padding = tuple(rng.randint(0, size // 2) for size in kernel)
    sizes = [size + rng.randint(0, [90, 24, 4][rank - 1]) for size in kernel]
    options = f"{kernel}, {stride}, {padding}, ceil_mode={rng.random() < 0.4}"
    source = rng.choice(
        [
            f"max_pool(a, {options})",
            f"avg_pool(a, {options})",
            f"avg_pool(a, {options}, count_include_pad=False)",
            f"adaptive_avg_pool(a, {rng.choice([1, 1, 2, 3])})",
        ]
    )
    return Row(source, real(rng.randint(1, 2), rng.choice(MEDIUM), *sizes))


def attention_row(rng):
    batch, heads = rng.randint(1, 2), rng.randint(1, 3)
    queries, keys = rng.choice(MEDIUM), rng.choice(LARGE[:-3])
    depth, width = rng.choice([(8, 8), (32, 32), (64, 64), (80, 80), (5, 19), (33, 1)])
    masks = [mask(batch, 1, 1, keys), mask(queries, keys), real(batch, heads, queries, keys)]
    options = rng.choice(["", "d", "d", "is_causal=True", "d, is_causal=True"])
    return Row(
        "q, k, v = (transpose(x, 1, 2) for x in (a, b, c)); "
        f"flatten(transpose(scaled_dot_product_attention(q, k, v, {options}), 1, 2), 2)",
        real(batch, queries, heads, depth),
        real(batch, keys, heads, depth),
        real(batch, keys, heads, width),
        rng.choice(masks),
    )


def decoding_row(rng):
    """A few queries, on keys and values whose heads are repeated in the way that exporters do."""
    batch, heads, group = rng.randint(1, 2), rng.randint(1, 3), rng.randint(1, 4)
    queries, keys = rng.choice([1, 1, 1, 2, 5, 6, 7, 20]), rng.choice(LARGE)
    depth, width = rng.choice([(8, 8), (64, 64), (128, 128), (80, 48), (5, 19)])
    repeated = f"broadcast_to(x[:, :, None], ({batch}, {heads}, {group}, {keys}, x.shape[-1]))"
    masks = [mask(batch, 1, 1, keys), real(batch, heads * group, queries, keys)]
    return Row(
        f"k, v = (flatten({repeated}, 1, 2) for x in (b, c)); "
        f"scaled_dot_product_attention(a, k, v, {rng.choice(['', 'd', 'is_causal=True'])})",
        real(batch, heads * group, queries, depth),
        real(batch, heads, keys, depth),
        real(batch, heads, keys, width),
        rng.choice(masks),
    )


def reduction_row(rng):
    shape = [rng.choice(SMALL[3:]), rng.choice([4, 7, 19]), rng.choice([*LARGE[3:], 5000])]
    rng.shuffle(shape)
    axis = rng.randrange(3)
    axes = tuple(rng.sample(range(3), rng.randint(1, 3)))
    source = rng.choice(
        [
            f"softmax(a * 3 + c, {axis})",
            f"log_softmax(a + b, {axis})",
            "layer_norm(a + b, c, c)",
            f"rms_norm(a, axis={axis}) * b",
            f"mean(square(a - mean(a, {axes}, True)), {axes})",
            f"sum(a * a, {axes}), max(b, {axes})",
            f"a / sum(exp(b), {axes}, True) * {math.prod(shape[i] for i in axes)}",
            f"argmax(a, {axis}), min(a + b, {axis})",
            f"cumulative_sum(a, {axis})",
        ]
    )
    return Row(source, real(*shape), real(*shape), real(shape[-1]))


@pytest.mark.parametrize(
    "draw_row",
    [
        matmul_row,
        convolution_row,
        transposed_convolution_row,
        plain_3x3_row,
        dilated_or_deep_3x3_row,
        few_filters_row,
        pooling_row,
        attention_row,
        decoding_row,
        reduction_row,
    ],
)
def test_random_shapes(draw_row, seed, device):
    rng = random.Random(seed)
    row = draw_row(rng)
    for mode in MODES:
        row.check_values(mode, layout=rng.choice(["dense", "channels_last", *LAYOUTS]))
    if not has_kinks(row):
        row.check_gradients(rng.choice(MODES))
