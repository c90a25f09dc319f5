"""Control flow, variables, training and checkpoints, as both versions of TensorFlow write them."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from oracle import Twins, assert_same, imported, names, new_graph, v1
from tf_keras.src.layers.rnn.legacy_cells import LSTMCell

import plait

in_both_versions = pytest.mark.parametrize("version", [1, 2])
RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((4, 3), "float32"), RNG.standard_normal((3, 3), "float32")


def nested_cond(x, n):
    inner = lambda: tf.cond(n > 3, lambda: (x * 2, n), lambda: (tf.sin(x), n + 1))  # noqa: E731
    return tf.cond(n > 1, inner, lambda: (x[:1], tf.constant(7)))


def case(x, n):
    return tf.case([(n < 1, lambda: x + 1), (n < 3, lambda: x * x)], lambda: -x)


def switch_case(x, n):
    return tf.switch_case(n, [lambda: x + 1, lambda: x * x, lambda: tf.exp(x)], lambda: -x)


def loop(x, n):
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, tf.tanh(y @ W) + x), [0, x])


def nested_loops(x, n):
    def step(i, y):
        y = tf.cond(tf.equal(i % 2, 0), lambda: loop(y, i)[1], lambda: y / 2)
        return i + 1, y

    return tf.while_loop(lambda i, _: i < n, step, (0, x), maximum_iterations=4)


def growing(x, n):
    shapes = [tf.TensorShape([None, 3])]
    return tf.while_loop(
        lambda y: tf.shape(y)[0] < n * 3, lambda y: [tf.concat([y, y * 2], 0)], [x], shapes
    )


def scan(x, n):
    return tf.scan(lambda total, row: tf.tanh(total) + row, x), tf.map_fn(tf.reduce_max, x)


def array(x, n):
    empty = tf.TensorArray("float32", 0, dynamic_size=True, clear_after_read=False)
    step = lambda i, rows: (i + 1, rows.write(i, x[0] * tf.cast(i, "float32")))  # noqa: E731
    rows = tf.while_loop(lambda i, _: i <= n, step, [0, empty])[1]
    return rows.stack(), rows.size(), rows.read(0)


@in_both_versions
@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
@pytest.mark.parametrize(
    "make", [nested_cond, case, switch_case, loop, nested_loops, growing, scan, array]
)
def test_control_flow_and_gradients_through_it(make, suffix, version, tmp_path):
    with new_graph(version) as graph:
        x, n = v1.placeholder("float32", [None, 3], "x"), v1.placeholder("int32", [], "n")
        ys = tf.nest.flatten(make(x, n))
        loss = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in ys if y.dtype.is_floating])
        slope = tf.convert_to_tensor(tf.gradients(loss, x)[0])
    # TensorFlow 1 takes the way back through a loop with stacks, which plait has not.
    has_stacks = any(op.type == "StackV2" for op in graph.get_operations())
    with pytest.warns(match="StackV2") if has_stacks else contextlib.nullcontext():
        twins = Twins(v1.Session(graph=graph), imported(graph, tmp_path, suffix))
    node = twins.ours.graph.get_tensor_by_name
    (own,) = plait.gradients(node(loss.name), node("x"))
    for count in (0, 2, 5):
        feeds = {"x:0": X, "n:0": count}
        twins.run(names(ys), feeds)
        assert_same(twins.ours.run(own, feeds), twins.theirs.run(slope, feeds), 1e-4)
        if not has_stacks:
            twins.run(slope.name, feeds, 1e-4)


@in_both_versions
def test_variables_are_assigned_in_branches_and_loops(version, tmp_path):
    with new_graph(version) as graph:
        n = v1.placeholder("int32", [], "n")
        total = v1.get_variable("total", initializer=[1.0, 2.0])

        def step(i):
            with tf.control_dependencies([i]):
                added = tf.cond(i > 1, lambda: total.assign_add([1, 1]) * 1, lambda: tf.zeros(2))
            with tf.control_dependencies([added]):
                return [i + 1]

        turns = tf.while_loop(lambda i: i < n, step, [0], parallel_iterations=1)
        rows = [v1.scatter_add(total, [0, 0], [1.0, 2.0]), v1.scatter_update(total, [1], [9.0])]
        rows = [tf.convert_to_tensor(each) for each in rows]
        value, init = total.read_value(), v1.global_variables_initializer()
    twins = Twins(v1.Session(graph=graph), imported(graph, tmp_path))
    for fetch in [init, turns, *rows, turns]:
        twins.run(names(fetch), {"n:0": 5})
        twins.run(value.name)


def classifier(optimizer, embeds=False):
    x, labels = v1.placeholder("float32", [None, 3], "x"), v1.placeholder("int32", [None], "labels")
    hidden = tf.nn.relu(x @ v1.get_variable("w", initializer=W))
    logits = hidden + v1.get_variable("b", initializer=[0.1, 0.2, 0.3])
    logits *= v1.get_variable("fixed", initializer=2.0, trainable=False)
    if embeds:
        logits += tf.nn.embedding_lookup(v1.get_variable("table", initializer=X), labels * 2 % 3)
    loss = v1.losses.sparse_softmax_cross_entropy(labels, logits)
    optimizer.minimize(loss, v1.train.get_or_create_global_step(), name="train")
    v1.global_variables_initializer()
    return x, tf.identity(logits, "logits"), tf.identity(loss, "loss")


BATCH = {"x:0": X, "labels:0": [0, 2, 1, 1]}


@in_both_versions
@pytest.mark.parametrize(
    "optimizer",
    [
        "GradientDescentOptimizer(train.exponential_decay(0.3, step, 2, 0.5, staircase=True))",
        "MomentumOptimizer(0.1, 0.9)",
        "MomentumOptimizer(0.1, 0.9, use_nesterov=True)",
        "AdamOptimizer(0.1)",
        "AdagradOptimizer(0.1)",
        "AdadeltaOptimizer(5.0, epsilon=1e-4)",
        "RMSPropOptimizer(0.1, momentum=0.5)",
        "RMSPropOptimizer(0.1, centered=True)",
    ],
)
def test_a_graph_trains_through_its_own_updates(optimizer, version, tmp_path):
    with new_graph(version) as graph:
        step = v1.train.get_or_create_global_step()
        classifier(eval(optimizer, vars(v1.train) | {"train": v1.train, "step": step}), True)
        values = [variable.read_value().name for variable in v1.global_variables()]
    twins = Twins(v1.Session(graph=graph), imported(graph, tmp_path))
    twins.run("init")
    first = twins.run("loss:0", BATCH)
    for labels in [[0, 2, 1, 1], [0, 0, 1, 1]] * 3:
        twins.run("train", BATCH | {"labels:0": labels})
    twins.run(values, tolerance=1e-4)
    assert twins.run("loss:0", BATCH, 1e-4) < first


@in_both_versions
@pytest.mark.parametrize("sharded", [False, True])
def test_training_goes_on_from_a_checkpoint(version, sharded, tmp_path):
    with new_graph(version):
        classifier(v1.train.AdamOptimizer(0.1))
        theirs = v1.Session()
        theirs.run("init")
        theirs.run("train", BATCH)
        prefix = v1.train.Saver(sharded=sharded).save(theirs, str(tmp_path / "run"), 1)
    twins = Twins(theirs, plait.load_graph(f"{prefix}.meta"))
    with twins.ours.graph.as_default():
        assert [x.name for x in plait.trainable_variables()] == ["w", "b"]
        assert plait.get_or_create_global_step().name == "global_step"
    before = twins.run("loss:0", BATCH)
    twins.run("train", BATCH)
    assert twins.run("loss:0", BATCH) < before
    twins.ours.restore(prefix)
    assert twins.ours.run("loss", BATCH) == pytest.approx(before)

    data = next(tmp_path.glob("*.data-*"))
    data.write_bytes(bytes(reversed(data.read_bytes())))
    with pytest.raises(plait.Error, match="damaged"):
        twins.ours.restore(prefix)


@in_both_versions
def test_a_saved_model_of_a_session(version, tmp_path):
    with new_graph(version):
        x, logits, _ = classifier(v1.train.MomentumOptimizer(0.1, 0.9))
        theirs = v1.Session()
        theirs.run("init")
        theirs.run("train", BATCH)
        v1.saved_model.simple_save(theirs, str(tmp_path / "m"), {"rows": x}, {"scores": logits})
    model = plait.load(tmp_path / "m")
    assert [(spec.name, spec.shape) for spec in model.inputs + model.outputs] == [
        ("rows", (None, 3)),
        ("scores", (None, 3)),
    ]
    assert list(dict(model.named_parameters())) == ["w", "b"]
    assert_same(model(X).numpy(), theirs.run(logits, BATCH))


@in_both_versions
def test_a_dynamic_rnn(version, tmp_path):
    with new_graph(version) as graph:
        x, lengths = v1.placeholder("float32", [None, None, 3]), v1.placeholder("int32", [None])
        loss = tf.reduce_sum(v1.nn.dynamic_rnn(LSTMCell(4), x, lengths, dtype="float32")[0] ** 2)
        slopes = tf.gradients(loss, v1.trainable_variables())
        theirs = v1.Session(graph=graph)
        theirs.run(v1.global_variables_initializer())
        prefix = v1.train.Saver().save(theirs, str(tmp_path / "run"))
    with pytest.warns(match="StackV2") if version == 1 else contextlib.nullcontext():
        twins = Twins(theirs, plait.load_graph(f"{prefix}.meta"))
    feeds = {x.name: X.reshape(2, 2, 3), lengths.name: [2, 1]}
    twins.run([loss.name] if version == 1 else names([loss, *slopes]), feeds)
    graph = twins.ours.graph
    own = plait.gradients(
        graph.get_tensor_by_name(loss.name), graph.get_collection("trainable_variables")
    )
    assert_same(twins.ours.run(own, feeds), theirs.run(slopes, feeds))


def test_prints_and_checks(tmp_path, capfd):
    with new_graph() as graph:
        x = v1.placeholder("float32", [None], "x")
        with tf.control_dependencies([tf.print("x is", x), v1.assert_positive(x, message="bad x")]):
            tf.identity(x, "y")
    session = plait.Session(imported(graph, tmp_path))
    assert session.run("y", {"x": [1, 2]}).tolist() == [1, 2]
    assert "x is [1, 2]\n" in capfd.readouterr().err
    with pytest.raises(plait.Error, match=r"bad x.*\[1, -2\]"):
        session.run("y", {"x": [1, -2]})
