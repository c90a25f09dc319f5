"""Seeded models of many kinds, for cpu.py and gpu.py. The sizes of each are fixed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import zoo

if TYPE_CHECKING:
    from torch import nn

Maker = Callable[[], "nn.Module"]
VOCABULARY = 10000


def own(name: str, *arguments: int) -> nn.Module:
    import architectures

    module: nn.Module = getattr(architectures, name)(*arguments)
    return module


def from_torchvision(
    name: str, forward: Callable[..., Any] | None = None, **settings: Any
) -> nn.Module:
    import torchvision

    from architectures import Wired

    model: nn.Module = torchvision.models.get_model(name, **settings)
    return Wired(lambda m, x: forward(m.model, x), model=model) if forward else model


def detector(name: str) -> nn.Module:
    """It ends with the scores and the boxes of all anchors."""
    import torch

    def forward(model: Any, x: Any) -> Any:
        return torch.cat(list(model.head(list(model.backbone(x).values())).values()), -1)

    return from_torchvision(name, forward, weights_backbone=None)


def segmenter(name: str) -> nn.Module:
    return from_torchvision(name, lambda model, x: model(x)["out"], weights_backbone=None)


def from_transformers(kind: str, config: str, part: str = "", **settings: Any) -> nn.Module:
    import transformers

    from architectures import Wired

    def forward(m: Any, x: Any) -> Any:
        result = m.model(x)
        return result[0] if isinstance(result, dict) else result

    model = getattr(transformers, kind)(getattr(transformers, config + "Config")(**settings))
    return Wired(forward, model=model.get_submodule(part))


@dataclass(frozen=True)
class Recipe:
    name: str
    title: str
    make: Maker
    # The shape of a sample of each input. A number is that many integers.
    shapes: tuple[tuple[int, ...] | int, ...]
    # The usual batch sizes on a CPU and on a GPU.
    batch: int = 1
    gpu_batch: int = 8

    def inputs(self, batch: int, seed: int = 0) -> zoo.Inputs:
        rng = np.random.default_rng(seed)
        return {
            f"input_{i}": rng.integers(1, VOCABULARY, (batch, shape))
            if isinstance(shape, int)
            else rng.standard_normal((batch, *shape), dtype=np.float32)
            for i, shape in enumerate(self.shapes)
        }

    def module(self) -> nn.Module:
        return zoo.seeded(self.make, self.inputs(2, seed=1))

    def entry(self, batch: int) -> zoo.Entry:
        return zoo.Entry(self.name, self.title, self.module, self.inputs, batch=batch)


def image(size: int, channels: int = 3) -> tuple[tuple[int, ...]]:
    return ((channels, size, size),)


def hub(kind: str, config: str, part: str = "", **settings: Any) -> Maker:
    return partial(from_transformers, kind, config, part, **settings)


SMALL_LLAMA: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 512,
    "intermediate_size": 1408,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "use_cache": False,
}
SMALL_CONFORMER: dict[str, Any] = {
    "hidden_size": 256,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "intermediate_size": 1024,
    "output_hidden_size": 256,
}

RECIPES = [
    Recipe("ssdlite", "SSDlite", partial(detector, "ssdlite320_mobilenet_v3_large"), image(320)),
    Recipe("fcos", "FCOS", partial(detector, "fcos_resnet50_fpn"), image(256)),
    Recipe("yolo", "YOLOv8n", partial(own, "yolo"), image(640)),
    Recipe("deeplab", "DeepLabV3", partial(segmenter, "deeplabv3_mobilenet_v3_large"), image(512)),
    Recipe("lraspp", "LR-ASPP", partial(segmenter, "lraspp_mobilenet_v3_large"), image(512)),
    Recipe(
        "segformer",
        "SegFormer-B0",
        hub("SegformerForSemanticSegmentation", "Segformer"),
        image(512),
    ),
    Recipe("unet", "U-Net", partial(own, "unet", 2, 32, 4), image(256)),
    Recipe("unet3d", "3-D U-Net", partial(own, "unet", 3, 16, 3), ((1, 64, 64, 64),), 1, 2),
    Recipe("dcgan", "DCGAN generator", partial(own, "dcgan"), image(1, 100), 16, 128),
    Recipe("edsr", "EDSR", partial(own, "super_resolution"), image(96)),
    Recipe("style", "Style transfer", partial(own, "style_transfer"), image(256)),
    Recipe("image_decoder", "Image decoder", partial(own, "image_decoder"), image(24, 4)),
    Recipe(
        "diffusion_block",
        "Diffusion U-Net block",
        partial(own, "diffusion_block"),
        ((320, 48, 48), (1280,), (77, 768)),
    ),
    Recipe("dit", "DiT-S/2", partial(own, "diffusion_transformer"), ((4, 32, 32), (384,))),
    Recipe(
        "whisper", "Whisper-tiny encoder", hub("WhisperModel", "Whisper", "encoder"), ((80, 3000),)
    ),
    Recipe(
        "wav2vec2",
        "wav2vec 2.0",
        hub("Wav2Vec2ForCTC", "Wav2Vec2", num_hidden_layers=4),
        ((48000,),),
    ),
    Recipe(
        "conformer",
        "Conformer",
        hub("Wav2Vec2BertModel", "Wav2Vec2Bert", **SMALL_CONFORMER),
        ((250, 160),),
    ),
    Recipe(
        "hifigan",
        "HiFi-GAN",
        hub(
            "SpeechT5HifiGan",
            "SpeechT5HifiGan",
            upsample_initial_channel=256,
            initializer_range=0.03,
        ),
        ((100, 80),),
    ),
    Recipe("lstm", "LSTM language model", partial(own, "language_lstm"), (64,), 4, 32),
    Recipe("gru", "GRU recogniser", partial(own, "speech_gru"), ((1, 80, 400),)),
    Recipe("dlrm", "DLRM", partial(own, "dlrm"), ((13,), 26), 256, 4096),
    Recipe("llama", "Llama, 2,048 tokens", hub("LlamaModel", "Llama", **SMALL_LLAMA), (2048,)),
    Recipe("t5", "T5-small encoder", hub("T5EncoderModel", "T5"), (512,)),
    Recipe("swin", "Swin-T", partial(from_torchvision, "swin_t"), image(224)),
    Recipe("video", "R(2+1)D-18", partial(from_torchvision, "r2plus1d_18"), ((3, 8, 112, 112),)),
]
MODELS = {recipe.name: recipe.entry(recipe.batch) for recipe in RECIPES}
