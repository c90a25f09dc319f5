"""SavedModels of TensorFlow 2, from modules and from both versions of Keras."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from oracle import assert_same

import plait

in_both_versions = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras 3", "keras 2"])


def saved(model, folder):
    if isinstance(model, keras.Model):
        model.export(folder, verbose=False)
    else:
        tf.saved_model.save(model, folder)
    return plait.load(folder)


def draw(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


@in_both_versions
def test_mobilenet(library, tmp_path):
    library.utils.set_random_seed(0)
    model = library.applications.MobileNetV2(weights=None, classifier_activation=None)
    # Untrained statistics would let the signal die out.
    for layer in model.layers:
        layer.momentum = 0.0
    model(draw(4, 224, 224, 3), training=True)
    ours = saved(model, tmp_path)
    assert sum(p.size for p in ours.parameters()) == sum(
        np.prod(w.shape) for w in model.trainable_weights
    )
    for batch in (1, 3):
        x = draw(batch, 224, 224, 3)
        assert np.std(model(x)) > 0.1
        assert_same(ours(x).numpy(), model(x), 1e-3)


NETWORKS = {
    "dense": ((5,), "Dense(8, 'gelu'), Dropout(0.5), LayerNormalization(), Dense(3, 'softmax')"),
    "images": (
        (12, 12, 3),
        "Conv2D(4, 3, dilation_rate=2), BatchNormalization(), PReLU(), MaxPooling2D(), "
        "SeparableConv2D(4, 3, padding='same'), UpSampling2D(), Conv2DTranspose(2, 3, 2), "
        "GlobalAveragePooling2D()",
    ),
    "recurrent": ((None, 3), "Bidirectional(LSTM(4, return_sequences=True)), GRU(3)"),
    "masked": ((None, 3), "ReLU(), Masking(), SimpleRNN(4, return_sequences=True), LSTM(2)"),
    "sequences": ((6, 3), "Conv1D(4, 3, padding='causal'), TimeDistributed(Dense(2))"),
}


@in_both_versions
@pytest.mark.parametrize("kind", NETWORKS)
def test_a_network_runs_and_has_its_gradients(kind, library, tmp_path):
    library.utils.set_random_seed(0)
    shape, layers = NETWORKS[kind]
    model = library.Sequential([library.Input(shape), *eval(layers, vars(library.layers).copy())])
    ours = saved(model, tmp_path)
    x = draw(4, *[size or 6 for size in shape])
    with tf.GradientTape() as tape:
        expected = model(x)
        loss = tf.reduce_sum(tf.sin(expected))
    assert_same(ours(x).numpy(), expected)

    def sizes_and_norms(gradients):
        return sorted((np.size(g), np.linalg.norm(np.ravel(g))) for g in gradients)

    found = plait.grad(plait.sin(ours(x)).sum(), list(ours.parameters()))
    wanted = tape.gradient(loss, model.trainable_weights)
    np.testing.assert_allclose(
        sizes_and_norms(g.numpy() for g in found), sizes_and_norms(wanted), 1e-3, 1e-5
    )


class Learner(tf.Module):
    def __init__(self):
        self.w = tf.Variable(draw(3, 2))
        self.steps = tf.Variable(0, trainable=False)

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def predict(self, x):
        return {"y": x @ self.w, "steps": self.steps + 0}

    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([], "int32")])
    def train(self, x, count):
        for _ in tf.range(count):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(self.predict(x)["y"] - 1))
            self.w.assign_sub(0.1 * tape.gradient(loss, self.w))
            self.steps.assign_add(1)
        return {"steps": self.steps + 0}


def test_signatures_share_their_variables(tmp_path):
    module, x = Learner(), draw(5, 3)
    tf.saved_model.save(module, tmp_path, {"predict": module.predict, "train": module.train})
    with pytest.raises(plait.Error, match=r"choose one of \[predict, train\]"):
        plait.load(tmp_path)
    assert_same(
        plait.load(tmp_path, signature="predict", outputs=["y"])(x).numpy(), module.predict(x)["y"]
    )

    session = plait.Session(plait.load_graph(tmp_path))
    for name, given in [("train", {"x": x, "count": 4}), ("predict", {"x": x})]:
        signature = session.graph.signatures[name]
        found = session.run(signature.outputs, {signature.inputs[key]: given[key] for key in given})
        assert_same(found, getattr(module, name)(**given))

    (tmp_path / "variables" / "variables.index").unlink()
    with pytest.raises(plait.Error, match="lacks the values of its variables"):
        plait.load_graph(tmp_path)


@pytest.mark.parametrize("order", ["plait, tensorflow", "tensorflow, plait"])
def test_each_library_keeps_its_own_protobuf(order, tmp_path):
    script = f"""import {order}
plait.constant(1.0).graph.save("g.pbtxt")
print(tensorflow.constant(2).numpy(), len(plait.load_graph("g.pbtxt").nodes()))"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"2 1\n"
