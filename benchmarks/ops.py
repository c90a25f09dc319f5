"""Times every public op beside PyTorch, eagerly, and prints the slowest first.

python benchmarks/ops.py [--device cuda] [--groups large,backward] ['regex of the call']
"""

from __future__ import annotations

import argparse
import re
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

import plait
from op_cases import Case, cases, peer_on
from rounds import Call, print_row, time_calls

ROUNDS = 3
# Calls that have taken this long get no more rounds.
ENOUGH_SECONDS = 0.03
# Untimed calls come first. They outlast the spinning of the other library's threads.
WARM_SECONDS = 0.006
TIMED_SECONDS = 0.006
# A GPU is waited for after this many calls, so that launching overlaps with running.
CALLS_IN_FLIGHT = 8
SLOWEST_ACCEPTED = 0.7
# The difference that is allowed, as a share of the answer's norm.
TOLERANCE = {"float64": 1e-6, "float16": 2e-2, "bfloat16": 1e-1}
USUAL_TOLERANCE = 2e-3
# Their answers are random, or depend on the order of ties.
UNCHECKED = ("rand", "dropout", "topk")


class Group(NamedTuple):
    large: bool = True
    backward: bool = False
    dtype: str = "float32"
    # Matrices are transposed in memory, and images have their channels last.
    permuted: bool = False


GROUPS = {
    "large": Group(),
    "backward": Group(backward=True),
    "small": Group(large=False),
    "small-backward": Group(large=False, backward=True),
    "permuted": Group(permuted=True),
    **{dtype: Group(dtype=dtype) for dtype in ["float16", "bfloat16", "float64", "int32", "uint8"]},
}


class Timing(NamedTuple):
    speed: float
    call: str
    group: str
    ours: float
    theirs: float


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def device() -> str:
    return plait.get_device().name


def operand(library: Any, x: NDArray[Any], group: Group) -> Any:
    is_real = x.dtype.kind == "f"
    if is_real and "int" in group.dtype:
        x = np.floor(np.abs(x) * 20) % 100 + 1
    order = list(range(x.ndim))
    if group.permuted and x.ndim > 1:
        order.append(order.pop(int(x.ndim > 2)))
    # Both libraries get the same rounding, from float32.
    x = x.transpose(order).astype(np.float32 if is_real else x.dtype, order="C")
    y = library.tensor(x, device=device())
    if is_real:
        y = y.astype(group.dtype) if library is plait else y.to(getattr(torch, group.dtype))
    y = y.permute(*np.argsort(order).tolist()) if x.ndim > 1 else y
    return y.detach().requires_grad_() if is_real and group.backward else y


def call_of(library: Any, case: Case, group: Group) -> Call | None:
    """None if the group is that of gradients, and the op has none."""
    function = case.function(vars(plait) if library is plait else peer_on(device()))
    operands = [operand(library, x, group) for x in case.arrays]
    if not group.backward:
        return lambda: function(*operands)
    y = as_list(function(*operands))[0]
    if not y.requires_grad:
        return None
    dy = operand(library, np.random.default_rng(1).standard_normal(y.shape), Group())
    used = {ord(name) - ord("a") for name in re.findall(r"\b[a-z]\b(?!\.detach)", case.source)}
    leaves = [x for i, x in enumerate(operands) if x.requires_grad and i in used]
    grad = plait.grad if library is plait else torch.autograd.grad
    return lambda: grad([as_list(function(*operands))[0]], leaves, [dy])


def agree(ours: Any, theirs: torch.Tensor, dtype: str) -> bool:
    found = np.nan_to_num(ours.to("cpu").astype("float64").numpy(), posinf=0, neginf=0)
    expected = theirs.detach().cpu().double().nan_to_num(0, 0, 0).numpy()
    if found.shape != expected.shape:
        return False
    # Not np.linalg.norm, which would leave BLAS's threads spinning.
    error, size = np.square(found - expected).sum(), np.square(expected).sum()
    return bool(error <= TOLERANCE.get(dtype, USUAL_TOLERANCE) ** 2 * size)


def seconds_of(call: Call, wait: Call | None) -> float:
    def in_flight() -> None:
        for _ in range(CALLS_IN_FLIGHT):
            call()
        assert wait is not None
        wait()

    timed = in_flight if wait else call
    times = time_calls(timed, WARM_SECONDS, 1)
    if times[0] < ENOUGH_SECONDS:
        times = time_calls(timed, TIMED_SECONDS, 1)
    return statistics.median(times) / (CALLS_IN_FLIGHT if wait else 1)


