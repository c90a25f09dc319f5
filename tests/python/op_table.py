"""Checks a row of an op table: Python source that both plait and torch_twin can run.

The source sees the operands as a, b, c, ..., and its last line is the result. PyTorch computes it
in float64, from operands that were first rounded to the dtype under test. Errors are bounded
twice: as a share of the largest element, and for each element by its conditioning.
"""

import ast
import math
import string
import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

import plait
import torch_twin
from conditioning import Oracle

# "model" traces a Model of the first operand. The others are its weights, to be folded and packed.
MODES = ["eager", "compiled", "model"]

# The error that is allowed, as a share of a result's largest magnitude. For the halves it is four
# units in the last place, since a composite op rounds several times.
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 2.0**-8, "bfloat16": 2.0**-5}
# A result that cancels out still carries the rounding errors of terms of about this size.
SMALLEST_SCALE = 0.1


def float_dtypes():
    """Those beside float32 in which the default device computes."""
    return [x for x in ["float64"] if x in plait.get_device().features] + ["float16", "bfloat16"]


def normal(*shape, seed=0):
    """An array itself, where the functions below say how to draw one."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def real(*shape, scale=1.0):
    return lambda rng: rng.standard_normal(shape) * scale


def positive(*shape):
    return lambda rng: rng.uniform(0.5, 2, shape)


def mask(*shape):
    return lambda rng: rng.random(shape) < 0.6


def index(size, *shape, dtype="int64"):
    return lambda rng: rng.integers(-size, size, shape, dtype)


def label(classes, *shape):
    return lambda rng: rng.integers(0, classes, shape)


def given(values):
    return lambda rng: np.array(values)


def spaced_out(x, place):
    """A view with an offset, and a gap after each element."""
    wide = np.ones([2 * size + 1 for size in x.shape], x.dtype)
    key = (np.s_[1::2],) * x.ndim
    wide[key] = x
    return place(wide)[key]


# Each gives the same values, which lie differently in memory.
LAYOUTS = {
    "dense": lambda x, place: place(x),
    "transposed": lambda x, place: place(x.T).T,
    "reversed": lambda x, place: plait.flip(place(np.flip(x))),
    "spaced": spaced_out,
    "channels_last": lambda x, place: (
        place(np.moveaxis(x, 1, -1)).permute(0, -1, *range(1, x.ndim - 1))
        if x.ndim > 1
        else place(x)
    ),
}


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def assert_close(actual, expected, tolerance, what="the result", smallest_scale=SMALLEST_SCALE):
    """NaN and infinity must be in the same places, and anything but floats must be equal."""
    actual = actual.numpy()
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else expected
    assert actual.shape == expected.shape, what
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, what)
        return
    scale = np.abs(expected).max(initial=smallest_scale, where=np.isfinite(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def run(function, tensors, mode):
    """function(*tensors) in one of MODES, by the "reference" path, or with "dynamic" sizes."""
    if mode == "model":
        first, *weights = tensors
        weights = [x if x.is_variable else plait.variable(x) for x in weights]
        return plait.trace(lambda x: function(x, *weights), [first])(first)
    if mode == "reference":
        return plait.trace(function, tensors).reference(*tensors)
    if mode == "dynamic":
        axes = {f"x{i}": range(x.ndim) for i, x in enumerate(tensors)}
        model = plait.trace(function, tensors, input_names=list(axes), dynamic=axes)
        results = as_list(model(*tensors))
        for spec, y in zip(model.outputs, results, strict=True):
            sizes = zip(y.shape if spec.shape is None else spec.shape, y.shape, strict=True)
            assert spec.dtype == y.dtype
            assert all(promised in (None, size) for promised, size in sizes), spec
        return results
    return (plait.compile(function) if mode == "compiled" else function)(*tensors)


@dataclass
class Operands:
    arrays: list
    dtype: str

    def for_torch(self):
        return [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in self.arrays]

    def place(self, x):
        return plait.tensor(x, self.dtype if x.dtype.kind == "f" else None)

    def for_plait(self, layout="dense"):
        return [LAYOUTS[layout](x, self.place) for x in self.arrays]

    def as_parameters(self):
        return [plait.parameter(x) if plait.is_floating(x.dtype) else x for x in self.for_plait()]


class Row:
    def __init__(self, source, *operands):
        self.source = source
        self.operands = operands

    def __repr__(self):
        shapes = [f"{x.dtype.kind}{list(x.shape)}" for x in self.draw("float64").arrays]
        return f"{self.source} of {', '.join(shapes)}"

    def function(self, library):
        *steps, result = ast.parse(self.source).body
        steps = compile(ast.Module(steps, []), "row", "exec")
        result = compile(ast.Expression(result.value), "row", "eval")

        def evaluate(*operands):
            names = vars(library) | dict(zip(string.ascii_lowercase, operands, strict=False))
            names["inf"] = math.inf
            exec(steps, names)
            return as_list(eval(result, names))

        return evaluate

    def draw(self, dtype, operands=None, salt=0):
        rng = np.random.default_rng([zlib.crc32(self.source.encode()), salt])
        arrays = [np.asarray(operand(rng)) for operand in operands or self.operands]
        rounded = [
            torch.tensor(x).to(getattr(torch, dtype)).double().numpy() if x.dtype.kind == "f" else x
            for x in arrays
        ]
        return Operands(rounded, dtype)

    def check_values(self, mode, dtype="float32", layout="dense"):
        operands, oracle = expected_values(self, dtype)
        actual = as_list(run(self.function(plait), operands.for_plait(layout), mode))
        for position, (ours, theirs) in enumerate(zip(actual, oracle.results, strict=True)):
            wanted = str(theirs.dtype).removeprefix("torch.").replace("float64", dtype)
            assert ours.dtype == wanted, self
            what = f"result {position} of {self}, {layout}"
            assert_close(ours, theirs, TOLERANCE[dtype], what)
            oracle.assert_each_close(position, ours, dtype, what)

    def check_gradients(self, mode, dtype="float32", order=1):
        """Compares the gradients of a random weighing of the results; of those, for order 2."""
        operands, weights, oracle = expected_gradients(self, dtype, order)
        ours = operands.as_parameters()
        our_leaves = [x for x in ours if x.requires_grad]

        def gradients():
            results = as_list(run(self.function(plait), ours, mode.replace("compiled", "eager")))
            for step, weighing in enumerate(weights, 1):
                pairs = zip(results, weighing.for_plait(), strict=True)
                loss = sum(plait.sum(y * w) for y, w in pairs)
                results = plait.grad(loss, our_leaves, create_graph=step < order)
            return results

        actual = (plait.compile(gradients) if mode == "compiled" else gradients)()
        for position, (found, wanted) in enumerate(zip(actual, oracle.results, strict=True)):
            assert found.dtype == dtype, self
            # As in PyTorch, a half's gradient is computed from rounded results: 1 - y² for tanh.
            floor = 1 if plait.bit_width(dtype) == 16 else SMALLEST_SCALE
            what = f"gradient {position} of {self}"
            assert_close(found, wanted, TOLERANCE[dtype], what, floor)
            oracle.assert_each_close(position, found, dtype, what)

    def check_against_differences(self, order=1):
        """gradcheck along random directions, since a whole Jacobian would take too long."""
        operands = self.draw("float64").for_plait()
        function = self.function(plait)

        def like(tensors, salt):
            return self.draw("float64", [real(*x.shape) for x in tensors], salt).for_plait()

        directions, weights = like(operands, 1), like(function(*operands), 2)

        def along(steps):
            moved = list(operands)
            for i, (name, x) in enumerate(zip(string.ascii_lowercase, operands, strict=False)):
                if plait.is_floating(x.dtype) and f"{name}.detach()" not in self.source:
                    moved[i] = x + steps[i] * directions[i]
            return [plait.sum(y * w) for y, w in zip(function(*moved), weights, strict=True)]

        def slopes(steps):
            with plait.enable_grad():
                return plait.grad(sum(along(steps.requires_grad_())), [steps], create_graph=True)

        start = plait.zeros(len(operands), dtype="float64")
        assert plait.gradcheck(along if order == 1 else slopes, start)

    def is_differentiable(self):
        results = self.function(torch_twin)(*self.draw("float64").for_torch())
        return any(y.requires_grad for y in results)


# A row is checked in several modes and layouts, one after the other.
@lru_cache(maxsize=4)
def expected_values(row, dtype):
    operands = row.draw(dtype)
    return operands, Oracle(lambda: row.function(torch_twin)(*operands.for_torch()))


@lru_cache(maxsize=4)
def expected_gradients(row, dtype, order):
    """The operands, the weights of the results for each order, and the gradients."""
    operands, weights = row.draw(dtype), []

    def compute():
        tensors = operands.for_torch()
        leaves = [x for x in tensors if x.requires_grad]
        results = row.function(torch_twin)(*tensors)
        for step in range(order):
            if step == len(weights):
                weights.append(row.draw(dtype, [real(*y.shape) for y in results], step + 1))
            pairs = zip(results, weights[step].arrays, strict=True)
            terms = [(y * torch.tensor(w)).sum() for y, w in pairs]
            # The zeros tie every leaf to the loss, even if no result depends on it.
            loss = sum(terms) + sum(0 * x.nan_to_num().sum() for x in leaves)
            results = torch.autograd.grad(loss, leaves, create_graph=True)
        return results

    return operands, weights, Oracle(compute)
