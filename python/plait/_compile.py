"""compile() and trace(): Python functions of any arguments, as functions of a list of tensors."""

import contextlib
import functools
import itertools
import threading
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

from ._captures import Captures, Snapshot
from ._core import Error, Model, PlanInfo, Tensor, _Plans, _trace
from ._core._nn import Module
from ._tree import Structure, flatten, unflatten
from ._types import DTypeLike

Result = TypeVar("Result")

# A number that changes with every call makes a Plan each time, and must not fill the memory.
_MAX_VARIANTS = 64
_MAX_QUIET_VARIANTS = 16
# Python state has a few settings that recur, or else it never does.
_MAX_STATES = 8
_MAX_MISSES = 3


class _Variant:
    """A function's Plans for one value of its non-tensor arguments and of its Python state."""

    def __init__(self, arguments: Structure, state: Snapshot, dtype: DTypeLike | None) -> None:
        self.arguments = arguments
        self.state = state
        self.plans = _Plans(dtype)
        # How the results nest may depend on shapes and modes, and so may which arguments the
        # function updates in place. A Plan's tag is an index into this.
        self.results: list[tuple[Structure, tuple[int, ...]]] = []
        self._lock = threading.Lock()

    def trace(self, function: Callable[..., Any], inputs: list[Tensor]) -> tuple[int, list[Tensor]]:
        self.state.guard_modules()
        before = [x._identity() for x in inputs]
        args, kwargs = unflatten(self.arguments, iter(inputs))
        outputs: list[Tensor] = []
        structure = flatten(function(*args, **kwargs), outputs)
        updated = tuple(i for i, x in enumerate(inputs) if x._identity() != before[i])
        outputs += [inputs[i] for i in updated]
        with self._lock:
            if (structure, updated) not in self.results:
                self.results.append((structure, updated))
            return self.results.index((structure, updated)), outputs


class _Variants:
    """The variants of a function for one value of its non-tensor arguments, the latest first."""

    def __init__(
        self, function: Callable[..., Any], arguments: Structure, dtype: DTypeLike | None
    ) -> None:
        self._function = function
        self._arguments = arguments
        self._dtype = dtype
        self._captures = Captures(function, arguments)
        self._known: list[_Variant] = []
        # The calls in a row that met a state with no variant, and the last such state.
        self._misses = 0
        self._missed = self._captures.now()

    def find(self, always: bool = False) -> _Variant | None:
        """None while each call meets a new state, since compiling would not pay.

        Mixed precision exists only in Plans, so with a dtype there is always one.
        """
        always = always or self._dtype is not None
        state = self._captures.now()
        for variant in self._known:
            if variant.state.equals(state):
                variant.state, self._misses = state, 0
                return variant
        last, self._missed = self._missed, state
        self._misses += 1
        if self._misses > _MAX_MISSES and not state.equals(last) and not always:
            if self._misses == _MAX_MISSES + 1:
                warnings.warn(
                    f"{_name_of(self._function)} runs uncompiled while `{state.difference(last)}`, "
                    "which it reads, changes with each call. Keep that in a variable.",
                    RuntimeWarning,
                    stacklevel=3,
                )
            return None
        variant = _Variant(self._arguments, state, self._dtype)
        self._known = [variant, *self._known[: _MAX_STATES - 1]]
        return variant

    def trace(self, variant: _Variant, inputs: list[Tensor]) -> tuple[int, list[Tensor]]:
        try:
            return variant.trace(self._function, inputs)
        finally:
            # A Plan could not repeat what the function has done to its own state.
            if not self._captures.now().equals(variant.state):
                self._known = [other for other in self._known if other is not variant]


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _variants_maker(
    function: Callable[..., Any], dtype: DTypeLike | None
) -> Callable[[Structure], _Variants]:
    made = itertools.count(1)

    def make(arguments: Structure) -> _Variants:
        if next(made) == _MAX_QUIET_VARIANTS:
            warnings.warn(
                f"{_name_of(function)} has been compiled for {_MAX_QUIET_VARIANTS} values of its "
                "arguments that are not tensors. Pass a number that changes as a tensor.",
                RuntimeWarning,
                stacklevel=4,
            )
        return _Variants(function, arguments, dtype)

    return make


