"""A function of named tensors, and its export for every size of their open axes."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias
from unittest import mock

import torch
from torch._export.serde import serialize
from torch.export import ExportedProgram

from .._core import Error
from .._torch.archive import Variant, packaged, quiet
from .._torch.export import Export, Exporter

Tensors: TypeAlias = dict[str, torch.Tensor]
Sizes: TypeAlias = dict[str, int]

# The open sizes, as they are in the examples. A waveform must outlast a stack of convolutions.
EXAMPLE_SIZES = {
    "batch": 2,
    "images": 2,
    "new": 3,
    "past": 4,
    "length": 8,
    "target": 5,
    "samples": 4000,
    "frames": 64,
    "height": 64,
    "width": 64,
}
# torch.export assumes that an open size is at least 2, but these may be less. A text that is
# shifted by one token is assumed to have 3.
_SMALL_SIZES = {
    "batch": [1],
    "images": [1],
    "new": [1],
    "past": [0, 1],
    "length": [1, 2],
    "target": [1],
}


@dataclasses.dataclass(frozen=True)
class Input:
    dtype: torch.dtype
    # An open size is a name from EXAMPLE_SIZES, or a sum such as "past+new".
    shape: tuple[int | str, ...]

    def shape_at(self, sizes: Mapping[str, Any]) -> list[Any]:
        return [
            size if isinstance(size, int) else sum(sizes[term] for term in size.split("+"))
            for size in self.shape
        ]

    def example(self, sizes: Sizes, device: torch.device) -> torch.Tensor:
        return torch.ones(self.shape_at(EXAMPLE_SIZES | sizes), dtype=self.dtype, device=device)

    def open_axes(self, fixed: Sizes) -> list[int]:
        return [
            axis
            for axis, size in enumerate(self.shape)
            if isinstance(size, str) and not set(size.split("+")) <= fixed.keys()
        ]


@dataclasses.dataclass
class Graph:
    inputs: dict[str, Input]
    function: Callable[[Tensors], Tensors]

    def __call__(self, tensors: Tensors) -> Tensors:
        """Ignores the tensors that are not its inputs."""
        return self.function({name: tensors[name] for name in self.inputs})


@dataclasses.dataclass
class Archive:
    contents: memoryview
    outputs: list[str]
    # Whether its guards let a call with these sizes through.
    serves: Callable[[Sizes], bool]


@contextlib.contextmanager
def _without_needless_work() -> Iterator[None]:
    """Together these two would add half to the time of an export."""
    with contextlib.ExitStack() as stack:
        # It sorts and renames a graph's nodes, so that equal graphs give equal files.
        stack.enter_context(mock.patch.object(serialize, "canonicalize", lambda x, *_: x))
        # A trace makes millions of objects that stay alive, which each collection visits again.
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


@_without_needless_work()
def archive_of(module: Any, graph: Graph) -> Archive:
    """The graph's weights belong to `module`.

    The graph is exported once, and again only for small sizes at which a guard fails.
    """
    general = _export(module, graph, {})
    exports: list[tuple[Sizes, Export]] = [({}, general)]

    def serves(sizes: Sizes) -> bool:
        return any(
            fixed.items() <= sizes.items() and _guards_hold(export, graph, sizes)
            for fixed, export in exports
        )

    for small in itertools.filterfalse(serves, _small_cases(graph)):
        try:
            with quiet():
                # A call takes the first variant that fits, so the most special must come first.
                exports.insert(1, (small, _export(module, graph, small)))
        except Error:
            continue  # The guards reject these sizes.

    for _, export in exports:
        _remove_dead_code(export.program)
    _empty_unused_weights([export.program for _, export in exports])
    untrainable = "its training mode, which from_torch() exports and from_transformers() does not"
    contents = packaged([Variant(export, None, untrainable) for _, export in exports])
    return Archive(contents, list(general.program.call_spec.out_spec.context), serves)


def _small_cases(graph: Graph) -> Iterator[Sizes]:
    """Each way to make some of the graph's sizes small, with the fewest sizes first."""
    names = [n for n in _SMALL_SIZES if any(n in x.shape for x in graph.inputs.values())]
    for count in range(1, len(names) + 1):
        for chosen in itertools.combinations(names, count):
            for values in itertools.product(*(_SMALL_SIZES[name] for name in chosen)):
                yield dict(zip(chosen, values, strict=True))


