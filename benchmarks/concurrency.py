"""One model that serves several threads at once, against ONNX Runtime. Prints a Markdown table.

    python benchmarks/concurrency.py [MODEL...] [--callers 8] [--threads 2] [--turns 9]

Each caller makes its next call, at batch 1, as soon as its last is over. ONNX Runtime runs both
with its pool of threads and without, and the one with the higher throughput counts.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import cpu
import turns
import zoo

SECONDS_IN_A_TURN = 1.5


def crowded(call: turns.Call, callers: int) -> Any:
    """A turn that gives the calls in a second, and the seconds that each call took."""

    def turn() -> tuple[float, list[float]]:
        start = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            each = pool.map(lambda _: turns.time_calls(call, SECONDS_IN_A_TURN, 1), range(callers))
            times = [seconds for own in each for seconds in own]
        return len(times) / (time.perf_counter() - start), times

    return turn


def serving(runtime: Any, path: Path, inputs: zoo.Inputs, threads: int, callers: int) -> cpu.Ready:
    call = runtime(path, inputs, threads)
    turn = crowded(call, callers)
    turn()
    return call(), turn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--callers", type=int, default=8)
    default = ["mobilenet_v3_small", "resnet50", "bert_base"]
    options = turns.parse_options(parser, zoo.MODELS, default, turns=9)
    figures = ["calls/s", "p50, ms", "p99, ms"]
    titles = [f"{name}: {x}" for name in ["plait", "ONNX Runtime"] for x in figures]
    turns.print_row("Model", *titles, "Speed", "Spread")
    turns.print_row("---", *["---:"] * (len(titles) + 2))
    runtimes: list[tuple[Any, int]] = [(cpu.plait_call, options.threads)]
    runtimes += [(cpu.onnxruntime_call, threads) for threads in (options.threads, 1)]
    for entry, path in cpu.exported(options.models):
        setups = [
            partial(serving, runtime, path, entry.inputs(1), threads, options.callers)
            for runtime, threads in runtimes
        ]
        results, _ = turns.take_turns(setups, options.turns, cpu.TOLERANCE)
        rates = np.array([[rate for rate, _ in own] for own in results])
        peer = 1 + int(np.argmax(np.median(rates[1:], 1)))
        cells = []
        for i in (0, peer):
            latencies = 1e3 * np.percentile(np.concatenate([x for _, x in results[i]]), [50, 99])
            cells += [f"{x:.1f}" for x in (np.median(rates[i]), *latencies)]
        speeds = rates[0] / rates[peer]
        spread = f"{speeds.min():.2f} to {speeds.max():.2f}"
        turns.print_row(entry.title, *cells, f"{np.median(speeds):.2f}", spread)


if __name__ == "__main__":
    main()
