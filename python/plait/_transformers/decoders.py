"""Wires up a generating model as the graphs that generate() drives.

transformers first generates a few tokens itself. That shows the layout of the cache, and gives
logits which the graphs must reproduce before they are exported.
"""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any
from unittest import mock

import torch
import transformers
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from .._core import Error
from .cache import cache_like, inputs_like, tensors_of, unsupported_part
from .graph import Graph, Input, Tensors
from .inputs import takes, usual_inputs

_PAST, _PRESENT, _CROSS = "past_key_values", "present", "cross"
_NEW_TOKENS = Input(torch.int64, ("batch", "new"))
_TOKEN_INPUTS = {
    "input_ids": _NEW_TOKENS,
    "attention_mask": Input(torch.int64, ("batch", "past+new")),
    "position_ids": _NEW_TOKENS,
}
_OPTIONS = {"use_cache": True, "return_dict": True}

# Low ids often have a special meaning, such as padding.
_SAMPLE_PROMPT = [5, 7, 6]
_SAMPLE_STEPS = 2
_SAMPLE_PADDING = 2


@dataclasses.dataclass
class _Sample:
    """What transformers generated from _SAMPLE_PROMPT."""

    # With the prompt.
    tokens: list[int]
    # A row for each new token.
    logits: torch.Tensor
    cache: Any


def causal_decoder(module: Any) -> Graph:
    if module.main_input_name != "input_ids":
        raise Error(f'it generates from "{module.main_input_name}", but is no encoder-decoder')
    prompt = torch.tensor([_SAMPLE_PROMPT], device=module.device)
    mask = {"attention_mask": torch.ones_like(prompt)} if takes(module, "attention_mask") else {}
    sample = _generate(module, input_ids=prompt, **mask)

    unsupported = unsupported_part(sample.cache)
    if sample.cache is None or not (unsupported or sample.cache.get_seq_length()):
        reason = "it has no key-value cache"
    elif unsupported:
        reason = f"its cache has a {unsupported}, which is not supported"
    elif decoder := _matching(_with_cache(module, sample.cache), sample):
        return decoder
    else:
        reason = "its keys and values are not all of its state"
    if not (decoder := _matching(_without_cache(module), sample)):
        raise Error(f"{reason}, and its generate() does more than call forward()")
    warnings.warn(
        f"from_transformers: {type(module).__name__} runs the whole text again for each token, "
        f"because {reason}",
        stacklevel=4,
    )
    return decoder


def encoder_and_decoder(module: Any) -> tuple[Graph, Graph]:
    """The encoder's outputs are the keys and values of the decoder's cross-attention."""
    stack = module.get_encoder()
    sources = usual_inputs(stack)
    sources.pop("token_type_ids", None)
    source = {name: x.example({"batch": 1}, module.device) for name, x in sources.items()}
    encoded = stack(**source, return_dict=True)
    prompt = torch.tensor([_SAMPLE_PROMPT], device=module.device)
    sample = _generate(module, **source, encoder_outputs=encoded, decoder_input_ids=prompt)
    if type(sample.cache) is not EncoderDecoderCache:
        raise Error(f"its cache is a {type(sample.cache).__name__}, which is not supported")
    if unsupported := unsupported_part(sample.cache):
        raise Error(f"its cache has a {unsupported}, which is not supported")
    own, cross = sample.cache.self_attention_cache, sample.cache.cross_attention_cache
    _, length, width = encoded[0].shape

    def project(hidden: torch.Tensor, mask: torch.Tensor | None) -> Tensors:
        # Only a step of the decoder projects them. The rest of that step is dead code.
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        _decode(module, prompt[:, :1].expand(hidden.shape[0], 1), hidden, mask, cache)
        return tensors_of(cache.cross_attention_cache, _CROSS)

    def encode(x: Tensors) -> Tensors:
        return project(stack(**x, return_dict=True)[0], x.get("attention_mask"))

    def step(x: Tensors) -> Tensors:
        cache = EncoderDecoderCache(cache_like(own, x, _PAST), cache_like(cross, x, _CROSS))
        # With their projections in the cache, only the shape of the encoder's states matters.
        keys = next(iter(tensors_of(cache.cross_attention_cache, _CROSS).values()))
        hidden = keys.new_zeros(keys.shape[0], keys.shape[-2], width)
        logits = _decode(module, x["input_ids"], hidden, x.get("encoder_attention_mask"), cache)
        return {"logits": logits} | tensors_of(cache.self_attention_cache, _PRESENT)

    is_open = any(isinstance(size, str) for x in sources.values() for size in x.shape[1:])
    inputs = {"input_ids": _NEW_TOKENS} | inputs_like(own, _PAST, "past")
    inputs |= inputs_like(cross, _CROSS, "length" if is_open else length)
    context = project(encoded[0], source.get("attention_mask"))
    if "attention_mask" in sources:
        inputs["encoder_attention_mask"] = sources["attention_mask"]
        context["encoder_attention_mask"] = source["attention_mask"]
    decoder = Graph(inputs, step)
    if not _reproduces(decoder, sample, context):
        raise Error("its decoder needs more than the keys and values in its cache")
    return Graph(sources, encode), decoder


