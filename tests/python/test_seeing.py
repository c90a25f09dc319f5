"""Formulas, breakpoints, pictures, profiles and event files, each by a reader of its format."""

import json
import subprocess
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import plait
from plait import nn, optim

ODD_NAMES = ['say "hi"', "a<b>&amp;c", "café ß 日本", "back\\slash\\N", "{x|y}"]
YED = "{http://www.yworks.com/xml/graphml}"


@pytest.fixture
def session():
    with plait.Session(plait.Graph()) as session:
        yield session


@pytest.fixture
def layer(session):
    x = plait.placeholder("float32", [None, 2], name="x")
    with plait.name_scope("layer"):
        w = plait.Variable([[1.0], [2.0]], name="w")
        with plait.control_dependencies([plait.assert_that(x > 0)]):
            y = plait.tanh(x @ w + 0.5)
    session.run(plait.global_variables_initializer())
    return x, w, y


def with_odd_names():
    with plait.name_scope(ODD_NAMES[0]):
        return sum(plait.placeholder("float32", [], name) for name in ODD_NAMES)


def drawn_texts(path):
    svg = ElementTree.fromstring(subprocess.check_output(["dot", "-Tsvg", path]))
    return [text.text for text in svg.iter("{http://www.w3.org/2000/svg}text")]


def events_in(folder):
    return EventAccumulator(str(folder)).Reload()


@pytest.mark.parametrize(
    "formula",
    [
        "tanh(a @ b + c)",
        "a - (b - c) - a * (b + c)",
        "-(a + b) ** 2 / (b * c)",
        "(-a) ** (b ** c)",
        "where(a < b, stop_gradient(a), maximum(b, 0.5))",
        "sum(a, axes=1) + [1, 2]",
    ],
)
def test_a_formula_reads_as_it_was_written(session, formula):
    names = {name: plait.placeholder("float32", name=name) for name in "abc"}
    assert plait.to_math(eval(formula.replace("axes", "axis"), vars(plait) | names)) == formula


def test_a_formula_does_not_repeat_long_parts(session):
    y = plait.identity(plait.placeholder("float32", name="x") + 1, "start")
    for _ in range(50):
        y = plait.sin(y) * y
    lines = plait.to_math(y).splitlines()
    assert lines[0] == "multiply_1 = sin(sin(start) * start) * (sin(start) * start)"
    assert max(map(len, lines)) < 100


def test_a_breakpoint_sees_inputs_and_results(session, layer):
    x, w, _ = layer
    product = session.graph.get_tensor_by_name("layer/matmul")
    train = optim.SGD(lr=1).minimize(product.sum())
    seen = []
    session.set_breakpoint(product, lambda *call: seen.append((*call, session.run(w))))
    session.run(train, {x: [[3, 4]]})
    ((node, inputs, result, weights),) = seen
    assert node is product
    assert [each.tolist() for each in (*inputs, result)] == [[[3, 4]], [[1], [2]], [[11]]]
    assert weights.tolist() == [[1], [2]]
    session.set_breakpoint(product, None)
    session.run(train, {x: [[3, 4]]})
    assert len(seen) == 1


def test_a_breakpoint_in_a_loop_may_end_the_run(session):
    seen = []

    def watch(node, inputs, result):
        seen.append(result)
        if result == 3:
            raise KeyError("enough")

    def body(i):
        session.set_breakpoint(step := i + 1, watch)
        return step

    with pytest.raises(KeyError, match="enough"):
        session.run(plait.while_loop(lambda i: i < 10, body, [0]))
    assert seen == [1, 2, 3]


def test_graphml_has_labels_groups_and_values(session, layer, tmp_path):
    _, w, y = layer
    session.graph.save(tmp_path / "g.graphml", outputs=[y], values={w: session.run(w)})
    graph = networkx.read_graphml(tmp_path / "g.graphml")
    nodes = {data["name"]: data | {"id": id} for id, data in graph.nodes(data=True)}
    assert nodes["layer/w"]["label"] == "w\nfloat32[2, 1]\n= [1, 2]"
    assert nodes["layer/add"]["label"] == "add(0.5)\nfloat32[?, 1]"
    assert networkx.has_path(graph, nodes["x"]["id"], nodes["layer/tanh"]["id"])
    assert "layer/w/initializer" not in nodes
    (group,) = ElementTree.parse(tmp_path / "g.graphml").iterfind(".//*[@yfiles.foldertype]")
    labels = [label.text.split("\n")[0] for label in group.iter(f"{YED}NodeLabel")]
    assert labels[:2] == ["layer", "w"]
    assert "x" not in labels


