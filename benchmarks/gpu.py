"""plait on an NVIDIA GPU, against PyTorch: eager, as a CUDA graph and compiled. Prints Markdown.

    python benchmarks/gpu.py [CASE... | --wide] [--dtype bfloat16] [--quick] [--profile]

The compiled function is captured in one CUDA graph too, which is replayed directly. That is faster
than the graphs of torch.compile itself, which check guards and copy inputs in each call.

A call is timed on the host, starting with its inputs on the GPU and ending when the GPU is idle.
Each case has a process, in which the runtimes alternate. The processes export and compile
concurrently, but tune and measure one at a time. An error is the distance from PyTorch's float32
result, relative to that result's norm.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import plait
import rounds
from gpu_cases import CASES, NAMED, WIDE, Call, Case, Inference, as_graph
from starts import start

ROUNDS = 9
SECONDS_PER_ROUND = 0.04
# plait's error may be this many times PyTorch's worst, or else this small.
ERROR_RATIO, SMALL_ERROR = 2, 5e-3
MODES = ["Eager", "CUDA graph", "Compiled graph"]
# For each stage of measure(), whether the processes run it concurrently.
STAGES = [True, False, True, False]
# Each case holds up to 6 GiB of the GPU until the others of its group are done.
MOST_AT_ONCE = 13

SETUP = """
import plait
inputs = dict(np.load(sys.argv[3]))
"""
FIRST_CALL = 'y = plait.load(sys.argv[1], device="cuda", dtype=sys.argv[2])(**inputs).numpy()'


def seconds_of(call: Call) -> float:
    def waited() -> None:
        call()
        torch.cuda.synchronize()

    return statistics.median(rounds.time_calls(waited, SECONDS_PER_ROUND, rounds.MIN_CALLS))


def floor_of(case: Case, eager: Call) -> float:
    """A lower bound in seconds, from this GPU's measured arithmetic and memory throughput."""
    # The FLOP counter cannot see into PyTorch's fused attention.
    torch.backends.mha.set_fastpath_enabled(False)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        eager()
    x = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    flops_per_second = 2 * len(x) ** 3 / seconds_of(lambda: x @ x)
    large = x.repeat(8, 1)
    bytes_per_second = 2 * large.nbytes / seconds_of(large.clone)
    return max(counter.get_total_flops() / flops_per_second, case.least_bytes() / bytes_per_second)


def starts_of(case: Inference, dtype: str) -> list[float]:
    """From the file to the first result in a new process, with an empty cache and a warm one."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/inputs.npz", allow_pickle=False, **case.inputs)
        job = (SETUP, FIRST_CALL, case.path, dtype, f"{folder}/inputs.npz")
        settings = {"PLAIT_CACHE_DIR": folder, "CUDA_CACHE_PATH": folder}
        return [start(*job, **settings).seconds_of_work for _ in range(2)]


def measure(case: Case, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Pauses after each of the STAGES, and yields its figures after the last."""
    torch.backends.cudnn.allow_tf32 = False
    dtype = getattr(torch, options.dtype)
    calls, answers, gibibytes = [], [], []

    def enter(make: Call, used: Call = torch.cuda.memory_reserved) -> None:
        torch.cuda.empty_cache()
        before = used()
        calls.append(make())
        answers.append(case.answer(calls[-1]))
        gibibytes.append((used() - before) / 2**30)

    case.prepare()
    yield {}
    torch.backends.cudnn.benchmark = False
    expected = case.answer(case.with_torch(torch.float32))
    torch.backends.cudnn.benchmark = True
    enter(lambda: case.with_torch(dtype))
    enter(lambda: as_graph(case.with_torch(dtype)))
    yield {}
    if not options.quick:
        enter(lambda: as_graph(case.with_torch(dtype, compiled=True)))
    yield {}
    enter(lambda: case.with_plait(options.dtype), lambda: -torch.cuda.mem_get_info()[0])
    errors = [np.linalg.norm(x - expected) / np.linalg.norm(expected) for x in answers]
    if not errors[-1] <= max(ERROR_RATIO * max(errors[:-1]), SMALL_ERROR):
        raise RuntimeError(f"plait's error is {errors[-1]}, and PyTorch's are {errors[:-1]}")
    times = np.array([[seconds_of(call) for call in calls] for _ in range(ROUNDS)]).T
    fastest = np.argmin(np.median(times[:-1], 1))
    if options.profile:
        print(case.title, case.subject.profile(*case.arguments).table(), sep="\n", file=sys.stderr)
    # A start takes seconds, which is too long for a whole zoo.
    starts = (
        starts_of(case, options.dtype) if isinstance(case, Inference) and not options.wide else []
    )
    yield {
        "milliseconds": 1e3 * np.median(times, 1),
        "speeds": times[fastest] / times[-1],
        "errors": [errors[-1], errors[fastest]],
        "memory": [gibibytes[-1], gibibytes[fastest]],
        "floor": 1e3 * floor_of(case, calls[0]),
        "starts": starts,
    }


