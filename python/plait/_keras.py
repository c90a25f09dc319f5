"""from_keras(): a model saves itself as a .keras file, which load() reads."""

from typing import Any

from ._core import Device, Error, Model, load
from ._types import DTypeLike


def from_keras(
    model: Any, *, device: Device | str | None = None, dtype: DTypeLike | None = None
) -> Model:
    """A Model that computes what a Sequential or functional model does, with a copy of its weights.

    It takes models of Keras 3 on any back end, and of tf.keras.
    """
    if not hasattr(model, "layers") or not hasattr(model, "save"):
        raise Error(f"from_keras: it takes a keras.Model, but was given a {type(model).__name__}")
    if not model.built:
        raise Error("from_keras: the model has no weights yet; start it with keras.Input()")
    # Imported here, since they would make importing plait take half as long again.
    import tempfile
    from pathlib import Path

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        try:
            model.save(str(path))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise Error(f"from_keras: Keras cannot save the model. {cause}") from error
        return load(path.read_bytes(), device=device, dtype=dtype)
