"""quantize_model(), against the float model and against ONNX Runtime on the saved file."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import plait
from onnx_graphs import floats, run_oracle
from plait import nn
from test_command import COMMAND
from torch_programs import archive

pytestmark = pytest.mark.filterwarnings("ignore")


def error_of(actual, expected):
    return np.linalg.norm(np.asarray(actual) - np.asarray(expected)) / np.linalg.norm(
        np.asarray(expected)
    )


def quantize(*arguments, **options):
    return plait.quantize_model(*arguments, verbose=False, **options)


class Convolutional(torch.nn.Module):
    def __init__(self):
        super().__init__()

        def unit(inputs, outputs, size, activation, groups=1):
            layer = torch.nn.Conv2d(inputs, outputs, size, 1, size // 2, groups=groups, bias=False)
            norm = torch.nn.BatchNorm2d(outputs)
            torch.nn.init.normal_(norm.running_mean, 0, 0.2)
            torch.nn.init.uniform_(norm.running_var, 0.1, 0.5)
            return torch.nn.Sequential(layer, norm, activation)

        self.stem = unit(3, 16, 3, torch.nn.ReLU())
        self.block = torch.nn.Sequential(
            unit(16, 32, 1, torch.nn.SiLU()),
            unit(32, 32, 3, torch.nn.ReLU6(), 32),
            unit(32, 16, 1, torch.nn.Identity()),
        )
        self.head = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(32, 10))

    def forward(self, x):
        x = torch.max_pool2d(self.stem(x), 2)
        y = torch.cat([(x + self.block(x)).relu(), x], 1)
        return self.head(torch.nn.functional.adaptive_avg_pool2d(y, 1).flatten(1))


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(300, 64)
        self.layer = torch.nn.TransformerEncoderLayer(64, 4, 160, batch_first=True)
        self.head = torch.nn.Linear(64, 5)

    def forward(self, x):
        return self.head(self.layer(self.table(x)))


def case_of(kind, source, folder):
    """A Model, and a function from a batch size and a seed to its input."""
    torch.manual_seed(0)
    if kind == "convolutional":
        module, draw = (
            Convolutional().eval(),
            lambda count, seed: floats(count, 3, 16, 16, seed=seed),
        )
    else:
        module = Encoder().eval()

        def draw(count, seed):
            return np.random.default_rng(seed).integers(0, 300, (count, 12))

    example = torch.tensor(draw(4, 0))
    if source == "onnx":
        axes = {"x": {0: "batch"}}
        torch.onnx.export(
            module,
            (example,),
            folder / "float.onnx",
            input_names=["x"],
            dynamic_axes=axes,
            dynamo=False,
        )
        return plait.load(folder / "float.onnx"), draw
    shapes = ({0: torch.export.Dim.AUTO},) if source == "open" else None
    return plait.load(archive(module, example, dynamic_shapes=shapes)), draw


def in_onnx_runtime(path, x):
    """By default, its products saturate on an x86 without VNNI."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options).run(None, {"input": x})[0]


