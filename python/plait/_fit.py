"""fit() and its companions: Python's modules, functions and callbacks, as C++ takes them."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core
from ._captures import Captures
from ._compile import overrides_train
from ._core import Dataset, Tensor
from ._core._nn import Module
from ._core._optim import LRScheduler, Optimizer
from ._types import Path, TensorLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Criterion: TypeAlias = Callable[[Tensor, Tensor], Tensor]
Metrics: TypeAlias = Mapping[str, Criterion] | Iterable[Criterion]
Data: TypeAlias = Dataset | tuple[TensorLike, ...]
Hook: TypeAlias = Callable[["Progress"], object]


class History(dict[str, list[float]]):
    """The scores of each epoch, by name: "loss", the metrics, the same after "val_", and "lr"."""

    def save_csv(self, path: Path) -> None:
        _core._save_csv(path, self)

    def plot(self, path: Path | None = None) -> Figure:
        """Draws the loss and each metric over the epochs, and saves that if given a path."""
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise ImportError("plotting needs matplotlib: pip install 'plait[plot]'") from error

        metrics = [name for name in self if name not in ("loss", "lr") and name[:4] != "val_"]
        figure = Figure(figsize=(4.5 * (1 + len(metrics)), 3.5), layout="constrained")
        for place, name in enumerate(["loss", *metrics], 1):
            axes = figure.add_subplot(1, 1 + len(metrics), place, xlabel="epoch")
            axes.set_ylabel(name, parse_math=False)
            axes.locator_params("x", integer=True)
            for column, label in ((name, "training"), (f"val_{name}", "validation")):
                if column in self:
                    axes.plot(range(1, len(self[column]) + 1), self[column], ".-", label=label)
                    axes.legend()
        if path is not None:
            figure.savefig(path)
        return figure


@dataclasses.dataclass(slots=True)
class Progress:
    """Where a run stands. A callback may set `stop`, and keep tensors in `state`."""

    epoch: int
    epochs: int
    step: int
    steps: int
    scores: dict[str, float]
    history: History
    state: dict[str, Tensor]
    stop: bool
    rank: int = 0


class Callback:
    """Functions of a `Progress` for fit() to call. Pass them, or define them in a subclass."""

    def __init__(
        self,
        *,
        on_epoch_begin: Hook | None = None,
        on_step: Hook | None = None,
        on_validation_step: Hook | None = None,
        on_epoch_end: Hook | None = None,
        on_end: Hook | None = None,
    ) -> None:
        given = on_epoch_begin, on_step, on_validation_step, on_epoch_end, on_end
        hooks = zip(_HOOKS, given, strict=True)
        vars(self).update({name: hook for name, hook in hooks if hook is not None})


_HOOKS = ("on_epoch_begin", "on_step", "on_validation_step", "on_epoch_end", "on_end")


class _Builtin(Callback):
    def __init__(self, hooks: _core._Hooks) -> None:
        self.hooks = hooks


def early_stopping(
    monitor: str = "val_loss",
    *,
    patience: int = 3,
    min_delta: float = 0.0,
    maximize: bool | None = None,
    restore_best_weights: bool = False,
) -> Callback:
    """Stops a run after `patience` epochs in a row that bring no improvement."""
    hooks = _core._early_stopping(monitor, patience, min_delta, maximize, restore_best_weights)
    return _Builtin(hooks)


def csv_logger(path: Path) -> Callback:
    """Saves the history after each epoch."""
    return _Builtin(_core._csv_logger(path))


def _adapt(hook: Hook) -> Callable[[_core._Progress], tuple[bool, dict[str, Tensor]]]:
    def call(now: _core._Progress) -> tuple[bool, dict[str, Tensor]]:
        position = now.epoch, now.epochs, now.step, now.steps
        history = History(now.history)
        progress = Progress(*position, now.scores, history, now.state, now.stop, now.rank)
        hook(progress)
        return bool(progress.stop), {name: _core.asarray(x) for name, x in progress.state.items()}

    return call


def _hooks(callback: Callback) -> _core._Hooks:
    if isinstance(callback, _Builtin):
        return callback.hooks
    if not isinstance(callback, Callback):
        raise TypeError(f"expected a plait.Callback, but got {type(callback).__name__}")
    for name in dir(callback):
        if name.startswith("on_") and name not in _HOOKS and callable(getattr(callback, name)):
            raise TypeError(f"fit() would never call {name}; its hooks are {', '.join(_HOOKS)}")
    hooks = (getattr(callback, name, None) for name in _HOOKS)
    return _core._Hooks._of(*(_adapt(hook) if hook else None for hook in hooks))


def _dataset(data: Data) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, tuple):
        raise TypeError(f"expected a Dataset or a tuple of arrays, but got {type(data).__name__}")
    return Dataset(*data)


def _checked(name: str, criterion: Criterion) -> Criterion:
    if not callable(criterion):
        raise TypeError(
            "a loss or a metric is a function, such as plait.mse_loss or plait.accuracy, "
            f"not {criterion!r}"
        )

    captures = Captures(criterion)

    def call(outputs: Tensor, targets: Tensor) -> Tensor:
        captures.guard()
        score = criterion(outputs, targets)
        if not isinstance(score, Tensor):
            raise TypeError(f'"{name}" must give a Tensor, but gave a {type(score).__name__}')
        return score

    return call


def _named(metrics: Metrics) -> dict[str, Criterion]:
    if isinstance(metrics, Mapping):
        return {name: _checked(name, metric) for name, metric in metrics.items()}
    named: dict[str, Criterion] = {}
    for metric in metrics:
        name = getattr(metric, "__name__", type(metric).__name__)
        if name in named:
            raise ValueError(f"two metrics are called {name}; name them in a dict")
        named[name] = _checked(name, metric)
    return named


def _forward(model: Module, forward: Callable[..., Any] | None) -> Callable[[Any], Tensor]:
    function = model if forward is None else forward
    captures = Captures(function)

    def call(inputs: Iterable[Tensor]) -> Tensor:
        captures.guard()
        outputs = function(*inputs)
        first = outputs[0] if isinstance(outputs, tuple | list) else outputs
        if not isinstance(first, Tensor):
            raise TypeError(f"the model gave a {type(first).__name__}; pick a tensor in `forward`")
        return first

    return call


@contextlib.contextmanager
def _evaluating(model: Module) -> Iterator[None]:
    if not overrides_train(model):
        yield
        return
    modes = [(layer, layer.training) for _, layer in model.named_modules()]
    model.eval()
    try:
        yield
    finally:
        for layer, mode in modes:
            if layer.training != mode:
                layer.train(mode)


def _mode_setters(model: Module) -> tuple[Callback, Callback]:
    """The first and the last of the callbacks of a run."""
    if not overrides_train(model):
        return Callback(), Callback()
    return (
        Callback(on_epoch_begin=lambda _: model.train(), on_end=lambda _: model.eval()),
        Callback(on_step=lambda now: now.step == now.steps and model.eval()),
    )


def fit(
    model: Module,
    optimizer: Optimizer,
    dataset: Data,
    *,
    loss: Criterion | None = None,
    metrics: Metrics = (),
    forward: Callable[..., Any] | None = None,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    drop_last: bool = False,
    prefetch: int = 2,
    validation: Data | None = None,
    validation_split: float = 0.0,
    schedule: LRScheduler | None = None,
    schedule_each_step: bool = False,
    max_grad_norm: float | None = None,
    checkpoint: Path | None = None,
    checkpoint_every: int = 0,
    resume: bool = True,
    callbacks: Iterable[Callback] = (),
    progress: bool = True,
) -> History:
    """Trains with a compiled step, and leaves the model in evaluation mode.

    The default loss is the cross-entropy that suits the model's last op and the targets, and brings
    the metric "accuracy" with it. If `checkpoint` exists, the run goes on from it. The first loss
    that is not finite raises `plait.Error`.
    """
    first, last = _mode_setters(model)
    columns = _core._fit(
        model,
        optimizer,
        _dataset(dataset),
        loss=None if loss is None else _checked("loss", loss),
        metrics=_named(metrics),
        forward=_forward(model, forward),
        epochs=epochs,
        batch_size=batch_size,
        shuffle=shuffle,
        drop_last=drop_last,
        prefetch=prefetch,
        validation=None if validation is None else _dataset(validation),
        validation_split=validation_split,
        schedule=schedule,
        schedule_each_step=schedule_each_step,
        max_grad_norm=max_grad_norm,
        checkpoint=checkpoint,
        checkpoint_every=checkpoint_every,
        resume=resume,
        callbacks=[_hooks(callback) for callback in (first, *callbacks, last)],
        progress=progress,
    )
    return History(columns)


def evaluate(
    model: Module,
    dataset: Data,
    *,
    loss: Criterion | None = None,
    metrics: Metrics = (),
    batch_size: int = 32,
    forward: Callable[..., Any] | None = None,
    on_batch: Callable[[int], None] | None = None,
) -> dict[str, float]:
    """The mean loss and metrics over all examples, in evaluation mode and with no augmentation."""
    with _evaluating(model):
        return _core._evaluate(
            model,
            _dataset(dataset),
            loss=None if loss is None else _checked("loss", loss),
            metrics=_named(metrics),
            batch_size=batch_size,
            forward=_forward(model, forward),
            on_batch=on_batch,
        )


def confusion_matrix(
    model: Module,
    dataset: Data,
    *,
    batch_size: int = 32,
    forward: Callable[..., Any] | None = None,
    on_batch: Callable[[int], None] | None = None,
) -> Tensor:
    """Element [i, j] counts the examples of class i that the model takes for class j."""
    call = _forward(model, forward)
    with _evaluating(model):
        return _core._confusion_matrix(model, _dataset(dataset), batch_size, call, on_batch)
