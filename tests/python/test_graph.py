"""Graphs and sessions. NumPy, PyTorch and plait's eager mode say what they must give."""

import collections
import gc
import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import plait
from plait import nn, optim


@pytest.fixture
def session(device):
    with plait.Session(plait.Graph()) as session:
        yield session


def initialize(session):
    session.run(plait.global_variables_initializer())


def scalar(dtype="float32", name=None):
    return plait.placeholder(dtype, [], name)


def test_fetches_keep_their_nesting(session):
    x = plait.placeholder("float32", [None], name="x")
    Pair = collections.namedtuple("Pair", "low high")
    fetches = {"pair": Pair(x.min(), x.max()), "rest": [("x:0",), plait.group(x + 1)], 3: []}
    found = session.run(fetches, {"x": [3, 1, 2]})
    assert found["pair"] == Pair(1, 3)
    assert isinstance(found["pair"].low, np.float32)
    assert_array_equal(found["rest"][0][0], [3, 1, 2])
    assert (type(found["rest"][0]), found["rest"][1], found[3]) == (tuple, None, [])


def test_a_run_needs_only_what_its_fetches_do(session):
    x, y = scalar(name="x"), scalar(name="y")
    middle = x * y
    counter = plait.Variable(0)
    counter.assign_add(1)
    assert session.run(x + 1, {x: 1}) == 2
    assert session.run(middle + 1, {middle: 5}) == 6


def test_results_and_feeds_share_no_memory_with_the_session(session):
    x = plait.placeholder("float32", [2])
    w = plait.Variable([0.0, 0.0])
    given = np.ones(2, "float32")
    session.run(w.assign(x), {x: given})
    given[:] = 5
    session.run(w)[:] = 7
    assert_array_equal(session.run(w), [1, 1])


def test_feeds_are_cast_without_loss(session):
    wide, count = plait.placeholder("float64"), scalar("int32", "count")
    assert session.run([wide, count], {wide: 0.1, count: 2.0}) == [0.1, 2]
    assert session.run(wide, {wide: [0.1]})[0] == 0.1
    with pytest.raises(plait.Error, match='"count" must be fed int32'):
        session.run(count, {count: 2.5})


def test_a_default_serves_unless_it_is_fed(session):
    rate = plait.placeholder_with_default(0.5, [])
    assert (session.run(rate * 2), session.run(rate * 2, {rate: 3})) == (1, 6)


def test_errors_name_the_node(session):
    x = plait.placeholder("float32", [None, 3], name="pixels")
    any_shape = plait.placeholder("float32", name="any")
    w = plait.Variable(np.ones((3, 2), "float32"), name="weights")
    with plait.name_scope("layer"):
        y = any_shape @ w
    for fetch, feeds, message in [
        (x + 1, {}, r'"pixels" must be fed a value of float32 \[\?, 3\]'),
        (x + 1, {x: np.ones((2, 4))}, r'"pixels" must be fed the shape \[\?, 3\].*\[2, 4\]'),
        (x @ w, {x: np.ones((2, 3))}, '"weights" has no value yet'),
        (w.assign_add(1), {}, '"weights" has no value yet'),
        ("pixel", {}, 'no node "pixel"; the closest name is "pixels"'),
    ]:
        with pytest.raises(plait.Error, match=message):
            session.run(fetch, feeds)
    initialize(session)
    with pytest.raises(plait.Error, match=r'(?s)\[2, 4\] by \[3, 2\].*"layer/matmul"'):
        session.run(y, {any_shape: np.ones((2, 4))})
    with pytest.raises(plait.Error, match=r'"weights" has the shape \[3, 2\].*\[5\]'):
        session.run(w.assign(any_shape), {any_shape: np.ones(5)})
    with pytest.raises(plait.Error, match='"pixels" is a node of a graph'):
        x.item()


def test_static_shapes(session):
    x = plait.placeholder("float32", [None, 4, 6])
    sizes = plait.shape_of(x)
    assert (x.mT @ x).shape == (None, 6, 6)
    assert plait.reshape(x, [sizes[0], 24]).shape == (None, 24)
    assert plait.zeros([sizes[2], sizes[1] * 2]).shape == (6, 8)
    assert plait.tile(plait.constant([1, 2]), plait.constant([3])).shape == (6,)
    assert (plait.placeholder("float32") + x).shape is None
    with pytest.raises(plait.Error, match="6 and 4 must be equal"):
        x @ x


