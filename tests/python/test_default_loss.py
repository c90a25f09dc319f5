"""The loss and the accuracy that fit() and evaluate() choose, against PyTorch and Keras."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import plait
from op_table import assert_close
from plait import nn, optim

RNG = np.random.default_rng(0)
X = RNG.standard_normal((12, 4), np.float32)
LABELS = RNG.integers(0, 3, 12)
BITS = LABELS % 2
SHARES = RNG.dirichlet(np.ones(3), 12)
ONE_HOT = np.eye(3, dtype=np.int64)[LABELS]
# Some batches of 4 have no label that counts.
SPARSE = np.where(np.arange(12) < 5, -100, LABELS)


def twins(width, scale=1):
    torch.manual_seed(0)
    ours, theirs = nn.Linear(4, width), torch.nn.Linear(4, width)
    theirs.weight.data *= scale
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def torch_scores(logits, targets):
    y = torch.tensor(targets)
    if logits.shape[1] == 1:
        y = y.float().reshape(-1, 1)
        return F.binary_cross_entropy_with_logits(logits, y), logits[:, 0] > 0, y[:, 0] > 0.5
    if y.shape == logits.shape:
        return F.cross_entropy(logits, y.float()), logits.argmax(1), y.argmax(1)
    y = y.long().flatten()
    return F.cross_entropy(logits, y), logits.argmax(1)[y >= 0], y[y >= 0]


def assert_scored_like(logits, targets, model, **options):
    loss, given, right = torch_scores(logits, targets)
    expected = {"loss": loss.item(), "accuracy": (given == right).double().mean().item()}
    options |= {"batch_size": 4}
    assert plait.evaluate(model, (X, targets), **options) == pytest.approx(expected, 1e-5)
    matrix = np.zeros([max(logits.shape[1], 2)] * 2, np.int64)
    np.add.at(matrix, (right.long(), given.long()), 1)
    np.testing.assert_array_equal(plait.confusion_matrix(model, (X, targets), **options), matrix)
    return expected


def same(x):
    return x


def softmax(x):
    return plait.softmax(x, 1)


CLASSIFIERS = {
    "a logit, floats": (1, same, BITS[:, None] * 1.0),
    "a logit, integers": (1, same, BITS),
    "a vector of logits, bools": (1, lambda x: x.squeeze(1), BITS == 1),
    "a sigmoid, soft targets": (1, plait.sigmoid, SHARES[:, 0]),
    "a squeezed sigmoid": (1, lambda x: plait.sigmoid(x).squeeze(1), BITS[:, None]),
    "logits, a column of labels": (3, same, LABELS[:, None]),
    "logits, float labels": (3, same, LABELS * 1.0),
    "logits, one-hot integers": (3, same, ONE_HOT),
    "logits, ignored labels": (3, same, SPARSE),
    "a softmax": (3, softmax, LABELS),
    "a softmax, soft targets": (3, softmax, SHARES),
    "a log_softmax": (3, lambda x: plait.log_softmax(x, 1), LABELS),
    "the log of a softmax": (3, lambda x: plait.log(softmax(x)), LABELS),
    "a softmax on the last of three axes": (3, lambda x: plait.softmax(x[:, None], -1), LABELS),
    "a transposed softmax": (3, lambda x: plait.softmax(x.T, 0).T, LABELS),
    "logits that a sigmoid gates": (3, lambda x: x * plait.sigmoid(x * 0 + 99), LABELS),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_each_kind_of_classifier_is_scored_and_trained(name, device):
    width, head, targets = CLASSIFIERS[name]
    ours, theirs = twins(width)
    options = {"forward": lambda x: head(ours(x))}
    logits = theirs(torch.tensor(X))
    expected = assert_scored_like(logits, targets, ours, **options)

    sgd = optim.SGD(ours.parameters(), lr=1)
    history = plait.fit(ours, sgd, (X, targets), progress=False, **options)
    assert {name: history[name][0] for name in expected} == pytest.approx(expected, 1e-5)
    torch_scores(logits, targets)[0].backward()
    assert_close(ours.weight, theirs.weight - theirs.weight.grad, 1e-5)


def through_torch(layer, is_binary, folder):
    module = torch.nn.Sequential(layer, torch.nn.Sigmoid() if is_binary else torch.nn.Softmax(1))
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(module, (torch.tensor(X),), dynamic_shapes=batch)
    torch.export.save(program, folder / "net.pt2")
    return plait.load(folder / "net.pt2")


def through_onnx(layer, is_binary, folder):
    through_torch(layer, is_binary, folder).save(folder / "net.onnx")
    return plait.load(folder / "net.onnx")


def through_keras(layer, is_binary, folder):
    import keras

    dense = keras.layers.Dense(layer.out_features, activation="sigmoid" if is_binary else "softmax")
    model = keras.Sequential([keras.Input([4]), dense])
    model.set_weights([layer.weight.detach().numpy().T, layer.bias.detach().numpy()])
    model.save(folder / "net.keras")
    return plait.load(folder / "net.keras")


@pytest.mark.parametrize("load", [through_torch, through_onnx, through_keras])
@pytest.mark.parametrize(("width", "targets"), [(1, BITS), (3, LABELS)])
def test_a_loaded_model_is_scored_by_its_logits(load, width, targets, tmp_path):
    # Its probabilities round to 0 and 1.
    _, theirs = twins(width, scale=300)
    model = load(theirs, width == 1, tmp_path)
    expected = assert_scored_like(theirs(torch.tensor(X)), targets, model)
    history = plait.fit(model, optim.SGD(model.parameters()), (X, targets), progress=False)
    assert history["loss"][0] == pytest.approx(expected["loss"], 1e-5)


def test_a_probability_is_known_to_accuracy_beside_any_loss_and_with_no_compiling():
    ours, theirs = twins(1)
    net = nn.Sequential(ours, nn.Sigmoid())
    with plait.detect_anomaly():
        expected = assert_scored_like(theirs(torch.tensor(X)), BITS, net)
    metrics = {"accuracy": lambda p, y: plait.accuracy(p.squeeze(1), y)}
    scores = plait.evaluate(net, (X, BITS[:, None]), loss=plait.mse_loss, metrics=metrics)
    assert scores["accuracy"] == pytest.approx(expected["accuracy"])


@pytest.mark.parametrize(
    ("options", "reduction"),
    [({"ignore_index": 1}, "mean"), ({"weight": [0.0, 1, 5]}, "mean"), ({}, "sum")],
)
def test_scores_do_not_depend_on_the_batches(options, reduction, tmp_path):
    def loss(library, logits, y):
        given = {name: library.tensor(x) if name == "weight" else x for name, x in options.items()}
        return library.nn.functional.cross_entropy(logits, y, reduction=reduction, **given)

    ours, theirs = twins(3)
    logits, counts = theirs(torch.tensor(X)), options.get("ignore_index") != LABELS
    total = loss(torch, logits, torch.tensor(LABELS)).item()
    hits = (logits.argmax(1).numpy() == LABELS)[counts]
    expected = {"loss": total / 12 if reduction == "sum" else total, "accuracy": hits.mean()}
    scoring = {"loss": lambda *both: loss(plait, *both), "metrics": [plait.accuracy]}
    scoring |= {"batch_size": 5}
    assert plait.evaluate(ours, (X, LABELS), **scoring) == pytest.approx(expected, 1e-5)

    scoring |= {"checkpoint": tmp_path / "run", "progress": False, "shuffle": False}
    stop = plait.Callback(on_step=lambda now: setattr(now, "stop", True))
    for callbacks in ([stop], []):
        still = optim.SGD(ours.parameters(), lr=0)
        history = plait.fit(ours, still, (X, LABELS), callbacks=callbacks, **scoring)
    assert {name: history[name][0] for name in expected} == pytest.approx(expected, 1e-5)


def written_out_softmax(x):
    return plait.exp(x) / plait.exp(x).sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("width", "head", "targets", "message"),
    [
        (1, same, X[:, :1] * 9, "must be 0 or 1 for one logit.*mse_loss"),
        (1, same, SHARES[:, :1], "must be 0 or 1 for one logit"),
        (1, same, LABELS, "0 or 1 for one logit, but one is 2"),
        (1, plait.sigmoid, X[:, 0] * 9, "must be from 0 to 1"),
        (3, same, X[:, :3], "probabilities of 3 classes.*mse_loss"),
        (3, same, np.ones((12, 3)), "add up to 3.*several labels at once"),
        (3, same, X[:, 0], "must be whole numbers"),
        (3, same, ONE_HOT[:, :2], r"\[12, 2\] are neither labels nor probabilities"),
        (3, plait.sigmoid, ONE_HOT, "a sigmoid for each of its outputs"),
        (3, written_out_softmax, LABELS, "probabilities in another way"),
        (3, lambda x: (softmax(x) + softmax(-x)) / 2, LABELS, "probabilities in another way"),
        (3, lambda x: plait.softmax(x, 0), LABELS, "probabilities in another way"),
        (2, lambda x: softmax(x)[:, 1], BITS, "probabilities in another way"),
        (3, lambda x: x.argmax(1), BITS, "needs a logit, but the model gives int64"),
        (1, softmax, BITS, "probabilities in another way"),
        (1, plait.logsigmoid, BITS, "probabilities in another way"),
    ],
)
def test_what_is_no_classifier_is_refused(width, head, targets, message, device):
    net, _ = twins(width)
    before = net.weight.tolist()
    options = {"forward": lambda x: head(net(x))}
    with pytest.raises(plait.Error, match=message):
        plait.fit(net, optim.SGD(net.parameters()), (X, targets), progress=False, **options)
    with pytest.raises(plait.Error, match=message):
        plait.evaluate(net, (X, targets), **options)
    assert net.weight.tolist() == before


@pytest.mark.parametrize("width", [1, 3])
def test_regression_has_no_confusion_matrix(width):
    with pytest.raises(plait.Error, match="For regression"):
        plait.confusion_matrix(nn.Linear(4, width), (X, 9 * X[:, :width]))
