"""The back end of torch.compile(module, backend="plait"), which PyTorch finds by its entry point.

PyTorch hands over a graph whose inputs are all that it reads: the weights, the arguments, and the
sizes that it has left open. The weights go back into a module, for plait to fold and pack them.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils.dlpack import from_dlpack

from ._core import Model
from ._scopes import no_grad
from ._torch import export, load_program


def backend(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> _Function:
    return _Function(graph, examples)


class _Function:
    """One graph. It is exported at its first call, since PyTorch is still tracing before that."""

    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        self.graph = graph
        nodes = graph.graph.find_nodes(op="placeholder")
        tensors = {
            i for i, x in enumerate(examples) if torch.is_tensor(x) and not _is_float(nodes[i])
        }
        self.weights = sorted(i for i in tensors if _is_weight(examples[i]))
        self.arguments = sorted(tensors.difference(self.weights))

        traced = [node.meta["example_value"] for node in nodes]
        self.open_axes = {
            i: [axis for axis, size in enumerate(traced[i].shape) if _is_open(size)]
            for i in self.arguments
        }
        places = {
            str(traced[i].shape[axis]): (i, axis)
            for i, axes in self.open_axes.items()
            for axis in axes
        }
        numbers = [i for i in range(len(examples)) if i not in tensors]
        # A number is the size of an argument, or else it needs a Model for each of its values.
        self.sizes = {i: places[str(traced[i])] for i in numbers if str(traced[i]) in places}
        self.settings = [i for i in numbers if i not in self.sizes]
        self._variants: dict[tuple[float, ...], _Variant | None] = {}
        self._lock = threading.Lock()

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        key = tuple(float(inputs[i]) for i in self.settings)
        with self._lock:
            if key not in self._variants:
                self._variants[key] = self._variant_for(inputs)
        if (variant := self._variants[key]) is None:
            return tuple(self.graph(*inputs))
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
            return tuple(_Recomputed.apply(variant, *inputs))  # type: ignore[no-untyped-call]
        return variant.run(inputs)

    def _variant_for(self, inputs: Sequence[Any]) -> _Variant | None:
        """There is none for a graph that is left to PyTorch."""
        outputs = self.graph.graph.output_node().args[0]
        is_tensor = [torch.is_tensor(y.meta["example_value"]) for y in outputs]  # type: ignore[union-attr]
        if not self.arguments or not any(is_tensor):
            return None
        arguments = tuple(inputs[i] for i in self.arguments)
        dynamic = {f"arguments_{n}": self.open_axes[i] for n, i in enumerate(self.arguments)}
        with torch.inference_mode(False):
            program = export(_WithWeights(self, inputs), arguments, {}, dynamic)
        if reason := _beyond_inference(program):
            warnings.warn(f"plait leaves a graph to PyTorch, since it {reason}", stacklevel=2)
            return None
        return _Variant(self, load_program(program, str(arguments[0].device)), inputs, is_tensor)


def _is_weight(x: torch.Tensor) -> bool:
    return isinstance(x, torch.nn.Parameter) or bool(getattr(x, "_dynamo_static_input_type", None))


def _is_float(node: torch.fx.Node) -> bool:
    """PyTorch passes a float that it has left open as a tensor, whose item() the graph takes."""
    is_double = node.meta["example_value"].dtype == torch.float64
    return is_double and all(user.target == "item" for user in node.users)


def _is_open(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


class _WithWeights(torch.nn.Module):
    """The graph as a module that takes only the arguments."""

    def __init__(self, function: _Function, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.graph = function.graph
        self._function = function
        self._numbers = {
            i: np.float64(inputs[i].item()) if torch.is_tensor(inputs[i]) else inputs[i]
            for i in function.settings
        }
        for i in function.weights:
            self.register_buffer(f"weight_{i}", inputs[i].detach().clone())

    def forward(self, *arguments: torch.Tensor) -> Any:
        function = self._function
        inputs: dict[int, Any] = self._numbers | dict(
            zip(function.arguments, arguments, strict=True)
        )
        inputs |= {i: getattr(self, f"weight_{i}") for i in function.weights}
        inputs |= {i: inputs[owner].size(axis) for i, (owner, axis) in function.sizes.items()}
        return self.graph(*(inputs[i] for i in range(len(inputs))))


def _beyond_inference(program: ExportedProgram) -> str | None:
    # The nodes that may share the memory of an input.
    views = set(program.graph.find_nodes(op="placeholder"))
    for node in program.graph.nodes:
        if (schema := getattr(node.target, "_schema", None)) is None:
            continue
        given = dict(zip((each.name for each in schema.arguments), node.args, strict=False))
        given |= node.kwargs
        drops = given.get("dropout_p") or (
            given.get("train") and given.get("p", given.get("dropout"))
        )
        tracks = given.get("training") or given.get("use_input_stats")
        if drops or (tracks and given.get("running_mean") is not None):
            return "is in training mode; call eval() first"
        for argument in schema.arguments:
            value = given.get(argument.name)
            if argument.alias_info and isinstance(value, torch.fx.Node) and value in views:
                if argument.alias_info.is_write:
                    return "writes to an input or a weight"
                views.update(
                    [node, *(each for each in node.users if each.name.startswith("getitem"))]
                )
    return None


class _Variant:
    """A Model, which follows the weights that it is called with."""

    def __init__(
        self, function: _Function, model: Model, inputs: Sequence[Any], is_tensor: list[bool]
    ) -> None:
        self.function = function
        self._model = model
        self._is_tensor = is_tensor
        self._state = dict(model.named_buffers())
        self._seen = {i: (inputs[i], _stamp(inputs[i])) for i in function.weights}

    def run(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        for i, (weight, stamp) in self._seen.items():
            if inputs[i] is not weight or _stamp(weight) != stamp:
                self._state[f"weight_{i}"].assign(inputs[i].detach().clone())
                self._seen[i] = (inputs[i], _stamp(inputs[i]))
        with no_grad():
            results = self._model(*(inputs[i].detach() for i in self.function.arguments))
        # PyTorch may write to what it gets.
        return tuple(
            from_dlpack(y).clone() if is_tensor else y.item()
            for y, is_tensor in zip(
                results if isinstance(results, tuple) else [results], self._is_tensor, strict=True
            )
        )


def _stamp(weight: torch.Tensor) -> tuple[int, int]:
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


class _Recomputed(torch.autograd.Function):
    """plait runs the graph. Should a gradient be asked for, PyTorch runs it again."""

    @staticmethod
    def forward(context: Any, variant: _Variant, *inputs: Any) -> tuple[Any, ...]:
        context.graph = variant.function.graph
        context.numbers = {i: x for i, x in enumerate(inputs) if not torch.is_tensor(x)}
        context.save_for_backward(*(x if torch.is_tensor(x) else None for x in inputs))
        return variant.run(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        needs = context.needs_input_grad[1:]
        inputs = [
            context.numbers[i] if x is None else x.detach().requires_grad_(needs[i])
            for i, x in enumerate(context.saved_tensors)
        ]
        with torch.enable_grad():
            for y, gradient in zip(context.graph(*inputs), gradients, strict=True):
                if getattr(y, "requires_grad", False):
                    y.backward(gradient, retain_graph=True)
        return None, *(getattr(x, "grad", None) for x in inputs)
