"""Real architectures for the tests and the benchmarks, as PyTorch modules and as ONNX files.

Files are exported once, into `zoo/` in plait's cache folder. A freshly initialised network hides
mistakes: its biases are zero, its norms do nothing and its output barely depends on its input.
So the seeded models get random biases, norms with random gains, and statistics from a batch.

    python benchmarks/zoo.py [NAME...]    exports models and prints their paths

PyTorch is imported only to build a module, so a process that just runs a file stays small.
"""

from __future__ import annotations

import inspect
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import nn

Inputs = dict[str, NDArray[Any]]

# Part of each file's path. Raise it when a recipe changes, so that old exports are not reused.
REVISION = 1

VISION = {
    "resnet18": "ResNet-18",
    "densenet121": "DenseNet-121",
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v3_small": "MobileNetV3-small",
    "efficientnet_b0": "EfficientNet-B0",
    "efficientnet_v2_s": "EfficientNetV2-S",
    "shufflenet_v2_x1_5": "ShuffleNet-v2 1.5x",
    "convnext_tiny": "ConvNeXt-T",
    "vit_b_16": "ViT-B/16",
}

MINILM_CONFIG = {
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}


def images(batch: int = 1, size: int = 224, seed: int = 0) -> Inputs:
    """Noise with the statistics of normalised photos."""
    rng = np.random.default_rng(seed)
    return {"input": rng.standard_normal((batch, 3, size, size), dtype=np.float32)}


def tokens(batch: int = 1, size: int = 128, seed: int = 0, vocabulary: int = 30522) -> Inputs:
    """Sequences of `size` tokens. The first is full, and the others end in padding."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, size + 1, (batch, 1))
    lengths[0] = size
    mask = (np.arange(size) < lengths).astype(np.int64)
    return {
        "input_ids": rng.integers(1, vocabulary, (batch, size)) * mask,
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 2, (batch, size)) * mask,
    }


def seeded(make: Callable[[], nn.Module], calibration: Inputs | None = None) -> nn.Module:
    """The same module on every call, in evaluation mode. Every parameter affects its output."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    module = make()
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.1)
            elif parameter.ndim == 1:
                parameter.uniform_(0.5, 1.5)
        if calibration is not None:
            norms = {x: x.momentum for x in module.modules() if isinstance(x, nn.BatchNorm2d)}
            for layer in norms:
                layer.momentum = 1.0  # The statistics become those of this batch.
            module.train()(*map(torch.from_numpy, calibration.values()))
            for layer, momentum in norms.items():
                layer.momentum = momentum
    return module.eval()


def by_position(model: nn.Module, names: tuple[str, ...]) -> nn.Module:
    """Wraps a Hugging Face model to take `names` by position, and return its first result."""
    from torch import nn

    class ByPosition(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(names, inputs, strict=True)))[0]

    return ByPosition().eval()


def resnet50() -> nn.Module:
    import timm

    return timm.create_model("resnet50.a1_in1k", pretrained=True).eval()


def seeded_resnet50() -> nn.Module:
    import timm

    return seeded(partial(timm.create_model, "resnet50"), images(batch=4, seed=1))


def vision(name: str) -> nn.Module:
    import torchvision

    module = seeded(partial(torchvision.models.get_model, name), images(batch=8, seed=1))
    if name.startswith("vit"):
        head: Any = module.get_submodule("heads.head")
        head.reset_parameters()  # It starts as zeros.
    return module


def bert(attention: str = "sdpa", **config: Any) -> nn.Module:
    """BERT-base, unless `config` says otherwise."""
    from transformers import BertConfig, BertModel

    config["attn_implementation"] = attention
    settings = BertConfig(**config)
    # Scores then have about unit variance. With smaller ones attention is a plain average.
    settings.initializer_range = settings.hidden_size**-0.5
    model = seeded(lambda: BertModel(settings, add_pooling_layer=False))
    return by_position(model, tuple(tokens()))


def pretrained_encoder(repository: str) -> nn.Module:
    from transformers import AutoModel

    return by_position(AutoModel.from_pretrained(repository), tuple(tokens()))


