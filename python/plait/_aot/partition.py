"""Cuts a graph of ATen ops into segments that plait runs, and nodes that stay in PyTorch.

Views and arithmetic on sizes belong to neither side: they are repeated wherever they are read. So
only whole tensors pass between the two sides, and the graph's results alias as in eager mode.
"""

from __future__ import annotations

import functools
import logging
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node

from .._core import Error, _TorchGraph
from .schema import Unsupported, describe, example_of, op_name
from .segment import Segment

_log = logging.getLogger("plait.torch_compile")


def partition(module: GraphModule, frozen: Collection[Node] = ()) -> Callable[..., Any]:
    """A function equivalent to `module`. The inputs in `frozen` are folded into the segments."""
    return GraphModule(module, _Partitioner(frozen).run(module.graph)).forward


def written_inputs(module: GraphModule) -> set[Node]:
    """AOTAutograd merges all writes to an input into one, at the end of the graph."""
    return {
        x
        for x in module.graph.find_nodes(op="placeholder")
        if any(_writes(user) and user.args[0] is x for user in x.users)
    }


def is_random(node: Node) -> bool:
    # This attention is tagged as random, though it does not support dropout.
    exception = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    return torch.Tag.nondeterministic_seeded in _tags(node) and node.target is not exception


class _Partitioner:
    """Collects plait's nodes until one of PyTorch's needs their results or has a side effect."""

    def __init__(self, frozen: Collection[Node]) -> None:
        self._frozen = frozen
        self._graph = Graph()
        # Each node's counterpart in the new graph, created when it is first needed.
        self._copies: dict[Node, Node] = {}
        self._repeatable: set[Node] = set()
        self._owners: dict[Node, Segment] = {}
        self._open: Segment | None = None
        self._calls: dict[Segment, Node] = {}

    def run(self, graph: Graph) -> Graph:
        for node in graph.nodes:
            if node.target is operator.getitem:
                self._add_item(node)
            elif (device := _plait_device(node)) is None:
                self._add_to_pytorch(node)
            elif _is_repeatable(node):
                self._repeatable.add(node)
            else:
                self._add_to_plait(node, device)
        return self._graph

    def _add_item(self, item: Node) -> None:
        if item.args[0] in self._repeatable:
            self._repeatable.add(item)
        elif item not in self._owners:
            self._add_to_pytorch(item)

    def _add_to_pytorch(self, node: Node) -> None:
        if node.op != "placeholder" and node.is_impure(impure_random=False):
            self._close()
        self._copy_of(node)

    def _add_to_plait(self, node: Node, device: torch.device) -> None:
        if self._open is None or self._open.device != device:
            self._close()
            self._open = Segment(device)
        for each in [node, *_items_of(node)]:
            self._open.nodes.append(each)
            self._owners[each] = self._open

    def _close(self) -> None:
        segment, self._open = self._open, None
        if segment is None:
            return
        own, segment.nodes = segment.nodes, []
        seen = set(own)

        def add(node: Node) -> None:
            for x in node.all_input_nodes:
                if x in seen:
                    continue
                seen.add(x)
                if x in self._repeatable:
                    add(x)
                else:
                    (segment.frozen if x in self._frozen else segment.inputs).append(x)
            segment.nodes.append(node)

        for node in own:
            add(node)
        arguments = [[self._copy_of(x) for x in each] for each in (segment.inputs, segment.frozen)]
        self._calls[segment] = self._graph.call_function(segment.run, tuple(arguments))

    def _copy_of(self, node: Node) -> Node:
        if node not in self._copies:
            is_result = node in self._owners
            copy = self._result(node) if is_result else self._graph.node_copy(node, self._copy_of)
            self._copies[node] = copy
        return self._copies[node]

    def _result(self, node: Node) -> Node:
        segment = self._owners[node]
        if segment is self._open:
            self._close()
        segment.outputs.append(node)
        # Unpack each result right after the call, so that each can be freed on its own.
        call = self._calls[segment]
        with self._graph.inserting_after(call):
            return self._graph.call_function(operator.getitem, (call, len(segment.outputs) - 1))


def _plait_device(node: Node) -> torch.device | None:
    """Where plait computes the node, or None if it does not."""
    if node.op != "call_function":
        return None
    try:
        return _require_support(node)
    except (Unsupported, Error) as reason:
        _log.info("%s runs in PyTorch: %s", node.target, reason)
        return None


def _require_support(node: Node) -> torch.device:
    if is_random(node):
        raise Unsupported("it draws from PyTorch's generator")
    if node.is_impure(impure_random=False):
        raise Unsupported("it has a side effect")
    if torch.Tag.data_dependent_output in _tags(node):
        raise Unsupported("it reads a tensor into Python")
    if "as_strided" in op_name(node.target) or node.kwargs.get("pin_memory"):
        raise Unsupported("it depends on how PyTorch stores a tensor")
    several = isinstance(node.meta.get("val"), tuple | list)
    if several and len(_items_of(node)) < len(node.users):
        raise Unsupported("its results are used as one tuple")
    outputs = [item for item in _items_of(node) if item.users] if several else [node]
    text = describe(node.all_input_nodes, [node], outputs)

    results = _tensors_of(outputs)
    if not _is_repeatable(node) and not all(map(_is_dense, results)):
        raise Unsupported("its result has gaps in memory")
    # A tensor of rank 0 on the CPU may be combined with tensors on any device.
    operands = [x for x in _tensors_of(node.all_input_nodes) if x.ndim > 0 or not x.is_cpu]
    device, *others = {x.device for x in operands + results} or {torch.device("cpu")}
    if others or device.type not in ("cpu", "cuda"):
        raise Unsupported(f"its tensors are on {', '.join(map(str, [device, *others]))}")
    _require_import(text, str(device))
    return device


@functools.lru_cache(maxsize=1024)
def _require_import(text: str, device: str) -> None:
    """Only the importer knows which arguments and results a rule supports."""
    _TorchGraph(text, [], device)


def _is_repeatable(node: Node) -> bool:
    is_view = isinstance(node.target, OpOverload) and node.target.is_view
    return is_view or not isinstance(node.meta["val"], torch.Tensor | tuple | list)


def _is_dense(x: torch.Tensor) -> bool:
    sizes, strides = ([example_of(n) for n in each] for each in (x.shape, x.stride()))
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return example_of(x.storage_offset()) == 0 and math.prod(sizes) in (0, span)


def _items_of(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is operator.getitem]


def _tensors_of(nodes: list[Node]) -> list[torch.Tensor]:
    return [x for node in nodes if isinstance(x := node.meta["val"], torch.Tensor)]


def _tags(node: Node) -> Collection[torch.Tag]:
    return node.target.tags if isinstance(node.target, OpOverload) else ()


def _writes(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable
