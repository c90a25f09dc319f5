"""PyTorch models of many families, each as a .pt2 file, as an ONNX file and with its answers.

The files are made on first use, in `torch/` of the zoo's cache folder. All their sizes are fixed.

    python benchmarks/torch_zoo.py [NAME...]    makes the files and prints their paths
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import plait
import zoo
from zoo import Inputs

if TYPE_CHECKING:
    from torch import nn

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def images(batch: int = 1, seed: int = 0, size: int = 224, name: str = "x") -> Inputs:
    """Noise over coarse patches of colour. Noise alone looks the same to a deep network."""
    rng = np.random.default_rng(seed)
    patch = -(-size // 4)
    colours = rng.standard_normal((batch, 3, 4, 4)).repeat(patch, 2).repeat(patch, 3)
    noise = rng.standard_normal((batch, 3, size, size))
    return {name: (colours[..., :size, :size] + noise / 2).astype(np.float32)}


def padded_tokens(batch: int = 1, seed: int = 0) -> Inputs:
    return {name: value[1:] for name, value in zoo.tokens(batch + 1, 64, seed).items()}


def plain_tokens(batch: int = 1, seed: int = 0, length: int = 64) -> Inputs:
    tokens = zoo.tokens(batch, length, seed)
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}


def image_pairs(batch: int = 1, seed: int = 0) -> Inputs:
    left, right = np.split(images(2 * batch, seed, size=32)["x"], 2)
    return {"left": left, "right": right}


def sequences(batch: int = 1, seed: int = 0) -> Inputs:
    return {"x": np.random.default_rng(seed).standard_normal((batch, 20, 32), dtype=np.float32)}


def from_timm(name: str) -> nn.Module:
    import timm

    return timm.create_model(name, pretrained=True).eval()


def from_torchvision(name: str, size: int = 224, **settings: Any) -> nn.Module:
    import torchvision

    make = partial(torchvision.models.get_model, name, **settings)
    return zoo.seeded(make, images(batch=4, seed=1, size=size))


def from_transformers(kind: str, name: str, **settings: Any) -> nn.Module:
    import transformers

    module: nn.Module = getattr(transformers, kind).from_pretrained(name, **settings).eval()
    return module


def distilbert() -> nn.Module:
    return from_transformers("AutoModelForSequenceClassification", DISTILBERT)


def open_distilbert() -> plait.Model:
    example = plain_tokens(2)
    dynamic = dict.fromkeys(example, (0, 1))
    return plait.from_torch(distilbert(), kwargs=example, dynamic=dynamic, device="cpu")


def lstm() -> nn.Module:
    from torch import nn

    class Tagger(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm = nn.LSTM(32, 64, num_layers=2, batch_first=True, bidirectional=True)
            self.head = nn.Linear(128, 10)

        def forward(self, x: Any) -> Any:
            return self.head(self.lstm(x)[0])

    # Biases as large as the gains of a norm would hold the gates open, whatever the input.
    module = zoo.seeded(Tagger)
    for name, parameter in module.named_parameters():
        if name.startswith("lstm.bias"):
            nn.init.normal_(parameter, 0, 0.1)
    return module


def two_input() -> nn.Module:
    import torch
    from torch import nn

    class TwoInput(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.shared = nn.Conv2d(3, 8, 3, padding=1)
            self.mix = nn.Conv2d(16, 16, 3, padding=1)
            self.norm = nn.BatchNorm2d(16)
            self.head = nn.Linear(8, 10)

        def forward(self, left: Any, right: Any) -> Any:
            both = torch.cat([self.shared(left).relu(), self.shared(right).relu()], 1)
            first, second = self.norm(self.mix(both)).relu().split(8, 1)
            return self.head((first * second).mean((2, 3)))

    return zoo.seeded(TwoInput, image_pairs(batch=4, seed=1))


def tensors_of(result: Any) -> tuple[Any, ...]:
    """A module's outputs, whether it returns one tensor or a ModelOutput."""
    return tuple(result.values()) if isinstance(result, dict) else (result,)


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    module: Callable[[], nn.Module]
    # Takes the batch size and a seed. The names are those of the module's arguments.
    inputs: Callable[..., Inputs] = images

    def pt2(self) -> Path:
        return self._cached(".pt2", self._write_pt2)

    def onnx(self) -> Path:
        return self._cached(".onnx", self._write_onnx)

    def expected(self) -> list[NDArray[Any]]:
        """PyTorch's outputs for inputs()."""
        with np.load(self._cached(".npz", lambda path: np.savez(path, *self.answers()))) as file:
            return list(file.values())

    def answers(self, seed: int = 0) -> list[NDArray[Any]]:
        import torch

        with torch.no_grad():
            return [y.numpy() for y in tensors_of(self.module()(**self._examples(seed)))]

    def _examples(self, seed: int = 0) -> dict[str, Any]:
        import torch

        return {name: torch.from_numpy(x) for name, x in self.inputs(seed=seed).items()}

    def _cached(self, suffix: str, write: Callable[[Path], None]) -> Path:
        return zoo.cached(f"torch/{self.name}{suffix}", write)

    def _write_pt2(self, path: Path) -> None:
        import torch

        torch.export.save(torch.export.export(self.module(), (), self._examples()), path)

    def _write_onnx(self, path: Path) -> None:
        import torch

        examples = self._examples()

        class ByPosition(torch.nn.Module):
            def __init__(self, model: nn.Module) -> None:
                super().__init__()
                self.model = model

            def forward(self, *inputs: Any) -> Any:
                return tensors_of(self.model(**dict(zip(examples, inputs, strict=True))))

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Tracing warns of every Python branch on a size.
            torch.onnx.export(
                ByPosition(self.module()).eval(),
                tuple(examples.values()),
                path,
                input_names=list(examples),
                opset_version=17,
                dynamo=False,
            )


