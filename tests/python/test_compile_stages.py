"""What compile() shares with Model: shapes that depend on data, and folded weights."""

import numpy as np
import pytest
import torch

import plait
from plait import nn
from test_compile import counting


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


@pytest.mark.parametrize(
    "formula",
    [
        "x[x > 0]",
        "x[x > 0].sum() + x",
        "x[x[:, 0] > 0] @ x.T",
        "x[x > 0][x[x > 0] < 1] * 2",
        "x[: (x[:, 0] > 0).sum()]",
        "x[x > 100]",
    ],
)
def test_a_shape_may_depend_on_data(formula, device):
    function, traces = counting(lambda x: eval(formula, {"x": x}))
    for seed in [0, 1, 2, 0]:
        x = normal(seed, 6, 4)
        np.testing.assert_allclose(function(x), eval(formula, {"x": x}), atol=1e-5, strict=True)
    assert len(traces) == 1


def test_assignments_and_random_numbers_follow_such_a_shape(device):
    total = plait.variable(0.0)

    def step(x):
        kept = plait.dropout(x[x > 0], 0.5)
        total.assign(total + kept.sum())
        return kept

    seen = []
    for function in (step, plait.compile(step)):
        plait.seed(0)
        total.assign(0.0)
        results = [function(plait.tensor(normal(seed, 20))).tolist() for seed in range(3)]
        seen.append((results, pytest.approx(total.item())))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("wrong", [[5.0, 0.0, 0.0], [5.0, 6.0, 7.0]])
def test_an_assigned_value_of_such_a_shape_must_fit(wrong, device):
    pair = plait.variable(plait.zeros(2))
    keep_positive = plait.compile(lambda x: pair.assign(x[x > 0]))
    keep_positive(plait.tensor([1.0, -1.0, 2.0]))
    with pytest.raises(plait.Error, match=r"shape \[2\] cannot take a value of shape"):
        keep_positive(plait.tensor(wrong))
    assert pair.tolist() == [1, 2]


def test_explain_lists_the_launches_of_every_stage_and_assigns_nothing():
    total = plait.variable(0.0)
    step = plait.compile(lambda x: total.assign(plait.exp(x[plait.tanh(x) > 0]).sum()))
    names = "+".join(launch.name for launch in step.explain(normal(0, 9)).launches)
    assert ("tanh" in names, "exp" in names, total.item()) == (True, True, 0)


def test_a_size_that_data_decides_is_no_number():
    with pytest.raises(plait.Error, match="dynamic; use shape_of"):
        plait.compile(lambda x: x.sum() / x[x > 0].size)(normal(0, 9))


LOSSES = [
    "F.cross_entropy((x @ w)[y > 0], y[y > 0])",
    "((x[y > 0] @ w) ** 2).mean() + w.sum()",
    "(x @ w)[x @ w > 0].sum()",
    "F.softmax((x @ w)[: y.sum() // 3], -1)[:, 0].sum()",
]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("inside", [False, True])
def test_gradients_pass_through_such_a_shape(loss, inside, device):
    ours, theirs = plait.parameter(normal(9, 4, 3)), torch.tensor(normal(9, 4, 3)).requires_grad_()

    def forward(x, y):
        return eval(loss, {"x": x, "y": y, "w": ours, "F": nn.functional})

    def update(value, weight):
        value.backward()
        weight -= 0.1 * weight.grad
        weight.grad = None

    compiled = plait.compile((lambda x, y: update(forward(x, y), ours)) if inside else forward)
    for seed in range(3):
        x, y = normal(seed, 8, 4), np.random.default_rng(seed).integers(0, 3, 8)
        names = {"x": torch.tensor(x), "y": torch.tensor(y), "w": theirs, "F": torch.nn.functional}
        theirs.data -= 0.1 * torch.autograd.grad(eval(loss, names), theirs)[0]
        value = compiled(x, y)
        if not inside:
            update(value, ours)
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


def test_a_gradient_sees_the_dropout_of_its_forward_pass(device):
    weight = plait.ones(40, requires_grad=True)

    @plait.compile
    def step(x):
        kept = plait.dropout(weight[x > 0], 0.5)
        return kept, plait.grad(kept.sum(), weight)[0]

    x = normal(0, 40)
    kept, gradient = step(x)
    assert set(kept.tolist()) == {0, 2}
    assert gradient.numpy()[x > 0].tolist() == kept.tolist()


