"""The back end of torch.compile(module, backend="plait"), which PyTorch finds by its entry point.

AOTAutograd turns Dynamo's graph into functional graphs of ATen ops: one for inference, or one each
for the forward and the backward pass. plait runs what it can of each, and PyTorch runs the rest.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch._functorch._aot_autograd.descriptors import BufferAOTInput, ParamAOTInput, PlainAOTInput
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._guards import TracingContext
from torch.autograd import forward_ad
from torch.fx import GraphModule, Node

from ._aot.decompositions import decompositions
from ._aot.double_backward import DoubleBackward, require_replay
from ._aot.partition import partition, written_inputs
from ._aot.segment import is_wrapper

Function = Callable[..., Any]


def backend(
    graph: GraphModule,
    examples: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Function:
    """`mode` and all options but "freezing" tune Inductor, and are ignored here."""
    freezes = (options or {}).get("freezing", torch._inductor.config.freezing)
    compilers = _Compilers(graph, _weights_among(examples) if freezes else None)
    # The default partitioner saves what eager mode saves. The min-cut one merges equal nodes first,
    # which would give two calls of randn_like() the same numbers.
    lower = aot_autograd(
        inference_compiler=compilers.inference,
        fw_compiler=compilers.forward,
        bw_compiler=compilers.backward,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    try:
        compiled = lower(graph, examples)
    except RestartAnalysis:
        raise
    except Exception as error:
        message = f"plait leaves a graph to PyTorch, since it could not be lowered: {error!r}"
        warnings.warn(message, stacklevel=2)
        return graph.forward

    subclassed = [i for i, x in enumerate(examples) if _is_plain_subclass(x)]

    def run(*given: Any) -> Any:
        inputs = list(given)
        for i in subclassed:
            inputs[i] = inputs[i].as_subclass(torch.Tensor)
        # plait would drop the tangents of forward-mode differentiation.
        if forward_ad._current_level >= 0:
            return graph(*inputs)
        if compilers.double_backward:
            return compilers.double_backward.call(compiled, inputs)
        return compiled(*inputs)

    return run


class _Compilers:
    """Compiles the graphs that AOTAutograd derives from `source`. `weights` are frozen inputs."""

    def __init__(self, source: GraphModule, weights: set[int] | None) -> None:
        self.double_backward: DoubleBackward | None = None
        self._source = source
        self._weights = weights

    def inference(self, graph: GraphModule, examples: Sequence[Any]) -> Any:
        frozen = set(filter(self._is_frozen, graph.graph.find_nodes(op="placeholder")))
        return make_boxed_func(partition(graph, frozen - written_inputs(graph)))

    def forward(self, graph: GraphModule, examples: Sequence[Any]) -> Any:
        # plait never overwrites a saved tensor, so retain_graph=True is always safe.
        TracingContext.get().fw_metadata.bw_donated_idxs = []  # type: ignore[union-attr]
        self.double_backward = DoubleBackward(self._source, graph)
        return make_boxed_func(partition(graph))

    def backward(self, graph: GraphModule, examples: Sequence[Any]) -> Any:
        compiled = partition(graph)

        def run(*inputs: Any) -> Any:
            require_replay()
            return compiled(*inputs)

        return make_boxed_func(run)

    def _is_frozen(self, x: Node) -> bool:
        if self._weights is None:
            return False
        # Under Inductor's setting, Dynamo keeps the weights in its graph and does not pass them.
        origin = x.meta.get("desc")
        if isinstance(origin, PlainAOTInput):
            return origin.idx in self._weights
        return isinstance(origin, ParamAOTInput | BufferAOTInput)


def _weights_among(examples: Sequence[Any]) -> set[int]:
    return {
        i
        for i, x in enumerate(examples)
        if isinstance(x, torch.nn.Parameter) or getattr(x, "_dynamo_static_input_type", None)
    }


def _is_plain_subclass(x: Any) -> bool:
    """Dynamo has traced its __torch_function__, which must not run again for the graph's ops."""
    is_subclass = isinstance(x, torch.Tensor) and type(x) is not torch.Tensor
    return is_subclass and not isinstance(x, torch.nn.Parameter) and not is_wrapper(x)
