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
from typing import Any

import numpy as np

import cpu
import peak
import published
import rounds
import zoo

STATIC = ["resnet50", "mobilenet_v2", "efficientnet_b0"]
MODELS = [*STATIC, "bert_base", "vit_b_16", "minilm"]
# Against ONNX Runtime. A last bit can move a value to the next code, and a deep model magnifies
# that. OpenVINO's answers are not checked, since it rounds in other places, and on AVX2 saturates.
TOLERANCE = 0.1

# The feed-forward layers of a model of 8B parameters: enough of them to exceed any cache.
WIDTH, HIDDEN, LAYERS = 4096, 14336, 8
BLOCK = 32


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


def write_packed_layers(bits: int, path: Path) -> None:
    from onnx import TensorProto, helper, numpy_helper, save

    rng, nodes, weights = np.random.default_rng(0), [], []
    for i in range(LAYERS):
        depth, columns = (HIDDEN, WIDTH) if i % 2 else (WIDTH, HIDDEN)
        codes = rng.integers(0, 256, (columns, depth // BLOCK, BLOCK * bits // 8), np.uint8)
        scales = rng.standard_normal(codes.shape[:2], np.float32) * 3 / 2**bits / depth**0.5
        weights.append(numpy_helper.from_array(codes, f"w{i}"))
        weights.append(numpy_helper.from_array(scales, f"s{i}"))
        sizes: dict[str, Any] = {"K": depth, "N": columns, "bits": bits, "block_size": BLOCK}
        names = [f"x{i}", f"w{i}", f"s{i}"], [f"x{i + 1}"]
        nodes.append(helper.make_node("MatMulNBits", *names, domain="com.microsoft", **sizes))
    x, y = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, WIDTH]) for i in (0, LAYERS)
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def compare_models(options: argparse.Namespace) -> None:
    peers = {"ONNX Runtime": cpu.with_onnxruntime, "OpenVINO": cpu.with_openvino}
    if options.avx2:
        del peers["ONNX Runtime"]
    times_of = [f"{name}, ms" for name in ["plait", *peers]]
    rounds.print_row("Model", *times_of, "Speed", "Spread", "Difference")
    rounds.print_row("---", *["---:"] * (len(times_of) + 3))
    speeds = []
    paths = cpu.map_in_subprocess(int8_file, options.models)
    for name, path in zip(options.models, paths, strict=True):
        entry = zoo.MODELS[name]
        job = (path, entry.inputs(1), options.threads)
        setups = [partial(each, *job) for each in (cpu.with_plait, *peers.values())]
        _, error = rounds.run_rounds([setups[0], partial(cpu.with_onnxruntime, *job)], 0, TOLERANCE)
        times, _ = rounds.time_rounds(setups, options.rounds, np.inf)
        speeds.append(np.median(rounds.speed_over_fastest(times)))
        rounds.print_row(entry.title, *rounds.cells_of(times, error))
    print(f"\nThe geometric mean of the speeds is {statistics.geometric_mean(speeds):.2f}.\n")


def compare_packed_layers(options: argparse.Namespace) -> None:
    times_of = ["plait, ms", "ONNX Runtime, ms"]
    rounds.print_row(
        "Weights", *times_of, "Speed", "Spread", "Difference", "GB/s", "Share of the peak"
    )
    rounds.print_row("---", *["---:"] * 7)
    row = {"x0": np.random.default_rng(0).standard_normal((1, WIDTH), np.float32)}
    for bits in (4, 8):
        path = zoo.cached(f"layers-{bits}-bit.onnx", partial(write_packed_layers, bits))
        job = (path, row, options.threads)
        setups = [partial(each, *job) for each in (cpu.with_plait, cpu.with_onnxruntime)]
        times, error = rounds.time_rounds(setups, options.rounds, cpu.TOLERANCE)
        rate = path.stat().st_size / np.median(times[0])
        share = rate / peak.bytes_per_second(options.threads)
        cells = rounds.cells_of(times, error)
        rounds.print_row(f"{bits} bits", *cells, f"{rate / 1e9:.0f}", f"{share:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--avx2", action="store_true", help="limits plait and OpenVINO to AVX2")
    options = rounds.parse_options(parser, MODELS, MODELS, rounds=9)
    if options.avx2:
        os.environ.update(PLAIT_NO_AVX512="1", ONEDNN_MAX_CPU_ISA="AVX2")
    compare_models(options)
    if not options.avx2:
        compare_packed_layers(options)


if __name__ == "__main__":
    main()
