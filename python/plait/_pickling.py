"""Makes tensors work with pickle and copy. A copy has no tape and no gradient."""

import copyreg
from typing import Any

from ._core import Tensor, tensor, variable
from ._types import Array


def _restore(values: Array, dtype: str, device: str, is_variable: bool, trains: bool) -> Tensor:
    x = tensor(values, dtype, device=device, requires_grad=trains)
    return variable(x) if is_variable and not trains else x


def _reduce(x: Tensor) -> tuple[Any, ...]:
    trains = x.is_variable and x.requires_grad
    return _restore, (x.numpy(), x.dtype.value, x.device.name, x.is_variable, trains)


copyreg.pickle(Tensor, _reduce)
