"""fit() against a loop in PyTorch; its callbacks, reports and errors; and the examples."""

import csv
import os
import pty
import re
import signal

import numpy as np
import onnx
import pytest
import torch
from onnx.helper import make_graph, make_model, make_node, make_tensor_value_info

import plait
from op_table import assert_close
from plait import nn, optim
from processes import run_python

# Each of up to 15 steps starts from the last one's errors.
TOLERANCE = 1e-4

X = np.random.default_rng(0).standard_normal((50, 2, 4, 4), np.float32)
Y = X.reshape(50, -1)[:, :3].argmax(1)
TRAIN, HELD = (X[:36], Y[:36]), (X[36:], Y[36:])


def convnet(nn=nn):
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16, 3))


def fit(net=None, data=TRAIN, lr=0.1, **options):
    plait.seed(0)
    net = convnet() if net is None else net
    options = {"batch_size": 8, "progress": False} | options
    return plait.fit(net, optim.SGD(net.parameters(), lr), data, **options)


def torch_scores(net, x, y):
    logits, y = net(torch.tensor(x)), torch.tensor(y)
    return torch.nn.functional.cross_entropy(logits, y), (logits.argmax(1) == y).double().mean()


def torch_fit(net, epochs, each_step):
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    rows = []
    for _ in range(epochs):
        sums = 0
        for start in range(0, 36, 8):
            x, y = (array[start : start + 8] for array in TRAIN)
            scores = torch_scores(net.train(), x, y)
            optimizer.zero_grad()
            scores[0].backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
            optimizer.step()
            sums += len(x) * np.array([score.item() for score in scores])
            (lr,) = schedule.get_last_lr()
            if each_step or len(x) < 8:
                schedule.step()
        rows.append([*sums / 36, lr, *(score.item() for score in torch_scores(net.eval(), *HELD))])
    names = "loss", "accuracy", "lr", "val_loss", "val_accuracy"
    return dict(zip(names, np.transpose(rows), strict=True))


def test_lazy_layers_are_fitted_and_resumed(device, tmp_path):
    def lazy():
        layers = nn.LazyConv2d(4, 3, bias=False), nn.LazyBatchNorm2d(), nn.ReLU(), nn.Flatten()
        return nn.Sequential(*layers, nn.LazyLinear(3))

    unbroken, resumed = lazy(), lazy()
    losses = fit(unbroken, epochs=4)["loss"]
    assert losses[-1] < losses[0]
    assert unbroken[1].num_batches_tracked.item() == 4 * 5
    fit(lazy(), epochs=2, checkpoint=tmp_path / "run.safetensors")
    fit(resumed, epochs=4, checkpoint=tmp_path / "run.safetensors", resume=True)
    for name, value in resumed.state_dict().items():
        # Only the CPU promises the same bits.
        slack = 0 if device == "cpu" else TOLERANCE
        expected = unbroken.state_dict()[name].numpy()
        np.testing.assert_allclose(value.numpy(), expected, rtol=0, atol=slack)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x), "a second result"


def through_onnx(theirs, path):
    """A file that keeps its batch norm, with parameters that are named as in PyTorch."""
    norm = ["1.weight", "1.bias", "1.running_mean", "1.running_var"]
    nodes = [
        make_node("Conv", ["x", "0.weight"], ["a"]),
        make_node("BatchNormalization", ["a", *norm], ["b"]),
        make_node("Relu", ["b"], ["c"]),
        make_node("Flatten", ["c"], ["d"]),
        make_node("Gemm", ["d", "4.weight", "4.bias"], ["y"], transB=1),
    ]
    x = make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 2, 4, 4])
    y = make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", 3])
    state = [(name, value) for name, value in theirs.state_dict().items() if value.ndim > 0]
    weights = [onnx.numpy_helper.from_array(value.numpy(), name) for name, value in state]
    opset = onnx.helper.make_opsetid("", 17)
    onnx.save(make_model(make_graph(nodes, "net", [x], [y], weights), opset_imports=[opset]), path)
    return plait.load(path)


@pytest.mark.parametrize("each_step", [False, True])
@pytest.mark.parametrize("kind", ["native", "subclass", "loaded"])
def test_it_trains_as_a_loop_in_pytorch_does(kind, each_step, device, tmp_path):
    torch.manual_seed(0)
    theirs, ours = convnet(torch.nn), convnet()
    ours.load_state_dict(theirs.state_dict())
    if kind == "loaded":
        ours = through_onnx(theirs, tmp_path / "net.onnx")
    net = Wrapper(ours) if kind == "subclass" else ours
    optimizer = optim.SGD(net.parameters(), 0.1, momentum=0.9)
    history = plait.fit(
        net,
        optimizer,
        TRAIN,
        epochs=3,
        batch_size=8,
        shuffle=False,
        validation=HELD,
        schedule=optim.ExponentialLR(optimizer, 0.9),
        schedule_each_step=each_step,
        max_grad_norm=1,
    )
    expected = torch_fit(theirs, 3, each_step)
    assert history.keys() == expected.keys()
    for name, column in expected.items():
        np.testing.assert_allclose(history[name], column, TOLERANCE, err_msg=name)
    for name, value in ours.state_dict().items():
        assert_close(value, theirs.state_dict()[name], TOLERANCE, name)
    assert not net.training


def test_regression_on_two_inputs_of_float64(device):
    a, b = np.random.default_rng(0).standard_normal((2, 64, 2))
    line = nn.Linear(2, 1)

    def error(outputs, targets):
        return abs(outputs - targets).mean()

    options = {"loss": plait.mse_loss, "metrics": [error], "forward": lambda a, b: line(a - b)}
    data = a, b, (a - b) @ [[2], [-3]] + 1
    history = fit(line, data, epochs=10, **options)
    assert history.keys() == {"loss", "error", "lr"}
    np.testing.assert_allclose([*line.weight.numpy()[0], line.bias.item()], [2, -3, 1], atol=1e-3)
    assert plait.evaluate(line, data, **options)["error"] < 1e-3


def test_a_validation_split_is_not_trained_on():
    rest, held = plait.Dataset(X, Y).split(0.2)
    assert fit(data=(X, Y), validation_split=0.2, epochs=2) == fit(
        data=rest, validation=held, epochs=2
    )


def test_frozen_parts_stay_as_they_are():
    class Frozen(Wrapper):
        def train(self, mode=True):
            super().train(mode)
            self.inner[1].train(False)
            return self

    net = Frozen(convnet())
    for parameter in net.parameters()[:3]:
        parameter.requires_grad = False
    before = net.state_dict()
    fit(net, epochs=2, validation=HELD)
    changed = {name for name, x in net.state_dict().items() if x.tolist() != before[name].tolist()}
    assert changed == {"inner.4.weight", "inner.4.bias"}


def test_an_override_of_train_also_sees_evaluation():
    class Gated(Wrapper):
        gain = 1

        def train(self, mode=True):
            self.gain = int(mode)
            return super().train(mode)

        def forward(self, x):
            return self.inner(x) * self.gain

    net = Gated(convnet())
    assert plait.evaluate(net, HELD)["loss"] == pytest.approx(np.log(3))
    assert net.gain == 1
    history = fit(net, epochs=2, validation=HELD)
    assert history["val_loss"] == pytest.approx([np.log(3)] * 2)
    assert history["loss"] != pytest.approx([np.log(3)] * 2) and net.gain == 0


def test_evaluation_leaves_each_layer_in_its_mode():
    net = nn.Sequential(convnet())
    net[0][1].eval()
    plait.evaluate(net, HELD)
    assert [name for name, layer in net.named_modules() if not layer.training] == ["0.1"]


def test_evaluation_and_the_confusion_matrix(device):
    torch.manual_seed(1)
    theirs, ours = convnet(torch.nn).eval(), convnet()
    ours.load_state_dict(theirs.state_dict())
    done = []
    scores = plait.evaluate(ours, (X, Y), batch_size=20, on_batch=done.append)
    loss, accuracy = torch_scores(theirs, X, Y)
    assert scores == pytest.approx({"loss": loss.item(), "accuracy": accuracy.item()}, 1e-5)
    assert done == [20, 40, 50] and ours.training

    expected = np.zeros((3, 3), np.int64)
    np.add.at(expected, (Y, theirs(torch.tensor(X)).argmax(1).numpy()), 1)
    for targets in (Y, np.eye(3)[Y]):
        np.testing.assert_array_equal(plait.confusion_matrix(ours, (X, targets)), expected)


