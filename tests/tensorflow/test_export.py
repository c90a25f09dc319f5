"""What plait writes, run by TensorFlow."""

import re

import numpy as np
import pytest
import tensorflow as tf
from oracle import Twins, assert_same, session_of

import plait
import test_ops
from graph_rows import RowGraph
from plait import nn, optim

RNG = np.random.default_rng(0)
in_both_forms = pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])


def draw(*shape):
    return RNG.standard_normal(shape, "float32")


@pytest.fixture
def graph():
    with plait.Graph().as_default() as graph:
        yield graph


def sessions_of(graph, path):
    """TensorFlow beside the graph itself, and beside what plait reads back."""
    graph.save(path)
    return Twins(session_of(path), graph), Twins(session_of(path), plait.load_graph(path))


LIMITS = {
    r"conv2d.* of f\[0": "TensorFlow's Conv2D gives the wrong shape for an empty batch",
    r"einsum\('i,j'.*unknown sizes": "all inputs share an unknown batch",
    r"(matmul|linear)\(.* f\[19\].*unknown ranks": "an unknown rank is taken for a matrix",
}


def skip_if_beyond_limits(row, shapes):
    for pattern, reason in LIMITS.items():
        if re.match(pattern, f"{row!r} with {shapes}"):
            pytest.skip(reason)


@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_an_op_and_its_gradients(row, tmp_path):
    skip_if_beyond_limits(row, "known sizes")
    nodes = RowGraph(row, "known sizes")
    nodes.graph.save(tmp_path / "row.pb")
    nodes.check(session_of(tmp_path / "row.pb").run)


@pytest.mark.parametrize("shapes", ["unknown sizes", "unknown ranks"])
@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_an_op_on_unknown_shapes_is_right_or_refused(row, shapes, tmp_path):
    skip_if_beyond_limits(row, shapes)
    for with_gradients in (False, True):
        nodes = RowGraph(row, shapes, with_gradients)
        try:
            nodes.graph.save(tmp_path / "row.pb")
        except plait.Error as error:
            assert "Pin the sizes" in str(error)
            assert row not in test_ops.ELEMENTWISE
            nodes.graph.save(
                tmp_path / "row.pb", shapes={name[:-2]: x.shape for name, x in nodes.feeds.items()}
            )
        nodes.check(session_of(tmp_path / "row.pb").run)


@in_both_forms
def test_the_regression_trains_with_shapeless_placeholders(graph, suffix, tmp_path):
    x, y = plait.placeholder("float32", name="x"), plait.placeholder("float32", name="y")
    slope, offset = plait.Variable(0.0, name="slope"), plait.Variable(0.0, name="offset")
    cost = plait.identity(plait.sum((slope * x + offset - y) ** 2) / 34, "cost")
    slopes = [f"{node.name}:0" for node in plait.gradients(cost, [slope, offset, x])]
    optim.SGD(lr=0.1).minimize(cost)
    plait.global_variables_initializer()
    for twins in sessions_of(graph, tmp_path / f"g{suffix}"):
        twins.run("init")
        for shape in [(), (17,), (), (2, 3)]:
            twins.run(["train", "cost:0", *slopes], {"x:0": draw(*shape), "y:0": draw(*shape)})
            twins.run(["slope:0", "offset:0"])


@pytest.mark.parametrize(
    "optimizer", ["SGD(lr=0.1, momentum=0.9)", "Adam(lr=0.01)", "RMSprop(lr=0.1 / (step + 10))"]
)
def test_a_convolutional_network_trains_on_any_batch(graph, optimizer, tmp_path):
    x = plait.placeholder("float32", [None, 2, 8, 8], "x")
    labels = plait.placeholder("int64", [None], "labels")
    hidden = plait.max_pool2d(plait.relu(plait.conv2d(x, plait.Variable(draw(4, 2, 3, 3) / 4))), 2)
    logits = plait.flatten(hidden, 1) @ plait.Variable(draw(36, 3) / 6)
    plait.identity(loss := plait.cross_entropy(logits, labels), "loss")
    step = plait.get_or_create_global_step()
    eval(optimizer, vars(optim) | {"step": step}).minimize(loss, step)
    plait.global_variables_initializer()
    for twins in sessions_of(graph, tmp_path / "g.pbtxt"):
        twins.run("init")
        for batch in (1, 6, 20):
            feeds = {"x:0": draw(batch, 2, 8, 8), "labels:0": RNG.integers(0, 3, batch)}
            twins.run(["train", "loss:0"], feeds, 1e-4)
        twins.run([f"{v.name}:0" for v in plait.global_variables()], tolerance=1e-4)


@in_both_forms
def test_branches_and_loops_that_assign(graph, suffix, tmp_path):
    start, steps = plait.placeholder("int64", [], "start"), plait.Variable(0, name="steps")
    x = plait.placeholder("float32", [None], "x")

    def collatz(n, y):
        with plait.control_dependencies([steps.assign_add(1)]):
            halved = plait.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
            _, y = plait.while_loop(
                lambda i, _: i < 2, lambda i, y: (i + 1, plait.sin(y) + x), [0, y]
            )
        return halved, y

    n, y = plait.while_loop(lambda n, _: n > 1, collatz, [start, x], maximum_iterations=10)
    fetches = [f"{node.name}:0" for node in (n, y)]
    plait.global_variables_initializer()
    for twins in sessions_of(graph, tmp_path / f"g{suffix}"):
        twins.run("init")
        for value in (1, 6, 27):
            twins.run(fetches, {"start:0": value, "x:0": draw(3)})
            twins.run("steps:0")


def test_checks_defaults_and_odd_names(graph, tmp_path):
    x = plait.placeholder_with_default([1.0, 2.0], [None], 'say "<é>"')
    with plait.control_dependencies([plait.assert_that(x > 0, [x], "negative:")]):
        plait.identity(plait.print(x, [x]) * 2, "y")
    graph.save(tmp_path / "g.pbtxt")
    session = session_of(tmp_path / "g.pbtxt")
    (source,) = (op for op in session.graph.get_operations() if op.type == "PlaceholderWithDefault")
    assert source.get_attr("_plait_name").decode() == x.name
    assert session.run("y:0").tolist() == [2, 4]
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        session.run("y:0", {source.outputs[0]: [-1]})


def test_a_gradient_draws_what_its_run_drew(graph, tmp_path):
    x = plait.placeholder("float32", [None], "x")
    y = nn.functional.dropout(x, 0.5) * plait.random_normal([50])
    graph.save(
        tmp_path / "g.pb", outputs=(nodes := [y, *plait.gradients(y, x)]), shapes={"x": [50]}
    )
    session = session_of(tmp_path / "g.pb")
    first, second = (
        session.run([f"{n.name}:0" for n in nodes], {"x:0": np.ones(50)}) for _ in "12"
    )
    assert_same(*first)
    assert not np.array_equal(first[0], second[0])


def test_a_model_is_a_frozen_graph(tmp_path):
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.GELU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.LayerNorm(8),
        nn.Linear(8, 4),
    ).eval()
    plait.trace(network, [plait.zeros((2, 3, 9, 9))], dynamic={"input": [0]}).save(
        tmp_path / "m.pb"
    )
    for batch in (1, 5):
        x = draw(batch, 3, 9, 9)
        expected = session_of(tmp_path / "m.pb").run("output:0", {"input:0": x})
        assert_same([network(x).numpy(), plait.load(tmp_path / "m.pb")(x).numpy()], [expected] * 2)
