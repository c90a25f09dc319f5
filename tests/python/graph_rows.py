"""A row of the op table as a graph, which a session of plait's or of TensorFlow's can run."""

import re

import numpy as np
import pytest
import torch

import plait
import torch_twin
from op_table import TOLERANCE, assert_close, real

SHAPES = {
    "known sizes": lambda x: x.shape,
    "unknown sizes": lambda x: [None] * x.ndim,
    "unknown ranks": lambda x: None,
}


NEED_A_RANK = r"^cross\(|batch_norm.*training|return_indices"
LACK_A_BATCH = r"conv1d\(a\[0|conv_transpose2d\(a, b, padding|max_pool1d|rnn.*relu"


class RowGraph:
    def __init__(self, row, shapes, with_gradients=True):
        if shapes == "unknown ranks" and re.search(f"{NEED_A_RANK}|{LACK_A_BATCH}", repr(row)):
            pytest.skip("it needs the rank, or takes an input of unknown rank for a batch")
        operands = row.draw("float32")
        theirs = operands.for_torch()
        self.expected = row.function(torch_twin)(*theirs)
        weights = row.draw("float32", [real(*y.shape) for y in self.expected], 1).arrays
        arrays = [x.astype("float32") if x.dtype.kind == "f" else x for x in operands.arrays]

        with plait.Graph().as_default() as self.graph:
            xs = [plait.placeholder(x.dtype, SHAPES[shapes](x)) for x in arrays]
            self.nodes = [plait.identity(y) for y in row.function(plait)(*xs)]
            self.feeds = {f"{x.name}:0": array for x, array in zip(xs, arrays, strict=True)}
            if not with_gradients or not row.is_differentiable():
                return
            pairs = zip(self.expected, weights, strict=True)
            loss = sum((y * torch.tensor(w)).sum() for y, w in pairs)
            leaves = {x: leaf for x, leaf in zip(xs, theirs, strict=True) if leaf.requires_grad}
            self.expected += torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
            slopes = plait.gradients(self.nodes, [*leaves], [np.float32(w) for w in weights])
            for x, slope in zip(leaves, slopes, strict=True):
                self.nodes.append(plait.zeros_like(x) if slope is None else slope)

    def check(self, run):
        results = run([f"{node.name}:0" for node in self.nodes], self.feeds)
        for node, found, wanted in zip(self.nodes, results, self.expected, strict=True):
            sizes = zip(found.shape if node.shape is None else node.shape, found.shape, strict=True)
            assert all(promised in (None, size) for promised, size in sizes), node
            assert node.dtype == found.dtype.type
            assert_close(plait.tensor(found), wanted, TOLERANCE["float32"], node.name)
