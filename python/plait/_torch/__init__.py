"""from_torch(): a module becomes an archive of torch.export, which load() reads.

PyTorch is imported only when it is called.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._core import Device, Error, Model, load
from .._types import DTypeLike

if TYPE_CHECKING:
    import torch
    from torch.export import ExportedProgram


def from_torch(
    module: torch.nn.Module | ExportedProgram,
    example_args: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: Mapping[str, Sequence[int]] | None = None,
    device: Device | str | None = None,
    dtype: DTypeLike | None = None,
) -> Model:
    """A Model that computes module(*example_args, **kwargs), with a copy of the weights.

    Each tensor or array among the arguments becomes an input, under the argument's name. Other
    arguments become constants. `dynamic` maps an input's name to the axes whose size may differ
    from the example's. An ExportedProgram has fixed all of that already, and takes no examples.
    """
    import torch

    from .archive import archive_of_module, archive_of_program

    args = tuple(example_args) if isinstance(example_args, tuple | list) else (example_args,)
    if isinstance(module, torch.export.ExportedProgram):
        if args or kwargs or dynamic:
            raise Error("from_torch: an ExportedProgram takes no examples and no `dynamic`")
        archive = archive_of_program(module)
    elif isinstance(module, torch.jit.ScriptModule) or not isinstance(module, torch.nn.Module):
        raise Error(
            "from_torch: it takes an nn.Module that is not TorchScript, or an ExportedProgram, "
            f"but was given a {type(module).__name__}"
        )
    else:
        # A tokenizer's padded output is a mapping, but not a dict.
        archive = archive_of_module(module, args, dict(kwargs or {}), dynamic or {})
    return load(archive, device=device, dtype=dtype)
