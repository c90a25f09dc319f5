"""Times plait against a peer on the CPU, fairly even on a machine whose speed drifts.

Each round measures every runtime once, in an order that rotates. A round gives one ratio, so a slow
period affects both sides of the ratio alike. Each runtime has its own process, which is stopped
while another is measured, so that its spinning threads take no CPU time from the others.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

MIN_ROUNDS = 9
# A measurement begins with untimed calls, which wake the threads and refill the caches.
WARM_SECONDS = 0.1
TIMED_SECONDS = 0.4
MIN_CALLS = 3

Call = Callable[[], object]
Result = TypeVar("Result")
# Runs in the runtime's process, so it must pickle. It returns an answer to check, and a
# function that takes one measurement.
SetupOf = Callable[[], tuple[NDArray[Any], Callable[[], Result]]]
# Most measurements are a time in seconds.
Measure = Callable[[], float]
Setup = SetupOf[float]


def time_calls(call: Call, seconds: float, min_calls: int) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < min_calls or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def repeating(call: Call) -> Measure:
    def measure() -> float:
        time_calls(call, WARM_SECONDS, 1)
        return statistics.median(time_calls(call, TIMED_SECONDS, MIN_CALLS))

    return measure


def serve(setup: SetupOf[object], pipe: Connection) -> None:
    """Replies to the first request with the answer, and to the others with a measurement."""
    pipe.recv()
    answer, measure = setup()
    pipe.send(answer)
    while pipe.recv():
        pipe.send(measure())


@contextmanager
def runtime_process(setup: SetupOf[object]) -> Iterator[Callable[[], Any]]:
    """Starts a process, and yields a function that lets it run until its next reply."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(setup, theirs))
    process.start()
    theirs.close()
    pid = process.pid
    assert pid is not None

    def resume() -> Any:
        os.kill(pid, signal.SIGCONT)
        try:
            ours.send(True)
            reply = ours.recv()
        except (EOFError, ConnectionError):
            process.join()
            sys.exit(f"a runtime ended with the status {process.exitcode}")
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        return reply

    try:
        yield resume
    finally:
        process.kill()
        process.join()


def difference(answer: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest absolute difference, relative to the largest expected magnitude."""
    if answer.shape != expected.shape:
        return float("inf")
    return float(np.abs(answer - expected).max() / np.abs(expected).max())


def checked_difference(answers: Sequence[NDArray[Any]], tolerance: float) -> float:
    """The largest difference between the first answer and another. Exits above `tolerance`."""
    error = float(np.max([difference(answers[0], other) for other in answers[1:]]))
    if not error <= tolerance:
        sys.exit(f"the answers differ by {error:.1e} of the largest")
    return error


def run_rounds(
    setups: Sequence[SetupOf[Result]], rounds: int, tolerance: float
) -> tuple[list[list[Result]], float]:
    """Each runtime's measurement in each round, and the error of the first runtime's answer."""
    with ExitStack() as stack:
        runners = [stack.enter_context(runtime_process(setup)) for setup in setups]
        error = checked_difference([runner() for runner in runners], tolerance)
        results: list[list[Result]] = [[] for _ in runners]
        for number in range(rounds):
            for i in np.roll(range(len(runners)), number + 1):
                results[i].append(runners[i]())
    return results, error


def time_rounds(
    setups: Sequence[Setup], rounds: int, tolerance: float
) -> tuple[NDArray[Any], float]:
    """run_rounds() for measurements that are times in seconds."""
    times, error = run_rounds(setups, rounds, tolerance)
    return np.array(times), error


def fastest_peer(times: NDArray[Any]) -> int:
    """The row, after the first, whose median is the lowest."""
    return 1 + int(np.argmin(np.median(times[1:], 1)))


def speed_over_fastest(times: NDArray[Any]) -> NDArray[Any]:
    """The fastest peer's time divided by the first runtime's, in each round."""
    speeds: NDArray[Any] = times[fastest_peer(times)] / times[0]
    return speeds


def speed_and_spread(speeds: NDArray[Any]) -> list[str]:
    return [f"{np.median(speeds):.2f}", f"{speeds.min():.2f} to {speeds.max():.2f}"]


def cells_of(times: NDArray[Any], error: float) -> list[str]:
    """Table cells: all times, plait's speed and its spread, and the answers' difference."""
    milliseconds = [f"{each * 1e3:.2f}" for each in np.median(times, 1)]
    return [*milliseconds, *speed_and_spread(speed_over_fastest(times)), f"{error:.0e}"]


def compare(plait: Setup, peer: Setup, rounds: int, tolerance: float) -> list[str]:
    return cells_of(*time_rounds([plait, peer], rounds, tolerance))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(setting: str, peer: str, version: str, options: argparse.Namespace) -> None:
    print(
        f"{setting}, float32, {options.threads} threads, against {peer} {version}. Speed is its "
        f"time over plait's: the median of {options.rounds} rounds, then the lowest and the "
        "highest.\n"
    )
    print_row("Model", "Input", "plait, ms", f"{peer}, ms", "Speed", "Spread", "Difference")
    print_row("---", "---", *["---:"] * 5)


def parse_options(
    parser: argparse.ArgumentParser,
    known: Collection[str],
    default: Collection[str],
    rounds: int = 15,
) -> argparse.Namespace:
    """Adds the options that all comparisons have: the models, --threads and --rounds."""
    parser.add_argument("models", nargs="*", default=list(default), help=", ".join(known))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=rounds, help="rounds for each model")
    options = parser.parse_args()
    if unknown := set(options.models) - set(known):
        parser.error(f"no model is called {', '.join(unknown)}; try {', '.join(known)}")
    if options.rounds < MIN_ROUNDS or options.threads < 1:
        parser.error(f"it takes at least {MIN_ROUNDS} rounds and one thread")
    return options
