"""plait's ops, by plait's names and signatures, computed by PyTorch: the op tables' oracle."""

import builtins
import math

import numpy as np
import torch
from torch.nn import functional

# These mean the same in both.
SAME = {
    torch: "negative abs sign square reciprocal sqrt rsqrt exp expm1 log log1p sin cos tanh erf "
    "floor ceil trunc round isnan isinf logical_not add subtract multiply divide remainder fmod "
    "pow not_equal less less_equal greater greater_equal logical_and logical_or logical_xor clip "
    "where relu sigmoid reshape flatten transpose broadcast_to concat stack split tile tril triu "
    "matmul zeros_like ones_like full_like erfinv bitwise_and bitwise_or bitwise_xor "
    "bitwise_left_shift bitwise_right_shift tan asin acos atan atan2 sinh cosh asinh acosh atanh "
    "log2 log10 isfinite clamp unsqueeze einsum gather",
    functional: "leaky_relu silu gelu softplus hardswish linear one_hot mse_loss cross_entropy "
    "relu6 selu elu celu mish logsigmoid softsign hardtanh hardshrink softshrink tanhshrink glu "
    "threshold prelu conv1d conv3d conv_transpose1d conv_transpose2d conv_transpose3d avg_pool1d "
    "avg_pool3d max_pool1d max_pool3d adaptive_avg_pool1d adaptive_avg_pool3d adaptive_max_pool1d "
    "adaptive_max_pool2d adaptive_max_pool3d interpolate grid_sample affine_grid group_norm "
    "instance_norm embedding l1_loss smooth_l1_loss huber_loss nll_loss binary_cross_entropy "
    "binary_cross_entropy_with_logits",
}
for module, names in SAME.items():
    globals().update({name: getattr(module, name) for name in names.split()})

equal = torch.eq
dot = torch.matmul
bitwise_invert = torch.bitwise_not


def listed(value, count=1):
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values * count if len(values) == 1 else values


def axes_of(x, axis):
    return list(range(x.ndim)) if axis is None else listed(axis)


def real_unless_integer(number):
    return torch.float64 if isinstance(number, float) else None


def full(shape, value):
    return torch.full(shape, value, dtype=real_unless_integer(value))


def zeros(shape):
    return full(shape, 0.0)


def ones(shape):
    return full(shape, 1.0)


def arange(*bounds):
    return torch.arange(*bounds, dtype=real_unless_integer(builtins.sum(bounds)))


def astype(x, dtype):
    return x.to(getattr(torch, dtype))


def hardsigmoid(x):
    # PyTorch's own has a float32 sixth in its gradient, even for float64.
    return functional.relu6(x + 3) / 6


def floor_divide(a, b):
    return torch.div(a, b, rounding_mode="floor")


def trunc_divide(a, b):
    return torch.div(a, b, rounding_mode="trunc")


def maximum(a, b):
    return torch.maximum(a, torch.as_tensor(b, dtype=a.dtype))


def minimum(a, b):
    return torch.minimum(a, torch.as_tensor(b, dtype=a.dtype))


def reduction(function):
    return lambda x, axis=None, keepdims=False: function(x, axes_of(x, axis) or None, keepdims)


sum = reduction(torch.sum)
mean = reduction(torch.mean)
max = reduction(torch.amax)
min = reduction(torch.amin)
any = reduction(torch.any)
all = reduction(torch.all)


def prod(x, axis=None, keepdims=False):
    for one in axes_of(x, axis):
        x = x.prod(one, keepdim=True)
    return x if keepdims else x.squeeze(axes_of(x, axis))


def argmax(x, axis=None, keepdims=False):
    return x.argmax(axis, keepdims)


def argmin(x, axis=None, keepdims=False):
    return x.argmin(axis, keepdims)


def cumulative_sum(x, axis=0):
    return x.cumsum(axis)


def cumulative_prod(x, axis=0):
    return x.cumprod(axis)


def cumulative_max(x, axis=0):
    return x.cummax(axis).values


def cumulative_min(x, axis=0):
    return x.cummin(axis).values


def var(x, axis=None, keepdims=False, correction=0):
    return x.var(axis, correction=correction, keepdim=keepdims)


def std(x, axis=None, keepdims=False, correction=0):
    return x.std(axis, correction=correction, keepdim=keepdims)


def logsumexp(x, axis=None, keepdims=False):
    return x.logsumexp(axes_of(x, axis), keepdims)


def cross(a, b, axis=-1):
    return torch.linalg.cross(a, b, dim=axis)


