"""Decoders that load from a Hugging Face folder, against transformers."""

import json

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
import transformers

import generation
import plait
from decoders import PROMPT, assert_nearly_greedy, greedy, logits, random_ids, seeded
from onnx_graphs import assert_close


def rope(kind, **settings):
    scaling = {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **settings}
    return {"rope_parameters": scaling}


STRETCHED = {"original_max_position_embeddings": 16}
ARCHITECTURES = {
    "llama": ("llama", {}),
    "tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 4}),
    "biased": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}),
    "linear": ("llama", rope("linear")),
    "llama3": ("llama", rope("llama3", low_freq_factor=0.5, high_freq_factor=2.0, **STRETCHED)),
    "yarn": ("qwen2", rope("yarn", beta_fast=2.0, beta_slow=0.1, **STRETCHED)),
    "mistral": ("mistral", {"sliding_window": 5, "head_dim": 8}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 32, "num_key_value_heads": 1}),
}


@pytest.fixture
def llama(tmp_path):
    module = seeded("llama")
    module.save_pretrained(tmp_path)
    return module


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_matches_transformers(name, device, tmp_path):
    kind, settings = ARCHITECTURES[name]
    module = seeded(kind, **settings)
    module.save_pretrained(tmp_path)
    model, ids = plait.load(tmp_path), random_ids(2, 23)
    assert_close(model(ids).numpy(), logits(module, ids), 1e-4)
    assert plait.generate(model, PROMPT, 20) == greedy(module, PROMPT, 20)
    prompts = [PROMPT[:2], PROMPT, PROMPT[3:]]
    assert plait.generate(model, prompts, 8) == [greedy(module, each, 8) for each in prompts]


