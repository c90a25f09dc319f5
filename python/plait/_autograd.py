"""Derivatives of Python functions that take tensors, and return a tensor or a tuple of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ._core import Tensor, _call_custom, _gradcheck, _jacobian

Backward = Callable[[list[Tensor], list[Tensor], list[Tensor]], Any]


def _is_several(value: object) -> bool:
    return isinstance(value, tuple | list)


class _Watched:
    """Calls a function, and records whether it returned one tensor or several."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._returned_several = False

    def __call__(self, *inputs: Tensor) -> Any:
        result = self._function(*inputs)
        self._returned_several = _is_several(result)
        return result

    def like_result(self, items: Sequence[Any]) -> Any:
        return tuple(items) if self._returned_several else items[0]


def jacobian(function: Callable[..., Any], inputs: Any, create_graph: bool = False) -> Any:
    """The derivatives of function(*inputs), each with its output's axes and then its input's.

    Several outputs give a tuple. Several inputs give a tuple for each output.
    """
    watched = _Watched(function)
    several = _is_several(inputs)
    blocks = _jacobian(watched, inputs if several else [inputs], create_graph)
    return watched.like_result([tuple(line) if several else line[0] for line in blocks])


def gradcheck(
    function: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
) -> bool:
    """Compares the derivatives of function(*inputs) with central differences, in float64.

    Raises an Error that names the element if they differ, and returns True otherwise.
    """
    _gradcheck(function, inputs if _is_several(inputs) else [inputs], eps, atol, rtol)
    return True


def custom_function(forward: Callable[..., Any], backward: Backward) -> Callable[..., Any]:
    """`forward`, a function of tensors, with a custom gradient.

    backward(inputs, outputs, grad_outputs) takes three lists, and returns the gradient of each
    input, or None. If both functions use only plait's ops, the result can be compiled.
    """

    @functools.wraps(forward)
    def function(*inputs: Any) -> Any:
        watched = _Watched(forward)
        return watched.like_result(_call_custom(watched, backward, inputs))

    return function
