"""Files that other projects published, which are not part of this one."""

import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from oracle import Twins, assert_same, session_of, v1

import plait

OTHERS = Path(os.environ.get("PLAIT_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
pytestmark = pytest.mark.skipif(
    not OTHERS.exists(), reason="PLAIT_TEST_DATA names no folder of others' files"
)
RNG = np.random.default_rng(0)
has_a_saver = pytest.mark.filterwarnings(r"ignore:.*\n.*RestoreV2.*\n.*SaveV2.*$")


def twins_of(name):
    return Twins(session_of(OTHERS / name), plait.load_graph(OTHERS / name))


def test_gradients():
    twins = twins_of("tensor_stream/gradients.pbtxt")
    twins.run([y.name for op in twins.theirs.graph.get_operations() for y in op.outputs])


def test_a_case():
    twins_of("tensor_stream/tf.case.pbtext").run(["case/cond/Merge:0", "case/cond/Merge:1"])


def test_nodes_that_are_named_as_outputs():
    """TensorFlow refuses such names, so it gets the formula."""
    session = plait.Session(plait.load_graph(OTHERS / "tensor_stream/matmul_graph.pbtxt"))
    a, b = tf.constant([[1, 2], [2.2, 3]]), tf.constant([[1.5, 2.2], [2.2, 3]])
    assert_same(session.run(["matmul:0", "tanh_2:0"]), [a @ b, tf.tanh(a @ b + 1)])


@has_a_saver
@pytest.mark.parametrize("suffix", [".pbtxt", ".pb"])
def test_the_regression_trains(suffix):
    path = OTHERS / f"tensor_stream/linear_regression{suffix}"
    if suffix == ".pb":
        with tf.Graph().as_default():
            v1.train.import_meta_graph(str(path))
            twins = Twins(v1.Session(), plait.load_graph(path))
    else:
        twins = twins_of(path)
    xs = np.linspace(2, 10, 17)
    line = {"Placeholder:0": xs, "Placeholder_1:0": xs / 4 + 0.8}
    twins.run("init")
    first = twins.run("truediv:0", line)
    for point in [*zip(*line.values(), strict=True)] * 20:
        twins.run("GradientDescent", dict(zip(line, point, strict=True)))
    assert twins.run(["truediv:0", "weight:0", "bias:0"], line, 1e-4)[0] < first / 2


def test_the_network_trains():
    twins = twins_of("tensor_stream/neural_network.pbtxt")
    variables = [x.name for x in twins.ours.graph.get_collection("variables")]
    # Each library draws its own initial values, so both are given those of plait.
    twins.ours.run("init")
    initializers = [twins.theirs.graph.get_operation_by_name(f"{x}/Assign") for x in variables]
    start = {
        op.inputs[1].name: x / 16
        for op, x in zip(initializers, twins.ours.run(variables), strict=True)
    }
    twins.run("init", start)
    batch = {
        "Placeholder:0": RNG.random((16, 784)) / 4,
        "Placeholder_1:0": np.eye(10)[RNG.integers(0, 10, 16)],
    }
    first = twins.run("Mean:0", batch)
    for _ in range(20):
        twins.run("GradientDescent", batch)
    twins.run([f"{x}:0" for x in variables], tolerance=1e-4)
    assert twins.run(["Mean:0", "Mean_1:0"], batch, 1e-4)[0] < first


@pytest.mark.parametrize(("name", "extra"), [("fc-layers", {}), ("lstm", {"keep_prob": 1})])
def test_frozen_graphs(name, extra):
    twins = twins_of(f"tf2onnx/{name}.pb")
    shape = [size or 3 for size in twins.theirs.graph.get_tensor_by_name("X:0").shape]
    inputs = {key: np.float32(value) for key, value in ({"X": RNG.random(shape)} | extra).items()}
    expected = twins.run("output:0", {f"{key}:0": value for key, value in inputs.items()})
    assert_same(plait.load(OTHERS / f"tf2onnx/{name}.pb")(**inputs).numpy(), expected)


@has_a_saver
def test_a_saved_model():
    folder, x = OTHERS / "tf2onnx/regression_saved_model", np.float32([1.5])
    theirs = v1.Session(graph=tf.Graph())
    with theirs.graph.as_default():
        v1.saved_model.load(theirs, ["serve"], str(folder))
    expected = Twins(theirs, plait.load_graph(folder)).run("pred:0", {"X:0": x})
    assert_same(plait.load(folder)(x).numpy(), expected)
