"""Times plait against a peer on the CPU, fairly on a machine whose speed drifts.

Each runtime has its own process, which is stopped outside its turn, so that its spinning threads
take nothing from the other. Turns come in rounds, whose order rotates. A round gives one ratio,
so a slow spell slows both sides of it alike.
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

FEWEST_TURNS = 9
# A turn begins with untimed calls, which wake its threads and refill the caches.
WARM_SECONDS = 0.1
TIMED_SECONDS = 0.4
FEWEST_CALLS = 3

Call = Callable[[], object]
Result = TypeVar("Result")
# Runs in the runtime's process, so it must pickle. It gives an answer to check, and its turn.
SetupOf = Callable[[], tuple[NDArray[Any], Callable[[], Result]]]
# Most turns give the seconds that they measured.
Turn = Callable[[], float]
Setup = SetupOf[float]


def time_calls(call: Call, seconds: float, fewest: int) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < fewest or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def repeating(call: Call) -> Turn:
    def turn() -> float:
        time_calls(call, WARM_SECONDS, 1)
        return statistics.median(time_calls(call, TIMED_SECONDS, FEWEST_CALLS))

    return turn


def serve(setup: SetupOf[object], pipe: Connection) -> None:
    """Replies to the first request with the answer, and to the others with a turn's result."""
    pipe.recv()
    answer, turn = setup()
    pipe.send(answer)
    while pipe.recv():
        pipe.send(turn())


@contextmanager
def contestant(setup: SetupOf[object]) -> Iterator[Callable[[], Any]]:
    """Starts a process, and gives a function that lets it run until its next reply."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(setup, theirs))
    process.start()
    theirs.close()
    pid = process.pid
    assert pid is not None

    def turn() -> Any:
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
        yield turn
    finally:
        process.kill()
        process.join()


def difference(answer: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest, as a share of the largest magnitude."""
    if answer.shape != expected.shape:
        return float("inf")
    return float(np.abs(answer - expected).max() / np.abs(expected).max())


def checked_difference(answers: Sequence[NDArray[Any]], tolerance: float) -> float:
    """How far the first is from the farthest of the others. Beyond `tolerance`, the run ends."""
    error = float(np.max([difference(answers[0], other) for other in answers[1:]]))
    if not error <= tolerance:
        sys.exit(f"the answers differ by {error:.1e} of the largest")
    return error


def take_turns(
    setups: Sequence[SetupOf[Result]], turns: int, tolerance: float
) -> tuple[list[list[Result]], float]:
    """What each runtime's turn gave in each round, and how far the first one's answer is off."""
    with ExitStack() as stack:
        runners = [stack.enter_context(contestant(setup)) for setup in setups]
        error = checked_difference([runner() for runner in runners], tolerance)
        results: list[list[Result]] = [[] for _ in runners]
        for turn in range(turns):
            for i in np.roll(range(len(runners)), turn + 1):
                results[i].append(runners[i]())
    return results, error


def race(setups: Sequence[Setup], turns: int, tolerance: float) -> tuple[NDArray[Any], float]:
    """The same for turns that give their seconds."""
    times, error = take_turns(setups, turns, tolerance)
    return np.array(times), error


def fastest_peer(times: NDArray[Any]) -> int:
    """The row, after the first, whose median is the lowest."""
    return 1 + int(np.argmin(np.median(times[1:], 1)))


def speed_over_fastest(times: NDArray[Any]) -> NDArray[Any]:
    """The first runtime's in each round."""
    speeds: NDArray[Any] = times[fastest_peer(times)] / times[0]
    return speeds


def speed_and_spread(speeds: NDArray[Any]) -> list[str]:
    return [f"{np.median(speeds):.2f}", f"{speeds.min():.2f} to {speeds.max():.2f}"]


def cells_of(times: NDArray[Any], error: float) -> list[str]:
    """All times, plait's speed and its spread, and the answers' difference."""
    milliseconds = [f"{each * 1e3:.2f}" for each in np.median(times, 1)]
    return [*milliseconds, *speed_and_spread(speed_over_fastest(times)), f"{error:.0e}"]


def compare(plait: Setup, peer: Setup, turns: int, tolerance: float) -> list[str]:
    return cells_of(*race([plait, peer], turns, tolerance))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(setting: str, peer: str, version: str, options: argparse.Namespace) -> None:
    print(
        f"{setting}, float32, {options.threads} threads, against {peer} {version}. Speed is its "
        f"time over plait's: the median of {options.turns} paired turns, then the lowest and the "
        "highest.\n"
    )
    print_row("Model", "Input", "plait, ms", f"{peer}, ms", "Speed", "Spread", "Difference")
    print_row("---", "---", *["---:"] * 5)


def parse_options(
    parser: argparse.ArgumentParser,
    known: Collection[str],
    default: Collection[str],
    turns: int = 15,
) -> argparse.Namespace:
    """Adds the options that all comparisons have: the models, --threads and --turns."""
    parser.add_argument("models", nargs="*", default=list(default), help=", ".join(known))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=turns, help="pairs of turns for each model")
    options = parser.parse_args()
    if unknown := set(options.models) - set(known):
        parser.error(f"no model is called {', '.join(unknown)}; try {', '.join(known)}")
    if options.turns < FEWEST_TURNS or options.threads < 1:
        parser.error(f"it takes at least {FEWEST_TURNS} turns and one thread")
    return options
