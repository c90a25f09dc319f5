"""ONNX's ops at the ends of their ranges: float16 that must not overflow, and bad indices."""

from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

import plait
from exports import check_saved
from onnx_cases import Fed, case, each, i32, microsoft
from onnx_graphs import floats, i64, load, run, run_oracle


def f16(values):
    return np.array(values, np.float16)


LARGE, ONES = f16([[[40000, 0]]]), f16([1, 1])
ROW = f16([[300, 300]])
KEYS = Fed(f16([[[1], [-2], [3]]])), Fed(f16([[[1], [2], [6]]]))
PADDING = Fed(i32([[0, 0, 0]]))
TABLE = f16([[40000, 0], [0, 40000]])

HALVES = [
    microsoft("SkipLayerNormalization", LARGE, Fed(LARGE), ONES),
    microsoft("SkipLayerNormalization", LARGE, Fed(-LARGE), ONES, ONES, LARGE[0, 0]),
    microsoft("SkipSimplifiedLayerNormalization", LARGE, Fed(LARGE), ONES),
    microsoft(
        "EmbedLayerNormalization",
        i32([[0, 1]]),
        None,
        TABLE,
        TABLE,
        None,
        ONES,
        ONES,
        outputs="y,counts",
    ),
    microsoft("BiasGelu", -LARGE, f16([-40000, 1])),
    microsoft("FastGelu", -LARGE, f16([-40000, 1])),
    microsoft("FusedMatMul", ROW, ROW.T, alpha=0.125),
    *(
        microsoft(
            "MultiHeadAttention", f16([[[1]]]), *KEYS, None, PADDING, *bias, num_heads=1, **fill
        )
        for bias, fill in [
            ((), {"mask_filter_value": -1e9}),
            ((), {}),
            ((Fed(f16([[[[3, 2, -1]]]])),), {}),
        ]
    ),
    microsoft(
        "Attention",
        KEYS[1].value,
        f16([[1, 1, 1]]),
        f16([0, 0, 0]),
        PADDING,
        num_heads=1,
        mask_filter_value=-1e12,
    ),
    case("Gemm", ROW, ROW.T, alpha=0.125),
    case("Gemm", ROW / 300, ROW.T * -100, f16([40000]), beta=2.0),
    case("Mean", LARGE, LARGE),
    case("Sum", LARGE, LARGE, -LARGE),
    case("Einsum", ROW, ROW, f16([[0.01, 0.01]]), equation="ij,ij,ik->ik"),
]


def in_float32(operand):
    if isinstance(operand, Fed):
        return Fed(in_float32(operand.value))
    is_half = operand is not None and operand.dtype == np.float16
    return operand.astype(np.float32) if is_half else operand


@each(HALVES)
@pytest.mark.parametrize("op_by_op", [False, True])
def test_float16_gives_the_rounded_result_of_float32(case, op_by_op, device, tmp_path):
    wide = replace(case, operands=tuple(map(in_float32, case.operands)))
    expected = wide.oracle(wide.model())[0].astype(np.float16)
    assert np.isfinite(expected).all()
    actual = run(load(case.model(), tmp_path).train(op_by_op), case.inputs)[0]
    np.testing.assert_allclose(actual, expected, rtol=2e-3, strict=True)


def test_rms_normalization_has_the_dtype_of_its_scale(device, tmp_path):
    scale = np.float32([1e5, 1])
    norm = case("RMSNormalization", f16([[3, 3]]), scale, opset=23)
    np.testing.assert_allclose(
        *run(load(norm.model(), tmp_path), norm.inputs), scale[None], rtol=1e-5, strict=True
    )


HEADS = floats(1, 2, 3, 4)
CELL = floats(3, 1, 2), floats(1, 2, 2), floats(1, 2, 2), None


@each(
    [
        *(
            case("Attention", *[HEADS] * 3, None, None, None, Fed(i64([n])), opset=24)
            for n in (-1, 4)
        ),
        case(
            "RotaryEmbedding", HEADS, floats(5, 2), floats(5, 2), Fed(i64([[0, -1, 2]])), opset=23
        ),
        *(case("RNN", *CELL, Fed(i32([n])), hidden_size=2) for n in (-1, 4)),
        case("MaxUnpool", floats(1, 1, 2), Fed(i64([[[0, -1]]])), kernel_shape=[2], strides=[2]),
        case("GroupedMatMul", floats(2, 3), floats(2, 3, 4), Fed(i64([[0], [-1]])), opset=29),
    ]
)
def test_a_length_or_an_index_out_of_range_is_an_error(case, device, tmp_path):
    case.check_refusal(tmp_path, "out of range")


def test_the_inputs_of_a_scan_have_one_length_even_after_saving(device, tmp_path):
    proto = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        g (float[M] a, float[N] b) => (float[M] y) {
            y = Scan(a, b) <num_scan_inputs = 2, body = f (float p, float q) => (float r) {
                r = Add(p, q)
            }>
        }""")
    loaded = load(proto, tmp_path)
    check_saved(loaded, tmp_path, {"a": floats(2), "b": floats(2)})
    uneven = {"a": floats(2), "b": floats(3)}
    with pytest.raises(plait.Error, match="differ by 1"):
        run(loaded, uneven)
    with pytest.raises(plait.Error, match="out of range"):
        run(plait.load(tmp_path / "saved.onnx"), uneven)
    with pytest.raises(Exception, match="out of data bounds"):
        run_oracle(tmp_path / "saved.onnx", uneven)