def expand(x, shape):
    return x.expand(shape)


def linspace(start, stop, num):
    return torch.tensor(np.linspace(start, stop, num))


def eye(*arguments):
    return torch.tensor(np.eye(*arguments))


def scatter(x, axis, indices, updates):
    # PyTorch takes updates that are larger than the indices, but not their gradient.
    if isinstance(updates, torch.Tensor):
        updates = updates[tuple(map(builtins.slice, indices.shape))]
    return x.scatter(axis, indices, updates)


def slice_scatter(x, part, start, stop, axis, step):
    return x.slice_scatter(part, axis, start, stop, step)


def put_along_axis(x, indices, updates, axis=-1):
    # One update at a time, so that the last of equal indices wins, in the gradient too.
    shape = torch.broadcast_shapes(x.narrow(axis, 0, 1).shape, indices.shape)
    indices, updates = (indices % x.shape[axis]).expand(shape), updates.expand(shape)
    for pair in zip(indices.split(1, axis), updates.split(1, axis), strict=True):
        x = x.scatter(axis, *pair)
    return x


def argsort(x, axis=-1, descending=False):
    return x.argsort(dim=axis, descending=descending, stable=True)


def sort(x, axis=-1, descending=False):
    return x.gather(axis, argsort(x, axis, descending))


def topk(x, k, axis=-1, largest=True):
    # torch.topk leaves the order of ties open.
    indices = argsort(x, axis, largest).narrow(axis, 0, k)
    return x.gather(axis, indices), indices


def shape_of(x):
    return torch.tensor(x.shape, dtype=torch.int64)


def squeeze(x, axis=None):
    return x.squeeze(axes_of(x, axis))


def expand_dims(x, axis=0):
    return x.reshape(np.expand_dims(np.empty(x.shape), axis).shape)


def permute_dims(x, axes=None):
    return x.permute(axes_of(x, None)[::-1] if axes is None else axes)


def matrix_transpose(x):
    return x.mT


def sum_to_shape(x, shape):
    return x.sum_to_size(shape)


def take(x, indices, axis=0):
    return x[(builtins.slice(None),) * (axis % x.ndim) + (torch.as_tensor(indices),)]


def slice(x, starts, stops, axes=None, steps=1):
    starts, stops = listed(starts), listed(stops)
    axes = range(len(starts)) if axes is None else listed(axes)
    for axis, *bounds in zip(axes, starts, stops, listed(steps, len(starts)), strict=True):
        x = take(x, np.arange(x.shape[axis])[builtins.slice(*bounds)].copy(), axis)
    return x


def flip(x, axis=None):
    return x.flip(axes_of(x, axis))


def unfold(x, axis, size, step, dilation=1):
    return x.unfold(axis, (size - 1) * dilation + 1, step)[..., ::dilation]


def pad(x, pads, mode="constant", value=0):
    if mode == "constant":
        return functional.pad(x, pads, value=value)
    # PyTorch has these modes for some ranks only.
    numpy_mode = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode]
    for index in range(len(pads) // 2):
        axis = -1 - index
        x = take(x, np.pad(np.arange(x.shape[axis]), pads[2 * index :][:2], numpy_mode), axis)
    return x


def take_along_axis(x, indices, axis=-1):
    return torch.take_along_dim(x, indices % x.shape[axis], axis)


def scatter_add(x, indices, updates, axis=-1):
    shape = list(x.shape)
    shape[axis] = indices.shape[axis]
    return x.scatter_add(axis, (indices % x.shape[axis]).expand(shape), updates.expand(shape))


def window_pads(x, kernel, stride, padding, dilation, auto_pad):
    """The amounts for pad(), from plait's `padding` and `auto_pad`."""
    rank = x.ndim - 2
    amounts = listed(padding, rank)
    before, after = amounts[:rank], amounts[-rank:]
    for axis in range(rank if auto_pad != "none" else 0):
        size, step = x.shape[2 + axis], listed(stride, rank)[axis]
        reach = (listed(kernel, rank)[axis] - 1) * listed(dilation, rank)[axis] + 1
        total = builtins.max((math.ceil(size / step) - 1) * step + reach - size, 0)
        before[axis] = total // 2 if auto_pad == "same_upper" else total - total // 2
        after[axis] = total - before[axis]
    return [amount for axis in reversed(range(rank)) for amount in (before[axis], after[axis])]


def for_rank(name, x):
    return getattr(functional, f"{name}{x.ndim - 2}d")


def convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, auto_pad="none"):
    padded = pad(x, window_pads(x, weight.shape[2:], stride, padding, dilation, auto_pad))
    return for_rank("conv", x)(padded, weight, bias, stride, 0, dilation, groups)


