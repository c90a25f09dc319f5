"""A write takes effect as in PyTorch, or is an error. None is lost."""

import random

import numpy as np
import pytest
import torch

import plait
from plait import nn


@pytest.mark.parametrize(
    "statement",
    [
        "x[0][1] = 5",
        "x[0][1] += 5",
        "x[:1][0, 1] = 5",
        "x.T[0] = 5",
        "x.reshape(-1)[0] = 5",
        "x.detach()[0] = 5",
        "x.flatten()[::2] *= 2",
    ],
)
@pytest.mark.parametrize("make", [plait.tensor, plait.variable])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_write_through_a_temporary_is_refused(statement, make, compiled):
    def write(x):
        exec(statement, {"x": x})

    x = make(np.ones((2, 2), "float32"))
    with pytest.raises(plait.Error, match="would be lost"):
        (plait.compile(write) if compiled else write)(x)
    assert x.tolist() == [[1, 1], [1, 1]]


def test_an_item_of_a_part_of_a_variable_cannot_be_assigned():
    bias = plait.variable(plait.zeros(4))
    gate = bias[1:3]
    with pytest.raises(plait.Error, match="would be lost"):
        gate[:] = 1
    own, picked = gate.clone(), bias[[0, 1]]
    own[0] = picked[1] = 1
    assert (bias.tolist(), own.tolist(), picked.tolist()) == ([0] * 4, [1, 0], [0, 1])


def test_a_tensor_that_something_holds_can_be_written():
    x, held, layer = plait.zeros((2, 2)), [plait.zeros(2)], nn.Linear(1, 2)
    x[0] += 1
    held[0][1] = 2
    layer.parameters()[1][:] = 3
    layer.bias[0] = 4
    assert (x.tolist(), held[0].tolist(), layer.bias.tolist()) == ([[1, 1], [0, 0]], [0, 2], [4, 3])


