"""Checks that memory does not grow with calls, and start-up time only linearly with graph size.

python benchmarks/growth.py
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import plait
from memory import read_memory
from plait import nn
from rounds import print_row

WIDTH = 16
SIZES = [1_000, 10_000]
TRIES = 3
RNG = np.random.default_rng(0)
CALLS = [1_000, 10_000, 100_000]

Graph = Callable[[plait.Tensor, int], plait.Tensor]


def weights(*shape: int) -> plait.Tensor:
    return plait.parameter(RNG.standard_normal(shape, np.float32))


def layers(x: plait.Tensor, nodes: int) -> plait.Tensor:
    for _ in range(nodes // 4):
        x = x + plait.tanh(x @ weights(WIDTH, WIDTH) + weights(WIDTH))
    return x


def elementwise(x: plait.Tensor, nodes: int) -> plait.Tensor:
    for i in range(nodes // 2):
        x = plait.sin(x) + 1 / (i + 1)
    return x


def branches(x: plait.Tensor, nodes: int) -> plait.Tensor:
    return plait.concat([plait.relu(x @ weights(WIDTH, WIDTH)) for _ in range(nodes // 2)])


GRAPHS = {"Residual layers": layers, "Element-wise ops": elementwise, "Branches": branches}


def seconds_to_start(graph: Graph, nodes: int) -> list[float]:
    """The times to load the model from ONNX and to call it first: the best of a few tries."""
    x = plait.randn((4, WIDTH))
    times = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        plait.trace(lambda x: graph(x, nodes), x).save(path)
        for _ in range(TRIES):
            start = time.perf_counter()
            model = plait.load(path)
            loaded = time.perf_counter()
            model(x)
            times.append([loaded - start, time.perf_counter() - loaded])
            del model
    return list(np.min(times, 0))


def main() -> None:
    plait.set_device("cpu")
    x = np.zeros((1, 1, 12, 12), np.float32)
    network = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(800, 10))
    model = plait.trace(network, x)
    for call in range(1, CALLS[-1] + 1):
        model(x).numpy()
        if call in CALLS:
            print(f"After {call:,} calls, {read_memory()[0] / 2**20:.1f} MiB are resident.")

    print()
    titles = [f"{nodes:,} nodes: {x}, ms" for nodes in SIZES for x in ["load", "first call"]]
    print_row("Graph", *titles)
    print_row("---", *["---:"] * len(titles))
    for title, graph in GRAPHS.items():
        print_row(title, *(f"{1e3 * x:.0f}" for n in SIZES for x in seconds_to_start(graph, n)))


if __name__ == "__main__":
    main()
