"""The graph functions that take nested values, and the scopes."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, Literal, TypeAlias

from . import _core
from ._core import Graph, Tensor
from ._tree import Structure, flatten, unflatten
from ._types import DType, DTypeLike, TensorLike

Branch: TypeAlias = Callable[[], Any]
Initializer: TypeAlias = Callable[[list[int], DType], TensorLike] | TensorLike

# The Python object of each node that can be looked up, keyed by the node's address.
objects: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

AUTO_REUSE: Literal["auto"] = "auto"


@contextmanager
def graph_scope(graph: Graph) -> Iterator[Graph]:
    with closing(_core._graph_scope(graph)):
        yield graph


@contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Prefixes the names of new nodes with "name/". A name that was used before gets a number."""
    with closing(_core._name_scope(name)):
        yield


@contextmanager
def variable_scope(name: str, reuse: bool | Literal["auto"] | None = None) -> Iterator[None]:
    """A name scope that also applies to get_variable().

    With `reuse=True`, get_variable() only finds variables, and with "auto" it finds or creates
    them. Otherwise it behaves as in the enclosing scope. Outside of any scope it only creates.
    """
    choices = {None: 0, False: 0, True: 1, AUTO_REUSE: 2}
    if reuse not in choices:
        raise ValueError(f'reuse must be True, False or "auto", not {reuse!r}')
    with closing(_core._variable_scope(name, choices[reuse])):
        yield


@contextmanager
def control_dependencies(nodes: Iterable[Tensor]) -> Iterator[None]:
    """New nodes run after `nodes`, and see their assignments."""
    with closing(_core._control_dependencies(list(nodes))):
        yield


def add_to_collection(key: str, node: Tensor) -> None:
    """Adds a node to the collection `key` of the node's graph, for get_collection() to find."""
    (node.graph or _core.get_default_graph()).add_to_collection(key, node)


def get_collection(key: str, scope: str | None = None) -> list[Tensor]:
    """The nodes in the default graph's collection `key` whose names start with `scope`."""
    return _core.get_default_graph().get_collection(key, scope)


def get_variable(
    name: str,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    initializer: Initializer | None = None,
    trainable: bool = True,
) -> Tensor:
    """Creates or finds the variable `name` in the current variable scope.

    `initializer` is a value, or a function of a shape and a dtype. The default is Glorot's uniform
    distribution for floats, and zeros otherwise.
    """
    if initializer is None:
        return _core._get_variable(name, shape, dtype, None, trainable)
    if callable(initializer):
        draw = initializer
        return _core._get_variable(
            name,
            shape,
            dtype,
            lambda sizes, kind: _tensor(draw(list(sizes), kind), kind),
            trainable,
        )
    value = _tensor(initializer, dtype)
    # An integer fill value still gives a variable of the default float dtype.
    if shape is None or not isinstance(initializer, int):
        dtype = dtype or value.dtype
    sizes = value.shape if shape is None else shape
    return _core._get_variable(name, sizes, dtype, lambda *_: value, trainable)


def group(*nodes: Any, name: str | None = None) -> Tensor:
    """A node without a value, which runs all of `nodes`. They may be nested."""
    flat: list[Tensor] = []
    flatten(nodes, flat)
    return _core._group(flat, name or "")


def gradients(
    ys: Tensor | Sequence[Tensor],
    xs: Tensor | Sequence[Tensor],
    grad_ys: TensorLike | Sequence[TensorLike | None] | None = None,
) -> list[Any]:
    """Nodes for the gradient of the sum of all elements of `ys` with respect to each of `xs`.

    `grad_ys` weight the elements. The gradient is None for an x that `ys` do not depend on.
    """
    weights: Any = grad_ys
    if weights is None:
        weights = []
    elif not isinstance(weights, list | tuple):
        weights = [weights]
    return _core._gradients(_listed(ys), _listed(xs), weights)


def cond(pred: TensorLike, true_fn: Branch, false_fn: Branch) -> Any:
    """The results of the function that `pred` selects. Each is called once, to build nodes."""
    return case([(pred, true_fn)], false_fn)


def case(
    pred_fn_pairs: Iterable[tuple[TensorLike, Branch]] | Mapping[Tensor, Branch], default: Branch
) -> Any:
    """The results of the first function whose predicate holds, or else those of `default`."""
    pairs = pred_fn_pairs.items() if isinstance(pred_fn_pairs, Mapping) else pred_fn_pairs
    structures: list[Structure] = []

    def flat(branch: Branch) -> Callable[[], list[Tensor]]:
        def results() -> list[Tensor]:
            structure, tensors = _flattened(branch())
            structures.append(structure)
            return tensors

        return results

    results = _core._case([(_tensor(pred), flat(branch)) for pred, branch in pairs], flat(default))
    return unflatten(structures[0], iter(results))


def while_loop(
    cond: Callable[..., TensorLike],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    shape_invariants: Sequence[Sequence[int | None] | None] | None = None,
    maximum_iterations: int | None = None,
) -> Any:
    """Replaces the values with body(*values) while cond(*values) is true.

    Both functions are called once, to build nodes. Each tensor keeps its shape, unless
    `shape_invariants` gives it a looser one. The results are nested like `loop_vars`, but as in
    TensorFlow a single result is returned by itself.
    """
    if not isinstance(loop_vars, list | tuple):
        raise TypeError(f"expected a list of loop variables, but got {type(loop_vars).__name__}")
    structure, initial = _flattened(loop_vars)

    def test(values: Sequence[Tensor]) -> Tensor:
        return _tensor(cond(*unflatten(structure, iter(values))))

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        return _flattened(body(*unflatten(structure, iter(values))))[1]

    results = _core._while_loop(test, step, initial, shape_invariants or [], maximum_iterations)
    values = unflatten(structure, iter(results))
    return values[0] if len(values) == 1 else values


def _listed(nodes: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [nodes] if isinstance(nodes, Tensor) else list(nodes)


def _tensor(value: Any, dtype: DTypeLike | None = None) -> Tensor:
    return value if isinstance(value, Tensor) else _core.tensor(value, dtype, device="cpu")


def _flattened(value: Any) -> tuple[Structure, list[Tensor]]:
    tensors: list[Tensor] = []
    return flatten(value, tensors, numbers=True), tensors
