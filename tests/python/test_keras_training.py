"""What a Keras file says about training is honoured, or train() refuses by name."""

import keras
import numpy as np
import pytest
from keras import layers

import plait
from keras_models import saved
from keras_rows import (
    MODES,
    PENALIZED,
    RECURRENT_DROPOUT,
    answers,
    model_of,
    operands,
    results,
    rows_for,
)
from keras_training import (
    assert_modes_agree,
    assert_moments_agree,
    assert_steps_agree,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_batch_norm_that_was_told_to_train_does_so_in_evaluation(suffix, device, tmp_path):
    x = keras.Input((1,))
    theirs = keras.Model(x, layers.BatchNormalization()(x, training=True))
    ours = plait.load(saved(theirs, tmp_path / f"m{suffix}"))
    np.testing.assert_allclose(ours(np.float32([[10], [12]])), [[-1], [1]], atol=1e-3)


@pytest.mark.parametrize("row", rows_for(3, MODES))
def test_modes(row):
    theirs = model_of(keras, row)
    assert_modes_agree(plait.from_keras(theirs), theirs, row)


def test_augmentation_that_was_told_to_train_does_so_in_evaluation():
    x = keras.Input((1, 2, 1))
    ours = plait.from_keras(keras.Model(x, layers.RandomFlip("horizontal")(x, training=True)))
    rows = ours(np.tile(np.float32([1, 2]).reshape(1, 1, 2, 1), (64, 1, 1, 1))).numpy()
    assert np.unique(rows.reshape(-1, 2), axis=0).tolist() == [[1, 2], [2, 1]]
    with pytest.raises(plait.Error, match=r"training=True, and plait lacks .*RandomShear"):
        plait.from_keras(keras.Model(x, layers.RandomShear(0.1)(x, training=True)))


@pytest.mark.parametrize("row", rows_for(3, PENALIZED))
def test_regularizers_and_constraints(row):
    theirs = model_of(keras, row)
    assert_steps_agree(keras, plait.from_keras(theirs), theirs, row)


@pytest.mark.parametrize("row", rows_for(3, RECURRENT_DROPOUT))
def test_recurrent_dropout_has_the_moments_that_it_has_in_keras(row):
    theirs = model_of(keras, row)
    assert_moments_agree(keras, plait.from_keras(theirs), theirs, row)


class Shrink(keras.constraints.Constraint):
    def __init__(self, share):
        self.share = share

    def __call__(self, w):
        return w * self.share

    def get_config(self):
        return {"share": self.share}


def cubes(w):
    return keras.ops.sum(w**3)


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ("Dense(3, activity_regularizer='l2', name='it')(v)", "activity_regularizer"),
        ("ActivityRegularization(0.1, name='it')(v)", "activity_regularizer"),
        ("Dense(3, kernel_constraint=Shrink(0.5), name='it')(v)", "kernel_constraint Shrink"),
        ("Dense(3, bias_regularizer=cubes, name='it')(v)", "bias_regularizer cubes"),
        ("Dense(3, lora_rank=2, name='it')(v)", "LoRA"),
        ("RandomShear(0.1, name='it')(im)", "RandomShear .*register a rule"),
        ("TimeDistributed(BatchNormalization(), name='it')(x)", "for each step"),
    ],
)
def test_what_plait_lacks_is_refused_in_training_only(row, named):
    theirs = model_of(keras, row, Shrink=Shrink, cubes=cubes)
    ours = plait.from_keras(theirs)
    inputs = operands(row)
    np.testing.assert_allclose(results(ours, inputs), answers(theirs, inputs), atol=1e-5)
    with pytest.raises(plait.Error, match=f'{named}.*, in layer "it"'):
        ours.train()


def test_rules_stand_for_regularizers_and_constraints():
    row = "Dense(3, kernel_constraint=Shrink(0.5), bias_regularizer=cubes)(v)"
    theirs = model_of(keras, row, Shrink=Shrink, cubes=cubes)
    plait.register_keras_rule("Shrink", lambda n: n.inputs[0] * n.attributes["share"])
    plait.register_keras_rule("cubes", lambda n: (n.inputs[0] ** 3).sum())
    try:
        ours = plait.from_keras(theirs)
    finally:
        for name in ("Shrink", "cubes"):
            plait.register_keras_rule(name, None)
    assert_steps_agree(keras, ours, theirs, row)
