"""Ops from beyond the standard: a model's own functions, and rules that users register. And
plait behind the onnx package's interface."""

import numpy as np
import onnx.backend.base
import pytest
from onnx import parser

import plait
from exports import check_saved
from onnx_graphs import assert_close, f32, floats, i64, model, node, run, run_oracle
from processes import run_python

X = floats(2, 3)
OPSETS = 'opset_import: ["": 18, "my": 2]'


def with_functions(graph, *functions):
    header = f'<domain: "my", {OPSETS}>'
    return parser.parse_model(
        f"<ir_version: 10, {OPSETS}> g {graph}" + "".join(header + f for f in functions)
    )


def load(proto):
    return plait.load(proto.SerializeToString())


class TestFunctions:
    def test_they_nest_and_pass_attributes_on(self, tmp_path, device):
        proto = with_functions(
            """(float[N, 3] x) => (float[N, 3] y, float[N, 3] z) <float[3] w = {1, -2, 3}> {
                t, unused = my.Block<slope = 0.5>(x, w)
                y, z = my.Block(t, w)
            }""",
            """Block<slope: float = 0.25>(a, weight) => (b, c) {
                t = Mul(a, weight)
                b = my.Bend<by = @slope>(t)
                c = my.Bend(t)
            }""",
            "Bend<by>(x) => (y) { y = LeakyRelu<alpha: float = @by>(x) }",
        )
        loaded = load(proto)
        for pair in zip(run(loaded, {"x": X}), run_oracle(proto, {"x": X}), strict=True):
            assert_close(*pair)
        assert [name for name, _ in loaded.named_parameters()] == ["w"]
        check_saved(loaded, tmp_path, {"x": X})

    def test_inputs_may_be_left_out_and_branches_see_the_names_of_the_call(self):
        proto = with_functions(
            """(float[2, 3] x, bool c) => (float[2, 3] y) <float low = {0}> {
                t = my.F(x, c)
                y = my.F(t, c, low)
            }""",
            """F(t, flag, least) => (x) { x = If(flag) <
                then_branch = yes () => (float[2, 3] y) { y = Clip(t, least) },
                else_branch = no () => (float[2, 3] y) { y = Exp(t) }> }""",
        )
        assert_close(load(proto)(X, True).numpy(), np.maximum(X, 0))
        assert_close(load(proto)(X, False).numpy(), np.exp(np.exp(X)))

    def test_overloads_are_told_apart(self):
        proto = with_functions(
            "(float[2, 3] x) => (float[2, 3] y) { t = my.F(x) y = my.F(t) }",
            "F(a) => (b) { b = Abs(a) }",
            "F(a) => (b) { b = Neg(a) }",
        )
        proto.functions[1].overload = proto.graph.node[1].overload = "other"
        assert_close(load(proto)(X).numpy(), -np.abs(X))

    @pytest.mark.parametrize(
        ("functions", "message"),
        [
            (["F0(a) => (b) { b = my.F0(a) }"], "call themselves"),
            (["F0() => (b) { b = Constant<value_int = 1>() }"], "more inputs or outputs"),
            (["F0(a) => (b) { b = Imagined(a) }"], 'Imagined, in node "y/b"'),
            (["F0(a) => (b) { b = Add(a, x) }"], "which nothing defines"),
        ],
    )
    def test_errors(self, functions, message):
        with pytest.raises(plait.Error, match=message):
            load(with_functions("(float[2] x) => (float[2] y) { y = my.F0(x) }", *functions))


@pytest.fixture
def register():
    ops = []

    def register(op, *arguments, **options):
        ops.append(op)
        plait.register_onnx_rule(op, *arguments, **options)

    yield register
    for op in ops:
        plait.register_onnx_rule(op, None)


ROLL = """(float[N, M] x) => (float[N, M] y, int64[N] top) <float[3] w = {1, -2, 3}> {
    y, top = my.Roll<by = [1], gain = 0.5, name = "a", table = float[1] {2}>(x, , w)
}"""


