"""from_torch(): a module becomes an archive of torch.export, which load() reads.

PyTorch is imported only when it is called.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._core import Device, Error, Model, Tensor, load
from ._types import DTypeLike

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

    Each tensor or array among the arguments becomes an input, under the argument's name. All else
    is fixed. `dynamic` gives, for an input's name, the axes whose size may differ from the
    example's. An ExportedProgram has settled all that, and takes no examples.
    """
    import torch

    args = tuple(example_args) if isinstance(example_args, tuple | list) else (example_args,)
    if isinstance(module, torch.export.ExportedProgram):
        if args or kwargs or dynamic:
            raise Error("from_torch: an ExportedProgram takes no examples and no `dynamic`")
        program = module
    elif isinstance(module, torch.jit.ScriptModule) or not isinstance(module, torch.nn.Module):
        raise Error(
            "from_torch: it takes an nn.Module that is not TorchScript, or an ExportedProgram, "
            f"but was given a {type(module).__name__}"
        )
    else:
        # Padded tokens come as a mapping that is no dict.
        program = export(module, args, dict(kwargs or {}), dynamic or {})
    return load_program(program, device, dtype)


def load_program(
    program: ExportedProgram, device: Device | str | None = None, dtype: DTypeLike | None = None
) -> Model:
    import torch

    archive = io.BytesIO()
    with _blaming("torch.export.save"):
        torch.export.save(program, archive)
    return load(archive.getbuffer(), device=device, dtype=dtype)


@contextlib.contextmanager
def _blaming(function: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Error(f"from_torch: {function} failed. {type(error).__name__}: {error}") from error


def export(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic: Mapping[str, Sequence[int]],
) -> ExportedProgram:
    import torch

    # What torch.compile gives is a wrapper, which has other names for the weights.
    module = getattr(module, "_orig_mod", module)
    examples = _Examples(dynamic)
    names = _positional_names(module, len(args))
    args = tuple(examples.prepare(*each) for each in zip(names, args, strict=True))
    kwargs = {name: examples.prepare(name, value) for name, value in kwargs.items()}
    if unknown := set(dynamic) - set(examples.names):
        listed = ", ".join(f'"{name}"' for name in examples.names)
        raise Error(f'from_torch: there is no input "{min(unknown)}"; the inputs are {listed}')

    def trace() -> ExportedProgram:
        with (
            _blaming("torch.export"),
            _declaring(module, kwargs),
            module.register_forward_hook(_flatten_result),
        ):
            shapes = examples.shapes.dynamic_shapes(module, args, kwargs) if dynamic else None
            return torch.export.export(module, args, kwargs, dynamic_shapes=shapes)

    with _evaluating(module):
        program = trace()
    if module.training and (layers := _attention_in(program)):
        # Only an export in training mode has attention's dropout, and not every module allows one.
        with contextlib.suppress(Error):
            _copy_dropout(_attention_in(trace()), layers)
    return program


class _Examples:
    """Turns examples into tensors that torch.export tells apart, and notes their open axes."""

    def __init__(self, dynamic: Mapping[str, Sequence[int]]) -> None:
        import torch

        self.names: list[str] = []
        self.shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        self._dynamic = dynamic

    def prepare(self, name: str, value: Any) -> Any:
        import torch

        if isinstance(value, Mapping):
            return {key: self.prepare(f"{name}_{key}", item) for key, item in value.items()}
        if type(value) in (tuple, list):
            return type(value)(self.prepare(f"{name}_{i}", item) for i, item in enumerate(value))
        if isinstance(value, Tensor):
            value = torch.utils.dlpack.from_dlpack(value.to("cpu"))
        if isinstance(value, np.ndarray):
            value = torch.from_numpy(value.copy())
        if not isinstance(value, torch.Tensor):
            return value

        axes = self._dynamic.get(name, ())
        if not all(-value.ndim <= axis < value.ndim for axis in axes):
            raise Error(f'from_torch: the input "{name}" has no axes {list(axes)}')
        axes = [axis % value.ndim for axis in axes]
        # torch.export takes a size of 1 for a constant, and a tensor given twice for one input.
        shape = [2 if i in axes and size == 1 else size for i, size in enumerate(value.shape)]
        example = value.detach().expand(shape).clone(memory_format=torch.contiguous_format)
        self.shapes[example] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        self.names.append(name)
        return example


def _positional_names(module: torch.nn.Module, count: int) -> list[str]:
    signature = inspect.signature(module.forward)
    try:
        bound = signature.bind_partial(*range(count)).arguments
    except TypeError as error:
        raise Error(f"from_torch: the examples do not fit forward{signature}: {error}") from None
    names = []
    for name, value in bound.items():
        names += [f"{name}_{i}" for i in range(len(value))] if isinstance(value, tuple) else [name]
    return names


def _declaring(
    module: torch.nn.Module, keywords: Iterable[str]
) -> contextlib.AbstractContextManager[object]:
    """Names in forward's signature what goes to **kwargs, where torch.export opens no sizes."""
    from unittest import mock

    forward = module.forward
    signature = inspect.signature(forward)
    named = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    others = [keyword(name) for name in keywords if name not in named]
    if not others:
        return contextlib.nullcontext()
    declared: Any = functools.wraps(forward)(lambda *args, **kwargs: forward(*args, **kwargs))
    declared.__signature__ = signature.replace(parameters=[*named.values(), *others])
    return mock.patch.object(module, "forward", declared)


@contextlib.contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def _flatten_result(module: object, args: object, result: Any) -> Any:
    """The result in dicts and tuples, since torch.export refuses classes that it does not know."""
    import torch

    def plain(value: Any) -> Any:
        fields = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        if isinstance(value, Mapping):
            return {str(key): plain(item) for key, item in value.items()}
        if dataclasses.is_dataclass(value):
            return {
                each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)
            }
        if isinstance(value, tuple | list):
            items = tuple(map(plain, value))
            return dict(zip(fields, items, strict=True)) if fields else items
        numbers = int | float | torch.SymInt | torch.SymFloat | torch.SymBool
        return value if isinstance(value, torch.Tensor | numbers) else None

    return plain(result)


def _attention_in(program: ExportedProgram) -> list[torch.fx.Node]:
    import torch

    attention = torch.ops.aten.scaled_dot_product_attention.default
    return [node for node in program.graph.nodes if node.target is attention]


def _copy_dropout(sources: list[torch.fx.Node], targets: list[torch.fx.Node]) -> None:
    position = 4  # After the query, the key, the value and the mask.
    if len(sources) != len(targets):
        return
    for source, target in zip(sources, targets, strict=True):
        if len(source.args) > position:
            before = (*target.args, None)[:position]
            target.args = (*before, source.args[position], *target.args[position + 1 :])
