"""Files exported for training, and files without weights, against their PyTorch module."""

import numpy as np
import pytest
import torch
from torch import nn

import plait
from onnx_graphs import assert_close, floats

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = floats(16, 2, 6, 6)
LABELS = (IMAGES[:, 0].mean((1, 2)) > 0).astype(np.int64)


def network(dropout=0.0):
    torch.manual_seed(0)
    return nn.Sequential(
        *[nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4, momentum=0.25), nn.PReLU(), nn.Flatten()],
        *[nn.Dropout(dropout), nn.Linear(64, 8), nn.LayerNorm(8), nn.Linear(8, 2)],
    )


def exported(module, folder, opset, **options):
    torch.onnx.export(
        module,
        (torch.from_numpy(IMAGES),),
        folder / "model.onnx",
        input_names=["x"],
        dynamic_axes={"x": [0]},
        opset_version=opset,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        dynamo=False,
        **options,
    )
    return folder / "model.onnx"


@pytest.mark.parametrize("opset", [12, 17])
def test_batch_norm_follows_the_mode(opset, tmp_path, device):
    module = network()
    model = plait.load(exported(network(), tmp_path, opset))
    model.load_state_dict({name: module.state_dict()[name] for name in model.state_dict()})
    for training in False, True, True, False:
        expected = module.train(training)(torch.from_numpy(IMAGES))
        assert_close(model.train(training)(IMAGES).numpy(), expected.detach().numpy())


@pytest.mark.parametrize("opset", [12, 17])
def test_dropout_follows_the_mode(opset, tmp_path, device):
    model = plait.load(exported(nn.Sequential(nn.Dropout(0.25)), tmp_path, opset))
    assert_close(model(IMAGES).numpy(), IMAGES)
    y = model.train()(IMAGES).numpy()
    assert 0.2 < (y == 0).mean() < 0.3
    assert_close(y[y != 0], IMAGES[y != 0] / np.float32(0.75))


@pytest.mark.parametrize("opset", [12, 17])
def test_a_file_without_weights_starts_as_new_layers_do_and_learns(opset, tmp_path, device):
    plait.seed(0)
    module = network(0.1)
    model = plait.load(exported(module, tmp_path, opset, export_params=False), inputs=["x"])
    state = {name: value.numpy() for name, value in model.state_dict().items()}
    assert {name for name, _ in model.named_parameters()} == dict(module.named_parameters()).keys()
    for name, value in {
        "1.weight": 1,
        "1.running_var": 1,
        "1.running_mean": 0,
        "2.weight": 0.25,
        "6.weight": 1,
        "6.bias": 0,
    }.items():
        assert (state[name] == value).all(), name
    for name, fan_in in {"0.weight": 18, "5.weight": 64}.items():
        assert 0.9 < np.abs(state[name]).max() * fan_in**0.5 <= 1

    optimizer = plait.optim.Adam(model.train().parameters(), lr=0.02)

    @plait.compile
    def step(images, labels):
        optimizer.zero_grad()
        plait.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    for _ in range(60):
        step(plait.tensor(IMAGES), plait.tensor(LABELS))
    assert model.eval()(IMAGES).argmax(1).tolist() == LABELS.tolist()
