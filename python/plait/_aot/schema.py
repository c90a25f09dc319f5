"""Describes FX nodes in the JSON of torch.export's schema, which plait's importer reads."""

from __future__ import annotations

import json
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node

_DTYPE_CODES = {
    torch.uint8: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bool: 12,
    torch.bfloat16: 13,
}
_STRIDED_LAYOUT = 7
# A bool is an int too, so it comes first.
_NUMBERS = {
    "bool": bool | torch.SymBool,
    "int": int | torch.SymInt,
    "float": float | torch.SymFloat,
}

Json = dict[str, Any]


class Unsupported(Exception):
    """The reason why a node stays in PyTorch."""


def op_name(op: Any) -> str:
    """Without the overload: "aten.add", or "_operator.mul" for a Python function."""
    if isinstance(op, OpOverload):
        return op._schema.name.replace("::", ".")
    return f"{op.__module__}.{op.__name__}"


def example_of(number: Any) -> Any:
    """The value that a number had while PyTorch traced."""
    example = number.node.hint if hasattr(number, "node") else number
    if example is None:
        raise Unsupported("a size or a number depends on data")
    return example


def describe(inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]) -> str:
    """Values are named by their order, so that equal graphs get equal text."""
    writer = _Writer()
    graph = {
        "inputs": [writer.argument(x) for x in inputs],
        "nodes": [writer.call(node) for node in nodes if node.target is not operator.getitem],
        "outputs": [writer.argument(y) for y in outputs],
    }
    return json.dumps(graph | writer.declarations)


class _Writer:
    def __init__(self) -> None:
        kinds = ["tensor", *(f"sym_{kind}" for kind in _NUMBERS)]
        self.declarations: dict[str, Json] = {f"{kind}_values": {} for kind in kinds}
        self._numbering: dict[Node, int] = {}

    def call(self, node: Node) -> Json:
        op = node.target
        if isinstance(op, OpOverload):
            target = f"torch.ops.{op}"
            names = [parameter.name for parameter in op._schema.arguments]
        else:
            target = op_name(op)
            names = [str(i) for i in range(len(node.args))] + list(node.kwargs)
        given = dict(zip(names, node.args, strict=False)) | node.kwargs
        value, name = node.meta.get("val"), self._name(node)
        return {
            "target": target,
            "inputs": [{"name": n, "arg": self.argument(given[n])} for n in names if n in given],
            "outputs": [self._declare(f"{name}_{i}", item) for i, item in enumerate(value)]
            if isinstance(value, tuple | list)
            else [self._declare(name, value)],
            "metadata": {},
        }

    def argument(self, value: Any) -> Json:
        if not isinstance(value, Node):
            return self._list(value) if isinstance(value, tuple | list) else _literal(value)
        if value.meta.get("val") is None:
            raise Unsupported(f"nothing is known of {value.name}")
        return self._declare(self._name(value), value.meta["val"])

    def _name(self, node: Node) -> str:
        source = node.args[0] if node.target is operator.getitem else None
        if isinstance(source, Node) and source in self._numbering:
            return f"{self._name(source)}_{node.args[1]}"
        return f"v{self._numbering.setdefault(node, len(self._numbering))}"

    def _declare(self, name: str, value: Any) -> Json:
        if value is None:
            return _literal(None)
        if isinstance(value, torch.Tensor):
            self.declarations["tensor_values"][name] = _tensor_meta(value)
            return {"as_tensor": {"name": name}}
        for kind, types in _NUMBERS.items():
            if isinstance(value, types):
                self.declarations[f"sym_{kind}_values"][name] = _literal(example_of(value))
                return {f"as_sym_{kind}": {"as_name": name}}
        raise Unsupported(f"it takes or gives a {type(value).__name__}")

    def _list(self, values: Sequence[Any]) -> Json:
        items = [self.argument(value) for value in values]
        kinds = {kind for item in items for kind in item}
        if kinds <= {"as_tensor", "as_none"}:
            return {"as_optional_tensors": items}
        for kind in _NUMBERS:
            if kinds <= {f"as_{kind}", f"as_sym_{kind}"}:
                return {f"as_sym_{kind}s": [item.get(f"as_sym_{kind}", item) for item in items]}
        raise Unsupported(f"it takes a list of {sorted(kinds)}")


def _literal(value: Any) -> Json:
    if value is None:
        return {"as_none": True}
    if isinstance(value, float):
        # The schema writes non-finite floats as the strings "NaN", "Infinity" and "-Infinity".
        return {"as_float": value if math.isfinite(value) else json.dumps(value)}
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return {"as_bool" if isinstance(value, bool) else "as_int": value}
    if isinstance(value, str):
        return {"as_string": value}
    if isinstance(value, torch.dtype):
        return {"as_scalar_type": _dtype_code(value)}
    if isinstance(value, torch.device | torch.layout | torch.memory_format):
        # No rule reads these, since the result's metadata says the same.
        return {f"as_{type(value).__name__}": str(value)}
    raise Unsupported(f"it takes {value!r}")


def _dtype_code(dtype: torch.dtype) -> int:
    if dtype not in _DTYPE_CODES:
        raise Unsupported(f"it computes in {dtype}")
    return _DTYPE_CODES[dtype]


def _tensor_meta(x: torch.Tensor) -> Json:
    if x.layout != torch.strided or x.is_nested:
        raise Unsupported(f"a tensor has the layout {x.layout}")
    return {
        "dtype": _dtype_code(x.dtype),
        "sizes": [_size(size) for size in x.shape],
        "strides": [_literal(example_of(stride)) for stride in x.stride()],
        "storage_offset": _literal(example_of(x.storage_offset())),
        "layout": _STRIDED_LAYOUT,
        "requires_grad": False,
    }


def _size(size: int | torch.SymInt) -> Json:
    example = _literal(example_of(size))
    # Dynamo checks its guards itself, so a dynamic size needs no formula.
    return example if isinstance(size, int) else {"as_expr": {"expr_str": "", "hint": example}}
