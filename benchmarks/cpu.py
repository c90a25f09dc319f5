"""Inference on the CPU, against ONNX Runtime and OpenVINO. Prints a Markdown table.

    python benchmarks/cpu.py [MODEL... | --wide] [--threads 2] [--batch 1] [--rounds 15] [--avx2]

The share of the peak counts the multiplications of a direct convolution, so an algorithm that
needs fewer can exceed 100%.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import peak
import rounds
import wide_zoo
import zoo

MODELS = [
    *("resnet18", "resnet50", "densenet121"),
    *("mobilenet_v3_small", "efficientnet_b0", "shufflenet_v2_x1_5"),
    *("convnext_tiny", "vit_b_16", "bert_base"),
]
ENTRIES = zoo.MODELS | wide_zoo.MODELS
TOLERANCE = 1e-4
# The seeded FCOS magnifies rounding: each runtime is about 1e-4 from float64, and from the others.
WIDE_TOLERANCE = 5e-4

Call = Callable[[], NDArray[Any]]
Ready = tuple[NDArray[Any], rounds.Measure]


def plait_call(path: Path, inputs: zoo.Inputs, threads: int, dtype: str = "float32") -> Call:
    import plait

    plait.set_num_threads(threads)
    model = plait.load(path, device="cpu", dtype=dtype)
    name = model.outputs[0].name

    def call() -> NDArray[Any]:
        output: plait.Tensor = model.run(inputs)[name]
        return output.numpy()

    return call


def onnxruntime_session(path: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Its 8-bit products would otherwise saturate on an x86 without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def onnxruntime_call(path: Path, inputs: zoo.Inputs, threads: int) -> Call:
    session = onnxruntime_session(path, threads)
    return lambda: session.run(None, inputs)[0]


def with_plait(path: Path, inputs: zoo.Inputs, threads: int, dtype: str = "float32") -> Ready:
    call = plait_call(path, inputs, threads, dtype)
    return call(), rounds.repeating(call)


def with_onnxruntime(path: Path, inputs: zoo.Inputs, threads: int) -> Ready:
    call = onnxruntime_call(path, inputs, threads)
    return call(), rounds.repeating(call)


def with_openvino(path: Path, inputs: zoo.Inputs, threads: int) -> Ready:
    # Importing OpenVINO would send telemetry.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    # OpenVINO is faster with fixed shapes, and would choose bfloat16 by default.
    model.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    call = partial(request.infer, inputs, share_inputs=True)
    return call()[0], rounds.repeating(call)


def peers_for(avx2: bool) -> dict[str, Callable[..., Ready]]:
    """With `avx2`, it limits plait and OpenVINO to that. ONNX Runtime cannot be limited."""
    if not avx2:
        return {"ONNX Runtime": with_onnxruntime, "OpenVINO": with_openvino}
    os.environ.update(PLAIT_NO_AVX512="1", ONEDNN_MAX_CPU_ISA="AVX2")
    return {"OpenVINO": with_openvino}


def map_in_subprocess(function: Callable[[Any], Any], arguments: list[Any]) -> list[Any]:
    """Runs map() in another process, since PyTorch's threads must be gone before the timing."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(function, arguments)


def exported(names: list[str]) -> list[tuple[zoo.Entry, Path]]:
    entries = [ENTRIES[name] for name in names]
    return list(zip(entries, map_in_subprocess(zoo.Entry.onnx, entries), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument(
        "--avx2", action="store_true", help="against OpenVINO, which can be limited to AVX2"
    )
    parser.add_argument("--wide", action="store_true", help="the wide zoo, at its own batch sizes")
    options = rounds.parse_options(parser, ENTRIES, MODELS)
    peers = peers_for(options.avx2)
    is_whole = options.wide and options.models == list(MODELS)
    models = exported(list(wide_zoo.MODELS) if is_whole else options.models)
    work = map_in_subprocess(peak.flops_of, [entry for entry, _ in models])
    rate = peak.flops_per_second(options.threads, options.avx2)
    versions = [f"{name} {version(name.replace(' ', ''))}" for name in peers]
    subject = "The wide zoo" if options.wide else f"Inference at batch {options.batch}"
    print(
        f"{subject}, float32{', AVX2' * options.avx2}, {options.threads} "
        f"threads with a peak of {rate / 1e9:.0f} GFLOP/s, against {' and '.join(versions)}. "
        f"Speed is the faster peer's time over plait's: the median of {options.rounds} rounds, "
        "then the lowest and the highest.\n"
    )
    times_of = [f"{name}, ms" for name in ["plait", *peers]]
    rounds.print_row("Model", *times_of, "Speed", "Spread", "Difference", "Share of the peak")
    rounds.print_row("---", *["---:"] * (len(times_of) + 4))
    speeds = []
    tolerance = WIDE_TOLERANCE if options.wide else TOLERANCE
    for (entry, path), flops in zip(models, work, strict=True):
        batch = entry.batch or options.batch
        job = (path, entry.inputs(batch), options.threads)
        setups = [partial(each, *job) for each in (with_plait, *peers.values())]
        times, error = rounds.time_rounds(setups, options.rounds, tolerance)
        speeds.append(np.median(rounds.speed_over_fastest(times)))
        share = batch * flops / np.median(times[0]) / rate
        rounds.print_row(entry.title, *rounds.cells_of(times, error), f"{share:.0%}")
    print(f"\nThe geometric mean of the speeds is {statistics.geometric_mean(speeds):.2f}.\n")


if __name__ == "__main__":
    main()
