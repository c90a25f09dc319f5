"""Every op as ONNX: the rows of the op table, traced, and the importer's own cases, loaded."""

import re

import numpy as np
import pytest
import torch

import plait
import test_onnx_ops
import test_ops
import torch_twin
from exports import check_saved, save
from onnx_graphs import f32, load, run, run_oracle, with_output_ranks
from op_table import TOLERANCE, assert_close

# The ops that need to know sizes, by a pattern for their rows and the name in their error.
NEED_SIZES = {
    r"adaptive_max_pool.d\(a, .*indices": "adaptive_max_pool_indices",
    r"adaptive_max_pool": "adaptive_max_pool",
    r"adaptive_avg_pool(.d)?\(a, [^1]": "adaptive_avg_pool",
    r"'area'": "interpolate",
    r"return_indices": "max_pool_indices",
    r"cumulative_(prod|max|min)": "scan",
    r"dilation=3, output_padding=2": "conv_transpose",
    r"label_smoothing": "cross_entropy",
    r"^(rnn|gru|lstm)|lstm\(": "(rnn|gru|lstm)",
    **{op: op for op in ["affine_grid", "deform_conv2d", "grid_sample", "sum_to_shape"]},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


def trace(row, dtype="float32", open_axes=lambda x: []):
    tensors = row.draw(dtype).for_plait()
    axes = {f"x{i}": open_axes(x) for i, x in enumerate(tensors)}
    return plait.trace(row.function(plait), tensors, input_names=list(axes), dynamic=axes), tensors


def check_row(row, folder, **options):
    """PyTorch says what ONNX Runtime, and plait again, must make of the file."""
    model, tensors = trace(row, **options)
    path = save(model, folder)
    inputs = {f"x{i}": x.numpy() for i, x in enumerate(tensors)}
    expected = row.function(torch_twin)(*row.draw("float32").for_torch())
    for actual in run_oracle(path, inputs), run(plait.load(path), inputs):
        for found, wanted, spec in zip(actual, expected, model.outputs, strict=True):
            assert spec.dtype == found.dtype.type
            assert_close(plait.tensor(found), wanted, TOLERANCE["float32"])


@pytest.mark.exporter
@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_with_known_sizes(row, folder):
    check_row(row, folder)


@pytest.mark.exporter
@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_with_every_size_unknown(row, folder):
    lacking = next((op for text, op in NEED_SIZES.items() if re.search(text, row.source)), None)
    if lacking is None:
        check_row(row, folder, open_axes=lambda x: range(x.ndim))
        return
    with pytest.raises(plait.Error, match=f"(?s){lacking} on unknown sizes.*`shapes`"):
        check_row(row, folder, open_axes=lambda x: range(x.ndim))


@pytest.mark.exporter
@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_the_checker_takes_each_float_dtype(row, folder):
    for dtype in ["float64", "float16", "bfloat16"]:
        save(trace(row, dtype)[0], folder)


@pytest.mark.exporter
@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize("case", test_onnx_ops.BY_RUNTIME, ids=str)
def test_loaded_ops_of_any_opset(case, open_sizes, folder):
    source = with_output_ranks(case.model(open_sizes), case.inputs)
    check_saved(load(source, folder), folder, case.inputs)


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(("case", "expected"), test_onnx_ops.BY_SPECIFICATION, ids=str)
def test_edge_cases_keep_their_meaning(case, expected, open_sizes, folder):
    """ONNX Runtime gets some of these wrong, whoever wrote the file."""
    source = with_output_ranks(case.model(open_sizes), case.inputs, [expected])
    path = save(load(source, folder), folder)
    np.testing.assert_allclose(*run(plait.load(path), case.inputs), expected, rtol=1e-6)


SPECIAL = f32([0, -0.0, 1e-9, -1e-9, 0.5, -0.5, 1, -1, 7, -7, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("op", ["expm1", "log1p", "log2", "log10", "trunc", "rsqrt", "atan2"])
def test_what_is_spelled_out_keeps_special_values(op, folder):
    operands = np.meshgrid(SPECIAL, SPECIAL) if op == "atan2" else [SPECIAL]
    model = plait.trace(getattr(plait, op), [plait.tensor(x) for x in operands])
    inputs = {spec.name: x for spec, x in zip(model.inputs, operands, strict=True)}
    (actual,) = run_oracle(save(model, folder), inputs)
    np.testing.assert_allclose(actual, *run(model, inputs), rtol=1e-6)


def test_a_backward_slice_from_before_the_start_is_empty(folder):
    model = plait.trace(lambda x: x[-4::-1], plait.zeros(5), dynamic={"input": [0]})
    check_saved(model, folder, *({"input": f32(range(size))} for size in (3, 4, 6)))


@pytest.mark.parametrize("open_axes", [[], [0, 1]])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "int64", "float32"])
def test_reductions_of_nothing(dtype, open_axes, folder):
    def function(x):
        return x.max(1), x.min(1), x.sum(1), x.prod(1), x.astype("float32").mean(1)

    x = np.zeros((2, 0), dtype)
    path = save(plait.trace(function, plait.tensor(x), dynamic={"input": open_axes}), folder)
    ends = (-np.inf, np.inf) if dtype == "float32" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for results in run_oracle(path, {"input": x}), run(plait.load(path), {"input": x}):
        for found, wanted in zip(results, [*ends, 0, 1, np.nan], strict=True):
            np.testing.assert_array_equal(found, [wanted] * 2)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-6), ("float64", 1e-13)])
def test_erfinv_is_right_up_to_its_poles(dtype, tolerance, folder):
    x = np.array([0, 1e-9, 0.3, 0.9, 0.989, 0.991, 0.9999, 0.99999, 1 - 1e-7, 1, 2], dtype)
    x = np.concatenate([x, -x])
    path = save(plait.trace(plait.erfinv, plait.tensor(x)), folder)
    # ONNX Runtime has no Erf of float64.
    (actual,) = (
        run_oracle(path, {"input": x})
        if dtype == "float32"
        else run(plait.load(path, device="cpu"), {"input": x})
    )
    np.testing.assert_allclose(actual, torch.erfinv(torch.tensor(x).double()), rtol=tolerance)


def test_what_is_spelled_out_overflows_no_sooner(folder):
    def function(x, a, b):
        return plait.gelu(x), plait.gelu(x, "tanh"), a // b

    inputs = {"x": np.float16([40000]), "a": f32([-1, 1, -7]), "b": f32([np.inf, np.inf, 2])}
    model = plait.trace(
        function, list(map(plait.tensor, inputs.values())), input_names=list(inputs)
    )
    results = run(plait.load(save(model, folder)).train(), inputs)
    assert [y.tolist() for y in results] == [[40000], [40000], [-1, 0, -4]]


def test_masked_attention_hides_no_nan_and_is_fused_again(folder):
    inputs = {
        "q": f32([[[[np.nan, 0], [1, 0], [1, 0]]]]),
        "k": f32([[[[1, 2], [3, 4]]]]),
        "mask": np.array([[True, True], [False, False], [False, True]]),
    }
    model = plait.trace(
        lambda q, k, mask: plait.scaled_dot_product_attention(q, k, k, attn_mask=mask),
        list(map(plait.tensor, inputs.values())),
        input_names=list(inputs),
    )
    path = save(model, folder)
    again = plait.load(path, device="cpu")
    for (actual,) in run_oracle(path, inputs), run(again, inputs):
        np.testing.assert_array_equal(actual, [[[[np.nan, np.nan], [0, 0], [3, 4]]]])
    assert any("attention" in launch.name for launch in again.explain(**inputs).launches)
