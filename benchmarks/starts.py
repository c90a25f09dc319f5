"""Times a new process up to its first result."""

import os
import subprocess
import sys
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Prints the start of the answer, and then the figures. A sandbox may not report VmHWM.
PROGRAM = """
import sys, time
import numpy as np
{setup}
begun = time.perf_counter()
{work}
seconds = time.perf_counter() - begun
print(*y.flat[:1000], flush=True)
peaks = (line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, next(peaks, "nan"))
"""


class Start(NamedTuple):
    answer: NDArray[Any]
    # The time since Python started, and the time of `work` alone.
    seconds: float
    seconds_of_work: float
    peak_mebibytes: float


def start(setup: str, work: str, *arguments: object, **variables: str) -> Start:
    """`setup` and `work` both see `np` and `sys.argv`. `work` must leave an array in `y`."""
    command = [sys.executable, "-c", PROGRAM.format(setup=setup, work=work), *map(str, arguments)]
    settings = os.environ | variables
    begun = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=settings) as process:
        assert process.stdout is not None
        answer = process.stdout.readline()
        seconds = time.perf_counter() - begun
        figures = process.stdout.read()
    if process.returncode != 0:
        sys.exit(f"a new process ended with the status {process.returncode}")
    seconds_of_work, kibibytes = map(float, figures.split())
    return Start(np.array(answer.split(), float), seconds, seconds_of_work, kibibytes / 1024)
