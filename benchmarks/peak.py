"""This CPU's peak float32 FLOP rate, and the FLOPs that a model needs."""

import ctypes
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import zoo

# Twelve sums hide the latency of two FMA units, and fit in the registers of every CPU.
LOOP = """
typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
volatile vector sink;
long multiply_adds(long rounds) {
  vector sums[12], a = sink, b = sink;
  for (int i = 0; i < 12; ++i) sums[i] = sink;
  for (long round = 0; round < rounds; ++round)
    for (int i = 0; i < 12; ++i) sums[i] = sums[i] * a + b;
  for (int i = 0; i < 12; ++i) sink = sums[i];
  return rounds * 12 * (sizeof(vector) / sizeof(float));
}
"""
ROUNDS = 10_000_000
TRIES = 9


@cache
def flops_per_second(threads: int, avx2: bool = False) -> float:
    """The best of a few runs of a loop that does nothing else."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "loop.so")
        command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", str(library)]
        subprocess.run(command + ["-mno-avx512f"] * avx2, input=LOOP, text=True, check=True)
        loop = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_long)(
            ("multiply_adds", ctypes.CDLL(str(library)))
        )
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIES):
            start = time.perf_counter()
            done = sum(pool.map(loop, [ROUNDS] * threads))
            rates.append(2 * done / (time.perf_counter() - start))
    return float(max(rates))


def flops_of(entry: zoo.Entry) -> int:
    """The FLOPs of a model's matmuls and convolutions at batch 1, as PyTorch counts them."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    module = entry.module()
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        module(*map(torch.from_numpy, entry.inputs(1).values()))
    return int(counter.get_total_flops())