def test_sizes_are_followed_through_concats_that_share_their_parts(session):
    x = plait.placeholder("float32", [None])
    sizes = plait.shape_of(x)
    for _ in range(8):
        sizes = plait.concat([sizes] * 64)[:1]
    assert session.run(sizes, {x: np.zeros(3)}) == [3]


def test_names_scopes_and_collections(session):
    for expected in ("block", "block_1"):
        with plait.name_scope("block"):
            x = plait.placeholder("float32", name="x")
            total = x + x + x
            plait.add_to_collection("totals", total)
        assert (x.name, total.name) == (f"{expected}/x", f"{expected}/add_1")
    assert session.graph.get_tensor_by_name("block_1/x:0") is x
    assert plait.get_collection("totals", "block_1")[0] is total
    assert len(plait.get_collection("totals")) == 2


def test_variable_scopes_share_only_when_asked_to(session):
    def weights(reuse, shape=(2, 3)):
        with plait.variable_scope("outer", reuse=reuse), plait.variable_scope("inner"):
            return plait.get_variable("w", shape)

    with pytest.raises(plait.Error, match='no "outer/inner/w" to reuse'):
        weights(True)
    w = weights(plait.AUTO_REUSE)
    assert w.name == "outer/inner/w"
    assert weights(True) is w
    assert weights(plait.AUTO_REUSE) is w
    with pytest.raises(plait.Error, match="exists already"):
        weights(False)
    with pytest.raises(plait.Error, match=r"\[2, 3\], but is asked for as float32 \[3\]"):
        weights(True, [3])
    frozen = plait.get_variable("frozen", initializer=[1.0, 2.0], trainable=False)
    assert [x.name for x in plait.global_variables()] == [w.name, frozen.name]
    assert [x.name for x in plait.trainable_variables()] == [w.name]
    initialize(session)
    assert 0 < np.abs(session.run(w)).max() <= np.sqrt(6 / 5)


def test_graphs_and_sessions_are_apart(session):
    w = plait.Variable(1.0, name="w")
    with plait.Graph().as_default() as other:
        x = plait.constant(2.0, name="w")
    assert (w.graph, x.graph, x.name) == (session.graph, other, "w")
    with pytest.raises(plait.Error, match="another graph"):
        w + x
    with pytest.raises(plait.Error, match="not a node of the session's graph"):
        session.run(x)
    second = plait.Session()
    for each in session, second:
        initialize(each)
    session.run(w.assign(5))
    assert (session.run(w), second.run(w)) == (5, 1)
    second.close()
    with pytest.raises(plait.Error, match="closed"):
        second.run(w)


def test_nodes_outlive_their_graph():
    with plait.Graph().as_default():
        y = plait.constant(2.0) * 3
    gc.collect()
    assert plait.Session(y.graph).run(y + 1) == 7


def test_a_long_chain_is_run_and_freed(session):
    x = y = scalar("float64")
    for _ in range(20_000):
        y = plait.identity(y)
    assert session.run(plait.gradients(y * 2, x), {x: 1}) == [2]


def test_assignments_and_their_order(session):
    v = plait.Variable(1.0)
    twice = plait.Variable(v * 2)
    bump = v.assign_add(10)
    before = v * 1
    with plait.control_dependencies([bump]):
        after = v * 1
    initialize(session)
    assert session.run([bump, before, after, v, twice]) == [11, 1, 11, 11, 2]
    assert session.run([bump, v.assign_sub(1), v]) == [21, 20, 20]
    session.run([v.assign(twice), twice.assign(v)])
    assert session.run([v, twice]) == [2, 20]


def test_the_default_graph_is_replaced(device):
    first = plait.Variable(1.0)
    plait.reset_default_graph()
    assert plait.get_default_graph() != first.graph
    second, third = plait.Variable(2.0), plait.Variable(3.0)
    with plait.Session() as session:
        session.run(plait.variables_initializer([second]))
        assert session.run(second) == 2
        with pytest.raises(plait.Error, match=f'"{third.name}" has no value'):
            session.run(third)
    plait.reset_default_graph()


def test_in_place_operators_leave_a_node_alone(session):
    x = y = scalar()
    y += 1
    assert session.run([x, y], {x: 1}) == [1, 2]


def test_gradients(session):
    x, unused = plait.placeholder("float64"), scalar("float64")
    h = plait.sin(x)
    y = h * h + x * plait.stop_gradient(x)
    dx, dh, none = plait.gradients(y, [x, h, unused])
    (second,) = plait.gradients(dx, x)
    (weighed,) = plait.gradients([h, x], x, [2.0, x])
    at = np.array([0.3, 1.5])
    expected = [np.sin(2 * at) + at, 2 * np.sin(at), 2 * np.cos(2 * at), 2 * np.cos(at) + at]
    assert_allclose(session.run([dx, dh, second, weighed], {x: at}), expected)
    assert none is None
    assert plait.gradients(plait.argmax(x), x) == [None]