def test_a_mask_hides_padding(llama, device, tmp_path):
    ids, mask = random_ids(2, 7), np.array([[1] * 7, [0] * 3 + [1] * 4])
    actual = plait.load(tmp_path)(input_ids=ids, attention_mask=mask).numpy()
    assert_close(actual[mask > 0], logits(llama, ids, attention_mask=mask)[mask > 0], 1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards_of_half_weights_compute_in_float32(dtype, device, tmp_path):
    seeded("llama").to(dtype).save_pretrained(tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    module = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    model, ids = plait.load(tmp_path), random_ids(1, 11)
    assert_close(model(ids).numpy(), logits(module, ids), 1e-4)
    assert plait.generate(model, PROMPT, 12) == greedy(module, PROMPT, 12)
    assert sorted(model.state_dict()) == sorted(module.state_dict())


def test_mixed_precision(llama, device, tmp_path):
    model, ids = plait.load(tmp_path, dtype="float16"), random_ids(1, 11)
    assert_close(model(ids).numpy(), logits(llama, ids), 2e-2)
    assert_nearly_greedy(plait.generate(model, PROMPT, 12), llama, 2e-2)


def test_settings_as_older_releases_wrote_them(tmp_path):
    module = seeded("llama", **rope("linear"))
    module.save_pretrained(tmp_path)
    old = {"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 4}, "head_dim": None}
    edit(tmp_path / "config.json", rope_parameters=None, **old)
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(8)
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    assert plait.generate(plait.load(tmp_path), PROMPT, 12) == greedy(module, PROMPT, 12)


def test_stop_tokens_and_context_come_from_the_folder(llama, tmp_path):
    expected = greedy(llama, PROMPT, 4)
    edit(tmp_path / "generation_config.json", eos_token_id=[95, expected[-1]])
    model = plait.load(tmp_path)
    assert plait.generate(model, PROMPT) == expected[: expected.index(expected[-1]) + 1]
    with pytest.raises(plait.Error, match="65 tokens, but the model's context holds 64"):
        plait.generate(model, [1] * 65)


def test_training_changes_what_it_generates(llama, device, tmp_path):
    model, ids = plait.load(tmp_path), random_ids(2, 9)
    plait.generate(model, PROMPT, 5)
    model.train()
    model(ids).square().mean().backward()
    plait.optim.SGD(model.parameters(), lr=0.5).step()
    llama.requires_grad_(True)(torch.tensor(ids)).logits.square().mean().backward()
    torch.optim.SGD(llama.parameters(), lr=0.5).step()
    model.eval()
    assert_close(model(ids).numpy(), logits(llama, ids), 1e-4)
    assert plait.generate(model, PROMPT, 8) == greedy(llama, PROMPT, 8)


def test_only_the_logits_that_are_wanted_are_computed(llama, tmp_path):
    model, ids = plait.load(tmp_path, device="cpu"), random_ids(2, 50)
    last = plait.trace(lambda ids: model(ids)[:, -1:], [plait.tensor(ids)])
    assert_close(last(ids).numpy(), logits(llama, ids)[:, -1:], 1e-4)
    shapes = [tuple(launch.shape) for launch in last.explain(ids).launches]
    assert shapes[-1] == (2, 1, 96)


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_saves_as_a_decoder_with_its_cache(name, tmp_path):
    module = seeded(ARCHITECTURES[name][0], **ARCHITECTURES[name][1])
    module.save_pretrained(tmp_path)
    edit(tmp_path / "generation_config.json", eos_token_id=95)
    plait.load(tmp_path).save(tmp_path / "model.onnx")
    saved, ids = plait.load(tmp_path / "model.onnx"), random_ids(2, 9)
    assert_close(saved(ids).numpy(), logits(module, ids), 1e-4)
    assert plait.generate(saved, PROMPT, 12, stop_tokens=[]) == greedy(module, PROMPT, 12)
    assert plait.generation_config(saved).stop_tokens == [95]

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [each.name for each in session.get_inputs()]
    caches = [np.zeros((2, 2, 0, module.config.head_dim), np.float32)] * 4
    for first, last in (0, 6), (6, 9):
        inputs = [ids[:, first:last], np.ones((2, last), np.int64), *caches]
        actual, *caches = session.run(None, dict(zip(names, inputs, strict=True)))
        assert_close(actual, logits(module, ids)[:, first:last], 1e-4)


def test_a_folder_may_hold_an_onnx_decoder(llama, tmp_path):
    (tmp_path / "onnx").mkdir()
    plait.load(tmp_path).save(tmp_path / "onnx/model.onnx")
    (tmp_path / "model.safetensors").unlink()
    edit(tmp_path / "config.json", model_type="falcon", max_position_embeddings=12)
    assert plait.generate(plait.load(tmp_path), PROMPT) == greedy(llama, PROMPT, 4)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_a_quantised_model_generates_from_its_own_logits(llama, weights, tmp_path):
    small = plait.quantize_model(plait.load(tmp_path), weights=weights, verbose=False)
    tokens = plait.generate(small, PROMPT, 12)
    whole = small(np.array([PROMPT + tokens])).numpy()[0]
    assert whole[len(PROMPT) - 1 : -1].argmax(-1).tolist() == tokens
    exact = logits(llama, [PROMPT + tokens])[0]
    error = np.linalg.norm(whole - exact) / np.linalg.norm(exact)
    assert 1e-3 < error < {"int8": 0.1, "int4": 0.6}[weights]
    small.save(tmp_path / "small.onnx")
    assert plait.generate(plait.load(tmp_path / "small.onnx"), PROMPT, 12) == tokens


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma", "architectures": ["Gemma"]}, '"Gemma".*from_transformers'),
        ({"architectures": ["LlamaModel"]}, '"LlamaModel".*from_transformers'),
        ({"hidden_act": "mish"}, '"hidden_act" = "mish".*from_transformers'),
        (rope("longrope"), '"rope_type" = "longrope"'),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_size": 32}, r"embed_tokens.weight\" is \[96, 64\], but .* \[96, 32\]"),
        ({"hidden_size": "64"}, '"hidden_size" must be an integer'),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "4 heads cannot share 3"),
        ({"num_hidden_layers": 1}, "model.layers.1.* has no place"),
        ({"num_hidden_layers": 3}, 'lacks the tensor "model.layers.2'),
        ({"num_hidden_layers": 2**40}, "num_hidden_layers"),
    ],
    ids=str,
)
def test_refusals_name_their_cause(llama, changes, message, tmp_path):
    edit(tmp_path / "config.json", **changes)
    with pytest.raises(plait.Error, match=message):
        plait.load(tmp_path)


def test_bad_shards_are_named(llama, tmp_path):
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(plait.Error, match=r"without model\.safetensors"):
        plait.load(tmp_path)
    for shard, message in ("../a", "not in the folder"), ("b.safetensors", r"b\.safetensors"):
        index = json.dumps({"weight_map": {"x": shard}})
        (tmp_path / "model.safetensors.index.json").write_text(index)
        with pytest.raises(plait.Error, match=message):
            plait.load(tmp_path)


@pytest.mark.zoo
@pytest.mark.parametrize("size", ["135M", "360M"])
def test_smollm2_gives_transformers_tokens(size, device):
    folder = generation.folder_of(size)
    module = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    question = [{"role": "user", "content": "Why is the sky blue?"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    assert plait.generate(plait.load(folder), prompt, 64) == greedy(module, prompt, 64)