def serve(name: str, options: argparse.Namespace, pipe: Connection) -> None:
    stages = measure(CASES[name], options)
    while pipe.recv():
        pipe.send(next(stages))


def run_stages(cases: list[str], options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """A case that fails is left out, after its process has said why."""
    context = multiprocessing.get_context("spawn")
    pipes, figures = {}, {}
    for name in cases:
        pipes[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, options, theirs)).start()
        theirs.close()
    for side_by_side in STAGES:
        begun = time.perf_counter()
        for names in [list(pipes)] if side_by_side else [[name] for name in pipes]:
            for name in names:
                pipes[name].send(True)
            for name in names:
                try:
                    figures[name] = pipes[name].recv()
                except EOFError:
                    del pipes[name]
        print(f"A stage took {time.perf_counter() - begun:.0f} s.", file=sys.stderr)
    for pipe in pipes.values():
        pipe.send(False)
    return {name: figures[name] for name in pipes}


def print_tables(results: dict[str, dict[str, Any]], modes: list[str]) -> None:
    rounds.print_row("Case", *modes, "plait", "Speed", "Spread", "Floor", "plait over the floor")
    rounds.print_row("---", *["---:"] * (len(modes) + 5))
    for name, x in results.items():
        rounds.print_row(
            CASES[name].title,
            *(f"{each:.2f}" for each in x["milliseconds"]),
            *rounds.speed_and_spread(x["speeds"]),
            f"{x['floor']:.3f}",
            f"{x['milliseconds'][-1] / x['floor']:.1f}",
        )
    inferences = [x for name, x in results.items() if isinstance(CASES[name], Inference)]
    if speeds := [np.median(x["speeds"]) for x in inferences]:
        print(f"\nFor inference, the geometric mean is {statistics.geometric_mean(speeds):.2f}.")
    print()
    titles = ["Error", "PyTorch's", "GiB", "PyTorch's", "Cold start, s", "Warm start, s"]
    rounds.print_row("Case", *titles)
    rounds.print_row("---", *["---:"] * len(titles))
    for name, x in results.items():
        cells = [f"{each:.1e}" for each in x["errors"]]
        cells += [f"{each:.2f}" for each in x["memory"] + x["starts"]]
        rounds.print_row(CASES[name].title, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--wide", action="store_true", help="the cases of the wide zoo")
    parser.add_argument("--dtype", default="bfloat16", choices=["float16", "bfloat16"])
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile")
    parser.add_argument("--profile", action="store_true", help="also time each of plait's launches")
    options = parser.parse_args()
    options.cases = options.cases or list(WIDE if options.wide else NAMED)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    try:
        device = plait.Device("cuda")
    except plait.Error as error:
        parser.exit(1, f"{error}\n")

    print(f"{device.description}, PyTorch {torch.__version__}, {options.dtype}, in milliseconds\n")
    results: dict[str, dict[str, Any]] = {}
    for first in range(0, len(options.cases), MOST_AT_ONCE):
        results |= run_stages(options.cases[first : first + MOST_AT_ONCE], options)
    print_tables(results, MODES[:-1] if options.quick else MODES)
    sys.exit(len(results) < len(options.cases))


if __name__ == "__main__":
    main()
