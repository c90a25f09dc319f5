"""Quantised models on the CPU, against ONNX Runtime and OpenVINO. Prints Markdown tables.

    python benchmarks/quantized.py [MODEL...] [--threads 2] [--rounds 9] [--avx2]

The int8 files are made by ONNX Runtime's quantisers, except for the published MiniLM.
"""

import argparse
import logging
import os
import statistics
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import cpu
import published
import rounds
import zoo

STATIC = ["resnet50", "mobilenet_v2", "efficientnet_b0"]
MODELS = [*STATIC, "bert_base", "vit_b_16", "minilm"]
# Against ONNX Runtime. A last bit can move a value to the next code, and a deep model magnifies
# that. OpenVINO's answers are not checked, since it rounds in other places, and on AVX2 saturates.
TOLERANCE = 0.1


def quantize(name: str, path: Path) -> None:
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    entry = zoo.MODELS[name]
    if name not in STATIC:
        ops = ["MatMul", "Gemm", "Gather"]
        quantization.quantize_dynamic(entry.onnx(), path, op_types_to_quantize=ops)
        return
    batches = (entry.inputs(1, seed=seed) for seed in range(3))
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        entry.onnx(), path, reader, per_channel=True, activation_type=unsigned
    )


def int8_file(name: str) -> Path:
    if repository := zoo.MODELS[name].published:
        return published.from_hub(repository, "onnx/model_quantized.onnx")
    return zoo.cached(f"{name}-int8.onnx", partial(quantize, name))


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def added_memory(job: tuple[Path, zoo.Inputs]) -> int:
    """What a second copy of a model adds beside its activations. The first pages in the code."""
    import plait

    path, inputs = job
    models, sizes = [], []
    for _ in range(2):
        models.append(plait.load(path, device="cpu"))
        models[-1].run(inputs)
        sizes.append(resident_bytes())
    return sizes[1] - sizes[0] - int(models[-1].explain(**inputs).arena_bytes)


def memory_over_size(path: Path, inputs: zoo.Inputs) -> str:
    (added,) = cpu.map_in_subprocess(added_memory, [(path, inputs)])
    return f"{added / path.stat().st_size:.2f}"


def compare_models(options: argparse.Namespace) -> None:
    peers = cpu.peers_for(options.avx2)
    times_of = [f"{name}, ms" for name in ["plait", *peers]]
    rounds.print_row("Model", *times_of, "Speed", "Spread", "Difference", "Memory over file size")
    rounds.print_row("---", *["---:"] * (len(times_of) + 4))
    speeds = []
    paths = cpu.map_in_subprocess(int8_file, options.models)
    for name, path in zip(options.models, paths, strict=True):
        entry = zoo.MODELS[name]
        job = (path, entry.inputs(1), options.threads)
        setups = [partial(each, *job) for each in (cpu.with_plait, *peers.values())]
        _, error = rounds.run_rounds([setups[0], partial(cpu.with_onnxruntime, *job)], 0, TOLERANCE)
        times, _ = rounds.time_rounds(setups, options.rounds, np.inf)
        speeds.append(np.median(rounds.speed_over_fastest(times)))
        rounds.print_row(entry.title, *rounds.cells_of(times, error), memory_over_size(*job[:2]))
    print(f"\nThe geometric mean of the speeds is {statistics.geometric_mean(speeds):.2f}.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--avx2", action="store_true", help="limits plait and OpenVINO to AVX2")
    options = rounds.parse_options(parser, MODELS, MODELS, rounds=9)
    compare_models(options)


if __name__ == "__main__":
    main()
