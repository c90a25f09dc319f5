"""Masks, modes and training of the models of Keras 2, which differ from those of Keras 3."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers

import plait
from keras_rows import (
    MASKS,
    MODES,
    PENALIZED,
    RECURRENT_DROPOUT,
    answers,
    model_of,
    operands,
    randomize,
    results,
    rows_for,
)
from keras_training import assert_modes_agree, assert_moments_agree, assert_steps_agree

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def load(tmp_path):
    def from_file(model, suffix=".h5"):
        model.save(str(tmp_path / f"m{suffix}"))
        return plait.load(tmp_path / f"m{suffix}")

    return from_file


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_function_of_tensorflow_drops_the_mask(suffix, load):
    x = tf_keras.Input((3, 1))
    theirs = tf_keras.Model(x, layers.GlobalAveragePooling1D()(layers.Masking()(x) * 2))
    assert load(theirs, suffix)(np.float32([[[2], [4], [0]]])).item() == 4


@pytest.mark.parametrize("row", rows_for(2, MASKS))
def test_masks(row, load):
    theirs, inputs = model_of(tf_keras, row, tf=tf), operands(row)
    for y, expected in zip(results(load(theirs), inputs), answers(theirs, inputs), strict=True):
        np.testing.assert_allclose(y, expected, atol=2e-5)


@pytest.mark.parametrize("row", rows_for(2, MODES))
def test_modes(row, load):
    theirs = model_of(tf_keras, row, tf=tf)
    assert_modes_agree(load(theirs), theirs, row)


@pytest.mark.parametrize("row", rows_for(2, PENALIZED))
def test_regularizers_and_constraints(row, load):
    theirs = model_of(tf_keras, row, tf=tf)
    assert_steps_agree(tf_keras, load(theirs, ".keras"), theirs, row)


@pytest.mark.parametrize("row", rows_for(2, RECURRENT_DROPOUT))
def test_recurrent_dropout_has_the_moments_that_it_has_in_keras(row, load):
    theirs = model_of(tf_keras, row, tf=tf)
    assert_moments_agree(tf_keras, load(theirs), theirs, row)


def test_a_term_of_add_loss_is_refused(load):
    theirs = model_of(tf_keras, "Dense(3)(v)", tf=tf)
    theirs.add_loss(tf.reduce_sum(theirs.output))
    with pytest.raises(plait.Error, match="add_loss"):
        load(theirs).train()


def test_the_order_of_weights_where_a_frozen_model_has_a_trainable_layer(load):
    base = tf_keras.Sequential([layers.Dense(4, "tanh"), layers.Dense(4, "tanh")])
    base.trainable = False
    base.layers[1].trainable = True
    middle = tf_keras.Sequential([base, layers.Dense(4)])
    theirs = randomize(tf_keras.Sequential([tf_keras.Input((4,)), middle]))
    x = np.eye(4, dtype="f")
    np.testing.assert_allclose(load(theirs)(x), theirs(x), atol=1e-5)


@pytest.mark.parametrize(
    ("setting", "save"),
    [
        ("kernel_constraint='non_neg'", tf_keras.Model.save),
        ("kernel_regularizer='l2'", tf.saved_model.save),
        ("activity_regularizer='l2'", tf.saved_model.save),
    ],
)
def test_a_saved_model_refuses_to_train_without_its_penalties(setting, save, tmp_path):
    save(model_of(tf_keras, f"Dense(3, {setting})(v)", tf=tf), str(tmp_path))
    model = plait.load(tmp_path)
    with pytest.raises(plait.Error, match=r"constraint|regulariz"):
        model.train()


def test_a_saved_model_without_penalties_trains_in_the_mode_that_it_pins(tmp_path):
    row = "BatchNormalization()(Dense(3)(v), training=True)"
    theirs = model_of(tf_keras, row, tf=tf)
    theirs.save(str(tmp_path))
    assert_modes_agree(plait.load(tmp_path), theirs, row)
