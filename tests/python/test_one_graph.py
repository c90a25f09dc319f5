"""One network, written in four ways, compiles to the same kernels and gives the same answers."""

import numpy as np
import pytest
import torch

import plait
import zoo
from onnx_graphs import assert_close, floats

INPUTS = {"left": floats(2, 3, 16, 16), "right": floats(2, 3, 16, 16)[::-1] * 2}


def two_inputs(nn, concat, split):
    class TwoInputs(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared = nn.Conv2d(3, 8, 3, padding=1)
            self.norm = nn.BatchNorm2d(8)
            self.mix = nn.Conv2d(16, 12, 1)
            self.pool = nn.MaxPool2d(2)
            self.average = nn.AdaptiveAvgPool2d(1)
            self.head = nn.Linear(6, 5)

        def forward(self, left, right):
            towers = [self.norm(self.shared(x)).relu() for x in (left, right)]
            value, gate = split(self.pool(self.mix(concat(towers, 1))), [6, 6], 1)
            return self.head(self.average(value * gate.sigmoid()).flatten(1))

    return TwoInputs()


@pytest.fixture(scope="module")
def module():
    return zoo.seeded(lambda: two_inputs(torch.nn, torch.cat, torch.split), INPUTS)


def native(module, folder):
    ours = two_inputs(plait.nn, plait.concat, plait.split)
    ours.load_state_dict(module.state_dict())
    return plait.trace(ours, [plait.tensor(x) for x in INPUTS.values()], input_names=list(INPUTS))


def from_pytorch(module, folder):
    return plait.from_torch(module, tuple(map(torch.from_numpy, INPUTS.values())))


def from_onnx(module, folder):
    return plait.load(zoo.export(module, INPUTS, folder / "m.onnx"))


def from_keras(module, folder):
    import keras
    from keras import layers

    first = {"data_format": "channels_first"}
    shared, mix = layers.Conv2D(8, 3, padding="same", **first), layers.Conv2D(12, 1, **first)
    norm, head = layers.BatchNormalization(axis=1, epsilon=1e-5), layers.Dense(5)
    inputs = [keras.Input(x.shape[1:], name=name) for name, x in INPUTS.items()]
    towers = [layers.ReLU()(norm(shared(x))) for x in inputs]
    mixed = layers.MaxPooling2D(**first)(mix(layers.Concatenate(axis=1)(towers)))
    value, gate = keras.ops.split(mixed, 2, axis=1)
    output = head(layers.GlobalAveragePooling2D(**first)(value * keras.ops.sigmoid(gate)))

    for name, layer in {"shared": shared, "norm": norm, "mix": mix, "head": head}.items():
        weight, *others = (x.numpy() for x in getattr(module, name).state_dict().values())
        weight = np.transpose(weight, (2, 3, 1, 0) if weight.ndim == 4 else None)
        layer.set_weights([weight, *others[:3]])
    return plait.from_keras(keras.Model(inputs, output))


def kernels(model):
    return [(launch.name, launch.shape) for launch in model.explain(**INPUTS).launches]


@pytest.mark.parametrize("route", [from_pytorch, from_onnx, from_keras])
def test_each_route_compiles_to_the_native_kernels(route, module, tmp_path, device):
    models = route(module, tmp_path), native(module, tmp_path)
    for model in models:
        assert_close(model(**INPUTS).numpy(), zoo.run_torch(module, INPUTS))
    assert kernels(models[0]) == kernels(models[1])
