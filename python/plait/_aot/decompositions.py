"""The ops that AOTAutograd replaces by simpler ones while it traces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from .._core import _has_torch_rule
from .schema import op_name

aten = torch.ops.aten

# plait's rules for these lack the results that only the backward pass reads.
_WITH_STATISTICS: list[Any] = [
    aten._batch_norm_with_update_functional,
    aten._fused_rms_norm,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional,
    aten._weight_norm_interface,
    aten.log_sigmoid_forward,
    aten.native_group_norm,
]


def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's decompositions for ops with no rule. Random ops stay, to draw as in eager mode."""
    lacking = {
        op: function
        for op, function in core_aten_decompositions().items()  # type: ignore[no-untyped-call]
        if not _has_torch_rule(op_name(op)) and torch.Tag.nondeterministic_seeded not in op.tags
    }
    return {
        **lacking,
        **get_decompositions(_WITH_STATISTICS),
        aten.max_pool2d_with_indices_backward.default: _without_indices,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _without_logsumexp,
    }


# plait's kernels for two backward ops need only the forward op's inputs. Custom ops with those
# inputs save the forward pass from computing max-pool indices and attention's log-sum-exp.
# Their bodies provide the results' metadata, and are the fallback where plait does not run them.


def _define(name: str, schema: str) -> Callable[[Callable[..., Any]], None]:
    def register(body: Callable[..., Any]) -> None:
        torch.library.custom_op(name, body, mutates_args=(), schema=schema).register_fake(body)

    return register


@_define(
    "plait::max_pool2d_backward",
    "(Tensor grad_output, Tensor input, int[] kernel_size, int[] stride, int[] padding, "
    "int[] dilation, bool ceil_mode) -> Tensor",
)
def _max_pool2d_backward(gradient: Tensor, *forward: Any) -> Any:
    _, indices = aten.max_pool2d_with_indices(*forward)
    return aten.max_pool2d_with_indices_backward(gradient, *forward, indices)


def _without_indices(*arguments: Any) -> Any:
    return torch.ops.plait.max_pool2d_backward(*arguments[:-1])


@_define(
    "plait::attention_backward",
    "(Tensor grad_output, Tensor query, Tensor key, Tensor value, bool is_causal, "
    "Tensor? attn_mask, float? scale, bool enable_gqa) -> (Tensor, Tensor, Tensor)",
)
def _attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
    enable_gqa: bool,
) -> Any:
    options = {"dropout_p": 0.0, "is_causal": is_causal, "attn_mask": attn_mask, "scale": scale}
    results = aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, **options)
    return aten._scaled_dot_product_flash_attention_for_cpu_backward(
        gradient, query, key, value, *results, **options
    )


def _without_logsumexp(
    *arguments: Any, attn_mask: Tensor | None = None, scale: float | None = None
) -> Any:
    gradient, query, key, value, _output, _logsumexp, _dropout, is_causal = arguments
    return torch.ops.plait.attention_backward(
        gradient, query, key, value, is_causal, attn_mask, scale, enable_gqa=True
    )
