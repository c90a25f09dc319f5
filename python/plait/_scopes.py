"""Thread-local settings that apply inside a `with` block or a decorated function."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from ._core import Device, _Scope


@contextmanager
def no_grad() -> Iterator[None]:
    """Keeps ops off the tape, so that nothing is differentiated through them."""
    with closing(_Scope.grad_mode(False)):
        yield


@contextmanager
def enable_grad() -> Iterator[None]:
    """Undoes an outer no_grad()."""
    with closing(_Scope.grad_mode(True)):
        yield


@contextmanager
def device_scope(device: Device | str) -> Iterator[None]:
    """Changes the default device for new tensors and loaded models."""
    with closing(_Scope.device(device)):
        yield


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raises an Error at the first op, forward or backward, that makes a NaN or an infinity."""
    with closing(_Scope.detect_anomaly()):
        yield
