"""The standard's ops for transformers and losses, beyond the onnx package's own cases."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

import plait
from onnx_cases import Fed, case, codes, each, i32
from onnx_graphs import assert_close, floats, i64, load

# Cases of this opset are held against the onnx package's reference.
NEWEST = 29


def attention(*more, **options):
    key, value = Fed(floats(2, 2, 5, 4)), Fed(floats(2, 2, 5, 6))
    return case("Attention", floats(2, 4, 3, 4), key, value, *more, opset=NEWEST, **options)


def linear(length, *more, query_heads=4, value_heads=2, **options):
    query, key, value = (
        floats(2, length, 3 * query_heads),
        floats(2, length, 6) / 3,
        floats(2, length, 5 * value_heads),
    )
    return case(
        *("LinearAttention", query, Fed(key), Fed(value), *more),
        **{
            "q_num_heads": query_heads,
            "kv_num_heads": 2,
            "opset": NEWEST,
            "outputs": "y,state",
            **options,
        },
    )


def gates(*shape):
    return Fed(-np.abs(floats(*shape)))


def rates(*shape):
    return Fed(1 / (1 + np.exp(floats(*shape))))


def causal(length, *more, **options):
    operands = floats(2, 3, length), floats(3, 1, 3), *more
    return case("CausalConvWithState", *operands, opset=NEWEST, outputs="y,state", **options)


def grouped(indices, *more, **options):
    weights = floats(5, 4, 4)
    return case(
        "GroupedMatMul",
        floats(len(indices), 4),
        weights,
        Fed(indices),
        *more,
        opset=NEWEST,
        **options,
    )


PAST = Fed(floats(2, 2, 2, 4)), Fed(floats(2, 2, 2, 6))
LABELS = Fed(i64([[0, 2], [3, 3], [1, 0]]))

CASES = [
    attention(left_window_size=1, right_window_size=0),
    attention(Fed(floats(3, 7)), *PAST, left_window_size=2, right_window_size=1, softcap=2.0),
    attention(
        None, None, None, Fed(i64([2, 5])), is_causal=1, softmax_precision=TensorProto.DOUBLE
    ),
    *(
        attention(
            Fed(floats(3, 7) > 0),
            *PAST,
            is_causal=1,
            qk_matmul_output_mode=mode,
            outputs="y,k,v,scores",
        )
        for mode in range(4)
    ),
    replace(attention(qk_matmul_output_mode=3, outputs="y,,,scores"), opset=23),
    linear(4, update_rule="linear", scale=0.5),
    linear(1, Fed(floats(2, 2, 3, 5)), gates(2, 1, 6), update_rule="gated"),
    linear(
        3,
        None,
        gates(2, 3, 4),
        rates(2, 3, 1),
        query_heads=2,
        value_heads=4,
        v_num_heads=4,
        outputs="y,state,all",
    ),
    # This is longer than the loops that are unrolled.
    linear(130, None, gates(2, 130, 2), rates(2, 130, 2)),
    causal(5, floats(3), activation="silu"),
    causal(1, None, Fed(floats(2, 3, 4)), dilation=2),
    grouped(i64([[4, 0]])),
    grouped(i32(codes(np.uint8, 9, 2) % 5), floats(5, 4), transB=1),
    grouped(np.full((7, 3), 2)),
    case("GeGLU", floats(3, 4), Fed(floats(3, 4, seed=1)), approximate="tanh", opset=NEWEST),
    case("SwiGLU", floats(3, 4), Fed(floats(3, 4, seed=1)), alpha=0.5, opset=NEWEST),
    case("Gemm", floats(2, 4, 3), floats(5, 4), floats(5), transA=1, transB=1, opset=NEWEST),
    case("Gemm", floats(4), floats(4, 5), floats(5), transA=1, beta=2.0, opset=NEWEST),
    case("NegativeLogLikelihoodLoss", floats(3, 4, 2), LABELS, np.abs(floats(4)), ignore_index=3),
    case("SoftmaxCrossEntropyLoss", floats(3, 4, 2), LABELS, reduction="none", outputs="y,logs"),
]


@each(CASES)
def test_matches_the_oracle(case, device, tmp_path):
    case.check(tmp_path)


@each(
    [
        attention(softcap=2.0, left_window_size=1),
        linear(3, None, gates(2, 3, 2), rates(2, 3, 2)),
        grouped(i64([[4, 0], [4, 4], [1, 0]])),
    ]
)
def test_gradients_match_finite_differences(case, device, tmp_path):
    loaded = load(case.model(open_sizes=True), tmp_path)
    direction = floats(*case.operands[0].shape, seed=5)

    def loss(x):
        return plait.sin(loaded.run({**case.inputs, "x0": x})["y"]).sum()

    x = plait.tensor(case.operands[0], requires_grad=True)
    loss(x).backward()
    ahead, behind = (loss(case.operands[0] + step * direction).numpy() for step in (1e-2, -1e-2))
    assert_close((x.grad.numpy() * direction).sum(), (ahead - behind) / 2e-2, 1e-2)


def test_attention_in_a_window_stays_fused(tmp_path):
    windowed = attention(is_causal=1, left_window_size=1)
    launches = load(windowed.model(), tmp_path, device="cpu").explain(**windowed.inputs).launches
    assert [launch.name for launch in launches].count("attention") == 1


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (attention(None, PAST[0]), "given together"),
        (linear(2), "gated_delta"),
        (linear(2, update_rule="linear", query_heads=3), "3 heads cannot share 2"),
        (linear(2, None, gates(2, 1, 2), update_rule="gated"), "batch and length"),
        (causal(2, None, Fed(floats(2, 3, 1))), r"must be \[2, 3, 2\]"),
        (causal(2, dilation=0), "positive"),
        (grouped(i64([[5]])), "index 5"),
    ],
    ids=str,
)
def test_bad_nodes_are_named(case, message, tmp_path):
    case.check_refusal(tmp_path, message)
