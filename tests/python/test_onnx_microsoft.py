"""The ops of ONNX Runtime's own domain, against it, and whole models from its optimiser."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest

import plait
from exports import check_saved
from onnx_cases import Fed, case, codes, each, i32, microsoft
from onnx_graphs import assert_close, f32, floats, i64, load, run, run_oracle

X = floats(2, 3, 8)
GAIN, SHIFT, BIAS = (floats(8, seed=seed) for seed in range(3))
ANGLES = np.cos(floats(12, 8)), np.sin(floats(12, 8))
FLAGS = i32([[1, 1, 0], [0, 1, 1]])
CACHES = "y,keys,values"


def flags(*shape):
    """No query is left without a key."""
    mask = i32(floats(*shape) > 0)
    mask[..., 0] = 1
    return Fed(mask)


def attention(*more, width=24, **options):
    weights = floats(8, width) / 2, floats(width)
    return microsoft("Attention", X, *weights, *more, num_heads=2, **options)


def heads(*more, keys=5, **options):
    key, value = Fed(floats(2, keys, 8, seed=1)), Fed(floats(2, keys, 8, seed=2))
    return microsoft("MultiHeadAttention", X, key, value, *more, num_heads=2, **options)


def past(length, size=4):
    return [Fed(floats(2, 2, length, size, seed=seed)) for seed in (3, 4)]


def grouped(length, room, counts, *more, packed=False, **options):
    """Four heads share two. Each sample has its `counts` of tokens, with the `length` new ones."""
    query, key, value = (
        floats(len(counts), length, 16 * n, seed=i) for i, n in enumerate([4, 2, 2])
    )
    parts = (
        [np.concatenate([query, key, value], 2), None, None]
        if packed
        else [query, Fed(key), Fed(value)]
    )
    cache = [Fed(floats(len(counts), 2, room, 16, seed=seed)) for seed in (3, 4)]
    sizes = Fed(i32(counts) - 1), Fed(i32(max(counts)))
    return microsoft(
        *("GroupQueryAttention", *parts, *cache, *sizes, *more),
        **{"num_heads": 4, "kv_num_heads": 2, "outputs": CACHES, **options},
    )


def replaced(case, i, operand):
    return replace(case, operands=(*case.operands[:i], operand, *case.operands[i + 1 :]))


def embedding(segments, *more, **options):
    tables = floats(7, 8), floats(5, 8), floats(2, 8) if segments else None
    words = i32([[1, 6, 0], [3, 3, 2]])
    return microsoft(
        "EmbedLayerNormalization", words, segments, *tables, GAIN, SHIFT, *more, **options
    )


def convolution(*more, **options):
    operands = floats(1, 2, 4, 4), floats(3, 2, 3, 3), floats(3)
    return microsoft("FusedConv", *operands, *more, pads=[1] * 4, **options)


CASES = [
    attention(),
    attention(Fed(i32([2, 3])), scale=0.3),
    attention(Fed(i32([3, 2, 1, 0]))),
    attention(Fed(FLAGS), mask_filter_value=-2.0),
    attention(flags(2, 3, 3), None, Fed(floats(1, 2, 3, 3))),
    attention(width=28, qkv_hidden_sizes=[8, 8, 12]),
    attention(unidirectional=1, outputs="y,present"),
    attention(flags(2, 7), Fed(floats(2, 2, 2, 4, 4)), unidirectional=1, outputs="y,present"),
    microsoft(
        *("QAttention", codes(np.uint8, 2, 3, 8), codes(np.int8, 8, 24) // 2, floats(24)),
        *(f32(0.01), f32(0.02), Fed(i32([2, 3])), np.uint8(128), np.int8(0)),
        num_heads=2,
    ),
    heads(),
    heads(floats(24), Fed(i32([2, 5])), scale=0.7),
    heads(None, Fed(i32([2, 5, 0, 3, 6, 0, 5, 10]))),
    heads(None, flags(2, 5), Fed(floats(2, 1, 3, 5)), mask_filter_value=-3.0),
    heads(None, flags(2, 3, 5)),
    heads(keys=3, unidirectional=1),
    heads(floats(24), flags(2, 7), None, *past(4), keys=3, unidirectional=1, outputs=CACHES),
    microsoft("MultiHeadAttention", X, *past(5), floats(24), num_heads=2),
    grouped(3, 0, [3, 3]),
    grouped(3, 8, [3, 3], *ANGLES, do_rotary=1, packed=True),
    grouped(1, 5, [6, 4], *ANGLES, do_rotary=1, rotary_interleaved=1, scale=0.2),
    grouped(1, 5, [6, 6], *ANGLES, Fed(i64([[9], [2]])), do_rotary=1),
    grouped(3, 4, [7], local_window_size=2, softcap=1.5),
    grouped(1, 9, [5, 3], smooth_softmax=1),
    grouped(3, 4, [7], None, None, None, Fed(floats(1, 4, 3, 7)), floats(4)),
    grouped(3, 0, [3, 3], causal=0),
    grouped(3, 0, [3, 2], *ANGLES, do_rotary=1),
    grouped(4, 0, [4], *ANGLES, Fed(i64([[0, 0, 0, 0]])), do_rotary=1),
    grouped(3, 0, [3, 3], *ANGLES, Fed(i64([[2, 0, 0], [5, 1, 1]])), do_rotary=1),
    grouped(3, 4, [7], *ANGLES, Fed(i64([[2, 0, 7]])), do_rotary=1),
    attention(Fed(i32([[0], [1]])), mask_filter_value=-1e9),
    *(
        microsoft("MatMulIntegerToFloat", codes(np.uint8, 4, 4), codes(np.int8, 4, 4) // 2, *scales)
        for scales in [(floats(4), f32(0.1)), (floats(4, 1), floats(4)), (f32(0.1), floats(4, 1))]
    ),
    microsoft("RotaryEmbedding", floats(2, 3, 32), Fed(i64([4])), *ANGLES),
    microsoft("RotaryEmbedding", floats(2, 2, 3, 16), Fed(i64(FLAGS * 5)), *ANGLES, interleaved=1),
    microsoft(
        "RotaryEmbedding",
        floats(2, 3, 40),
        Fed(i64(FLAGS)),
        *ANGLES,
        num_heads=2,
        rotary_embedding_dim=16,
    ),
    microsoft("SkipLayerNormalization", X, Fed(floats(3, 8)), GAIN, epsilon=0.1),
    microsoft(
        "SkipLayerNormalization", X, Fed(X * X), GAIN, SHIFT, BIAS, outputs="y,mean,factor,sum"
    ),
    microsoft("SkipSimplifiedLayerNormalization", X, Fed(X * X), GAIN, BIAS, outputs="y,,,sum"),
    case("SimplifiedLayerNormalization", X, GAIN, epsilon=0.1),
    case("SimplifiedLayerNormalization", X, floats(3, 8), axis=1, outputs="y,factor"),
    embedding(None, outputs="y,counts"),
    embedding(Fed(FLAGS), Fed(i32([[1, 1, 0], [1, 0, 0]])), outputs="y,counts,sum"),
    embedding(Fed(FLAGS), None, Fed(i32([[4, 0, 2]])), outputs="y,counts"),
    microsoft(
        *("QEmbedLayerNormalization", FLAGS * 3, Fed(FLAGS)),
        *(
            codes(np.uint8, *shape, seed=i)
            for i, shape in enumerate([(7, 8), (5, 8), (2, 8), (8,), (8,)])
        ),
        *(Fed(FLAGS), *f32([0.01, 0.02, 0.03, 0.04, 0.05]), *np.uint8([90, 100, 110, 120, 130])),
        outputs="y,counts",
    ),
    microsoft("Gelu", X),
    microsoft("BiasGelu", X, BIAS),
    microsoft("FastGelu", X),
    microsoft("FastGelu", X, BIAS),
    microsoft("QuickGelu", X),
    microsoft("QuickGelu", X, alpha=1.0),
    microsoft("FusedMatMul", X, Fed(floats(2, 5, 8)), transB=1, alpha=0.5),
    microsoft(
        "FusedMatMul",
        floats(4, 2, 3, 5),
        floats(4, 2, 3, 6),
        transA=1,
        transBatchA=1,
        transBatchB=1,
    ),
    microsoft("FusedGemm", X[0], floats(4, 8), floats(4), transB=1, activation="Relu"),
    microsoft(
        "FusedGemm", X[0], floats(8, 4), alpha=2.0, activation="LeakyRelu", activation_alpha=0.3
    ),
    convolution(activation="Clip", activation_params=[-1.0, 2.0]),
    convolution(activation="HardSigmoid", activation_params=[0.1, 0.4]),
    convolution(Fed(floats(1, 3, 4, 4)), activation="Relu"),
]


@each(CASES)
def test_matches_onnx_runtime(case, device, tmp_path):
    case.check(tmp_path)


def test_multi_head_attention_gives_its_scores(device, tmp_path):
    scored = heads(None, flags(2, 7), None, *past(4), keys=3, outputs=f"{CACHES},scores")
    proto = scored.model()
    # ONNX Runtime cannot infer it.
    proto.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    scored.compare(run(load(proto, tmp_path), scored.inputs), scored.oracle(proto))


def test_the_forms_that_only_gpu_kernels_have_mean_the_plain_ones(device, tmp_path):
    query, key, value = (floats(2, 3, 2, 4, seed=seed) for seed in range(3))
    flat = [x.reshape(2, 3, 8) for x in (query, key, value)]
    square = flags(2, 1, 5, 5)

    def multi_head(*operands):
        return microsoft("MultiHeadAttention", *operands, floats(24), num_heads=2)

    for form, plain in [
        (multi_head(np.stack([query, key, value], 3), None, None), multi_head(*flat)),
        (multi_head(flat[0], np.stack([key, value], 3), None), multi_head(*flat)),
        (attention(square), attention(square.value[:, 0, :3, :3])),
    ]:
        actual = run(load(form.model(), tmp_path), form.inputs)
        form.compare(actual, plain.oracle(plain.model()))


def test_the_zero_points_and_scales_of_a_lie_along_its_columns(device, tmp_path):
    """As the schema says. ONNX Runtime has no kernel for it."""
    a, b, scale, zero = codes(np.uint8, 3, 3), codes(np.int8, 3, 3), floats(3), codes(np.uint8, 3)
    product = microsoft("MatMulIntegerToFloat", a, b, scale, f32(0.5), zero)
    expected = (f32(a) - zero) * scale @ b * 0.5
    assert_close(*run(load(product.model(), tmp_path), product.inputs), expected)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (attention(width=27), "2 heads"),
        (attention(Fed(i32([1, 2, 3]))), "does not fit a batch of 2"),
        (attention(past_present_share_buffer=1), "past_present_share_buffer=1"),
        (heads(None, None, None, *past(4), i32(2)), "past_sequence_length"),
        (grouped(1, 2, [9]), "cannot be 9"),
        (grouped(1, 2, [3], kv_num_heads=0), "0 heads"),
        (replaced(grouped(1, 2, [3]), 5, Fed(i32([9]))), "out of range"),
        (replaced(grouped(1, 8, [3]), 5, Fed(i32([-1]))), "out of range"),
        (replaced(grouped(3, 8, [7]), 5, Fed(i32([1]))), "out of range"),
        (replaced(grouped(1, 8, [3, 3]), 5, Fed(i32([2]))), "does not fit a batch of 2"),
        (replaced(grouped(3, 4, [7]), 1, Fed(floats(1, 2, 32))), "as many new keys"),
        (grouped(1, 4, [5], *ANGLES, Fed(i64([[-1]])), do_rotary=1), "out of range"),
        (grouped(3, 4, [7], *ANGLES, Fed(i64([[2]])), do_rotary=1), "do not fit a length of 3"),
        (microsoft("RotaryEmbedding", floats(2, 3, 32), Fed(i64([-1])), *ANGLES), "out of range"),
        (grouped(3, 4, [7], local_window_size=0), "holds no key"),
        (heads(unidirectional=1), "cannot have 5 new keys"),
        (heads(None, Fed(i32([9, 5]))), "out of range"),
        (heads(None, Fed(i32([[0], [1]]))), "does not fit 5 keys"),
        (replaced(embedding(None), 0, i32([[1, -1, 0]])), "out of range"),
        (convolution(activation="Loop"), "activation=Loop"),
    ],
    ids=str,
)
def test_bad_nodes_are_named(case, message, tmp_path):
    case.check_refusal(tmp_path, message)


@pytest.mark.zoo
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "fusions"),
    [
        ("bert", {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization", "BiasGelu"}),
        ("gpt2", {"SkipLayerNormalization", "FastGelu"}),
    ],
)
def test_runs_what_the_optimizer_makes(kind, fusions, device, tmp_path):
    import torch
    import transformers
    from onnxruntime.transformers import optimizer

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 50}
    config = transformers.AutoConfig.for_model(
        kind, **sizes, initializer_range=0.2, use_cache=False
    )

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = transformers.AutoModel.from_config(config, attn_implementation="eager")

        def forward(self, input_ids, attention_mask):
            return self.inner(input_ids=input_ids, attention_mask=attention_mask)[0]

    def tokens(batch, length):
        mask = np.arange(length) < length - np.arange(batch)[:, None]
        return {"input_ids": i64(codes(np.uint8, batch, length) % 50), "attention_mask": i64(mask)}

    path = tmp_path / "model.onnx"
    torch.onnx.export(
        Encoder().eval(),
        tuple(map(torch.tensor, tokens(2, 5).values())),
        path,
        input_names=list(tokens(2, 5)),
        dynamic_axes={key: {0: "batch", 1: "length"} for key in tokens(2, 5)},
        opset_version=17,
        dynamo=False,
    )
    optimizer.optimize_model(str(path), kind, 4, 32, opt_level=0).save_model_to_file(str(path))
    assert fusions <= {each.op_type for each in onnx.load(path).graph.node}

    loaded = plait.load(path)
    examples = tokens(1, 4), tokens(3, 9)
    for inputs in examples:
        assert_close(run(loaded, inputs)[0], run_oracle(path, inputs)[0])
    launches = Counter(
        op
        for each in plait.load(path, device="cpu").explain(**inputs).launches
        for op in each.name.split("+")
    )
    assert (launches["attention"], launches["layer_norm"]) == (2, 5)
    check_saved(loaded, tmp_path, *examples)
