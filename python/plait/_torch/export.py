"""One run of torch.export on a module and its examples."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias
from unittest import mock

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.exported_program import _get_shape_env
from torch.utils import _pytree as pytree

from .._core import Error, Tensor
from .comparison import nodes_in
from .guards import Expression, Guards, squeezed_sizes, watching_conditions

# Each is the name of an input, and an axis of it.
Axes: TypeAlias = frozenset[tuple[str, int]]


@dataclasses.dataclass
class Export:
    program: ExportedProgram
    guards: Guards
    # The dynamic axes that this export fixes at a size of 1.
    ones: Axes
    # The sizes of the other dynamic axes, as formulas and in the example.
    sizes: dict[tuple[str, int], Expression]
    example_sizes: dict[tuple[str, int], int]
    # The Python state that a call changes. The program does not replay those changes.
    python_state: set[str]
    # The Python code that computes gradients, which the program does not hold either.
    backward_code: set[str]

    def guards_failing_at(self, ones: Axes) -> set[Expression]:
        """The guards that fail for the example when these axes have a size of 1."""
        example = {self.sizes[axis]: size for axis, size in self.example_sizes.items()}
        return self.guards.failing_at(example | {self.sizes[axis]: 1 for axis in ones - self.ones})


class Exporter:
    def __init__(
        self,
        module: torch.nn.Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        dynamic: Mapping[str, Sequence[int]],
    ) -> None:
        self._module = module
        self._args = list(zip(_positional_names(module, len(args)), args, strict=True))
        self._kwargs = kwargs
        self._dynamic = dynamic
        examples, _, _ = self._examples(frozenset())
        if unknown := set(dynamic) - set(examples.tensors):
            listed = ", ".join(f'"{name}"' for name in examples.tensors)
            raise Error(f'from_torch: there is no input "{min(unknown)}"; the inputs are {listed}')
        # The dynamic axes that have a size of 1 in the examples.
        self.ones: Axes = frozenset(examples.widened)

    def export(self, ones: Axes = frozenset(), training: bool = False) -> Export:
        """Leaves the module in the mode that `training` gives."""
        module = self._module
        examples, args, kwargs = self._examples(ones)
        with (
            reporting_failure("torch.export"),
            # Otherwise the module's own no_grad() leaves no trace.
            torch.enable_grad(),
            _declaring(module, kwargs),
            module.register_forward_hook(_flatten_result),
        ):
            module.train(training)
            shapes = (
                examples.shapes.dynamic_shapes(module, args, kwargs)
                if examples.dynamic_axes
                else None
            )
            with (
                _averaging_in_graph(module),
                _watching_python_state(module) as python_state,
                _watching_backward_code(module) as backward_code,
                watching_conditions() as conditions,
                # Stack traces take time, and are useful only in a standalone file.
                mock.patch.object(torch.fx.config, "do_not_emit_stack_traces", True, create=True),
            ):
                program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes)

        leaves = pytree.tree_leaves((args, kwargs))
        inputs = program.graph.find_nodes(op="placeholder")[-len(leaves) :]
        traced = {
            id(leaf): node.meta.get("val") for leaf, node in zip(leaves, inputs, strict=False)
        }
        tensors = examples.tensors
        return Export(
            program,
            Guards(
                _get_shape_env(program.graph_module),  # type: ignore[no-untyped-call]
                dict.fromkeys(squeezed_sizes(nodes_in(program)), False) | conditions,
            ),
            ones,
            {
                (name, i): traced[id(tensors[name])].shape[i].node.expr
                for name, i in examples.dynamic_axes
            },
            {(name, i): tensors[name].shape[i] for name, i in examples.dynamic_axes},
            python_state,
            backward_code,
        )

    def _examples(self, ones: Axes) -> tuple[_Examples, tuple[Any, ...], dict[str, Any]]:
        examples = _Examples(self._dynamic, ones)
        args = tuple(examples.prepare(name, value) for name, value in self._args)
        kwargs = {name: examples.prepare(name, value) for name, value in self._kwargs.items()}
        return examples, args, kwargs


@contextlib.contextmanager
def reporting_failure(function: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Error(f"from_torch: {function} failed. {type(error).__name__}: {error}") from error


class _Examples:
    """Turns examples into tensors that torch.export tells apart, and notes their dynamic axes."""

    def __init__(self, dynamic: Mapping[str, Sequence[int]], ones: Axes) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.dynamic_axes: list[tuple[str, int]] = []
        self.widened: list[tuple[str, int]] = []
        self.shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        self._dynamic = dynamic
        self._ones = ones

    def prepare(self, name: str, value: Any) -> Any:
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
        example = value.detach()
        dynamic_axes = []
        for axis in {axis % value.ndim for axis in axes}:
            if (name, axis) in self._ones:
                example = example.narrow(axis, 0, 1)
                continue
            dynamic_axes.append(axis)
            # torch.export treats a size of 1 as a constant.
            if value.shape[axis] == 1:
                example = example.repeat_interleave(2, axis)
                self.widened.append((name, axis))
        # It also treats a tensor that is passed twice as one input.
        example = self.tensors[name] = example.clone(memory_format=torch.contiguous_format)
        self.shapes[example] = dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC)
        self.dynamic_axes += [(name, axis) for axis in dynamic_axes]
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
    """Adds keywords to forward's signature: torch.export makes no size in **kwargs dynamic."""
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
def _averaging_in_graph(module: torch.nn.Module) -> Iterator[None]:
    """A batch norm with momentum=None turns its count into a float, which cannot be exported.

    So the layer gets a momentum of 1, and hooks average its statistics with tensor ops.
    """
    before: dict[torch.nn.Module, list[torch.Tensor]] = {}

    def remember(layer: Any, _: object) -> None:
        before[layer] = [layer.running_mean.clone(), layer.running_var.clone()]

    def average(layer: Any, *_: object) -> None:
        for now, old in zip((layer.running_mean, layer.running_var), before[layer], strict=True):
            now.copy_(old + (now - old) / layer.num_batches_tracked)

    with contextlib.ExitStack() as stack:
        for layer in module.modules():
            is_norm = isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
            if is_norm and layer.training and layer.track_running_stats and layer.momentum is None:
                stack.enter_context(mock.patch.object(layer, "momentum", 1.0))
                stack.enter_context(layer.register_forward_pre_hook(remember))
                stack.enter_context(layer.register_forward_hook(average))
        yield