def test_a_model_is_evaluated_in_its_own_dtype(device):
    model = plait.trace(convnet(), X, dtype="bfloat16")
    model.warmup({"input": X.shape})  # tuning may change the last bits
    loss = plait.evaluate(model, (X, Y), batch_size=50)["loss"]
    assert loss == plait.cross_entropy(model(X), Y).item()


def test_the_table_of_a_confusion_matrix():
    assert plait.format_confusion_matrix([[30, 0], [10, 0]], ["cat", "dog"]).splitlines() == [
        "true \\ predicted      0  1  recall",
        "0 cat                30  0  100.0%",
        "1 dog                10  0    0.0%",
        "precision         75.0%  -",
    ]


def test_the_accuracy_of_one_logit_and_of_pixels(device):
    assert plait.accuracy([[2.0], [-1.0], [0.1], [-3.0]], [1.0, 0.0, 0.0, 0.0]).item() == 0.75
    assert plait.accuracy(X, X.argmax(1)).item() == 1


def test_the_order_of_callbacks():
    seen = []

    def note(name):
        return lambda now: seen.append((name, now.epoch, now.step, len(now.history["loss"])))

    class Stopper(plait.Callback):
        def on_step(self, now):
            note("step")(now)
            now.stop = now.epoch == 1

    hooks = {f"on_{n}": note(n) for n in ("epoch_begin", "validation_step", "epoch_end", "end")}
    fit(epochs=5, batch_size=18, validation=HELD, callbacks=[Stopper(), plait.Callback(**hooks)])
    assert seen == [
        ("epoch_begin", 0, 0, 0),
        ("step", 0, 1, 0),
        ("step", 0, 2, 0),
        ("validation_step", 0, 2, 0),
        ("epoch_end", 0, 2, 1),
        ("epoch_begin", 1, 0, 1),
        ("step", 1, 1, 1),
        ("end", 1, 1, 1),
    ]


@pytest.mark.parametrize(
    ("name", "options", "best", "last"),
    [
        ("score", {"patience": 2}, 3, 5),
        ("score", {"patience": 1}, 1, 2),
        ("score", {"patience": 2, "min_delta": 0.5}, 1, 3),
        ("score", {"patience": 9}, 6, 7),
        ("score", {"patience": 2, "maximize": True}, 0, 2),
        ("top_accuracy", {"patience": 2}, 0, 2),
    ],
)
def test_early_stopping(name, options, best, last):
    script, score = [5, 3, 4, 2.75, 2.75, np.nan, 1, 2], plait.variable(0.0)
    net, weights = convnet(), []
    director = plait.Callback(
        on_epoch_begin=lambda now: score.assign(script[now.epoch]),
        on_epoch_end=lambda _: weights.append(net[4].weight.tolist()),
    )
    stopping = plait.early_stopping(f"val_{name}", restore_best_weights=True, **options)
    metrics = {name: lambda *_: score + 0}
    history = fit(net, epochs=8, metrics=metrics, validation=HELD, callbacks=[director, stopping])
    assert len(history["loss"]) == last + 1
    assert weights.index(net[4].weight.tolist()) == best


def test_the_history_as_csv_and_as_a_plot(tmp_path):
    metrics = {'a "b", c': plait.accuracy}
    logger = plait.csv_logger(tmp_path / "log.csv")
    history = fit(epochs=2, metrics=metrics, validation=HELD, callbacks=[logger])
    history.save_csv(tmp_path / "history.csv")
    for name in ("log.csv", "history.csv"):
        header, *rows = csv.reader((tmp_path / name).read_text().splitlines())
        columns = dict(zip(header, np.array(rows, float).T.tolist(), strict=True))
        assert columns == {"epoch": [1, 2], **history}

    panels = history.plot(tmp_path / "history.png").axes
    assert [panel.get_ylabel() for panel in panels] == ["loss", 'a "b", c', "accuracy"]
    curves = [list(line.get_ydata()) for line in panels[0].lines]
    assert curves == [history["loss"], history["val_loss"]]
    assert plait.load_image(tmp_path / "history.png").ndim == 3


