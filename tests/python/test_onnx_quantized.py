"""Quantised and packed ONNX ops, and whole models from ONNX Runtime's quantisers."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from onnxruntime import quantization

import plait
from exports import check_saved, save
from onnx_cases import Fed, case, codes, each, i32, microsoft
from onnx_graphs import assert_close, f32, floats, i64, load, model, node, run, run_oracle

U8, I8 = np.uint8, np.int8


def scales(*shape):
    return (np.abs(floats(*shape)) + 0.5) / 50


def coded(dtype, *shape, seed=0):
    """Codes, their scale and their zero point."""
    return codes(dtype, *shape, seed=seed), f32(0.021), dtype(100 if dtype is U8 else -7)


def result(scale, dtype=U8):
    return f32(scale), dtype(120 if dtype is U8 else 3)


def weights(*shape, channels):
    """As quantisers make them for a CPU that sums pairs of products in 16 bits."""
    return codes(I8, *shape) // 2, scales(channels), np.zeros(channels, I8)


def n_bits(bits, depth=80, block=32, zero_points=None, order=None, bias=None):
    blocks = -(-depth // block)
    zero_points = {
        None: None,
        "packed": codes(U8, 6, -(-blocks * bits // 8)),
        "floats": floats(6, blocks) + 2,
    }[zero_points]
    return microsoft(
        *("MatMulNBits", floats(2, 3, depth), codes(U8, 6, blocks, block * bits // 8)),
        *(scales(6, blocks), zero_points, order, bias),
        K=depth,
        N=6,
        bits=bits,
        block_size=block,
    )


def softmax_of_opset(opset):
    softmax = microsoft("QLinearSoftmax", *IMAGE, f32(1 / 256), U8(0), axis=2, tolerance=1)
    softmax.attributes["opset"] = opset
    return softmax


def int4(*shape):
    return (codes(I8, *shape) // 16).astype(ml_dtypes.int4)


def packed(name, shape=(2, 512), **attributes):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    payload = codes(U8, np.prod(shape) // elements * size)
    return case("DequantizePacked", payload, format=name, shape=shape, opset=29, **attributes)


IMAGE = coded(U8, 2, 4, 6, 5)
ROWS = i64([[4, 0], [-1, 2]])
THREE = "y,scale,zero_point"

CASES = [
    case("QuantizeLinear", floats(2, 3, 4) * 3, scales(3), codes(I8, 3), opset=13),
    case("QuantizeLinear", floats(5), f32(0.01), opset=10),
    case(
        "QuantizeLinear", floats(3, 7), scales(3, 2), block_size=4, output_dtype=TensorProto.INT16
    ),
    case("DequantizeLinear", codes(U8, 2, 3), scales(2), codes(U8, 2), axis=0, opset=13),
    case("DequantizeLinear", i32([1 << 20, -5]), f32([0.5]), opset=13),
    case("DequantizeLinear", codes(I8, 2, 3), np.float16(0.25), opset=19),
    case("DynamicQuantizeLinear", floats(3, 40), outputs=THREE),
    case("DynamicQuantizeLinear", -np.abs(floats(7)), outputs=THREE),
    case("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs=THREE),
    case(
        "MatMulInteger", codes(U8, 2, 3, 700), codes(U8, 700, 5), Fed(np.array(9, U8)), codes(U8, 5)
    ),
    case("MatMulInteger", codes(I8, 2, 3, 9), Fed(codes(I8, 2, 9, 4))),
    case("MatMulInteger", codes(U8, 300), codes(U8, 300, 2), U8(255)),
    # The sums are odd, and far beyond the integers of float32.
    case("MatMulInteger", np.full((2, 1025), 255, U8), np.full((1025, 3), 255, U8)),
    case("ConvInteger", np.full((1, 65, 3, 3), 255, U8), np.full((2, 65, 3, 3), 255, U8)),
    case("ConvInteger", np.full((1, 3, 602), 255, U8), np.full((2, 3, 601), 255, U8)),
    case(
        "ConvInteger",
        codes(U8, 2, 80, 5, 5),
        codes(U8, 4, 40, 3, 3),
        U8(7),
        U8(200),
        group=2,
        pads=[1, 0, 2, 1],
    ),
    case("ConvInteger", codes(U8, 1, 2, 19, 19), codes(U8, 3, 2, 17, 17), U8(9), strides=[2, 1]),
    case("QLinearMatMul", *coded(U8, 2, 3, 300), *weights(300, 5, channels=5), *result(0.9)),
    case("QLinearMatMul", *coded(I8, 3, 9), *coded(I8, 9, 4), *result(0.1, I8), opset=10),
    case(
        "QLinearConv",
        *IMAGE,
        *weights(6, 4, 3, 3, channels=6),
        *result(0.3),
        i32(range(0, 6000, 1000)),
        pads=[1] * 4,
    ),
    case(
        "QLinearConv",
        *IMAGE,
        *weights(4, 1, 3, 2, channels=4),
        *result(0.1),
        group=4,
        auto_pad="SAME_UPPER",
    ),
    microsoft("QuantizeLinear", floats(2, 3), scales(3), codes(np.int16, 3), axis=1),
    microsoft("DequantizeLinear", *coded(I8, 4)),
    microsoft(
        "QGemm",
        *coded(U8, 3, 9),
        *weights(4, 9, channels=4),
        i32([1, 900, -4000, 0]),
        *result(0.1),
        transB=1,
    ),
    microsoft("QGemm", *coded(U8, 9, 3), *weights(9, 4, channels=4), transA=1, alpha=0.5),
    microsoft(
        "MatMulIntegerToFloat",
        codes(U8, 2, 3, 9),
        codes(U8, 9, 4),
        f32(0.1),
        scales(4),
        U8(3),
        codes(U8, 4),
        floats(4),
    ),
    microsoft("DynamicQuantizeMatMul", floats(2, 3, 9), *weights(9, 4, channels=4), floats(4)),
    # ONNX Runtime computes these in other orders or by tables, so a code may be off by one.
    microsoft("QLinearAdd", *IMAGE, *coded(U8, 5, seed=1), *result(0.04), tolerance=1),
    microsoft("QLinearMul", *coded(I8, 3, 4), *coded(I8, 4), *result(0.05, I8), tolerance=1),
    microsoft("QLinearSigmoid", *IMAGE, f32(1 / 256), U8(0), tolerance=1),
    microsoft("QLinearLeakyRelu", *IMAGE, *result(0.03), alpha=0.2, tolerance=1),
    softmax_of_opset(11),
    softmax_of_opset(13),
    microsoft("QLinearWhere", floats(5) > 0, *IMAGE, *coded(U8, 6, 5), *result(0.03), tolerance=1),
    microsoft(
        "QLinearAveragePool", *IMAGE, *result(0.02), kernel_shape=[3, 2], pads=[1] * 4, tolerance=1
    ),
    microsoft(
        "QLinearAveragePool",
        *IMAGE,
        *result(0.02),
        kernel_shape=[2, 2],
        channels_last=1,
        tolerance=1,
    ),
    microsoft("QLinearGlobalAveragePool", *IMAGE, *result(0.01), channels_last=0, tolerance=1),
    microsoft("QLinearGlobalAveragePool", *IMAGE, *result(0.01), channels_last=1, tolerance=1),
    microsoft("QLinearConcat", *result(0.03), *IMAGE, *coded(U8, 2, 1, 6, 5), axis=1, tolerance=1),
    *(n_bits(bits, zero_points=kind) for bits in (2, 4, 8) for kind in (None, "packed")),
    n_bits(4, zero_points="floats", bias=floats(6)),
    n_bits(4, 64, 16, zero_points="floats", order=i32(np.arange(64) * 7 % 4)),
    microsoft("GatherBlockQuantized", codes(U8, 5, 24), Fed(ROWS), scales(5, 3), block_size=16),
    microsoft(
        "GatherBlockQuantized",
        codes(U8, 5, 24),
        Fed(ROWS),
        scales(5, 3),
        codes(U8, 5, 2),
        block_size=16,
    ),
    microsoft(
        "GatherBlockQuantized",
        codes(U8, 5, 32),
        Fed(i64([9, 1])),
        scales(5, 2),
        block_size=16,
        bits=8,
    ),
    *(
        case("Pack", codes(U8, 3, 11, 2) % radix, axis=1, opset=29, output_type=word, **grouping)
        for word in (TensorProto.UINT8, TensorProto.UINT32)
        for radix, grouping in [(8, {"bits": 3}), (3, {"radix": 3, "group_size": 39})]
    ),
    case("Unpack", codes(U8, 5, 2), i64(7), bits=5, axis=0, opset=29),
    case("Unpack", codes(np.uint32, 2, 4), i64(13), radix=128, group_size=8, opset=29),
    *(packed(name) for name in GGUF_FORMATS if not re.match("gguf:iq[123]", name)),
    packed("gguf:q4_k", (0, 256)),
    packed("gguf:q8_0", (64,), output_dtype=TensorProto.DOUBLE),
]


@each(CASES)
def test_matches_the_oracle(case, device, tmp_path):
    case.check(tmp_path)


@pytest.mark.parametrize(("axis", "blocked"), [(0, 1), (1, 0), (1, 1)])
def test_gathers_blocks_of_int4(axis, blocked, device, tmp_path):
    shape = (2, 20) if blocked == 0 else (20, 2)
    stored = {"table": int4(20, 20), "scales": scales(*shape), "zeros": int4(*shape)}
    options = {"gather_axis": axis, "quantize_axis": blocked, "block_size": 16}
    gather = node("GatherBlockQuantized", "table,x,scales,zeros", domain="com.microsoft", **options)
    inputs = {"x": i64([[17, 0], [-1, 2]])}
    proto = model([gather], inputs, stored, open_sizes=True)
    proto.opset_import.add(domain="com.microsoft", version=1)
    assert_close(run(load(proto, tmp_path), inputs)[0], run_oracle(proto, inputs)[0])


def test_stored_codes_are_not_trained_and_are_saved_as_codes(device, tmp_path):
    stored = {"codes": int4(32, 4), "scales": scales(2, 4), "zeros": int4(2, 4)}
    nodes = [
        node("DequantizeLinear", "codes,scales,zeros", "w", axis=0, block_size=16),
        node("MatMul", "x,w"),
    ]
    inputs = {"x": floats(3, 32)}
    proto = model(nodes, inputs, stored)
    loaded = load(proto, tmp_path)
    assert not loaded.state_dict()
    assert_close(run(loaded, inputs)[0], run_oracle(proto, inputs)[0])
    saved = check_saved(loaded, tmp_path, inputs)
    assert TensorProto.INT4 in {each.data_type for each in saved.graph.initializer}


def test_zero_points_may_differ_by_row_and_by_channel(device, tmp_path):
    """ONNX Runtime has neither."""
    a, b, zeros = codes(U8, 3, 4), codes(I8, 4, 3), codes(U8, 3)
    centred = a.astype(np.int32) - zeros[:, None]
    product = case("MatMulInteger", a, b, zeros)
    assert_close(run(load(product.model(), tmp_path), product.inputs)[0], centred @ b)
    conv = case("ConvInteger", b[None], a[..., None], None, zeros)
    assert_close(run(load(conv.model(), tmp_path), conv.inputs)[0][0], centred @ b)


def test_integer_products_do_not_overflow_in_float16(device, tmp_path):
    product = case("MatMulInteger", np.full((2, 600), 255, U8), np.full((600, 3), 255, U8))
    (y,) = run(load(product.model(), tmp_path, dtype="float16"), product.inputs)
    np.testing.assert_allclose(y, 600 * 255 * 255, rtol=1e-3)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (case("QuantizeLinear", floats(2), f32(1), I8(0), output_dtype=2), "zero point is int8"),
        (case("MatMulInteger", codes(U8, 2, 256), codes(U8, 300, 2)), "cannot multiply"),
        (case("MatMulInteger", codes(U8, 2, 3), codes(U8, 3, 2), None, codes(U8, 5)), r"\[5\]"),
        (case("MatMulInteger", i32([[1]]), i32([[1]])), "8 bits wide"),
        (case("ConvInteger", codes(U8, 1, 3, 4), codes(U8, 2, 400, 1)), "3 channels"),
        (case("Pack", codes(U8, 4), bits=2, radix=3, opset=29), "either bits"),
        (case("Pack", codes(U8, 4), radix=3, group_size=2**40, opset=29), "63 bits"),
        (case("Unpack", codes(U8, 4), i64(2**62), bits=4, opset=29), "4 words"),
        (case("DequantizePacked", codes(U8, 17), format="gguf:q4_0", shape=[32], opset=29), "18"),
        (case("DequantizePacked", codes(U8, 18), format="q9", shape=[32], opset=29), "q9"),
        (
            microsoft(
                "MatMulNBits", floats(2, 16), codes(U8, 1, 1, 8), scales(1), K=16, N=1, block_size=0
            ),
            "positive",
        ),
    ],
    ids=str,
)
def test_bad_nodes_are_named(case, message, tmp_path):
    case.check_refusal(tmp_path, message)


def small_cnn():
    nodes = [
        node("Conv", "x,w0,b0", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("Conv", "b,w1", "c", pads=[1] * 4),
        node("Sigmoid", "c", "d"),
        node("Mul", "c,d", "e"),
        node("Add", "b,e", "f"),
        node("MaxPool", "f", "g", kernel_shape=[2, 2], strides=[2, 2]),
        node("GlobalAveragePool", "g", "h"),
        node("Flatten", "h", "i"),
        node("Gemm", "i,w2,b2", transB=1),
    ]
    shapes = {"w0": (32, 3, 3, 3), "b0": (32,), "w1": (32, 32, 3, 3), "w2": (10, 32), "b2": (10,)}
    return nodes, shapes, (2, 3, 8, 8)


def small_transformer():
    nodes = [
        *(node("MatMul", f"x,w{name}", name) for name in "qkv"),
        node("Transpose", "k", "turned", perm=[0, 2, 1]),
        node("MatMul", "q,turned", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares,v", "mixed"),
        node("Add", "x,mixed", "sum"),
        node("LayerNormalization", "sum,gain", "normalized"),
        node("MatMul", "normalized,up", "wide"),
        node("Relu", "wide", "active"),
        node("MatMul", "active,down"),
    ]
    shapes = {"wq": (16, 16), "wk": (16, 16), "wv": (16, 16), "gain": (16,)}
    return nodes, {**shapes, "up": (16, 300), "down": (300, 16)}, (2, 5, 16)


def stored_bytes(path):
    return sum(numpy_helper.to_array(each).nbytes for each in onnx.load(path).graph.initializer)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, shape):
        self.samples = ({"x": floats(*shape, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("scheme", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize("network", [small_cnn, small_transformer])
def test_runs_what_the_quantizers_make(network, scheme, per_channel, device, tmp_path):
    nodes, shapes, shape = network()
    stored = {name: floats(*size, seed=i) / 5 for i, (name, size) in enumerate(shapes.items())}
    inputs = {"x": floats(*shape, seed=9)}
    proto = model(nodes, inputs, stored, open_sizes=True)
    proto.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    source, path = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    onnx.save(proto, source)
    options = {"per_channel": per_channel, "reduce_range": True}
    if scheme == "dynamic":
        quantization.quantize_dynamic(source, path, **options)
    else:
        options |= {"activation_type": quantization.QuantType.QUInt8}
        form = quantization.QuantFormat[scheme]
        quantization.quantize_static(source, path, Samples(shape), form, **options)

    loaded = plait.load(path)
    (expected,) = run_oracle(path, inputs)
    saved = save(loaded, tmp_path)
    # A number at the edge between two codes may fall to either side. That is one step in 255.
    for (actual,) in run(loaded, inputs), run(plait.load(saved), inputs), run_oracle(saved, inputs):
        assert_close(actual, expected, 2 / 255)
    assert stored_bytes(saved) < 1.2 * stored_bytes(path)
    if scheme != "dynamic":
        assert not [name for name, _ in loaded.named_parameters() if "scale" in name]
