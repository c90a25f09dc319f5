"""Every op as ONNX: the rows of the op table, traced, and the importer's own cases, loaded."""

import re

import numpy as np
import pytest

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


@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_with_known_sizes(row, folder):
    check_row(row, folder)


@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_with_every_size_unknown(row, folder):
    if "mean(a, 1)" in row.source and row.draw("float32").arrays[0].size == 0:
        pytest.skip("ONNX leaves the mean of nothing open, and ONNX Runtime gives 0")
    lacking = next((op for text, op in NEED_SIZES.items() if re.search(text, row.source)), None)
    if lacking is None:
        check_row(row, folder, open_axes=lambda x: range(x.ndim))
        return
    with pytest.raises(plait.Error, match=f"(?s){lacking} on unknown sizes.*`shapes`"):
        check_row(row, folder, open_axes=lambda x: range(x.ndim))


@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_the_checker_takes_each_float_dtype(row, folder):
    for dtype in ["float64", "float16", "bfloat16"]:
        save(trace(row, dtype)[0], folder)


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
