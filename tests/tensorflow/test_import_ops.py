"""TensorFlow's ops, with its own nodes for their gradients, and with plait's."""

import string
import zlib

import numpy as np
import pytest
import tensorflow as tf
from oracle import Twins, assert_same, imported, names, new_graph, v1

import plait


def real(*shape):
    return lambda rng: rng.standard_normal(shape, "float32")


def unit(*shape):
    return lambda rng: rng.uniform(0.1, 0.9, shape).astype("float32")


def whole(end, *shape, start=0):
    return lambda rng: rng.integers(start, end, shape, "int32")


def given(values):
    return lambda rng: np.array(values, "int32")


UNARY = (
    "abs negative sign square exp expm1 sin cos tan atan sinh cosh tanh asinh erf erfc floor ceil "
    "round rint is_nan is_inf is_finite sigmoid softplus softsign"
)
ON_UNIT = "reciprocal sqrt rsqrt log log1p asin acos atanh erfinv"
BINARY = (
    "add subtract multiply divide maximum minimum squared_difference atan2 floordiv floormod equal "
    "not_equal less less_equal greater greater_equal"
)
IMAGE, FILTER = real(2, 7, 8, 4), real(3, 2, 4, 6)

# Source with the names of `tf`, and its operands a, b, c, ...
ROWS = [
    *[
        (f"quantization.fake_quant_with_min_max_{form}", real(30, 5), unit(5))
        for form in [
            "args(a * 4) + b",
            "args(a, -0.3, 1.1, 3, True) + b",
            "vars(a, -b[0], b[1] * 2)",
            "vars(a, b[0] * 0, b[1] * 0)",
            "vars_per_channel(a, -b, b * 2, 5, True)",
        ]
    ],
    *[(f"math.{op}(a)", real(3, 5)) for op in UNARY.split()],
    *[(f"math.{op}(a)", unit(3, 5)) for op in ON_UNIT.split()],
    *[(f"math.{op}(a, b)", real(2, 1, 5), unit(3, 1)) for op in BINARY.split()],
    *[(f"nn.{op}(a * 4)", real(3, 5)) for op in "relu relu6 leaky_relu elu selu silu gelu".split()],
    *[
        (f"math.{op}(nn.relu(a), nn.relu(a) * b)", real(3, 5), unit(5))
        for op in "divide_no_nan multiply_no_nan xdivy xlog1py".split()
    ],
    ("math.xlogy(nn.relu(a), abs(b))", real(3, 5), unit(5)),
    ("math.acosh(a + 1), pow(a, b)", unit(3, 5), real(5)),
    (
        "add_n([a, b, a]), clip_by_value(a, -0.5, b), stop_gradient(raw_ops.Mod(x=a, y=b))",
        real(4),
        unit(4),
    ),
    ("a // b, a % b, truncatediv(a, b), truncatemod(a, b)", whole(9, 8, start=-9), given(-4)),
    ("a & b, a | b, a ^ b, ~a, bitwise.left_shift(a, b)", whole(99, 6), whole(5, 6)),
    ("(a > 0) & (b > 0), (a > 0) | ~(b > 0)", real(6), real(6)),
    ("cast(a * 3, int8), cast(a, float64), cast(a, bool), bitcast(a, int32)", real(6)),
    ("where(a > 0, a, b), compat.v1.where(b > 0, a, -a), where(a > 0)", real(3, 3), real(3)),
    ("stop_gradient(a) * a, identity_n([a, -a]), debugging.check_numerics(a, 'a')", real(3)),
    # Shapes
    ("shape(a), size(a), rank(a), shape_n([a, b], int64)", real(2, 3), real(4)),
    (
        "fill(shape(a), b), zeros_like(a), ones_like(a), ensure_shape(a, [2, None])",
        real(2, 3),
        real(),
    ),
    ("range(a), range(a, -3, -2), linspace(b, 2.0, a)", given(5), real()),
    ("reshape(a, [-1, shape(a)[0]]), reshape(a, b)", real(2, 3, 4), given([4, -1])),
    (
        "squeeze(a), squeeze(a, [-1]), expand_dims(a, -2), expand_dims(a, b)",
        real(1, 3, 1),
        given(1),
    ),
    ("transpose(a), transpose(a, [1, 2, 0]), transpose(a, b)", real(2, 3, 4), given([0, 2, 1])),
    ("broadcast_to(a, [2, 3, 4]), tile(a, [2, 3]), tile(a, b)", real(3, 1), given([1, 2])),
    ("reverse(a, [0, -1]), reverse(a, zeros([0], int32)), roll(a, [1, -5], [0, 2])", real(2, 3, 4)),
    ("stack([a, b], -1), concat([a, b, a], -2), unstack(a, 3, 1)", real(2, 3), real(2, 3)),
    ("split(a, 3, 1), split(a, [1, -1, 2], -1), split(a, b, num=2)", real(4, 6), given([3, 1])),
    ("pad(a, [[1, 0], [2, 3]]), pad(a, b, constant_values=2.0)", real(2, 3), whole(3, 2, 2)),
    ("pad(a, [[1, 0], [2, 2]], 'REFLECT'), pad(a, [[0, 2], [3, 1]], 'SYMMETRIC')", real(2, 3)),
    ("space_to_batch(a, [2, 3], [[1, 0], [0, 1]])", IMAGE),
    ("batch_to_space(a, [2, 3], [[1, 0], [0, 2]])", real(12, 2, 3, 2)),
    ("nn.space_to_depth(a, 2), nn.depth_to_space(a, 2)", real(2, 4, 6, 8)),
    ("linalg.band_part(a, 1, -1), linalg.band_part(a, 0, 2), linalg.diag(a)", real(2, 4, 5)),
    # Indices
    ("a[1], a[:, ::-2], a[..., None, 1:3], a[-1, -2:, 0], a[b:], a[:, b]", real(3, 4, 5), given(1)),
    ("slice(a, [1, 0], [-1, 2]), slice(a, b, [1, 2])", real(3, 4), given([2, 1])),
    ("gather(a, b), gather(a, b, axis=-1), nn.embedding_lookup(a, b)", real(3, 4), whole(3, 2, 5)),
    (
        "gather(a, b, batch_dims=1), gather(a, b, axis=2, batch_dims=1)",
        real(2, 3, 4),
        whole(3, 2, 5),
    ),
    ("gather_nd(a, b), scatter_nd(b, gather_nd(a, b), [4, 3, 2])", real(3, 3, 2), whole(3, 5, 2)),
    *[
        (f"tensor_scatter_nd_{op}(a, b, c)", real(4, 3), given([[3], [0]]), real(2, 3))
        for op in ("add", "sub", "update")
    ],
    ("math.unsorted_segment_sum(a, b, 4)", real(6, 2), whole(4, 6, start=-1)),
    ("math.segment_sum(a, b)", real(4, 2), given([0, 0, 2, 3])),
    ("dynamic_partition(a, b, 3)", real(6, 2), whole(3, 6)),
    ("dynamic_stitch([c, [0]], [a, b])", real(2, 3), real(1, 3), given([2, 1])),
    ("one_hot(a, 4), one_hot(a, 3, 5, -1, axis=1)", whole(4, 2, 3, start=-1)),
    ("reverse_sequence(a, b, 1, 0)", real(3, 4, 2), given([4, 0, 2])),
    ("boolean_mask(a, ensure_shape(b, [None]) > 0)", real(5, 2), whole(2, 5)),
    (
        "math.invert_permutation(a), unique(b), compat.v1.setdiff1d(b, a)",
        given([2, 0, 1]),
        whole(6, 9),
    ),
    # Reductions
    *[
        (
            f"math.reduce_{op}(a), math.reduce_{op}(a, [0, -1], True), math.reduce_{op}(a, b)",
            real(2, 3, 4),
            given(1),
        )
        for op in "sum mean prod max min logsumexp euclidean_norm variance".split()
    ],
    ("reduce_sum(a, []), reduce_any(a > 1, 0), reduce_all(a < 1), nn.l2_loss(a)", real(3, 4)),
    ("reduce_mean(a, 1), reduce_sum(a)", whole(9, 3, 4, start=-9)),
    ("argmax(a), argmin(a, -1, int32), math.top_k(a, 2), sort(a), argsort(a, 0)", real(3, 4)),
    ("cumsum(a, 1), cumsum(a, 0, True, True), math.cumprod(a, -1, True)", real(3, 4)),
    ("math.in_top_k(b, a, 2)", real(6, 4), whole(4, 6)),
    # Networks
    ("a @ b, matmul(b, a, True, True)", real(2, 3), real(3, 4)),
    ("a @ b, matmul(a, a, adjoint_b=True)", real(5, 2, 3), real(1, 3, 4)),
    ("einsum('bij,jk->bki', a, b), tensordot(a, b, 1)", real(5, 2, 3), real(3, 4)),
    ("nn.bias_add(a, b), nn.bias_add(a, b, 'NCHW')", real(2, 3, 4, 3), real(3)),
    *[
        (f"nn.conv2d(a, b, {options})", IMAGE, FILTER)
        for options in [
            "1, 'SAME'",
            "2, 'SAME'",
            "[2, 1], 'VALID'",
            "1, [[0, 0], [1, 2], [0, 1], [0, 0]]",
        ]
    ],
    ("nn.atrous_conv2d(a, b, 2, 'SAME')", IMAGE, FILTER),
    ("nn.conv1d(a, b, 2, 'SAME')", real(2, 9, 3), real(3, 3, 4)),
    ("nn.conv3d(a, b, [1, 1, 2, 1, 1], 'SAME')", real(1, 4, 5, 3, 2), real(2, 3, 2, 2, 3)),
    ("nn.depthwise_conv2d(a, b, [1, 2, 2, 1], 'SAME')", IMAGE, real(3, 3, 4, 2)),
    ("nn.conv2d_transpose(a, b, [2, 7, 8, 4], 2, 'SAME')", real(2, 4, 4, 6), FILTER),
    *[
        (f"nn.{op}_pool2d(a, 3, 2, 'SAME'), nn.{op}_pool2d(a, [2, 3], 1, 'VALID')", IMAGE)
        for op in ("max", "avg")
    ],
    ("nn.max_pool3d(a, 2, 2, 'SAME'), nn.avg_pool3d(a, 2, 1, 'VALID')", real(1, 4, 5, 3, 2)),
    ("compat.v1.nn.fused_batch_norm(a, b, c)[0]", IMAGE, real(4), real(4)),
    (
        "map(stop_gradient, "
        "compat.v1.nn.fused_batch_norm(a, b, b, b, c, exponential_avg_factor=0.2))",
        IMAGE,
        real(4),
        unit(4),
    ),
    (
        "compat.v1.nn.fused_batch_norm(a, b, b, *map(stop_gradient, [b, c]), is_training=False)[0]",
        IMAGE,
        real(4),
        unit(4),
    ),
    ("nn.moments(a, [0, 1]), nn.l2_normalize(a, -1)", real(2, 3, 4)),
    ("nn.local_response_normalization(a, 1, 2, 0.3, 0.75)", IMAGE),
    ("nn.softmax(a), nn.log_softmax(a, 0)", real(3, 4)),
    ("nn.softmax_cross_entropy_with_logits(nn.softmax(b), a)", real(3, 4), real(3, 4)),
    ("nn.sparse_softmax_cross_entropy_with_logits(b, a)", real(3, 4), whole(4, 3)),
    ("nn.sigmoid_cross_entropy_with_logits(b, a)", real(3, 4), unit(3, 4)),
    *[
        (f"raw_ops.Resize{kind}(images=a, size=[11, 5], {option})", IMAGE)
        for kind in ("Bilinear", "NearestNeighbor")
        for option in ("", "align_corners=True", "half_pixel_centers=True")
    ],
]

