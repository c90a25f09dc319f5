"""What plait costs apart from its kernels, on the CPU. Prints two Markdown tables.

python benchmarks/overheads.py [--threads 2] [--rounds 15]
"""

import argparse
import os
import timeit
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rounds
import zoo
from starts import Start, start

TOLERANCE = 1e-4
ADDS = 1000

SETUP = """
path, threads = sys.argv[1], int(sys.argv[2])
x = np.sin(np.arange(3 * 224 * 224, dtype="float32")).reshape(1, 3, 224, 224)
"""
STARTS = {
    "plait": """
import plait
plait.set_num_threads(threads)
y = plait.load(path, device="cpu")(x).numpy()
""",
    "ONNX Runtime": """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
y = session.run(None, {"input": x})[0]
""",
}


def compare_starts(options: argparse.Namespace) -> None:
    path = zoo.MODELS["resnet50"].onnx()
    # Without cached bytecode, Python's own compiler would take longer than either runtime.
    bytecode = str(zoo.cache_folder() / "bytecode")
    settings = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}

    def start_each() -> list[Start]:
        return [start(SETUP, work, path, options.threads, **settings) for work in STARTS.values()]

    # The first round fills the caches of files and of bytecode, and is not timed.
    error = rounds.checked_difference([x.answer for x in start_each()], TOLERANCE)
    starts = [start_each() for _ in range(options.rounds)]
    times, memory = np.transpose([[(x.seconds, x.peak_mebibytes) for x in each] for each in starts])
    print("ResNet-50, from the start of Python to the first result.\n")
    titles = [f"{name}, {unit}" for unit in ["ms", "MiB"] for name in STARTS]
    rounds.print_row(*titles[:2], "Speed", "Spread", "Difference", *titles[2:])
    rounds.print_row(*["---:"] * 7)
    rounds.print_row(*rounds.cells_of(times, error), *(f"{x:.0f}" for x in np.median(memory, 1)))


def adding(library: str) -> tuple[NDArray[Any], rounds.Measure]:
    os.environ["PLAIT_DEVICE"] = "cpu"
    a, b = (import_module(library).tensor([1.0, 2, 3, last]) for last in (4, 5))
    timer = timeit.Timer("a + b", globals={"a": a, "b": b})
    return (a + b).numpy(), rounds.repeating(partial(timer.timeit, ADDS))


def main() -> None:
    options = rounds.parse_options(argparse.ArgumentParser(description=__doc__), [], [])
    compare_starts(options)
    print("\nAn eager add of four elements, from Python.\n")
    rounds.print_row("plait, µs", "PyTorch, µs", "Speed", "Spread", "Difference")
    rounds.print_row(*["---:"] * 5)
    # The milliseconds for a thousand adds equal the microseconds for one.
    setups = [partial(adding, library) for library in ["plait", "torch"]]
    rounds.print_row(*rounds.cells_of(*rounds.time_rounds(setups, options.rounds, 0)))


if __name__ == "__main__":
    main()
