"""Whole models as TOSA: valid by the specification, and right in IREE."""

import re
from collections import Counter

import numpy as np
import pytest

import plait
from mlir_files import run_tosa, save_tosa
from onnx_graphs import assert_close, f32, floats
from plait import nn


def check(model, inputs, folder, **options):
    """Gives how often each op is in the file."""
    path = save_tosa(model, folder, **options)
    expected = model.run(dict(zip((spec.name for spec in model.inputs), inputs, strict=True)))
    for actual, wanted in zip(run_tosa(path, inputs), expected.values(), strict=True):
        wanted = wanted.numpy()
        assert_close(actual.astype(wanted.dtype), wanted, 1e-4)
    return Counter(re.findall(r'"tosa\.(\w+)"', path.read_text()))


def test_a_convnet_keeps_its_channels_last(tmp_path, device):
    plait.seed(0)
    module = nn.Sequential(
        # The stem of a ResNet, whose last row of padding no window reaches.
        *(nn.Conv2d(3, 8, 7, 2, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(8, 16, 3, 2, groups=8), nn.Hardswish(), nn.Conv2d(16, 8, 1, 2, groups=2)),
        *(nn.AvgPool2d(2, 1, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)),
    )
    x = floats(2, 3, 40, 36)
    module(plait.tensor(x))  # Moves batch norm's statistics.
    ops = check(plait.trace(module, plait.tensor(x)), [x], tmp_path)
    assert ops >= Counter(conv2d=3, depthwise_conv2d=1, max_pool2d=1, avg_pool2d=1, matmul=1)
    assert (ops["transpose"], ops["rsqrt"]) == (1, 0)


def test_indices_narrow_to_int32(tmp_path):
    plait.seed(0)
    embedding = nn.Embedding(20, 8)
    encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def classify(ids):
        y = encoder(embedding(ids), src_key_padding_mask=ids == 0)
        return y, plait.argmax(y, -1), plait.minimum(ids, 2**40)

    ids = np.array([[3, 19, 7, 0, 0], [1, 2, 3, 4, 5]])
    model = plait.trace(classify, plait.tensor(ids), dynamic={"input": [0, 1]})
    check(model, [ids], tmp_path, shapes={"input": (2, 5)})
    text = (tmp_path / "saved.mlir").read_text()
    assert "(tensor<2x5xi32>) -> (tensor<2x5x8xf32>, tensor<2x5xi32>, tensor<2x5xi32>)" in text
    assert "xi64>" not in text


def test_small_integers_wrap_and_floats_truncate(tmp_path):
    def function(pixels, x):
        return pixels / 255, pixels + 200, x.astype("int8") * 100, x.astype("int64"), x > 0

    inputs = [np.array([0, 100, 255], np.uint8), f32([-2.7, 0.6, 3.5])]
    check(plait.trace(function, [plait.tensor(x) for x in inputs]), inputs, tmp_path)


def test_integers_keep_all_their_bits(tmp_path):
    def function(x, n, u):
        nothing = x.astype("int8")[:0].max()
        return x**n, x**11, (x * 111).prod(), nothing, u > 5, u.max(), u.astype("float32")

    inputs = [
        np.int32([7, -3, -1]),
        np.int32([11, 19, 3]),
        np.uint32([3, 2**31 + 256, 2**32 - 256]),
    ]
    model = plait.trace(function, [plait.tensor(x) for x in inputs])
    x, n, u = inputs
    expected = x**n, x**11, (x * 111).prod(), np.int8(-128), u > 5, u.max(), f32(u)
    results = run_tosa(save_tosa(model, tmp_path), [x, n, u.view(np.int32)])
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(actual.astype(wanted.dtype), wanted)


def test_it_holds_the_present_weights_and_the_names(tmp_path):
    layer = nn.Linear(3, 2)
    names = {"input_names": ['a "b"'], "output_names": ["scores"]}
    model = plait.trace(layer, plait.zeros((4, 3)), dynamic={'a "b"': [0]}, **names)
    layer.weight.assign(plait.tensor(floats(2, 3)))
    check(model.train(), [floats(1, 3)], tmp_path)
    text = (tmp_path / "saved.mlir").read_text()
    assert r'[{iree.abi.name = "a \22b\22"}], res_attrs = [{iree.abi.name = "scores"}]' in text


def counting(x, count=plait.variable(plait.zeros(()))):  # noqa: B008
    count.assign(count + 1)
    return x * count


@pytest.mark.parametrize(
    ("function", "open_axes", "message"),
    [
        (plait.relu, [1], 'the input "input" has unknown sizes.*`shapes`'),
        (lambda x: x[x > 0], [], "depends on the elements of a tensor"),
        (lambda x: x + plait.randn((2, 3)), [], "random numbers"),
        (lambda x: x.astype("int64") + 2**40, [], "a constant beyond the range of int32"),
        (lambda x: plait.maximum(x.astype("int64"), 2**40), [], "a constant beyond the range"),
        (lambda x: x.astype("float64") * 1e300, [], "a constant beyond the range"),
        (lambda x: x.astype("uint32") // 3, [], "division of uint32"),
        (counting, [], "assigns variables"),
        (
            lambda x: plait.erfinv(x).astype("float8_e5m2"),
            [],
            "(?s)cannot write as TOSA:.*computing in float8_e5m2.*erfinv",
        ),
    ],
)
def test_a_refusal_leaves_the_old_file(function, open_axes, message, tmp_path):
    path = tmp_path / "m.mlir"
    path.write_text("old")
    model = plait.trace(function, plait.zeros((2, 3)), dynamic={"input": open_axes})
    with pytest.raises(plait.Error, match=message):
        model.save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("m.mlir", "old")]
