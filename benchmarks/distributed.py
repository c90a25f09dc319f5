"""Times the Fashion-MNIST CNN on two single-threaded ranks, with TCP between them, against one.

The ranks are on two network namespaces, which requires root. Runs of one and two ranks alternate.
"""

from __future__ import annotations

import argparse
import json
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import hosts
import plait
from plait import distributed, optim
from rounds import print_row

DATA = "/usr/share/datasets/fashion-mnist"
EXAMPLE = Path(__file__).parents[1] / "examples" / "fashion_mnist.py"


def train(batch_size: int) -> None:
    """Prints the time of the second epoch, as the first one compiles."""
    distributed.init()
    plait.set_device("cpu")
    plait.set_num_threads(1)
    net = runpy.run_path(str(EXAMPLE))["cnn"]()
    optimizer = distributed.DistributedOptimizer(optim.Adam(net.parameters(), lr=2e-3))
    ends: list[float] = []
    clock = plait.Callback(on_epoch_end=lambda _: ends.append(time.perf_counter()))
    data = plait.mnist_dataset(DATA)
    plait.fit(
        net, optimizer, data, epochs=2, batch_size=batch_size, callbacks=[clock], progress=False
    )
    if distributed.rank() == 0:
        accuracy = plait.evaluate(net, plait.mnist_dataset(DATA, train=False))["accuracy"]
        print(json.dumps([ends[1] - ends[0], accuracy, distributed.world_size()]))


def run(python: list[str], ranks: int, batch_size: int) -> tuple[float, float]:
    command = [*python, str(Path(__file__).resolve()), "--train", str(batch_size)]
    seconds, accuracy, world_size = json.loads(subprocess.check_output(command))
    if world_size != ranks or accuracy < 0.85:
        sys.exit(f"{world_size} ranks of {ranks} have reached an accuracy of {accuracy:.1%}")
    return seconds, accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--train", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        return train(options.train)

    alone = ["taskset", "-c", "0", sys.executable]
    with hosts.on_two_hosts() as together:
        rows = [(alone, 1, 128), (together, 2, 128), (together, 2, 256)]
        results = np.array([[run(*row) for row in rows] for _ in range(options.rounds)])
    print("Efficiency is one rank's time over twice that of two, within each round.\n")
    print_row("Ranks", "Batch of each", "Epoch, s", "Efficiency", "Spread", "Test accuracy")
    print_row(*["---:"] * 6)
    for i, (_, ranks, batch_size) in enumerate(rows):
        seconds, accuracies = results[:, i].T
        shares = results[:, 0, 0] / seconds / ranks
        print_row(
            str(ranks),
            str(batch_size // ranks),
            f"{np.median(seconds):.2f}",
            f"{np.median(shares):.0%}",
            f"{shares.min():.0%} to {shares.max():.0%}",
            f"{np.median(accuracies):.1%}",
        )


if __name__ == "__main__":
    main()
