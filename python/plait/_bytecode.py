"""Finds the names that a function's bytecode reads, and which parts of their values it reads."""

import dis
import functools
from collections.abc import Hashable, Iterable
from types import CodeType
from typing import NamedTuple, TypeAlias

# The constant keys at which a value is read, or None if any part may be read. An empty set means
# that the value is only added to, like a counter or a log, and so cannot affect the function's
# result.
Keys: TypeAlias = frozenset[Hashable] | None
Reads: TypeAlias = dict[str, Keys]

_VARIABLES = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}


class Names(NamedTuple):
    variables: Reads
    attributes: Reads


def merge(reads: Reads, more: Iterable[tuple[str, Keys]]) -> None:
    for name, keys in more:
        known = reads.get(name, frozenset())
        reads[name] = None if known is None or keys is None else known | keys


@functools.lru_cache(4096)
def names_read(code: CodeType) -> Names:
    """The globals, free variables and attributes of the code and of the functions within it."""
    names = Names({}, {})
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # In `a.b[c] += d`, the loads of a and b begin where the store does.
    targets = {_start(step) for step in steps if step.opname.startswith("STORE_")} - {None}
    for i, step in enumerate(steps):
        if step.opname in _VARIABLES or step.opname in _ATTRIBUTES:
            keys = frozenset() if _start(step) in targets else _keys_read(steps[i + 1 : i + 3])
            reads = names.variables if step.opname in _VARIABLES else names.attributes
            merge(reads, [(step.argval, keys)])
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for reads, inner in zip(names, names_read(constant), strict=True):
                merge(reads, inner.items())
        elif isinstance(constant, str) and {"getattr", "hasattr"} & names.variables.keys():
            names.attributes[constant] = None
    return names


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    place = step.positions
    return None if place is None or place.col_offset is None else (place.lineno, place.col_offset)


def _keys_read(after: list[dis.Instruction]) -> Keys:
    if after[0].opname in _ATTRIBUTES and after[0].argval in ("append", "extend"):
        return frozenset()
    if [step.opname for step in after] == ["LOAD_CONST", "BINARY_SUBSCR"]:
        return frozenset([after[0].argval])
    return None