MODELS = {
    entry.name: entry
    for entry in [
        Entry("resnet18", "ResNet-18", partial(from_timm, "resnet18.a1_in1k")),
        Entry("resnet50", "ResNet-50", partial(from_timm, "resnet50.a1_in1k")),
        Entry("densenet121", "DenseNet-121", partial(from_torchvision, "densenet121")),
        Entry(
            "inception_v3",
            "Inception-v3",
            partial(from_torchvision, "inception_v3", 299, aux_logits=False, init_weights=False),
            partial(images, size=299),
        ),
        Entry("squeezenet1_1", "SqueezeNet-1.1", partial(from_torchvision, "squeezenet1_1")),
        Entry("shufflenet_v2", "ShuffleNet-v2", partial(from_torchvision, "shufflenet_v2_x1_0")),
        Entry("mobilenet_v3", "MobileNetV3", partial(from_torchvision, "mobilenet_v3_large")),
        Entry(
            "efficientnet_v2_s", "EfficientNetV2-S", partial(from_torchvision, "efficientnet_v2_s")
        ),
        Entry("regnet", "RegNetY-400MF", partial(from_torchvision, "regnet_y_400mf")),
        # With its usual layer scale of 1e-6, no block would affect the result.
        Entry(
            "convnext", "ConvNeXt-T", partial(from_torchvision, "convnext_tiny", layer_scale=0.5)
        ),
        Entry("maxvit", "MaxViT-T", partial(from_torchvision, "maxvit_t")),
        Entry("swin", "Swin-T", partial(from_torchvision, "swin_t")),
        Entry(
            "vit_b_16",
            "ViT-B/16",
            partial(from_transformers, "ViTForImageClassification", "google/vit-base-patch16-224"),
            partial(images, name="pixel_values"),
        ),
        Entry(
            "bert",
            "BERT-base",
            partial(
                from_transformers, "BertModel", "google-bert/bert-base-uncased", use_cache=False
            ),
            padded_tokens,
        ),
        Entry(
            "gpt2",
            "GPT-2",
            partial(from_transformers, "GPT2LMHeadModel", "openai-community/gpt2", use_cache=False),
            plain_tokens,
        ),
        Entry("lstm", "LSTM", lstm, sequences),
        Entry("two_input", "Two-input CNN", two_input, image_pairs),
    ]
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        entry = MODELS[name]
        entry = Entry(name, entry.title, cache(entry.module), entry.inputs)
        entry.expected()
        print(entry.pt2(), entry.onnx(), flush=True)
