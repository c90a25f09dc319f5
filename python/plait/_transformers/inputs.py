"""The inputs that a model gets from its tokenizer or processor."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from .._core import Error
from .graph import Input


def takes(module: Any, name: str) -> bool:
    return name in inspect.signature(module.forward).parameters


def usual_inputs(module: Any) -> dict[str, Input]:
    """The inputs of a model or an encoder, with its main input first."""
    name, config = module.main_input_name, module.config
    if name == "input_ids":
        return _text_inputs(module)
    if name == "pixel_values":
        return {name: Input(module.dtype, ("batch", *_image_shape(config)))}
    if name in ("input_features", "input_values") and (shape := _audio_shape(name, config)):
        return {name: Input(module.dtype, ("batch", *shape))}
    raise Error(f'the shape of its input "{name}" is unknown; pass an example to from_torch()')


def _text_inputs(module: Any) -> dict[str, Input]:
    tokens = Input(torch.int64, ("batch", "length"))
    inputs = {"input_ids": tokens}
    if takes(module, "attention_mask"):
        inputs["attention_mask"] = tokens
    if takes(module, "token_type_ids") and getattr(module.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = tokens
    if takes(module, "pixel_values") and hasattr(module.config, "vision_config"):
        shape = _image_shape(module.config.vision_config)
        inputs["pixel_values"] = Input(module.dtype, ("images", *shape))
    return inputs


def _image_shape(config: Any) -> tuple[int | str, ...]:
    """Only a model that does not learn an embedding for each patch takes any size."""
    size = getattr(config, "image_size", None) or ("height", "width")
    channels = getattr(config, "num_channels", 3)
    return (channels, size, size) if isinstance(size, int) else (channels, *size)


def _audio_shape(name: str, config: Any) -> tuple[int | str, ...] | None:
    bins = getattr(config, "num_mel_bins", None)
    if name == "input_values":
        # The Audio Spectrogram Transformer uses this name for a spectrogram.
        return (config.max_length, bins) if bins else ("samples",)
    if bins and hasattr(config, "max_source_positions"):
        # Whisper's convolutions halve the number of frames.
        return (bins, 2 * config.max_source_positions)
    return None
