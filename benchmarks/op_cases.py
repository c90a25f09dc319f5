"""The calls that ops.py times: Python source over the operands a, b, c, ..., as in the op table.

An op's first call in the tests' table is timed as it is, and again with enlarged operands, so a new
op needs nothing here. This file adds calls where the shapes or the options decide the speed.
"""

from __future__ import annotations

import ast
import importlib
import math
import string
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
table, twin = map(importlib.import_module, ["test_ops", "torch_twin"])
real, positive, label, mask = table.real, table.positive, table.label, table.mask

LARGE_ELEMENTS = 2**20


def recurrent(run: Callable[..., Any], states: int) -> Callable[..., Any]:
    def call(x: torch.Tensor, weights: list[torch.Tensor]) -> Any:
        zeros = x.new_zeros(1, x.shape[1], weights[1].shape[1])
        state = [zeros] * states if states > 1 else zeros
        return run(x, state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)

    return call


# The tests' oracle writes these out in other ops, which would make a slow peer.
NATIVE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(functional, name)
        for name in "pad conv2d max_pool2d avg_pool2d adaptive_avg_pool2d hardsigmoid batch_norm "
        "scaled_dot_product_attention dropout".split()
    },
    **{name: getattr(torch, name) for name in "sum mean prod topk maximum minimum".split()},
    "sort": lambda x: torch.sort(x, stable=True).values,
    "nonzero": lambda x: torch.nonzero(x, as_tuple=True),
    "slice": lambda x, start, stop, axis: x.narrow(axis, start, stop - start),
    "expand_dims": lambda x: x[None],
    "take": lambda x, indices, axis: x.index_select(axis, indices),
    "take_along_axis": lambda x, indices, axis: x.gather(axis, indices),
    "put_along_axis": lambda x, indices, updates, axis: x.scatter(axis, indices, updates),
    "scatter_add": lambda x, indices, updates, axis: x.scatter_add(axis, indices, updates),
    "scatter": torch.scatter,
    "convolution": functional.conv2d,
    "max_pool": functional.max_pool2d,
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-5),
    "rnn": recurrent(torch.rnn_tanh, 1),
    "gru": recurrent(torch.gru, 1),
    "lstm": recurrent(torch.lstm, 2),
    "rnn_cell": lambda x, weights, state: torch.rnn_tanh_cell(x, state, *weights),
    "gru_cell": lambda x, weights, state: torch.gru_cell(x, state, *weights),
    "lstm_cell": lambda x, weights, state: torch.lstm_cell(x, state, *weights),
}
PEER = vars(twin) | NATIVE


def peer_on(device: str) -> dict[str, Any]:
    """PyTorch's ops by plait's names. A default device would slow down each of its calls."""
    creation = "zeros ones full arange eye linspace rand randn randint randperm".split()
    return PEER | {name: partial(getattr(torch, name), device=device) for name in creation}


@dataclass
class Case:
    source: str
    arrays: list[NDArray[Any]]

    def function(self, names: dict[str, Any]) -> Callable[..., Any]:
        operands = ", ".join(string.ascii_lowercase[: len(self.arrays)])
        function: Callable[..., Any] = eval(f"lambda {operands}: {self.source}", dict(names))
        return function