SHAPES = {
    "known sizes": lambda x: x.shape,
    "unknown sizes": lambda x: [None] * x.ndim,
    "unknown ranks": lambda x: None,
}


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_an_op_and_its_gradients(row, shapes, tmp_path):
    source, *operands = row
    rng = np.random.default_rng(zlib.crc32(source.encode()))
    arrays = [np.asarray(draw(rng)) for draw in operands]
    with new_graph() as graph:
        xs = [v1.placeholder(x.dtype, SHAPES[shapes](x)) for x in arrays]
        try:
            results = eval(source, vars(tf) | dict(zip(string.ascii_lowercase, xs, strict=False)))
            ys = tf.nest.flatten(list(results) if isinstance(results, map) else results)
            terms = [tf.cast(tf.sin(y), "float32") for y in ys if y.dtype.is_floating]
            loss = tf.add_n([0.0, *map(tf.reduce_sum, terms)])
            slopes = {
                x: dx
                for x, dx in zip(xs, tf.gradients(loss, xs), strict=True)
                if dx is not None and x.dtype.is_floating
            }
            slopes = {x.name: tf.convert_to_tensor(dx).name for x, dx in slopes.items()}
        except (ValueError, TypeError):
            if shapes == "known sizes":
                raise
            pytest.skip(f"TensorFlow cannot make these nodes for {shapes}")

    feeds = dict(zip(names(xs), arrays, strict=True))
    twins = Twins(v1.Session(graph=graph), imported(graph, tmp_path))
    twins.run(names(ys), feeds)
    expected = twins.run(list(slopes.values()), feeds, 1e-4)
    node = twins.ours.graph.get_tensor_by_name
    own = plait.gradients(node(loss.name), [node(name) for name in slopes]) if slopes else []
    for gradient, wanted in zip(own, expected, strict=True):
        found = np.zeros_like(wanted) if gradient is None else twins.ours.run(gradient, feeds)
        assert_same(found, wanted, 1e-4)


