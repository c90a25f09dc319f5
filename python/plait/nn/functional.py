"""The ops of neural networks, where PyTorch users look for them.

`plait` has them too, with two differences. layer_norm() and rms_norm() take a shape here, and an
axis there. softmax() and log_softmax() default to the last axis only there.
"""

from collections.abc import Sequence

from .. import _core
from .._core import (
    adaptive_avg_pool,
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    affine_grid,
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    batch_norm,
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    celu,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    convolution,
    cross_entropy,
    deform_conv2d,
    dropout,
    elu,
    embedding,
    gelu,
    glu,
    grid_sample,
    group_norm,
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    huber_loss,
    instance_norm,
    interpolate,
    l1_loss,
    leaky_relu,
    linear,
    logsigmoid,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    mish,
    mse_loss,
    nll_loss,
    one_hot,
    pad,
    prelu,
    relu,
    relu6,
    scaled_dot_product_attention,
    selu,
    sigmoid,
    silu,
    smooth_l1_loss,
    softplus,
    softshrink,
    softsign,
    tanh,
    tanhshrink,
    threshold,
)
from .._core._nn import LogSoftmax, Softmax
from .._types import TensorLike

__all__ = [
    "adaptive_avg_pool",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "affine_grid",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolution",
    "cross_entropy",
    "deform_conv2d",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "glu",
    "grid_sample",
    "group_norm",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "pad",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
]


def softmax(x: TensorLike, dim: int | None = None, *, axis: int | None = None) -> _core.Tensor:
    """Without `dim`, or its other name `axis`, x may have at most two axes."""
    return _along(Softmax, x, dim, axis)


def log_softmax(x: TensorLike, dim: int | None = None, *, axis: int | None = None) -> _core.Tensor:
    """Without `dim`, or its other name `axis`, x may have at most two axes."""
    return _along(LogSoftmax, x, dim, axis)


def _along(
    layer: type[Softmax | LogSoftmax], x: TensorLike, dim: int | None, axis: int | None
) -> _core.Tensor:
    if dim is not None and axis is not None:
        raise TypeError("give dim or axis, but not both")
    result: _core.Tensor = layer(axis if dim is None else dim).forward(x)
    return result


def _first_axis(op: str, x: _core.Tensor, normalized_shape: int | Sequence[int]) -> int:
    sizes = [normalized_shape] if isinstance(normalized_shape, int) else list(normalized_shape)
    last = x.shape[-len(sizes) :]
    if len(last) != len(sizes) or any(a not in (None, b) for a, b in zip(last, sizes, strict=True)):
        raise _core.Error(f"{op}: the input {list(x.shape)} must end in the sizes {sizes}")
    return -len(sizes)


def layer_norm(
    x: _core.Tensor,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> _core.Tensor:
    axis = _first_axis("layer_norm", x, normalized_shape)
    return _core.layer_norm(x, weight, bias, axis=axis, eps=eps)


def rms_norm(
    x: _core.Tensor,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    eps: float | None = None,
) -> _core.Tensor:
    """The default `eps` is the machine epsilon of float32, or of float64 for a float64 input."""
    if eps is None:
        eps = 2.0**-52 if x.dtype == "float64" else 2.0**-23
    return _core.rms_norm(x, weight, axis=_first_axis("rms_norm", x, normalized_shape), eps=eps)
