"""One model that serves several threads at once, against ONNX Runtime. Prints a Markdown table.

    python benchmarks/concurrency.py [MODEL...] [--callers 8] [--threads 2] [--rounds 9]

Each caller makes its next call, at batch 1, as soon as its last one returns. ONNX Runtime runs both
with its pool of threads and without, and the one with the higher throughput counts.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cpu
import rounds
import zoo

SECONDS_PER_ROUND = 1.5

# A measurement: the mean seconds between results, and the seconds that each call took.
MeasureLoad = Callable[[], tuple[float, list[float]]]


def serving(load: Callable[[], cpu.Call], callers: int) -> tuple[NDArray[Any], MeasureLoad]:
    call = load()

    def measure() -> tuple[float, list[float]]:
        start = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            each = pool.map(lambda _: rounds.time_calls(call, SECONDS_PER_ROUND, 1), range(callers))
            times = [seconds for own in each for seconds in own]
        return (time.perf_counter() - start) / len(times), times

    measure()
    return call(), measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--callers", type=int, default=8)
    default = ["mobilenet_v3_small", "resnet50", "bert_base"]
    options = rounds.parse_options(parser, zoo.MODELS, default, rounds=9)
    figures = ["calls/s", "p50, ms", "p99, ms"]
    titles = [f"{name}: {x}" for name in ["plait", "ONNX Runtime"] for x in figures]
    rounds.print_row("Model", *titles, "Speed", "Spread")
    rounds.print_row("---", *["---:"] * (len(titles) + 2))
    for entry, path in cpu.exported(options.models):
        job = (path, entry.inputs(1))
        loads = [
            partial(cpu.plait_call, *job, options.threads),
            *(partial(cpu.onnxruntime_call, *job, threads) for threads in (options.threads, 1)),
        ]
        setups = [partial(serving, load, options.callers) for load in loads]
        results, _ = rounds.run_rounds(setups, options.rounds, cpu.TOLERANCE)
        gaps = np.array([[gap for gap, _ in own] for own in results])
        cells = []
        for i in (0, rounds.fastest_peer(gaps)):
            latencies = 1e3 * np.percentile(np.concatenate([x for _, x in results[i]]), [50, 99])
            cells += [f"{x:.1f}" for x in (np.median(1 / gaps[i]), *latencies)]
        speeds = rounds.speed_over_fastest(gaps)
        rounds.print_row(entry.title, *cells, *rounds.speed_and_spread(speeds))


if __name__ == "__main__":
    main()
