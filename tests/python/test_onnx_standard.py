"""The onnx package's own node cases. What docs/onnx.md promises must pass, and the rest must be
refused: never answered wrongly."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import plait
from onnx_graphs import DTYPES, load

MANUAL = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
OPS = set(re.findall(r"\b[A-Z]\w+", "".join(re.findall(r"^\| [a-z].*", MANUAL, re.MULTILINE))))
CODES = {helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in DTYPES}

# The forms of those ops that the manual lists as lacking: for part of a case's name, of its error.
LACKING = {
    r"attention.*(softcap|qk_matmul|window)(?!.*(expanded|default))": "Attention",
    r"batchnorm.*training_mode": "output 1 of BatchNormalization",
    r"dropout.*mask": "output 1 of Dropout",
    r"maxpool_with_argmax": "output 1 of MaxPool",
    r"resize.*tf_crop": "tf_crop_and_resize",
    r"resize.*not_(larger|smaller)": "keep_aspect_ratio_policy",
    r"scatter.*_(mul|max|min|mean)": "with reduction=",
}

# Cases that plait answers otherwise, and why.
DIFFERENT = {
    r"training_dropout(_default)?$": "it expects the random numbers of NumPy",
    r"averagepool_3d.*pad_is_1_ceil_mode_is_True": "it counts the overhang; ONNX Runtime does not",
    r"attention_4d_causal_fp16_expanded": "it rounds each step to float16, and plait only the last",
    r"logsoftmax_small_log_probability_float(32|64)(?!.*ver29)": "log(1 + tiny) rounds to zero",
}

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # The cases overflow on purpose.
    CASES = collect_testcases(None)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def check(case, folder):
    loaded = load(case.model, folder)
    for inputs, outputs in case.data_sets:
        named = {spec.name: as_array(x) for spec, x in zip(loaded.inputs, inputs, strict=True)}
        results = loaded.run(named).values()
        for actual, expected in zip(results, map(as_array, outputs), strict=True):
            assert actual.dtype == expected.dtype.name
            rtol = case.rtol
            if actual.dtype == "bfloat16":  # As in the package's own runner.
                rtol, expected = max(rtol, 2**-6), expected.astype(np.float32)
            np.testing.assert_allclose(actual.numpy(), expected, rtol, case.atol, strict=True)


def ops_in(graph):
    inner = (ops_in(attribute.g) for node in graph.node for attribute in node.attribute)
    return {node.op_type for node in graph.node}.union(*inner)


def refusal_of(case):
    """A pattern for the error that the case must get, if any."""
    graph = case.model.graph
    if missing := ops_in(graph) - OPS:
        return "|".join(missing)
    if {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]} - CODES:
        return "support"
    return entry_for(case, LACKING)


def entry_for(case, table):
    return next((entry for name, entry in table.items() if re.search(name, case.name)), None)


@pytest.mark.parametrize("case", [c for c in CASES if not refusal_of(c)], ids=lambda c: c.name)
def test_passes(case, tmp_path, request):
    if reason := entry_for(case, DIFFERENT):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    check(case, tmp_path)


@pytest.mark.parametrize("case", [c for c in CASES if refusal_of(c)], ids=lambda c: c.name)
def test_is_refused(case, tmp_path):
    with pytest.raises(plait.Error, match=refusal_of(case)):
        check(case, tmp_path)