def test_a_gradient_sees_the_random_numbers_of_its_run(session):
    x = plait.placeholder("float32", [None])
    y = nn.functional.dropout(x, 0.5) * plait.random_normal(plait.shape_of(x))
    fetches, feeds = [y, *plait.gradients(y, x)], {x: np.ones(50)}
    first, second = session.run(fetches, feeds), session.run(fetches, feeds)
    assert_allclose(*first, rtol=1e-6)
    assert not np.array_equal(first[0], second[0])


def test_only_the_branch_that_is_taken_runs(session):
    x, calls = scalar(), plait.Variable([0, 0])

    def side(marks, function):
        with plait.control_dependencies([calls.assign_add(marks)]):
            return {"y": function(x), "marks": plait.identity(marks)}

    chosen = plait.cond(x > 0, lambda: side([1, 0], plait.log), lambda: side([0, 1], plait.square))
    (slope,) = plait.gradients(chosen["y"], x)
    initialize(session)
    assert session.run([chosen["y"], slope], {x: 1}) == [0, 1]
    assert session.run([chosen["y"], slope], {x: -3}) == [9, -6]
    assert session.run([chosen["y"], slope], {x: 0}) == [0, 0]
    assert_array_equal(session.run(calls), [1, 2])


def test_case_takes_the_first_that_holds(session):
    x = scalar()
    y = plait.case([(x < 0, lambda: -1), (x < 5, lambda: 1)], lambda: 2)
    assert [session.run(y, {x: value}) for value in (-1, 3, 9)] == [-1, 1, 2]
    with pytest.raises(plait.Error, match="float32 in one branch, and int64 in the other"):
        plait.cond(x > 0, lambda: x, lambda: 1)


def test_branches_nest_only_so_deep(session):
    x = scalar()
    with pytest.raises(plait.Error, match="nest more than 256 deep"):
        plait.case([(x < 0, lambda: x)] * 100_000, lambda: x)
    assert session.run(plait.case([(x < 0, lambda: -x)] * 20, lambda: x), {x: 2}) == 2


def test_a_long_chain_of_branches_is_freed():
    with plait.Session(plait.Graph()):
        y, flag = scalar(), scalar("bool")
        for _ in range(50_000):
            y = plait.cond(flag, lambda y=y: y, lambda y=y: y)
    del y, flag
    gc.collect()


@pytest.mark.parametrize("most", [None, 20])
def test_loops_nest_assign_and_differentiate(session, most):
    start, steps = scalar("int64"), plait.Variable(0)
    scale = plait.Variable(1.5)

    def collatz(n, product):
        with plait.control_dependencies([steps.assign_add(1)]):
            halved = plait.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
            _, squared = plait.while_loop(
                lambda i, p: i < 2, lambda i, p: (i + 1, p * scale), [0, product]
            )
        return halved, squared

    n, product = plait.while_loop(
        lambda n, _: n > 1, collatz, [start, 1.0], maximum_iterations=most
    )
    initialize(session)
    found = session.run([n, product, *plait.gradients(product, scale), steps], {start: 6})
    assert_allclose(found, [1, 1.5**16, 16 * 1.5**15, 8], rtol=1e-5)
    assert session.run([product, steps], {start: 1}) == [1, 8]


def test_a_loop_may_grow_only_what_is_allowed_to(session):
    def grow(**options):
        double = lambda x: plait.concat([x, x])  # noqa: E731
        return plait.while_loop(lambda x: x.sum() < 5, double, [plait.ones(1)], **options)

    with pytest.raises(plait.Error, match=r"keep the shape \[1\], but gets \[2\]"):
        grow()
    grown = grow(shape_invariants=[[None]])
    assert (grown.shape, session.run(grown).shape) == ((None,), (8,))
    assert session.run(grow(shape_invariants=[None], maximum_iterations=2)).shape == (4,)


def test_each_turn_of_a_loop_draws_anew(session):
    def draw(i, seen):
        return i + 1, plait.concat([seen, plait.random_uniform([2])])

    _, seen = plait.while_loop(lambda i, _: i < 5, draw, [0, plait.zeros(0)], [[], [None]])
    assert len(set(session.run(seen))) == 10


