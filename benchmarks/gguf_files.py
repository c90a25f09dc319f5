"""Writes a decoder of transformers as a GGUF file, with the `gguf` package."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# From a tensor's name in the file and its floats, to what is stored and its type.
Store = Callable[[str, Array], tuple[Array, gguf.GGMLQuantizationType]]


def stored_as(matrices: str, embedding: str | None = None) -> Store:
    def store(name: str, floats: Array) -> tuple[Array, gguf.GGMLQuantizationType]:
        chosen = embedding if embedding and name == "token_embd.weight" else matrices
        kind = gguf.GGMLQuantizationType[chosen if floats.ndim == 2 else "F32"]
        return gguf.quantize(floats, kind), kind

    return store


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    """SmolLM2's tokenizer, which is byte-level BPE."""
    document = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, merges = document["model"]["vocab"], document["model"]["merges"]
    special = {token["content"] for token in document["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if each in special else kinds.NORMAL for each in tokens])
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_add_bos_token(False)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    writer.add_chat_template(settings["chat_template"])


def write(
    path: Path,
    config: Any,
    weights: Mapping[str, Array],
    store: Store,
    finish: Callable[[gguf.GGUFWriter], object] = lambda writer: None,
) -> None:
    """`weights` have transformers' names. `finish` may add to the file."""
    architecture = config.model_type.replace("mistral", "llama")
    head_size = (
        getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    )
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if config.eos_token_id is not None:
        writer.add_eos_token_id(config.eos_token_id)
    kind = gguf.MODEL_ARCH[architecture.upper()]
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    for name, floats in weights.items():
        if name == "lm_head.weight" and config.tie_word_embeddings:
            continue
        own = names.get_name(name, try_suffixes=(".weight", ".bias"))
        assert own is not None
        rows: Array | slice = slice(None)
        if architecture == "llama" and own.split(".")[-2] in ("attn_q", "attn_k"):
            rows = np.arange(len(floats)).reshape(-1, 2, head_size // 2).swapaxes(1, 2).ravel()
        stored, stored_type = store(own, floats[rows])
        writer.add_tensor(own, stored, raw_dtype=stored_type)
    finish(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
