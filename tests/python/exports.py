"""Holds a saved ONNX file against the checker, ONNX Runtime and plait's own importer."""

import onnx

import plait
from onnx_graphs import assert_close, run, run_oracle


def save(model, folder, **options):
    path = folder / "saved.onnx"
    model.save(path, **options)
    onnx.checker.check_model(path, full_check=True)
    return path


def check_saved(model, folder, *examples, tolerance=1e-5, **options):
    """Each example maps input names to arrays. Gives the file as the onnx package reads it."""
    path = save(model, folder, **options)
    again = plait.load(path)
    assert [spec.name for spec in again.outputs] == [spec.name for spec in model.outputs]
    for inputs in examples:
        expected = run(model, inputs)
        for actual in run_oracle(path, inputs), run(again, inputs):
            for pair in zip(actual, expected, strict=True):
                assert_close(*pair, tolerance)
    return onnx.load(path)


def sizes_of(value):
    """The declared shape of an input or an output, with a name for each open size."""
    return tuple(dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim)
