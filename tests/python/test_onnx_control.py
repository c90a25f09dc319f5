"""Branches, loops, sequences, and shapes that depend on data: models that run in stages."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from onnx import parser

import plait
from exports import save
from onnx_graphs import assert_close, f32, floats, i64, run_oracle
from test_new_sizes import launches_compiled


def parsed(text, opset=18, **stored):
    proto = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in stored.items())
    return proto


def load(proto, **options):
    return plait.load(proto.SerializeToString(), **options)


def assert_same(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif expected is None:
        assert actual is None
    else:
        assert_close(np.asarray(actual), expected)


def check(proto, folder, *examples):
    """Compiled, on the plain path, in training mode, and saved: all as ONNX Runtime has it."""
    model = load(proto)
    saved = save(model, folder)
    for inputs in examples * 2:
        expected = run_oracle(proto, inputs)
        assert_same(run_oracle(saved, inputs), expected)
        for each in model.eval(), plait.load(saved), load(proto).train():
            assert_same(list(each.run(inputs).values()), expected)
        assert model.check(**inputs).first_mismatch is None


W = floats(4, 4) / 2

BRANCH = """(float[N, 4] x) => (float[?, ?] y, float z) <float zero = {0}> {
    h = MatMul(x, w)
    total = ReduceSum<keepdims = 0>(h)
    positive = Greater(total, zero)
    y, z = If(positive) <
        then_branch = yes () => (float[?, ?] a, float b) { a = MatMul(h, w)  b = Neg(total) },
        else_branch = no () => (float[?, ?] c, float d) {
            c = Concat<axis = 0>(h, x)  d = Abs(total) }>
}"""

RECURRENCE = """(float[2, 4] x, int64 trips) => (float[2, 4] y, float[?, 2, 4] all) {
    y, all = Loop(trips, , x) <body = step (int64 i, bool go, float[2, 4] h)
            => (bool on, float[2, 4] next, float[2, 4] out) {
        on = Identity(go)
        mixed = MatMul(h, w)
        sum = Add(mixed, x)
        next = Tanh(sum)
        count = Cast<to = 1>(i)
        out = Mul(next, count)
    }>
}"""

GROWTH = """(float[N] x, float limit) => (float[?] y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = step (int64 i, bool go, float[?] h) => (bool on, float[?] next) {
        next = Concat<axis = 0>(h, x)
        mass = ReduceL1<keepdims = 0>(next)
        on = Less(mass, limit)
    }>
}"""

NESTED = """(float[4] x, int64 trips) => (float[4] y) <float one = {1}> {
    y = Loop(trips, , x) <body = outer (int64 i, bool go, float[4] h) => (bool on, float[4] next) {
        on = Identity(go)
        next = Loop(i, , h) <body = inner (int64 j, bool too, float[4] g)
                => (bool still, float[4] r) {
            still = Identity(too)
            size = ReduceL2<keepdims = 0>(g)
            large = Greater(size, one)
            r = If(large) <
                then_branch = yes () => (float[4] a) { a = MatMul(g, w) },
                else_branch = no () => (float[4] b) { b = Add(g, x) }>
        }>
    }>
}"""


def test_data_picks_the_branch(tmp_path, device):
    check(
        parsed(BRANCH, w=W), tmp_path, *({"x": s * floats(n, 4)} for s in (1, -1) for n in (1, 3))
    )


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("trips", [1, 5, 513])
def test_a_loop_of_a_given_or_a_stored_count(trips, fixed, tmp_path, device):
    inputs = {"x": floats(2, 4), "trips": i64(trips)}
    stored = {"trips": inputs.pop("trips")} if fixed else {}
    text = RECURRENCE.replace(", int64 trips", "") if fixed else RECURRENCE
    check(parsed(text, w=W / 2, **stored), tmp_path, inputs)


def test_a_loop_that_never_runs_keeps_the_shape_of_its_results(device):
    y, stacked = load(parsed(RECURRENCE, w=W))(floats(2, 4), i64(0))
    assert_close(y.numpy(), floats(2, 4))
    assert stacked.shape == (0, 2, 4)


def test_a_short_stored_loop_is_one_plan():
    proto = parsed(RECURRENCE.replace(", int64 trips", ""), w=W, trips=i64(5))
    names = [launch.name for launch in load(proto, device="cpu").explain(floats(2, 4)).launches]
    assert sum(name.startswith("matmul") for name in names) == 5


@pytest.mark.parametrize("trips", [257, 20_001])
def test_a_long_loop_has_one_plan_for_32_iterations_and_one_for_the_rest(trips, tmp_path):
    onnx.save(parsed(RECURRENCE, w=W), path := tmp_path / "model.onnx")
    assert launches_compiled(path, [{"x": floats(2, 4), "trips": i64(trips)}], "matmul") == [33]


def test_a_loop_ends_on_data_and_its_shapes_change(tmp_path, device):
    check(parsed(GROWTH), tmp_path, *({"x": floats(3), "limit": f32(n)} for n in (0, 9, 40)))


def test_loops_and_branches_nest(tmp_path, device):
    check(parsed(NESTED, w=W), tmp_path, *({"x": floats(4), "trips": i64(n)} for n in (0, 2, 6)))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("trips", [3, 70, 300])
def test_gradients_pass_through_the_iterations_that_ran(trips, training, device):
    model = load(parsed(RECURRENCE, w=W / 2)).train(training)
    x = plait.tensor(floats(2, 4), requires_grad=True)
    model(x, i64(trips))[1].sum().backward()

    twin, w = (torch.tensor(each, requires_grad=True) for each in (floats(2, 4), W / 2))
    h, total = twin, 0
    for i in range(trips):
        h = torch.tanh(h @ w + twin)
        total += (h * i).sum()
    total.backward()
    assert_close(x.grad.numpy(), twin.grad.numpy())
    assert_close(model.parameters()[0].grad.numpy(), w.grad.numpy())


def test_a_small_input_that_picks_the_branch_keeps_its_gradient(device):
    model = load(parsed(BRANCH.replace("h = MatMul(x, w)", "h = Exp(x)"), w=W))
    x = plait.tensor(floats(1, 4), requires_grad=True)
    model(x)[0].sum().backward()
    assert_close(x.grad.numpy(), np.exp(floats(1, 4)) * W.sum(1))


def test_batch_norms_train_on_both_sides_of_a_cut(device):
    text = """(float[N, 4] x, bool[N] kept) => (float[?, 4] y) {
        h = BatchNormalization(x, gain, shift, mean, variance)
        rows = Compress<axis = 0>(h, kept)
        y = BatchNormalization(rows, gain, shift, later_mean, later_variance)
    }"""
    stored = dict.fromkeys(["gain", "variance", "later_variance"], np.ones(4, np.float32))
    stored |= dict.fromkeys(["shift", "mean", "later_mean"], np.zeros(4, np.float32))
    model = load(parsed(text, **stored)).train()
    x, kept = floats(20, 4), np.arange(20) % 3 > 0
    first, second = torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4)
    for _ in range(2):
        expected = second(first(torch.from_numpy(x))[kept])
        assert_close(model(x, kept).numpy(), expected.detach().numpy())
    assert_close(model.state_dict()["mean"].numpy(), first.running_mean.numpy())
    assert_close(model.state_dict()["later_variance"].numpy(), second.running_var.numpy())


def test_a_stored_loop_of_any_length_trains_under_compile(device):
    model = load(parsed(RECURRENCE.replace(", int64 trips", ""), w=W / 2, trips=i64(70))).train()

    def gradient(x):
        return plait.grad(model(x)[0].sum(), model.parameters())[0]

    x = plait.tensor(floats(2, 4))
    assert_close(plait.compile(gradient)(x).numpy(), gradient(x).numpy())


def test_every_stage_follows_the_weights(device):
    for text, inputs in (
        (BRANCH, {"x": floats(3, 4)}),
        (RECURRENCE, {"x": floats(2, 4), "trips": i64(3)}),
    ):
        model = load(parsed(text, w=W))
        model.run(inputs)
        model.load_state_dict({"w": W.T * 0.9})
        assert_same(list(model.run(inputs).values()), run_oracle(parsed(text, w=W.T * 0.9), inputs))


def test_a_size_that_is_computed_from_data(tmp_path, device):
    text = """(float[N, 4] x) => (float[?, 4] y) <int64 first = {0}, int64 step = {1}> {
        h = MatMul(x, w)
        largest = ReduceL1<keepdims = 0>(h)
        count = Cast<to = 7>(largest)
        places = Range(first, count, step)
        rows = Shape<end = 1>(x)
        wrapped = Mod(places, rows)
        picked = Gather(h, wrapped)
        y = MatMul(picked, w)
    }"""
    check(parsed(text, w=W), tmp_path, *({"x": scale * floats(3, 4)} for scale in (0, 1, 5)))


def test_a_traced_mask_decides_a_shape(tmp_path, device):
    model = plait.trace(lambda x: x[x.sum(1) > 0] @ plait.tensor(W), (plait.tensor(floats(9, 4)),))
    saved = save(model, tmp_path)
    for x in floats(9, 4), -floats(9, 4), -np.ones((9, 4), np.float32):
        assert_close(model(x).numpy(), x[x.sum(1) > 0] @ W)
        assert_same(run_oracle(saved, {"input": x}), [x[x.sum(1) > 0] @ W])


def test_threads_share_the_stages(device):
    model = load(parsed(NESTED, w=W))
    examples = [{"x": floats(4, seed=seed), "trips": i64(seed % 7)} for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: model(**inputs), examples))
    for result, inputs in zip(results, examples, strict=True):
        assert_close(result.numpy(), model.reference(**inputs).numpy())


def test_weights_that_are_constants_are_converted_once_for_all_shapes():
    """Their memory is shared, which a result that is a weight shows."""
    text = "(float[N] x) => (float[N] y, float[200] z) { y = Neg(x)  z = Cast<to = 1>(w) }"
    model = load(parsed(text, w=np.arange(200, dtype=np.uint8)), device="cpu")
    assert np.shares_memory(model(floats(1))[1].numpy(), model(floats(2))[1].numpy())


def test_a_damaged_file_runs_or_is_refused():
    whole = np.frombuffer(parsed(NESTED, w=W).SerializeToString(), np.uint8)
    refused = 0
    for place in range(whole.size):
        damaged = whole.copy()
        damaged[place] ^= 1 << place % 3
        try:
            plait.load(damaged.tobytes(), device="cpu")(floats(4), i64(3))
        except plait.Error:
            refused += 1
    assert 0 < refused < whole.size


def test_compile_follows_a_branch_that_depends_on_data():
    model = load(parsed(BRANCH, w=W))
    compiled = plait.compile(lambda x: model(x)[0] + 1)
    for x in (abs(floats(3, 4)), -abs(floats(3, 4))):
        np.testing.assert_allclose(compiled(x), model(x)[0] + 1, rtol=1e-6)


@pytest.mark.parametrize("length", [1, 5, 90, 270])
@pytest.mark.parametrize(
    "options",
    [
        "scan_input_directions = [1, 0], scan_output_directions = [1]",
        "scan_input_axes = [1, -1], scan_output_axes = [-1]",
        "scan_input_axes = [1, 1], scan_output_axes = [1], scan_input_directions = [0, 1]",
    ],
)
def test_scans(options, length, tmp_path, device):
    text = f"""(float[4] first, float[?, ?] a, float[?, ?] b) => (float[4] last, float[?, ?] all) {{
        last, all = Scan(first, a, b) <num_scan_inputs = 2, {options},
            body = step (float[4] h, float[4] u, float[4] v) => (float[4] next, float[4] out) {{
                mixed = MatMul(h, w)
                sum = Add(mixed, u)
                next = Tanh(sum)
                out = Mul(next, v)
            }}>
    }}"""
    shape = (4, length) if "axes" in options else (length, 4)
    inputs = {"first": floats(4), "a": floats(*shape), "b": floats(*shape, seed=1)}
    check(parsed(text, w=W / 2), tmp_path, inputs)


@pytest.mark.parametrize("direction", [0, 1])
def test_a_scan_of_opset_8_has_a_length_for_each_sample(direction, tmp_path, device):
    text = f"""(int64[2] lengths, float[2, 4] first, float[2, 3, 4] x)
            => (float[2, 4] last, float[2, 3, 4] all) {{
        last, all = Scan(lengths, first, x) <num_scan_inputs = 1, directions = [{direction}],
            body = step (float[4] h, float[4] u) => (float[4] next, float[4] out) {{
                mixed = Mul(h, w)
                next = Add(mixed, u)
                out = Neg(next)
            }}>
    }}"""
    inputs = {"lengths": i64([3, 2]), "first": floats(2, 4), "x": floats(2, 3, 4)}
    check(parsed(text, 8, w=W[0]), tmp_path, inputs)


SEQUENCE = """(seq(float[?]) items, float[N] x, int64 place)
        => (seq(float[?]) more, float[?] joined) {
    longer = SequenceInsert(items, x, place)
    more = SequenceMap(longer, x) <body = each (float[?] item, float[?] other) => (float[?] y) {
        top = ReduceMax(other)
        y = Mul(item, top)
    }>
    joined = ConcatFromSequence<axis = 0>(more)
}"""


def test_sequences_are_lists(tmp_path, device):
    examples = [([], 0), ([floats(2), floats(5)], -1), ([floats(1)] * 70, 3)]
    proto = parsed(SEQUENCE)
    check(proto, tmp_path, *({"items": s, "x": floats(3), "place": i64(i)} for s, i in examples))
    assert [spec.is_sequence for spec in load(proto).inputs] == [True, False, False]


@pytest.mark.parametrize(
    ("items", "place", "error", "message"),
    [
        ([floats(2)], 2, plait.Error, "position 2 is outside a sequence of 1"),
        ([i64([1])], 0, plait.Error, '"items" must be float32'),
        ([floats(2, 2)], 0, plait.Error, '"items" must have the shape'),
        (floats(2), 0, TypeError, "a list of tensors"),
    ],
)
def test_bad_sequences(items, place, error, message):
    with pytest.raises(error, match=message):
        load(parsed(SEQUENCE))(items, floats(3), i64(place))


def test_an_optional_may_be_none_or_left_out(tmp_path, device):
    proto = parsed("""(float[3] x, optional(float[3]) shift)
            => (float[3] y, optional(float[3]) echo) {
        given = OptionalHasElement(shift)
        y = If(given) <
            then_branch = yes () => (float[3] a) { s = OptionalGetElement(shift)  a = Add(x, s) },
            else_branch = no () => (float[3] b) { b = Identity(x) }>
        echo = Identity(shift)
    }""")
    x = floats(3)
    check(proto, tmp_path, {"x": x, "shift": x}, {"x": x, "shift": None})
    assert_same(list(load(proto)(x)), [x, None])


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        steps = []
        h = x[0]
        for i in range(x.size(0)):
            h = torch.tanh(self.layer(h) + x[i])
            if bool(h.sum() > 0):
                steps.append(h)
        return torch.stack(steps)


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_module(tmp_path, device):
    torch.manual_seed(0)
    module, path = Decoder(), tmp_path / "decoder.onnx"
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "dynamo": False}
    torch.onnx.export(torch.jit.script(module), (torch.ones(3, 4),), path, **options)
    check(onnx.load(path), tmp_path, *({"x": floats(n, 4)} for n in (9, 80)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Loop(trips, , x)", "Loop(trips, , x, x)", "takes 3 inputs, but gets 4"),
        ("next = Tanh(sum)", "next = Cast<to = 11>(sum)", "does not take and give"),
        ("Tanh", "Imagined", "Imagined"),
    ],
)
def test_a_malformed_loop(old, new, message):
    with pytest.raises(plait.Error, match=message):
        load(parsed(RECURRENCE.replace(old, new), w=W))
