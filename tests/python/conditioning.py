"""A bound on the error of each element of a result, whatever the device that computes it.

PyTorch computes the result in float64 several times, and each time rounds every operand of every
op in another way. An element's spread over those runs gives its sensitivity: about its own size for
a product, the size of its terms for a sum that cancels, and zero for a zero that is copied.
"""

from functools import cached_property

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

# The error that is allowed, as a share of an element's size plus its sensitivity. A sum rounds at
# each term, and its sensitivity counts each term once. The halves are summed in float32.
TOLERANCE = {"float64": 2.0**-42, "float32": 2.0**-14, "float16": 2.0**-6, "bfloat16": 2.0**-3}
# PyTorch's float64 has errors too. This is their share of the largest element, or of 1.
ORACLE_ERROR = 2.0**-48

# With so many, one estimate in ten million is below a tenth of the true spread.
TRIALS = 8
# A little coarser than float32, so that it survives a cast to that.
BITS = 22
# The root mean square of the relative error of rounding to so many.
ROUNDING_ERROR = 0.42 * 2.0**-BITS
# These also cancel within, as GELU does in 1 + erf(x). They run in float32, so that it shows.
CANCELLING = ("aten::gelu", "aten::grid_sampler", "aten::upsample")


def for_each(dtype, function, tree):
    return tree_map_only(torch.Tensor, lambda x: function(x) if x.dtype == dtype else x, tree)


class Rounding(TorchDispatchMode):
    """Rounds operands to a grid that `factor` shifts. As in real arithmetic, ties stay ties."""

    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def round(self, x):
        mantissa, exponent = torch.frexp(x / self.factor)
        return torch.round(mantissa * 2**BITS) * torch.exp2(exponent.double() - BITS) * self.factor

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view and not op._schema.is_mutable:
            args = for_each(torch.float64, self.round, args)
        if op.name() == "aten::_safe_softmax":
            # Attention's weights sum to 1 only up to rounding. An average of equal values would
            # otherwise round back to that value, and a difference of the two would look exact.
            return op(*args, **kwargs or {}) * (1 + (self.factor - 1.5) * 2.0 ** (1 - BITS))
        if not op.name().startswith(CANCELLING):
            return op(*args, **kwargs or {})
        results = op(*for_each(torch.float64, torch.Tensor.float, args), **kwargs or {})
        return for_each(torch.float32, torch.Tensor.double, results)


class Oracle:
    """The results of `compute`, which gives a list of PyTorch's tensors, and their conditioning."""

    def __init__(self, compute):
        self.compute = compute
        self.results = [y.detach() for y in compute()]

    @cached_property
    def sensitivities(self):
        squares = [0] * len(self.results)
        for factor in np.random.default_rng(0).uniform(1, 2, TRIALS):
            with Rounding(factor):
                results = self.compute()
            for i, (exact, rounded) in enumerate(zip(self.results, results, strict=True)):
                squares[i] += (rounded.detach().double() - exact.double()) ** 2
        return [torch.sqrt(total / TRIALS) / ROUNDING_ERROR for total in squares]

    def assert_each_close(self, position, actual, dtype, what):
        """Bounds the error of each finite element of one result."""
        exact = self.results[position]
        if not exact.is_floating_point():
            return
        error = (torch.from_numpy(np.array(actual.numpy(), np.float64)) - exact).abs()
        largest = np.abs(exact.numpy()).max(initial=1, where=exact.isfinite().numpy())
        error -= ORACLE_ERROR * largest
        size = exact.abs() + torch.finfo(getattr(torch, dtype)).smallest_normal
        # Most results pass without their sensitivity, which takes time to find.
        if not (error > TOLERANCE[dtype] * size).any():
            return
        allowed = TOLERANCE[dtype] * (size + self.sensitivities[position])
        if (error > allowed).any():
            place = tuple((error > allowed).nonzero()[0].tolist())
            raise AssertionError(
                f"{what}: element {place} should be {exact[place]:.9g}, and is off by "
                f"{error[place]:.3g}, where {allowed[place]:.3g} is allowed"
            )
