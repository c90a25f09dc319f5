"""Architectures of the wide zoo that torchvision and transformers do not have."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Wired(nn.Module):
    """The module whose forward is `forward(self, *inputs)`, with `parts` as its children."""

    def __init__(self, forward: Callable[..., Tensor], **parts: nn.Module) -> None:
        super().__init__()
        self.wiring = forward
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.wiring(self, *inputs)


def residual(*layers: nn.Module) -> nn.Module:
    return Wired(lambda m, x: x + m.body(x), body=nn.Sequential(*layers))


def mlp(*widths: int) -> nn.Module:
    return nn.Sequential(*(x for pair in pairwise(widths) for x in (nn.Linear(*pair), nn.ReLU())))


def yolo() -> nn.Module:
    """The layers of YOLOv8n, up to the boxes' distances and the scores."""

    def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.SiLU())

    def split_block(inputs: int, width: int, depth: int = 1) -> nn.Module:
        def forward(m: Any, x: Tensor) -> Any:
            parts = list(m.first(x).chunk(2, 1))
            for block in m.blocks:
                parts.append(block(parts[-1]))
            return m.last(torch.cat(parts, 1))

        half = width // 2
        blocks = [residual(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)]
        first, last = conv(inputs, width), conv((2 + depth) * half, width)
        return Wired(forward, first=first, blocks=nn.ModuleList(blocks), last=last)

    def stage(width: int, depth: int) -> nn.Module:
        return nn.Sequential(conv(width // 2, width, 3, 2), split_block(width, width, depth))

    def pooled(m: Any, x: Tensor) -> Any:
        parts = [m.first(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return m.last(torch.cat(parts, 1))

    def forward(m: Any, x: Tensor) -> Any:
        fine = m.stem(x)
        middle = m.middle(fine)
        coarse = m.coarse(middle)
        middle = m.ups[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = m.ups[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = m.downs[0](torch.cat([m.strides[0](fine), middle], 1))
        coarse = m.downs[1](torch.cat([m.strides[1](middle), coarse], 1))
        maps = [head(y).flatten(2) for head, y in zip(m.heads, (fine, middle, coarse), strict=True)]
        bins, scores = torch.split(torch.cat(maps, 2), [64, 80], 1)
        return torch.cat(
            [
                m.expectation(torch.unflatten(bins, 1, (4, 16)).softmax(2).transpose(2, 3))[..., 0],
                scores.sigmoid(),
            ],
            1,
        )

    heads = [(conv(n, 80, 3), conv(80, 80, 3), nn.Conv2d(80, 144, 1)) for n in (64, 128, 256)]
    return Wired(
        forward,
        stem=nn.Sequential(conv(3, 16, 3, 2), stage(32, 1), stage(64, 2)),
        middle=stage(128, 2),
        coarse=nn.Sequential(
            stage(256, 1), Wired(pooled, first=conv(256, 128), last=conv(512, 256))
        ),
        ups=nn.ModuleList([split_block(384, 128), split_block(192, 64)]),
        strides=nn.ModuleList([conv(64, 64, 3, 2), conv(128, 128, 3, 2)]),
        downs=nn.ModuleList([split_block(192, 128), split_block(384, 256)]),
        heads=nn.ModuleList(nn.Sequential(*layers) for layers in heads),
        expectation=nn.Linear(16, 1),
    )


def unet(axes: int, width: int, depth: int) -> nn.Module:
    """With three axes it has instance norm and leaky ReLU, as nnU-Net does."""
    conv, transposed, pool = (
        getattr(nn, f"{name}{axes}d") for name in ("Conv", "ConvTranspose", "MaxPool")
    )

    def layer(inputs: int, outputs: int) -> list[nn.Module]:
        if axes == 2:
            return [conv(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
        return [
            conv(inputs, outputs, 3, padding=1),
            nn.InstanceNorm3d(outputs, affine=True),
            nn.LeakyReLU(),
        ]

    def level(inputs: int, n: int, below: int) -> nn.Module:
        down = nn.Sequential(*layer(inputs, n), *layer(n, n))
        if below == 0:
            return down
        inner = nn.Sequential(pool(2), level(n, 2 * n, below - 1), transposed(2 * n, n, 2, 2))
        up = nn.Sequential(*layer(2 * n, n), *layer(n, n))
        return nn.Sequential(
            down, Wired(lambda m, x: torch.cat([x, m.inner(x)], 1), inner=inner), up
        )

    return nn.Sequential(level(3 if axes == 2 else 1, width, depth), conv(width, 4, 1))


def dcgan() -> nn.Module:
    layers: list[nn.Module] = [nn.ConvTranspose2d(100, 512, 4)]
    for inputs, outputs in pairwise([512, 256, 128, 64, 3]):
        layers += [nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Tanh())


def super_resolution() -> nn.Module:
    """EDSR's baseline, with half of its blocks."""

    def conv(inputs: int = 64, outputs: int = 64) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    body = residual(*(residual(conv(), nn.ReLU(), conv()) for _ in range(8)), conv())
    doublings = [layer for _ in range(2) for layer in (conv(64, 256), nn.PixelShuffle(2))]
    return nn.Sequential(conv(3), body, *doublings, conv(64, 3))


def style_transfer() -> nn.Module:
    def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")
        return [layer, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU()]

    return nn.Sequential(
        *(*conv(3, 32, 9), *conv(32, 64, 3, 2), *conv(64, 128, 3, 2)),
        *(residual(*conv(128, 128), *conv(128, 128)[:2]) for _ in range(5)),
        *(nn.Upsample(scale_factor=2), *conv(128, 64), nn.Upsample(scale_factor=2), *conv(64, 32)),
        conv(32, 3, 9)[0],
    )


def normed_conv(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)]


def attention(width: int, heads: int, context: int | None = None) -> nn.Module:
    def forward(m: Any, x: Tensor, source: Tensor) -> Any:
        parts = m.query(x), m.key(source), m.value(source)
        split = [part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts]
        return m.output(functional.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2))

    key, value = (nn.Linear(context or width, width) for _ in range(2))
    return Wired(
        forward, query=nn.Linear(width, width), key=key, value=value, output=nn.Linear(width, width)
    )


def image_decoder() -> nn.Module:
    """The decoder of Stable Diffusion's autoencoder, at half its width."""

    def block(width: int) -> nn.Module:
        return residual(*normed_conv(width, width), *normed_conv(width, width))

    def attend(m: Any, x: Tensor) -> Any:
        pixels = m.norm(x).flatten(2).transpose(1, 2)
        return x + m.attention(pixels, pixels).transpose(1, 2).reshape(x.shape)

    middle = Wired(attend, norm=nn.GroupNorm(32, 256), attention=attention(256, 1))
    layers = [nn.Conv2d(4, 256, 3, padding=1), block(256), middle, block(256)]
    for inputs, outputs in pairwise([256, 256, 128, 64]):
        layers += [
            nn.Upsample(scale_factor=2),
            nn.Conv2d(inputs, outputs, 3, padding=1),
            block(outputs),
        ]
    return nn.Sequential(*layers, *normed_conv(64, 3))


def diffusion_block() -> nn.Module:
    """A residual block and a transformer of Stable Diffusion's U-Net, at its first level."""

    def forward(m: Any, x: Tensor, time: Tensor, text: Tensor) -> Any:
        x = x + m.second(m.first(x) + m.time(time)[..., None, None])
        y = m.enter(x).flatten(2).transpose(1, 2)
        normed = m.norms[0](y)
        y = y + m.own(normed, normed)
        y = y + m.cross(m.norms[1](y), text)
        value, gate = m.widen(m.norms[2](y)).chunk(2, -1)
        y = y + m.narrow(value * functional.gelu(gate))
        return x + m.leave(y.transpose(1, 2).reshape(x.shape))

    width = 320
    return Wired(
        forward,
        first=nn.Sequential(*normed_conv(width, width)),
        time=nn.Sequential(nn.SiLU(), nn.Linear(1280, width)),
        second=nn.Sequential(*normed_conv(width, width)),
        enter=nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1)),
        norms=nn.ModuleList(nn.LayerNorm(width) for _ in range(3)),
        own=attention(width, 8),
        cross=attention(width, 8, 768),
        widen=nn.Linear(width, 8 * width),
        narrow=nn.Linear(4 * width, width),
        leave=nn.Conv2d(width, width, 1),
    )


def diffusion_transformer() -> nn.Module:
    """DiT-S/2, whose norms are modulated by a conditioning vector."""
    width = 384

    def modulated(m: Any, x: Tensor, condition: Tensor) -> Any:
        shift, scale, gate, *second = m.modulation(condition)[:, None].chunk(6, -1)
        y = m.norm(x) * (1 + scale) + shift
        x = x + gate * m.attention(y, y)
        shift, scale, gate = second
        return x + gate * m.mlp(m.norm(x) * (1 + scale) + shift)

    def block() -> nn.Module:
        return Wired(
            modulated,
            modulation=nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width)),
            norm=nn.LayerNorm(width, elementwise_affine=False),
            attention=attention(width, 6),
            mlp=nn.Sequential(
                nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
            ),
        )

    def forward(m: Any, x: Tensor, condition: Tensor) -> Any:
        x = m.patches(x).flatten(2).transpose(1, 2)
        for each in m.blocks:
            x = each(x, condition)
        return m.head(x)

    blocks = nn.ModuleList(block() for _ in range(12))
    return Wired(
        forward, patches=nn.Conv2d(4, width, 2, 2), blocks=blocks, head=nn.Linear(width, 32)
    )


def language_lstm() -> nn.Module:
    return Wired(
        lambda m, ids: m.head(m.lstm(m.embedding(ids))[0]),
        embedding=nn.Embedding(10000, 512),
        lstm=nn.LSTM(512, 512, 2, batch_first=True),
        head=nn.Linear(512, 10000),
    )


def speech_gru() -> nn.Module:
    """After Deep Speech 2: two convolutions over a spectrogram, and bidirectional GRUs."""

    def forward(m: Any, x: Tensor) -> Any:
        return m.head(m.gru(m.convolutions(x).flatten(1, 2).transpose(1, 2))[0]).log_softmax(-1)

    convolutions = nn.Sequential(
        *(nn.Conv2d(1, 32, (21, 11), 2, (10, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
        *(nn.Conv2d(32, 32, 11, (2, 1), 5), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
    )
    gru = nn.GRU(640, 256, 3, batch_first=True, bidirectional=True)
    return Wired(forward, convolutions=convolutions, gru=gru, head=nn.Linear(512, 29))


def dlrm() -> nn.Module:
    """The dot products of all pairs among 26 embeddings and a vector of the dense features."""

    def forward(m: Any, dense: Tensor, categories: Tensor) -> Any:
        bottom = m.bottom(dense)
        vectors = torch.stack([bottom, *(x(categories[:, i]) for i, x in enumerate(m.tables))], 1)
        return m.top(
            torch.cat([bottom, (vectors @ vectors.transpose(1, 2))[:, m.rows, m.columns]], 1)
        )

    tables = nn.ModuleList(nn.Embedding(10000, 64) for _ in range(26))
    top = nn.Sequential(mlp(64 + 351, 512, 512, 256), nn.Linear(256, 1))
    module = Wired(forward, tables=tables, bottom=mlp(13, 512, 256, 64), top=top)
    for name, indices in zip(["rows", "columns"], torch.tril_indices(27, 27, -1), strict=True):
        module.register_buffer(name, indices)
    return module
