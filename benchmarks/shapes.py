"""Shapes that keep changing, on the CPU, against ONNX Runtime. Prints a Markdown table.

Each measurement reloads the model and calls it once, untimed, with a shape that does not recur.
That packs the weights, and the first call with every other shape is timed.

    python benchmarks/shapes.py [CASE...] [--threads 2] [--rounds 15]
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cpu
import memory
import published
import rounds
import zoo

TOLERANCE = 1e-4
LENGTHS = np.random.default_rng(0).integers(4, 65, 200)
SENTENCES = [zoo.tokens(1, int(length), seed) for seed, length in enumerate(LENGTHS)]
# "The old bridge was built in"
PROMPT = [464, 1468, 7696, 373, 3170, 287]
NEW_TOKENS = 30


def embed(run: published.Run, sentences: list[zoo.Inputs]) -> NDArray[Any]:
    return np.concatenate([np.asarray(run(sentence)[0])[0] for sentence in sentences])


@dataclass(frozen=True)
class Case:
    title: str
    input: str
    path: Callable[[], Path]
    warm_up: Callable[[published.Run], NDArray[Any]]
    work: Callable[[published.Run], NDArray[Any]]


CASES = {
    "minilm": Case(
        "MiniLM-L6",
        f"{len(LENGTHS)} sentences of {LENGTHS.min()} to {LENGTHS.max()} tokens",
        zoo.MODELS["minilm"].onnx,
        partial(embed, sentences=[zoo.tokens(1, 3)]),
        partial(embed, sentences=SENTENCES),
    ),
    "distilgpt2": Case(
        "DistilGPT-2",
        f"{NEW_TOKENS} tokens after a prompt of {len(PROMPT)}",
        published.distilgpt2,
        partial(published.decode, prompt=PROMPT[:2], count=1),
        partial(published.decode, prompt=PROMPT, count=NEW_TOKENS),
    ),
}


def with_plait(path: Path, threads: int) -> published.Run:
    import plait

    plait.set_num_threads(threads)
    model = plait.load(path, device="cpu")
    return lambda inputs: [output.numpy() for output in model.run(inputs).values()]


def with_onnxruntime(path: Path, threads: int) -> published.Run:
    return partial(cpu.onnxruntime_session(path, threads).run, None)


def setup(name: str, load: Callable[[], published.Run]) -> tuple[NDArray[Any], rounds.Measure]:
    case = CASES[name]

    def measure() -> float:
        run = load()
        case.warm_up(run)
        start = time.perf_counter()
        case.work(run)
        return time.perf_counter() - start

    return case.work(load()), measure


def memory_with_distinct_shapes() -> dict[int, float]:
    """The resident MiB after each count of shapes, none of which recurs."""
    run = with_plait(CASES["minilm"].path(), 2)
    shapes = [(batch, length) for batch in range(1, 9) for length in range(4, 129)]
    readings = {}
    for count, (batch, length) in enumerate(np.random.default_rng(0).permutation(shapes), 1):
        run(zoo.tokens(batch, length))
        if count in (1, 250, 500, len(shapes)):
            readings[count] = memory.read_memory()[0] / 2**20
    return readings


def path_of(name: str) -> Path:
    return CASES[name].path()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options = rounds.parse_options(parser, CASES, CASES)
    paths = cpu.map_in_subprocess(path_of, options.models)
    rounds.print_header("Changing shapes", "ONNX Runtime", version("onnxruntime"), options)
    for name, path in zip(options.models, paths, strict=True):
        ours, theirs = (
            partial(setup, name, partial(load, path, options.threads))
            for load in (with_plait, with_onnxruntime)
        )
        rounds.print_row(
            CASES[name].title,
            CASES[name].input,
            *rounds.compare(ours, theirs, options.rounds, TOLERANCE),
        )
    readings = [
        f"{mib:.0f} MiB after {count}" for count, mib in memory_with_distinct_shapes().items()
    ]
    print(f"\nMiniLM-L6 on shapes that never recur: {', '.join(readings)}.")


if __name__ == "__main__":
    main()
