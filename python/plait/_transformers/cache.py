"""transformers' key-value caches as named tensors, and back."""

from __future__ import annotations

from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, EncoderDecoderCache

from .graph import Input, Tensors


class _GivenLayer(DynamicLayer):
    """Starts from given tensors, and never asks whether they are empty.

    It keeps all of them even under a sliding window. The mask hides what is outside the window,
    and a cache that only grows is appended to in place.
    """

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.keys, self.values, self.device = keys, values, keys.device
        self.is_initialized = True

    def get_seq_length(self) -> int:
        assert self.keys is not None
        return self.keys.shape[-2]


def unsupported_part(cache: Any) -> str | None:
    """The name of the class that holds more than keys and values, if there is one."""
    if type(cache) is EncoderDecoderCache:
        parts = (cache.self_attention_cache, cache.cross_attention_cache)
        return next(filter(None, map(unsupported_part, parts)), None)
    if type(cache) is not DynamicCache:
        return type(cache).__name__
    plain = ("DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer")
    return next((name for x in cache.layers if (name := type(x).__name__) not in plain), None)


def tensors_of(cache: Any, prefix: str) -> Tensors:
    """They have names such as "present.0.key". A layer that stores nothing has none."""
    return {
        f"{prefix}.{i}.{part}": tensor
        for i, layer in enumerate(cache.layers)
        for part, tensor in (("key", layer.keys), ("value", layer.values))
        if tensor is not None
    }


def inputs_like(cache: Any, prefix: str, length: int | str) -> dict[str, Input]:
    return {
        name: Input(x.dtype, ("batch", *x.shape[1:-2], length, x.shape[-1]))
        for name, x in tensors_of(cache, prefix).items()
    }


def cache_like(example: Any, tensors: Tensors, prefix: str) -> DynamicCache:
    """A cache with the layers of `example`, which holds `tensors`."""
    cache = DynamicCache()
    layers: list[Any] = [
        _GivenLayer(tensors[f"{prefix}.{i}.key"], tensors[f"{prefix}.{i}.value"])
        if layer.keys is not None
        else layer
        for i, layer in enumerate(example.layers)
    ]
    cache.layers = layers
    return cache