def test_print_writes_once_for_each_run_and_turn(session, capfd):
    x = plait.placeholder("float32")
    y = plait.print(x * 2, [x, plait.shape_of(x)], "x is")
    counted = plait.while_loop(lambda i: i < 2, lambda i: plait.print(i, [i], "turn") + 1, [0])
    session.run([y, plait.gradients(y, x), counted], {x: [1, 2]})
    session.run(x * 2, {x: 1})
    assert capfd.readouterr().err == "x is [1, 2] [2]\nturn 0\nturn 1\n"


def test_a_run_that_fails_a_check_assigns_nothing(session):
    x, total = plait.placeholder("float32", name="x"), plait.Variable(0.0)
    with plait.control_dependencies([plait.assert_that(x >= 0, [x], "negative:")]):
        add = total.assign_add(plait.check_numerics(plait.log(x), "too small").sum())
    initialize(session)
    with pytest.raises(plait.Error, match=r'(?s)negative: \[1, -2\].*node "assert"'):
        session.run(add, {x: [1, -2]})
    with pytest.raises(plait.Error, match='too small: "log" has a NaN or an infinity'):
        session.run(add, {x: 0})
    assert session.run(add, {x: np.e}) == pytest.approx(1)


@pytest.mark.parametrize("shape", [None, [None, 2], [5, 2]])
def test_partition_and_stitch(session, shape):
    x = plait.placeholder("float32", shape)
    groups = plait.placeholder("int32", shape and shape[:1])
    parts = plait.dynamic_partition(x, groups, 3)
    places = plait.dynamic_partition(plait.arange(plait.shape_of(x)[0]), groups, 3)
    y = plait.dynamic_stitch(places, [part * (i + 1) for i, part in enumerate(parts)])
    values, numbers = np.arange(10).reshape(5, 2), np.array([2, 0, 0, 2, 0])
    found = session.run([parts, y, plait.gradients(y, x)[0]], {x: values, groups: numbers})
    for i, part in enumerate(found[0]):
        assert_array_equal(part, values[numbers == i])
    assert_array_equal(found[1], values * (numbers[:, None] + 1))
    assert_array_equal(found[2], np.ones((5, 2)) * (numbers[:, None] + 1))


def test_in_a_stitch_the_last_wins(device):
    assert plait.dynamic_stitch([[0, 3], 0], [[1, 2], 5]).tolist() == [5, 0, 0, 2]
    with pytest.raises(plait.Error, match="out of range"), plait.device_scope("cpu"):
        plait.dynamic_partition([1, 2], [0, -1], 2)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"amsgrad": True}),
        ("AdamW", {}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
        ("Adadelta", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
    ],
)
def test_minimize_steps_as_pytorch_does(session, name, settings):
    x = np.random.default_rng(0).standard_normal((6, 3)).astype("float32")
    theirs = [torch.ones(3, requires_grad=True), torch.tensor(0.5, requires_grad=True)]
    w, b = (plait.Variable(p.detach()) for p in theirs)
    step = plait.get_or_create_global_step()
    loss = plait.mean((plait.constant(x) @ w * b - 1) ** 2)
    train = getattr(optim, name)(lr=0.1 * 0.5**step, **settings).minimize(loss, step)
    initialize(session)
    oracle = getattr(torch.optim, name)(theirs, lr=0.1, **settings)
    for i in range(4):
        oracle.param_groups[0]["lr"] = 0.1 * 0.5**i
        oracle.zero_grad()
        expected = ((torch.tensor(x) @ theirs[0] * theirs[1] - 1) ** 2).mean()
        expected.backward()
        oracle.step()
        assert session.run([train, loss, step])[1:] == [pytest.approx(expected.item(), 1e-4), i + 1]
    for ours, p in zip(session.run([w, b]), theirs, strict=True):
        assert_allclose(ours, p.detach(), rtol=1e-4)


def test_the_two_halves_of_minimize_and_a_rate_that_changes(session):
    w, idle = plait.Variable(4.0), plait.Variable(1.0)
    optimizer = optim.SGD(lr=0.5)
    pairs = optimizer.compute_gradients(w * w)
    assert pairs[1][0] is None
    assert pairs[1][1] is idle
    train = optimizer.apply_gradients([(plait.clip(pairs[0][0], -2, 2), w), pairs[1]])
    assert len(plait.global_variables()) == 2
    initialize(session)
    assert session.run([train, w])[1] == 3
    optimizer.lr = 0.25
    assert session.run([train, w])[1] == 2.5
    with pytest.raises(plait.Error, match="no variable has a gradient"):
        optimizer.minimize(w * w, var_list=[idle])


