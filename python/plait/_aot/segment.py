"""A part of a graph that plait runs in one call."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils.dlpack import from_dlpack

from .._core import Error, _TorchGraph
from .schema import describe


class Segment:
    """The partitioner fills in the lists of nodes. plait imports them at the first call."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.inputs: list[Node] = []
        self.frozen: list[Node] = []
        self.nodes: list[Node] = []
        self.outputs: list[Node] = []
        self._imported: _Imported | None = None
        self._has_failed = False

    def run(self, inputs: Sequence[Any], frozen: Sequence[torch.Tensor]) -> Sequence[Any]:
        if self._has_failed or any(map(is_wrapper, inputs)):
            return self._run_in_pytorch(inputs, frozen)
        try:
            # PyTorch exports a CUDA tensor only while its device is the current one.
            with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
                return self._run_in_plait(inputs, frozen)
        except Error as error:
            reason = str(error)
        # If the inputs are at fault, this raises the error that eager mode would.
        results = self._run_in_pytorch(inputs, frozen)
        self._has_failed = True
        warnings.warn(f"plait leaves a part of a graph to PyTorch: {reason}", stacklevel=2)
        return results

    def _run_in_plait(self, inputs: Sequence[Any], frozen: Sequence[torch.Tensor]) -> list[Any]:
        # A race here is harmless: the segment is imported twice.
        imported = self._imported
        if imported is None or imported.stamps != _stamps(frozen):
            text = describe(self.inputs + self.frozen, self.nodes, self.outputs)
            imported = self._imported = _Imported(text, frozen, self.device)
        return [from_dlpack(y) for y in imported.graph([_readable(x) for x in inputs])]

    def _run_in_pytorch(self, inputs: Sequence[Any], frozen: Sequence[torch.Tensor]) -> list[Any]:
        return list(self._module.forward(*inputs, *frozen))

    @functools.cached_property
    def _module(self) -> GraphModule:
        graph = Graph()
        copies = {x: graph.placeholder(x.name) for x in self.inputs + self.frozen}
        for node in self.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[y] for y in self.outputs])
        return GraphModule({}, graph)


class _Imported:
    """A graph with copies of the frozen weights, and stamps to detect changes to the originals."""

    def __init__(self, text: str, frozen: Sequence[torch.Tensor], device: torch.device) -> None:
        self.graph = _TorchGraph(text, [_readable(x) for x in frozen], str(device))
        self.stamps = _stamps(frozen)
        # While these live, no other tensor can take the address of one.
        self._weights = [x.detach() for x in frozen]


def _stamps(weights: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(x.data_ptr(), 0 if x.is_inference() else x._version) for x in weights]


def is_wrapper(x: Any) -> bool:
    """Whether x has no data of its own to read, like a fake tensor or one of vmap's."""
    if getattr(x, "_python_dispatch", False):
        return True
    return isinstance(x, torch.Tensor) and not torch._C._has_storage(x)


def _readable(x: torch.Tensor | float) -> Any:
    """An array whose memory holds the values of x. It shares x's memory wherever possible."""
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    # PyTorch negates some tensors lazily, and fills some gradients with zeros lazily.
    return x.detach().clone() if x.is_neg() or x._is_zerotensor() else x.detach()
