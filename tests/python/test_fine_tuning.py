"""A loaded model trains as its source does, takes a new head, and is saved with it."""

import warnings

import numpy as np
import pytest
import torch

import plait
from exports import check_saved
from onnx_graphs import assert_close, f32, floats, load, model, node, run
from plait import nn, optim

LABELS = np.array([0, 2, 1, 2, 0, 1])


def convnet():
    layers = torch.nn
    return layers.Sequential(
        *(layers.Conv2d(3, 8, 3, 2, 1, bias=False), layers.BatchNorm2d(8), layers.ReLU()),
        *(layers.MaxPool2d(2), layers.Conv2d(8, 8, 3, groups=4), layers.Hardswish()),
        *(layers.AdaptiveAvgPool2d(1), layers.Flatten(), layers.Linear(8, 3)),
    )


class Transformer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(11, 8)
        self.block = torch.nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.head = torch.nn.Linear(8, 3)

    def forward(self, ids):
        return self.head(self.block(self.words(ids)).mean(1))


SOURCES = {
    "convnet": (convnet, floats(6, 3, 16, 16)),
    "transformer": (Transformer, np.random.default_rng(0).integers(0, 11, (6, 5))),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """For each source: the module, and a file that has its norms and its names."""
    files = {}
    for name, (make, x) in SOURCES.items():
        torch.manual_seed(0)
        module, path = make(), tmp_path_factory.mktemp(name) / "model.onnx"
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # The exporter would store equal weights once.
            for value in module.state_dict().values():
                value += torch.rand_like(value) / 4 if value.is_floating_point() else 0
            torch.onnx.export(
                *(module, (torch.tensor(x),), path),
                input_names=["input"],
                dynamic_axes={"input": [0]},
                dynamo=False,
                training=torch.onnx.TrainingMode.TRAINING,
                do_constant_folding=False,
            )
        files[name] = module, path
    return files


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", SOURCES)
def test_gradients_and_statistics_are_pytorchs(name, training, exported, device):
    (make, x), loaded = SOURCES[name], plait.load(exported[name][1])
    module = make().train(training)
    state = {key: torch.tensor(value.numpy()) for key, value in loaded.state_dict().items()}
    assert not module.load_state_dict(state, strict=False).unexpected_keys
    loaded.train(training)

    torch.nn.functional.cross_entropy(module(torch.tensor(x)), torch.tensor(LABELS)).backward()
    plait.cross_entropy(loaded(x), plait.tensor(LABELS)).backward()
    ours = dict(loaded.named_parameters())
    assert ours.keys() == dict(module.named_parameters()).keys()
    for key, theirs in module.named_parameters():
        assert_close(ours[key].grad.numpy(), theirs.grad.numpy(), 1e-4)
    for key, value in loaded.named_buffers():
        assert_close(value.numpy(), module.state_dict()[key].numpy())


def test_a_cut_model_learns_with_a_new_head_and_is_saved_whole(exported, tmp_path, device):
    plait.seed(0)
    x, labels = SOURCES["convnet"][1], LABELS % 2
    body = plait.load(exported["convnet"][1], outputs=["/7/Flatten"])
    before = body.state_dict()
    net = nn.Sequential(body, nn.Linear(body.outputs[0].shape[1], 2))
    net.train()
    optimizer = optim.Adam(net.parameters(), lr=0.03)

    @plait.compile
    def step(x, labels):
        optimizer.zero_grad()
        plait.cross_entropy(net(x), labels).backward()
        optimizer.step()

    for _ in range(60):
        step(plait.tensor(x), plait.tensor(labels))
    assert all((before[key] != value).any() for key, value in body.state_dict().items())

    whole = plait.trace(net, plait.tensor(x), dynamic={"input": [0]})
    check_saved(whole, tmp_path, {"input": x}, {"input": x[:1]})
    again = plait.load(tmp_path / "saved.onnx")
    assert again(x).argmax(1).tolist() == labels.tolist()
    assert again.state_dict().keys() == net.state_dict().keys()


@pytest.mark.parametrize(
    ("inputs", "options"),
    [("x", {"ratio": 0.25, "opset": 10}), ("x,p", {"opset": 13}), ("x,p,no", {"opset": 13})],
)
def test_dropout_follows_the_mode(inputs, options, tmp_path, device):
    ones = {"x": np.ones(4000, np.float32)}
    options = dict(options)
    opset, stored = options.pop("opset"), {"p": f32(0.25), "no": np.array(False)}
    first = load(model([node("Dropout", inputs, **options)], ones, stored, opset=opset), tmp_path)
    first.save(tmp_path / "again.onnx")
    for loaded in first, plait.load(tmp_path / "again.onnx"):
        assert_close(*run(loaded, ones), ones["x"])
        loaded.train()
        (once,), (twice,) = run(loaded, ones), run(loaded, ones)
        assert_close(np.unique(once), f32([0, 4 / 3]))
        assert abs((once == 0).mean() - 0.25) < 0.03 and (once != twice).any()