def optimized_ops(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    onnxruntime.InferenceSession(path, options)
    return [x.op_type for x in onnx.load(options.optimized_model_filepath).graph.node]


@pytest.mark.parametrize("source", ["fixed", "open", "onnx"])
@pytest.mark.parametrize("kind", ["convolutional", "encoder"])
@pytest.mark.parametrize("mode", ["static", "int8", "int4"])
def test_a_quantised_model_is_close_and_saves_as_standard_onnx(
    mode, kind, source, device, tmp_path
):
    model, draw = case_of(kind, source, tmp_path)
    x = draw(4 if source == "fixed" else 3, 99)
    expected = model(x).numpy()
    batches = [draw(4, seed) for seed in range(6)] if mode == "static" else None
    small = quantize(model, "int4" if mode == "int4" else "int8", batches)
    actual, report = small(x).numpy(), plait.quantization_report(small)
    assert 0 < error_of(actual, expected) < {"static": 0.04, "int8": 0.02, "int4": 0.2}[mode]
    # On a GPU, a second call may have been tuned to another algorithm.
    assert error_of(model(x).numpy(), expected) < 1e-5
    assert len(report.layers) == {"convolutional": 5, "encoder": 6}[kind]
    assert all(0 < layer.error < (0.12 if mode == "int4" else 0.03) for layer in report.layers)
    assert report.bytes < 0.35 * report.original_bytes
    assert (report.error is None) == (mode != "static")

    small.save(tmp_path / "small.onnx")
    saved = onnx.load(tmp_path / "small.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert {x.domain for x in saved.graph.node} == {""}
    assert error_of(run_oracle(saved, {model.inputs[0].name: x})[0], actual) < 0.01
    assert error_of(plait.load(tmp_path / "small.onnx")(x).numpy(), actual) < 1e-3

    ops = optimized_ops(tmp_path / "small.onnx")
    if mode == "static" and kind == "convolutional":
        assert ops.count("QLinearConv") == 4 and ops.count("QuantizeLinear") == 1
    if kind == "encoder":
        assert sum(op in ("MatMulNBits", "MatMulIntegerToFloat", "QGemm") for op in ops) == 5
    if mode == "static" and device == "cpu":
        names = [launch.name.partition("+")[0] for launch in small.explain(x).launches]
        assert names.count("integer_product") == 5


@pytest.mark.parametrize("weights", ["int4", "int8"])
def test_onnx_runtime_keeps_the_weights_of_a_plain_network_packed(weights, tmp_path):
    net = nn.Sequential(nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 8))
    quantize(plait.trace(net, floats(2, 256)), weights).save(tmp_path / "small.onnx")
    assert optimized_ops(tmp_path / "small.onnx").count("MatMulNBits") == 2


def test_a_channels_last_model_has_its_norms_and_padding_folded(tmp_path):
    convolve, norm, x = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), floats(2, 9, 9, 3)

    def channels_last(layer, x):
        return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def forward(x):
        y = channels_last(convolve, plait.pad(x, [0, 0, 0, 1, 0, 1]))
        return plait.relu(channels_last(norm, y))

    model = plait.trace(forward, x, dynamic={"input": [0]})
    small = quantize(model, calibration=[x])
    assert not small.state_dict()
    assert error_of(small(x).numpy(), model(x).numpy()) < 0.02
    for each in model, small:
        each.save(tmp_path / "model.onnx")
        actual = in_onnx_runtime(tmp_path / "model.onnx", x)
        assert error_of(actual, each(x).numpy()) < 2e-3


def with_an_outlier():
    """One of the second layer's inputs is huge, and that layer ignores it."""
    plait.seed(0)
    net = nn.Sequential(*[nn.Linear(32, 32) for _ in range(4)])
    net[0].bias.assign(np.eye(32, dtype=np.float32)[0] * 500)
    net[1].weight.assign(net[1].weight * (np.arange(32) > 0))
    return plait.trace(net, floats(16, 32)), [floats(16, 32, seed=seed) for seed in range(4)]


def test_a_costly_layer_stays_in_float(tmp_path):
    model, batches = with_an_outlier()
    assert plait.quantization_report(quantize(model, calibration=batches, tolerance=99)).error > 0.3
    small = quantize(model, calibration=batches)
    report = plait.quantization_report(small)
    assert [x.name for x in report.layers if x.weights == plait.float32] == ["1.weight"]
    assert max(report.layers, key=lambda x: x.output_error).name == "1.weight"
    measured = error_of([small(x).numpy() for x in batches], [model(x).numpy() for x in batches])
    assert report.error == pytest.approx(measured, rel=1e-3) and measured < 0.1
    assert "1.weight" in repr(report) and "1.weight" in small.state_dict()
    small.save(tmp_path / "small.onnx")
    assert optimized_ops(tmp_path / "small.onnx").count("QGemm") == 3


def test_recurrent_and_transposed_layers_get_8_bit_weights(device, tmp_path):
    lstm, widen, x = (
        nn.LSTM(16, 32, batch_first=True),
        nn.ConvTranspose1d(32, 8, 3),
        floats(2, 9, 16),
    )
    model = plait.trace(lambda x: widen(lstm(x)[0].mT), x)
    small = quantize(model, calibration=[x])
    assert [layer.kind for layer in plait.quantization_report(small).layers] == ["other"] * 3
    assert 0 < error_of(small(x).numpy(), model(x).numpy()) < 0.02
    small.save(tmp_path / "small.onnx")
    assert error_of(run_oracle(tmp_path / "small.onnx", {"input": x})[0], small(x).numpy()) < 1e-5


def test_calibration_raises_costly_layers_from_4_bits_to_8():
    plait.seed(0)
    net = nn.Sequential(*[nn.Linear(64, 64, bias=False) for _ in range(4)])
    small = quantize(plait.trace(net, floats(8, 64)), "int4", floats(40, 64), tolerance=0.08)
    report = plait.quantization_report(small)
    assert {x.weights for x in report.layers} == {plait.int4, plait.int8} and report.error <= 0.08


