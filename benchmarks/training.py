"""A compiled training step on the CPU, against PyTorch's eager one. Prints a Markdown table.

python benchmarks/training.py [MODEL...] [--threads 2] [--rounds 15]

A step is the forward pass, cross-entropy, the backward pass and the update. Both runtimes start
from the same weights, and the answer that is checked is the loss of the first steps. PyTorch
has channels-last images and fused optimisers.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rounds

CHECKED_STEPS = 3
TOLERANCE = 1e-3
# Small enough that thousands of steps on one batch do not drive the gradients into denormals.
LEARNING_RATE = 1e-5


def mlp(nn: Any) -> Any:
    return nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))


def cnn(nn: Any) -> Any:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def resnet18(nn: Any) -> Any:
    if nn.__name__ == "plait.nn":
        return nn.ResNet(18)
    import torchvision

    return torchvision.models.resnet18()


def fastest(optim: Any) -> dict[str, bool]:
    return {"fused": True} if optim.__name__ == "torch.optim" else {}


def adam(optim: Any, parameters: Any) -> Any:
    return optim.Adam(parameters, lr=LEARNING_RATE, **fastest(optim))


def momentum(optim: Any, parameters: Any) -> Any:
    return optim.SGD(parameters, lr=LEARNING_RATE, momentum=0.9, **fastest(optim))


@dataclass(frozen=True)
class Case:
    """`network` and `optimizer` take the package of either library."""

    title: str
    network: Callable[[Any], Any]
    optimizer: Callable[[Any, Any], Any]
    shape: tuple[int, ...]

    def batch(self) -> tuple[NDArray[Any], NDArray[Any]]:
        rng = np.random.default_rng(0)
        return rng.standard_normal(self.shape, dtype=np.float32), rng.integers(0, 10, self.shape[0])

    def step(self, library: Any, network: Any) -> Callable[[Any, Any], Any]:
        optimizer = self.optimizer(library.optim, network.parameters())

        def step(x: Any, labels: Any) -> Any:
            optimizer.zero_grad()
            loss = library.nn.functional.cross_entropy(network(x), labels)
            loss.backward()
            optimizer.step()
            return loss

        return step


CASES = {
    "mlp": Case("MLP 784-128-10, Adam", mlp, adam, (128, 784)),
    "cnn": Case("CNN, Adam", cnn, adam, (128, 1, 28, 28)),
    "resnet18": Case("ResNet-18, SGD with momentum", resnet18, momentum, (16, 3, 224, 224)),
}


def started(step: Callable[[], Any]) -> tuple[NDArray[Any], rounds.Measure]:
    return np.array([step().item() for _ in range(CHECKED_STEPS)]), rounds.repeating(step)


def with_plait(case: Case, weights: Path, threads: int) -> tuple[NDArray[Any], rounds.Measure]:
    import plait

    plait.set_device("cpu")
    plait.set_num_threads(threads)
    plait.seed(0)
    network = case.network(plait.nn)
    plait.save_safetensors(weights, network.state_dict())
    step = plait.compile(case.step(plait, network))
    return started(partial(step, *map(plait.tensor, case.batch())))


def with_torch(case: Case, weights: Path, threads: int) -> tuple[NDArray[Any], rounds.Measure]:
    import safetensors.torch
    import torch

    torch.set_num_threads(threads)
    network = case.network(torch.nn)
    network.load_state_dict(safetensors.torch.load_file(weights))
    x, labels = map(torch.from_numpy, case.batch())
    if x.ndim == 4:
        network.to(memory_format=torch.channels_last)
        x = x.to(memory_format=torch.channels_last)
    return started(partial(case.step(torch, network), x, labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options = rounds.parse_options(parser, CASES, CASES)
    rounds.print_header("A training step", "PyTorch", version("torch"), options)
    for case in map(CASES.__getitem__, options.models):
        with tempfile.TemporaryDirectory() as folder:
            job = (case, Path(folder, "weights.safetensors"), options.threads)
            cells = rounds.compare(
                partial(with_plait, *job), partial(with_torch, *job), options.rounds, TOLERANCE
            )
        rounds.print_row(case.title, "x".join(map(str, case.shape)), *cells)


if __name__ == "__main__":
    main()
