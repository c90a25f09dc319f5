"""What can be said of TensorFlow's files without it. tests/tensorflow has it as the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait
from damage import survives
from plait import nn, optim

GRAPH = """
# A comment
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "two" op: "Const"
       attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 2
                                            tensor_shape { dim { size: 3 } } } } } }
node { name: "y" op: "Mul" input: "x" input: "two:0" device: "/device:GPU:7" }
"""
ODD = """
node { name: "odd" op: "Shift" input: "y" attr { key: "by" value { f: 0.5 } } }
node { name: "z" op: "Neg" input: "odd" }
"""


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "g.pbtxt").write_bytes(text.encode())
        return tmp_path / "g.pbtxt"

    return write


@pytest.mark.parametrize(
    "text",
    [GRAPH, "\ufeff" + GRAPH.replace("\n", "\r\n"), GRAPH.replace('name: "y"', 'name: "y:0"')],
)
def test_text_as_people_save_it(text, file):
    assert plait.Session(plait.load_graph(file(text))).run("y:0", {"x": 4}).tolist() == [8, 8, 8]
    assert plait.load(file(text))(plait.ones(3)).tolist() == [2, 2, 2]


def test_an_unsupported_node_fails_only_where_it_is_needed(file):
    with pytest.warns(UserWarning, match='Shift.*"odd"'):
        session = plait.Session(plait.load_graph(file(GRAPH + ODD)))
    assert session.run("y", {"x": 1}).tolist() == [2, 2, 2]
    assert session.run("z", {"odd": 3}) == -3
    with pytest.raises(plait.Error, match=r'(?s)does not support Shift.*"odd"'):
        session.run("z", {"x": 1})
    with pytest.raises(plait.Error, match=r"(?s)Shift.*register_tensorflow_rule"):
        plait.load(file(GRAPH + ODD))
    with pytest.warns(UserWarning, match="Shift"):
        assert plait.load(file(GRAPH + ODD), outputs=["y"])(plait.ones(3)).tolist() == [2, 2, 2]


def test_a_rule_of_your_own(file):
    plait.register_tensorflow_rule("Shift", lambda node: node.inputs[0] + node.attributes["by"])
    try:
        graph = plait.load_graph(file(GRAPH + ODD))
    finally:
        plait.register_tensorflow_rule("Shift", None)
    x, z = map(graph.get_tensor_by_name, "xz")
    found = plait.Session(graph).run([z, *plait.gradients(z, x)], {x: [0, 1, 2]})
    assert_allclose(found, [[-0.5, -2.5, -4.5], [-2, -2, -2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GRAPH[:-5], "line 7"),
        (GRAPH + 'node { name: "x" op: "NoOp" }', 'two nodes are named "x"'),
        (GRAPH + 'node { name: "a" op: "Neg" input: "b" }', r'(?s)no node "b".*"a"'),
        (GRAPH + 'node { name: "a" op: "Neg" input: "y:1" }', '"y" has no output 1'),
        (GRAPH + 'node { name: "a" op: "Neg" input: "a" }', '"a" depends on a cycle'),
        ("", "empty"),
    ],
)
def test_errors_name_the_cause(text, message, file):
    with pytest.raises(plait.Error, match=message):
        plait.load_graph(file(text))


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_a_graph_that_trains_comes_back(suffix, device, tmp_path):
    with plait.Graph().as_default() as graph:
        x, w = plait.placeholder("float32", name="x"), plait.Variable([1.0, -2.0], name="w")
        turns = plait.while_loop(lambda i: i < x.sum(), lambda i: i + 1, [0.0])
        optim.Adam(lr=0.1 / turns).minimize(plait.mean((plait.tanh(w * x) - 0.5) ** 2))
        plait.global_variables_initializer()
    graph.save(tmp_path / f"g{suffix}")
    found = []
    for session in map(plait.Session, [graph, plait.load_graph(tmp_path / f"g{suffix}")]):
        session.run("init")
        for given in (0.5, [1, 2], [[1], [3]]):
            session.run("train", {"x": given})
        found.append(session.run("w"))
    assert_allclose(*found, rtol=1e-5)
    assert np.all(found[0] != [1, -2])


def network():
    layers = (
        nn.Conv2d(1, 2, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(8, 3),
    )
    return plait.trace(nn.Sequential(*layers), [plait.zeros((2, 1, 4, 4))], dynamic={"input": [0]})


def test_a_frozen_graph_has_parameters(device, tmp_path):
    source, x = network(), plait.randn((5, 1, 4, 4))
    source.save(tmp_path / "m.pb")
    model = plait.load(tmp_path / "m.pb")
    assert dict(model.named_parameters()).keys() == dict(source.named_parameters()).keys()
    for each in source, model:
        plait.sin(each(x)).sum().backward()
    for name, parameter in source.named_parameters():
        assert_allclose(dict(model.named_parameters())[name].grad, parameter.grad, atol=1e-5)


def test_what_cannot_be_written_is_named_and_leaves_the_file(tmp_path):
    (tmp_path / "g.pb").write_text("before")
    with plait.Graph().as_default() as graph:
        x = plait.placeholder("float32", name="x")
        plait.max_pool2d(x, 2)
    with pytest.raises(
        plait.Error, match=r'(?s)max_pool on unknown sizes, in node "max_pool.*`shapes`'
    ):
        graph.save(tmp_path / "g.pb")
    assert (tmp_path / "g.pb").read_text() == "before"
    graph.save(tmp_path / "g.pb", shapes={"x": [None, 1, 4, 4]})
    assert plait.load(tmp_path / "g.pb")(plait.ones((3, 1, 4, 4))).shape == (3, 1, 2, 2)


@pytest.mark.filterwarnings("ignore:.*cannot run")
def test_damage_gives_a_result_or_an_error(tmp_path):
    # With no padding, since a damaged one is a valid request for any amount of memory.
    layers = nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(2, 3)
    source = plait.trace(
        nn.Sequential(*layers), [plait.zeros((2, 1, 4, 4))], dynamic={"input": [0]}
    )
    source.save(tmp_path / "m.pb")
    whole, rng = (tmp_path / "m.pb").read_bytes(), np.random.default_rng(0)
    x, outcomes = plait.ones((2, 1, 4, 4)), set()
    for _ in range(1500):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(len(whole))] = rng.choice([0, 1, 2, 3, 9, 50, 127, 255])
        outcomes.add(survives(damaged.tobytes(), x))
        survives(whole[: rng.integers(len(whole))], x)
    assert outcomes == {False, True}
