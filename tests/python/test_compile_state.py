"""A compiled function follows the Python state that it reads, and the modules that it calls."""

import argparse
import dataclasses
import functools
import itertools
import random
import textwrap
import warnings

import numpy as np
import pytest

import plait
from plait import nn

# Each defines f(x), and change(i), which comes before call number i.
PROGRAMS = {
    "a global": """
        scale = 1
        def f(x): return x * scale
        def change(i): globals()["scale"] = i // 3
    """,
    "a closure, through a decorated helper": """
        def make():
            scale = 0.0
            @plait.no_grad()
            def helper(x): return x * scale
            def change(i):
                nonlocal scale
                scale = i / 2
            return functools.partial(lambda x, g: g(x), g=helper), change
        f, change = make()
    """,
    "options": """
        options = argparse.Namespace(sizes={"a": [1, 2]}, flip=False)
        def f(x): return -x if options.flip else x * options.sizes["a"][1]
        def change(i): options.flip, options.sizes["a"][1] = i % 2 == 0, i // 4
    """,
    "slots and a property": """
        @dataclasses.dataclass(slots=True)
        class Options:
            rate: float = 1
            @property
            def twice(self): return 2 * self.rate
        options = Options()
        def f(x): return x * options.twice
        def change(i): options.rate = i // 3
    """,
    "an attribute of a layer in a container": """
        class Scale(nn.Module):
            gain = 1
            def forward(self, x): return x * self.gain
        f = nn.Sequential(nn.ReLU(), Scale())
        def change(i):
            if i > 2: f[1].gain = i // 3 + 1
    """,
    "a tensor that is updated in place": """
        scale = plait.ones(2)
        def f(x): return x * scale
        def change(i): scale[0] = i // 3
    """,
    "an array that is refilled": """
        array = np.ones(2, "float32")
        def f(x): return x * array
        def change(i): array[1] = i // 3
    """,
    "a counter": """
        count = 0
        def f(x):
            global count
            count += 1
            return x * (count % 4 == 0)
    """,
    "a counter that wraps": """
        state = {"phase": 0}
        def f(x):
            state["phase"] = (state["phase"] + 1) % 2
            return x * state["phase"]
    """,
    "the length of a log": """
        log = []
        def f(x):
            log.append(None)
            return x * len(log)
    """,
    "an iterator": """
        numbers = itertools.count()
        def f(x): return x * next(numbers)
    """,
    "random numbers of Python and NumPy": """
        random.seed(0)
        rng = np.random.default_rng(0)
        def f(x): return x * rng.integers(100).item() + random.randrange(100)
    """,
    "a replaced layer": """
        net = nn.Sequential(nn.Linear(2, 2))
        def f(x): return net(x)
        def change(i):
            if i % 4 == 3: net[0] = nn.Linear(2, i)
    """,
    "a replaced head": """
        net = nn.ResNet(18)
        def f(x): return net.fc(plait.tile(x, 256))
        def change(i):
            if i == 3: net.fc = nn.Linear(512, 3)
    """,
    "a layer that is appended": """
        f = nn.Sequential(nn.Tanh())
        def change(i):
            if i % 4 == 3: f.append(nn.Tanh())
    """,
    "a replaced weight": """
        layer = nn.Linear(2, 2)
        def f(x): return x @ layer.weight
        def change(i):
            if i == 3: layer.weight = nn.Parameter(plait.eye(2))
    """,
}


def results_of(source, wrap):
    modules = argparse, dataclasses, functools, itertools, plait, random
    names = {module.__name__: module for module in modules} | {"np": np, "nn": nn}
    plait.seed(0)
    exec(textwrap.dedent(source), names)
    function, results = wrap(names["f"]), []
    for i in range(10):
        names.get("change", int)(i)
        results += function(plait.tensor([1.0, 2.0])).tolist()
    return results


@pytest.mark.filterwarnings("ignore:.*runs uncompiled")
@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_a_compiled_function_does_as_it_does_uncompiled(source):
    expected = results_of(source, lambda f: f)
    assert results_of(source, plait.compile) == pytest.approx(expected, abs=1e-4)


def test_a_step_may_come_every_fourth_call(device):
    class Trainer:
        def __init__(self):
            self.weight, self.calls = plait.parameter(0.0), 0
            self.optimizer = plait.optim.SGD([self.weight], lr=1)

        @plait.compile
        def step(self, x):
            (self.weight * x).backward()
            self.calls += 1
            if self.calls % 4 == 0:
                self.optimizer.step()
                self.optimizer.zero_grad()

    trainer = Trainer()
    with pytest.warns(RuntimeWarning, match="step runs uncompiled while `calls`"):
        for i in range(9):
            trainer.step(plait.tensor(float(i)))
    assert (trainer.weight.item(), trainer.weight.grad.item()) == (-sum(range(8)), 8)


def test_state_that_has_no_bearing_compiles_nothing():
    class Net(nn.Module):
        traces = 0

        def forward(self, x):
            Net.traces += 1
            self.penalty = x.sum()
            return x * settings["gain"]

    net, settings = Net(), {"gain": 2, "step": 0}
    function = plait.compile(lambda x: net(x) + net.penalty)
    with warnings.catch_warnings(action="error"):
        for i in range(20):
            settings.update(step=i, gain=2.0 + i % 2)
            net.unrelated = i
            assert function(plait.tensor([1.0 * i])).item() == i * (3 + i % 2)
    # One for each gain, and one that found no `penalty` yet.
    assert Net.traces == 3


def test_compiling_resumes_once_the_state_is_steady():
    rate, traces = [0], []

    @plait.compile
    def function(x):
        traces.append(None)
        return x * rate[0]

    with pytest.warns(RuntimeWarning, match="`rate`"):
        for i in range(30):
            rate[0] = min(i, 6)
            assert function(plait.ones(())).item() == rate[0]
    assert len(traces) == 8


def test_a_traced_tensor_cannot_be_carried_to_the_next_call():
    state = {"h": plait.ones(2)}

    @plait.compile
    def advance():
        state["h"] = state["h"] + plait.rand(2)
        return state["h"]

    advance()
    with pytest.raises(plait.Error, match="another trace"):
        advance()


def test_fit_follows_what_a_callback_changes():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.shift = nn.Parameter(plait.zeros(1)), 0

        def forward(self, x):
            return x * self.weight + self.shift

    def begin(progress):
        net.shift, scale[0] = progress.epoch, 10**progress.epoch

    net, scale = Net(), [1]
    history = plait.fit(
        net,
        plait.optim.SGD(net.parameters(), lr=0),
        (np.ones((4, 1), "float32"), np.zeros((4, 1), "float32")),
        loss=lambda y, target: scale[0] * plait.l1_loss(y, target),
        epochs=3,
        callbacks=[plait.Callback(on_epoch_begin=begin)],
        progress=False,
    )
    assert history["loss"] == [0, 10, 200]
