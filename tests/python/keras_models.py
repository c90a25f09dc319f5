"""Keras models as plait Models, with Keras as their oracle."""

import keras
import numpy as np
import torch

import plait
from keras_rows import answers, leaves, results
from onnx_graphs import assert_close, floats


def saved(model, path):
    model.save(path)
    return path


def assert_agree(ours, theirs, *inputs, tolerance=1e-5):
    named = {spec.name: x for spec, x in zip(ours.inputs, inputs, strict=True)}
    for actual, expected in zip(results(ours, named), answers(theirs, named), strict=True):
        assert_close(actual, expected, tolerance)


def assert_gradients_agree(ours, theirs, inputs, training=False, tolerance=1e-4):
    """Those of all weights, for a random weighting of all outputs."""
    values = list(inputs.values())
    expected = leaves(theirs(values if len(values) > 1 else values[0], training=training))
    actual = ours.train(training).run(inputs).values()
    weights = [floats(*y.shape, seed=n) for n, y in enumerate(expected)]
    sum((y * torch.tensor(w)).sum() for y, w in zip(expected, weights, strict=True)).backward()
    sum((y * plait.tensor(w)).sum() for y, w in zip(actual, weights, strict=True)).backward()

    # Random values tell which weight is which.
    by_value = {p.numpy().tobytes(): (name, p) for name, p in ours.named_parameters()}
    gradients = [weight.value.grad for weight in theirs.trainable_weights]
    largest = max(gradient.abs().max().item() for gradient in gradients)
    for weight, gradient in zip(theirs.trainable_weights, gradients, strict=True):
        name, parameter = by_value[keras.ops.convert_to_numpy(weight).tobytes()]
        # A gradient that is zero by symmetry, such as that of a key's bias, is all rounding.
        scale = max(gradient.abs().max().item(), largest / 50)
        np.testing.assert_allclose(
            parameter.grad, gradient, rtol=0, atol=tolerance * scale, err_msg=name
        )
