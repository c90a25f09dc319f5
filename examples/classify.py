"""Classifies a photo with a pretrained ResNet-50, which is downloaded on first use (100 MB)."""

import argparse
import sys
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

import plait


def classify(path: Path) -> None:
    # The crop and the filter with which these weights were evaluated.
    photo = plait.preprocess(plait.load_image(path), 224, crop_fraction=0.95, resampling="bicubic")

    resnet = plait.nn.ResNet(50)
    weights = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    resnet.load_state_dict(plait.load_safetensors(weights))
    # timm publishes no class names with its weights; this model has the same ImageNet classes.
    labels = plait.load_labels(hf_hub_download("microsoft/resnet-50", "config.json"))

    model = plait.trace(resnet, (photo,))
    model.warmup()
    start = time.perf_counter()
    logits = model(photo).to("cpu")
    milliseconds = 1000 * (time.perf_counter() - start)

    scores, classes = plait.topk(plait.softmax(logits[0]), 5)
    for score, index in zip(scores.numpy(), classes.numpy(), strict=True):
        print(f"{score:6.1%}  {labels[index]}")
    print(f"ResNet-50 on {model.device} ({model.device.description}): {milliseconds:.1f} ms")


def main() -> None:
    cat = Path(__file__).with_name("cat.png")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, default=cat, help="a PNG or JPEG file")
    parser.add_argument("--device", help="cpu, cuda or gpu; the default is the best")
    arguments = parser.parse_args()
    try:
        if arguments.device:
            plait.set_device(arguments.device)
        classify(arguments.photo)
    except (plait.Error, OSError) as error:  # A failed download is an OSError.
        sys.exit(f"classify: {error}")


if __name__ == "__main__":
    main()
