"""Seeded programs through from_torch(): each element of results and gradients against float64.

They are made of what the compiler rewrites, and of near misses. A failure prints the program.
"""

import math
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import plait
from rounding import assert_within_rounding

LIBRARY = {"torch": torch, "F": nn.functional, "inf": math.inf}
FILLS = ["-inf", "-inf", -1e9, -1e9, -1e4, torch.finfo().min, -3e38, -2.0, 0.0]
OUTLIERS = [1e3, -1e4, 1e6, -1e6, 1e-20, 0.0, 3.0, -3.0]
NOT_FINITE = [math.nan, math.inf, -math.inf]


class Program(nn.Module):
    """Grows by one line at a time. Each takes a value of four axes, and gives another."""

    def __init__(self, seed):
        super().__init__()
        self.rng = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.inputs, self.lines, self.values = {}, [], dict(LIBRARY)
        sizes = [[1, 2, 3], [1, 2, 4, 8], [2, 5, 8, 17], [3, 8, 9, 16]]
        x = self.input(self.normal(*map(self.rng.choice, sizes)))
        steps = [self.attention] * 3 + [self.convolution, self.linear, self.layer_norm] * 2
        steps += [self.activation] * 2 + [self.permutation, self.reduction, self.write, self.mask]
        for step in self.rng.choices(steps, k=self.rng.randint(2, 3)):
            x = step(x)
        # A value that is needed elsewhere must outlive the pattern around it.
        self.outputs = [x, *self.maybe(0.3, [f"v{self.rng.randrange(len(self.lines))}"], [])]

    def __str__(self):
        tensors = self.inputs | self.state_dict()
        shapes = ", ".join(f"{name}{list(x.shape)}" for name, x in tensors.items())
        return "\n".join([shapes, *self.lines, f"return {', '.join(self.outputs)}"])

    def forward(self, *inputs):
        weights = self.state_dict(keep_vars=True)
        return self.run(dict(zip(self.inputs, inputs, strict=True)) | weights)

    def run(self, tensors):
        names = LIBRARY | tensors
        exec("\n".join(self.lines), names)
        return [names[name] for name in self.outputs]

    # Parts of lines.

    def pick(self, *options):
        return self.rng.choice(options)

    def maybe(self, chance, rare, usual):
        return rare if self.rng.random() < chance else usual

    def near(self, constant):
        return self.maybe(0.15, constant * (1 + self.pick(3e-4, -1e-3, 0.1)), constant)

    def normal(self, *shape):
        return torch.randn(shape, generator=self.generator)

    def shape(self, x):
        return self.values[x].shape

    def input(self, value):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.values[name] = value
        return name

    def weight(self, value, trained=True):
        name = f"w{len(self.state_dict())}"
        self.values[name] = value = value.clone()
        setattr(self, name, nn.Parameter(value) if trained else nn.Buffer(value))
        return name

    def flags(self, *shape):
        """Bools that are an input, or a buffer."""
        value = self.normal(*shape) > self.pick(0.3, 0.3, -1)
        return self.input(value) if self.rng.random() < 0.7 else self.weight(value, trained=False)

    def let(self, source):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {source}")
        exec(self.lines[-1], self.values)
        return name

    def stopped(self, x):
        return self.maybe(0.07, f"{x}.detach()", x)

    # Steps.

    def activation(self, x):
        near = self.near
        cubic = f"{near(math.sqrt(2 / math.pi))} * ({x} + {near(0.044715)} * {x} ** 3)"
        gate = self.pick(
            f"torch.sigmoid({x} * {near(1)})",
            f"({near(1)} + torch.erf({x} / {near(math.sqrt(2))})) * {near(0.5)}",
            f"0.5 * (1 + torch.tanh({cubic}))",
            f"({x} + {near(3)}).clamp(0, {near(6)}) / 6",
            f"({x} / 6 + {near(0.5)}).clamp(0, 1)",
            f"F.hardsigmoid({x})",
        )
        return self.let(f"{x} * {self.stopped(self.let(gate))}")

    def layer_norm(self, x):
        axes = self.pick(-1, -1, -1, (-2, -1), 1, (0, 2, 3))
        centred = self.let(f"{x} - {self.stopped(x)}.mean({axes}, True)")
        squares = self.pick(f"{centred} ** 2", f"{centred} * {centred}")
        squares = self.maybe(0.1, f"{x} * {x}", squares)
        variance = self.let(f"({squares}).mean({self.maybe(0.1, -2, axes)}, True)")
        spread = f"({self.stopped(variance)} + {self.pick(1e-5, 1e-12, 0.1)})"
        forms = [f"/ {spread}.sqrt()", f"* {spread}.rsqrt()", f"/ ({spread}.sqrt() + 1e-3)"]
        y = self.let(f"{centred} {self.pick(*forms)}")
        for sign in self.pick("", "*+", "*+", "+*"):
            shape = self.pick(self.shape(x)[-1:], self.shape(x)[-2:], (self.shape(x)[1], 1, 1))
            y = self.let(f"{y} {sign} {self.weight(self.normal(*shape))}")
        return y

    def attention(self, x):
        batch, heads, queries, size = self.shape(x)
        keys = self.pick(queries, 1, 6, 19)
        key = self.input(self.normal(batch, self.pick(heads, 1), keys, size))
        value = self.input(self.normal(batch, heads, keys, self.pick(size, 4)))
        shapes = [(batch, 1, 1, keys), (batch, 1, 1, keys), (queries, keys), (heads, queries, 1)]
        query = self.pick(x, x, f"({x} * {size**-0.5})")
        scores = self.let(f"{query} @ {self.stopped(f'{key}.mT')}")
        for _ in range(self.rng.randint(1, 3)):
            scores = self.let(self.change_of_scores(scores, self.pick(*shapes)))
        weights = self.let(f"{scores}.softmax({self.maybe(0.1, -2, -1)})")
        return self.let(f"{weights} @ {value}")

    def change_of_scores(self, scores, shape):
        fill = self.pick(*FILLS)
        return self.pick(
            lambda: f"{scores}.masked_fill({self.flags(*shape)}, {fill})",
            lambda: f"torch.where({self.flags(*shape)}, {scores}, {fill})",
            lambda: f"{scores} + torch.where({self.flags(*shape)}, {fill}, 0.0)",
            lambda: f"{scores} + {self.weight(self.normal(*shape))}",
            lambda: f"{scores} {self.pick('/ 3', '* 0.125', '* -0.5', '* 2', '* 0', '* 1e-12')}",
        )()

    def convolution(self, x):
        channels, size = self.shape(x)[1], self.pick(1, 3, 3)
        groups = self.pick(1, 1, channels)
        filters = groups * self.pick(1, 2) if groups > 1 else self.pick(3, 8, 16)
        weight = self.weight(self.normal(filters, channels // groups, size, size) / size)
        bias = self.weight(self.normal(filters)) if self.pick(True, False) else None
        padding = size // 2
        if self.pick(True, False):
            x, padding = self.let(f"F.pad({x}, {[padding] * 4})"), 0
        y = self.let(
            f"F.conv2d({x}, {weight}, {bias}, {self.pick(1, 1, 2)}, {padding}, 1, {groups})"
        )
        return self.scaled(y, (filters, 1, 1))

    def linear(self, x):
        depth, width = self.shape(x)[-1], self.pick(3, 8, 19)
        weight = self.weight(self.normal(width, depth) / depth**0.5)
        bias = self.weight(self.normal(width)) if self.pick(True, False) else None
        return self.scaled(self.let(f"F.linear({x}, {weight}, {bias})"), (width,))

    def scaled(self, y, per_channel):
        """What may be folded into a product's weights, or run in its epilogue."""

        for _ in range(self.rng.randint(1, 2)):
            y = self.let(self.scale_or_shift(y, per_channel))
        ends = ["@.relu()", "@.clamp(-1, 2)", "F.gelu(@)", "(@ + @.flip(-1)).relu()"]
        return self.let(self.pick(*ends).replace("@", y)) if self.pick(True, False) else y

    def scale_or_shift(self, y, per_channel):
        kind = self.pick("batch norm", "number", "*", "+")
        if kind == "number":
            return f"{y} * {self.pick(0.5, -2, 1e-4, 0)}"
        if kind == "batch norm":
            mean, deviation, weight, bias = self.normal(4, self.shape(y)[1])
            statistics = [self.weight(each, trained=False) for each in (mean, deviation**2)]
            parameters = [self.weight(each) for each in (weight, bias)]
            return f"F.batch_norm({y}, {', '.join(statistics + parameters)})"
        values = self.normal(*per_channel)
        values[0] = self.pick(1.0, 1.0, 0.0, 1e-30, 1e30, math.inf)
        return f"{y} {kind} {self.weight(self.pick(values, values.abs()))}"

    def permutation(self, x):
        order = [axis - self.pick(0, 4) for axis in self.rng.sample(range(4), 4)]
        batch, channels, height, width = self.shape(x)
        return self.let(
            self.pick(
                f"{x}.permute({order})",
                f"({x}.permute(0, 2, 3, 1) * {x}[0, :, 0, 0]).permute(0, 3, 1, 2)",
                f"{x}.flatten(0, 1).permute(-1, 0, -2).reshape({width, batch, channels, height})",
                f"torch.cat([{x}, {x}.flip(1) * 2], {self.rng.randrange(4)})",
            )
        )

    def reduction(self, x):
        axes = self.pick(-1, 1, (2, 3), (0, 2, 3))
        # Where a maximum of NaNs sends its gradient is a convention, and PyTorch has several.
        numbers = f"torch.where({x}.isnan(), 0.0, {x})"
        return self.let(
            self.pick(
                f"{x} - {x}.{self.pick('sum', 'mean', 'logsumexp')}({axes}, True)",
                f"{x} - {numbers}.max({self.rng.randrange(4)}, True).values",
                f"{x}.{self.pick('cumsum', 'softmax', 'log_softmax')}({self.rng.randrange(4)})",
                f"F.max_pool2d(F.pad({numbers}.relu(), [1] * 4), 3, 2)",
                f"F.layer_norm({x}, {x}.shape[-1:])",
            )
        )

    def write(self, x):
        whole = self.let(f"{x}.clone(memory_format=torch.contiguous_format)")
        # It is made before the write, and must see it.
        alias = self.let(self.pick(f"{whole}[:]", f"{whole}.mT"))
        # Some must be written and some left: PyTorch multiplies by zero where plait drops what
        # nothing uses.
        part = self.pick("[:, 1:]", ".mT[..., 1::2]", "[-1, 1:]", ".flatten()[1::3]", "[..., :-1]")
        if eval(f"{whole}{part}", self.values).numel() == 0:
            part = ".flatten()[::2]"
        writes = ["mul_(-2)", "zero_()", "add_(1).clamp_(max=1.5)", f"fill_({self.pick(*FILLS)})"]
        self.let(f"{whole}{part}.{self.pick(*writes, f'copy_({x}.tanh(){part})')}")
        return alias

    def mask(self, x):
        flags = self.flags(*self.shape(x)[self.rng.randrange(4) :])
        return self.let(
            self.pick(
                f"{x}.masked_fill({flags}, {self.pick(*FILLS)})",
                f"{x} * {flags}",
                f"torch.where({x}.isfinite(), {x}, 0.0)",
            )
        )

    def inputs_with(self, values):
        """The example inputs, with some of `values` at random places."""
        inputs = {name: x.clone() for name, x in self.inputs.items()}
        floats = [x.view(-1) for x in inputs.values() if x.is_floating_point()]
        for _ in range(self.rng.randint(1, 3)):
            x = self.rng.choice(floats)
            x[self.rng.randrange(len(x))] = self.rng.choice(values)
        return inputs


def by_name(results, names, gradients):
    results = {f"result {i}": y for i, y in enumerate(results)}
    return results | {f"gradient of {name}": x for name, x in zip(names, gradients, strict=True)}


def in_pytorch(program, inputs, cotangent, dtype):
    tensors = {
        name: x.to(dtype, copy=True) if x.is_floating_point() else x
        for name, x in (inputs | program.state_dict()).items()
    }
    names = [name for name, x in inputs.items() if x.is_floating_point()]
    names += [name for name, _ in program.named_parameters()]
    leaves = [tensors[name].requires_grad_() for name in names]
    results = program.run(tensors)
    gradients = torch.autograd.grad(results[0], leaves, cotangent.to(dtype), materialize_grads=True)
    return {k: x.detach().double().numpy() for k, x in by_name(results, names, gradients).items()}


def in_plait(model, inputs, cotangent, compiled):
    tensors = {name: plait.tensor(x.numpy()) for name, x in inputs.items()}
    leaves = {name: plait.parameter(x) for name, x in tensors.items() if x.dtype == "float32"}
    arguments = (tensors | leaves).values()
    leaves |= dict(model.named_parameters())

    def evaluate(dy):
        results = model(*arguments)
        results = list(results) if isinstance(results, tuple | list) else [results]
        return results, plait.grad(results[0], list(leaves.values()), grad_outputs=[dy])

    results, gradients = (plait.compile(evaluate) if compiled else evaluate)(
        plait.tensor(cotangent.numpy())
    )
    return {name: x.numpy() for name, x in by_name(results, leaves, gradients).items()}


def test_each_element_is_within_rounding_of_float64(seed, device):
    program = Program(seed)
    model = plait.from_torch(program, tuple(program.inputs.values()))
    cotangent = program.normal(*program.shape(program.outputs[0]))
    for values in (OUTLIERS, NOT_FINITE):
        inputs = program.inputs_with(values)
        compiled = program.maybe(0.3, True, False)
        assert_within_rounding(
            in_plait(model, inputs, cotangent, compiled),
            partial(in_pytorch, program, inputs, cotangent),
            f"{program}\nwith some of {values}, {compiled=}",
        )


def test_the_bound_is_for_each_element():
    """An error that is nothing beside the largest result is found."""
    x = torch.tensor([1e6, 1.0], dtype=torch.float64)

    def evaluate(dtype):
        return {"y": (x.to(dtype) / 3).double().numpy()}

    assert_within_rounding(evaluate(torch.float32), evaluate)
    for wrong in ([1e6 / 3, 0.3334], [1e6 / 3, np.nan], [np.inf, 1 / 3]):
        with pytest.raises(AssertionError, match="1 of 2 elements are off"):
            assert_within_rounding({"y": np.array(wrong)}, evaluate)


@pytest.mark.parametrize("seed", [1802], ids=["a layer norm far from zero"])
def test_programs_that_were_wrong(seed, device):
    test_each_element_is_within_rounding_of_float64(seed, device)
