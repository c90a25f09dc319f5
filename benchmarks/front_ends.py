"""Every model of the PyTorch and Keras zoos, by each route into plait and out again as TOSA.

    python benchmarks/front_ends.py [--no-timing] [NAME...]

A route's figure is its largest difference from the framework, relative to the largest output.
IREE's is its difference from plait. The script fails if one is beyond its tolerance.
† marks a model that IREE compiles only without the flags that tune it.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import keras_zoo
import plait
import rounds
import torch_zoo
import with_iree
import zoo
from with_iree import Arrays
from zoo import Inputs

TOLERANCE = 1e-4
IREE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Subject:
    title: str
    # The first of the two files is also exported to TOSA.
    files: tuple[Callable[[], Path], Callable[[], Path]]
    inputs: Callable[[], Inputs]
    expected: Callable[[], Arrays]


TABLES = {
    ("PyTorch", ".pt2", "ONNX"): {
        f"torch/{name}": Subject(each.title, (each.pt2, each.onnx), each.inputs, each.expected)
        for name, each in torch_zoo.MODELS.items()
    },
    ("Keras", ".keras", ".h5"): {
        f"keras/{name}": Subject(each.title, (each.keras, each.h5), each.inputs, each.expected)
        for name, each in keras_zoo.MODELS.items()
    },
}


def run(model: plait.Model, inputs: Inputs) -> Arrays:
    return [y.numpy() for y in model.run(inputs).values()]


def difference(answers: Arrays, expected: Arrays) -> float:
    pairs = zip(answers, expected, strict=True)
    return float(np.max([rounds.difference(answer, wanted) for answer, wanted in pairs]))


def in_plait(path: Path, inputs: Inputs, threads: int) -> tuple[NDArray[Any], rounds.Measure]:
    plait.set_num_threads(threads)
    call = partial(run, plait.load(path, device="cpu"), inputs)
    return call()[0], rounds.repeating(call)


def in_iree(compiled: Path, inputs: Arrays, threads: int) -> tuple[NDArray[Any], rounds.Measure]:
    call = partial(with_iree.runner(compiled, threads), inputs)
    return call()[0], rounds.repeating(call)


def print_model(subject: Subject, folder: Path, options: argparse.Namespace) -> bool:
    """Prints a model's row, and returns whether all its answers are right."""
    inputs = subject.inputs()
    paths = [file() for file in subject.files]
    errors = [difference(run(plait.load(path), inputs), subject.expected()) for path in paths]

    model = plait.load(paths[0], device="cpu")
    model.save(folder / "model.mlir", shapes={name: x.shape for name, x in inputs.items()})
    title = subject.title
    try:
        compiled = with_iree.build(folder / "model.mlir", *with_iree.TUNING)
    except RuntimeError:
        compiled, title = with_iree.build(folder / "model.mlir"), f"{title} †"
    arguments = [inputs[spec.name] for spec in model.inputs]
    iree_error = difference(with_iree.runner(compiled)(arguments), run(model, inputs))

    is_right = all(error <= TOLERANCE for error in errors) and iree_error <= IREE_TOLERANCE
    times = [""] * 3
    if is_right and options.timing:
        ours = partial(in_plait, paths[0], inputs, options.threads)
        theirs = partial(in_iree, compiled, arguments, options.threads)
        times = rounds.compare(ours, theirs, options.rounds, IREE_TOLERANCE)[:3]
    rounds.print_row(title, *(f"{error:.0e}" for error in [*errors, iree_error]), *times)
    return is_right


def from_module(inputs: Inputs, threads: int) -> tuple[NDArray[Any], rounds.Measure]:
    plait.set_num_threads(threads)
    call = partial(run, torch_zoo.open_distilbert(), inputs)
    return call()[0], rounds.repeating(call)


def print_distilbert(options: argparse.Namespace) -> None:
    """Both routes keep the batch size and the length dynamic."""
    module = zoo.by_position(torch_zoo.distilbert(), tuple(torch_zoo.plain_tokens()))
    print()
    rounds.print_row("DistilBERT", "from_torch, ms", "ONNX, ms", "Speed", "Spread", "Difference")
    rounds.print_row("---", *["---:"] * 5)
    with tempfile.TemporaryDirectory() as folder:
        path = zoo.export(module, torch_zoo.plain_tokens(2), Path(folder, "model.onnx"))
        for batch, length in [(1, 16), (8, 64)]:
            inputs = torch_zoo.plain_tokens(batch, length=length)
            ours = partial(from_module, inputs, options.threads)
            theirs = partial(in_plait, path, inputs, options.threads)
            rounds.print_row(
                f"{batch}x{length}", *rounds.compare(ours, theirs, options.rounds, TOLERANCE)
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--no-timing", dest="timing", action="store_false")
    names = [name for table in TABLES.values() for name in table] + ["distilbert"]
    options = rounds.parse_options(parser, names, names, rounds.MIN_ROUNDS)
    versions = (f"{name} {version(name)}" for name in ("torch", "keras", "iree-base-compiler"))
    print(f"{', '.join(versions)}; float32, batch 1, {options.threads} threads.")

    wrong = []
    for heading, table in TABLES.items():
        print()
        rounds.print_row(*heading, "TOSA in IREE", "plait, ms", "IREE, ms", "Speed")
        rounds.print_row("---", *["---:"] * 6)
        for name in filter(options.models.__contains__, table):
            with tempfile.TemporaryDirectory() as folder:
                if not print_model(table[name], Path(folder), options):
                    wrong.append(name)
    if options.timing and "distilbert" in options.models:
        print_distilbert(options)
    if wrong:
        sys.exit(f"beyond the tolerance: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
