"""Modules and layers, with PyTorch's names and conventions."""

from .._core import Tensor, parameter
from .._core._nn import *  # noqa: F403
from .._types import TensorLike
from . import functional as functional
from . import init as init
from . import utils as utils


def Parameter(data: TensorLike, requires_grad: bool = True) -> Tensor:
    """plait.parameter(), by PyTorch's name."""
    return parameter(data).requires_grad_(requires_grad)
