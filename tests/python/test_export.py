"""Model.save(): whole models, open sizes, names, metadata and errors."""

import numpy as np
import onnx
import onnx.parser
import pytest
import safetensors
import safetensors.numpy

import plait
import zoo
from exports import check_saved, save, sizes_of
from onnx_graphs import assert_close, floats, load, run, run_oracle
from plait import nn


def convnet():
    plait.seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.25), nn.Linear(8, 4)),
    )


def traced(function, *shape, open_axes=(0,)):
    return plait.trace(function, plait.zeros(shape), dynamic={"input": open_axes})


def batches(*shape):
    return [{"input": floats(batch, *shape)} for batch in (1, 2, 5, 13, 40)]


def parsed(text, folder):
    return load(
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {text}'), folder
    )


def test_a_trained_network_is_saved_layer_for_layer(tmp_path, device):
    net = convnet()
    model = traced(net, 2, 3, 8, 8)
    untrained = run(model, batches(3, 8, 8)[0])
    net(floats(4, 3, 8, 8)).sum().backward()
    plait.optim.SGD(net.parameters(), lr=0.1).step()
    assert not np.allclose(untrained, run(model, batches(3, 8, 8)[0]))

    graph = check_saved(model, tmp_path, *batches(3, 8, 8)).graph
    ops = "Conv BatchNormalization Relu MaxPool GlobalAveragePool Flatten Dropout Gemm"
    assert [node.op_type for node in graph.node if node.op_type != "Constant"] == ops.split()
    assert [sizes_of(x) for x in (*graph.input, *graph.output)] == [
        ("batch", 3, 8, 8),
        ("batch", 4),
    ]

    again = plait.load(tmp_path / "saved.onnx")
    assert dict(again.named_parameters()).keys() == dict(net.named_parameters()).keys()
    assert net.state_dict().keys() - again.state_dict().keys() == {"1.num_batches_tracked"}
    for name, value in again.state_dict().items():
        np.testing.assert_array_equal(value.numpy(), net.state_dict()[name].numpy())


def test_the_mode_does_not_change_the_file(tmp_path):
    model = traced(convnet(), 2, 3, 8, 8)
    evaluating = save(model, tmp_path).read_bytes()
    model.train()
    assert save(model, tmp_path).read_bytes() == evaluating
    assert model.training


def test_saving_again_and_again_adds_nothing(tmp_path):
    def steps(path):
        return [node.op_type for node in onnx.load(path).graph.node]

    path = save(traced(convnet(), 2, 3, 8, 8), tmp_path)
    counts = [len(steps(save(plait.load(path), tmp_path))) for _ in range(3)]
    assert len(set(counts)) == 1


def test_attention_takes_any_batch_and_length(tmp_path):
    plait.seed(0)
    project, out = nn.Linear(8, 24), nn.Linear(8, 8)

    def block(x):
        batch, length, _ = (plait.shape_of(x)[axis] for axis in range(3))
        heads = plait.transpose(project(x).reshape((batch, length, 6, 4)), 1, 2)
        mixed = plait.scaled_dot_product_attention(
            *plait.split(heads, (2, 2, 2), 1), is_causal=True
        )
        return plait.layer_norm(x + out(plait.flatten(plait.transpose(mixed, 1, 2), 2)))

    model = traced(block, 2, 5, 8, open_axes=(0, 1))
    check_saved(model, tmp_path, *({"input": floats(*s, 8)} for s in [(1, 1), (2, 5), (3, 17)]))


# These have no spelling for unknown sizes, and go through their definitions.
BY_DEFINITION = {
    "integer pooling": lambda x: plait.max_pool2d((x * 9).astype("int32"), 2),
    "gradient": lambda x: plait.sum_to_shape(x, (3, 1, 1)) + x.reshape((-1, 3, 4, 6)),
    "rows": lambda x: plait.max_pool2d((x * 9).astype("int32"), 2)[plait.argsort(x.sum((1, 2, 3)))],
}


@pytest.mark.parametrize("name", BY_DEFINITION)
def test_the_batch_stays_open_through_a_definition(name, tmp_path):
    graph = check_saved(traced(BY_DEFINITION[name], 2, 3, 4, 6), tmp_path, *batches(3, 4, 6)).graph
    assert sizes_of(graph.input[0])[0] == sizes_of(graph.output[0])[0] == "batch"


