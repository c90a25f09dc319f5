"""compile() and trace(): Python functions of any arguments, as functions of a list of tensors."""

import contextlib
import functools
import itertools
import threading
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

from ._core import Error, Model, PlanInfo, Tensor, _Plans, _trace
from ._core._nn import Module
from ._tree import Structure, flatten, unflatten
from ._types import DTypeLike

Result = TypeVar("Result")

# A number that changes with every call makes a Plan each time, and must not fill the memory.
_MAX_VARIANTS = 64
_MAX_QUIET_VARIANTS = 16


class _Variant:
    """A function's Plans for one value of its non-tensor arguments."""

    def __init__(self, arguments: Structure, dtype: DTypeLike | None) -> None:
        self.arguments = arguments
        self.plans = _Plans(dtype)
        # How the results nest may depend on shapes and modes. A Plan's tag is an index into this.
        self.results: list[Structure] = []
        self._lock = threading.Lock()

    def trace(self, function: Callable[..., Any], inputs: list[Tensor]) -> tuple[int, list[Tensor]]:
        args, kwargs = unflatten(self.arguments, iter(inputs))
        outputs: list[Tensor] = []
        structure = flatten(function(*args, **kwargs), outputs)
        with self._lock:
            if structure not in self.results:
                self.results.append(structure)
            return self.results.index(structure), outputs


def _variant_maker(
    function: Callable[..., Any], dtype: DTypeLike | None
) -> Callable[[Structure], _Variant]:
    name = getattr(function, "__name__", type(function).__name__)
    made = itertools.count(1)

    def make(arguments: Structure) -> _Variant:
        if next(made) == _MAX_QUIET_VARIANTS:
            warnings.warn(
                f"{name} has been compiled for {_MAX_QUIET_VARIANTS} values of its arguments that "
                "are not tensors. Pass a number that changes as a tensor.",
                RuntimeWarning,
                stacklevel=4,
            )
        return _Variant(arguments, dtype)

    return make


class CompiledFunction(Generic[Result]):
    """What compile() gives."""

    def __init__(self, function: Callable[..., Result], *, dtype: DTypeLike | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._variants = functools.lru_cache(_MAX_VARIANTS)(_variant_maker(function, dtype))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Result:
        variant, inputs = self._find(args, kwargs)
        tag, outputs = variant.plans.call(functools.partial(variant.trace, self._function), inputs)
        result: Result = unflatten(variant.results[tag], iter(outputs))
        return result

    def explain(self, /, *args: Any, **kwargs: Any) -> PlanInfo:
        """The Plan that a call with these arguments would run."""
        variant, inputs = self._find(args, kwargs)
        return variant.plans.explain(functools.partial(variant.trace, self._function), inputs)

    def profile(self, /, *args: Any, runs: int = 10, **kwargs: Any) -> PlanInfo:
        """explain(), with the median time of each launch. It makes `runs` + 1 real calls."""
        variant, inputs = self._find(args, kwargs)
        return variant.plans.profile(functools.partial(variant.trace, self._function), inputs, runs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _find(self, args: Any, kwargs: Any) -> tuple[_Variant, list[Tensor]]:
        inputs: list[Tensor] = []
        structure = flatten((args, kwargs), inputs)
        try:
            return self._variants(structure), inputs
        except TypeError as error:
            raise Error(f"compile: an argument must be a tensor or hashable; {error}") from None


@overload
def compile(
    function: Callable[..., Result], *, dtype: DTypeLike | None = None
) -> CompiledFunction[Result]: ...
@overload
def compile(
    *, dtype: DTypeLike | None = None
) -> Callable[[Callable[..., Result]], CompiledFunction[Result]]: ...
def compile(function: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """Traces `function` once for each signature, and from then on runs it as one Plan.

    Arguments and results may nest tensors in tuples, lists, dicts and dataclasses. Every other
    argument is part of the signature. Variables are read anew by each call, and assignments to them
    take effect; whatever else the function captures is a constant.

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


def _modes_chosen_by(owner: Module) -> dict[bool, list[tuple[Module, bool]]]:
    """For each mode, those that an override of train() gives its modules, parents first."""
    if type(owner).train is Module.train:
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
