"""Tracks the Python state that a function can read, so that a change invalidates its trace.

The search starts at the function. It follows the globals and free variables that its code names,
the items of containers, and every attribute whose name appears in some code that it has reached.
"""

import functools
import io
import operator
import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ._bytecode import Keys, Reads, merge, names_read
from ._core import Tensor, _guard_trace
from ._core._nn import Module

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
# Methods that are called implicitly, so their names need not appear in any code.
_IMPLICIT = "forward __call__ __wrapped__ __getitem__ __getattr__ __iter__ __len__ __enter__"
# Callables that only forward a call, and the attributes that hold what they wrap.
_WRAPPERS = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Captures:
    """Follows the state that can be reached from `roots`."""

    def __init__(self, *roots: object) -> None:
        self._roots = roots
        self._attributes: Reads = dict.fromkeys(_IMPLICIT.split())
        self._snapshot = self._search()

    def now(self) -> "Snapshot":
        """The current state. If nothing was touched, it is the same object as in the last call."""
        if not self._snapshot.is_untouched():
            self._snapshot = self._search()
        return self._snapshot

    def guard(self) -> None:
        """Makes the current trace valid only for the current state."""
        then = self.now()
        then.guard_modules()
        _guard_trace(lambda: self.now().equals(then))

    def _search(self) -> "Snapshot":
        # Repeat, since code that is found late may name attributes of objects visited earlier.
        while True:
            named = dict(self._attributes)
            snapshot = Snapshot(self._roots, named)
            if named == self._attributes:
                return snapshot
            self._attributes = named