@pytest.mark.parametrize("rows", [np.s_[:5], np.s_[::2], np.s_[:100]], ids=str)
def test_a_size_that_is_no_multiple_of_the_batch_is_never_guessed(rows, tmp_path):
    model = traced(lambda x: BY_DEFINITION["integer pooling"](x[rows]), 2, 3, 4, 6)
    with pytest.raises(plait.Error, match=r"(?s)max_pool on unknown sizes.*`shapes`"):
        model.save(tmp_path / "x.onnx")
    check_saved(model, tmp_path, {"input": floats(7, 3, 4, 6)}, shapes={"input": (7, 3, 4, 6)})


def test_shapes_pin_some_sizes_and_leave_others(tmp_path):
    model = traced(convnet(), 2, 3, 8, 8, open_axes=(0, 2, 3))
    check_saved(model, tmp_path, {"input": floats(1, 3, 6, 10)}, {"input": floats(3, 3, 9, 4)})
    for pin, sizes in [((None, 3, 6, 10), "batch"), ((5, 3, 6, 10), 5)]:
        inputs = {"input": floats(5, 3, 6, 10)}
        graph = check_saved(model, tmp_path, inputs, shapes={"input": pin}).graph
        assert sizes_of(graph.input[0]) == (sizes, 3, 6, 10)
        assert sizes_of(graph.output[0]) == (sizes, 4)
    assert model.inputs[0].shape == (None, 3, None, None)


def test_a_branch_on_a_size_stays_a_branch(tmp_path):
    model = parsed(
        """(float[N,L] x) => (float[N,L] y) <float[2] w = {2, 3}, int64[1] one = {1}> {
            length = Shape<start=1>(x)
            single = Equal(length, one)
            h = Relu(x)
            y = If(single) <
                then_branch = a () => (float[N,L] p) { total = ReduceSum(w) p = Mul(h, total) },
                else_branch = b () => (float[N,L] q) { q = Identity(x) }>
        }""",
        tmp_path,
    )
    graph = check_saved(model, tmp_path, {"x": floats(2, 1)}, {"x": floats(3, 4)}).graph
    assert [weight.name for weight in graph.initializer] == ["w"]


def test_outputs_may_be_inputs_weights_constants_and_each_other(tmp_path):
    w = plait.parameter([1.0, 2, 3])

    def function(x, unused):
        y = x * w
        return x, w, plait.ones(2), y, y

    names = {"input_names": ["x", "Mul"], "output_names": ["a", "b", "c", "parameter_0", "e"]}
    model = plait.trace(function, [plait.zeros(3)] * 2, **names)
    check_saved(model, tmp_path, {"x": floats(3), "Mul": floats(3)})


def test_safetensors_hold_the_state_and_the_metadata(tmp_path, device):
    model = traced(convnet(), 2, 3, 8, 8)
    model.metadata = {"author": "me"}
    model.save(tmp_path / "x.SafeTensors")
    stored = safetensors.numpy.load_file(tmp_path / "x.SafeTensors")
    assert stored.keys() == model.state_dict().keys()
    for name, value in model.state_dict().items():
        np.testing.assert_array_equal(stored[name], value.numpy())
    assert safetensors.safe_open(tmp_path / "x.SafeTensors", "np").metadata() == {"author": "me"}


