"""This CPU's peak float32 FLOP rate and memory bandwidth, and the FLOPs that a model needs."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import zoo

# Twelve sums hide the latency of two FMA units, and fit in the registers of every CPU.
LOOPS = """
typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__), aligned(4)));
volatile vector sink;
long multiply_adds(long rounds) {
  vector sums[12], a = sink, b = sink;
  for (int i = 0; i < 12; ++i) sums[i] = sink;
  for (long round = 0; round < rounds; ++round)
    for (int i = 0; i < 12; ++i) sums[i] = sums[i] * a + b;
  for (int i = 0; i < 12; ++i) sink = sums[i];
  return rounds * 12 * (sizeof(vector) / sizeof(float));
}
long read_bytes(const vector* first, long bytes) {
  const long count = bytes / sizeof(vector) / 4;
  vector sum = sink;
  for (const vector* x = first; x < first + count; ++x) {
    for (int i = 0; i < 4; ++i) __builtin_prefetch((const char*)(x + i * count) + 2048);
    sum += (x[0] + x[count]) + (x[2 * count] + x[3 * count]);
  }
  sink = sum;
  return bytes;
}
"""
ROUNDS = 10_000_000
TRIES = 9


def compiled(name: str, arguments: list[Any], avx2: bool = False) -> Callable[..., int]:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "loops.so")
        command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", str(library)]
        subprocess.run(command + ["-mno-avx512f"] * avx2, input=LOOPS, text=True, check=True)
        return ctypes.CFUNCTYPE(ctypes.c_long, *arguments)((name, ctypes.CDLL(str(library))))


def best_rate(work: Callable[[Any], int], jobs: list[Any]) -> float:
    """Each job has a thread, and returns how much it did."""
    rates = []
    with ThreadPoolExecutor(len(jobs)) as pool:
        for _ in range(TRIES):
            start = time.perf_counter()
            done = sum(pool.map(work, jobs))
            rates.append(done / (time.perf_counter() - start))
    return max(rates)


@cache
def flops_per_second(threads: int, avx2: bool = False) -> float:
    """The best of a few runs of a loop that does nothing else."""
    return 2 * best_rate(compiled("multiply_adds", [ctypes.c_long], avx2), [ROUNDS] * threads)


@cache
def bytes_per_second(threads: int) -> float:
    """The same for a loop that only reads memory, in four streams for each thread."""
    read = compiled("read_bytes", [ctypes.c_void_p, ctypes.c_long])
    parts = np.ones((threads, (256 << 20) // threads), np.float32)
    return best_rate(lambda part: read(part.ctypes.data, part.nbytes), list(parts))


def flops_of(entry: zoo.Entry) -> int:
    """The FLOPs of a model's matmuls and convolutions at batch 1, as PyTorch counts them."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    module = entry.module()
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        module(*map(torch.from_numpy, entry.inputs(1).values()))
    return int(counter.get_total_flops())
