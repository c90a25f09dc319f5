"""Whether two exports of a module took the same path."""

from __future__ import annotations

import collections
import dataclasses
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .guards import Expression, only_excludes_ones, substituted

if TYPE_CHECKING:
    from .export import Export

aten = torch.ops.aten

# The arguments that pass the training mode to an op.
_FLAGS = ("train", "training", "use_input_stats", "dropout_p")
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
# PyTorch leaves these out where it can tell that they change nothing.
_NO_OPS_AT_SAME_SHAPE = (aten.alias, aten.slice, aten.contiguous, aten.expand)
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def nodes_in(program: ExportedProgram) -> Iterator[Node]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from module.graph.nodes


def is_same_path(general: Export, special: Export, failed: set[Expression]) -> bool:
    """Whether `general` is correct where `special` has sizes of 1, despite the failed guards."""
    values = {general.sizes[axis]: 1 for axis in special.ones}
    ones = general.guards.own_values(values)
    known = {substituted(condition, ones) for condition in general.guards.conditions}
    # merge_modes() may have set the dropout of attention in `general`.
    ours, theirs = (
        [(step.call, step.flag is True) for step in outline.steps]
        for outline in (_Outline(general.program, values), _Outline(special.program))
    )
    return (
        all(only_excludes_ones(condition, ones) for condition in failed)
        and special.guards.conditions <= known
        and ours == theirs
    )


def merge_modes(evaluation: Export, training: Export) -> str | None:
    """Makes `evaluation` serve both modes, if they differ only in flags that plait's layers handle.

    Otherwise it returns the first place where they differ.
    """
    ours, theirs = _Outline(evaluation.program), _Outline(training.program)
    following = []
    for step, other in zip(ours.steps, theirs.steps, strict=False):
        if step == other:
            continue
        if step.call != other.call or step.flag or not _can_follow(step.node):
            return _place_of(other.node)
        following.append((step, other.flag))

    counts = collections.Counter(step.counter for step, _ in following)
    for counter in ours.counts | theirs.counts:
        if theirs.counts[counter] - ours.counts[counter] not in (0, counts[counter]):
            return f'"{counter}"'
    if not training.guards.conditions <= evaluation.guards.conditions:
        return "the module"
    for step, flag in following:
        _mark(step.node, counts=theirs.counts[step.counter] > ours.counts[step.counter])
        if isinstance(flag, float):
            _set_argument(step.node, "dropout_p", flag)
    return None


def mark_layers(evaluation: Export) -> None:
    """Marks the layers of a graph that never trains, so that its Dropout nodes are still saved."""
    for step in _Outline(evaluation.program).steps:
        if step.flag is False:
            _mark(step.node)


def _mark(node: Node, counts: bool = False) -> None:
    custom = node.meta.get("custom", {})
    node.meta["custom"] = custom | {"plait_counts" if counts else "plait_follows": True}


def _can_follow(node: Node) -> bool:
    """A layer updates its running statistics invisibly to the program, and only if it is used."""
    arguments = _arguments_of(node)
    if "running_mean" not in arguments:
        return True
    return bool(node.users) and all(
        each is not None and each.op == "placeholder" and list(each.users) == [node]
        for each in (arguments["running_mean"], arguments["running_var"])
    )


def _place_of(node: Node) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
    return f'"{paths[-1]}"' if paths else "the module"