def shaped_rows(n: int) -> Iterator[tuple[Any, ...]]:
    """Sources, separated by semicolons, and their operands. The largest have about n⁴ elements."""
    side, wide = n * n, 2 * n
    matrix, vector, image = real(side, side), real(side), real(2, wide, wide, wide)
    signal, volume = real(8, wide, side), real(1, n, n, n, n)

    def shuffled(rng: np.random.Generator) -> NDArray[Any]:
        return rng.random((side, side)).argsort()

    def weights(*shape: int) -> Any:
        return real(*shape, scale=math.prod(shape[1:]) ** -0.5)

    for op in "sum mean max min argmax argmin var std logsumexp".split():
        yield f"{op}(a); {op}(a, 0); {op}(a, 1)", matrix
    yield "sum(a, (0, 2, 3)); mean(a, (2, 3)); argmax(a, 1); softmax(a, 1)", image
    yield "prod(a, 1); cumulative_prod(a, 1)", lambda rng: rng.uniform(0.99, 1.01, (side, side))
    yield "any(a); all(a, 1); sum(a); nonzero(a); astype(a, 'float32')", mask(side, side)
    yield "softmax(a); log_softmax(a); cumulative_sum(a, 0); cumulative_sum(a, 1)", matrix
    yield "sort(a); argsort(a); topk(a, 4); dropout(a, 0.5); a ** 2; a * 3", matrix
    for dtype in "float16 bfloat16 float64 int32 int64 bool".split():
        yield f"astype(a, '{dtype}')", real(side, side, scale=9)
    yield "a + b; a * b[:, None]; layer_norm(a, b, b); rms_norm(a, b)", matrix, vector
    yield "a + b.mT; concat([a, b], 0); concat([a, b], 1); stack([a, b], -1)", matrix, matrix
    yield "where(b, a, 0.5); a[b]", matrix, mask(side, side)
    yield "pad(a, (1, 1, 1, 1)); pad(a, (1, 1, 1, 1), 'reflect'); slice(a, 1, 3, 1)", image
    yield "flip(a, 0); flip(a, 1); tile(a, (1, 2)); tril(a); reshape(a.mT, (-1,))", matrix
    yield "take(a, b, 0); take(a, b, 1); embedding(b, a)", matrix, label(side, side)
    yield "cross_entropy(a, b); nll_loss(a, b)", matrix, label(side, side)
    yield f"one_hot(a, {side})", label(side, side)
    yield "take_along_axis(a, b, 0); take_along_axis(a, b, 1); gather(a, 1, b)", matrix, shuffled
    for source in "scatter(a, 1, b, c)", "put_along_axis(a, b, c, 1)", "scatter_add(a, b, c, 1)":
        yield source, matrix, shuffled, matrix
    square = f"({side}, {side})"
    yield (f"zeros({square}); ones({square}); full({square}, 2.5); eye({side})",)
    yield (f"arange({side**2}); linspace(0, 1, {side**2}); randperm({side**2 // 8})",)
    yield (f"rand({square}); randn({square}); randint(0, 100, {square})",)

    yield "matmul(a, b); linear(a, b)", real(8 * n, 16 * n), weights(16 * n, 16 * n)
    yield "matmul(a, b); dot(b, b)", matrix, vector
    yield "matmul(a, b.mT); einsum('bij,bjk->bik', a, b)", *[real(n, wide, wide)] * 2
    for option in "", ", is_causal=True":
        yield f"scaled_dot_product_attention(a, b, c{option})", *[real(1, 4, 8 * n, wide)] * 3
    for op, gates in ("rnn", 1), ("gru", 3), ("lstm", 4):
        cell = *[weights(gates * 4 * n, 4 * n)] * 2, *[real(gates * 4 * n)] * 2
        yield f"{op}(a, [b, c, d, e])[0]", real(n, 8, 4 * n), *cell
        state = "(f, f)" if op == "lstm" else "f"
        yield f"{op}_cell(a, [b, c, d, e], {state})", real(n, 4 * n), *cell, real(n, 4 * n)

    small_image = real(1, wide, n, n)
    yield "conv2d(a, b, padding=1); convolution(a, b, stride=2)", image, weights(wide, wide, 3, 3)
    yield "conv2d(a, b)", image, weights(wide, wide, 1, 1)
    yield f"conv2d(a, b, padding=1, groups={wide})", image, weights(wide, 1, 3, 3)
    yield "conv1d(a, b); conv_transpose1d(a, b, stride=2)", signal, weights(wide, wide, 4)
    for op in "conv_transpose", "conv_transpose2d":
        yield f"{op}(a, b, stride=2, padding=1)", small_image, weights(wide, wide, 4, 4)
    for source in "conv3d(a, b, padding=1)", "conv_transpose3d(a, b, stride=2)":
        yield source, real(1, n, 8, n, n), weights(n, n, 3, 3, 3)
    for suffix, x in ("", image), ("1d", signal), ("2d", image), ("3d", volume):
        for op in "max_pool", "avg_pool":
            yield f"{op}{suffix}(a, 3, 2, 1); adaptive_{op}{suffix}(a, 3)", x
    yield "group_norm(a, 2, b, b); instance_norm(a); prelu(a, b)", image, real(wide)
    yield "batch_norm(a, None, None, b, b, training=True)", image, real(wide)
    yield "batch_norm(a, b.detach(), b.detach(), c, c)", image, positive(wide), real(wide)
    for mode in "nearest", "bilinear", "bicubic":
        yield f"interpolate(a, scale_factor=4, mode='{mode}')", small_image
        yield f"grid_sample(a, b, '{mode}', 'zeros', False)", image, real(2, n, n, 2, scale=0.5)
    yield f"interpolate(a, ({n - 1}, {n - 1}), mode='bilinear', antialias=True)", image
    yield "interpolate(a, scale_factor=2, mode='trilinear')", real(1, 4, n, n, n)
    yield f"affine_grid(a, (2, 1, {8 * n}, {8 * n}), False)", real(2, 2, 3)


def case_of(source: str, operands: list[Any]) -> Case:
    rng = np.random.default_rng(0)
    return Case(source, [np.asarray(operand(rng)) for operand in operands])


def enlarged(case: Case) -> Iterator[Case]:
    """Ways to grow the operands, of which the first that the op accepts is timed."""
    first = case.arrays[0]
    rng = np.random.default_rng(0)
    every_axis = dict.fromkeys(first.shape, round(LARGE_ELEMENTS ** (1 / first.ndim)))
    first_axis = {len(first): LARGE_ELEMENTS * len(first) // first.size}
    for sizes in every_axis, first_axis:
        shapes = [[int(sizes.get(size) or size) for size in x.shape] for x in case.arrays]
        if max(map(math.prod, shapes)) <= 4 * LARGE_ELEMENTS:
            pairs = zip(case.arrays, shapes, strict=True)
            yield Case(case.source, [rng.choice(x.ravel(), shape) for x, shape in pairs])


def runs(case: Case) -> bool:
    try:
        case.function(PEER)(*map(torch.tensor, case.arrays))
    except (RuntimeError, IndexError, ValueError):
        return False
    return True


def cases(large: bool, wanted: Callable[[str], object]) -> Iterator[Case]:
    seen = set()
    for sources, *operands in shaped_rows(32 if large else 4):
        for source in sources.split("; "):
            seen.add(source.partition("(")[0])
            if wanted(source):
                yield case_of(source, operands)
    for row in table.ROWS:
        first = ast.parse(row.source).body[0]
        if not isinstance(first, ast.Expr):
            continue
        for call in first.value.elts if isinstance(first.value, ast.Tuple) else [first.value]:
            source = ast.unparse(call)
            op = source.partition("(")[0]
            if op in seen or op not in PEER:
                continue
            seen.add(op)
            if wanted(source):
                case = case_of(source, row.operands)
                yield next(filter(runs, enlarged(case)), case) if large else case