def measure(case: Case, name: str, complain: Callable[[str], None]) -> Timing | None:
    group = GROUPS[name]
    reals = [x for x in case.arrays if x.dtype.kind == "f"]
    if (group.dtype != "float32" and not reals) or (
        group.permuted and all(x.ndim < 2 for x in case.arrays)
    ):
        return None
    try:
        theirs = call_of(torch, case, group)
        expected = as_list(theirs()) if theirs else []
    except (RuntimeError, TypeError, ValueError):
        # PyTorch lacks the op for this dtype.
        if group.dtype == "float32":
            raise
        return None
    # An integer group has only the ops that compute in integers.
    if not theirs or ("int" in group.dtype and expected[0].is_floating_point()):
        return None
    if group.dtype.endswith("float16"):
        # PyTorch accumulates some ops in half precision, so its float32 is the better check.
        operands = [operand(torch, x, group) for x in case.arrays]
        wide = [x.float() if x.is_floating_point() else x for x in operands]
        expected = as_list(case.function(peer_on(device()))(*wide))
    label = f"`{case.source}` of {', '.join(str(list(x.shape)) for x in case.arrays[:2]) or '-'}"
    try:
        ours = call_of(plait, case, group)
        found = as_list(ours()) if ours else []
    except plait.Error as error:
        complain(f"{label}, {name}: {error}")
        return None
    # Where the two give different kinds of result for integers, they do different work.
    if "int" in group.dtype and str(expected[0].dtype) != f"torch.{found[0].dtype}":
        return None
    if not ours or not (
        case.source.startswith(UNCHECKED)
        or all(agree(*pair, group.dtype) for pair in zip(found, expected, strict=True))
    ):
        complain(f"{label}, {name}: the answers differ")
        return None
    del found, expected
    on_gpu = device() != "cpu"
    waits = (plait.get_device().synchronize, torch.cuda.synchronize) if on_gpu else (None, None)
    rounds: list[tuple[float, float]] = []
    while len(rounds) < ROUNDS and np.sum(rounds) < ENOUGH_SECONDS:
        rounds.append((seconds_of(ours, waits[0]), seconds_of(theirs, waits[1])))
    our_time, their_time = np.min(rounds, 0)
    return Timing(their_time / our_time, label, name, our_time, their_time)


def report(timings: list[Timing], rows: int) -> None:
    print_row("Call", "Group", "plait, µs", "PyTorch, µs", "Speed")
    print_row("---", "---", *["---:"] * 3)
    for speed, call, group, ours, theirs in sorted(timings)[:rows]:
        print_row(call, group, f"{ours * 1e6:.1f}", f"{theirs * 1e6:.1f}", f"{speed:.2f}")
    print()
    print_row("Group", "Calls", f"Below {SLOWEST_ACCEPTED}", "Lowest", "Geometric mean")
    print_row("---", *["---:"] * 4)
    for name in [*GROUPS, "all"]:
        if speeds := [x.speed for x in timings if name in (x.group, "all")]:
            slow = sum(speed < SLOWEST_ACCEPTED for speed in speeds)
            mean = statistics.geometric_mean(speeds)
            print_row(name, str(len(speeds)), str(slow), f"{min(speeds):.2f}", f"{mean:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="times the calls that it matches")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--groups", default=",".join(GROUPS), help="some of %(default)s")
    parser.add_argument("--rows", type=int, default=100, help="how many of the slowest to print")
    options = parser.parse_args()
    groups = options.groups.split(",")
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"no group is called {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    plait.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    plait.set_device(options.device)
    # Like plait, PyTorch then computes float32 in float32.
    torch.backends.cudnn.allow_tf32 = False

    timings, faults = [], list[str]()
    for large in {GROUPS[name].large for name in groups}:
        for case in cases(large, re.compile(options.pattern).search):
            for name in groups:
                if GROUPS[name].large == large and (timing := measure(case, name, faults.append)):
                    timings.append(timing)
    print(
        f"{options.device}, {options.threads} threads, against PyTorch {torch.__version__}. Speed "
        f"is its time over plait's, in the best of up to {ROUNDS} rounds. "
        "Backward includes forward.\n"
    )
    report(timings, options.rows)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
