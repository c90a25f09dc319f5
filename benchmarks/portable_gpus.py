"""OpenCL and WebGPU beside CUDA, on one NVIDIA GPU and in float32. Prints a Markdown table.

    python benchmarks/portable_gpus.py [--profile] [DEVICE...]

A call is timed on the host, starting with its inputs on the GPU and ending when the GPU is idle.
The back ends alternate in one process. CUDA uses cuBLAS and cuDNN, with no TF32.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import plait
import zoo
from rounds import difference, print_row, time_calls

ROUNDS = 7
CALLS_PER_ROUND = 10
TOLERANCE = 1e-4

Case = tuple[Any, list[plait.Tensor]]


def matmul_case(device: str) -> Case:
    a, b = np.random.default_rng(0).standard_normal((2, 4096, 4096), "float32")
    inputs = [plait.tensor(x, device=device) for x in (a, b)]
    return plait.trace(plait.matmul, inputs), inputs


def network(name: str, batch: int, device: str) -> Case:
    entry = zoo.MODELS[name]
    inputs = [plait.tensor(x, device=device) for x in entry.inputs(batch).values()]
    return plait.load(entry.onnx(), device=device), inputs


CASES: dict[str, Callable[[str], Case]] = {
    "Matmul, 4096³": matmul_case,
    "ResNet-50, batch 32": partial(network, "resnet50_seeded", 32),
    "ResNet-50, batch 1": partial(network, "resnet50_seeded", 1),
    "MobileNetV3-small, batch 32": partial(network, "mobilenet_v3_small", 32),
    "MiniLM-L6, 32x128": partial(network, "minilm_seeded", 32),
}


def median_milliseconds(model: Any, inputs: list[plait.Tensor]) -> float:
    times = time_calls(lambda: model(*inputs).device.synchronize(), 0, CALLS_PER_ROUND)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("devices", nargs="*", default=["opencl", "webgpu"])
    parser.add_argument("--profile", action="store_true", help="also time each launch")
    options = parser.parse_args()
    names = ["cuda", *options.devices]
    for name in names:
        print(f"{name}: {plait.Device(name).description}")
    columns = [f"{name}, ms" for name in names] + [f"{name}'s speed" for name in names[1:]]
    print()
    print_row("Case", *columns, "Difference")
    print_row("---", *["---:"] * (len(columns) + 1))
    for title, make in CASES.items():
        cases = [make(name) for name in names]
        expected, *answers = (model(*inputs).numpy() for model, inputs in cases)
        error = np.max([difference(x, expected) for x in answers])
        if not error <= TOLERANCE:
            raise SystemExit(f"{title}: the answers differ by {error}")
        times = np.array([[median_milliseconds(*case) for case in cases] for _ in range(ROUNDS)])
        speeds = np.median(times[:, :1] / times[:, 1:], 0)
        print_row(title, *(f"{x:.2f}" for x in [*np.median(times, 0), *speeds]), f"{error:.0e}")
        for model, inputs in cases[1:] if options.profile else []:
            print(model.profile(*inputs).table())


if __name__ == "__main__":
    with plait.no_grad():
        main()