@pytest.mark.parametrize(
    "statements",
    [
        "w.grad[0] = 0",
        "w.grad[1:] *= 3",
        "w.grad *= 3",
        "g = w.grad; g *= 3; g += 1",
        "g = w.grad; g[0] = 7; g[1] = 8",
        "for g in [p.grad for p in [w]]: g /= 4",
        "old = w.grad; w.grad = None; (w * 5).sum().backward(); old += w.grad",
    ],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_write_to_a_gradient_takes_effect(statements, compiled, device):
    def step(w):
        w.grad = None
        (w * w).sum().backward()
        exec(statements, {"w": w})

    ours, theirs = plait.parameter([1.0, 2.0]), torch.tensor([1.0, 2.0], requires_grad=True)
    (plait.compile(step) if compiled else step)(ours)
    step(theirs)
    assert ours.grad.tolist() == theirs.grad.tolist()


@pytest.mark.parametrize(
    "statement",
    ["for v in net.state_dict().values(): v *= 0.9", "s = net.state_dict(); s['bias'][0] = 1"],
)
def test_a_state_dict_is_a_snapshot_that_cannot_be_written(statement):
    net = nn.Linear(2, 2)
    state, bias = net.state_dict(), net.bias.tolist()
    with pytest.raises(plait.Error, match='"bias" belongs to a state_dict'):
        exec(statement, {"net": net})
    net.bias += 1
    assert state["bias"].tolist() == bias
    state["bias"] = state["bias"] * 0
    net.load_state_dict(state)
    assert net.bias.tolist() == [0, 0]


def test_a_compiled_function_updates_its_arguments_as_it_does_uncompiled(device):
    def function(x, y, z):
        x += y
        y[0] = 0
        z = z + 1
        return x * z

    ours, theirs = [[make([1.0, 2.0]) for _ in range(3)] for make in (plait.tensor, torch.tensor)]
    compiled = plait.compile(function)
    for _ in range(3):
        assert compiled(*ours).tolist() == function(*theirs).tolist()
        assert [x.tolist() for x in ours] == [x.tolist() for x in theirs]


def test_an_optimisers_state_dict_cannot_be_written():
    state = plait.optim.SGD([plait.parameter(1.0)], lr=1).state_dict()
    with pytest.raises(plait.Error, match='"lr" belongs to a state_dict'):
        state["lr"] *= 0.1


def test_a_chain_of_slice_writes_needs_one_buffer(device):
    def fill(rows):
        y = plait.zeros(rows.shape)
        for i in range(len(rows)):
            y[i] = rows[i] + y[i - 1]
        return y

    rows = np.arange(300 * 50, dtype=np.float32).reshape(300, 50) % 7
    compiled = plait.compile(fill)
    np.testing.assert_array_equal(compiled(rows).numpy(), np.cumsum(rows, 0))
    plan = compiled.explain(rows)
    assert plan.arena_bytes + plan.weight_bytes <= 2 * rows.nbytes


def test_a_slice_of_a_variable_is_written_in_place(device):
    table = plait.variable(np.zeros((40, 3), np.float32))

    def write(row):
        table[7] = row

    compiled = plait.compile(write)
    before = table + 0
    view = table[7]
    compiled(plait.ones(3))
    assert [x.name for x in compiled.explain(plait.ones(3)).launches] == ["slice_scatter"]
    assert (table.numpy().sum(1) == 3 * (np.arange(40) == 7)).all()
    assert not before.numpy().any()
    assert not view.numpy().any()


def test_random_slice_writes_keep_every_older_value(seed, device):
    def program(x, state, copy):
        rng = random.Random(seed)

        def span(size):
            start, step = rng.randrange(8 - 2 * size), rng.choice([1, 2])
            return slice(start, start + step * size, step)

        values, kept = [x * 1, state * 1], []
        for _ in range(12):
            target = copy(rng.choice([values[-1], values[-1], rng.choice(values)]))
            source = rng.choice([target, state, *values])
            rows, columns = rng.randint(1, 3), rng.randint(1, 3)
            part = copy((source.T if rng.random() < 0.3 else source)[span(rows), span(columns)])
            written = state if rng.random() < 0.2 else target
            written[span(rows), span(columns)] = part + 1 if rng.random() < 0.5 else part
            values.append(target)
            if rng.random() < 0.2:
                kept.append(copy(rng.choice([state, *values])[span(2)]))
        return [values[-1], *kept]

    x, first = np.random.default_rng(seed).integers(0, 99, (2, 8, 8)).astype(np.float32)
    state = plait.variable(first)
    compiled = plait.compile(lambda x: program(x, state, lambda y: y.detach()))
    for _ in range(2):
        for actual, expected in zip(compiled(x), program(x, first, np.copy), strict=True):
            np.testing.assert_array_equal(actual.numpy(), expected)
        np.testing.assert_array_equal(state.numpy(), first)


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_indices_of_a_variable_are_written_in_place(dtype, device):
    table = plait.variable(np.zeros((2, 4000, 3), dtype))

    def write(places, rows):
        table[:, places] = rows

    compiled = plait.compile(write)
    places, rows = np.array([7, -1, 7]), np.arange(18).reshape(2, 3, 3).astype(dtype)
    view = table[0]
    compiled(places, rows)
    expected = np.zeros(table.shape, dtype)
    expected[:, places] = rows
    np.testing.assert_array_equal(table.numpy(), expected)
    assert not view.numpy().any()
    plan = compiled.explain(places, rows)
    assert [x.name for x in plan.launches if tuple(x.shape) == table.shape] == ["put"]
    assert plan.arena_bytes < 4000

    with pytest.raises(plait.Error, match="index -4001 is out of range for size 4000"):
        compiled(np.array([-4001] * 3), rows)
        table.numpy()
    np.testing.assert_array_equal(table.numpy(), expected)


def test_random_index_writes_keep_every_older_value(seed, device):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 99, (5, 6, 7)).astype(np.float32)
    axis, count = int(rng.integers(3)), int(rng.choice([1, 2, 16, 17, 40]))
    points = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    picks = [n if i == axis or rng.random() < 0.4 else 1 for i, n in enumerate(points)]
    indices = rng.integers(-x.shape[axis], x.shape[axis], (3, *picks))
    updates = rng.integers(100, 199, (3, *points)).astype(np.float32)

    def program(x, indices, updates, put):
        first = put(x, indices[0], updates[0], axis)
        second = put(first, indices[1], updates[1], axis)
        return [put(second, indices[2], updates[2], axis), first * 1 if seed % 2 else x * 1]

    def in_numpy(x, indices, updates, axis):
        x = x.copy()
        for i in range(count):
            np.put_along_axis(x, indices.take([i], axis), updates.take([i], axis), axis)
        return x

    results = plait.compile(lambda *xs: program(*xs, plait.put_along_axis))(x, indices, updates)
    for actual, expected in zip(results, program(x, indices, updates, in_numpy), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected)
