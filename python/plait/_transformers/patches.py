"""Temporary changes that let one export of a module serve every size."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from transformers import AttentionInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .._torch.archive import keeping_modes


@contextlib.contextmanager
def exportable(module: Any) -> Iterator[None]:
    """Puts the module in evaluation mode, and gives it code that torch.export can follow."""
    with contextlib.ExitStack() as stack:

        def patch(owner: object, name: str, value: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        stack.enter_context(keeping_modes(module))
        module.eval()
        stack.enter_context(mock.patch.dict(AttentionInterface._global_mapping, sdpa=_attention))
        patch(torch, "unique_consecutive", _unique_consecutive)
        for layer in module.modules():
            config = getattr(layer, "config", None)
            if isinstance(config, PreTrainedConfig):
                # The public properties would also overwrite those of the nested configs.
                if config._attn_implementation not in ("sdpa", "eager", None):
                    patch(config, "_attn_implementation_internal", "eager")
                # In the other implementations, the routing decides shapes.
                patch(config, "_experts_implementation_internal", "batched_mm")
            if _constant_rope_length(layer) is not None:
                patch(layer, "rope_type", "default")
                patch(layer, "inv_freq", layer.original_inv_freq.clone())
        yield


def constant_rope_length(module: Any) -> int | None:
    """The length beyond which the module changes its rotary frequencies, if it does.

    exportable() fixes them at their first values, so an export is right only up to there.
    """
    lengths = (_constant_rope_length(layer) for layer in module.modules())
    return min((length for length in lengths if length is not None), default=None)


def _constant_rope_length(layer: Any) -> int | None:
    # Other classes have a rope_type too, but only these are updated by transformers' own rule.
    if not hasattr(layer, "original_inv_freq") or not hasattr(layer.forward, "__wrapped__"):
        return None
    if layer.rope_type == "dynamic":
        return int(layer.original_max_seq_len)
    if layer.rope_type == "longrope":
        return int(layer.config.rope_parameters["original_max_position_embeddings"])
    return None


def _unique_consecutive(x: torch.Tensor, *more: Any, **options: Any) -> Any:
    """The classifiers of BART and T5 count stop tokens with it. The importer has no such op."""
    if more or options:
        return torch.functional.unique_consecutive(x, *more, **options)
    x = x.flatten()
    return x[(x != x.roll(1)) | (torch.arange(x.shape[0], device=x.device) == 0)]


def _attention(
    layer: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Stands in for transformers' "sdpa", which tests for a single query and repeats key heads."""
    mask = attention_mask
    if is_causal is None:
        is_causal = getattr(layer, "is_causal", True)
    if (mask is None and is_causal) or options.get("softcap") is not None:
        return sdpa_attention_forward(
            layer, query, key, value, mask, dropout, scaling, is_causal, position_bias, **options
        )
    if position_bias is not None:
        if mask is None:
            mask = position_bias
        elif mask.dtype == torch.bool:
            mask = position_bias.masked_fill(~mask, torch.finfo(position_bias.dtype).min)
        else:
            mask = position_bias + mask
    result = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, dropout, scale=scaling, enable_gqa=query.shape[1] != key.shape[1]
    )
    return result.transpose(1, 2).contiguous(), None
