"""Keras's layers and ops against Keras: from both files, with open sizes, and their gradients."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_rows
import plait
from keras_models import assert_gradients_agree, saved
from keras_rows import (
    LAYERS,
    NEWER_LAYERS,
    OLDER_LAYERS,
    answers,
    model_of,
    operands,
    results,
    rows_in,
)
from onnx_graphs import assert_close

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = rows_in(LAYERS, NEWER_LAYERS)


def check(model, inputs, expected, tolerance=2e-5):
    assert all(spec.shape is not None for spec in model.outputs)
    for ours, theirs in zip(results(model, inputs), expected, strict=True):
        # The back ends of Keras do not agree on the width of integers.
        assert_close(
            ours, theirs.astype(ours.dtype) if theirs.dtype.kind == "i" else theirs, tolerance
        )
        assert ours.dtype.kind == theirs.dtype.kind


@pytest.mark.parametrize("row", ROWS)
def test_values_and_gradients(row, device):
    theirs = model_of(keras, row)
    ours = plait.from_keras(theirs)
    check(ours, operands(row), answers(theirs, operands(row)))
    if theirs.trainable_weights and not row.endswith("# no gradient"):
        assert_gradients_agree(ours, theirs, operands(row))


@pytest.mark.parametrize("row", rows_in(LAYERS))
def test_the_older_file(row, tmp_path):
    theirs = model_of(keras, row)
    ours = plait.load(saved(theirs, tmp_path / "m.h5"))
    check(ours, operands(row), answers(theirs, operands(row)))


@pytest.mark.parametrize("row", [row for row in ROWS if not row.endswith("# fixed")])
def test_open_sizes(row):
    theirs = model_of(keras, row, open_sizes=True)
    inputs = operands(row, growth=2)
    check(plait.from_keras(theirs), inputs, answers(theirs, inputs))


@pytest.mark.parametrize("row", keras_rows.rows_for(3, keras_rows.MASKS))
def test_masks(row):
    theirs = model_of(keras, row)
    check(plait.from_keras(theirs), operands(row), answers(theirs, operands(row)))


@pytest.fixture(scope="module")
def older_files(tmp_path_factory):
    python = Path(sys.prefix, "tensorflow", "bin", "python")
    if not python.exists():
        pytest.skip("TensorFlow is not installed; `make tensorflow` does that")
    folder = tmp_path_factory.mktemp("keras_2")
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    subprocess.run([python, keras_rows.__file__, folder], check=True, env=environment)
    return folder


@pytest.mark.zoo
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize(("number", "row"), list(enumerate(rows_in(LAYERS, OLDER_LAYERS))))
def test_keras_2(number, row, suffix, older_files):
    if not (older_files / f"{number}.npz").exists():
        pytest.skip("TensorFlow cannot run it on every CPU")
    with np.load(older_files / f"{number}.npz") as expected:
        # TensorFlow's cubic weights come from a table of 1,024.
        tolerance = 2e-3 if "bicubic" in row else 2e-5
        check(
            plait.load(older_files / f"{number}{suffix}"),
            operands(row),
            expected.values(),
            tolerance,
        )
