"""GGUF files from the `gguf` package, against transformers on the weights that it decodes."""

import gguf
import numpy as np
import pytest
import torch

import gguf_files
import plait
from decoders import PROMPT, assert_nearly_greedy, greedy, logits, random_ids, seeded
from onnx_graphs import assert_close

Type = gguf.GGMLQuantizationType
# The float16 scales in a block of each format that `gguf` can only decode, and their usual size.
SCALES = {
    "Q2_K": ([80, 82], 4e-3),
    "Q3_K": ([108], 1e-3),
    "Q4_K": ([0, 2], 2e-4),
    "Q5_K": ([0, 2], 1e-4),
    "Q6_K": ([208], 4e-5),
    "IQ4_NL": ([0], 1e-3),
    "IQ4_XS": ([0], 5e-5),
}
# Each of a model's 15 products may round its input to 8 bits, which is an error of about 0.5%.
ROUNDED = 4e-2


def random_blocks(name, shape, rng):
    elements, size = gguf.GGML_QUANT_SIZES[Type[name]]
    blocks = rng.integers(0, 256, (shape[0], shape[1] // elements, size), np.uint8)
    offsets, usual = SCALES[name]
    for offset in offsets:
        # Some are zero, as in a block of equal weights.
        scales = usual * rng.choice([0, -1, 1, 0.7], (*blocks.shape[:2], 1))
        blocks[..., offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(shape[0], -1)


def write(module, path, store="F32", **options):
    weights = {name: value.numpy() for name, value in module.state_dict().items()}
    store = gguf_files.stored_as(store) if isinstance(store, str) else store
    gguf_files.write(path, module.config, weights, store, **options)
    return path


def write_quantized(module, path, kind_of):
    """The module gets the weights that the file holds."""
    rng, targets = np.random.default_rng(0), iter(module.state_dict().values())

    def store(name, floats):
        kind = kind_of(name) if floats.ndim == 2 else "F32"
        if kind in SCALES:
            stored = random_blocks(kind, floats.shape, rng)
        else:
            stored = gguf.quantize(floats, Type[kind])
        decoded = gguf.dequantize(stored, Type[kind]).copy()
        if module.config.model_type == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
            decoded = decoded.reshape(-1, module.config.head_dim // 2, 2, decoded.shape[1])
            decoded = decoded.swapaxes(1, 2).reshape(floats.shape)
        next(targets).copy_(torch.from_numpy(decoded))
        return stored, Type[kind]

    return write(module, path, store)


def wide(kind="llama", **settings):
    return seeded(kind, hidden_size=256, intermediate_size=512, **settings)


@pytest.mark.parametrize(
    ("kind", "settings", "stored"),
    [
        ("llama", {"attention_bias": True}, "F32"),
        ("llama", {"tie_word_embeddings": True}, "F16"),
        ("qwen2", {}, "BF16"),
        ("qwen3", {"head_dim": 32}, "F32"),
    ],
    ids=str,
)
def test_float_files_match_transformers(kind, settings, stored, device, tmp_path):
    module = seeded(kind, **settings)
    rounded = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}[stored]
    for weight in module.parameters():
        weight.copy_(weight.to(rounded))
    model, ids = plait.load(write(module, tmp_path / "m.gguf", stored)), random_ids(2, 13)
    assert_close(model(ids).numpy(), logits(module, ids), 1e-4)
    assert plait.generate(model, PROMPT, 12) == greedy(module, PROMPT, 12)


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", *SCALES])
def test_block_formats(kind, device, tmp_path):
    module, ids = wide(), random_ids(1, 13)
    model = plait.load(write_quantized(module, tmp_path / "m.gguf", lambda _: kind))
    expected = logits(module, ids)
    assert_close(model.reference(ids).numpy(), expected, 1e-4)
    for length in 13, 1:
        error = model(ids[:, :length]).numpy() - expected[:, :length]
        assert np.linalg.norm(error) < ROUNDED * np.linalg.norm(expected[:, :length])


def test_mixed_formats_generate_and_save(device, tmp_path):
    def kind_of(name):
        return {"attn_v": "Q6_K", "ffn_up": "F16", "token_embd": "Q8_0"}.get(
            name.split(".")[-2], "Q4_K"
        )

    module = wide("qwen2", tie_word_embeddings=True)
    model = plait.load(write_quantized(module, tmp_path / "m.gguf", kind_of))
    model.save(tmp_path / "m.onnx")
    for each in model, plait.load(tmp_path / "m.onnx"):
        assert_nearly_greedy(plait.generate(each, PROMPT, 12), module, ROUNDED)


def test_rope_is_stretched_as_the_file_says(tmp_path):
    def as_divisors(writer, module):
        plain = seeded("llama").model.rotary_emb.inv_freq
        writer.add_tensor("rope_freqs.weight", (plain / module.model.rotary_emb.inv_freq).numpy())

    def as_settings(writer, module):
        writer.add_string("llama.rope.scaling.type", module.config.rope_parameters["rope_type"])
        writer.add_rope_scaling_factor(4.0)
        writer.add_rope_scaling_orig_ctx_len(16)

    common = {"rope_theta": 1e4, "factor": 4.0}
    original = {"original_max_position_embeddings": 16}
    blend = {"low_freq_factor": 0.5, "high_freq_factor": 2.0, **original}
    for kind, more, add in [
        ("llama3", blend, as_divisors),
        ("yarn", original, as_settings),
        ("linear", {}, as_settings),
    ]:
        module = seeded("llama", rope_parameters={"rope_type": kind, **common, **more})
        path = write(module, tmp_path / f"{kind}.gguf", finish=lambda w: add(w, module))  # noqa: B023
        ids = random_ids(1, 40)
        assert_close(plait.load(path)(ids).numpy(), logits(module, ids), 1e-4)


def test_stop_tokens_come_from_the_metadata_and_the_vocabulary(tmp_path):
    def finish(writer):
        writer.add_eot_token_id(9)
        writer.add_token_list(["a", "b", "<|im_end|>"])

    path = write(seeded("llama", eos_token_id=7), tmp_path / "m.gguf", finish=finish)
    config = plait.generation_config(plait.load(path.read_bytes()))
    assert (config.stop_tokens, config.context_length) == ([7, 9, 2], 64)


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (lambda w: w.add_string("general.architecture", "mamba"), '"mamba".*from_transformers'),
        (lambda w: w.add_expert_count(8), "expert_count"),
        (lambda w: w.add_rope_dimension_count(8), "rope.dimension_count"),
        (lambda w: w.add_string("llama.rope.scaling.type", "longrope"), "longrope"),
        (lambda w: w.add_uint16("split.count", 2), "several parts"),
        (lambda w: w.add_block_count(2**31), "block_count"),
        (lambda w: w.add_head_count([4, 2]), "head_count"),
        (lambda w: w.add_tensor("extra", np.ones(4, np.float32)), '"extra" has no place'),
        (
            lambda w: w.add_tensor("x", np.ones((1, 66), np.uint8), raw_dtype=Type.IQ2_XXS),
            'tensor "x".* type 16',
        ),
    ],
)
def test_refusals_name_their_cause(finish, message, tmp_path):
    with pytest.raises(plait.Error, match=message):
        plait.load(write(seeded("llama"), tmp_path / "m.gguf", finish=finish))


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    whole = write(seeded("llama"), tmp_path / "m.gguf", "Q8_0").read_bytes()
    for length in [*range(8, 2000, 97), len(whole) // 2, len(whole) - 40]:
        with pytest.raises(plait.Error, match=r"truncated|damaged"):
            plait.load(whole[:length])
