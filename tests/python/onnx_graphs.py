"""Small ONNX models for the importer's tests, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import plait

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64"]


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by commas. An empty one is an input that is left out."""
    return helper.make_node(
        op, inputs.split(",") if inputs else [], outputs.split(","), **attributes
    )


def graph(nodes, inputs, stored=None, *, outputs="y", open_sizes=False):
    """`inputs` and `stored` map names to arrays. With `open_sizes`, only ranks are declared."""
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(value.dtype),
            [None] * value.ndim if open_sizes else value.shape,
        )
        for name, value in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split(",")]
    weights = [numpy_helper.from_array(value, name) for name, value in (stored or {}).items()]
    return helper.make_graph(nodes, "test", declared, results, weights)


def model(*arguments, opset=21, **options):
    return helper.make_model(
        graph(*arguments, **options), opset_imports=[helper.make_opsetid("", opset)], ir_version=10
    )


def load(proto, folder, **options):
    onnx.save(proto, folder / "model.onnx")
    return plait.load(folder / "model.onnx", **options)


def run(loaded, inputs):
    return [output.numpy() for output in loaded.run(inputs).values()]


def run_oracle(source, inputs):
    """`source` is a model or a path. Without rewrites, each op means what its own kernel does."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def with_output_ranks(source, inputs, outputs=None):
    """A valid file declares the rank of each output. The default is what the oracle gives."""
    for output, y in zip(source.graph.output, outputs or run_oracle(source, inputs), strict=True):
        dtype = helper.np_dtype_to_tensor_dtype(y.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * y.ndim))
    return source


def assert_close(actual, expected, tolerance=1e-5):
    """Equal shapes and dtypes, and floats within `tolerance` of the largest finite one."""
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, strict=True)
        return
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, strict=True)
