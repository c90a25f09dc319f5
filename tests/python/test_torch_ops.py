"""PyTorch's ops against PyTorch: values, gradients, with open sizes, and as core ATen."""

import functools

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from torch.utils import _pytree as pytree

import plait
from onnx_graphs import assert_close
from torch_programs import Function, archive, randn, to_numpy
from torch_rows import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = {
    "F": F,
    "attend": F.scaled_dot_product_attention,
    "codes": torch.ops.quantized_decomposed,
    "fft": torch.fft,
    "real": lambda z: torch.view_as_real(z.resolve_conj()),
    "torch": torch,
}


def operands(batch=3, height=7, width=9):
    def block(seed):
        return randn(batch, 4, 6, seed=seed)

    return {
        "x": block(0),
        "y": block(1),
        "p": block(2).abs() + 0.5,
        "i": (block(3) * 4).long(),
        "j": (block(4) * 2).long(),
        "m": block(5) > 0,
        "k": (block(6).abs() * 100).long() % 4,
        "im": randn(batch, 4, height, width),
        "seq": randn(batch, 4, height),
        "v": randn(6),
        "w": randn(5, 6),
        "s": torch.tensor(0.75),
        "kernel": randn(6, 4, 3, 3),
    }


OPERAND_NAMES = list(operands())
OPEN_AXES = {"im": [0, 2, 3], "seq": [0, 2]} | {name: [0] for name in "xypijmk"}


def results_of(row, values):
    """By the row and a count."""
    *statements, last = row.split("; ")
    scope = NAMES | values
    exec("\n".join(statements), scope)
    return {f"{row} #{n}": y for n, y in enumerate(pytree.tree_leaves(eval(last, scope)))}


def module_of(rows):
    def forward(_, *inputs):
        values = dict(zip(OPERAND_NAMES, inputs, strict=True))
        return {name: y for row in rows for name, y in results_of(row, values).items()}

    return Function(forward)


@functools.cache
def model_of(rows, open_sizes=False, decomposed=False):
    shapes = [
        dict.fromkeys(OPEN_AXES.get(name, ()), torch.export.Dim.AUTO) for name in OPERAND_NAMES
    ]
    file = archive(
        module_of(rows),
        *operands().values(),
        decomposed=decomposed,
        dynamic_shapes=(tuple(shapes),) if open_sizes else None,
    )
    return plait.load(file, device="cpu")


def rows_of(family):
    return tuple(map(str.strip, FAMILIES[family].strip().splitlines()))


def check_values(model, rows, values):
    expected = module_of(rows)(*values.values())
    actual = model.run(
        {spec.name: x for spec, x in zip(model.inputs, values.values(), strict=True)}
    )
    assert actual.keys() == expected.keys()
    for name, theirs in expected.items():
        theirs = torch.as_tensor(theirs)
        tolerance = {torch.float16: 2e-3, torch.bfloat16: 2e-2}.get(theirs.dtype, 1e-5)
        try:
            assert_close(actual[name].numpy(), to_numpy(theirs), tolerance)
        except AssertionError as error:
            error.add_note(name)
            raise


def check_gradients(model, rows):
    theirs = operands()
    ours = {
        name: plait.tensor(x, requires_grad=x.is_floating_point()) for name, x in theirs.items()
    }
    floats = [name for name, x in theirs.items() if x.is_floating_point()]
    for name in floats:
        theirs[name].requires_grad_()
    expected = module_of(rows)(*theirs.values())
    actual = model.run({spec.name: x for spec, x in zip(model.inputs, ours.values(), strict=True)})
    weights = {
        name: randn(*y.shape, seed=n)
        for n, (name, y) in enumerate(expected.items())
        if torch.is_tensor(y) and y.requires_grad and y.dtype == torch.float32
    }
    sum((expected[name] * weight).sum() for name, weight in weights.items()).backward()
    sum((actual[name] * plait.tensor(weight)).sum() for name, weight in weights.items()).backward()
    for name in floats:
        if theirs[name].grad is not None:
            assert_close(ours[name].grad.numpy(), theirs[name].grad.numpy(), 1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_values(family, device):
    model = model_of(rows_of(family))
    model.to(device)
    check_values(model, rows_of(family), operands())


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients(family):
    model = model_of(rows_of(family))
    model.to("cpu")
    check_gradients(model, rows_of(family))


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "fixed"])
def test_open_sizes(family):
    model = model_of(rows_of(family), open_sizes=True)
    check_values(model, rows_of(family), operands(batch=5, height=11, width=13))


@pytest.mark.parametrize("family", FAMILIES)
def test_core_aten(family):
    check_values(model_of(rows_of(family), decomposed=True), rows_of(family), operands())