def test_a_model_in_training_is_not_run_as_in_evaluation():
    dropout = nn.Dropout(0.5)
    model = plait.trace(lambda x: dropout(x[x > 0]), plait.ones(8))
    compiled = plait.compile(lambda x: model(x))
    assert compiled(plait.ones(8)).tolist() == [1] * 8
    model.train()
    with pytest.raises(plait.Error, match="training mode has a shape that depends on the elements"):
        compiled(plait.ones(8))


def fine_tuning():
    """A frozen convolution with batch norm under a head, and a function that trains the head."""
    plait.seed(0)
    body = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    body[1].running_var.assign(plait.rand(8) + 0.5)
    body.eval()
    for weight in body.parameters():
        weight.requires_grad = False
    head = nn.Linear(8, 2)
    optimizer = plait.optim.SGD(head.parameters(), lr=0.1)

    def step(x):
        optimizer.zero_grad()
        loss = plait.square(head(body(x).mean((2, 3)))).mean()
        loss.backward()
        optimizer.step()
        return loss

    return body, step


def test_a_training_step_folds_frozen_weights(device):
    x = normal(0, 4, 8, 6, 6)
    _, step = fine_tuning()
    plan = plait.compile(step).explain(x)
    assert not any("sqrt" in launch.name for launch in plan.launches)
    assert plan.weight_bytes >= 8 * 8 * 3 * 3 * 4


def test_a_frozen_weight_that_changes_is_seen_without_tracing_again(device):
    losses = []
    for compiles in (False, True):
        body, step = fine_tuning()
        compiled, traces = counting(step)
        losses.append([])
        for seed, weight in enumerate([*body.parameters(), body[1].running_var] * 2):
            losses[-1].append((compiled if compiles else step)(normal(seed, 4, 8, 6, 6)).item())
            weight.assign(weight * 1.1 + 0.01)
    np.testing.assert_allclose(losses[1], losses[0], rtol=1e-3)
    assert len(traces) <= 2


def test_a_result_does_not_follow_the_callers_array_while_a_function_runs_uncompiled():
    state = {"calls": 0}
    function = plait.compile(lambda x: x[state["calls"] :])
    array = np.zeros(20, "float32")
    with plait.device_scope("cpu"), pytest.warns(RuntimeWarning, match="runs uncompiled"):
        for state["calls"] in range(8):
            result = function(array)
    array[:] = 1
    assert result.tolist() == [0] * 13


@pytest.mark.filterwarnings("error")
def test_mixed_precision_holds_while_python_state_keeps_changing():
    state = {"calls": 0}
    x = normal(0, 16, 16)
    weight = plait.parameter(x)
    function = plait.compile(lambda x: x @ weight * (state["calls"] >= 0), dtype="bfloat16")
    results = [function(x).tolist() for state["calls"] in range(8)]
    assert results == [results[0]] * 8


def test_trace_follows_a_childs_override_of_train():
    class AlwaysEvaluating(nn.Dropout):
        def train(self, mode=True):
            return super().train(False)

    net = nn.Sequential(AlwaysEvaluating(0.5))
    net.train()
    model = plait.trace(net, plait.ones(32))
    model.train()
    assert model(plait.ones(32)).tolist() == net(plait.ones(32)).tolist() == [1] * 32


@pytest.mark.parametrize("which", [0, -1])
def test_a_term_that_was_not_taped_is_an_error(which, tmp_path):
    plait.trace(nn.Linear(2, 2), plait.ones((1, 2))).save(tmp_path / "linear.onnx")
    model, x = plait.load(tmp_path / "linear.onnx"), plait.ones((1, 2))
    early = [model(x) for _ in range(20)][which]
    weight = model.parameters()[0]
    with pytest.raises(plait.Error, match="before its parameters were asked for"):
        (model(x).sum() + (early * 2).sum()).backward()
    assert weight.grad is None

    other = plait.parameter(1.0)
    (model(x).sum() + (early * 2).detach().sum()).backward()
    ((early * 2).sum() * other).backward()
    assert other.grad.item() == pytest.approx(2 * early.sum().item())
