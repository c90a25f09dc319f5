"""A module's settings for generation, as plait's GenerationConfig."""

from __future__ import annotations

import copy
from typing import Any
from unittest import mock

import torch
from transformers.models.whisper.generation_whisper import WhisperGenerationMixin

from .._core import Error, GenerationConfig

# In a decoder_prompt, it stands for the likeliest of the language tokens.
_DETECTED_LANGUAGE = -1
# Whisper's name comes first, since the other one may be the encoder's limit.
_CONTEXT_NAMES = ("max_target_positions", "max_position_embeddings", "max_seq_len")


def context_length(module: Any, longest: int | None) -> int | None:
    """`longest` is a limit on the context, besides the one that the module's config gives."""
    decoder = module.config.get_text_config(decoder=True)
    stated = next(filter(None, (getattr(decoder, name, None) for name in _CONTEXT_NAMES)), None)
    return min((n for n in (stated, longest) if n and n > 0), default=None)


def generation_config(module: Any, context: int | None) -> GenerationConfig:
    settings = module.generation_config
    stops = settings.eos_token_id
    prompt = _decoder_prompt(module) if module.config.is_encoder_decoder else []
    return GenerationConfig(
        stop_tokens=[stops] if isinstance(stops, int) else list(stops or ()),
        context_length=context,
        decoder_prompt=prompt,
        language_tokens=list(settings.lang_to_id.values()) if _DETECTED_LANGUAGE in prompt else [],
        suppress_tokens=list(settings.suppress_tokens or ()),
        begin_suppress_tokens=list(settings.begin_suppress_tokens or ()),
        pad_token=max(settings.pad_token_id or 0, 0),
    )


def _decoder_prompt(module: Any) -> list[int]:
    settings = module.generation_config
    if isinstance(module, WhisperGenerationMixin):
        return _whisper_prompt(module)
    start = settings.decoder_start_token_id
    if start is None:
        start = settings.bos_token_id
    if not isinstance(start, int):
        raise Error(f"its decoder_start_token_id must be one id, but is {start}")
    forced = settings.forced_bos_token_id
    return [start] if forced is None else [start, forced]


def _whisper_prompt(module: Any) -> list[int]:
    """The start, language and task tokens, as Whisper's own code chooses them."""
    settings = copy.deepcopy(module.generation_config)
    if getattr(settings, "return_timestamps", False):
        raise Error("return_timestamps is not supported")
    settings.return_timestamps = False
    undecided = torch.tensor([_DETECTED_LANGUAGE])
    with mock.patch.object(module, "detect_language", return_value=undecided):
        prompts = module._retrieve_init_tokens(None, 1, settings, module.config, None, {})
    return list(prompts[0].tolist())
