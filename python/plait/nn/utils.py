"""Gradient clipping, where and as PyTorch users look for it."""

from .._core._optim import clip_grad_norm as clip_grad_norm_
from .._core._optim import clip_grad_value as clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_"]
