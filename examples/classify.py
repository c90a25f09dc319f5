"""Classifies a photo with a pretrained ResNet-50, which is downloaded on first use (100 MB).

It also saves the model and its class names as resnet50.onnx and imagenet.txt, for the README.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

import plait

EXAMPLES = Path(__file__).parent
# The crop and the resize filter that these weights were evaluated with.
PREPROCESSING: dict[str, Any] = {"size": 224, "crop_fraction": 0.95, "resampling": "bicubic"}


def classify(path: Path, save_to: Path) -> None:
    photo = plait.preprocess(plait.load_image(path), **PREPROCESSING)

    resnet = plait.nn.ResNet(50)
    weights = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    resnet.load_state_dict(plait.load_safetensors(weights))
    # timm publishes no class names with its weights; this model has the same ImageNet classes.
    labels = plait.load_labels(hf_hub_download("microsoft/resnet-50", "config.json"))

    model = plait.trace(resnet, (photo,), dynamic={"input": [0]})
    model.warmup({"input": photo.shape})
    start = time.perf_counter()
    logits = model(photo).to("cpu")
    milliseconds = 1000 * (time.perf_counter() - start)

    scores, classes = plait.topk(plait.softmax(logits[0]), 5)
    for score, index in zip(scores.numpy(), classes.numpy(), strict=True):
        print(f"{score:6.1%}  {labels[index]}")
    print(f"ResNet-50 on {model.device} ({model.device.description}): {milliseconds:.1f} ms")

    model.preprocessing = PREPROCESSING  # `plait run` applies this to its images.
    model.save(save_to / "resnet50.onnx")
    (save_to / "imagenet.txt").write_text("\n".join(labels) + "\n", encoding="utf-8")
    print(f"Saved resnet50.onnx and imagenet.txt in {save_to}", file=sys.stderr)


def main() -> None:
    cat = EXAMPLES / "cat.png"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, default=cat, help="a PNG or JPEG file")
    parser.add_argument("--device", help="one from `plait devices`; the default is the best")
    parser.add_argument(
        "--save-to",
        type=Path,
        default=EXAMPLES.parent,
        help="a folder; the default is the repository's root",
    )
    arguments = parser.parse_args()
    try:
        if arguments.device:
            plait.set_device(arguments.device)
        classify(arguments.photo, arguments.save_to)
    except (plait.Error, OSError) as error:  # A failed download is an OSError.
        sys.exit(f"classify: {error}")


if __name__ == "__main__":
    main()
