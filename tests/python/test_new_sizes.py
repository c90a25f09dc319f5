"""A Model at new sizes, where one Plan serves all instances of a repeated block."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from onnx import helper

import plait
import published
import zoo
from onnx_graphs import assert_close, floats, i64, load, model, node, run, run_oracle
from processes import run_python
from torch_programs import archive

pytestmark = pytest.mark.filterwarnings("ignore")

LAYERS = 5
WIDTH = 6
LLAMA_CACHE = published.CacheShape(LAYERS, heads=2, head_size=16)


def small_bert(attention="sdpa"):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    return zoo.bert(attention, num_hidden_layers=LAYERS, vocab_size=100, **sizes)


def small_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    heads = {"num_attention_heads": 4, "num_key_value_heads": LLAMA_CACHE.heads}
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 48}
    config = LlamaConfig(num_hidden_layers=LAYERS, initializer_range=0.2, **sizes, **heads)
    return zoo.seeded(lambda: LlamaForCausalLM(config))


def sentences(*shapes):
    return [zoo.tokens(*shape, vocabulary=100) for shape in shapes]


def prompts(*lengths):
    def inputs(seen, new):
        past = [floats(1, 2, seen, 16, seed=i) for i in range(2 * LAYERS)]
        return published.decoder_inputs(list(range(new)), past, LLAMA_CACHE)

    return [inputs(*each) for each in lengths]


SENTENCES = sentences((2, 7), (3, 9), (1, 1), (1, 30), (4, 2))
# The first four have too short a past to be padded.
PROMPTS = prompts((0, 9), (1, 1), (1, 2), (0, 3), (3, 2), (4, 1), (40, 3))


def save_bert(path):
    zoo.export(small_bert(), SENTENCES[0], path)


def save_eager_bert(path):
    zoo.export(small_bert("eager"), SENTENCES[0], path)


def save_dynamo_bert(path):
    zoo.export(small_bert(), SENTENCES[0], path, dynamo=True, opset=18)


def save_llama(path):
    published.export_decoder(small_llama(), LLAMA_CACHE, path)


COMPILATIONS = """
import os, pathlib, pickle, sys, plait
model = plait.load(sys.argv[1], device="cpu")
for inputs in pickle.loads(pathlib.Path(sys.argv[2]).read_bytes()):
    os.write(2, b"call\\n")
    model.run(inputs)
