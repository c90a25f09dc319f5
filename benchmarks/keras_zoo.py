"""Keras models of many families, each as a .keras file, as an .h5 file and with its answers.

The files are made on first use, in `keras/` of the zoo's cache folder. Their batch is dynamic.

    python benchmarks/keras_zoo.py [NAME...]    makes the files and prints their paths
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import torch_zoo
import zoo
from zoo import Inputs

os.environ["KERAS_BACKEND"] = "torch"
os.environ["KERAS_TORCH_DEVICE"] = "cpu"


def photos(batch: int = 1, seed: int = 0, size: int = 224, pixels: bool = False) -> Inputs:
    """With `pixels`, values lie around 128, for a model that scales them itself."""
    x = np.ascontiguousarray(torch_zoo.images(batch, seed, size)["x"].transpose(0, 2, 3, 1))
    return {"x": x * 50 + 128 if pixels else x}


def sentences(batch: int = 1, seed: int = 0) -> Inputs:
    """Token sequences that all end in padding."""
    ids = zoo.tokens(batch + 1, 48, seed, vocabulary=1000)["input_ids"][1:]
    return {"ids": ids.astype(np.int32)}


def application(name: str, size: int = 224, **settings: Any) -> Any:
    import keras

    image = keras.Input((size, size, 3), name="x")
    make = getattr(keras.applications, name)
    # A softmax would hide all but the largest score.
    return make(input_tensor=image, weights=None, classifier_activation=None, **settings)


def transformer_encoder(width: int = 128, blocks: int = 4, dropout: float = 0.1) -> Any:
    import keras
    from keras import layers

    ids = keras.Input((48,), dtype="int32", name="ids")
    is_token = keras.ops.not_equal(ids, 0)
    places = keras.ops.cumsum(keras.ops.ones_like(ids), axis=1)
    x = layers.Embedding(1000, width)(ids) + layers.Embedding(49, width)(places)
    for _ in range(blocks):
        attend = layers.MultiHeadAttention(4, width // 4, dropout=dropout)
        x = layers.LayerNormalization()(x + attend(x, x, attention_mask=is_token[:, None]))
        hidden = layers.Dropout(dropout)(layers.Dense(4 * width, "gelu")(x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(hidden))
    return keras.Model(ids, layers.Dense(10)(layers.GlobalAveragePooling1D()(x, mask=is_token)))


def lstm() -> Any:
    import keras
    from keras import layers

    return keras.Sequential(
        [
            keras.Input((48,), dtype="int32", name="ids"),
            layers.Embedding(1000, 32, mask_zero=True),
            layers.Bidirectional(layers.LSTM(64, return_sequences=True)),
            layers.LSTM(64),
            layers.Dense(10),
        ]
    )


def nested_channels_first() -> Any:
    import keras
    from keras import layers

    first = {"data_format": "channels_first"}

    def block(channels: int, name: str) -> Any:
        x = keras.Input((channels, None, None))
        y = layers.BatchNormalization(axis=1)(
            layers.Conv2D(channels, 3, padding="same", **first)(x)
        )
        return keras.Model(x, layers.ReLU()(layers.Add()([x, y])), name=name)

    stem = [
        layers.Conv2D(16, 3, 2, "same", **first),
        block(16, "inner"),
        layers.MaxPooling2D(**first),
    ]
    twice = block(16, "twice")
    image = keras.Input((3, 32, 32), name="x")
    features = twice(twice(keras.Sequential(stem, name="stem")(image)))
    return keras.Model(image, layers.Dense(10)(layers.Flatten(**first)(features)))


def seeded(make: Callable[[], Any], calibration: Inputs) -> Any:
    """The same model on every call, with weights set so that each one affects the output."""
    import keras
    import torch

    keras.utils.set_random_seed(0)
    model = make()
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        if weight.name in ("bias", "beta"):
            weight.assign(rng.normal(0, 0.1, weight.shape))
        elif weight.name == "gamma":
            weight.assign(rng.uniform(0.5, 1.5, weight.shape))
        elif weight.name == "embeddings":
            weight.assign(rng.normal(0, 1, weight.shape))
        elif len(weight.shape) == 4:
            # He initialisation, which keeps the signal from vanishing where there is no batch norm.
            weight.assign(rng.normal(0, (2 / np.prod(weight.shape[:3])) ** 0.5, weight.shape))

    norms = [m for m in model.modules() if isinstance(m, keras.layers.BatchNormalization)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0
    with torch.no_grad():
        model(*calibration.values(), training=True)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    return model


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    make: Callable[[], Any]
    # Takes the batch size and a seed.
    inputs: Callable[..., Inputs] = photos

    def model(self) -> Any:
        return seeded(self.make, self.inputs(batch=4, seed=1))

    def keras(self) -> Path:
        return self._folder() / f"{self.name}.keras"

    def h5(self) -> Path:
        return self._folder() / f"{self.name}.h5"

    def expected(self) -> list[NDArray[Any]]:
        """The result of predict() for inputs()."""
        return [np.load(self._folder() / "expected.npy")]

    def _folder(self) -> Path:
        return zoo.cached(f"keras/{self.name}", self._write)

    def _write(self, folder: Path) -> None:
        model = self.model()
        folder.mkdir()
        np.save(folder / "expected.npy", model.predict(*self.inputs().values(), verbose=0))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for suffix in (".keras", ".h5"):
                model.save(folder / f"{self.name}{suffix}")


def of_application(name: str, size: int = 224, pixels: bool = False) -> Entry:
    inputs = partial(photos, size=size, pixels=pixels)
    return Entry(name.lower(), name, partial(application, name, size), inputs)


MODELS = {
    entry.name: entry
    for entry in [
        *map(of_application, ["ResNet50", "ResNet50V2", "VGG16"]),
        of_application("Xception", 299),
        of_application("InceptionV3", 299),
        of_application("DenseNet121"),
        of_application("EfficientNetB0", pixels=True),
        of_application("MobileNetV2"),
        of_application("MobileNetV3Small", pixels=True),
        Entry("transformer", "Transformer encoder", transformer_encoder, sentences),
        Entry("lstm", "LSTM", lstm, sentences),
        Entry(
            "nested",
            "Nested channels-first CNN",
            nested_channels_first,
            partial(torch_zoo.images, size=32),
        ),
    ]
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print(MODELS[name].keras(), MODELS[name].h5(), flush=True)