minilm = partial(pretrained_encoder, "sentence-transformers/all-MiniLM-L6-v2")
pretrained_bert = partial(pretrained_encoder, "google-bert/bert-base-uncased")


def run_torch(module: nn.Module, inputs: Inputs) -> NDArray[Any]:
    import torch

    with torch.inference_mode():
        result: NDArray[Any] = module(*map(torch.from_numpy, inputs.values())).numpy()
    return result


def export(
    module: nn.Module,
    example: Inputs,
    path: Path,
    *,
    dynamo: bool = False,
    opset: int = 17,
    open_axes: tuple[int, ...] = (),
) -> Path:
    """Writes `module` as ONNX. The batch size, sequence lengths and `open_axes` stay dynamic.

    The example's dynamic sizes should be above 1, or the exporter may treat them as constants.
    """
    import torch

    axes = {
        name: ({0: "batch", 1: "length"} if value.ndim == 2 else {0: "batch"})
        | {axis: f"size_{axis}" for axis in open_axes}
        for name, value in example.items()
    }
    arguments = tuple(map(torch.from_numpy, example.values()))
    dynamic: Mapping[str, Any] = {"dynamic_axes": axes}
    if dynamo:
        shapes = tuple(dict.fromkeys(sizes, torch.export.Dim.DYNAMIC) for sizes in axes.values())
        takes_varargs = inspect.getfullargspec(module.forward).varargs is not None
        dynamic = {"dynamic_shapes": (shapes,) if takes_varargs else shapes}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Tracing warns of every Python branch on a size.
        torch.onnx.export(
            module,
            arguments,
            path,
            input_names=list(example),
            output_names=["output"],
            opset_version=opset,
            dynamo=dynamo,
            verbose=False,
            **dynamic,
        )
    return path


def export_fixed(module: nn.Module, inputs: Inputs, path: Path) -> None:
    """Writes `module` as one ONNX file for the sizes of `inputs`, with PyTorch's defaults."""
    import torch

    arguments = tuple(map(torch.from_numpy, inputs.values()))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module, arguments, path, input_names=list(inputs), external_data=False, verbose=False
        )


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("PLAIT_CACHE_DIR") or caches / "plait")
    return root / "zoo" / f"{REVISION}-torch-{version('torch')}"


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """A file or a folder of the cache. If `make` is interrupted, it leaves nothing there."""
    path = cache_folder() / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch, path.name))
            Path(scratch, path.name).replace(path)
    return path


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    module: Callable[[], nn.Module]
    # Takes the batch size, and the size of an image or the length of a sequence.
    inputs: Callable[..., Inputs]
    # The repository that publishes the ONNX file, if it is not exported here.
    published: str | None = None
    # The batch size of a file whose sizes are all fixed.
    batch: int | None = None

    def onnx(self) -> Path:
        """The ONNX file, exported or downloaded on first use."""
        if self.published:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(self.published, "onnx/model.onnx"))
        if self.batch:
            return cached(
                f"{self.name}-{self.batch}.onnx",
                lambda path: export_fixed(self.module(), self.inputs(self.batch), path),
            )
        return cached(f"{self.name}.onnx", lambda path: export(self.module(), self.inputs(2), path))


MODELS = {
    entry.name: entry
    for entry in [
        Entry("resnet50", "ResNet-50", resnet50, images),
        Entry("resnet50_seeded", "ResNet-50", seeded_resnet50, images),
        *(Entry(name, title, partial(vision, name), images) for name, title in VISION.items()),
        Entry("bert_base", "BERT-base", bert, tokens),
        Entry("bert_pretrained", "BERT-base", pretrained_bert, tokens),
        Entry("minilm", "MiniLM-L6", minilm, tokens, published="Xenova/all-MiniLM-L6-v2"),
        Entry("minilm_seeded", "MiniLM-L6", partial(bert, "sdpa", **MINILM_CONFIG), tokens),
    ]
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print(MODELS[name].onnx(), flush=True)
