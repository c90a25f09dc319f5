"""Counts the onnx package's node cases that plait and ONNX Runtime pass, by that package's rules.

python benchmarks/conformance.py [--device cuda]
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.runner import Runner

from plait import onnx_backend


def node_cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases overflow on purpose.
        return collect_testcases(None)


def as_value(stored: Any) -> Any:
    """An array, a list of them, or None."""
    if isinstance(stored, onnx.TensorProto):
        return onnx.numpy_helper.to_array(stored)
    if isinstance(stored, list):
        return [as_value(item) for item in stored]
    return stored if stored is None else np.asarray(stored)


def compare(case: TestCase, expected: Any, actual: Any) -> None:
    """The package's own comparison, which cannot go through sequences of scalars or None."""
    if isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected)
        for pair in zip(expected, actual, strict=True):
            compare(case, *pair)
    elif expected is None:
        assert actual is None
    else:
        Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)


def check(case: TestCase, run: Callable[[list[Any]], Any]) -> None:
    for inputs, outputs in case.data_sets or []:
        compare(case, as_value(list(outputs)), list(run(as_value(list(inputs)))))


def onnx_runtime(model: onnx.ModelProto) -> Callable[[list[Any]], Any]:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [value.name for value in model.graph.input]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def passes(case: TestCase, prepare: Callable[[Any], Callable[[list[Any]], Any]]) -> bool:
    try:
        check(case, prepare(case.model))
    except Exception:
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    onnxruntime.set_default_logger_severity(4)
    cases = node_cases()
    print(f"onnx {onnx.__version__}: {len(cases)} node cases")
    for name, prepare in {
        f"plait on {device}": lambda model: onnx_backend.prepare(model, device).run,
        f"ONNX Runtime {onnxruntime.__version__} on cpu": onnx_runtime,
    }.items():
        count = sum(passes(case, prepare) for case in cases)
        print(f"{name}: {count} ({count / len(cases):.1%})")


if __name__ == "__main__":
    main()