def test_two_updates_of_one_variable_both_count(session):
    w = plait.Variable(0.0)
    steps = [optim.SGD(lr=1).minimize(w * slope) for slope in (1, 2)]
    initialize(session)
    assert session.run([steps, w])[1] == -3


def test_a_module_trains_in_a_graph_as_it_does_eagerly(session):
    def network():
        plait.seed(0)
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))

    ours, twin, batch = network(), network(), plait.randn((8, 3))
    x = plait.placeholder("float32", [None, 3])
    train = optim.SGD(lr=0.1, momentum=0.9).minimize(plait.mean(ours(x) ** 2))
    initialize(session)
    eager = optim.SGD(twin.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        session.run(train, {x: batch})
        eager.zero_grad()
        plait.mean(twin(batch) ** 2).backward()
        eager.step()
    for name, value in twin.state_dict().items():
        assert_allclose(ours.state_dict()[name], value, atol=1e-5, err_msg=name)


def test_what_was_computed_from_a_parameter_follows_it(session):
    w = plait.parameter([[1.0, 2.0]])
    y = plait.placeholder("float32", [2], name="x") @ (w * 2).T
    w.assign([[3.0, 4.0]])
    assert session.run(y, {"x": [1, 1]}) == [14]


def test_save_and_restore(session, tmp_path):
    w = plait.Variable([1.0, 2.0], name='w "é"')
    train = optim.Adam(lr=0.1).minimize((w * w).sum())
    initialize(session)
    session.run(train)
    session.save(tmp_path / "state.safetensors")
    resumed = plait.Session()
    resumed.restore(tmp_path / "state.safetensors")
    assert_array_equal(resumed.run([train, w])[1], session.run([train, w])[1])
    plait.Variable(0.0, name="later")
    with pytest.raises(plait.Error, match='has no "later"'):
        session.restore(tmp_path / "state.safetensors")
    assert_array_equal(resumed.run(w), session.run(w))


def test_a_frozen_graph_is_a_model(session, tmp_path):
    x = plait.placeholder("float32", [None, 2], name="x")
    w = plait.Variable([[1.0], [2.0]], name="w")
    y = plait.identity(plait.check_numerics(x @ w), "y")
    initialize(session)
    model = session.freeze(y)
    session.run(w.assign(0))
    assert [(s.name, s.shape) for s in model.inputs + model.outputs] == [
        ("x", (None, 2)),
        ("y", (None, 1)),
    ]
    assert list(dict(model.named_parameters())) == ["w"]
    model.save(tmp_path / "frozen.onnx")
    assert plait.load(tmp_path / "frozen.onnx")(plait.ones((1, 2))).item() == 3


def test_threads_share_a_session(session):
    count = plait.Variable(0)
    bump = count.assign_add(1)
    initialize(session)
    seen = []
    threads = [
        threading.Thread(target=lambda: seen.extend([session.run(bump) for _ in range(200)]))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == list(range(1, 801))


def test_a_step_of_the_regression_takes_few_launches(session):
    x, y, slope, offset = scalar(), scalar(), plait.Variable(0.0), plait.Variable(0.0)
    train = optim.SGD(lr=0.01).minimize((slope * x + offset - y) ** 2)
    initialize(session)
    assert len(session.profile(train, {x: 1, y: 2}).launches) <= 3
    assert session.run([slope, offset]) == [0, 0]


def test_placement(device, capfd):
    with plait.Graph().as_default():
        x = plait.placeholder("float32", [None, 2], name="x")
        with plait.device_scope("/cpu:0"):
            w = plait.Variable([[1.0], [2.0]], name="w")
            y = x @ w
        train = optim.SGD(lr=1).minimize(plait.sum(y * 2))
        session = plait.Session(log_device_placement=True)
        initialize(session)
    assert_array_equal(session.run([train, w], {x: [[1, 3]]})[1], [[-1], [-4]])
    lines = capfd.readouterr().err.splitlines()
    assert {"w: (variable): cpu", "matmul: (matmul): cpu"} <= set(lines)
    assert f"multiply: (multiply): {device}" in lines
    launches = session.profile(y * 2, {x: [[1, 3]]}).launches
    assert {launch.device.name for launch in launches} == {"cpu", device}


def test_tensorflows_name_for_a_gpu():
    gpus = [
        device for device in plait.devices() if device.is_gpu and "emulated" not in device.features
    ]
    if gpus:
        assert plait.Device("/device:GPU:0") == gpus[0]
    else:
        with pytest.raises(plait.Error, match="not available"):
            plait.Device("/device:GPU:0")
