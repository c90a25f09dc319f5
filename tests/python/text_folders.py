"""Tiny seeded models that come with a tokenizer, as a Hugging Face folder or a GGUF file."""

import json
from functools import partial

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import gguf_files
from decoders import seeded

SPECIAL = ["<|im_start|>", "<|im_end|>"]
VOCABULARY = 257 + len(SPECIAL)


def write_tokenizer(folder):
    """One token for each byte, one for "st", and the two that a chat needs."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate([*alphabet, "st", *SPECIAL])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("s", "t")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    settings = {"eos_token": "<|im_end|>", "chat_template": template}
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


def write_decoder(folder, gguf_path):
    """Returns the module and the tokenizer, which both files hold."""
    module = seeded("llama", vocab_size=VOCABULARY, max_position_embeddings=400)
    module.save_pretrained(folder)
    tokenizer = write_tokenizer(folder)
    weights = {name: x.numpy() for name, x in module.state_dict().items()}
    vocabulary = partial(gguf_files.add_vocabulary, folder=folder)
    gguf_files.write(gguf_path, module.config, weights, gguf_files.stored_as("F32"), vocabulary)
    return module, tokenizer


def write_classifier(folder):
    torch.manual_seed(0)
    sizes = {"dim": 16, "hidden_dim": 16, "n_heads": 2, "n_layers": 1, "initializer_range": 0.3}
    labels = {0: "NEGATIVE", 1: "POSITIVE"}
    config = transformers.DistilBertConfig(vocab_size=VOCABULARY, id2label=labels, **sizes)
    module = transformers.DistilBertForSequenceClassification(config).eval().requires_grad_(False)
    module.save_pretrained(folder)
    return module, write_tokenizer(folder)
