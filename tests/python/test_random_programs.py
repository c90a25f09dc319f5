"""Seeded random programs, compiled, against eager PyTorch. A failure prints the program."""

import math
import random
import string

import numpy as np
import pytest
import torch

import plait
import torch_twin
from op_table import LAYOUTS, TOLERANCE, Row, assert_close, index, mask, positive, real

SIZES = [1, 2, 3, 4, 4, 5, 6, 8, 16, 19, 35]
MOST_ELEMENTS = 20_000

SMOOTH = [
    "-{x}", "tanh({x})", "sigmoid({x})", "sin({x})", "erf({x})", "gelu({x})", "silu({x})",
    "softplus({x})", "{x} * 0.5 + 1", "{x} * 1 + 0", "1 - {x}", "{x} / 3", "exp(tanh({x}))",
    "sqrt({x} ** 2 + 1)", "log({x} * {x} + 1)", "{x} * sigmoid({x})", "{x} * sigmoid({x} * 1.702)",
    "0.5 * {x} * (1 + erf({x} / 1.4142135623730951))", "0.5 * {x} * (1 + erf({x} / 1.5))",
    "{x} * 0.5 * (1 + tanh(0.7978845608028654 * ({x} + 0.044715 * {x} ** 3)))",
    "{x} + {y}", "{x} + {y}", "{y} - {x}", "{x} * {y}", "{x} / (1 + square({y}))",
]  # fmt: skip
KINKED = [
    "relu({x})", "relu({x} + {y})", "abs({x})", "clip({x}, -1, 0.5)", "hardswish({x})",
    "leaky_relu({x}, 0.1)", "maximum({x}, {y})", "where({x} < {y}, {x}, {y})",
]  # fmt: skip


