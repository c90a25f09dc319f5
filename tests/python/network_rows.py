"""The op table's rows for the ops that layers are made of, beyond the most common ones."""

from importlib.util import find_spec

from op_table import Row, given, label, positive, real


def chance(*shape):
    return lambda rng: rng.uniform(0.05, 0.95, shape)


def cell(gates, inputs, hidden=3, bias=True):
    shapes = [(gates * hidden, inputs), (gates * hidden, hidden), *[(gates * hidden,)] * 2 * bias]
    return [real(*shape, scale=0.5) for shape in shapes]


ACTIVATIONS = [
    *[
        Row(f"{op}(a)", real(3, 22, scale=3))
        for op in "relu6 selu elu celu mish logsigmoid softsign hardtanh hardshrink softshrink "
        "tanhshrink glu".split()
    ],
    Row("elu(a, 0.5), celu(a, 2.0), softplus(a, 0.5), threshold(a, 0.25, -3.0)", real(67)),
    Row("hardtanh(a, -0.5, 2), hardshrink(a, 1.0), softshrink(a, 0.25), glu(a, 0)", real(4, 5)),
    Row("prelu(a, b), prelu(a, c)", real(2, 3, 5), real(3), real(1)),
]

WINDOWS = [
    Row(
        "conv1d(a, b, c, 2, 1), conv1d(a[0], b, padding='same')",
        real(2, 3, 9),
        real(4, 3, 4),
        real(4),
    ),
    Row("conv3d(a, b, padding='valid', groups=2)", real(1, 2, 4, 3, 5), real(4, 1, 2, 3, 2)),
    Row("conv_transpose1d(a, b, stride=2)", real(2, 3, 4), real(3, 2, 3)),
    Row("conv_transpose2d(a, b, padding=1)", real(3, 4, 5), real(3, 2, 3, 3)),
    Row("conv_transpose3d(a, b, dilation=2)", real(1, 2, 2, 3, 2), real(2, 1, 2, 2, 2)),
    Row("max_pool1d(a, 3, 2), avg_pool1d(a, 2), adaptive_avg_pool1d(a, 4)", real(3, 11)),
    Row("max_pool3d(a, 2), avg_pool3d(a, 2), adaptive_avg_pool3d(a, 2)", real(1, 2, 4, 5, 3)),
    Row("adaptive_max_pool1d(a, 4), adaptive_max_pool(a, 1)", real(2, 3, 11)),
    Row("adaptive_max_pool2d(a, (4, 3), return_indices=True)", real(2, 3, 9, 8)),
    Row("adaptive_max_pool3d(a, 2, return_indices=True)", real(2, 4, 5, 3)),
    Row("max_pool2d(a, 3, 2, 1, ceil_mode=True, return_indices=True)", real(2, 3, 9, 8)),
    Row("max_pool1d(a, 2, 1, dilation=3, return_indices=True)", real(3, 11)),
]

DEFORMED = [
    Row(
        "deform_conv2d(a, b, c, d)", real(2, 2, 5, 6), real(2, 12, 4, 4), real(3, 2, 2, 3), real(3)
    ),
    Row(
        "deform_conv2d(a, b, c, None, 2, 1, 2, d)",
        *(real(1, 4, 6, 5), real(1, 16, 3, 3), real(4, 2, 2, 2), chance(1, 8, 3, 3)),
    ),
]

SAMPLING = [
    *[
        Row(f"interpolate(a, {size}, mode='{mode}')", real(2, 2, 5, 6))
        for mode in ["nearest", "nearest-exact", "bilinear", "bicubic", "area"]
        for size in ["(8, 4)", "scale_factor=2", "scale_factor=(0.7, 1.3)"]
    ],
    *[
        Row(f"interpolate(a, (3, 9), mode='{mode}', {option}=True)", real(1, 2, 7, 6))
        for mode in ["bilinear", "bicubic"]
        for option in ["align_corners", "antialias"]
    ],
    Row("interpolate(a, (2, 3), mode='bicubic', antialias=True)", real(1, 1, 3, 53)),
    Row("interpolate(a, (2, 2), mode='bilinear', antialias=True)", real(1, 1, 70, 3)),
    Row("interpolate(a, None, 1.5, 'linear', recompute_scale_factor=True)", real(2, 3, 5)),
    Row("interpolate(a, (2, 5, 3), mode='trilinear')", real(1, 2, 3, 4, 2)),
    *[
        Row(
            f"grid_sample(a, b, '{mode}', '{outside}', {aligned})",
            real(2, 2, 4, 5),
            real(2, 3, 4, 2),
        )
        for mode in ["bilinear", "nearest", "bicubic"]
        for outside, aligned in [("zeros", False), ("border", True), ("reflection", False)]
    ],
    Row(
        "grid_sample(a, b, 'bilinear', 'reflection', True)",
        real(1, 2, 3, 4, 2),
        real(1, 2, 3, 2, 3),
    ),
    Row("affine_grid(a, (2, 1, 3, 4), False), affine_grid(a, (2, 1, 2, 5), True)", real(2, 2, 3)),
    Row("affine_grid(a, (1, 1, 2, 3, 4), False)", real(1, 3, 4)),
]

