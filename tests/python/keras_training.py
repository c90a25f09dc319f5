"""Holds a Model's training against that of its source, in any version of Keras."""

import numpy as np

import plait
from keras_rows import answers, operands, results


def assert_weights_agree(ours, theirs):
    """The two name and order their weights differently."""
    weights = [*ours.parameters(), *dict(ours.named_buffers()).values()]
    found = np.concatenate([np.ravel(x.numpy()) for x in weights] or [[]])
    wanted = np.concatenate([np.ravel(x) for x in theirs.get_weights()] or [[]])
    np.testing.assert_allclose(np.sort(found), np.sort(wanted), atol=1e-5)


def assert_modes_agree(ours, theirs, row):
    inputs = operands(row)
    for training in (False, True, False):
        found = results(ours.train(training), inputs)
        for y, expected in zip(found, answers(theirs, inputs, training), strict=True):
            np.testing.assert_allclose(y, expected, atol=2e-5)
        assert_weights_agree(ours, theirs)


def assert_steps_agree(keras, ours, theirs, row):
    """Two steps of SGD that take all outputs toward zero."""
    inputs = operands(row)
    targets = [np.zeros_like(y) for y in answers(theirs, inputs)]
    theirs.compile(keras.optimizers.SGD(0.1), ["mse"] * len(targets), run_eagerly=True)
    optimizer = plait.optim.SGD(ours.train().parameters(), lr=0.1)
    for _ in range(2):
        given = list(inputs.values())
        theirs.train_on_batch(given if len(given) > 1 else given[0], targets)
        optimizer.zero_grad()
        sum((y**2).mean() for y in ours.run(inputs).values()).backward()
        optimizer.step()
    assert_weights_agree(ours, theirs)


def assert_moments_agree(keras, ours, theirs, row):
    count = 8000
    keras.utils.set_random_seed(0)
    plait.seed(0)
    inputs = {name: x[:1].repeat(count, 0) for name, x in operands(row).items()}
    (found,), (wanted,) = results(ours.train(), inputs), answers(theirs, inputs, True)
    for moment in (np.mean, np.std):
        # Five standard errors of the difference.
        bound = 5 * wanted.std(0) * np.sqrt(2 / count)
        np.testing.assert_array_less(abs(moment(found, 0) - moment(wanted, 0)), bound)
