"""Sessions as `with` blocks, and event files for TensorBoard."""

from collections.abc import Mapping
from typing import Self, SupportsInt

from . import _core
from ._core import Error, Graph, Model
from ._fit import Callback, _Builtin
from ._types import Path, TensorLike


class Session(_core._Session):
    """Runs a graph, and holds the values of its variables.

    Inside a `with` block, its graph is the default graph. The session closes when the block ends.
    """

    def __enter__(self) -> Self:
        self._scope = _core._graph_scope(self.graph)
        return self

    def __exit__(self, *exception: object) -> None:
        self._scope.close()
        self.close()


class SummaryWriter:
    """Writes a new event file in `folder`. Each event is in the file when its call returns."""

    def __init__(self, folder: Path, graph: Graph | Model | None = None) -> None:
        self._writer: _core._SummaryWriter | None = _core._SummaryWriter(folder)
        if graph is not None:
            self.add_graph(graph)

    def add_scalar(self, tag: str, value: TensorLike, step: SupportsInt) -> None:
        self._open().add_scalar(tag, value, int(step))

    def add_scalars(self, values: Mapping[str, TensorLike], step: SupportsInt) -> None:
        """Adds one scalar for each tag. It accepts the result of a run with a dict of fetches."""
        for tag, value in values.items():
            self.add_scalar(tag, value, step)

    def add_graph(self, graph: Graph | Model) -> None:
        self._open().add_graph(graph)

    def close(self) -> None:
        self._writer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> _core._SummaryWriter:
        if self._writer is None:
            raise Error("the summary writer is closed")
        return self._writer


def tensorboard_logger(folder: Path) -> Callback:
    """Writes the scores of each epoch of fit(), and the graph of its model if that is a Model."""
    return _Builtin(_core._tensorboard_logger(folder))