def _guards_hold(export: Export, graph: Graph, sizes: Sizes) -> bool:
    values = {
        export.sizes[axis]: size
        for i, x in enumerate(graph.inputs.values())
        for j, size in enumerate(x.shape_at(EXAMPLE_SIZES | sizes))
        if (axis := (f"flat_args_{i}", j)) in export.sizes
    }
    ranges = export.program.range_constraints
    # A size that depends on data can inherit that assumption, and is asserted at run time.
    of_data = [bounds for x, bounds in ranges.items() if x.is_Symbol and x.name.startswith("u")]
    if 1 in values.values() and any(bounds.lower >= 2 for bounds in of_data):
        return False
    # The importer takes a lower bound of 2 for none.
    are_in_range = all(
        ranges[x].lower <= max(size, 2) <= ranges[x].upper
        for x, size in values.items()
        if x.is_Symbol and x in ranges
    )
    return are_in_range and not export.guards.failing_at(values)


def _export(module: Any, graph: Graph, fixed: Sizes) -> Export:
    own_forward = module.forward

    # Names such as "past_key_values.0.key" are no Python identifiers. So the inputs are passed by
    # position, under the name by which the importer knows positions in guards, and renamed later.
    def forward(*flat_args: torch.Tensor) -> Tensors:
        tensors = dict(zip(graph.inputs, flat_args, strict=True))
        _require_shapes(graph, tensors)
        with mock.patch.object(module, "forward", own_forward):
            return graph.function(tensors)

    inputs = graph.inputs.values()
    examples = tuple(x.example(fixed, module.device) for x in inputs)
    dynamic = {f"flat_args_{i}": x.open_axes(fixed) for i, x in enumerate(inputs)}
    # A wrapper module would add a prefix to the name of every weight.
    with mock.patch.object(module, "forward", forward):
        export = Exporter(module, examples, {}, dynamic).export()
    signature: Any = export.program.module_call_graph[0].signature
    signature.forward_arg_names = list(graph.inputs)
    return export


def _require_shapes(graph: Graph, tensors: Tensors) -> None:
    """Unifies equal sizes up front. Finding them layer by layer resets torch.export's caches."""
    sizes: dict[Any, Any] = {}
    for name, x in graph.inputs.items():
        for size, actual in zip(x.shape, tensors[name].shape, strict=True):
            sizes.setdefault(size, actual)
    for name, x in graph.inputs.items():
        for expected, actual in zip(x.shape_at(sizes), tensors[name].shape, strict=True):
            torch._check(actual == expected)  # type: ignore[no-untyped-call]


def _remove_dead_code(program: ExportedProgram) -> None:
    # Every cast has such an assertion, which would keep its input alive.
    assertion = torch.ops.aten._assert_tensor_metadata.default
    for node in program.graph.find_nodes(op="call_function", target=assertion):
        program.graph.erase_node(node)
    program.graph.eliminate_dead_code()


def _empty_unused_weights(programs: list[ExportedProgram]) -> None:
    """Keeps an encoder's weights out of its decoder's archive, and the reverse."""
    weights = programs[0].state_dict
    used = {
        weights[spec.target].data_ptr()
        for program in programs
        for spec, node in zip(
            program.graph_signature.input_specs, program.graph.nodes, strict=False
        )
        if spec.target in weights and node.users
    }
    for name, weight in weights.items():
        if isinstance(weight, torch.nn.Parameter) and weight.data_ptr() not in used:
            weights[name] = torch.nn.Parameter(torch.empty(0))
