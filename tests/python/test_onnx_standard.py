"""The onnx package's own node cases. Each passes, unless onnx_failures.py says why not."""

import copy
import re

import onnx
import pytest

import onnx_ops
import plait
from conformance import check, node_cases
from onnx_failures import DIFFERENT, DIFFERENT_ON_GPU, REFUSED
from plait import onnx_backend

CASES = node_cases()


def entry_for(case, table):
    return next((entry for name, entry in table.items() if re.search(name, case.name)), None)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@each([case for case in CASES if not entry_for(case, REFUSED)])
def test_passes(case, device, request):
    if reason := entry_for(case, DIFFERENT if device == "cpu" else DIFFERENT | DIFFERENT_ON_GPU):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    check(case, onnx_backend.prepare(case.model, device).run)


@each([case for case in CASES if entry_for(case, REFUSED)])
def test_is_refused(case):
    with pytest.raises(plait.Error, match=entry_for(case, REFUSED)):
        onnx_backend.prepare(case.model)


@pytest.mark.exporter
@pytest.mark.parametrize("open_sizes", [False, True], ids=["fixed", "open"])
@each([case for case in CASES if not entry_for(case, REFUSED | DIFFERENT)])
def test_passes_after_saving(case, open_sizes, tmp_path):
    source = copy.deepcopy(case.model)
    for value in source.graph.input if open_sizes else []:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    onnx_backend.prepare(source).model.save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx")
    onnx.checker.check_model(saved)
    check(case, onnx_backend.prepare(saved).run)


@pytest.mark.parametrize("name", REFUSED | DIFFERENT | DIFFERENT_ON_GPU)
def test_a_known_failure_names_some_case(name):
    assert any(re.search(name, case.name) for case in CASES)


def test_the_table_of_ops_is_current():
    assert onnx_ops.PAGE.read_text(encoding="utf-8") == onnx_ops.page(), "run docs/onnx_ops.py"