class CompiledFunction(Generic[Result]):
    """What compile() gives."""

    def __init__(self, function: Callable[..., Result], *, dtype: DTypeLike | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._variants = functools.lru_cache(_MAX_VARIANTS)(_variants_maker(function, dtype))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Result:
        variants, structure, inputs = self._find(args, kwargs)
        if (variant := variants.find()) is None:
            return self._call_uncompiled(structure, inputs)
        tag, outputs = variant.plans.call(functools.partial(variants.trace, variant), inputs)
        form, updated = variant.results[tag]
        source = iter(outputs)
        result: Result = unflatten(form, source)
        for i in updated:
            inputs[i]._update(next(source))
        return result

    def explain(self, /, *args: Any, **kwargs: Any) -> PlanInfo:
        """The Plan that a call with these arguments would run."""
        plans, trace, inputs = self._plans_for(args, kwargs)
        return plans.explain(trace, inputs)

    def profile(self, /, *args: Any, runs: int = 10, **kwargs: Any) -> PlanInfo:
        """explain(), with the median time of each launch. It makes `runs` + 1 real calls."""
        plans, trace, inputs = self._plans_for(args, kwargs)
        return plans.profile(trace, inputs, runs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _call_uncompiled(self, arguments: Structure, inputs: list[Tensor]) -> Result:
        args, kwargs = unflatten(arguments, iter(inputs))
        outputs: list[Tensor] = []
        form = flatten(self._function(*args, **kwargs), outputs)
        # As those of a Plan, the results must not be views of the caller's arrays.
        result: Result = unflatten(form, (y.clone() for y in outputs))
        return result

    def _find(self, args: Any, kwargs: Any) -> tuple[_Variants, Structure, list[Tensor]]:
        inputs: list[Tensor] = []
        structure = flatten((args, kwargs), inputs)
        try:
            return self._variants(structure), structure, inputs
        except TypeError as error:
            raise Error(f"compile: an argument must be a tensor or hashable; {error}") from None

    def _plans_for(self, args: Any, kwargs: Any) -> tuple[_Plans, Any, list[Tensor]]:
        variants, _, inputs = self._find(args, kwargs)
        variant = variants.find(always=True)
        assert variant is not None
        return variant.plans, functools.partial(variants.trace, variant), inputs


@overload
def compile(
    function: Callable[..., Result], *, dtype: DTypeLike | None = None
) -> CompiledFunction[Result]: ...
@overload
def compile(
    *, dtype: DTypeLike | None = None
) -> Callable[[Callable[..., Result]], CompiledFunction[Result]]: ...
def compile(function: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """Traces `function` once for each signature, and from then on runs it compiled.

    Arguments and results may nest tensors in tuples, lists, dicts and dataclasses. Every other
    argument is part of the signature. Variables are read anew by each call, and assignments to them
    take effect. It is traced again when Python state that it reads has changed.

    A `dtype` of float16 or bfloat16 gives mixed precision. With no function, it gives a decorator.
    """
    make = functools.partial(CompiledFunction, dtype=dtype)
    return make if function is None else make(function)


def trace(
    function: Callable[..., Any],
    examples: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    dtype: DTypeLike | None = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    dynamic: Mapping[str, Sequence[int]] | None = None,
) -> Model:
    """Records function(*examples, **kwargs) as a Model, which shares the variables that it uses.

    Each tensor among the arguments becomes an input, and one in `kwargs` is named by its key.
    `dynamic` gives, for an input's name, the axes whose size may differ from the example's.
    """
    inputs: list[Tensor] = []
    positional = flatten(examples if isinstance(examples, tuple | list) else (examples,), inputs)
    names = _numbered("input", len(inputs))
    keywords = {}
    for key, value in (kwargs or {}).items():
        keywords[key] = flatten(value, inputs)
        names += _numbered(key, len(inputs) - len(names))

    bound = getattr(function, "__self__", function)
    owner = bound if isinstance(bound, Module) else None
    chosen = {} if owner is None else _modes_chosen_by(owner)

    def flat_function(tensors: Sequence[Tensor]) -> list[Tensor]:
        if owner is not None and chosen:
            for module, mode in chosen[owner.training]:
                Module.train(module, mode)
        source = iter(tensors)
        args = unflatten(positional, source)
        outputs: list[Tensor] = []
        flatten(function(*args, **{k: unflatten(v, source) for k, v in keywords.items()}), outputs)
        return outputs

    return _trace(
        flat_function,
        inputs,
        dtype,
        input_names or names,
        output_names,
        dynamic or {},
        owner,
    )


def overrides_train(model: Module) -> bool:
    """Whether any of its modules does. C++ sets a model's mode without calling such a method."""
    return any(type(each).train is not Module.train for each in model.modules())


def _modes_chosen_by(owner: Module) -> dict[bool, list[tuple[Module, bool]]]:
    """For each mode, those that an override of train() gives its modules, parents first."""
    if not overrides_train(owner):
        return {}
    before = [(module, module.training) for module in owner.modules()]
    chosen = {}
    for mode in (not owner.training, owner.training):
        # A Model among them may refuse to train, and then so will the new one.
        with contextlib.suppress(Error):
            owner.train(mode)
        chosen[mode] = [(module, module.training) for module in owner.modules()]
    for module, mode in before:
        Module.train(module, mode)
    return chosen


def _numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{index}" for index in range(count)]
