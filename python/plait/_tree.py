"""Takes the tensors out of nested tuples, lists, dicts and dataclasses, and puts them back."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ._core import Tensor, from_dlpack, get_device, tensor

# (kind, type, contents, keys). Values with equal structures differ only in their tensors.
Structure: TypeAlias = tuple[Any, ...]

_TENSOR: Structure = ("tensor", None, None, None)


def flatten(value: Any, tensors: list[Tensor], numbers: bool = False) -> Structure:
    """Appends the tensors and arrays in `value` to `tensors`, and describes all the rest.

    With `numbers`, Python and NumPy numbers count as tensors too.
    """
    if numbers and isinstance(value, int | float | np.generic):
        value = tensor(value)
    if isinstance(value, Tensor):
        tensors.append(value)
        return _TENSOR
    kind: Any = type(value)
    if isinstance(value, tuple | list):
        return "sequence", kind, tuple([flatten(item, tensors, numbers) for item in value]), None
    if isinstance(value, Mapping):
        items = tuple([flatten(item, tensors, numbers) for item in value.values()])
        return "mapping", kind, items, tuple(value)
    if hasattr(kind, "__dlpack__"):
        tensors.append(from_dlpack(value).to(get_device()))
        return _TENSOR
    if dataclasses.is_dataclass(kind):
        names = tuple(field.name for field in dataclasses.fields(value))
        items = tuple([flatten(getattr(value, name), tensors, numbers) for name in names])
        return "dataclass", kind, items, names
    if isinstance(value, float | np.floating):
        # As numbers, 0.0 equals -0.0 and NaN does not equal itself.
        return "float", kind, repr(float(value)), None
    return "constant", kind, value, None


def unflatten(structure: Structure, tensors: Iterator[Tensor]) -> Any:
    """The inverse of flatten(). Every kind of mapping comes back as a dict."""
    role, kind, contents, keys = structure
    if role == "tensor":
        return next(tensors)
    if role == "constant":
        return contents
    if role == "float":
        return kind(contents)
    items = [unflatten(item, tensors) for item in contents]
    if role == "sequence":
        return kind._make(items) if hasattr(kind, "_make") else kind(items)
    fields = dict(zip(keys, items, strict=True))
    if role == "mapping":
        return fields
    # The fields are final, so __init__ and __post_init__ must not see them again.
    instance = object.__new__(kind)
    for name, item in fields.items():
        object.__setattr__(instance, name, item)
    return instance
