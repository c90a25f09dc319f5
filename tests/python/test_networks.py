"""ResNet and EfficientNet, against torchvision and timm."""

import pytest
import safetensors.torch
import torch

import plait
import zoo
from exports import check_saved
from plait import nn
from twins import assert_close, scrambled


def shapes(module):
    return {name: tuple(value.shape) for name, value in module.state_dict().items()}


@pytest.mark.parametrize("depth", [18, 34, 50, 101, 152])
def test_resnet_has_the_state_of_torchvision(depth):
    import torchvision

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


@pytest.mark.parametrize("variant", range(8))
def test_efficientnet_has_the_state_of_torchvision(variant):
    import torchvision

    with torch.device("meta"):
        theirs = torchvision.models.get_model(f"efficientnet_b{variant}")
    assert shapes(nn.EfficientNet(variant)) == shapes(theirs)


@pytest.mark.parametrize("source", ["torchvision", "timm"])
def test_efficientnet_runs_the_weights_of(source, tmp_path, device):
    import timm
    import torchvision

    make = {"torchvision": torchvision.models.get_model, "timm": timm.create_model}[source]
    theirs = zoo.seeded(lambda: make("efficientnet_b0"), zoo.images(4, 64))
    torch.save(theirs.state_dict(), tmp_path / "weights.pth")
    ours = nn.EfficientNet().eval()
    ours.load_state_dict(ours.from_timm(plait.load_pth(tmp_path / "weights.pth")))

    x = torch.randn(2, 3, 64, 75)
    assert_close(ours(x), theirs(x))
    model = plait.trace(ours, plait.tensor(x), dynamic={"input": [0]})
    assert_close(model(x), theirs(x))
    check_saved(model, tmp_path, {"input": x[:1].numpy()}, tolerance=1e-4)


def test_a_network_takes_a_new_head_written_in_python(device):
    class Head(nn.Module):
        def __init__(self, features):
            super().__init__()
            self.scores = nn.Linear(features, 2)

        def forward(self, x):
            return self.scores(x) + 100

    resnet, efficientnet = (
        nn.ResNet(18).requires_grad_(False),
        nn.EfficientNet().requires_grad_(False),
    )
    resnet.fc = Head(resnet.fc.in_features)
    efficientnet.classifier[1] = Head(efficientnet.classifier[1].in_features)
    for net, head in (resnet, "fc"), (efficientnet, "classifier.1"):
        y = net(plait.randn((2, 3, 32, 32)))
        assert y.shape == (2, 2) and (y > 50).all()
        y.sum().backward()
        trained = [name for name, x in net.named_parameters() if x.grad is not None]
        assert trained == [f"{head}.scores.weight", f"{head}.scores.bias"]
