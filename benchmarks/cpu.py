"""Inference on the CPU, against ONNX Runtime. Prints a Markdown table.

python benchmarks/cpu.py [MODEL...] [--threads 2] [--batch 1] [--turns 15]
"""

import argparse
import multiprocessing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import turns
import zoo

MODELS = ["resnet50", "mobilenet_v3_small", "bert_base", "minilm"]
TOLERANCE = 1e-4


def with_plait(path: Path, inputs: zoo.Inputs, threads: int) -> tuple[NDArray[Any], turns.Turn]:
    import plait

    plait.set_num_threads(threads)
    model = plait.load(path, device="cpu")
    name = model.outputs[0].name

    def call() -> NDArray[Any]:
        output: plait.Tensor = model.run(inputs)[name]
        return output.numpy()

    return call(), turns.repeating(call)


def with_onnxruntime(
    path: Path, inputs: zoo.Inputs, threads: int
) -> tuple[NDArray[Any], turns.Turn]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    call = partial(session.run, None, inputs)
    return call()[0], turns.repeating(call)


def exported(name: str) -> Path:
    return zoo.MODELS[name].onnx()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=1)
    options = turns.parse_options(parser, zoo.MODELS, MODELS)

    # Exporting starts PyTorch's threads, which must be gone before the timing.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        paths = pool.map(exported, options.models)

    turns.print_header("Inference", "ONNX Runtime", version("onnxruntime"), options)
    for name, path in zip(options.models, paths, strict=True):
        entry = zoo.MODELS[name]
        inputs = entry.inputs(options.batch)
        job = (path, inputs, options.threads)
        cells = turns.compare(
            partial(with_plait, *job), partial(with_onnxruntime, *job), options.turns, TOLERANCE
        )
        shape = next(iter(inputs.values())).shape
        turns.print_row(entry.title, "x".join(map(str, shape)), *cells)


if __name__ == "__main__":
    main()
