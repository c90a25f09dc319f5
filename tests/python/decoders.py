"""Tiny seeded decoders of transformers, which are the oracles for plait's own."""

import numpy as np
import torch
import transformers

VOCABULARY = 96
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": None,
    "eos_token_id": None,
}
PROMPT = [5, 17, 3, 80, 41, 9, 62, 33, 2]


def seeded(kind, **settings):
    """Its norms and biases are random too, and its attention is far from uniform."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    module = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, weight in module.named_parameters():
        spread = 0.2 if weight.ndim == 1 else 1.5 / weight.shape[1] ** 0.5
        weight.normal_(float("norm" in name), spread)
    return module


def greedy(module, prompt, count):
    tokens = module.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


def logits(module, ids, **inputs):
    given = {name: torch.tensor(value) for name, value in inputs.items()}
    with torch.no_grad():
        return module(torch.tensor(ids), **given).logits.numpy()


def assert_nearly_greedy(tokens, module, tolerance):
    """Rounding may break a near tie the other way, so each token's logit need only be close."""
    expected = logits(module, [PROMPT + tokens])[0, len(PROMPT) - 1 : -1]
    shortfall = expected.max(1) - expected[np.arange(len(tokens)), tokens]
    assert shortfall.max() < tolerance * np.abs(expected).max()


def random_ids(*shape):
    return np.random.default_rng(0).integers(0, VOCABULARY, shape)
