"""Initialisers. Each assigns a variable, and returns it."""

from .._core._init import *  # noqa: F403
