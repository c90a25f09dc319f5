"""from_transformers(): exports a model of the transformers library, with its key-value cache.

PyTorch and transformers are imported only when it is called.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._core import Device, Error, Model
from .._types import DTypeLike

if TYPE_CHECKING:
    import torch


def from_transformers(
    module: torch.nn.Module, *, device: Device | str | None = None, dtype: DTypeLike | None = None
) -> Model:
    """A Model that computes what a model of transformers does, with a copy of its weights.

    A language model or an encoder-decoder is ready for generate(), with its cache wired up and
    its stop tokens set. Any other model takes the inputs that its tokenizer or processor gives,
    and names its outputs as transformers does. The Model is for evaluation, and does not train.
    """
    import transformers

    from .loading import load_module

    # torch.compile returns a wrapper.
    module = getattr(module, "_orig_mod", module)
    if not isinstance(module, transformers.PreTrainedModel):
        raise Error(
            "from_transformers: it takes a transformers.PreTrainedModel, "
            f"but was given a {type(module).__name__}"
        )
    return load_module(module, device, dtype)
