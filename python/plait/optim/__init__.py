"""Optimisers, schedules and gradient clipping, with PyTorch's names and conventions."""

from .._core._optim import *  # noqa: F403
from . import lr_scheduler as lr_scheduler
