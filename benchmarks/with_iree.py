"""Compiles a TOSA file with IREE, for this CPU, and runs it."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]

FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]
# The fastest of the flags that were tried. Some models do not compile with them.
TUNING = [
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
    "--iree-global-opt-use-im2col-for-convs",
    "--iree-llvmcpu-stack-allocation-limit=262144",
]


def build(source: Path, *flags: str) -> Path:
    target = source.with_suffix(".vmfb")
    target.unlink(missing_ok=True)  # A runner may have the earlier one mapped.
    compiler = Path(sys.executable).with_name("iree-compile")
    command = [str(compiler), *FLAGS, *flags, str(source), "-o", str(target)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        # A message may quote a line of weights.
        lines = (line[:400] for line in done.stderr.splitlines()[:20])
        raise RuntimeError("\n".join([f"IREE cannot compile {source}:", *lines]))
    return target


def narrowed(x: NDArray[Any]) -> NDArray[Any]:
    """An input in the dtype that the TOSA function takes."""
    if x.dtype.itemsize == 8:
        x = x.astype(np.float32 if x.dtype.kind == "f" else np.int32)
    return np.asarray(x, order="C").view(f"i{x.dtype.itemsize}" if x.dtype.kind == "u" else x.dtype)


def runner(compiled: Path, threads: int = 1) -> Callable[[Iterable[NDArray[Any]]], Arrays]:
    """Only the first call in a process chooses the number of threads."""
    from iree import runtime

    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    main = runtime.load_vm_flatbuffer_file(str(compiled), driver="local-task").main

    def call(inputs: Iterable[NDArray[Any]]) -> Arrays:
        results = main(*map(narrowed, inputs))
        return [y.to_host().copy() for y in ([results] if hasattr(results, "to_host") else results)]

    return call