"""


def launches_compiled(path, calls, name="attention"):
    """How many launches of that name each call compiles."""
    (saved := path.with_suffix(".calls")).write_bytes(pickle.dumps(calls))
    printed = run_python(COMPILATIONS, path, saved, PLAIT_DEBUG=1).stderr
    return [part.count(f"launch {name}") for part in printed.split("call\n")[1:]]


@pytest.mark.parametrize("save", [save_bert, save_eager_bert, save_dynamo_bert, save_llama])
def test_exported_transformers(save, device, tmp_path):
    path = tmp_path / "model.onnx"
    save(path)
    calls = PROMPTS if save is save_llama else SENTENCES
    loaded = plait.load(path)
    for inputs in calls:
        for actual, expected in zip(run(loaded, inputs), run_oracle(path, inputs), strict=True):
            assert_close(actual, expected, 1e-4)
    whole, *later = launches_compiled(path, calls[:4])
    assert whole == LAYERS
    # The first layer may also compute what the others share, and is then compiled by itself.
    assert set(later) <= {1, 2}


@pytest.mark.emulated
def test_a_decoder_of_ops_with_several_results(device, tmp_path):
    """ONNX Runtime's own builder fuses each residual sum into the norm after it."""

    def microsoft(op, inputs, outputs, **attributes):
        return node(op, inputs, outputs, domain="com.microsoft", **attributes)

    def inputs_at(seen, new):
        caches = {f"{x}{i}": floats(1, 1, seen, 16, seed=i) for i in range(LAYERS) for x in "kv"}
        sizes = {"last": np.array([seen + new - 1], np.int32), "total": np.array(seen + new, "i")}
        return {"x0": floats(1, new, 32), **sizes, **caches}

    nodes, stored, outputs = [node("Tanh", "x0", "sum0")], {}, ["y"]
    for i in range(LAYERS):
        sizes = {"q": 32, "k": 16, "v": 16, "o": 32, "up": 32, "down": 32}
        stored |= {f"w{x}{i}": floats(32, n, seed=len(stored) + n) / 6 for x, n in sizes.items()}
        stored |= {f"gain{x}{i}": floats(32, seed=len(stored)) for x in "ab"}
        norm = "SkipSimplifiedLayerNormalization"
        nodes += [
            microsoft(norm, f"sum{i},x{i},gaina{i}", f"a{i},,,mid{i}"),
            *(node("MatMul", f"a{i},w{x}{i}", f"new_{x}{i}") for x in "qkv"),
            microsoft(
                "GroupQueryAttention",
                f"new_q{i},new_k{i},new_v{i},k{i},v{i},last,total",
                f"heads{i},all_k{i},all_v{i}",
                num_heads=2,
                kv_num_heads=1,
            ),
            node("MatMul", f"heads{i},wo{i}", f"o{i}"),
            microsoft(norm, f"mid{i},o{i},gainb{i}", f"b{i},,,sum{i + 1}"),
            node("MatMul", f"b{i},wup{i}", f"up{i}"),
            node("Relu", f"up{i}", f"active{i}"),
            node("MatMul", f"active{i},wdown{i}", f"x{i + 1}"),
        ]
        outputs += [f"all_k{i}", f"all_v{i}"]
    nodes.append(node("Add", f"sum{LAYERS},x{LAYERS}"))
    proto = model(nodes, inputs_at(2, 3), stored, outputs=",".join(outputs), open_sizes=True)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    loaded, calls = load(proto, tmp_path), [inputs_at(0, 3), inputs_at(3, 1), inputs_at(4, 1)]
    for inputs in calls:
        for actual, expected in zip(run(loaded, inputs), run_oracle(proto, inputs), strict=True):
            assert_close(actual, expected, 1e-4)
    assert launches_compiled(tmp_path / "model.onnx", calls) == [LAYERS, 1, 1]


def test_a_pytorch_program(tmp_path):
    module = small_bert()
    free = dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    example = map(torch.from_numpy, SENTENCES[0].values())
    path = tmp_path / "model.pt2"
    path.write_bytes(archive(module, *example, dynamic_shapes=((free,) * 3,)))
    loaded = plait.load(path)
    calls = sentences((2, 7), (3, 9), (4, 2))
    for inputs in calls:
        assert_close(loaded(*inputs.values()).numpy(), zoo.run_torch(module, inputs), 1e-4)
    names = [spec.name for spec in loaded.inputs]
    named = [dict(zip(names, inputs.values(), strict=True)) for inputs in calls]
    assert launches_compiled(path, named) == [LAYERS, 1, 1]