@contextlib.contextmanager
def _watching_python_state(module: torch.nn.Module) -> Iterator[set[str]]:
    """Collects the names of the numbers and the generators that a call of the module changes."""

    def snapshot() -> dict[str, object]:
        generators = {
            "the state of `random`": random.getstate(),
            "the state of `numpy.random`": repr(np.random.get_state()),
        }
        return generators | {
            f'"{path}{"." if path else ""}{name}"': value
            for path, layer in module.named_modules()
            for name, value in vars(layer).items()
            if type(value) in (int, float) and value == value
        }

    changed: set[str] = set()
    before: dict[str, object] = {}

    def compare(*_: object) -> None:
        changed.update(
            name for name, value in snapshot().items() if before.get(name, value) != value
        )

    with (
        module.register_forward_pre_hook(lambda *_: before.update(snapshot())),
        module.register_forward_hook(compare),
    ):
        yield changed


@contextlib.contextmanager
def _watching_backward_code(module: torch.nn.Module) -> Iterator[set[str]]:
    """Collects the custom autograd functions that a call of the module applies, and its hooks."""
    found = {f'the hook of "{name}"' for name, p in module.named_parameters() if p._backward_hooks}
    base: Any = torch.autograd.function._SingleLevelFunction
    register_hook = torch.Tensor.register_hook

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not function.__module__.startswith(("torch._higher_order_ops.", "torch._functorch.")):
            found.add(f"the backward() of {function.__name__}")
        return super(base, function).apply(*args, **kwargs)

    def hook(tensor: torch.Tensor, function: Any) -> Any:
        found.add("a hook on a tensor's gradient")
        return register_hook(tensor, function)  # type: ignore[no-untyped-call]

    with (
        mock.patch.object(base, "apply", classmethod(apply), create=True),
        mock.patch.object(torch.Tensor, "register_hook", hook),
    ):
        yield found


def _flatten_result(module: object, args: object, result: Any) -> Any:
    """The result in dicts and tuples, since torch.export refuses classes that it does not know."""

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
