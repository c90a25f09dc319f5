"""Classifies a photo, from a file or a URL, with EfficientNet-B0."""

import argparse
import sys
from pathlib import Path
from urllib.request import urlopen

from huggingface_hub import hf_hub_download

import plait


def read_photo(source: str) -> plait.Tensor:
    if not source.startswith(("http://", "https://")):
        return plait.load_image(source)
    with urlopen(source, timeout=30) as response:
        return plait.decode_image(response.read())


def classify(source: str, weights: str, labels: str) -> None:
    load = plait.load_safetensors if weights.endswith(".safetensors") else plait.load_pth
    net = plait.nn.EfficientNet(0)
    net.load_state_dict(net.from_timm(load(weights)))  # It leaves torchvision's keys as they are.
    names = plait.load_labels(labels)
    photo = plait.preprocess(read_photo(source), 224, resampling="bicubic")

    scores, classes = plait.topk(plait.softmax(plait.trace(net, photo)(photo)[0]), 5)
    for score, index in zip(scores.numpy(), classes.numpy(), strict=True):
        print(f"{score:6.1%}  {names[index]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", default=str(Path(__file__).with_name("cat.png")))
    parser.add_argument("--weights", help="torchvision's or timm's; the default is timm's")
    parser.add_argument("--labels", help="class names; the default is ImageNet's")
    arguments = parser.parse_args()
    try:
        classify(
            arguments.photo,
            arguments.weights
            or hf_hub_download("timm/efficientnet_b0.ra_in1k", "model.safetensors"),
            arguments.labels or hf_hub_download("microsoft/resnet-50", "config.json"),
        )
    except (plait.Error, OSError) as error:  # A failed download is an OSError.
        sys.exit(f"efficientnet: {error}")
