"""The ONNX ops whose sizes depend on the data, alone and with other ops after them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exports import check_saved
from onnx_graphs import (
    assert_close,
    f32,
    floats,
    i64,
    load,
    model,
    node,
    run,
    run_oracle,
    with_output_ranks,
)
from test_onnx_ops import call


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("selection")


def draw(limit, *shape, seed=0):
    return np.random.default_rng(seed).integers(0, limit, shape)


@given(
    st.integers(0, 999),
    st.sampled_from([0, 0.25, 1 / 3, 0.5, 1]),
    st.sampled_from([None, 0.5]),
    st.integers(-1, 30),
    st.booleans(),
)
def test_suppression_at_ties_and_thresholds(folder, seed, overlap, threshold, most, centred):
    """On a coarse grid, scores tie, boxes are flipped or flat, and overlaps meet the threshold."""
    boxes, scores = f32(draw(5, 2, 24, 4, seed=seed)), f32(draw(5, 2, 3, 24, seed=seed) / 4)
    limits = i64([most]), f32([overlap]), threshold and f32([threshold])
    call("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred).check(folder)


def test_suppression_of_a_detector_s_worth_of_boxes(folder, device):
    boxes = np.concatenate([floats(1, 3000, 2) * 100, 40 + floats(1, 3000, 2, seed=1) * 9], -1)
    limits = i64(100), f32(0.3), f32(0.25)
    call("NonMaxSuppression", boxes, floats(1, 80, 3000), *limits, center_point_box=1).check(folder)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -2}], ids=str)
@pytest.mark.parametrize("ordered", [0, 1])
def test_unique(dtype, axis, ordered, folder, device):
    x = (draw(2, 3, 9, 1) - 1).astype(dtype)[[0, 1, 0, 2]]
    call("Unique", x, sorted=ordered, outputs=4, **axis).check(folder)


@pytest.mark.parametrize(
    "x",
    [
        f32([np.nan, 1, -np.nan, 0, -0.0]),
        np.uint64([2**63 + 1, 1, 2**63]),
        draw(2, 5) > 0,
        f32([]),
        f32(3),
    ],
    ids=str,
)
def test_unique_orders_special_values_as_numpy_does(x, folder, device):
    expected = [np.ravel(y) for y in np.unique(x, True, True, True)]
    call("Unique", x, outputs=4).check(folder, expected)


def detector():
    """Suppresses boxes, and describes the features within those that are left."""
    nodes = [
        node("Sigmoid", "logits", "scores"),
        node("NonMaxSuppression", "boxes,scores,most,overlap,threshold", "kept"),
        node("Gather", "kept,zero", "images", axis=1),
        node("Gather", "kept,image_and_box", "places", axis=1),
        node("GatherND", "boxes,places", "regions"),
        node("RoiAlign", "features,regions,images", "pooled", output_height=2, output_width=2),
        node("Flatten", "pooled", "flat"),
        node("MatMul", "flat,weight"),
    ]
    stored = {"most": i64([5]), "overlap": f32([0.4]), "threshold": f32([0.6]), "zero": i64(0)}
    stored |= {"image_and_box": i64([0, 2]), "weight": floats(12, 2)}
    examples = [
        {
            "features": floats(batch, 3, 8, 9),
            "boxes": np.abs(floats(batch, count, 4)) * 2 + f32([0, 0, 4, 4]),
            "logits": floats(batch, 2, count) + shift,
        }
        for batch, count, shift in [(2, 20, 0), (2, 20, -1), (1, 7, 0), (1, 7, -9)]
    ]
    return nodes, stored, examples


def masking():
    """Takes the positive elements in two ways, and counts each whole number among them."""
    nodes = [
        node("Greater", "x,zero", "mask"),
        node("NonZero", "mask", "table"),
        node("Transpose", "table", "places"),
        node("GatherND", "x,places", "gathered"),
        node("Reshape", "mask,flat", "flags"),
        node("Compress", "x,flags", "compressed"),
        node("Add", "gathered,compressed", "twice"),
        node("Round", "twice", "whole"),
        node("Unique", "whole", "values,,inverse,counts"),
        node("Gather", "counts,inverse", "peers"),
        node("Cast", "peers", "shares", to=1),
        node("Div", "twice,shares"),
    ]
    arrays = floats(4, 5), floats(4, 5, seed=1), floats(2, 9), -np.ones((2, 2), np.float32)
    return nodes, {"zero": f32(0), "flat": i64([-1])}, [{"x": x} for x in arrays]


@pytest.mark.parametrize("network", [detector, masking])
def test_later_ops_follow_the_sizes_of_each_call(network, folder, device):
    """The last example selects nothing."""
    nodes, stored, examples = network()
    source = model(nodes, examples[0], stored, opset=16, open_sizes=True)
    loaded = load(with_output_ranks(source, examples[0]), folder)
    for inputs in examples:
        assert_close(*run(loaded, inputs), *run_oracle(source, inputs))
    check_saved(loaded, folder, *examples)
