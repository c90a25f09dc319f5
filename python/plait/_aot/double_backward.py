"""Supports create_graph=True, for gradients that are themselves differentiated.

AOTAutograd's backward pass is not differentiable, and if it has saved only intermediate results it
does not even report that. So a hook on its autograd node replaces its gradients: PyTorch replays
Dynamo's graph with the same inputs and random numbers, and differentiates the replay.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._ops import HigherOrderOperator
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import get_device_states, set_device_states

from .._core import Error
from .partition import is_random, written_inputs

Gradients = tuple[Tensor | None, ...]

_HAS_REPLAY = "plait_replay"
# The fraction of a gradient's norm that rounding may account for, even in bfloat16.
_ROUNDING_TOLERANCE = 0.1


class DoubleBackward:
    """`source` is Dynamo's graph, and `forward` is the forward pass that AOTAutograd made of it."""

    def __init__(self, source: GraphModule, forward: GraphModule) -> None:
        self.source = source
        origins = [x.meta.get("desc") for x in written_inputs(forward)]
        self.written = {origin.idx for origin in origins if isinstance(origin, PlainAOTInput)}
        self.may_be_random = any(map(_may_be_random, forward.graph.nodes))
        # Dynamo's guards hold these fixed.
        self.autocast = {
            device: torch.get_autocast_dtype(device)
            for device in ("cpu", "cuda")
            if torch.is_autocast_enabled(device)
        }

    def call(self, compiled: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        replay = _Replay(self, inputs)
        outputs = compiled(*inputs)
        replay.attach(outputs)
        return outputs


def require_replay() -> None:
    """Stops a backward pass from returning constants when create_graph=True was requested."""
    if torch.is_grad_enabled():
        node: Any = torch._C._current_autograd_node()
        if node is not None and _HAS_REPLAY not in node.metadata:
            raise _unsupported("its results are views of one tensor, or are written to its inputs")


class _Replay:
    """The state needed to repeat one call."""

    def __init__(self, function: DoubleBackward, inputs: Sequence[Any]) -> None:
        self._function = function
        self._inputs = list(inputs)
        for i in function.written:
            if not inputs[i].requires_grad:
                self._inputs[i] = inputs[i].clone()
        self._versions = _versions(self._inputs)
        self._generators = _Generators(inputs) if function.may_be_random else None
        # For each output of the autograd node, its position among the graph's outputs.
        self._positions: dict[int, int] = {}

    def attach(self, outputs: Sequence[Any]) -> None:
        node = None
        for position, y in enumerate(outputs):
            is_compiled = isinstance(getattr(y, "grad_fn", None), BackwardCFunction)
            if is_compiled and not any(y is x for x in self._inputs):
                node = y.grad_fn
                self._positions[y.output_nr] = position
        # A mutated input may depend on the node, so the node must not own it: that is a cycle.
        if node is not None and _versions(self._inputs) == self._versions:
            node.metadata[_HAS_REPLAY] = True
            node.register_hook(self._after_backward)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _after_backward(self, gradients: Gradients, seeds: Gradients) -> Gradients:
        if torch.is_grad_enabled():
            gradients = self._replace(gradients, seeds)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self._inputs = []
        return gradients

    def _replace(self, gradients: Gradients, seeds: Gradients) -> Gradients:
        edges = torch._C._current_autograd_node().next_functions
        found = self._differentiate(seeds)
        if any(edge[0] is not None and edge not in found for edge in edges):
            raise _unsupported("it needs the gradient of a tensor that is not among its inputs")
        replayed = tuple(
            None if old is None else found.pop(edge, None)
            for edge, old in zip(edges, gradients, strict=True)
        )
        # AOTAutograd rewrites a few random ops, such as a dropout of p=1, to draw differently.
        if self._generators and _differ(gradients, replayed):
            raise _unsupported("eager mode draws other random numbers for it")
        return replayed

    def _differentiate(self, seeds: Gradients) -> dict[Any, Tensor | None]:
        """The inputs' gradients, by the edges of the autograd graph that lead to the inputs."""
        if _versions(self._inputs) != self._versions:
            raise _unsupported("one of its inputs has been written since")
        given = {i: seed for i, seed in enumerate(seeds) if seed is not None}
        if not given.keys() <= self._positions.keys():
            raise _unsupported("some of its results are views of one tensor")

        inputs = list(self._inputs)
        handles: dict[Any, Tensor] = {}
        for i, x in enumerate(inputs):
            if isinstance(x, Tensor) and x.requires_grad:
                # New views keep separate the gradients of inputs that depend on each other.
                edge = get_gradient_edge(x)
                inputs[i] = handles.setdefault((edge.node, edge.output_nr), x.view_as(x))
            elif i in self._function.written:
                inputs[i] = x.clone()
        with self._original_context():
            outputs = self._function.source(*inputs)
        roots = [outputs[self._positions[i]] for i in given]
        found = torch.autograd.grad(
            roots, [*handles.values()], [*given.values()], create_graph=True, allow_unused=True
        )
        return dict(zip(handles, found, strict=True))

    @contextlib.contextmanager
    def _original_context(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # The graph may leave gradient mode disabled.
            stack.enter_context(torch.enable_grad())
            for device, dtype in self._function.autocast.items():
                stack.enter_context(torch.autocast(device, dtype))
            if self._generators:
                stack.callback(_Generators(self._inputs).restore)
                self._generators.restore()
            yield


class _Generators:
    """The current state of PyTorch's RNGs, on the CPU and on the inputs' devices."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self._cpu = torch.get_rng_state()
        self._devices, self._states = get_device_states(*inputs)

    def restore(self) -> None:
        torch.set_rng_state(self._cpu)
        if self._devices:
            set_device_states(self._devices, self._states)


def _may_be_random(node: Node) -> bool:
    is_custom = getattr(node.target, "namespace", "aten") not in ("aten", "prims")
    return is_random(node) or is_custom or isinstance(node.target, HigherOrderOperator)


@torch.no_grad()
def _differ(first: Gradients, second: Gradients) -> bool:
    pairs = [(a, b) for a, b in zip(first, second, strict=True) if a is not None and b is not None]
    distance = sum(float((a - b).norm()) for a, b in pairs)
    return distance > _ROUNDING_TOLERANCE * sum(float(a.norm()) for a, _ in pairs)


def _versions(inputs: Sequence[Any]) -> list[int]:
    return [x._version for x in inputs if isinstance(x, Tensor) and not x.is_inference()]


def _unsupported(reason: str) -> Error:
    return Error(f"torch.compile: create_graph=True is not supported for a graph if {reason}")