def test_the_new_model_has_its_own_state_and_still_trains():
    net, x = nn.Sequential(nn.Linear(40, 9), nn.Dropout(0.5), nn.Linear(9, 2)), floats(5, 40)
    small = quantize(plait.trace(net, x), "int4", exclude=["2.weight"])
    assert sorted(small.state_dict()) == ["0.bias", "2.bias", "2.weight"]
    before = small(x).numpy()
    for weight in net.parameters():
        weight.assign(weight * 0)
    np.testing.assert_array_equal(small(x).numpy(), before)
    assert (small.train()(x).numpy() != before).any()
    small(x).sum().backward()
    assert all(weight.grad is not None for weight in small.parameters())
    with pytest.raises(plait.Error, match="quantised activations"):
        quantize(plait.trace(net, x), calibration=[x]).train()


def test_batches_may_come_in_any_usual_form():
    net, x = nn.Sequential(nn.Linear(6, 4)), floats(8, 6)
    model, halves = plait.trace(net, x[:4]), [x[:4], x[4:]]

    def refilled():
        for half in halves:
            buffer[:] = half
            yield buffer

    buffer = np.zeros((4, 6), np.float32)
    forms = [x, {"input": x}, [{"input": y, "labels": 0} for y in halves], refilled()]
    forms.append(torch.utils.data.DataLoader(list(zip(x, range(8), strict=True)), 4))
    expected = quantize(model, calibration=halves)(x[:4]).numpy()
    for form in forms:
        np.testing.assert_array_equal(quantize(model, calibration=form)(x[:4]).numpy(), expected)


def test_odd_weights_and_outputs():
    weight, x = floats(3, 8), floats(6, 8)
    weight[0] = 0
    odd = [plait.parameter(plait.tensor(w)) for w in (weight, np.full((3, 8), -np.inf, np.float32))]
    model = plait.trace(lambda x: (x @ odd[0].mT + plait.exp(x**2 @ odd[1].mT)).argmax(1), x)
    small = quantize(model, calibration=[x])
    report = plait.quantization_report(small)
    assert [x.weights for x in report.layers] == [plait.int8, plait.float32]
    assert 0 < report.error < 0.03
    np.testing.assert_array_equal(small(x).numpy(), model(x).numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "float16"}, "int8 or int4, not float16"),
        ({"calibration": []}, "no batches"),
        ({"calibration": [floats(4, 5)]}, "calibration data.*must have the shape"),
        ({"calibration": [floats(4, 6) * np.nan]}, "NaN or infinite"),
        ({"calibration": "nowhere"}, "cannot read nowhere"),
        ({"exclude": ["nothing"]}, 'no layer "nothing"'),
        ({"tolerance": -1}, "tolerance"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(plait.Error, match=message):
        quantize(plait.trace(nn.Linear(6, 4), floats(4, 6)), **options)


def test_a_model_with_nothing_to_quantise_is_refused():
    small = quantize(plait.trace(nn.Linear(6, 4), floats(4, 6)))
    for model in small, plait.trace(nn.ReLU(), floats(4, 6)):
        with pytest.raises(plait.Error, match="no layer with float weights"):
            quantize(model)


def test_pictures_calibrate_through_python_and_the_command(tmp_path, capfd):
    model, _ = case_of("convolutional", "onnx", tmp_path)
    folder = tmp_path / "pictures" / "more"
    folder.mkdir(parents=True)
    (folder / ".DS_Store").write_text("")
    for seed in range(5):
        pixels = np.random.default_rng(seed).integers(0, 256, (20 + seed, 30, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{seed}.png")
    with pytest.raises(plait.Error, match="preprocessing"):
        quantize(model, calibration=folder.parent)
    model.preprocessing = {"preset": "imagenet"}
    report = plait.quantization_report(plait.quantize_model(model, calibration=folder.parent))
    assert "Quantised 5 of 5 layers" in capfd.readouterr().err

    paths = [tmp_path / "float.onnx", tmp_path / "small.onnx", "--calibration", folder.parent]
    done = subprocess.run(
        [COMMAND, "quantize", *paths, "--json", "--device", model.device.name],
        capture_output=True,
        check=True,
    )
    printed = json.loads(done.stdout)
    assert printed["error"] == pytest.approx(report.error, rel=1e-2)
    assert [x["name"] for x in printed["layers"]] == [x.name for x in report.layers]
    assert plait.load(tmp_path / "small.onnx").preprocessing["preset"] == "imagenet"
