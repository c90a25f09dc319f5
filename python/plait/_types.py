"""The dtypes, and the names that the type stubs use for arguments."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from ._core import Tensor


class DType(enum.StrEnum):
    """The type of a tensor's elements. It equals its name, and NumPy's dtype of that name."""

    def __eq__(self, other: object) -> bool:
        if isinstance(other, type) and issubclass(other, np.generic):
            other = np.dtype(other).name
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return str.__hash__(self)

    def __repr__(self) -> str:
        return f"plait.{self}"

    bool = "bool"
    uint8 = "uint8"
    uint16 = "uint16"
    uint32 = "uint32"
    uint64 = "uint64"
    int8 = "int8"
    int16 = "int16"
    int32 = "int32"
    int64 = "int64"
    float16 = "float16"
    bfloat16 = "bfloat16"
    float32 = "float32"
    float64 = "float64"
    int4 = "int4"
    uint4 = "uint4"
    int2 = "int2"
    uint2 = "uint2"
    float8_e4m3fn = "float8_e4m3fn"
    float8_e4m3fnuz = "float8_e4m3fnuz"
    float8_e5m2 = "float8_e5m2"
    float8_e5m2fnuz = "float8_e5m2fnuz"
    float8_e8m0fnu = "float8_e8m0fnu"
    float6_e2m3fn = "float6_e2m3fn"
    float6_e3m2fn = "float6_e3m2fn"
    float4_e2m1fn = "float4_e2m1fn"


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


Array: TypeAlias = NDArray[Any]
Path: TypeAlias = str | os.PathLike[str]
DTypeLike: TypeAlias = str | type | np.dtype[Any]
TensorLike: TypeAlias = SupportsDLPack | float | np.generic | Sequence[Any]
# The input of a Model, which may also be a sequence or an optional.
Value: TypeAlias = TensorLike | None
Tensors: TypeAlias = "Tensor | Sequence[Tensor]"
# Nodes or their names, nested in any lists, tuples and dicts.
Fetches: TypeAlias = "Tensor | str | Sequence[Any] | Mapping[Any, Any]"
Feeds: TypeAlias = Mapping[Any, Any]
Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