def _arguments_of(node: Node) -> dict[str, Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return {str(i): value for i, value in enumerate(node.args)} | dict(node.kwargs)
    arguments = node.target._schema.arguments
    given = dict(zip((each.name for each in arguments), node.args, strict=False))
    return {each.name: each.default_value for each in arguments} | given | dict(node.kwargs)


def _set_argument(node: Node, name: str, value: Any) -> None:
    position = list(_arguments_of(node)).index(name)
    if position < len(node.args):
        node.update_arg(position, value)
    else:
        node.update_kwarg(name, value)


@dataclasses.dataclass
class _Step:
    call: object
    flag: bool | float | None
    node: Node = dataclasses.field(compare=False)
    # For a batch norm, the name that its num_batches_tracked would have.
    counter: str = dataclasses.field(default="", compare=False)


class _Outline:
    """A program with its names removed, and with arithmetic on sizes replaced by formulas."""

    def __init__(self, program: ExportedProgram, sizes: Mapping[Expression, int] = {}) -> None:
        self.steps: list[_Step] = []
        # How often each num_batches_tracked is incremented. The increments are not steps.
        self.counts: collections.Counter[str] = collections.Counter()
        self._sizes = sizes
        self._values: dict[Node, Any] = {}
        inputs = []
        for spec in program.graph_signature.input_specs:
            constant = program.constants.get(spec.target or "")
            is_literal = "lifted_tensor" in (spec.target or "") and torch.is_tensor(constant)
            inputs.append(repr(constant.tolist()) if is_literal else spec.target or spec.arg.name)
        results = self._walk(program.graph_module, inputs)
        self.steps.append(_Step(results, None, program.graph.output_node()))

    def _walk(self, module: Any, inputs: Sequence[Any]) -> Any:
        self._values |= zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self._values[node] = getattr(module, node.target)
            elif node.op == "call_function":
                self._values[node] = self._call(node)
        return self._describe(module.graph.output_node().args[0])

    def _call(self, node: Node) -> Any:
        op = getattr(node.target, "overloadpacket", node.target)
        result = node.meta.get("val")
        if op is aten._assert_tensor_metadata:
            return None
        if isinstance(result, _NUMBERS) and op not in (aten.item, aten._local_scalar_dense):
            return self._describe(result)
        arguments = {key: self._describe(value) for key, value in _arguments_of(node).items()}
        first = next(iter(arguments.values()), None)
        if op is operator.getitem and isinstance(first, list):
            return first[arguments["1"]]
        if (
            op is aten.add_
            and str(first).endswith("num_batches_tracked")
            and arguments["other"] == 1
        ):
            self.counts[str(first)] += 1
            return ("counted", first)
        if op in _NO_OPS_AT_SAME_SHAPE and self._describe(result) == self._type_of(node.args[0]):
            return first
        if getattr(op, "__name__", "") in _WRAPPERS:
            return self._wrapped(node, list(arguments.values()))
        # A single key is seen by every query.
        if op is aten.scaled_dot_product_attention and self._type_of(node.args[1])[-2] == 1:
            del arguments["is_causal"]

        flag = next((arguments.pop(key) for key in _FLAGS if key in arguments), None)
        self.steps.append(
            step := _Step((node.target, arguments, self._describe(result)), flag, node)
        )
        if op is aten.batch_norm:
            owner = str(arguments["running_mean"]).removesuffix("running_mean")
            step.counter = owner + "num_batches_tracked"
        return ("step", len(self.steps))

    def _wrapped(self, node: Node, arguments: list[Any]) -> Any:
        """A wrapper's arguments are its options, then the graph, and then the graph's inputs."""
        position = next(
            i for i, each in enumerate(node.args) if getattr(each, "op", "") == "get_attr"
        )
        self.steps.append(_Step((node.target, arguments[:position]), None, node))
        graph: Any = node.args[position]
        results = self._walk(self._values[graph], arguments[position + 1 :])
        self.steps.append(_Step("end", None, node))
        return results

    def _type_of(self, node: Any) -> Any:
        return self._describe(node.meta["val"])

    def _describe(self, value: Any) -> Any:
        if isinstance(value, Node):
            known = self._values[value]
            if isinstance(known, torch.fx.GraphModule):
                return [each.code for each in known.modules() if hasattr(each, "code")]
            return known
        if isinstance(value, list | tuple):
            return [self._describe(each) for each in value]
        if isinstance(value, torch.Tensor):
            return [value.dtype, *map(self._describe, value.shape)]
        if isinstance(value, _NUMBERS):
            formula = value.node.expr
            return formula.subs(self._sizes) if self._sizes else formula
        return value
