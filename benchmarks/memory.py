"""A process's memory over many training steps, which should stay flat, as a Markdown table.

    python benchmarks/memory.py [WAY...] [--steps 10000]

Each way has a process of its own, on the CPU. The network is small, so that a leak of a few bytes a
step shows, and has a convolution, batch norm and dropout, with AdamW, clipping and a schedule.
"Heap" is the memory that glibc's allocator has allocated and not freed.
"""

import argparse
import ctypes
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

import plait
from plait import nn, optim

WAYS = ["eager", "compiled", "model", "fit"]
BATCH, STEPS_PER_EPOCH = 8, 50
# The fraction of the steps after which each reading is taken. The first follows the warm-up.
READINGS = [0.1, 0.5, 1.0]
MALLINFO = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"

Reading = tuple[int, int]


class Heap(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [(name, ctypes.c_size_t) for name in MALLINFO.split()]


def read_memory() -> Reading:
    """The resident bytes, and those of the heap."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Heap
    heap = mallinfo2()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE"), heap.uordblks + heap.hblkhd


def train(way: str, steps: int, after_step: Callable[[int], None]) -> None:
    images = np.random.default_rng(0).random((BATCH * STEPS_PER_EPOCH, 1, 12, 12), np.float32)
    data = plait.Dataset(images, np.arange(len(images)) % 10)
    features = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    net: nn.Module = nn.Sequential(features, nn.Flatten(), nn.Dropout(0.2), nn.Linear(200, 10))
    if way == "model":
        net = plait.trace(net, images[:BATCH]).train()
    optimizer = optim.AdamW(net.parameters())
    schedule = optim.CosineAnnealingLR(optimizer, steps)
    epochs = steps // STEPS_PER_EPOCH

    if way == "fit":
        count = plait.Callback(on_step=lambda now: after_step(now.epoch * now.steps + now.step))
        with tempfile.TemporaryDirectory() as folder:
            plait.fit(
                net,
                optimizer,
                data,
                epochs=epochs,
                batch_size=BATCH,
                validation=data,
                schedule=schedule,
                schedule_each_step=True,
                max_grad_norm=1,
                checkpoint=Path(folder) / "run.safetensors",
                callbacks=[count],
                progress=False,
            )
        return

    def step(x: plait.Tensor, labels: plait.Tensor) -> plait.Tensor:
        optimizer.zero_grad()
        loss = plait.cross_entropy(net(x), labels)
        loss.backward()
        optim.clip_grad_norm(net.parameters(), 1)
        optimizer.step()
        schedule.step()
        return loss

    run = plait.compile(step) if way == "compiled" else step
    batches = (batch for _ in range(epochs) for batch in plait.DataLoader(data, BATCH))
    for done, batch in enumerate(batches, 1):
        run(*batch).item()
        after_step(done)


def measure(way: str, steps: int) -> list[Reading]:
    readings = []
    due = {round(share * steps) for share in READINGS}

    def after_step(done: int) -> None:
        if done in due:
            readings.append(read_memory())

    plait.set_device("cpu")
    train(way, steps, after_step)
    return readings


def measure_apart(way: str, steps: int) -> list[Reading]:
    """Measures in a new process without glibc's thread caches, whose free blocks count as used."""
    with (
        mock.patch.dict(os.environ, GLIBC_TUNABLES="glibc.malloc.tcache_count=0"),
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        return pool.apply(measure, (way, steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ways", nargs="*", default=WAYS, metavar="WAY", help=", ".join(WAYS))
    parser.add_argument("--steps", type=int, default=10_000)
    arguments = parser.parse_args()
    steps = arguments.steps
    if steps <= 0 or steps % STEPS_PER_EPOCH or set(arguments.ways) - set(WAYS):
        parser.error(f"the ways are {WAYS}, and --steps is a multiple of {STEPS_PER_EPOCH}")

    after = ", ".join(f"{round(share * steps):,}" for share in READINGS)
    print(f"| Way | Resident MiB after {after} steps | Heap KiB after the same |\n|---|---|---|")
    for way in arguments.ways:
        readings = measure_apart(way, steps)
        resident = ", ".join(f"{size / 2**20:.1f}" for size, _ in readings)
        heap = ", ".join(f"{size / 2**10:.0f}" for _, size in readings)
        print(f"| {way} | {resident} | {heap} |", flush=True)


if __name__ == "__main__":
    main()
