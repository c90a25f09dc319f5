"""Shapes that keep changing, on the CPU, against ONNX Runtime. Prints a Markdown table.

Each measurement reloads the model and calls it once, untimed, with a shape that does not recur.
That packs the weights, and the first call with every other shape is timed.

    python benchmarks/shapes.py [CASE...] [--threads 2] [--rounds 15]
"""

import argparse
import time
from collections.abc import Callable, Iterable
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
SIZES = 40
NEW_TOKENS = 300
# "The old bridge was built in", for GPT-2. SmolLM2 reads other words from these numbers.
PROMPT = [464, 1468, 7696, 373, 3170, 287]
LSTM_FEATURES, LSTM_HIDDEN = 128, 256

Job = Callable[[published.Run], Iterable[Any]]


def lstm() -> Path:
    """Two layers, seeded, over [batch, steps, features]."""

    def export(path: Path) -> None:
        from torch import nn

        layers = zoo.seeded(partial(nn.LSTM, LSTM_FEATURES, LSTM_HIDDEN, 2, batch_first=True))
        module = zoo.by_position(layers, ("input",))
        zoo.export(module, noise("input", 1, 5, LSTM_FEATURES), path, open_axes=(1,))

    return zoo.cached("lstm.onnx", export)


def mobilenet() -> Path:
    def export(path: Path) -> None:
        zoo.export(zoo.vision("mobilenet_v3_small"), zoo.images(2), path, open_axes=(2, 3))

    return zoo.cached("mobilenet_v3_small_any_size.onnx", export)


def noise(name: str, *shape: int) -> zoo.Inputs:
    return {name: np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}


def distinct(lowest: int, highest: int, seed: int = 0) -> list[int]:
    sizes = np.random.default_rng(seed).permutation(np.arange(lowest, highest + 1))
    return [int(size) for size in sizes[:SIZES]]


def calling(calls: list[zoo.Inputs]) -> Job:
    return lambda run: [run(inputs)[0] for inputs in calls]


def encoder_jobs() -> tuple[Job, Job]:
    shapes = np.random.default_rng(0).integers((1, 4), (5, 65), (100, 2))
    return calling([zoo.tokens(1, 3)]), calling([zoo.tokens(*shape) for shape in shapes])


def decoder_jobs(shape: published.CacheShape) -> tuple[Job, Job]:
    decode = partial(published.decode, shape=shape)
    return partial(decode, prompt=PROMPT[:2], count=1), partial(
        decode, prompt=PROMPT, count=NEW_TOKENS
    )


def lstm_jobs() -> tuple[Job, Job]:
    first, *others = (noise("input", 1, n, LSTM_FEATURES) for n in [5, *distinct(10, 200)])
    return calling([first]), calling(others)


def image_jobs() -> tuple[Job, Job]:
    sizes = [(150, 150), *zip(distinct(160, 320), distinct(160, 320, seed=1), strict=True)]
    first, *others = (noise("input", 1, 3, *size) for size in sizes)
    return calling([first]), calling(others)


def text_line_jobs() -> tuple[Job, Job]:
    first, *others = (noise("x", 1, 3, 48, width) for width in [90, *distinct(100, 640)])
    return calling([first]), calling(others)


@dataclass(frozen=True)
class Case:
    title: str
    input: str
    path: Callable[[], Path]
    # Makes the untimed job and the timed one.
    jobs: Callable[[], tuple[Job, Job]]


CASES = {
    "smollm2": Case(
        "SmolLM2-135M",
        f"{NEW_TOKENS} tokens",
        published.smollm2,
        partial(decoder_jobs, published.SMOLLM2_CACHE),
    ),
    "distilgpt2": Case(
        "DistilGPT-2",
        f"{NEW_TOKENS} tokens",
        published.distilgpt2,
        partial(decoder_jobs, published.DISTILGPT2_CACHE),
    ),
    "minilm": Case(
        "MiniLM-L6", "100 batches of up to 4 by 64 tokens", zoo.MODELS["minilm"].onnx, encoder_jobs
    ),
    "lstm": Case(
        f"LSTM, 2 layers of {LSTM_HIDDEN}", f"{SIZES} lengths of 10 to 200", lstm, lstm_jobs
    ),
    "mobilenet": Case(
        "MobileNetV3-small", f"{SIZES} images of 160 to 320 pixels a side", mobilenet, image_jobs
    ),
    "ocr": Case(
        "PP-OCRv4 recogniser",
        f"{SIZES} lines of 100 to 640 pixels",
        partial(published.from_wheel, published.OCR, "*_rec_infer.onnx"),
        text_line_jobs,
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
    warm_up, work = CASES[name].jobs()

    def measure() -> float:
        run = load()
        warm_up(run)
        start = time.perf_counter()
        work(run)
        return time.perf_counter() - start

    return np.concatenate([np.ravel(result) for result in work(load())]), measure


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


def cost_of_a_new_size() -> tuple[float, float]:
    """For BERT-base: the median seconds of a repeated call, and what the first one takes more."""
    run = with_plait(zoo.MODELS["bert_base"].onnx(), 2)
    sentences = [zoo.tokens(batch, length) for length in range(4, 24) for batch in (1, 2)]
    times = np.array([rounds.time_calls(partial(run, each), 0, 2) for each in sentences])
    return float(np.median(times[:, 1])), float(np.median(times[:, 0] - times[:, 1]))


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
    # This comes last, since BERT's memory would count in those readings.
    known, extra = cost_of_a_new_size()
    print(f"BERT-base takes {1e3 * known:.1f} ms, and {1e3 * extra:.2f} ms more at a new size.")


if __name__ == "__main__":
    main()