class Program:
    """Grows by one line at a time. PyTorch runs each line at once, which gives its shape."""

    def __init__(self, seed, smooth):
        self.rng = random.Random(seed)
        self.smooth = smooth
        self.operands, self.lines, self.values = [], [], []
        self.names = dict(vars(torch_twin))

    def operand(self, draw):
        name = string.ascii_lowercase[len(self.operands)]
        self.operands.append(draw)
        self.names[name] = torch.tensor(draw(np.random.default_rng(0)))
        return name

    def add(self, source):
        value = eval(source, self.names)
        name = f"v{len(self.lines)}"
        self.names[name] = value
        self.lines.append(f"{name} = {source}")
        if 0 < value.numel() <= MOST_ELEMENTS and value.ndim <= 5:
            self.values.append(name)
        return name

    def shape(self, name):
        return tuple(self.names[name].shape)

    def partner(self, x):
        """An earlier value that broadcasts to x, or a new operand that does."""
        shape = self.shape(x)
        fitting = [
            name
            for name in self.values
            if len(self.shape(name)) <= len(shape)
            and all(a in (1, b) for a, b in zip(self.shape(name)[::-1], shape[::-1], strict=False))
        ]
        if fitting and self.rng.random() < 0.7:
            return self.rng.choice(fitting)
        kept = shape[self.rng.randint(0, len(shape)) :]
        return self.operand(real(*[self.rng.choice([size, size, 1]) for size in kept]))

    def elementwise(self, x, shape):
        form = self.rng.choice(SMOOTH if self.smooth else SMOOTH + KINKED * 2)
        if self.rng.random() < 0.05:
            form = f"where({self.operand(mask(*shape[-2:]))}, {{x}}, {{y}})"
        return form.format(x=x, y=self.partner(x) if "{y}" in form else None)

    def view(self, x, shape):
        rng, rank = self.rng, len(shape)
        axis = rng.randrange(rank)
        size = shape[axis]
        factor = rng.choice([n for n in range(1, size + 1) if size % n == 0])
        start = rng.randrange(size)
        return rng.choice(
            [
                f"permute_dims({x}, {rng.sample(range(rank), rank)})",
                f"transpose({x}, {axis}, -1)",
                f"reshape({x}, {(*shape[:axis], factor, size // factor, *shape[axis + 1 :])})",
                f"reshape({x}, {tuple(rng.sample(shape, rank))})",
                f"flatten({x}, {axis}, {rng.randrange(axis, rank)})",
                f"slice({x}, {start}, {rng.randint(start + 1, size)}, {axis}, {rng.randint(1, 3)})",
                f"slice({x}, {start}, -99999, {axis}, {-rng.randint(1, 2)})",
                f"take({x}, {start}, {axis})",
                f"flip({x}, {axis})",
                f"broadcast_to(expand_dims({x}, {axis}), {(*shape[:axis], 3, *shape[axis:])})",
                f"unfold({x}, {axis}, {min(size, 3)}, {rng.randint(1, 3)})",
            ]
        )

    def movement(self, x, shape):
        rng, rank = self.rng, len(shape)
        axis = rng.randrange(rank)
        pads = [rng.randint(0, 2) for _ in range(2 * rng.randint(1, min(rank, 2)))]
        other = f"broadcast_to({self.partner(x)}, {shape})"
        picks = self.operand(index(shape[axis], rng.choice(SIZES)))
        places = self.operand(index(shape[axis], *shape))
        return rng.choice(
            [
                f"concat([{x}, {other}], {axis})",
                f"concat([{other}, tanh({x}), {x}], {axis})",
                f"stack([{x}, {other}], {axis})",
                f"pad({x}, {pads}, value={rng.choice([0, 0.5])})",
                f"pad({x}, {pads}, 'replicate')",
                f"take({x}, {picks}, {axis})",
                f"take_along_axis({x}, {places}, {axis})",
                f"scatter_add({x}, {places}, {other}, {axis})",
                f"tile({x}, (2,))",
            ]
        )

    def reduction(self, x, shape):
        rng, rank = self.rng, len(shape)
        axis = rng.choice([-1, rng.randrange(rank)])
        axes = rng.choice([(axis,), tuple(rng.sample(range(rank), rng.randint(1, rank)))])
        options = f"{axes}, {rng.random() < 0.6}"
        count = math.prod(shape[i] for i in axes)
        centred = f"({x} - mean({x}, {axes}, True))"
        forms = [
            f"sum({x}, {options}) / {count**0.5:.2f}",
            f"mean({x}, {options})",
            centred,
            f"{centred} / sqrt(mean({centred} ** 2, {axes}, True) + 0.01)",
            f"{x} * rsqrt(mean({x} * {x}, {axes}, True) + 0.01)",
            f"softmax({x}, {axis})",
            f"log_softmax({x}, {axis})",
            f"layer_norm({x}, axis={axis}, eps=0.01)",
            f"cumulative_sum({x}, {axis}) / {shape[axis] ** 0.5:.2f}",
        ]
        kinked = [f"max({x}, {options})", f"min({x}, {options})", f"sort({x}, {axis})"]
        return rng.choice(forms if self.smooth else forms + kinked)

    def product(self, x, shape):
        depth, width = shape[-1], self.rng.choice([shape[-1], *SIZES])
        if len(shape) > 1 and shape[-2] < 100 and self.rng.random() < 0.4:
            other = f"broadcast_to({self.partner(x)}, {shape})"
            scores = f"{x} @ {other}.mT / {depth}"
            bias = self.operand(real(shape[-2]))
            return self.rng.choice(
                [
                    scores,
                    f"softmax({scores}) @ {x}",
                    f"softmax({scores} + {bias}) @ {other}",
                    f"softmax({scores}, -2) @ {x}",
                    f"scaled_dot_product_attention({x}, {other}, {x}, scale={1 / depth})",
                ]
            )
        weight = self.operand(real(min(width, 64), depth, scale=depth**-0.5))
        return f"linear({x}, {weight}, {self.operand(real(min(width, 64)))})"

    def window(self, x, shape):
        if len(shape) not in (3, 4) or shape[1] > 100:
            return self.view(x, shape)
        rng, channels = self.rng, shape[1]
        kernel, stride = rng.choice([1, 3]), rng.choice([1, 1, 2])
        kind = rng.choice(["dense", "dense", "depthwise", "norm", "pool"])
        if kind == "pool":
            op = "avg_pool" if self.smooth else rng.choice(["avg_pool", "max_pool"])
            return rng.choice([f"{op}({x}, 3, {stride}, 1)", f"adaptive_avg_pool({x}, 1)"])
        groups = channels if kind == "depthwise" else 1
        filters = channels if kind == "depthwise" else rng.choice([channels, *SIZES])
        taps = (channels // groups, *[kernel] * (len(shape) - 2))
        weight = self.operand(real(filters, *taps, scale=math.prod(taps) ** -0.5))
        bias = self.operand(real(filters))
        y = f"convolution({x}, {weight}, {bias}, {stride}, {kernel // 2}, groups={groups})"
        if kind != "norm":
            return y
        spread = self.operand(positive(filters))
        return f"batch_norm({self.add(y)}, {bias}, {spread}, {spread}, {bias})"

    def grow(self, results=3):
        rng = self.rng
        first = rng.choices(SIZES, k=rng.randint(1, 4))
        while math.prod(first) > MOST_ELEMENTS // 4:
            first[first.index(max(first))] = 2
        self.values.append(self.operand(real(*first)))
        kinds = [self.view, self.movement, self.reduction, self.product, self.window]
        # Each program has its own mix, so that some are all views, and some all reductions.
        kinds = rng.choices(kinds, k=3) + [self.elementwise] * rng.randint(1, 3)
        for _ in range(rng.randint(2, 14)):
            if len(self.operands) > 20:
                break
            x = self.values[-1] if rng.random() < 0.75 else rng.choice(self.values)
            kind = rng.choice(kinds) if self.shape(x) else self.elementwise
            self.add(kind(x, self.shape(x)))
        names = [f"v{len(self.lines) - 1}", *rng.choices(self.values, k=rng.randrange(results))]
        return Row("\n".join([*self.lines, ", ".join(names)]), *self.operands)


def is_well_conditioned(row):
    """Whether PyTorch's own float32 stays well within the tolerance."""
    operands = row.draw("float32").for_torch()
    exact = row.function(torch_twin)(*operands)
    rough = row.function(torch_twin)(*[x.float() if x.requires_grad else x for x in operands])
    return all(
        (a - b).abs().max() <= TOLERANCE["float32"] / 10 * a.abs().max()
        for a, b in zip(exact, rough, strict=True)
    )


def draw_programs(seed, smooth, count=5, results=3):
    rows = (Program(f"{seed} {attempt}", smooth).grow(results) for attempt in range(100))
    chosen = filter(is_well_conditioned, rows)
    return [next(chosen) for _ in range(count)]


@pytest.mark.parametrize("mode", ["compiled", "model", "dynamic"])
def test_values(mode, seed, device):
    for row in draw_programs(f"{mode} {seed}", smooth=False):
        row.check_values(mode, layout=random.Random(row.source).choice(["dense", *LAYOUTS]))


@pytest.mark.parametrize("mode", ["compiled", "model"])
def test_gradients(mode, seed, device):
    # In float64, since long chains of derivatives cancel too much for a fixed float32 tolerance.
    for row in draw_programs(f"{mode} {seed}", smooth=True, count=3):
        row.check_gradients(mode, "float64")


def test_assignments(seed, device):
    """The operands are variables. Each takes a result of its size, so a Plan may write in place."""
    for row in draw_programs(f"assign {seed}", smooth=False, results=10):
        operands = row.draw("float32")
        variables = [plait.variable(x) for x in operands.for_plait()]
        state = operands.for_torch()
        results = row.function(torch_twin)(*state)
        rng, sources = random.Random(row.source), {}
        for place, x in enumerate(state):
            fitting = [i for i, y in enumerate(results) if y.numel() == x.numel()]
            if fitting and x.is_floating_point():
                sources[place] = rng.choice(fitting)
                state[place] = results[sources[place]].reshape(x.shape)

        def step(row=row, variables=variables, sources=sources):
            values = [y[...] for y in row.function(plait)(*variables)]
            for place, source in sources.items():
                variables[place].assign(values[source].reshape(variables[place].shape))
            return values[0]

        first = plait.compile(step)()
        for actual, expected in zip([first, *variables], [results[0], *state], strict=True):
            assert_close(actual, expected, TOLERANCE["float32"], f"{row} assigning {sources}")
