"""A bound for the error of each element that a PyTorch function computes in float32.

The function runs in float64, and then again with errors like float32's put into the operands of
each op. An element that barely moves must be accurate, however large its neighbours are. One that
comes from a cancellation, or lies at a kink, moves a lot and so gets a wide bound.
"""

import itertools
import random

import numpy as np
import torch
from torch._decomp import get_decompositions
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# A long sum rounds many times, where a run rounds its operands once.
AMPLIFICATION = 16
# An element may be so many times as far off as it was in the worst of RUNS.
MARGIN = 16
RUNS = 64
# Beside that it may be off by a few units in the last place, and by what underflows.
RELATIVE, ABSOLUTE = 2.0**-21, 1e-30

# These only move, choose or compare numbers.
EXACT = {
    *("clone", "copy_", "cat", "flip", "constant_pad_nd", "_unsafe_view", "_to_copy", "neg"),
    *("where", "masked_fill", "masked_fill_", "eq", "ne", "amax", "max", "slice_backward"),
    *("max_pool2d_with_indices_backward", "select_backward", "as_strided_scatter"),
}
# Within this factor of float32's largest, whether one of these overflows depends on its order.
PRODUCTS, HEADROOM = {"mm", "addmm", "bmm", "convolution", "convolution_backward"}, 2.0**10
# These cancel within, which only their parts show.
PARTS = get_decompositions(
    [
        *(aten.gelu, aten.gelu_backward, aten.silu_backward, aten._softmax_backward_data),
        *(aten._log_softmax, aten._log_softmax_backward_data),
        *(aten.native_layer_norm_backward, aten.native_batch_norm_backward),
    ]
)


class Rounding(TorchDispatchMode):
    """Rounds each op's operands to a grid as fine as float32's, which is shifted at random.

    So equal numbers stay equal, zeros stay zero, and a huge term absorbs a small one. Subnormal
    operands become zero. Every other run leaves half of the ops exact, since one
    error, as in the mean of equal numbers, can hide all that follow.
    """

    def __init__(self, seed):
        super().__init__()
        self.rng = random.Random(seed)
        self.share = 0.5 if seed % 2 else 1

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        if op in PARTS:
            with self:
                return PARTS[op](*args, **kwargs or {})
        name = op.overloadpacket.__name__
        if not op.is_view and name not in EXACT and self.rng.random() < self.share:
            shift = self.rng.uniform(0.5, 0.99) * (HEADROOM if name in PRODUCTS else 1)
            written = int(op._schema.is_mutable)
            args = [*args[:written], *(self.rounded(x, shift) for x in args[written:])]
        return op(*args, **kwargs or {})

    @staticmethod
    def rounded(x, shift):
        if not isinstance(x, torch.Tensor) or x.dtype != torch.float64:
            return x
        shifted = x * shift
        error = (shifted.float() - shifted).nan_to_num_(0, np.inf, -np.inf)
        rounded = x.add(error, alpha=AMPLIFICATION / shift)
        return rounded.masked_fill(x.abs() < torch.finfo(torch.float32).tiny, 0)


def distance(a, b):
    """Equal infinities are no distance apart, and nor are two NaNs."""
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap)


def assert_within_rounding(actual, evaluate, context=""):
    """`actual` is a dict of arrays, and so is evaluate(dtype), which computes them in PyTorch."""

    def disturbed(seed):
        with Rounding(seed):
            return evaluate(torch.float64)

    exact = evaluate(torch.float64)
    assert {k: x.shape for k, x in actual.items()} == {k: x.shape for k, x in exact.items()}, (
        context
    )
    excess = {
        name: distance(actual[name], x) - RELATIVE * np.abs(np.nan_to_num(x, posinf=0, neginf=0))
        for name, x in exact.items()
    }
    failing = {name: x > ABSOLUTE for name, x in excess.items()}
    # A further run can only widen the bounds, so most programs need few.
    for run in itertools.chain([evaluate(torch.float32)], map(disturbed, range(RUNS))):
        for name, x in exact.items():
            failing[name] &= excess[name] > MARGIN * distance(run[name], x)
        if not any(x.any() for x in failing.values()):
            return
    for name, wrong in failing.items():
        assert not wrong.any(), (
            f"{name}: {wrong.sum()} of {wrong.size} elements are off, such as "
            f"{actual[name][wrong][:4]} for {exact[name][wrong][:4]}\n{context}"
        )
