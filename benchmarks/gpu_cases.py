"""The cases of gpu.py. Each can be set up in plait, and in three modes of PyTorch."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.dlpack import from_dlpack

import plait
import wide_zoo
import zoo

# The first call compiles, and the next ones tune and capture.
WARMUP_CALLS = 4
CURVE_STEPS = 20

Call = Callable[[], Any]


def to_numpy(x: Any) -> NDArray[Any]:
    tensor = x.detach() if isinstance(x, torch.Tensor) else from_dlpack(x.detach())
    return tensor.float().cpu().numpy()


def on_gpu(x: Any, dtype: torch.dtype) -> Any:
    """A module or a tensor, with channels-last images."""
    if isinstance(x, torch.Tensor) and not x.is_floating_point():
        return x.cuda()
    x = copy.deepcopy(x).to("cuda", dtype)
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    for each in x.parameters() if isinstance(x, nn.Module) else [x]:
        each.data = each.data.to(memory_format=formats.get(each.ndim, torch.preserve_format))
    return x


def as_graph(call: Call) -> Call:
    """Warms `call` up on a side stream, as PyTorch requires, and returns a CUDA graph's replay."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    results: list[Any] = []

    def replay() -> Any:
        if len(results) < WARMUP_CALLS - 1:
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                results.append(call().detach())
            torch.cuda.synchronize()
            return results[-1]
        if len(results) < WARMUP_CALLS:
            with torch.cuda.graph(graph):
                results.append(call())
        graph.replay()
        return results[-1]

    return replay


@dataclass
class Inference:
    entry: zoo.Entry
    batch: int

    def __post_init__(self) -> None:
        self.title = f"{self.entry.title}, batch {self.batch}"

    def prepare(self) -> None:
        self.module, self.inputs = self.entry.module(), self.entry.inputs(self.batch)
        self.path = self.entry.onnx()

    def with_plait(self, dtype: str) -> Call:
        self.subject = plait.load(self.path, device="cuda", dtype=dtype)
        self.arguments = [plait.tensor(x, device="cuda") for x in self.inputs.values()]
        return plait.no_grad()(lambda: self.subject(*self.arguments))

    def with_torch(self, dtype: torch.dtype, compiled: bool = False) -> Call:
        module = on_gpu(self.module, dtype)
        arguments = [on_gpu(torch.from_numpy(x), dtype) for x in self.inputs.values()]
        if compiled:
            module = torch.compile(module, options={"freezing": True})
        return torch.no_grad()(lambda: module(*arguments))

    def answer(self, call: Call) -> NDArray[Any]:
        return [to_numpy(call()) for _ in range(WARMUP_CALLS)][-1]

    def least_bytes(self) -> int:
        """The inputs and the weights in 16 bits, without the embedding tables."""
        layers = [x for x in self.module.modules() if not isinstance(x, nn.Embedding)]
        weights = sum(x.numel() for layer in layers for x in layer.parameters(recurse=False))
        return 2 * (weights + sum(x.size for x in self.inputs.values()))


def resnet50() -> tuple[nn.Module, zoo.Inputs]:
    import torchvision

    return torchvision.models.resnet50(zero_init_residual=True), zoo.images(128)


def bert() -> tuple[nn.Module, zoo.Inputs]:
    """It has no dropout, whose masks would differ between the libraries."""
    from transformers import BertConfig, BertForSequenceClassification

    settings: Any = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "num_labels": 10}
    model = BertForSequenceClassification(BertConfig(**settings))
    return zoo.by_position(model, tuple(zoo.tokens())), zoo.tokens(32)


@dataclass
class Training:
    """Steps on one batch, with float32 weights."""

    title: str
    make: Callable[[], tuple[nn.Module, zoo.Inputs]]
    optimizer: str
    settings: dict[str, float]
    # The float32 arrays of a parameter's size that an update reads and writes.
    arrays_moved: int

    def prepare(self) -> None:
        torch.manual_seed(0)
        self.module, inputs = self.make()
        self.inputs = [*inputs.values()]
        self.labels = np.random.default_rng(0).integers(0, 10, len(self.inputs[0]))
        examples = tuple(map(torch.from_numpy, self.inputs))
        self.network = plait.from_torch(self.module.train(), examples, device="cpu")

    def with_plait(self, dtype: str) -> Call:
        network = self.network.to("cuda").train()
        optimizer = getattr(plait.optim, self.optimizer)(network.parameters(), **self.settings)

        def step(labels: plait.Tensor, *inputs: plait.Tensor) -> plait.Tensor:
            optimizer.zero_grad()
            loss = plait.nn.functional.cross_entropy(network(*inputs), labels)
            loss.backward()
            optimizer.step()
            return loss

        self.subject = plait.compile(step, dtype=dtype)
        self.arguments = [plait.tensor(x, device="cuda") for x in [self.labels, *self.inputs]]
        return lambda: self.subject(*self.arguments)

    def with_torch(self, dtype: torch.dtype, compiled: bool = False) -> Call:
        module = on_gpu(self.module, torch.float32)
        arrays = [self.labels, *self.inputs]
        labels, *inputs = (on_gpu(torch.from_numpy(x), torch.float32) for x in arrays)
        fastest = {"fused": True} | ({"capturable": True} if "Adam" in self.optimizer else {})
        make_optimizer = getattr(torch.optim, self.optimizer)
        optimizer = make_optimizer(module.parameters(), **self.settings, **fastest)

        def loss_of(labels: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
            with torch.autocast("cuda", dtype, enabled=dtype != torch.float32, cache_enabled=False):
                return nn.functional.cross_entropy(module(*inputs), labels)

        forward = torch.compile(loss_of) if compiled else loss_of

        def step() -> torch.Tensor:
            optimizer.zero_grad()
            loss = forward(labels, *inputs)
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            return loss.detach()

        return step

    def answer(self, call: Call) -> NDArray[Any]:
        return np.array([to_numpy(call()) for _ in range(CURVE_STEPS)])

    def least_bytes(self) -> int:
        return 4 * self.arrays_moved * sum(x.numel() for x in self.module.parameters())


Case = Inference | Training

NAMED: dict[str, Case] = {
    "resnet50_1": Inference(zoo.MODELS["resnet50_seeded"], 1),
    "resnet50_64": Inference(zoo.MODELS["resnet50_seeded"], 64),
    "efficientnet_1": Inference(zoo.MODELS["efficientnet_v2_s"], 1),
    "mobilenet_1": Inference(zoo.MODELS["mobilenet_v3_small"], 1),
    "vit_64": Inference(zoo.MODELS["vit_b_16"], 64),
    "bert_1": Inference(zoo.MODELS["bert_base"], 1),
    "bert_64": Inference(zoo.MODELS["bert_base"], 64),
    "resnet50_training": Training(
        "ResNet-50, training, batch 128", resnet50, "SGD", {"lr": 0.01, "momentum": 0.9}, 5
    ),
    "bert_training": Training("BERT-base, training, batch 32", bert, "AdamW", {"lr": 2e-5}, 7),
}
WIDE = {x.name: Inference(x.entry(x.gpu_batch), x.gpu_batch) for x in wide_zoo.RECIPES}
CASES = NAMED | WIDE
