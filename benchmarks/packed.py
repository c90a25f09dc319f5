"""Rows times packed weights, at the feed-forward sizes of an 8B model. Prints a Markdown table.

    python benchmarks/packed.py [FORMAT...] [--device cuda] [--rows 1 4] [--dtype float16]

The weights are MatMulNBits in blocks of 32, or float16. On the CPU the peer is ONNX Runtime, and a
format that ends in "-rounded" has `accuracy_level=4`, which lets both round the input to 8 bits.
On a GPU, the answers are checked against plait's on the CPU.
"""

import argparse
import statistics
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import cpu
import peak
import quantized
import rounds
import zoo

FORMATS = ["4", "8", "4-rounded", "8-rounded", "16"]
# Enough layers to exceed any cache.
WIDTH, HIDDEN, LAYERS = 4096, 14336, 8
BLOCK = 32
# A rounding that falls the other way grows through the layers.
ROUNDED_TOLERANCE = 0.03
# Calls that are sent to a GPU before waiting for it.
BURST = 20


def write_layers(name: str, path: Path) -> None:
    from onnx import TensorProto, helper, numpy_helper, save

    bits = int(name.partition("-")[0])
    rng, nodes, weights = np.random.default_rng(0), [], {}
    for i in range(LAYERS):
        depth, columns = (HIDDEN, WIDTH) if i % 2 else (WIDTH, HIDDEN)
        if bits == 16:
            halves = rng.standard_normal((depth, columns), np.float32) / depth**0.5
            weights[f"w{i}"] = halves.astype(np.float16)
            nodes.append(helper.make_node("Cast", [f"w{i}"], [f"f{i}"], to=TensorProto.FLOAT))
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"f{i}"], [f"x{i + 1}"]))
            continue
        table = (columns, depth // BLOCK)
        weights[f"w{i}"] = rng.integers(0, 256, (*table, BLOCK * bits // 8), np.uint8)
        weights[f"s{i}"] = rng.standard_normal(table, np.float32) * 3 / 2**bits / depth**0.5
        sizes: dict[str, Any] = {"K": depth, "N": columns, "bits": bits, "block_size": BLOCK}
        sizes["accuracy_level"] = 4 * name.endswith("rounded")
        names = [f"x{i}", f"w{i}", f"s{i}"], [f"x{i + 1}"]
        nodes.append(helper.make_node("MatMulNBits", *names, domain="com.microsoft", **sizes))
    x, y = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["rows", WIDTH])
        for i in (0, LAYERS)
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    stored = [numpy_helper.from_array(value, key) for key, value in weights.items()]
    graph = helper.make_graph(nodes, "layers", [x], [y], stored)
    save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def seconds_on(device: str, call: rounds.Call) -> float:
    import plait

    def burst() -> None:
        for _ in range(BURST):
            call()
        plait.Device(device).synchronize()

    rounds.time_calls(burst, rounds.WARM_SECONDS, 2)
    return statistics.median(rounds.time_calls(burst, rounds.WARM_SECONDS, 3)) / BURST


@cache
def gpu_bytes_per_second(device: str) -> float:
    """The faster of a kernel that only reads and one that copies."""
    import plait

    x = plait.ones((1 << 14, 1 << 15), device=device)
    read, copy = plait.compile(lambda x: x.sum(1)), plait.compile(lambda x: x + 1)
    return (
        4
        * int(x.size)
        * max(1 / seconds_on(device, lambda: read(x)), 2 / seconds_on(device, lambda: copy(x)))
    )


def on_gpu(path: Path, inputs: zoo.Inputs, options: argparse.Namespace) -> tuple[float, list[str]]:
    import plait

    with plait.no_grad():
        model = plait.load(path, device=options.device, dtype=options.dtype)
        x = plait.tensor(inputs["x0"], device=options.device)
        answers = [model(x).numpy(), plait.load(path, device="cpu")(inputs["x0"]).numpy()]
        error = rounds.checked_difference(
            answers, cpu.TOLERANCE if options.dtype == "float32" else ROUNDED_TOLERANCE
        )
        seconds = seconds_on(options.device, lambda: model(x))
    return seconds, [f"{seconds * 1e3:.3f}", f"{error:.0e}"]


def on_cpu(path: Path, inputs: zoo.Inputs, options: argparse.Namespace) -> tuple[float, list[str]]:
    setups = [
        partial(each, path, inputs, options.threads)
        for each in (cpu.with_plait, cpu.with_onnxruntime)
    ]
    tolerance = ROUNDED_TOLERANCE if "rounded" in path.name else cpu.TOLERANCE
    times, error = rounds.time_rounds(setups, options.rounds, tolerance)
    cells = [*rounds.cells_of(times, error), quantized.memory_over_size(path, inputs)]
    return float(np.median(times[0])), cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, nargs="+", default=[1])
    parser.add_argument("--dtype", default="float32", help="of the activations on a GPU")
    options = rounds.parse_options(parser, FORMATS, FORMATS, rounds=9)
    if options.device == "cpu":
        measure, best = on_cpu, peak.bytes_per_second(options.threads)
        columns = ["ONNX Runtime, ms", "Speed", "Spread", "Difference", "Memory over file size"]
    else:
        measure, best, columns = on_gpu, gpu_bytes_per_second(options.device), ["Difference"]
    print(f"The measured bandwidth is {best / 1e9:.0f} GB/s.\n")
    rounds.print_row("Bits", "Rows", "plait, ms", *columns, "GB/s", "Share of the bandwidth")
    rounds.print_row("---", *["---:"] * (len(columns) + 4))
    for name in options.models:
        path = zoo.cached(f"packed-{name}.onnx", partial(write_layers, name))
        for rows in options.rows:
            inputs = {"x0": np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32)}
            seconds, cells = measure(path, inputs, options)
            rate = path.stat().st_size / seconds
            rounds.print_row(name, str(rows), *cells, f"{rate / 1e9:.0f}", f"{rate / best:.0%}")


if __name__ == "__main__":
    main()
