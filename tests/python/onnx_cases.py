"""One ONNX node, held against an oracle: with known sizes, with open ones, and after saving."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import plait
from exports import save
from onnx_graphs import assert_close, load, model, node, run, run_oracle

# The newest opset that ONNX Runtime reads. Beyond it, the oracle is the onnx package's own.
RUNTIME_OPSET = 25


def codes(dtype, *shape, seed=0):
    """Integers from the whole range of `dtype`."""
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape, dtype)


def i32(values):
    return np.array(values, np.int32)


@dataclass
class Fed:
    """An operand that is an input of the model. The first always is, and the others are stored."""

    value: np.ndarray


@dataclass
class Case:
    op: str
    operands: tuple
    attributes: dict
    opset: int
    outputs: str
    # For floats, as a share of the largest. For integers, the steps by which they may be off.
    tolerance: float | None

    def __str__(self):
        return self.op.split(".")[-1]

    @property
    def inputs(self):
        fed = {f"x{i}": x.value for i, x in enumerate(self.operands) if isinstance(x, Fed)}
        return {"x0": self.operands[0], **fed}

    def model(self, open_sizes=False):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.operands)]
        pairs = zip(names, self.operands, strict=True)
        stored = {name: np.asarray(x) for name, x in pairs if name and name not in self.inputs}
        domain, _, op = self.op.rpartition(".")
        nodes = [node(op, ",".join(names), self.outputs, domain=domain, **self.attributes)]
        outputs = ",".join(filter(None, self.outputs.split(",")))
        proto = model(
            nodes, self.inputs, stored, outputs=outputs, opset=self.opset, open_sizes=open_sizes
        )
        if domain:
            proto.opset_import.append(helper.make_opsetid(domain, 1))
        return proto

    def oracle(self, proto):
        if self.opset <= RUNTIME_OPSET:
            return run_oracle(proto, self.inputs)
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(proto).run(None, self.inputs)

    def compare(self, results, expected):
        for actual, wanted in zip(results, expected, strict=True):
            if wanted.dtype.kind == "f" or self.tolerance is None:
                assert_close(actual, wanted, self.tolerance or 1e-5)
            else:
                np.testing.assert_allclose(actual, wanted, rtol=0, atol=self.tolerance, strict=True)

    def check(self, folder):
        expected = self.oracle(self.model())
        for open_sizes in (False, True):
            proto = self.model(open_sizes)
            for output, value in zip(proto.graph.output, expected, strict=True):
                dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
                output.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * value.ndim))
            loaded = load(proto, folder)
            self.compare(run(loaded, self.inputs), expected)
            path = save(loaded, folder)
            self.compare(run(plait.load(path), self.inputs), expected)
            self.compare(self.oracle(onnx.load(path)), expected)

    def check_refusal(self, folder, message):
        for open_sizes in (False, True):
            with pytest.raises(plait.Error, match=message):
                run(load(self.model(open_sizes), folder), self.inputs)


def case(op, *operands, opset=21, outputs="y", tolerance=None, **attributes):
    """An operand of None is left out, and so is an output with an empty name."""
    return Case(op, operands, attributes, opset, outputs, tolerance)


def microsoft(op, *operands, **options):
    return case(f"com.microsoft.{op}", *operands, **options)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=str)