def _decode(
    module: Any, ids: torch.Tensor, hidden: Any, mask: torch.Tensor | None, cache: Any
) -> torch.Tensor:
    logits: torch.Tensor = module.forward(
        decoder_input_ids=ids,
        encoder_outputs=BaseModelOutput(last_hidden_state=hidden),
        **({} if mask is None else {"attention_mask": mask}),
        cache=cache,
        **_OPTIONS,
    ).logits
    return logits


def _with_cache(module: Any, example: Any) -> Graph:
    # BERT as a decoder has a cache for cross-attention too, which stays empty.
    own = getattr(example, "self_attention_cache", example)

    def step(x: Tensors) -> Tensors:
        cache = cache_like(own, x, _PAST)
        whole = cache if own is example else EncoderDecoderCache(cache, DynamicCache())
        logits = _logits(module, x, cache=whole, **_OPTIONS)
        return {"logits": logits} | tensors_of(cache, _PRESENT)

    return Graph(_TOKEN_INPUTS | inputs_like(own, _PAST, "past"), step)


def _without_cache(module: Any) -> Graph:
    def whole_text(x: Tensors) -> Tensors:
        return {"logits": _logits(module, x, use_cache=False, return_dict=True)}

    return Graph(dict.fromkeys(_TOKEN_INPUTS, _NEW_TOKENS), whole_text)


def _logits(module: Any, x: Tensors, **options: Any) -> torch.Tensor:
    """A graph has "position_ids" even if the module has none, since generate() pads only then."""
    tokens = {name: x[name] for name in _TOKEN_INPUTS if name in x and takes(module, name)}
    logits: torch.Tensor = module.forward(**tokens, **options).logits
    return logits


def _generate(module: Any, **inputs: Any) -> _Sample:
    # The module's own settings could ask for beams, or for another kind of cache.
    settings: Any = transformers.GenerationConfig
    greedy = settings(
        max_new_tokens=_SAMPLE_STEPS,
        decoder_start_token_id=_SAMPLE_PROMPT[0],
        output_logits=True,
        return_dict_in_generate=True,
    )
    # Whisper's own generate() is a loop around this one.
    generate: Any = transformers.GenerationMixin.generate
    with mock.patch.object(module, "generation_config", greedy):
        result = generate(module, **inputs)
    cache = dict(result).get("cache")
    return _Sample(result.sequences[0].tolist(), torch.cat(result.logits), cache)


def _matching(decoder: Graph, sample: _Sample) -> Graph | None:
    """The decoder, if it reproduces the sample. It keeps its mask only if that hides padding."""
    if _reproduces(decoder, sample, {}, _SAMPLE_PADDING):
        return decoder
    inputs = {name: x for name, x in decoder.inputs.items() if name != "attention_mask"}
    unmasked = Graph(inputs, decoder.function)
    return unmasked if _reproduces(unmasked, sample, {}) else None


def _reproduces(decoder: Graph, sample: _Sample, context: Tensors, padding: int = 0) -> bool:
    """Whether the decoder gives the sample's logits, when it is called as generate() calls it."""
    device = sample.logits.device
    tokens = torch.tensor([[0] * padding + sample.tokens], device=device)
    mask = (torch.arange(tokens.shape[1], device=device) >= padding).long()[None]
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    state = {name: x.example({"batch": 1, "past": 0}, device) for name, x in decoder.inputs.items()}
    start = 0
    for stop, expected in enumerate(sample.logits, padding + len(_SAMPLE_PROMPT)):
        given = {
            "input_ids": tokens[:, start:stop],
            "attention_mask": mask[:, :stop],
            "position_ids": positions[:, start:stop],
        }
        outputs = decoder(state | context | given)
        if not _are_close(outputs["logits"][0, -1], expected):
            return False
        state = {name.replace(_PRESENT, _PAST): x for name, x in outputs.items()}
        start = stop if len(outputs) > 1 else 0
    return True


def _are_close(logits: torch.Tensor, expected: torch.Tensor) -> bool:
    """Rounding leaves them at least half of their digits. A constant offset has no meaning."""
    tolerance = max(torch.finfo(logits.dtype).eps, torch.finfo(expected.dtype).eps) ** 0.5
    return bool((logits - expected).std() <= tolerance * expected.std())