def conv_transpose(x, *arguments, **options):
    return for_rank("conv_transpose", x)(x, *arguments, **options)


def max_pool(
    x, kernel, stride=None, padding=0, dilation=1, ceil_mode=False, auto_pad="none", **more
):
    stride = stride or kernel
    if not ceil_mode:
        x = pad(x, window_pads(x, kernel, stride, padding, dilation, auto_pad), value=-math.inf)
        padding = 0
    return for_rank("max_pool", x)(x, kernel, stride, padding, dilation, ceil_mode, **more)


def avg_pool(
    x,
    kernel,
    stride=None,
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    dilation=1,
    auto_pad="none",
):
    stride = stride or kernel
    if dilation == 1 and auto_pad == "none" and len(listed(padding)) <= x.ndim - 2:
        return for_rank("avg_pool", x)(x, kernel, stride, padding, ceil_mode, count_include_pad)
    assert not ceil_mode
    channels = x.shape[1]
    box = x.new_ones(channels, 1, *listed(kernel, x.ndim - 2))
    totals, counts = (
        convolution(y, box, None, stride, padding, dilation, channels, auto_pad)
        for y in (x, torch.ones_like(x))
    )
    return totals / (box[0].numel() if count_include_pad else counts)


def adaptive_avg_pool(x, size):
    return for_rank("adaptive_avg_pool", x)(x, size)


def adaptive_max_pool(x, size):
    return for_rank("adaptive_max_pool", x)(x, size)


def deform_conv2d(*arguments):
    import torchvision

    return torchvision.ops.deform_conv2d(*arguments)


conv2d = convolution
max_pool2d = max_pool
avg_pool2d = avg_pool
adaptive_avg_pool2d = adaptive_avg_pool


def softmax(x, axis=-1):
    return x.softmax(axis)


def log_softmax(x, axis=-1):
    return x.log_softmax(axis)


def affine(x, weight, bias=None):
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def layer_norm(x, weight=None, bias=None, axis=-1, eps=1e-5):
    return affine(functional.layer_norm(x, x.shape[axis:], eps=eps), weight, bias)


def rms_norm(x, weight=None, axis=-1, eps=1e-5):
    return affine(functional.rms_norm(x, x.shape[axis:], eps=eps), weight)


def batch_norm(x, running_mean, running_var, weight=None, bias=None, training=False, eps=1e-5):
    if training:
        return functional.batch_norm(x, None, None, weight, bias, True, eps=eps)
    # Written out, since PyTorch's own takes no gradient for the statistics.
    x = (x.movedim(1, -1) - running_mean) / torch.sqrt(running_var + eps)
    return affine(x, weight, bias).movedim(-1, 1)


def scaled_dot_product_attention(query, key, value, attn_mask=None, is_causal=False, scale=None):
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0, -math.inf).to(query.dtype)
    if is_causal:
        future = query.new_full((query.shape[-2], key.shape[-2]), -math.inf).triu(1)
        attn_mask = future if attn_mask is None else future + attn_mask
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return functional.scaled_dot_product_attention(query, key, value, attn_mask, scale=scale)


def with_weights(module, weights):
    names = [name for name, _ in module.named_parameters()]
    state = dict(zip(names, weights, strict=True))
    return lambda *arguments: torch.func.functional_call(module, state, arguments)


def recurrent(kind):
    def run(x, weights, hx=None, lengths=None, **options):
        passes = options.get("num_layers", 1) * (1 + options.get("bidirectional", False))
        sizes = weights[0].shape[1], weights[1].shape[1]
        call = with_weights(kind(*sizes, bias=len(weights) > 2 * passes, **options), weights)
        if lengths is None:
            return call(x, hx)
        packing = torch.nn.utils.rnn
        y, state = call(packing.pack_padded_sequence(x, lengths, enforce_sorted=False), hx)
        return packing.pad_packed_sequence(y, total_length=len(x))[0], state

    return run


def cell(kind):
    return lambda x, weights, hx: with_weights(kind(x.shape[1], weights[1].shape[1]), weights)(
        x, hx
    )


rnn, gru, lstm = map(recurrent, [torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM])
rnn_cell, gru_cell, lstm_cell = map(cell, [torch.nn.RNNCell, torch.nn.GRUCell, torch.nn.LSTMCell])