@pytest.mark.parametrize(
    ("source", "mean", "deviation"),
    [
        ("uniform(shape, 1, 3)", 2, 0.577),
        ("uniform(shape, -2, 3, 'int32')", 0, 1.414),
        ("normal(shape, 1, 2)", 1, 2),
        ("truncated_normal(shape)", 0, 0.88),
    ],
)
def test_random_numbers_are_new_in_each_run(source, mean, deviation, tmp_path):
    with new_graph() as graph:
        drawn = eval(source, vars(tf.random) | {"shape": [200, 200]})
    session = plait.Session(imported(graph, tmp_path))
    first, second = session.run(drawn.name), session.run(drawn.name)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.05)
    assert (first != second).mean() > 0.7


@pytest.mark.parametrize(
    ("op", "mean", "deviation"),
    [("uniform", 0.5, 0.289), ("normal", 0, 1), ("truncated_normal", 0, 0.88)],
)
def test_stateless_random_numbers_follow_their_seed(op, mean, deviation, tmp_path):
    with new_graph() as graph:
        drawn = getattr(tf.random, f"stateless_{op}")(
            [200, 200], v1.placeholder("int32", [2], "seed")
        )
    session = plait.Session(imported(graph, tmp_path))
    first, again, *others = (
        session.run(drawn.name, {"seed": seed}) for seed in [[1, 2], [1, 2], [1, 3], [2, 2]]
    )
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.02)
    assert np.array_equal(first, again)
    assert all((first != other).mean() > 0.99 for other in others)