class Stack:
    """An ONNX graph that repeats a random block, with now and then a difference in one instance."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.nodes, self.stored, self.outputs = [], {}, []
        self.depth = self.rng.randint(3, 6)
        self.own_inputs = [f"own{layer}" for layer in range(self.depth)]
        self.shared = self.add("Tanh", "x")
        carried = [self.linear("x"), self.shared]
        odd_layer = self.rng.randrange(2 * self.depth)
        for layer in range(self.depth):
            carried = self.block(random.Random(seed), layer, carried, layer == odd_layer)
        self.outputs.append(self.linear(carried[0]))
        if self.rng.random() < 0.3:
            self.outputs.append(self.add("Identity", self.own_inputs[1]))

    def add(self, op, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(node(op, ",".join(inputs), name, name=name, **attributes))
        return name

    def store(self, value):
        self.stored[name := f"w{len(self.stored)}"] = value
        return name

    def linear(self, x):
        return self.add("MatMul", x, self.store(floats(WIDTH, WIDTH, seed=len(self.stored)) / 3))

    def steps(self, layer, x, other, differs):
        return [
            lambda: self.linear(x),
            lambda: self.add("Sigmoid" if differs else "Tanh", x),
            lambda: self.add("Sub", *((other, x) if differs else (x, other))),
            lambda: self.add("Add", x, self.own_inputs[0 if differs else layer]),
            lambda: self.add("Softmax", x, axis=1 if differs else -1),
            lambda: self.add("Mul", x, self.store(floats(WIDTH, seed=layer))),
            lambda: self.add("CumSum", x, self.store(i64(0 if differs else 1))),
            lambda: self.add("Reshape", x, self.add("Shape", other)),
        ]

    def block(self, rng, layer, carried, is_odd):
        values = [carried[0]]
        odd_step = self.rng.randrange(14) if is_odd else None
        for step in range(14):
            other = rng.choice([*values, *carried, self.shared])
            values.append(rng.choice(self.steps(layer, values[-1], other, step == odd_step))())
        if rng.random() < 0.5:
            self.outputs.append(rng.choice(values[1:]))
        result = self.add("Add", self.add("Tanh", self.linear(values[-1])), carried[0])
        return [result, rng.choice([*values[1:], self.shared])]

    def inputs(self, batch, length):
        names = ["x", *self.own_inputs]
        return {name: floats(batch, length, WIDTH, seed=i) for i, name in enumerate(names)}

    def proto(self):
        outputs = ",".join(self.outputs)
        return model(self.nodes, self.inputs(2, 3), self.stored, outputs=outputs, open_sizes=True)


def test_random_blocks_at_random_sizes(seed, device, tmp_path):
    stack = Stack(seed)
    loaded = load(stack.proto(), tmp_path)
    for _ in range(5):
        inputs = stack.inputs(*stack.rng.choices([0, 1, 1, 2, 3, 5, 17], k=2))
        expected = loaded.reference(*inputs.values())
        expected = expected if isinstance(expected, tuple | list) else [expected]
        for actual, wanted in zip(run(loaded, inputs), expected, strict=True):
            assert_close(actual, wanted.numpy(), 1e-4)


@pytest.fixture(scope="module")
def bert_file(tmp_path_factory):
    save_bert(path := tmp_path_factory.mktemp("bert") / "model.onnx")
    return path


def test_a_size_that_stays_is_compiled_whole(bert_file):
    first, second = SENTENCES[:2]
    assert launches_compiled(bert_file, [first, *[second] * 4]) == [LAYERS, 1, 0, LAYERS, 0]


def test_segments_give_the_bits_of_the_whole_graph(bert_file):
    loaded = plait.load(bert_file, device="cpu")
    for inputs in SENTENCES:
        fresh = plait.load(bert_file, device="cpu")
        np.testing.assert_array_equal(run(loaded, inputs)[0], run(fresh, inputs)[0])


def test_each_layer_follows_its_own_weights(bert_file, device):
    loaded = plait.load(bert_file)
    for inputs in SENTENCES[:2]:
        run(loaded, inputs)
    for i, weight in enumerate(list(loaded.parameters())[::7]):
        with plait.no_grad():
            weight.assign(weight * 1.5)
        inputs = SENTENCES[1 + i % 2]
        assert_close(run(loaded, inputs)[0], loaded.reference(*inputs.values()).numpy(), 1e-4)


def test_gradients_reach_each_layer(bert_file, device):
    def gradients(*calls):
        loaded = plait.load(bert_file)
        weights = list(loaded.parameters())
        result = [loaded(*inputs.values()) for inputs in calls][-1]
        return plait.grad(plait.sum(result * floats(*result.shape)), weights)

    segmented, whole = gradients(*SENTENCES[:2]), gradients(SENTENCES[1])
    largest = max(np.abs(x.numpy()).max() for x in whole)
    for actual, expected in zip(segmented, whole, strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-5 * largest)


def test_an_error_names_the_node_of_its_own_layer(tmp_path):
    save_llama(tmp_path / "model.onnx")
    loaded = plait.load(tmp_path / "model.onnx")
    run(loaded, PROMPTS[0])
    with pytest.raises(plait.Error, match=r"layers\.2/"):
        run(loaded, PROMPTS[1] | {"past.2.key": floats(1, 2, 5, 16)})


def test_threads_share_a_model_at_different_sizes(bert_file, device):
    loaded = plait.load(bert_file)
    calls = sentences(*((1 + n % 3, 2 + n % 11) for n in range(120)))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: run(loaded, inputs)[0], calls))
    expected = [run_oracle(bert_file, inputs)[0] for inputs in calls[:33]]
    for n, actual in enumerate(results):
        assert_close(actual, expected[n % 33], 1e-4)
