"""Decoders whose caches grow: one padded Plan serves every length, and appends in place."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

import plait
import published
import zoo
from onnx_graphs import assert_close, f32, floats, graph, i64, load, model, node, run, run_oracle
from test_new_sizes import launches_compiled

pytestmark = pytest.mark.filterwarnings("ignore")

CACHE = published.CacheShape(layers=2, heads=2, head_size=16)


def decoder(name):
    import transformers

    sizes = {"vocab_size": 100, "initializer_range": 0.2, "num_hidden_layers": CACHE.layers}
    grouped = {"hidden_size": 64, "intermediate_size": 48, "head_dim": 16, **sizes}
    grouped |= {"num_attention_heads": 4, "num_key_value_heads": CACHE.heads}
    config = {
        "gpt2": transformers.GPT2Config(n_embd=32, n_head=CACHE.heads, **sizes),
        "mistral": transformers.MistralConfig(sliding_window=6, **grouped),
        "qwen3": transformers.Qwen3Config(attn_implementation="eager", **grouped),
    }[name]
    return zoo.seeded(lambda: transformers.AutoModelForCausalLM.from_config(config))


def step_inputs(past, new=1):
    """Sample i is padded on the left by i tokens."""
    batch, _, seen, _ = past[0].shape
    inputs = published.decoder_inputs([0] * new, past, CACHE)
    return inputs | {
        "input_ids": np.random.default_rng(seen).integers(0, 100, (batch, new)),
        "attention_mask": i64(np.arange(seen + new) >= np.arange(batch)[:, None]),
        "position_ids": inputs["position_ids"].repeat(batch, 0),
    }


def prompt(batch, length):
    return [floats(batch, CACHE.heads, length, CACHE.head_size, seed=i) for i in range(4)]


def follow(loaded, expect, inputs_for, past, steps):
    """Feeds the caches back, and checks each step. Returns how many steps appended in place."""
    in_place = 0
    for _ in range(steps):
        inputs = inputs_for(past)
        results = list(loaded.run(inputs).values())
        expected = expect({name: np.array(x) for name, x in inputs.items()})
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual.numpy(), wanted, 1e-4)
        before, past = past[0], results[-len(past) :]
        if not past[0].is_gpu:
            in_place += np.shares_memory(before, past[0].numpy())
        else:
            in_place += not past[0].is_contiguous()
    return in_place


@pytest.mark.parametrize("name", ["gpt2", "mistral", "qwen3"])
def test_decoders_from_onnx(name, device, tmp_path):
    published.export_decoder(decoder(name), CACHE, path := tmp_path / "model.onnx")
    loaded = plait.load(path)

    def expect(inputs):
        return run_oracle(path, inputs)

    assert follow(loaded, expect, step_inputs, prompt(1, 3), 8) >= 7
    assert follow(loaded, expect, step_inputs, prompt(3, 4), 6) >= 3
    assert follow(loaded, expect, lambda past: step_inputs(past, 5), prompt(2, 2), 6) >= 3
    # These cross the first capacity, on the CPU and on a GPU.
    for length in [252, 1020] if name != "gpt2" else [252]:
        assert follow(loaded, expect, step_inputs, prompt(1, length), 7) >= 4


@pytest.mark.parametrize("name", ["gpt2", "mistral"])
def test_decoders_from_pytorch(name, device):
    module = published.with_growing_cache(decoder(name), CACHE)
    free = torch.export.Dim.AUTO
    example = tuple(map(torch.from_numpy, step_inputs(prompt(2, 4)).values()))
    axes = (None, {1: free}, None, ({2: free},) * 4)
    loaded = plait.from_torch(torch.export.export(module, example, dynamic_shapes=axes))

    def inputs_for(past):
        return dict(zip([x.name for x in loaded.inputs], step_inputs(past).values(), strict=True))

    @torch.no_grad()
    def expect(inputs):
        return [x.numpy() for x in module(*map(torch.from_numpy, inputs.values()))]

    assert follow(loaded, expect, inputs_for, prompt(2, 4), 8) >= 7


def test_a_new_token_compiles_nothing(tmp_path):
    published.export_decoder(decoder("qwen3"), CACHE, path := tmp_path / "model.onnx")
    calls = [step_inputs(prompt(1, length)) for length in [5, 6, 7, 100, 2, 255, 256, 257]]
    assert launches_compiled(path, calls) == [2, 0, 0, 0, 0, 0, 2, 0]


def attending(*more, keys="k", outputs="y,k,v", stored=None, **extra):
    """One layer of written-out attention, with `more` nodes after its appends."""
    nodes = [
        node("Concat", "past_k,x", "k", axis=2),
        node("Neg", "x", "negated"),
        node("Concat", "past_v,negated", "v", axis=2),
        *more,
        node("Transpose", keys, "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "x,kt", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights,v", "y"),
    ]
    inputs = layer_inputs(prompt(1, 3)[:2]) | extra
    numbers = {f"n{i}".replace("-", "_"): i64([i]) for i in range(-4, 9)}
    proto = model(nodes, inputs, numbers | (stored or {}), outputs=outputs)
    for declared in proto.graph.input[1:3]:
        declared.type.tensor_type.shape.dim[2].dim_param = "length"
    return proto


def layer_inputs(past):
    return {"x": floats(1, 2, 1, 16, seed=past[0].shape[2]), "past_k": past[0], "past_v": past[1]}


LENGTH = node("Shape", "k", "length", start=2, end=3)
# Nodes that give "z", and whether the graph can still be padded.
SIDE_RESULTS = {
    "the length": ([node("Mul", "length,n3", "z")], True),
    "its remainder": ([node("Mod", "length,n4", "z")], True),
    "its clamp": ([node("Min", "length,n8", "z")], True),
    "its square": ([node("Mul", "length,length", "z")], True),
    "a comparison": ([node("Equal", "length,n7", "z")], True),
    "a sum": ([node("ReduceSum", "k,n2", "z")], True),
    "a minimum": ([node("Exp", "k", "e"), node("ReduceMin", "e,n2", "z")], True),
    "a running sum": ([node("CumSum", "k,n2", "z")], True),
    "the last keys": ([node("Slice", "k,n_2,length,n2", "z")], True),
    "all but the last": ([node("Slice", "k,n1,n_1,n2", "z")], True),
    "the last key": ([node("Gather", "k,n_1", "z", axis=2)], True),
    "flattened": ([node("Reshape", "k,n_1", "z")], True),
    "a longer one": ([node("Concat", "k,x", "z", axis=2)], True),
    "a second append": ([node("Concat", "past_k,negated", "z", axis=2)], True),
    "a prefix": ([node("Concat", "x,k", "z", axis=2)], True),
    "a row of a table": ([node("Gather", "table,length", "z")], True),
    "rows of a table": ([node("Slice", "table,n0,length", "z")], True),
    "a mean": ([node("ReduceMean", "k,n2", "z")], False),
    "a softmax": ([node("Softmax", "k", "z", axis=2)], False),
    "every other key": ([node("Slice", "k,n0,length,n2,n2", "z")], False),
    "reversed": ([node("Slice", "k,n_1,n_4,n2,n_1", "z")], False),
    "a window": ([node("Slice", "k,n0,n8,n2", "z")], False),
    "a periodic shape": ([node("Mod", "length,n4", "m"), node("ConstantOfShape", "m", "z")], False),
    "twice": ([node("Concat", "k,k", "z", axis=2)], False),
}


@pytest.mark.parametrize("name", SIDE_RESULTS)
def test_padding_reaches_no_result(name, device, tmp_path):
    nodes, pads = SIDE_RESULTS[name]
    proto = attending(LENGTH, *nodes, outputs="y,z,k,v", stored={"table": floats(1100, 2)})
    loaded = load(proto, tmp_path)
    in_place = follow(loaded, lambda x: run_oracle(proto, x), layer_inputs, prompt(1, 3)[:2], 9)
    assert (in_place >= 8) if pads else (in_place == 0 or name == "a window")


@pytest.mark.emulated
def test_the_branch_of_a_merged_decoder(device, tmp_path):
    cached = attending().graph
    names = ["y", "k", "v"]
    first = graph(
        [node("Identity", "x", f"first_{x}") for x in names], {}, outputs="first_y,first_k,first_v"
    )
    later = graph(list(cached.node), {}, outputs="y,k,v")
    proto = attending(outputs="out_y,out_k,out_v", cached=np.array([True]))
    del proto.graph.node[:]
    proto.graph.node.append(
        node("If", "cached", "out_y,out_k,out_v", then_branch=later, else_branch=first)
    )

    def inputs_for(past):
        return layer_inputs(past) | {"cached": np.array([True])}

    loaded = load(proto, tmp_path)
    assert follow(loaded, lambda x: run_oracle(proto, x), inputs_for, prompt(1, 40)[:2], 4) >= 3


def fused_decoder(**options):
    """As ONNX Runtime's builder writes it, with the lengths computed from the mask."""
    nodes = [
        node("ReduceSum", "mask,one", "counts"),
        node("Sub", "counts,one", "last"),
        node("Cast", "last", "seqlens", to=TensorProto.INT32),
        node("Shape", "mask", "shape"),
        node("Gather", "shape,axis", "size"),
        node("Cast", "size", "total", to=TensorProto.INT32),
        node(
            "GroupQueryAttention",
            "q,key,value,past_k,past_v,seqlens,total,cos,sin",
            "y,k,v",
            domain="com.microsoft",
            **{"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, **options},
        ),
    ]
    angles = floats(1100, 8)
    stored = {"one": i64([1]), "axis": i64(1), "cos": np.cos(angles), "sin": np.sin(angles)}
    proto = model(nodes, fused_inputs(prompt(2, 3)), stored, outputs="y,k,v", open_sizes=True)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


def fused_inputs(past):
    seen = past[0].shape[2]
    parts = {
        x: floats(2, 1, n, seed=seen + len(x)) for x, n in [("q", 64), ("key", 32), ("value", 32)]
    }
    return parts | {"mask": np.ones((2, seen + 1), np.int64), "past_k": past[0], "past_v": past[1]}


@pytest.mark.parametrize("options", [{}, {"local_window_size": 4}])
def test_group_query_attention(options, device, tmp_path):
    proto = fused_decoder(**options)
    loaded = load(proto, tmp_path)
    assert follow(loaded, lambda x: run_oracle(proto, x), fused_inputs, prompt(2, 3)[:2], 9) >= 5


def test_a_shorter_sample_is_written_at_its_own_end(device, tmp_path):
    loaded = load(fused_decoder(), tmp_path)
    past = prompt(2, 3)[:2]
    for _ in range(6):
        _, *past = loaded.run(fused_inputs(past)).values()
    kept = np.array(past[0])
    inputs = fused_inputs(past)
    inputs["mask"][1, -3:] = 0
    for actual, expected in zip(run(loaded, inputs), loaded.reference(**inputs), strict=True):
        assert_close(actual, expected.numpy())
    np.testing.assert_array_equal(past[0].numpy(), kept)


@pytest.mark.parametrize("offset", [None, 3])
def test_standard_attention(offset, device, tmp_path):
    window = {} if offset is None else {"left_window_size": offset}
    nodes = [node("Attention", "x,x,x,,past_k,past_v", "y,k,v", is_causal=1, **window)]

    def inputs_for(past):
        return layer_inputs(past) | {"x": floats(1, 2, 3, 16, seed=past[0].shape[2])}

    inputs = inputs_for(prompt(1, 3))
    proto = model(nodes, inputs, outputs="y,k,v", open_sizes=True, opset=25 if window else 23)
    loaded = load(proto, tmp_path)

    def expect(inputs):
        return [x.numpy() for x in loaded.reference(**inputs)]

    assert follow(loaded, expect, inputs_for, prompt(1, 3)[:2], 7) >= 3


def test_every_cache_keeps_its_values(seed, device, tmp_path):
    """Calls continue, fork and shorten earlier caches, as tensors and through NumPy."""
    loaded = load(attending(), tmp_path)
    rng = random.Random(seed)
    start = prompt(1, rng.choice([0, 1, 2, 5, 250]))[:2]
    history = [(start, start)]
    for step in range(16):
        past, (keys, values) = history[-1] if rng.random() < 0.7 else rng.choice(history)
        if rng.random() < 0.15:
            past, keys, values = [x[:, :, :-1] for x in past], keys[:, :, :-1], values[:, :, :-1]
        if rng.random() < 0.4:
            past = [np.asarray(x) for x in past]
        x = floats(1, 2, 1, 16, seed=step)
        y, *caches = loaded(x, *past)
        keys, values = np.concatenate([keys, x], 2), np.concatenate([values, -x], 2)
        weights = torch.softmax(torch.from_numpy(x @ keys.swapaxes(2, 3)), -1).numpy()
        assert_close(y.numpy(), weights @ values)
        history.append((caches, (keys, values)))
    for caches, expected in history:
        np.testing.assert_array_equal([np.asarray(x) for x in caches], expected)


def test_pytorch_cannot_write_into_a_shared_cache(tmp_path):
    loaded = load(attending(), tmp_path, device="cpu")
    with plait.no_grad():
        _, *older = loaded(**layer_inputs(prompt(1, 3)))
        _, newer, _ = loaded(**layer_inputs(older))
    kept = newer.numpy().copy()
    torch.from_dlpack(older[0]).zero_()
    np.testing.assert_array_equal(newer.numpy(), kept)


def test_errors_name_the_real_sizes(device, tmp_path):
    lookup = node("Gather", "k,index", "z", axis=2)
    loaded = load(attending(lookup, outputs="y,z,k,v", index=i64([0])), tmp_path)
    _, _, *past = loaded(**layer_inputs(prompt(1, 3)), index=i64([-4]))
    with pytest.raises(plait.Error, match="index 5 is out of range for size 5"):
        loaded(**layer_inputs(past), index=i64([5]))


def test_gradients_pass_through_the_caches(device, tmp_path):
    loaded = load(attending(), tmp_path)
    arrays = [floats(1, 2, 1, 16, seed=i) for i in range(3)]
    ours = [plait.tensor(x, requires_grad=True) for x in arrays]
    theirs = [torch.tensor(x, requires_grad=True) for x in arrays]
    past = prompt(1, 3)[:2]
    keys, values = map(torch.from_numpy, past)
    for x, twin in zip(ours, theirs, strict=True):
        y, *past = loaded(x, *past)
        keys, values = torch.cat([keys, twin], 2), torch.cat([values, -twin], 2)
    assert not past[0].is_contiguous()
    plait.sum(y * y).backward()
    ((twin @ keys.mT).softmax(-1) @ values).square().sum().backward()
    for x, twin in zip(ours, theirs, strict=True):
        assert_close(x.grad.numpy(), twin.grad.numpy(), 1e-4)


def test_threads_decode_with_one_model(device, tmp_path):
    proto = attending()
    loaded = load(proto, tmp_path)

    def decode(length):
        return follow(
            loaded, lambda x: run_oracle(proto, x), layer_inputs, prompt(1, length)[:2], 30
        )

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(decode, [3, 50, 120, 240])) > 80


def test_an_assigned_weight_takes_effect(device, tmp_path):
    scaled = node("Mul", "k,gain", "scaled")
    proto = attending(scaled, keys="scaled", stored={"gain": f32(np.ones((2, 1, 16)))})
    loaded = load(proto, tmp_path)
    _, *past = loaded(**layer_inputs(prompt(1, 3)))
    dict(loaded.named_parameters())["gain"].assign(np.zeros((2, 1, 16), np.float32))
    y, _, values = loaded(**layer_inputs(past))
    assert_close(y.numpy(), values.numpy().mean(2, keepdims=True))