def test_names_stay_text_in_a_spreadsheet_and_in_a_plot(tmp_path):
    names = ["$ per ^ $", "-log p", "=1+1", "précision"]
    history = plait.History({name: [-1.5] for name in names})
    history.save_csv(tmp_path / "history.csv")
    written = (tmp_path / "history.csv").read_text("utf-8")
    assert written == "\ufeffepoch,$ per ^ $,'-log p,'=1+1,précision\n1" + 4 * ",-1.5" + "\n"
    panels = history.plot(tmp_path / "history.png").axes
    assert [panel.get_ylabel() for panel in panels[1:]] == names


def test_progress_is_a_line_for_each_epoch_and_a_bar_on_a_terminal(capfd):
    fit(epochs=2)
    assert capfd.readouterr() == ("", "")
    fit(epochs=2, progress=True)
    line = r"epoch {}/2  [\d.]+ s  accuracy [\d.]+  loss [\d.]+  lr 0.1\n"
    assert re.fullmatch(line.format(1) + line.format(2), capfd.readouterr().err)

    screen, terminal = pty.openpty()
    usual = os.dup(2)
    os.dup2(terminal, 2)
    try:
        fit(progress=True)
    finally:
        os.dup2(usual, 2)
    assert os.read(screen, 4096).startswith(b"\repoch 1/1 [====                ] 1/5")
    for descriptor in (screen, terminal, usual):
        os.close(descriptor)


# An alarm stands in for the key. It is set by the last trace, after which no Python code runs.
ENDLESS = """
import signal, numpy as np, plait
signal.signal(signal.SIGALRM, signal.default_int_handler)
net = plait.nn.Linear(1, 2)
optimizer = plait.optim.SGD(net.parameters())
few, many = ((np.ones((count, 1)), np.zeros(count, int)) for count in (1, 10**7))
def forward(x, traces=[]):
    traces.append(None)
    if len(traces) == {traces}:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
    return net(x)
plait.{call}, batch_size=1, forward=forward)
"""


@pytest.mark.parametrize(
    ("call", "traces"),
    [
        ("fit(net, optimizer, many", 1),
        ("fit(net, optimizer, few, validation=many", 3),
        ("evaluate(net, many", 1),
        ("confusion_matrix(net, many", 1),
    ],
)
def test_ctrl_c(call, traces):
    result = run_python(ENDLESS.format(call=call, traces=traces), status=-signal.SIGINT, timeout=60)
    assert result.stderr.split()[-1] == "KeyboardInterrupt"


class Misspelt(plait.Callback):
    def on_train_end(self, now): ...


def frozen():
    net = convnet()
    for parameter in net.parameters():
        parameter.requires_grad = False
    return net


def named(*classes):
    return plait.Dataset(X, Y, classes=classes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (X, Y + 3)}, "label [345] is out of range"),
        ({"data": (X,)}, "inputs and then targets"),
        ({"data": (X[:0], Y[:0])}, "0 examples make no batch"),
        ({"data": X}, "a Dataset or a tuple of arrays"),
        ({"net": frozen}, "no gradient for any of the optimiser's parameters"),
        ({"validation": (X[:, :1], Y)}, "channels"),
        ({"validation": HELD, "validation_split": 0.1}, "not both"),
        ({"data": named("a", "b", "c"), "validation": named("a", "c")}, 'label 1 is "b" in the'),
        ({"loss": lambda outputs, _: outputs}, r'"loss" must be one number.*\[8, 3\]'),
        ({"loss": lambda *_: 0.5}, '"loss" must give a Tensor'),
        ({"loss": "mse"}, "is a function, such as plait.mse_loss"),
        ({"metrics": {"lr": plait.accuracy}}, 'cannot be named "lr"'),
        ({"callbacks": [plait.early_stopping()]}, r'no "val_loss"; it has \[accuracy, loss, lr\]'),
        ({"callbacks": [plait.csv_logger("nowhere/a.csv")]}, "cannot write nowhere/a.csv"),
        ({"callbacks": [Misspelt()]}, "never call on_train_end"),
        ({"checkpoint": "nowhere/run.safetensors"}, "cannot write nowhere/run.safetensors"),
        ({"checkpoint_every": 5}, "given with a checkpoint"),
        ({"epochs": -1}, "epochs cannot be -1"),
    ],
)
def test_mistakes_show_before_any_weight_changes(options, message):
    net = options.get("net", convnet)()
    before = net[4].weight.tolist()
    with pytest.raises((plait.Error, TypeError), match=message):
        fit(**options | {"net": net})
    assert net[4].weight.tolist() == before