NORMS = [
    Row("group_norm(a, 2, b, c), group_norm(a, 6, eps=0.125)", real(2, 6, 3, 5), real(6), real(6)),
    Row("group_norm(a, 1, b)", real(3, 7), real(7)),
    Row("instance_norm(a), instance_norm(a, None, None, b, c)", real(2, 3, 4, 5), real(3), real(3)),
    Row("embedding(b, a)", real(3, 5), label(3, 2, 4)),
    Row("embedding(b, a, 1), embedding(b, a, -1)", real(3, 5), label(3, 2, 4)),
]

LOSSES = [
    *[
        Row(", ".join(f"{call}, reduction='{way}')" for way in ["mean", "sum", "none"]), *operands)
        for call, *operands in [
            ("mse_loss(a, b", real(3, 5), real(3, 5)),
            ("l1_loss(a, b", real(3, 5), real(3, 5)),
            ("smooth_l1_loss(a, b, beta=0.5", real(3, 5), real(3, 5)),
            ("huber_loss(a, b, delta=0.5", real(3, 5), real(3, 5)),
            ("nll_loss(a, b, c.detach(), ignore_index=1", real(9, 4), label(4, 9), positive(4)),
            ("nll_loss(a, b", real(2, 4, 3), label(4, 2, 3)),
            (
                "cross_entropy(a, b, c.detach(), ignore_index=1",
                real(9, 4),
                label(4, 9),
                positive(4),
            ),
            ("cross_entropy(a, b, label_smoothing=0.25", real(2, 4, 3), label(4, 2, 3)),
            (
                "cross_entropy(a, b, c.detach(), label_smoothing=0.25",
                real(9, 4),
                label(4, 9),
                positive(4),
            ),
            (
                "cross_entropy(a, b, c.detach(), label_smoothing=0.25",
                real(3, 4),
                chance(3, 4),
                positive(4),
            ),
            ("binary_cross_entropy(a, b, c.detach()", chance(3, 5), chance(3, 5), positive(5)),
            ("binary_cross_entropy_with_logits(a, b", real(3, 5, scale=9), chance(3, 5)),
            (
                "binary_cross_entropy_with_logits(a, b, pos_weight=c.detach()",
                real(3, 5),
                chance(3, 5),
                positive(5),
            ),
        ]
    ],
    Row("cross_entropy(a, b)", real(5), label(5)),
    Row("cross_entropy(a, b)", real(3, 5), given([2, -100, 4])),
]

RECURRENT = [
    Row("rnn(a, [b, c, d, e], f)", real(4, 2, 5), *cell(1, 5), real(1, 2, 3)),
    Row("rnn(a, [b, c], nonlinearity='relu')", real(4, 5), *cell(1, 5, bias=False)),
    Row("gru(a, [b, c, d, e], batch_first=True)", real(2, 4, 5), *cell(3, 5)),
    Row(
        "y, (h, c) = lstm(a, [b, c, d, e], (f, g)); y, h, c",
        *(real(4, 2, 5), *cell(4, 5), real(1, 2, 3), real(1, 2, 3)),
    ),
    Row(
        "y, (h, c) = lstm(a, [b, c, d, e], bidirectional=True, lengths=f); y, h, c",
        *(real(4, 3, 2), *cell(4, 2, bias=False) * 2, given([2, 4, 1])),
    ),
    Row("gru(a, [b, c, d, e], num_layers=2)", real(3, 2, 3), *cell(3, 3, bias=False) * 2),
    Row("rnn_cell(a, [b, c, d, e], f)", real(2, 5), *cell(1, 5), real(2, 3)),
    Row("gru_cell(a, [b, c, d, e], f)", real(2, 5), *cell(3, 5), real(2, 3)),
    Row("lstm_cell(a, [b, c, d, e], (f, g))", real(2, 5), *cell(4, 5), real(2, 3), real(2, 3)),
]

ROWS = ACTIVATIONS + WINDOWS + SAMPLING + NORMS + LOSSES + RECURRENT
# Their oracle is torchvision's, which a GPU's machine may lack.
if find_spec("torchvision"):
    ROWS += DEFORMED