def test_graphviz_draws_a_graph_with_a_loop(session, layer, tmp_path):
    plait.while_loop(lambda y: y.sum() < 9, plait.exp, [layer[2]])
    session.graph.save(tmp_path / "g.dot")
    assert {"x", "layer", "tanh", "while_body", "exp"} <= set(drawn_texts(tmp_path / "g.dot"))


@pytest.mark.parametrize("values", [False, True])
def test_pictures_of_a_model(tmp_path, values):
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3))
    network[3].bias.assign([1, 2, 3])
    model = plait.trace(network, [plait.zeros((1, 1, 4, 4))])
    for suffix in ".dot", ".graphml":
        model.save(tmp_path / f"m{suffix}", values=values)
    texts = drawn_texts(tmp_path / "m.dot")
    assert {"input", "output", "relu", "weight", "float32[1, 3]"} <= set(texts)
    assert ("= [1, 2, 3]" in texts) == values
    graph = networkx.read_graphml(tmp_path / "m.graphml")
    ids = {name: id for id, name in graph.nodes(data="name")}
    assert networkx.has_path(graph, ids["0/weight"], ids["output"])


def test_names_survive_every_export(session, tmp_path):
    total = with_odd_names()
    full = {f"{ODD_NAMES[0]}/{name}" for name in ODD_NAMES}
    for suffix in ".dot", ".graphml", ".pb", ".pbtxt":
        session.graph.save(tmp_path / f"g{suffix}")
    assert set(ODD_NAMES) <= set(drawn_texts(tmp_path / "g.dot"))
    assert full <= set(dict(networkx.read_graphml(tmp_path / "g.graphml").nodes("name")).values())
    for suffix in ".pb", ".pbtxt":
        again = plait.Session(plait.load_graph(tmp_path / f"g{suffix}"))
        assert again.run(total.name, dict.fromkeys(full, 2)) == 10
    with plait.SummaryWriter(tmp_path / "log", session.graph) as writer:
        writer.add_scalars(dict.fromkeys(ODD_NAMES, 1), 0)
    assert full <= {node.name for node in events_in(tmp_path / "log").Graph().node}
    assert set(events_in(tmp_path / "log").Tags()["scalars"]) == set(ODD_NAMES)
    session.profile(total, dict.fromkeys(full, 2)).save_trace(tmp_path / "trace.json")
    (event,) = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert event["args"]["node"].startswith(ODD_NAMES[0])


def test_a_profile_as_a_table_and_a_trace(session, layer, tmp_path):
    x, _, y = layer
    profile = session.profile(y, {x: np.ones((3, 2))})
    header, *rows, total = profile.table().splitlines()
    assert header.split() == ["time,", "us", "share", "launch", "shape", "device", "node"]
    times = [float(row.split()[0]) for row in rows]
    assert times == sorted(times, reverse=True)
    assert any("matmul" in row and "layer/" in row for row in rows)
    assert total.endswith(f"in {len(rows)} launches")
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(e["name"], e["ph"]) for e in events] == [(x.name, "X") for x in profile.launches]


def test_tensorboard_reads_a_sessions_events(session, layer, tmp_path):
    x, _, y = layer
    writer = plait.SummaryWriter(tmp_path / "new" / "run", session.graph)
    for step, value in enumerate([0, 1.5, np.float64(-2), plait.tensor([3])]):
        writer.add_scalar("loss", value, step)
    events = events_in(tmp_path / "new" / "run")
    assert [(e.step, e.value) for e in events.Scalars("loss")] == [
        (0, 0),
        (1, 1.5),
        (2, -2),
        (3, 3),
    ]
    nodes = {node.name: node for node in events.Graph().node}
    assert nodes["layer/matmul"].input == [x.name, "layer/w", "^layer/assert"]
    assert [dim.size for dim in nodes[y.name].attr["_output_shapes"].list.shape[0].dim] == [-1, 1]
    (tmp_path / "file").touch()
    with pytest.raises(plait.Error, match=r"cannot write .*file/events"):
        plait.SummaryWriter(tmp_path / "file")


def test_tensorboard_reads_the_events_of_fit(tmp_path):
    model = plait.trace(nn.Linear(2, 2), [plait.zeros((1, 2))], dynamic={"input": [0]})
    data = plait.randn((8, 2)), plait.randint(0, 2, [8])
    logger = plait.tensorboard_logger(tmp_path)
    history = plait.fit(model, optim.SGD(model.parameters()), data, epochs=3, callbacks=[logger])
    events = events_in(tmp_path)
    for name, values in history.items():
        assert [e.value for e in events.Scalars(name)] == pytest.approx(values)
    assert {"input", "weight", "output"} <= {node.name for node in events.Graph().node}
