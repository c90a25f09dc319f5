"""Modules and layers, with PyTorch's names and conventions."""

from .._core._nn import *  # noqa: F403
from . import functional as functional
from . import utils as utils
