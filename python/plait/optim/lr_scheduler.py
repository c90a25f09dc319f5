"""The schedules, where PyTorch users look for them. `plait.optim` has them too."""

from .._core._optim import CosineAnnealingLR, ExponentialLR, LRScheduler, StepLR

__all__ = ["CosineAnnealingLR", "ExponentialLR", "LRScheduler", "StepLR"]
