"""The conditions on sizes under which a module takes the path that was exported.

torch.export records too few of them, since it assumes that every dynamic size is 2 or more. It also
records too many: conditions that only its own shape and stride rules have tested.
"""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any, TypeAlias
from unittest import mock

import sympy
import torch
from torch.utils._sympy.functions import Mod, PythonMod
from torch.utils._sympy.printers import PythonPrinter

# sympy has no annotations.
Expression: TypeAlias = Any

# Each relation, with its negation.
_RELATIONS = {
    "__eq__": (sympy.Eq, sympy.Ne),
    "__ne__": (sympy.Ne, sympy.Eq),
    "__lt__": (sympy.Lt, sympy.Ge),
    "__le__": (sympy.Le, sympy.Gt),
    "__gt__": (sympy.Gt, sympy.Le),
    "__ge__": (sympy.Ge, sympy.Lt),
}


class Guards:
    def __init__(self, shape_env: Any, watched: Mapping[Expression, bool]) -> None:
        """`watched` is what watching_conditions() collected."""
        sources = shape_env.var_to_sources if shape_env else {}
        recorded = [guard.expr for guard in shape_env.guards] if shape_env else []
        # Our own symbols, which are named after their sizes, and may also be 0.
        self._symbols = {
            symbol: sympy.Symbol(each[0].name, integer=True, nonnegative=True)
            for symbol, each in sources.items()
            if each and each[0].name.startswith("L[")
        }
        self._shape_env = shape_env
        self.conditions: set[Expression] = {
            substituted(condition, self._symbols)
            for condition in (*watched, *filter(_affects_sizes, recorded))
            if condition.free_symbols and condition.free_symbols <= self._symbols.keys()
            if not _divides_exactly(condition)
        } - {sympy.true}
        # Conditions from code that also reads the mode, which may matter only in training.
        self.mode_dependent = {
            substituted(each, self._symbols) for each in watched if watched[each]
        }

    def own_values(self, values: Mapping[Expression, int]) -> dict[Expression, Expression]:
        """The values of our own symbols, where the `values` of torch.export's determine them."""
        settled = {
            own: self._shape_env.replace(symbol).subs(values)
            for symbol, own in self._symbols.items()
        }
        return {own: value for own, value in settled.items() if value.is_number}

    def failing_at(self, values: Mapping[Expression, int]) -> set[Expression]:
        own = self.own_values(values)
        failing = set()
        for condition in self.conditions:
            with contextlib.suppress(ZeroDivisionError):
                if condition.xreplace(own) == sympy.true:
                    continue
            failing.add(condition)
        return failing

    def as_code(self) -> list[str]:
        return sorted(map(PythonPrinter().doprint, self.conditions))


def substituted(condition: Expression, values: Mapping[Expression, Expression]) -> Expression:
    """The result is in canonical form, so `a == b` and `b == a` are the same."""
    result = condition.xreplace(values)
    return getattr(result, "canonical", result)


def _affects_sizes(condition: Expression) -> bool:
    """PyTorch's rules ask whether a size is 0 or 1 to choose strides, or to skip work."""
    return not (isinstance(condition, sympy.Ne) and condition.rhs in (0, 1))


def _divides_exactly(condition: Expression) -> bool:
    """Whether it is like `(a*b + a*c) % a == 0`, which a reshape to -1 tests, and always holds."""
    return (
        isinstance(condition, sympy.Eq)
        and isinstance(condition.lhs, Mod | PythonMod)
        and condition.rhs == 0
        and bool(sympy.cancel(operator.truediv(*condition.lhs.args)).is_integer)
    )


def only_excludes_ones(condition: Expression, symbols: Iterable[Expression]) -> bool:
    """Whether it holds whenever these sizes are 2 or more."""
    return bool(condition.xreplace({symbol: symbol + 2 for symbol in symbols}) == sympy.true)


def squeezed_sizes(nodes: Iterable[torch.fx.Node]) -> Iterator[Expression]:
    """The conditions under which squeeze() keeps the dynamic axes that it kept in the export."""
    squeezes = (torch.ops.aten.squeeze, torch.ops.aten.squeeze_)
    for node in nodes:
        if getattr(node.target, "overloadpacket", None) not in squeezes:
            continue
        shape = node.all_input_nodes[0].meta["val"].shape
        axes: Any = node.args[1] if len(node.args) > 1 else range(len(shape))
        for axis in [axes] if isinstance(axes, int) else axes:
            if shape and isinstance(size := shape[axis], torch.SymInt):
                yield sympy.Ne(size.node.expr, 1, evaluate=False)


@contextlib.contextmanager
def watching_conditions() -> Iterator[dict[Expression, bool]]:
    """Collects the conditions on dynamic sizes that the module's own code finds to be true.

    Each condition maps to whether the function that tested it also uses the name `training`.
    """
    conditions: dict[Expression, bool] = {}

    def note(condition: Expression) -> None:
        caller = sys._getframe(2)
        if _is_part_of_module(caller):
            names = (*caller.f_code.co_names, *caller.f_code.co_varnames)
            conditions[condition] = conditions.get(condition, False) or "training" in names

    def watch_truth(method: Callable[[Any], bool]) -> Callable[[Any], bool]:
        def watched(value: Any) -> bool:
            condition = value.node.expr
            holds = method(value)
            if isinstance(value, torch.SymInt):
                condition = (sympy.Ne if holds else sympy.Eq)(condition, 0, evaluate=False)
            elif not holds:
                condition = sympy.Not(condition)
            note(condition)
            return holds

        return watched

    def watch_relation(method: Callable[[Any, Any], Any], yes: Any, no: Any) -> Callable[..., Any]:
        """sympy evaluates `size > 0` by itself, so that condition never reaches bool()."""

        def watched(size: Any, other: Any) -> Any:
            result = method(size, other)
            answer = result.node.expr if isinstance(result, torch.SymBool) else result
            if answer in (sympy.true, sympy.false) and isinstance(other, int):
                note((yes if answer else no)(size.node.expr, other, evaluate=False))
            return result

        return watched

    with contextlib.ExitStack() as stack:

        def patch(owner: object, name: str, value: object) -> None:
            stack.enter_context(mock.patch.object(owner, name, value, create=True))

        for kind in (torch.SymBool, torch.SymInt):
            patch(kind, "__bool__", watch_truth(kind.__bool__))
        for name, relations in _RELATIONS.items():
            patch(torch.SymInt, name, watch_relation(getattr(torch.SymInt, name), *relations))
        # Pooling's rule for shapes divides with this, and guards on whether there is a remainder.
        patch(torch._meta_registrations, "div_rtn", operator.floordiv)
        yield conditions


def _is_part_of_module(frame: FrameType) -> bool:
    """Whether the frame runs the module's code, rather than torch.export's."""
    package = frame.f_globals.get("__name__", "") + "."
    if package.startswith(("torch.nn.", "torch.functional.")):
        # These raise errors for too few values, as plait's own ops do.
        return not frame.f_code.co_name.startswith("_verify_")
    return not package.startswith(("torch.", "sympy."))