def test_nan_equals_nothing_in_a_set(tmp_path):
    with new_graph() as graph:
        x = v1.placeholder("float32", [4], "x")
        results = [tf.unique(x).idx, tf.raw_ops.ListDiff(x=x, y=[np.nan, 2.0]).idx]
    session = plait.Session(imported(graph, tmp_path))
    places, kept = session.run(names(results), {"x": [np.nan, 1, 2, 1]})
    assert (places.tolist(), kept.tolist()) == ([0, 1, 2, 1], [0, 1, 3])


@pytest.mark.parametrize(
    ("source", "attribute", "value", "cause"),
    [
        ("nn.max_pool2d(x, 1, 1, 'SAME', 'NCHW')", "ksize", [1], "cannot have 1 axes"),
        ("nn.local_response_normalization(x)", "depth_radius", 2**31 - 1, "depth_radius must be"),
        ("unstack(x)[0]", "num", 2**31 - 1, "num must be"),
        ("dynamic_partition(x, [0, 1], 2)[0]", "num_partitions", 2**31 - 1, "num_partitions must"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*has nodes that plait cannot run")
def test_a_bad_attribute_is_named(source, attribute, value, cause, tmp_path):
    with new_graph() as graph:
        y = eval(source, vars(tf) | {"x": v1.placeholder("float32", [2, 2, 2, 2], "x")})
    definition = graph.as_graph_def()
    setting = next(node for node in definition.node if node.name == y.op.name).attr[attribute]
    if isinstance(value, list):
        setting.list.i[:] = value
    else:
        setting.i = value
    feeds = {"x": np.ones((2, 2, 2, 2), "float32")}
    with pytest.raises(plait.Error, match=cause):
        plait.Session(imported(definition, tmp_path)).run(y.name, feeds)
