"""Grouped attention, rotary embedding and cache updates stay whole in the graph, and are fused."""

from collections import Counter

import keras
import pytest
import torch

import plait
from exports import check_saved
from onnx_cases import case
from onnx_graphs import floats, i64, load
from test_onnx_microsoft import ANGLES, CACHES, flags, grouped, heads, past
from test_onnx_transformers import PAST, attention
from torch_programs import Function, archive, randn

pytestmark = pytest.mark.filterwarnings("ignore")


def from_onnx(node):
    return lambda folder, **options: (load(node.model(), folder, **options), node.inputs)


def from_torch(folder, **options):
    def attend(_, q, k):
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, k, is_causal=True, enable_gqa=True
        )

    q, k = randn(2, 4, 5, 8), randn(2, 2, 7, 8)
    free = {0: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO}
    path = folder / "m.pt2"
    path.write_bytes(archive(Function(attend), q, k, dynamic_shapes=((free, free),)))
    model = plait.load(path, **options)
    return model, {spec.name: x.numpy() for spec, x in zip(model.inputs, (q, k), strict=True)}


def from_keras(folder, **options):
    x = keras.Input((None, 8), name="x")
    y = keras.layers.GroupQueryAttention(4, 4, 2)(x, x, use_causal_mask=True)
    keras.Model(x, y).save(folder / "m.keras")
    return plait.load(folder / "m.keras", **options), {"x": floats(2, 5, 8)}


DECODER = from_onnx(grouped(1, 5, [6, 4], *ANGLES, do_rotary=1))
# The most launches in float32, and in bfloat16.
MODELS = {
    "Attention": (from_onnx(attention(None, *PAST, is_causal=1, left_window_size=2)), 8, 10),
    "GroupQueryAttention": (DECODER, 31, 32),
    "MultiHeadAttention": (
        from_onnx(
            heads(None, flags(2, 7), None, *past(4), keys=3, unidirectional=1, outputs=CACHES)
        ),
        7,
        7,
    ),
    "torch": (from_torch, 3, 3),
    "keras": (from_keras, 7, 9),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_device_claims_attention(name, dtype, tmp_path):
    make, *most = MODELS[name]
    model, inputs = make(tmp_path, dtype=dtype, device="cpu")
    launches = [launch.name for launch in model.explain(**inputs).launches]
    assert launches.count("attention") == 1
    assert len(launches) <= most[dtype == "bfloat16"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Attention", ["left_window = 2", "query_offset = 2", "right_window = 0"]),
        ("GroupQueryAttention", ["has_key_lengths", "rotary_embedding", "update_cache"]),
        ("MultiHeadAttention", ["query_offset = 4"]),
        ("torch", ["right_window = 0"]),
        ("keras", ["right_window = 0"]),
    ],
)
def test_the_ops_stay_whole(name, expected, tmp_path):
    model, inputs = MODELS[name][0](tmp_path)
    if name == "GroupQueryAttention":
        # Its rule waits for the total length, so that must be a constant.
        decoder, (*tensors, total) = model, inputs.values()
        model = plait.trace(lambda *xs: decoder(*xs, total), tuple(tensors))
        inputs = {}
    ir = model.ir({key: x.shape for key, x in inputs.items()})
    assert [text for text in ["grouped_attention", *expected] if text not in ir] == []


def test_a_compiled_gradient_computes_the_scores_once(tmp_path):
    node = attention(softcap=2.0)
    model = load(node.model(), tmp_path, device="cpu")
    query, *others = (plait.tensor(x, device="cpu") for x in node.inputs.values())
    step = plait.compile(lambda q: plait.grad(plait.sum(model(q, *others) ** 2), [q])[0])
    launches = step.explain(query.requires_grad_()).launches
    assert Counter(op for launch in launches for op in launch.name.split("+"))["softmax"] == 1


@pytest.mark.parametrize("make", [from_torch, from_keras])
def test_saving_keeps_dynamic_sizes(make, tmp_path):
    model, inputs = make(tmp_path)
    check_saved(model, tmp_path, inputs, {key: x[:1, ..., :3, :] for key, x in inputs.items()})


def test_a_cache_update_is_saved_from_a_trace_with_a_dynamic_batch(tmp_path):
    node = case("TensorScatter", floats(2, 2, 6, 3), floats(2, 2, 2, 3), i64([4, 1]), opset=24)
    inner = load(node.model(), tmp_path)
    example = plait.tensor(node.inputs["x0"])
    outer = plait.trace(lambda x: inner(x), example, input_names=["x0"], dynamic={"x0": [0]})
    check_saved(outer, tmp_path, node.inputs)


def test_no_new_tokens_leave_the_live_part_of_the_caches(device, tmp_path):
    node = grouped(0, 4, [3, 4])
    output, *caches = load(node.model(), tmp_path)(**node.inputs)
    assert output.shape == (2, 0, 64)
    for cache, name in zip(caches, ["x3", "x4"], strict=True):
        expected = node.inputs[name].copy()
        expected[0, :, 3:] = 0
        assert cache.tolist() == expected.tolist()
