"""Importer rules that are written in Python."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from . import _core
from ._core import SourceNode, Tensor
from ._types import DTypeLike

Rule: TypeAlias = Callable[[SourceNode], Tensor | Sequence[Tensor]]

# A replaced rule stays here, since a model that was loaded with it may still call it.
_rules: list[Rule] = []


def register_onnx_rule(
    op: str, rule: Rule | None, *, needs_shapes: bool = True, dtypes: Sequence[DTypeLike] = ()
) -> None:
    """Sets the rule that imports `op`, such as "com.example.Shift", from ONNX files loaded later.

    `rule` computes a node's outputs with plait's ops. It replaces any earlier or built-in rule, and
    None undoes that. With `needs_shapes` the rule never sees an unknown size, and `dtypes` gives
    the dtypes of its outputs, which default to the first input's. Otherwise the rule runs once, at
    load time, and even ranks may be unknown.
    """
    _core._register_onnx_rule(op, _number_of(rule), needs_shapes, dtypes)


def register_torch_rule(
    op: str, rule: Rule | None, *, needs_shapes: bool = True, dtypes: Sequence[DTypeLike] = ()
) -> None:
    """As `register_onnx_rule`, for an op of PyTorch without its overload: "mylib.shift"."""
    _core._register_torch_rule(op, _number_of(rule), needs_shapes, dtypes)


def register_keras_rule(
    op: str, rule: Rule | None, *, needs_shapes: bool = True, dtypes: Sequence[DTypeLike] = ()
) -> None:
    """As `register_onnx_rule`, for a class of Keras layers, or for the one layer of that name."""
    _core._register_keras_rule(op, _number_of(rule), needs_shapes, dtypes)


def register_tensorflow_rule(
    op: str, rule: Rule | None, *, needs_shapes: bool = True, dtypes: Sequence[DTypeLike] = ()
) -> None:
    """As `register_onnx_rule`, for an op of TensorFlow: "ZeroOut"."""
    _core._register_tensorflow_rule(op, _number_of(rule), needs_shapes, dtypes)


def _number_of(rule: Rule | None) -> int | None:
    if rule is None:
        return None
    _rules.append(rule)
    return len(_rules) - 1


def call(number: int, node: SourceNode) -> Sequence[Tensor]:
    outputs = _rules[number](node)
    return [outputs] if isinstance(outputs, Tensor) else outputs