class Snapshot:
    """The state at one time. Attributes read by the code that it visits are added to `named`."""

    def __init__(self, roots: Iterable[object], named: Reads) -> None:
        self._named = named
        # Each name with a summary of its value. Equal states have equal keys.
        self.key: list[tuple[str, object]] = []
        self._modules: list[Module] = []
        # Every call checks all of these, so they are kept in a form that needs no loop in Python.
        self._getters: list[Callable[[], object]] = []
        self._values: list[object] = []
        self._probes: list[Callable[[], object]] = []
        self._probe_results: list[object] = []
        # Keeps every visited object alive, so that no id is reused.
        self._seen: dict[tuple[int, Keys], object] = {}
        self._pending: list[tuple[str, Any, Keys]] = [("", root, None) for root in roots]
        while self._pending:
            name, value, keys = self._pending.pop()
            if not isinstance(value, _PLAIN) and (id(value), keys) not in self._seen:
                self._seen[id(value), keys] = value
                self._visit(name, value, keys)

    def is_untouched(self) -> bool:
        return (
            all(map(operator.is_, map(operator.call, self._getters), self._values))
            and list(map(operator.call, self._probes)) == self._probe_results
        )

    def equals(self, other: "Snapshot") -> bool:
        return self is other or self.key == other.key

    def guard_modules(self) -> None:
        """Makes the current trace depend on the C++ state of all modules, even uncalled ones."""
        for module in self._modules:
            module._guard_trace()

    def difference(self, other: "Snapshot") -> str:
        """The name of something that differs."""
        return min((name for name, _ in set(self.key) ^ set(other.key)), default="")

    def _visit(self, name: str, value: Any, keys: Keys) -> None:
        if isinstance(value, Tensor):
            # `+=` rebinds the same object to another value.
            self._probe(value._identity)
            self.key.append((name, _summary(value)))
        elif isinstance(value, np.ndarray):
            self._probe(lambda: (value.shape, zlib.crc32(value.tobytes())), name)
        elif isinstance(value, random.Random) or _is_numpy_generator(value):
            is_seeded = not isinstance(value, random.SystemRandom)
            self._probe(functools.partial(pickle.dumps, value) if is_seeded else object, name)
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            # An iterator does not expose its position, so it always counts as changed.
            self._probe(object, name)
        elif type(value) in _WRAPPERS:
            self._follow(name, [getattr(value, part) for part in _WRAPPERS[type(value)]])
        elif isinstance(value, FunctionType):
            self._visit_function(name, value)
        else:
            if isinstance(value, _CONTAINERS):
                self._visit_items(name, value, keys)
            self._visit_attributes(name, value)

    def _visit_function(self, name: str, function: FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if _is_library(function.__globals__.get("__name__")):
            # It may be a decorator's wrapper around the user's code.
            held = [_contents(cell) for cell in cells.values()]
            return self._follow(name, filter(callable, held))
        variables, attributes = names_read(code)
        merge(self._named, attributes.items())
        for variable, keys in variables.items():
            if variable in cells:
                self._watch(variable, functools.partial(_contents, cells[variable]), keys)
            elif variable in function.__globals__:
                self._watch(variable, functools.partial(function.__globals__.get, variable), keys)
        self._follow(name, [function.__defaults__, function.__kwdefaults__])
        self._visit_attributes(name, function)

    def _visit_items(self, name: str, container: Any, keys: Keys) -> None:
        def items() -> list[object]:
            if isinstance(container, dict):
                if keys is None:
                    return [*container, *container.values()]
                return [container.get(key) for key in keys]
            return [] if keys == frozenset() else list(container)

        found = items()
        self._seen[id(found), None] = found
        if not isinstance(container, tuple | frozenset):
            self._probe(lambda: list(map(id, items())))
        self.key.append((name, tuple(map(_summary, found))))
        self._follow(name, found)

    def _visit_attributes(self, name: str, owner: Any) -> None:
        is_class = isinstance(owner, type)
        bases = owner.__bases__ if is_class else [type(owner)]
        self._follow(name, [kind for kind in bases if _is_user_class(kind)])
        if is_class and not _is_user_class(owner):
            return
        if isinstance(owner, Module):
            self._modules.append(owner)
            self._follow(name, owner.children())

        fields: Mapping[str, object] = getattr(owner, "__dict__", {})
        present = [field for field in list(fields) if field in self._named]
        if isinstance(owner, ModuleType) and _is_library(owner.__name__):
            return self._follow(name, [fields[field] for field in present])
        if hasattr(owner, "__dict__"):
            self._probe(fields.__len__)
        for field in present:
            self._watch(field, functools.partial(fields.get, field), self._named[field])
        if hasattr(type(owner), "__slots__"):
            for field, keys in list(self._named.items()):
                if isinstance(getattr(type(owner), field, None), MemberDescriptorType):
                    self._watch(field, functools.partial(getattr, owner, field, None), keys)

    def _watch(self, name: str, getter: Callable[[], object], keys: Keys) -> None:
        value = getter()
        if keys == frozenset() and isinstance(value, _PLAIN):
            return
        self._getters.append(getter)
        self._values.append(value)
        self.key.append((name, _summary(value)))
        self._pending.append((name, value, keys))

    def _probe(self, probe: Callable[[], object], name: str | None = None) -> None:
        """The result of `probe` must stay equal. With a name, the result is part of the key."""
        result = probe()
        self._probes.append(probe)
        self._probe_results.append(result)
        if name is not None:
            self.key.append((name, result))

    def _follow(self, name: str, values: Iterable[object]) -> None:
        self._pending += [(name, value, None) for value in values]


def _summary(value: object) -> object:
    """What distinguishes a value from others, apart from its items and attributes."""
    if isinstance(value, Tensor):
        # Tensors left over from a trace cannot be computed with, so they all count as equal.
        return value._identity() if value._has_elements() else Tensor
    if isinstance(value, _PLAIN):
        # As numbers, 0.0 equals -0.0 and NaN does not equal itself.
        return type(value), repr(value) if isinstance(value, float | np.floating) else value
    return type(value) if type(value) in _CONTAINERS else id(value)


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def _is_numpy_generator(value: object) -> bool:
    """Checks the module's name, since importing numpy.random is slow."""
    return str(type(value).__module__).startswith("numpy.random.")


def _is_user_class(kind: type) -> bool:
    # A class that exec() creates without a module name claims to be built in.
    if kind.__module__ == "builtins":
        return any(isinstance(member, FunctionType | property) for member in vars(kind).values())
    return not _is_library(kind.__module__)


@functools.cache
def _is_library(name: str | None) -> bool:
    """Whether a module is plait, the standard library, or an installed package not using plait."""
    if _package(name) == "plait" or _package(name) in sys.stdlib_module_names:
        return True
    members = getattr(sys.modules.get(name or ""), "__dict__", {})
    origins = [
        member.__module__ if isinstance(member, type) else member.__name__
        for member in list(members.values())
        if type(member) is ModuleType or issubclass(type(member), type)
    ]
    return "-packages" in str(members.get("__file__")) and "plait" not in map(_package, origins)


def _package(module: object) -> str:
    return str(module).partition(".")[0]
