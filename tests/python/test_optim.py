"""Optimisers, schedules and clipping, step by step against PyTorch."""

import numpy as np
import pytest
import torch

import plait
from op_table import assert_close
from plait import optim

STEPS = 20
SHAPES = [(7, 5), (5,), ()]

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.1, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.3, "lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 2}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 3, "rho": 0.5, "eps": 0.01, "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "weight_decay": 0.1, "momentum": 0.7, "centered": True}),
]


class Twins:
    """The same parameters in both libraries, and a loss with other gradients at each step."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.start = self.draw()
        self.ours = [plait.tensor(x, "float32", requires_grad=True) for x in self.start]
        self.theirs = [torch.tensor(x, requires_grad=True) for x in self.start]

    def draw(self):
        return [self.rng.standard_normal(shape).astype("f").astype("d") for shape in SHAPES]

    def run(self, our_step, their_step, steps=STEPS):
        for _ in range(steps):
            targets = self.draw()
            our_step([plait.tensor(x, "float32") for x in targets])
            their_step([torch.tensor(x) for x in targets])
        # The change is compared, since it may be far smaller than the weights.
        for ours, theirs, start in zip(self.ours, self.theirs, self.start, strict=True):
            moved = ours.astype("float64") - start
            assert_close(moved, theirs - torch.tensor(start), 1e-4, smallest_scale=0.02)


def stepper(optimizer, parameters, before=lambda: None, after=lambda: None):
    def step(targets):
        optimizer.zero_grad()
        sum(((x - y) ** 2).sum() for x, y in zip(parameters, targets, strict=True)).backward()
        before()
        optimizer.step()
        after()

    return step


@pytest.fixture(params=["eager", "compiled"])
def maybe_compile(request):
    return plait.compile if request.param == "compiled" else lambda function: function


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_each_rule_with_a_parameter_that_thaws_late(name, options, maybe_compile, device):
    twins = Twins()
    ours = maybe_compile(stepper(getattr(optim, name)(twins.ours, **options), twins.ours))
    theirs = stepper(getattr(torch.optim, name)(twins.theirs, **options), twins.theirs)
    for thawed, steps in [(False, 5), (True, STEPS)]:
        twins.ours[1].requires_grad = twins.theirs[1].requires_grad = thawed
        twins.run(ours, theirs, steps)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("StepLR", (3, 0.5)), ("ExponentialLR", (0.9,)), ("CosineAnnealingLR", (15, 0.01))],
)
def test_each_schedule_inside_the_step(name, arguments, maybe_compile, device):
    twins = Twins()
    steps, optimizers = [], []
    for library, parameters in [(optim, twins.ours), (torch.optim, twins.theirs)]:
        optimizers.append(library.SGD(parameters, lr=0.1))
        schedule = getattr(library.lr_scheduler, name)(optimizers[-1], *arguments)
        steps.append(stepper(optimizers[-1], parameters, after=schedule.step))
    twins.run(maybe_compile(steps[0]), steps[1])
    assert optimizers[0].lr == pytest.approx(optimizers[1].param_groups[0]["lr"], rel=1e-12)


CHAINS = [
    [("ExponentialLR", 0.9), ("StepLR", 100)],
    [("StepLR", 3, 0.5), ("CosineAnnealingLR", 4, 0.01)],
    [("CosineAnnealingLR", 5), ("ExponentialLR", 0.9)],
    [("CosineAnnealingLR", 1)],
]


def chained(library, chain, lr=1.0):
    weight = library.zeros(1, requires_grad=True)
    optimizer = library.optim.SGD([weight], lr=lr)
    kinds = library.optim.lr_scheduler
    return optimizer, [getattr(kinds, name)(optimizer, *rest) for name, *rest in chain]


def step_all(steppers):
    for each in steppers:
        each.step()


@pytest.mark.parametrize("chain", CHAINS, ids=str)
def test_schedules_chain_and_go_on_from_a_rate_that_is_set_or_loaded(chain, maybe_compile, device):
    ours, schedules = chained(plait, chain)
    theirs, their_schedules = chained(torch, chain)
    step = maybe_compile(lambda: step_all(schedules))
    for count in range(STEPS):
        if count == 7:
            ours.lr = theirs.param_groups[0]["lr"] = 0.3
        if count == 12:
            states = [each.state_dict() for each in (ours, *schedules)]
            ours, schedules = chained(plait, chain, lr=5)
            for each, state in zip((ours, *schedules), states, strict=True):
                each.load_state_dict(state)
            step = maybe_compile(lambda schedules=schedules: step_all(schedules))
        step()
        step_all([theirs, *their_schedules])
        assert ours.lr == pytest.approx(theirs.param_groups[0]["lr"], rel=1e-12)


def test_schedules_that_are_loaded_without_their_optimiser_bring_the_rate_along():
    chain = [("ExponentialLR", 0.9), ("StepLR", 2, 0.5)]
    (_, saved), (optimizer, loaded) = chained(plait, chain), chained(plait, chain)
    step_all(5 * saved)
    for old, new in zip(saved, loaded, strict=True):
        new.load_state_dict(old.state_dict())
    assert optimizer.lr == pytest.approx(0.9**5 * 0.5**2)


def test_a_graph_follows_chained_schedules():
    optimizer, schedules = chained(plait, [("ExponentialLR", 0.5), ("StepLR", 2, 0.5)])
    (weight,) = optimizer.parameters()
    with plait.Graph().as_default():
        x = plait.placeholder("float32", [1])
        train, session = optimizer.minimize((weight * x).sum()), plait.Session()
        for _ in range(3):
            session.run(train, {x: [1.0]})
            step_all(schedules)
    assert weight.item() == -(1 + 0.5 + 0.125)


def test_a_scaler_refuses_a_second_step_before_its_update():
    weight, scaler = plait.parameter(1.0), optim.GradScaler()
    optimizer = optim.SGD([weight])
    scaler.scale(weight * 2).backward()
    scaler.step(optimizer)
    scaler.scale(weight * 2).backward()
    with pytest.raises(plait.Error, match=r"a step already since the scaler's last update\(\)"):
        scaler.step(optimizer)


def test_a_new_rate_needs_no_new_trace(device):
    weight = plait.parameter(1.0)
    optimizer = optim.SGD([weight], lr=0.25)
    traces = []
    step = plait.compile(stepper(optimizer, [weight], after=lambda: traces.append(1)))
    step([plait.tensor(0.0)])
    optimizer.lr = 0.5
    step([plait.tensor(0.0)])
    assert (weight.item(), len(traces)) == (0, 1)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("clip_grad_value_", (1.5,))]
    + [("clip_grad_norm_", limit) for limit in [(2.0,), (1e3,), (9.0, 1.0), (1.0, np.inf)]],
)
def test_clipping(name, arguments, maybe_compile, device):
    twins = Twins()

    def clipped(library, parameters):
        clip = getattr(library.nn.utils, name)
        optimizer = library.optim.SGD(parameters, lr=0.1)
        return stepper(optimizer, parameters, lambda: clip(parameters, *arguments))

    twins.run(maybe_compile(clipped(plait, twins.ours)), clipped(torch, twins.theirs))


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS[1::2], ids=str)
def test_a_saved_state_goes_on_as_if_unbroken(name, options, tmp_path, device):
    twins = Twins()
    theirs = stepper(getattr(torch.optim, name)(twins.theirs, **options), twins.theirs)
    first = getattr(optim, name)(twins.ours, **options)
    twins.run(stepper(first, twins.ours), theirs, 5)
    plait.save_safetensors(tmp_path / "state.safetensors", first.state_dict())
    second = getattr(optim, name)(twins.ours, **options | {"lr": 7})
    second.load_state_dict(plait.load_safetensors(tmp_path / "state.safetensors"))
    twins.run(stepper(second, twins.ours), theirs, 5)


def test_the_state_of_another_optimizer_is_refused():
    weight = plait.parameter([1.0])
    adam, sgd = optim.Adam([weight]), optim.SGD([weight], lr=0.5)
    stepper(adam, [weight])([0.0])
    with pytest.raises(plait.Error, match=r'has no "0\.exp_avg"'):
        sgd.load_state_dict(adam.state_dict())
    assert sgd.lr == 0.5


def test_halves_keep_their_averages_in_float32(device):
    weight = plait.tensor([1.0], "float16", requires_grad=True)
    # The square of this gradient is zero in float16.
    (weight * 1e-4).sum().backward()
    optim.Adam([weight], lr=0.25).step()
    assert weight.item() == 0.75


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda w: optim.SGD([]), "no parameters"),
        (lambda w: optim.SGD([w * 2]), "parameter 0 is not a variable"),
        (lambda w: optim.SGD([w, w]), "parameter 1 is given twice"),
        (lambda w: optim.SGD([w], lr=-1), "learning rate cannot be -1"),
        (lambda w: optim.SGD([w], nesterov=True), "needs a momentum"),
        (lambda w: optim.Adam([w], betas=(1, 0.9)), "first beta cannot be 1"),
        (lambda w: optim.StepLR(optim.SGD([w]), 0), "every 0 steps"),
        (lambda w: optim.StepLR(optim.SGD(lr=0.1), 3), "needs an optimiser with parameters"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(plait.Error, match=message):
        make(plait.parameter(1.0))
