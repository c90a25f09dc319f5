"""Latency and error on an NVIDIA GPU, beside PyTorch replayed as a CUDA graph.

    python benchmarks/gpu.py [--dtype float16 ...] [--batch 1 ...] [MODEL...]

A call is timed on the host, from inputs that lie on the GPU until the GPU is idle again. The two
runtimes take turns in one process. PyTorch gets channels-last images, tuned convolutions and static
inputs, and no TF32. An error is the largest difference from PyTorch's float32 on the CPU, as a
share of the largest output.
"""

import argparse
import copy
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import from_dlpack

import plait
import zoo

MODELS = ["resnet50_seeded", "mobilenet_v3_small", "bert_base", "minilm_seeded"]
TURNS = 15
CALLS_IN_A_TURN = 40
# The first call compiles, and the second tunes and captures.
WARMUP_CALLS = 3

Call = Callable[[], Any]


def torch_graph(module: torch.nn.Module, inputs: zoo.Inputs, dtype: str) -> Call:
    """Replays `module` as a CUDA graph, and gives its output."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    wanted = getattr(torch, dtype)

    def place(x: Any) -> Any:
        return x.to("cuda", wanted, memory_format=torch.channels_last)

    module = place(copy.deepcopy(module))
    tensors = map(torch.from_numpy, inputs.values())
    arguments = [place(x) if x.is_floating_point() else x.cuda() for x in tensors]
    graph = torch.cuda.CUDAGraph()
    with torch.inference_mode():
        for _ in range(WARMUP_CALLS):
            module(*arguments)
        with torch.cuda.graph(graph):
            output = module(*arguments)

    def call(_captured: object = (module, arguments)) -> torch.Tensor:
        graph.replay()
        result: torch.Tensor = output
        return result

    return call


def error_of(output: Any, expected: NDArray[Any]) -> float:
    actual = from_dlpack(output).float().cpu().numpy()
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def median_milliseconds(call: Call, wait: Call) -> float:
    times = []
    for _ in range(CALLS_IN_A_TURN):
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def compare(entry: zoo.Entry, module: torch.nn.Module, dtype: str, batch: int) -> list[str]:
    inputs = entry.inputs(batch)
    model = plait.load(entry.onnx(), device="cuda", dtype=dtype)
    arguments = [plait.tensor(x, device="cuda") for x in inputs.values()]
    calls = [lambda: model(*arguments), torch_graph(module, inputs, dtype)]
    for call in calls * WARMUP_CALLS:
        call()

    wait = model.device.synchronize
    turns = [[median_milliseconds(call, wait) for call in calls] for _ in range(TURNS)]
    ratios = [theirs / ours for ours, theirs in turns]
    expected = zoo.run_torch(module, inputs)
    return [
        *(f"{statistics.median(times):.3f}" for times in zip(*turns, strict=True)),
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        *(f"{error_of(call(), expected):.1e}" for call in calls),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(zoo.MODELS))
    parser.add_argument("--dtype", action="append", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--batch", action="append", type=int)
    options = parser.parse_args()
    if unknown := set(options.models) - set(zoo.MODELS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    try:
        device = plait.Device("cuda")
    except plait.Error as error:
        parser.exit(1, f"{error}\n")

    print(f"{device.description}, PyTorch {torch.__version__}, {TURNS} turns\n")
    print("| Model | dtype | Batch | plait, ms | PyTorch, ms | Speed | plait's error | PyTorch's |")
    print("|---|---|---|---|---|---|---|---|")
    for name in options.models:
        entry = zoo.MODELS[name]
        module = entry.module()
        for dtype, batch in itertools.product(options.dtype or ["float16"], options.batch or [1]):
            cells = [entry.title, dtype, str(batch), *compare(entry, module, dtype, batch)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
