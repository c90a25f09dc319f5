"""plait against ONNX Runtime on the CPU, in float32. Prints a Markdown table.

    python benchmarks/cpu.py [MODEL...] [--threads 2] [--batch 1] [--turns 15]

Each runtime has its own process, which is stopped outside its turn, so that its spinning threads
take nothing from the other. Turns come in pairs, whose order alternates. A pair gives one ratio,
so a machine whose speed drifts slows both sides of it alike.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import zoo

MODELS = ["resnet50", "mobilenet_v3_small", "bert_base", "minilm"]
# The largest difference between the answers, as a share of the largest output.
TOLERANCE = 1e-4
FEWEST_TURNS = 9
# A turn begins with untimed calls, which wake its threads and refill the caches.
WARM_SECONDS = 0.1
TIMED_SECONDS = 0.4
FEWEST_CALLS = 3

Call = Callable[[], NDArray[Any]]


@dataclass(frozen=True)
class Job:
    path: Path
    inputs: zoo.Inputs
    threads: int


def with_plait(job: Job) -> Call:
    import plait

    plait.set_num_threads(job.threads)
    model = plait.load(job.path, device="cpu")
    name = model.outputs[0].name
    return lambda: model.run(job.inputs)[name].numpy()


def with_onnxruntime(job: Job) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    session = onnxruntime.InferenceSession(job.path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, job.inputs)[0]


def time_calls(call: Call, seconds: float, fewest: int) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < fewest or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def serve(runtime: Callable[[Job], Call], job: Job, pipe: Connection) -> None:
    """Answers each request with one turn: the median time of a call, and the model's output."""
    call = runtime(job)
    while pipe.recv():
        time_calls(call, WARM_SECONDS, 1)
        pipe.send((statistics.median(time_calls(call, TIMED_SECONDS, FEWEST_CALLS)), call()))


Turn = Callable[[], tuple[float, NDArray[Any]]]


@contextmanager
def contestant(runtime: Callable[[Job], Call], job: Job) -> Iterator[Turn]:
    """Starts a process for `runtime`, and gives a function that lets it run for one turn."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(runtime, job, theirs))
    process.start()
    theirs.close()
    pid = process.pid
    assert pid is not None

    def turn() -> tuple[float, NDArray[Any]]:
        os.kill(pid, signal.SIGCONT)
        try:
            ours.send(True)
            seconds, answer = ours.recv()
        except (EOFError, ConnectionError):
            sys.exit(f"{runtime.__name__} failed on {job.path}")
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        return seconds, answer

    try:
        turn()  # Loading and compiling.
        yield turn
    finally:
        process.kill()
        process.join()


def difference(answer: NDArray[Any], expected: NDArray[Any]) -> float:
    if answer.shape != expected.shape:
        return float("inf")
    return float(np.abs(answer - expected).max() / np.abs(expected).max())


def compare(job: Job, turns: int) -> list[str]:
    """The cells of a row: both times, plait's speed with its spread, and the largest difference."""
    our_times, their_times, errors = [], [], []
    with contestant(with_plait, job) as ours, contestant(with_onnxruntime, job) as theirs:
        for index in range(turns):
            results = {turn: turn() for turn in ((ours, theirs) if index % 2 else (theirs, ours))}
            our_times.append(results[ours][0])
            their_times.append(results[theirs][0])
            errors.append(difference(results[ours][1], results[theirs][1]))
            if not errors[-1] <= TOLERANCE:
                sys.exit(f"{job.path}: the answers differ by {errors[-1]:.1e} of the largest")
    speeds = np.divide(their_times, our_times)
    return [
        f"{np.median(our_times) * 1e3:.2f}",
        f"{np.median(their_times) * 1e3:.2f}",
        f"{np.median(speeds):.2f}",
        f"{speeds.min():.2f} to {speeds.max():.2f}",
        f"{max(errors):.0e}",
    ]


def exported(name: str) -> Path:
    return zoo.MODELS[name].onnx()


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(zoo.MODELS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--turns", type=int, default=15, help="pairs of turns for each model")
    options = parser.parse_args()
    if unknown := set(options.models) - set(zoo.MODELS):
        parser.error(f"no model is called {', '.join(unknown)}; try {', '.join(zoo.MODELS)}")
    if options.turns < FEWEST_TURNS or min(options.threads, options.batch) < 1:
        parser.error(f"it takes at least {FEWEST_TURNS} turns, one thread and a batch of one")

    # Exporting starts PyTorch's threads, which must be gone before the timing.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        paths = pool.map(exported, options.models)

    print(
        f"float32, batch {options.batch}, {options.threads} threads, against ONNX Runtime "
        f"{version('onnxruntime')}. Speed is its time over plait's: the median of "
        f"{options.turns} paired turns, then the lowest and the highest.\n"
    )
    print_row("Model", "Input", "plait, ms", "ONNX Runtime, ms", "Speed", "Spread", "Difference")
    print_row("---", "---", *["---:"] * 5)
    for name, path in zip(options.models, paths, strict=True):
        entry = zoo.MODELS[name]
        job = Job(path, entry.inputs(options.batch), options.threads)
        shape = next(iter(job.inputs.values())).shape
        print_row(entry.title, "x".join(map(str, shape)), *compare(job, options.turns))


if __name__ == "__main__":
    main()
