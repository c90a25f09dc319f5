"""PyTorch modules as plait Models, with PyTorch as their oracle."""

import io

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

import plait
from onnx_graphs import assert_close


class Function(nn.Module):
    """A module whose forward() is function(self, *inputs), and which has `members`."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def archive(module, *examples, decomposed=False, **options):
    """The bytes of a .pt2 file."""
    program = torch.export.export(module, examples, **options)
    file = io.BytesIO()
    torch.export.save(program.run_decompositions() if decomposed else program, file)
    return file.getvalue()


def to_numpy(value):
    value = torch.as_tensor(value).detach()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def assert_agree(model, module, *inputs, tolerance=1e-5, **named):
    """The Model gives what the module does, in the same order."""
    actual = model(*inputs, **named)
    with torch.no_grad():
        expected = [y for y in pytree.tree_leaves(module(*inputs, **named)) if y is not None]
    for ours, theirs in zip(
        actual if isinstance(actual, tuple) else [actual], expected, strict=True
    ):
        assert_close(ours.numpy(), to_numpy(theirs), tolerance)


def state_for_torch(model):
    return {name: torch.from_dlpack(value) for name, value in model.state_dict().items()}


def assert_gradients_agree(model, module, *inputs, tolerance=1e-4):
    """Those of all parameters, for a random weighting of the first output."""
    expected = pytree.tree_leaves(module(*inputs))[0]
    weights = randn(*expected.shape)
    (expected * weights).sum().backward()
    actual = pytree.tree_leaves(model(*inputs))[0]
    (actual * plait.tensor(weights)).sum().backward()

    theirs = {name: p.grad for name, p in module.named_parameters() if p.grad is not None}
    ours = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    assert ours.keys() == theirs.keys()
    # A gradient that is zero by symmetry, such as that of a key's bias, is all rounding.
    largest = max(gradient.abs().max().item() for gradient in theirs.values())
    for name, gradient in theirs.items():
        scale = max(gradient.abs().max().item(), largest / 100)
        np.testing.assert_allclose(
            ours[name], gradient, rtol=0, atol=tolerance * scale, err_msg=name
        )