def roll(node):
    x, _, weight = node.inputs
    cut = x.shape[1] - node.attributes["by"][0]
    return plait.concat([x[:, cut:], x[:, :cut]], 1) * weight * node.attributes["gain"], x.argmax(1)


class TestRules:
    def test_a_rule_waits_for_shapes_and_its_result_trains(self, register, tmp_path, device):
        register("my.Roll", roll, dtypes=["float32", "int64"])
        loaded = load(with_functions(ROLL))
        for x in X, floats(5, 3):
            y, top = loaded(x)
            assert_close(y.numpy(), np.roll(x, 1, 1) * f32([0.5, -1, 1.5]))
            assert top.tolist() == x.argmax(1).tolist()
        y.sum().backward()
        assert_close(loaded.parameters()[0].grad.numpy(), np.roll(x, 1, 1).sum(0) / 2)
        check_saved(loaded, tmp_path, {"x": X}, shapes={"x": (None, 3)})

    def test_what_a_rule_sees(self, register, tmp_path):
        seen = []
        register(
            "my.Roll",
            lambda n: seen.append(n) or (n.inputs[0], n.inputs[0].argmax(1)),
            needs_shapes=False,
        )
        loaded = load(with_functions(ROLL))
        (n,) = seen
        assert (n.op, n.version, n.output_count) == ("my.Roll", 2, 2)
        assert n.inputs[0].shape == (None, None) and n.inputs[1] is None
        attributes = n.attributes
        assert attributes.pop("table").tolist() == [2]
        assert attributes == {"by": [1], "gain": 0.5, "name": "a"}
        check_saved(loaded, tmp_path, {"x": X}, {"x": floats(1, 7)})

    def test_it_takes_the_place_of_a_built_in_rule_until_it_is_removed(self, register):
        proto = model([node("Relu", "x")], {"x": X}, open_sizes=True)
        register("Relu", lambda n: -n.inputs[0])
        changed = load(proto)
        register("Relu", None)
        assert_close(changed(X).numpy(), -X)
        assert_close(load(proto)(X).numpy(), np.maximum(X, 0))

    @pytest.mark.parametrize(
        ("rule", "error", "message"),
        [
            (None, plait.Error, r"my\.Roll, in node(?s:.*)register_onnx_rule"),
            (roll, plait.Error, "output 1 is int64, not float32; register the rule with"),
            (
                lambda n: n.inputs[0],
                plait.Error,
                r'(?s)2 outputs, but its rule gave 1.*"y" \(Roll\)',
            ),
            (lambda n: n.attributes["missing"], KeyError, "missing"),
        ],
    )
    def test_errors(self, rule, error, message, register):
        register("my.Roll", rule)
        with pytest.raises(error, match=message):
            load(with_functions(ROLL))(X)

    def test_python_exits_quietly_with_a_rule_in_place(self):
        program = "import plait; x = plait.ones(1); plait.register_onnx_rule('a.B', lambda n: x)"
        assert run_python(program).stderr == ""


class TestBackend:
    def test_inputs_by_position_or_name_and_outputs_by_both(self, device):
        proto = model([node("Sub", "a,b")], {"a": X, "b": X})
        prepared = plait.onnx_backend.prepare(proto, device.upper())
        assert_close(prepared.run([X, 2 * X])[0], -X)
        assert_close(prepared.run({"b": X, "a": 2 * X})["y"], X)
        assert_close(plait.onnx_backend.run_model(proto, [X, X]).y, 0 * X)

    def test_one_node(self):
        values, places = plait.onnx_backend.run_node(node("TopK", "x,k", "v,i"), [X, i64([1])])
        assert_close(values, X.max(1, keepdims=True))
        assert_close(places, X.argmax(1)[:, None])
        (old,) = plait.onnx_backend.run_node(node("Softmax", "x"), [0 * X[None]], opset_version=11)
        assert_close(old, np.full((1, 2, 3), 1 / 6, np.float32))

    def test_devices(self):
        assert issubclass(plait.onnx_backend.Backend, onnx.backend.base.Backend)
        assert plait.onnx_backend.supports_device("CPU")
        assert not plait.onnx_backend.supports_device("CUDA:99")
