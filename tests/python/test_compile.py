"""plait.compile: signatures, state, arguments that nest, and what is fused."""

import collections
import dataclasses
import gc
import weakref

import numpy as np
import pytest

import plait
from op_table import Row, index, mask, positive, real
from plait import nn


def counting(function):
    """`function` compiled, and a list that gets an entry each time it is traced."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return plait.compile(traced), traces


def test_a_function_is_traced_once_for_each_signature(device):
    scale, traces = counting(lambda x, factor=2: x * factor)
    calls = [
        (plait.ones(2), {}, 1),
        (plait.zeros(2), {}, 1),
        (np.float32([3, 4]), {}, 1),
        (plait.ones(3), {}, 2),
        (plait.ones(2, "int32"), {}, 3),
        (plait.ones(2, "int32"), {"factor": 1}, 4),
        (plait.ones(2, "int32"), {"factor": 1.0}, 5),
        (plait.ones(2), {}, 5),
    ]
    for x, options, count in calls:
        expected = plait.tensor(x) * options.get("factor", 2)
        np.testing.assert_array_equal(scale(x, **options), expected.numpy(), strict=True)
        assert len(traces) == count


def test_more_signatures_than_the_cache_holds(device):
    total = plait.compile(lambda x: x.sum())
    for size in [*range(300), *range(3)]:
        assert total(plait.ones(size)).item() == size


def test_results_survive_the_next_call(device):
    function = plait.compile(lambda x: (plait.exp(x).sum() + x, x * 2))
    results = [function(plait.full(3, float(n))) for n in range(4)]
    assert [double.tolist() for _, double in results] == [[2.0 * n] * 3 for n in range(4)]


def test_one_tensor_may_be_several_arguments_and_results(device):
    function = plait.compile(lambda a, b: (a - b, a, a, b[0], plait.ones(1)))
    x, y = plait.tensor([1.0, 2.0]), plait.tensor([5.0, 7.0])
    assert [r.tolist() for r in function(x, x)] == [[0, 0], [1, 2], [1, 2], 1, [1]]
    assert [r.tolist() for r in function(x, y)] == [[-4, -5], [1, 2], [1, 2], 5, [1]]


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Batch:
    values: object
    label: str


def test_arguments_and_results_may_nest():
    @plait.compile
    def function(batch, *, extras):
        total = batch.values + extras["pair"].first + extras["list"][0]
        return {"batch": Batch(total, batch.label * 2), "pair": Pair(None, [total * 2, 7])}

    for n in [1.0, 2.0]:
        x = plait.tensor(n)
        result = function(Batch(x, "a"), extras={"pair": Pair(x, None), "list": [x]})
        assert (result["batch"].values.item(), result["batch"].label) == (3 * n, "aa")
        assert (result["pair"].second[0].item(), result["pair"].second[1]) == (6 * n, 7)


def test_the_form_of_the_result_may_depend_on_the_signature():
    rows = plait.compile(lambda x: x if x.ndim == 1 else list(x))
    for _ in range(2):
        assert isinstance(rows(plait.ones(2)), plait.Tensor)
        assert [row.shape for row in rows(plait.ones((3, 2)))] == [(2,)] * 3


def test_a_method_and_a_function_inside_another(device):
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @plait.compile
        def scale(self, x):
            return x * self.factor

    double, triple = Scaler(2), Scaler(3)
    both = plait.compile(lambda x: triple.scale(double.scale(x) + 1))
    assert [both(plait.tensor(n)).item() for n in (1.0, 2.0)] == [9, 15]
    assert double.scale(plait.tensor(1.0)).item() == 2


def test_variables_are_read_and_assigned_by_each_call(device):
    a, b = plait.variable([1, 10]), plait.variable([1, 20])

    def fibonacci():
        before = a[...]
        a.assign(b)
        b.assign(before + b)
        return before

    step, traces = counting(fibonacci)
    assert [step().tolist() for _ in range(4)] == [[1, 10], [1, 20], [2, 30], [3, 50]]
    a.assign([0, 0])
    assert (step().tolist(), b.tolist(), len(traces)) == ([0, 0], [8, 130], 1)


@pytest.mark.parametrize(
    "update",
    ["v.T", "v[::-1]", "v + v.T", "v @ v / 64", "v - v.sum(0)", "v[0] + v", "v[:, ::-1] - v[3, 4]"],
)
def test_an_update_reads_the_old_value_throughout(update, device):
    array = np.random.default_rng(0).integers(-2, 3, (256, 256)).astype("float32")
    v = plait.variable(array)
    step = plait.compile(lambda: v.assign(eval(update, {"v": v})))
    for _ in range(2):
        step()
        array = eval(update, {"v": array})
    np.testing.assert_allclose(v, array, atol=1e-4)


def test_a_view_of_a_variable_may_be_an_argument_while_it_is_assigned(device):
    v = plait.variable([1.0, 2.0])

    @plait.compile
    def step(old):
        v.assign(v * 10)
        return old[::-1] + v

    assert (step(v[...]).tolist(), v.tolist()) == ([12, 21], [10, 20])
    assert (step(v).tolist(), v.tolist()) == ([300, 300], [100, 200])


def test_state_that_is_made_in_the_trace_lasts(device):
    state = {}

    @plait.compile
    def accumulate(x):
        if not state:
            state["total"] = plait.variable(plait.zeros(x.shape))
        state["total"] += x
        return state["total"]

    results = [accumulate(plait.ones(2)) for _ in range(3)]
    assert [total.tolist() for total in results] == [[1, 1], [2, 2], [3, 3]]


def test_gradients_accumulate_over_calls_and_follow_freezing(device):
    a, b = plait.parameter(2.0), plait.parameter(3.0)
    backward = plait.compile(lambda x: (a * b * x).backward())
    for _ in range(3):
        backward(plait.tensor(1.0))
    assert (a.grad.item(), b.grad.item()) == (9, 6)
    a.grad, b.requires_grad = None, False
    backward(plait.tensor(1.0))
    assert (a.grad.item(), b.grad.item()) == (3, 6)


def test_a_size_may_be_a_number_or_a_tensor(device):
    def head(x, count):
        return x[:count] + plait.arange(count)

    x, function = plait.arange(5), plait.compile(head)
    model = plait.trace(head, (x, plait.tensor(1)))
    for count in [2, 3, 2, 0]:
        assert function(x, count).tolist() == model(x, count).tolist() == [0, 2, 4][:count]
        assert function(x, plait.tensor(count)).tolist() == [0, 2, 4][:count]


@pytest.mark.parametrize(
    "read", [bool, float, np.asarray, lambda x: x.item(), lambda x: x.tolist()]
)
def test_reading_a_traced_tensor_says_what_to_do(read):
    with pytest.raises(plait.Error, match="Return it and read it after the call"):
        plait.compile(read)(plait.ones(()))


def test_a_failed_trace_changes_nothing():
    v, leaked = plait.variable(1.0), []

    @plait.compile
    def step(x):
        v.assign(x)
        leaked.append(x + 1)
        if len(leaked) == 1:
            raise KeyError("the first time")

    with pytest.raises(KeyError, match="the first time"):
        step(plait.tensor(5.0))
    assert v.item() == 1
    with pytest.raises(plait.Error, match="another trace"):
        plait.compile(lambda x: x + leaked[0])(plait.tensor(5.0))
    step(plait.tensor(5.0))
    assert v.item() == 5


def test_an_argument_that_cannot_be_part_of_a_signature():
    with pytest.raises(plait.Error, match="hashable"):
        plait.compile(len)({1, 2})


def test_a_cycle_through_a_compiled_function_is_collected():
    layer = nn.Linear(2, 2)
    layer.fast = plait.compile(layer.forward)
    layer.fast(plait.ones(2))
    alive = weakref.ref(layer)
    del layer
    gc.collect()
    assert alive() is None


MATRIX = real(32, 64)
IMAGES = real(1, 16, 8, 8)


@pytest.mark.parametrize(
    ("row", "launches"),
    [
        (Row("tanh(a * b + 1) - exp(-a)", MATRIX, real(64)), 1),
        (Row("where(b, a.mT[::2], 0) * 2", MATRIX, mask(32)), 1),
        (Row("exp(a) + exp(a), tanh(a) * 0 < 2 * 3", MATRIX), 2),
        (Row("unused = a @ a.mT; -a", MATRIX), 1),
        (Row("a * sum(ones((4, 4)) @ ones((4, 4))) / shape_of(a)[0]", MATRIX), 1),
        (Row("sqrt(sum(square(a - b), -1, keepdims=True))", MATRIX, MATRIX), 1),
        (Row("log_softmax(a * 2 + b, 0)", MATRIX, real(64)), 1),
        # The CPU has kernels of its own for these four, which take no prologue.
        (Row("log_softmax(a * 2 + b)", MATRIX, real(64)), 2),
        (Row("rms_norm(a + b, c)", MATRIX, MATRIX, real(64)), 2),
        (Row("softmax(a * 2 + b)", MATRIX, real(64)), 2),
        (Row("layer_norm(a + b, c, c)", MATRIX, MATRIX, real(64)), 2),
        (Row("take(a, b) * 2 + 1", MATRIX, index(32, 5)), 1),
        (Row("relu(linear(a, b, c))", MATRIX, real(16, 64), real(16)), 1),
        (
            Row(
                "relu(batch_norm(conv2d(a, b), c, d, c, c) + a)",
                IMAGES,
                real(16, 16, 1, 1),
                real(16),
                positive(16),
            ),
            # The images go to the kernels' layout, and the result comes back from it.
            3,
        ),
    ],
    ids=repr,
)
def test_launch_counts(row, launches, device):
    first, *weights = row.draw("float32").for_plait()
    weights = [plait.variable(x) for x in weights]
    model = plait.trace(lambda x: row.function(plait)(x, *weights), first)
    names = [launch.name for launch in model.explain(first).launches]
    assert len(names) <= launches, names
    row.check_values("model")


def test_the_arena_is_reused_along_a_chain(device):
    def chain(x, weight):
        for _ in range(20):
            x = x @ weight
        return x

    # CUDA does not reuse small results at once.
    rows = 1 << 16
    plan = plait.compile(chain).explain(plait.ones((rows, 64)), plait.ones((64, 64)))
    assert len(plan.launches) >= 20
    assert 0 < plan.arena_bytes <= 4 * rows * 64 * 4


def test_a_long_graph_compiles(device):
    def chain(x):
        for _ in range(20_000):
            x = x + 1
        return x

    assert plait.compile(chain)(plait.zeros(3)).tolist() == [20_000] * 3


def test_profile_makes_real_calls(device):
    count = plait.variable(0.0)
    step = plait.compile(lambda x: count.assign(count + x))
    info = step.profile(plait.tensor(1.0), runs=3)
    assert [launch.name for launch in info.launches] == ["add"]
    assert count.item() == 4