def test_metadata_travels(tmp_path):
    model = traced(convnet(), 2, 3, 8, 8)
    assert (model.metadata, model.labels, model.preprocessing) == ({}, [], None)
    model.metadata = {"licence": "CC0"}
    model.labels = ["ant", 'a "bee"', "café\ncat", "dog"]
    model.preprocessing = {"size": (8, 9), "preset": "tf", "mean": 0.25, "crop_fraction": 0.5}
    path = save(model, tmp_path)

    again = plait.load(path)
    assert again.metadata == {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert (again.metadata["licence"], again.labels) == ("CC0", model.labels)
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    expected = plait.preprocess(image, (8, 9), preset="tf", mean=0.25, crop_fraction=0.5)
    assert_close(plait.preprocess(image, **again.preprocessing).numpy(), expected.numpy(), 0)

    features = plait.load(path, outputs=["2/Relu"])
    assert (features.labels, features.preprocessing) == ([], again.preprocessing)


def test_bad_metadata_is_named():
    model = traced(plait.relu, 2)
    with pytest.raises(plait.Error, match="no setting 'sise'"):
        model.preprocessing = {"sise": 8}
    model.metadata = {"plait.labels": "[1", "plait.preprocessing": '{"preset": "vgg"}'}
    with pytest.raises(plait.Error, match=r'"plait\.labels" is damaged'):
        _ = model.labels
    with pytest.raises(plait.Error, match='no preset "vgg"'):
        _ = model.preprocessing


def test_one_error_lists_all_that_cannot_be_saved_and_the_old_file_stays(tmp_path):
    calls = plait.variable(0)

    def function(x):
        calls.assign(calls + 1)
        return plait.cumulative_max(x, 1) + plait.randn((1,))

    path = tmp_path / "x.onnx"
    path.write_text("old")
    with pytest.raises(plait.Error) as error:
        traced(function, 2, 3, open_axes=(0, 1)).save(path)
    assert str(error.value).splitlines() == [
        f"cannot save {path}: it uses what plait cannot write as ONNX:",
        '  an assignment to "buffer_0"',
        "  random numbers, other than a Dropout layer's",
        "  scan on unknown sizes",
        "Pin the sizes of its inputs with the option `shapes`.",
    ]
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("x.onnx", "old")]


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("x.pt", None, "must end in .onnx, .mlir, .pb, "),
        ("missing/x.onnx", None, "missing/x.onnx"),
        ("x.onnx", {"x": (1, 3)}, 'shapes names "x", but the inputs are "input"'),
        ("x.onnx", {"input": (1, 4)}, r"cannot be pinned to \[1, 4\]"),
        ("x.onnx", {"input": (1,)}, r"cannot be pinned to \[1\]"),
    ],
)
def test_bad_arguments(name, shapes, message, tmp_path):
    with pytest.raises(plait.Error, match=message):
        traced(plait.relu, 2, 3).save(tmp_path / name, shapes=shapes)
    assert not list(tmp_path.iterdir())


@pytest.mark.zoo
def test_weights_above_2_gib_lie_beside_the_file(tmp_path):
    rows = 2**19 + 3
    table = plait.parameter(plait.arange(float(rows))[:, None] + plait.zeros(1025))
    bias = plait.parameter(floats(1025))
    inputs = {"input": np.array([0, 77, rows - 1])}
    model = plait.trace(lambda ids: plait.take(table, ids) + bias, plait.tensor(inputs["input"]))
    path = save(model, tmp_path)
    assert path.stat().st_size < 2**12 and (tmp_path / "saved.onnx.data").stat().st_size > 2**31
    expected = inputs["input"][:, None].astype(np.float32) + floats(1025)
    assert_close(*run_oracle(path, inputs), expected, 0)
    assert_close(*run(plait.load(path), inputs), expected, 0)
    (tmp_path / "saved.onnx.data").unlink()


@pytest.mark.zoo
def test_a_native_resnet(tmp_path, device):
    net = nn.ResNet(18)
    net(zoo.images(4, 64)["input"])  # Moves the running statistics.
    examples = [zoo.images(batch, 64) for batch in (1, 3)]
    check_saved(traced(net, 2, 3, 64, 64), tmp_path, *examples, tolerance=1e-4)


@pytest.mark.zoo
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("resnet50", [(1, 224), (2, 224)]),
        ("mobilenet_v3_small", [(1, 224), (3, 224)]),
        ("minilm", [(1, 1), (2, 33), (5, 64)]),
    ],
)
def test_a_loaded_model_makes_the_round_trip(name, shapes, tmp_path, device):
    entry = zoo.MODELS[name]
    model = plait.load(entry.onnx())
    examples = [entry.inputs(*shape) for shape in shapes]
    check_saved(model, tmp_path, *examples, tolerance=1e-4)
    again = plait.load(tmp_path / "saved.onnx")
    assert again.state_dict().keys() == model.state_dict().keys()
    assert len(again.explain(**examples[1]).launches) == len(model.explain(**examples[1]).launches)
