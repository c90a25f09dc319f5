"""A variable gets its saved value or is an error. It never falls back to its initialiser."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from oracle import assert_same, new_graph, session_of, v1

import plait

in_both_versions = pytest.mark.parametrize("version", [1, 2])
X = np.random.default_rng(0).standard_normal((2, 4), "float32")


def dense(columns=3, **options):
    x = v1.placeholder(tf.float32, [None, 4], "x")
    w = v1.get_variable("w", [4, columns], **options)
    return x, tf.add(x @ tf.convert_to_tensor(w), v1.get_variable("b", [columns]), "y")


def started():
    session = v1.Session()
    session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
    return session


@in_both_versions
@pytest.mark.parametrize(("parts", "axis"), [(2, 0), (3, 1)])
def test_a_partitioned_variable(version, parts, axis, tmp_path):
    with new_graph(version):
        # Its slices start at numbers of one, two and three bytes.
        x, y = dense(13000, partitioner=v1.fixed_size_partitioner(parts, axis))
        theirs = started()
        v1.saved_model.simple_save(theirs, str(tmp_path / "m"), {"x": x}, {"y": y})
    expected = theirs.run(y, {x: X})
    assert_same(plait.load(tmp_path / "m")(X).numpy(), expected)

    session = plait.Session(plait.load_graph(tmp_path / "m"))
    session.run("init")
    session.restore(tmp_path / "m/variables/variables")
    assert_same(session.run("y", {"x": X}), expected)


def test_a_variable_that_was_cut_to_fit_the_shards(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(tf.random.normal((4, 50, 30)))
    module.f = tf.function(lambda x: tf.tensordot(x, module.w, 1), [tf.TensorSpec([None, 4])])
    policy = tf.train.experimental.MaxShardSizePolicy(5000)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(module, tmp_path, module.f, options)
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    assert_same(plait.load(tmp_path)(X).numpy(), module.f(X))

    graph = plait.load_graph(tmp_path)
    graph.save(
        tmp_path / "g.pb", outputs=list(graph.signatures["serving_default"].outputs.values())
    )
    assert_same(plait.load(tmp_path / "g.pb")(X).numpy(), module.f(X))


@in_both_versions
@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
@pytest.mark.parametrize("cut", [False, True])
def test_a_graph_that_is_saved_again_keeps_the_saved_values(version, suffix, cut, tmp_path):
    with new_graph(version):
        # plait has no QR decomposition, and needs none.
        x, y = dense(initializer=v1.orthogonal_initializer())
        theirs = started()
        v1.saved_model.simple_save(theirs, str(tmp_path / "m"), {"x": x}, {"y": y})
    expected, path = theirs.run(y, {x: X}), tmp_path / f"g{suffix}"
    with pytest.warns(UserWarning, match="Qr"):
        graph = plait.load_graph(tmp_path / "m")
    graph.save(path, outputs=[graph.get_tensor_by_name("y")] if cut else [])
    assert_same(plait.load(path)(X).numpy(), expected)
    again = session_of(path)
    again.run([op for op in again.graph.get_operations() if op.type == "Assign"])
    assert_same(again.run("y:0", {"x:0": X}), expected)


@in_both_versions
def test_another_saver_of_the_graph_does_not_count(version, tmp_path):
    with new_graph(version):
        x, y = dense()
        other = v1.get_variable("other", [4, 3])
        saver = v1.train.Saver()
        v1.train.Saver({other.op.name: v1.trainable_variables("w")[0]})
        theirs = started()
        prefix = saver.save(theirs, str(tmp_path / "run"))
    with pytest.warns(UserWarning, match="RestoreV2"):
        model = plait.load(f"{prefix}.meta", outputs=["y"])
    assert_same(model(X).numpy(), theirs.run(y, {x: X}))


@in_both_versions
@pytest.mark.filterwarnings("ignore:.*cannot run")
def test_a_value_that_is_missing_is_an_error(version, tmp_path):
    with new_graph(version):
        x, y = dense()
        local = v1.get_variable(
            "local", initializer=2.0, collections=[v1.GraphKeys.LOCAL_VARIABLES]
        )
        z = tf.multiply(y, local, "z")
        theirs = started()
        v1.train.Saver().save(theirs, str(tmp_path / "all"))
        v1.train.Saver(v1.trainable_variables("w")).save(theirs, str(tmp_path / "some"))
    assert_same(plait.load(tmp_path / "all.meta", outputs=["z"])(X).numpy(), theirs.run(z, {x: X}))

    shutil.copy(tmp_path / "all.meta", tmp_path / "alone.meta")
    for source in (
        tmp_path / "some.meta",
        tmp_path / "alone.meta",
        (tmp_path / "all.meta").read_bytes(),
    ):
        with pytest.raises(plait.Error, match="no checkpoint beside it has the value"):
            plait.load(source, outputs=["z"])
    shutil.copy(tmp_path / "all.meta", tmp_path / "some.meta")
    with pytest.raises(plait.Error, match='lacks "b"'):
        plait.load_graph(tmp_path / "some.meta")


@pytest.mark.parametrize("collection", ["regularization_losses", "update_ops"])
def test_what_the_collections_add_to_training_is_refused(collection, tmp_path):
    with new_graph():
        x, y = dense(regularizer=tf.nn.l2_loss if collection == "regularization_losses" else None)
        if collection == "update_ops":
            total = v1.get_variable("total", [], trainable=False)
            v1.add_to_collection(collection, v1.assign_add(total, tf.reduce_sum(y)))
        v1.saved_model.simple_save(started(), str(tmp_path / "m"), {"x": x}, {"y": y})
    model = plait.load(tmp_path / "m")
    with pytest.raises(plait.Error, match=collection):
        model.train()
