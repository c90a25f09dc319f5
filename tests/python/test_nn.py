"""The layers and ResNet, against PyTorch and timm."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import plait

EXAMPLES = Path(__file__).parents[2] / "examples"
IMAGES = (2, 4, 9, 8)

# The same code builds each layer from plait.nn and from torch.nn.
LAYERS = {
    "linear": (lambda nn: nn.Linear(8, 5), IMAGES),
    "linear of a vector": (lambda nn: nn.Linear(8, 5, bias=False), (8,)),
    "conv": (lambda nn: nn.Conv2d(4, 6, 3), IMAGES),
    "conv strided": (lambda nn: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), bias=False), IMAGES),
    "conv grouped": (lambda nn: nn.Conv2d(4, 6, 3, padding=2, dilation=2, groups=2), IMAGES),
    "batch norm": (lambda nn: nn.BatchNorm2d(4), IMAGES),
    "batch norm plain": (lambda nn: nn.BatchNorm2d(4, 0.1, 0.3, affine=False), IMAGES),
    "max pool": (lambda nn: nn.MaxPool2d(2), IMAGES),
    "max pool padded": (lambda nn: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGES),
    "average pool": (lambda nn: nn.AvgPool2d(3, 2, 1), IMAGES),
    "average pool unpadded": (lambda nn: nn.AvgPool2d(3, 2, 1, True, False), IMAGES),
    "adaptive pool": (lambda nn: nn.AdaptiveAvgPool2d((4, 3)), IMAGES),
    "flatten": (lambda nn: nn.Flatten(), IMAGES),
    "sequential": (
        lambda nn: nn.Sequential(
            nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.ReLU()),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(6, 3),
        ),
        IMAGES,
    ),
}


def assert_close(actual, expected, scale=None):
    """Within 1e-4 of the largest expected value."""
    expected = expected.detach().numpy()
    atol = 1e-4 * (scale or np.abs(expected).max())
    np.testing.assert_allclose(actual.numpy(), expected, rtol=0, atol=atol, strict=True)


def assert_same_state(ours, theirs):
    state = ours.state_dict()
    assert sorted(state) == sorted(theirs.state_dict())
    for name, value in theirs.state_dict().items():
        assert_close(state[name], value)


def scrambled(module):
    """Fresh biases, gains and statistics are 0 or 1, and would hide mistakes."""
    for name, value in module.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            value.normal_(0, 0.1)
        elif value.ndim == 1:
            value.uniform_(0.5, 1.5)
    return module


def twins(make):
    torch.manual_seed(0)
    ours, theirs = make(plait.nn), scrambled(make(torch.nn))
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    return ours, theirs


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_a_layer_has_the_results_gradients_and_state_of_pytorch(device, make, shape, training):
    ours, theirs = twins(make)
    their_x = torch.randn(shape, requires_grad=True)
    our_x = plait.tensor(their_x.detach().numpy(), requires_grad=True)
    our_y, their_y = ours.train(training)(our_x), theirs.train(training)(their_x)
    assert_close(our_y, their_y)
    assert_same_state(ours, theirs)

    weights = torch.randn(their_y.shape)
    their_y.backward(weights)
    our_y.backward(plait.tensor(weights.numpy()))
    assert [name for name, _ in ours.named_parameters()] == list(dict(theirs.named_parameters()))
    expected = [x.grad for x in (their_x, *theirs.parameters())]
    # One scale for all, since a bias before a batch norm has only rounding errors for a gradient.
    scale = max(gradient.abs().max().item() for gradient in expected)
    for x, gradient in zip((our_x, *ours.parameters()), expected, strict=True):
        assert_close(x.grad, gradient, scale)


@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_a_compiled_layer_follows_its_mode(device, make, shape):
    ours, theirs = twins(make)
    compiled = plait.compile(lambda x: ours(x))
    for training in (True, True, False):
        ours.train(training)
        x = torch.randn(shape)
        assert_close(compiled(plait.tensor(x.numpy())), theirs.train(training)(x))
        assert_same_state(ours, theirs)


@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_a_traced_layer_evaluates_and_changes_no_state(device, make, shape):
    ours, theirs = twins(make)
    model = plait.trace(ours, (plait.zeros(shape),))
    x = torch.randn(shape)
    assert_close(model(x.numpy()), theirs.eval()(x))
    assert_same_state(ours, theirs)


@pytest.mark.parametrize(
    "make",
    [lambda nn: nn.Linear(30, 2000), lambda nn: nn.Conv2d(8, 2000, (3, 2), groups=2)],
)
def test_initial_weights_are_distributed_as_in_pytorch(make):
    plait.seed(0)
    torch.manual_seed(0)
    ours = make(plait.nn).state_dict()
    shares = np.linspace(0, 1, 11)
    for name, theirs in make(torch.nn).state_dict().items():
        expected = np.quantile(theirs.numpy(), shares)
        # Four deviations of the difference of two medians of n uniform numbers.
        atol = 4 * np.sqrt(2 / theirs.numel()) * expected[-1]
        np.testing.assert_allclose(np.quantile(ours[name].numpy(), shares), expected, atol=atol)


def test_a_fresh_batch_norm_is_that_of_pytorch():
    assert_same_state(plait.nn.BatchNorm2d(3), torch.nn.BatchNorm2d(3))


def test_a_seed_repeats_its_weights_on_every_device(device):
    def draw(seed):
        plait.seed(seed)
        return [plait.nn.Linear(4, 4).weight.numpy().tolist() for _ in range(2)]

    first, second = draw(7)
    assert first != second
    assert draw(8)[0] not in (first, second)
    plait.set_device("cpu")
    assert draw(7) == [first, second]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda nn: nn.Linear(0, 3), "Linear: in_features must be at least 1, not 0"),
        (lambda nn: nn.Conv2d(4, 6, 3, groups=4), "4 groups must divide"),
        (lambda nn: nn.Conv2d(4, 6, (3, 3, 3)), "kernel_size must have one or two values"),
        (lambda nn: nn.Conv2d(4, 6, (3, 0)), "kernel_size must be at least 1"),
        (lambda nn: nn.BatchNorm2d(-1), "num_features must be at least 1"),
        (lambda nn: nn.ResNet(20), "depth must be 18, 34, 50, 101 or 152, not 20"),
        (lambda nn: nn.Linear(4, 3)(plait.zeros((2, 5))), r"\[2, 5\]"),
        (lambda nn: nn.Conv2d(3, 4, 3)(plait.zeros((1, 8, 8, 3))), r"\[1, 8, 8, 3\]"),
        (lambda nn: nn.BatchNorm2d(3)(plait.zeros((2, 5, 4, 4))), r"\[2, 5, 4, 4\]"),
    ],
)
def test_a_wrong_layer_or_input(make, cause):
    with pytest.raises(plait.Error, match=cause):
        make(plait.nn)


@pytest.mark.parametrize("depth", [18, 34, 50, 101, 152])
def test_resnet_has_the_state_of_torchvision(depth):
    import torchvision

    def shapes(module):
        return {name: tuple(value.shape) for name, value in module.state_dict().items()}

    with torch.device("meta"):
        theirs = torchvision.models.get_model(f"resnet{depth}")
    assert shapes(plait.nn.ResNet(depth)) == shapes(theirs)


@pytest.mark.parametrize("depth", [18, 50])
def test_resnet_runs_the_safetensors_of_timm(tmp_path, device, depth):
    import timm

    torch.manual_seed(0)
    theirs = scrambled(timm.create_model(f"resnet{depth}", num_classes=7, in_chans=2)).eval()
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "weights")
    ours = plait.nn.ResNet(depth, num_classes=7, in_channels=2).eval()
    ours.load_state_dict(plait.load_safetensors(tmp_path / "weights"))

    x = torch.randn(2, 2, 45, 64)
    images = plait.tensor(x.numpy())
    assert_close(ours.forward_features(images), theirs.forward_features(x))
    assert_close(plait.trace(ours, (images,))(images), theirs(x))


def test_a_traced_resnet_fuses_its_norms_sums_and_activations():
    with plait.device_scope("cpu"):
        images = plait.zeros((1, 3, 64, 64))
        launches = plait.trace(plait.nn.ResNet(18), (images,)).explain(images).launches
    # 20 convolutions, two pools and the classifier.
    assert len([launch for launch in launches if launch.name != "pad"]) == 23


def test_the_weights_of_another_depth_are_refused():
    with pytest.raises(plait.Error, match=r"layer1\.2\."):
        plait.nn.ResNet(18).load_state_dict(plait.nn.ResNet(34).state_dict())


@pytest.mark.zoo
@pytest.mark.parametrize("language", ["python", "c++"])
def test_the_examples_classify_the_cat_as_timm_does(device, language):
    import timm
    from huggingface_hub import hf_hub_download
    from PIL import Image

    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    scores, classes = model(transform(Image.open(EXAMPLES / "cat.png"))[None])[0].softmax(0).topk(5)
    names = map(timm.data.ImageNetInfo().index_to_description, classes.tolist())

    command = [sys.executable, EXAMPLES / "classify.py"]
    if language == "c++":
        command = [
            Path(plait.__file__).parent / "bin" / "classify",
            hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"),
            hf_hub_download("microsoft/resnet-50", "config.json"),
            EXAMPLES / "cat.png",
        ]
    output = subprocess.check_output(command, text=True, env=os.environ | {"PLAIT_DEVICE": device})
    *top, summary = output.splitlines()
    for line, score, name in zip(top, scores.tolist(), names, strict=True):
        percent, label = line.split("%  ")
        assert (float(percent), label) == (pytest.approx(100 * score, abs=0.06), name)
    assert summary.startswith(f"ResNet-50 on {device} ")
