"""Every op as TOSA: the rows of the op table, and the ONNX importer's own cases."""

import re

import numpy as np
import pytest

import plait
import test_onnx_ops
import test_ops
import torch_twin
from mlir_files import run_tosa, save_tosa
from onnx_graphs import load, run
from op_table import assert_close

# IREE's exp, erf, tanh and sin are short polynomials.
TOLERANCE = 1e-4

# What TOSA cannot hold, by a pattern for its rows and the words of its error.
REFUSED = {r"erfinv": "erfinv"}
# The ONNX ops whose shapes or loops are decided by the elements of an input.
DATA_DEPENDENT = (
    r"ConstantOfShape|\w+Window|MaxRoiPool|MelWeightMatrix|NonZero|Range|RoiAlign|Unique"
)
# The windows of a volume have more axes than level 8K allows.
BEYOND_LEVEL = r"max_pool(3d)?\(a, 2[,)]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tosa")


def saved(model, inputs, folder, refusal=None, level="8k"):
    """None if the model is refused, as it must be."""
    if any(
        x.size == 0 for x in [*inputs, *run(model, dict(zip(names(model), inputs, strict=True)))]
    ):
        refusal = "has no elements"
    if refusal is None:
        return save_tosa(model, folder, level)
    with pytest.raises(plait.Error, match=refusal):
        save_tosa(model, folder)
    return None


def names(model):
    return [spec.name for spec in model.inputs]


def saved_row(row, folder, dtype="float32"):
    tensors = row.draw(dtype).for_plait()
    inputs = [x.numpy() for x in tensors]
    refusal = next((words for text, words in REFUSED.items() if re.search(text, row.source)), None)
    level = "none" if re.search(BEYOND_LEVEL, row.source) else "8k"
    return saved(plait.trace(row.function(plait), tensors), inputs, folder, refusal, level), inputs


@pytest.mark.exporter
@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_rows_keep_to_the_specification(row, folder):
    saved_row(row, folder)


@pytest.mark.zoo
@pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)
def test_rows_in_iree(row, folder):
    saved_row(row, folder, "float16")
    path, inputs = saved_row(row, folder)
    if path is not None:
        expected = row.function(torch_twin)(*row.draw("float32").for_torch())
        for actual, wanted in zip(run_tosa(path, inputs), expected, strict=True):
            wanted = wanted.detach().numpy()
            if wanted.dtype == np.int64:
                wanted = wanted.astype(np.int32)  # TOSA keeps the low 32 bits of a wide shift.
            assert_close(plait.tensor(actual.astype(wanted.dtype)), wanted, TOLERANCE)


@pytest.mark.zoo
@pytest.mark.parametrize("case", test_onnx_ops.BY_RUNTIME, ids=str)
def test_onnx_ops_in_iree(case, folder):
    model = load(case.model(), folder)
    inputs = list(case.inputs.values())
    refusal = "depends on the elements" if re.fullmatch(DATA_DEPENDENT, case.op) else None
    level = "none" if case.op == "MaxPool" and inputs[0].ndim == 5 else "8k"
    if path := saved(model, inputs, folder, refusal, level):
        for actual, wanted in zip(run_tosa(path, inputs), run(model, case.inputs), strict=True):
            assert_close(plait.tensor(np.astype(actual, wanted.dtype)), wanted, TOLERANCE)
