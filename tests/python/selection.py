"""Divides the collected tests among the parts of `make test-all`. See docs/development.md."""

import ast
import re
import zlib
from collections import defaultdict
from functools import cache

import plait

# A test with no more cases than this has chosen each for a reason, and is not sampled.
FEW_CASES = 12
# A shard takes runs of consecutive tests, since neighbours share fixtures and cached oracles.
# With this many runs each, the shards take about the same time.
RUNS_PER_SHARD = 64
# In a row's name, which ends like "of f[3, 67], i[]": a first operand with no axes or no elements.
TRIVIAL_OPERAND = re.compile(r" of \w\[(\]|(\d+, )*0\b)")


def covering(items):
    """The tests of `--subset=covering`.

    Only cases on an emulated GPU and those of tests marked `exporter` are left out. Of those, each
    test function keeps, on each device, enough cases to use every op and every other argument once.
    """
    emulated = {device.name for device in plait.devices() if "emulated" in device.features}
    kept, groups = set(), defaultdict(list)
    for item in items:
        device = arguments_of(item).get("device")
        if device in emulated if device else item.get_closest_marker("exporter"):
            groups[item.function, device].append(item)
        else:
            kept.add(item)

    for group in groups.values():
        seen = set()
        for item in sorted(group, key=preference):
            labels = {(name, x) for name, value in arguments_of(item).items() for x in uses(value)}
            if len(group) <= FEW_CASES or labels - seen:
                kept.add(item)
                seen |= labels
    return kept


def shard(items, number, count):
    """The tests of `--shard=number/count`."""
    length = max(1, len(items) // (count * RUNS_PER_SHARD))
    return {item for i, item in enumerate(items) if i // length % count == number - 1}


def arguments_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def preference(item):
    """Rows of scalars or of empty tensors come last, since they exercise little of a kernel.

    The hash spreads the modes over the rows, and gives each test and device different rows.
    """
    return bool(TRIVIAL_OPERAND.search(item.name)), zlib.crc32(item.name.encode())


def uses(value):
    """The ops of a row or of an ONNX case. Any other argument stands for itself."""
    if hasattr(value, "source"):
        return ops_in(value.source)
    if hasattr(value, "op"):
        return {value.op}
    if hasattr(value, "model"):
        return {node.op_type for node in value.model.graph.node}
    return {id(value)}


@cache
def ops_in(source):
    """The functions and operators in a row's source, and each function's keywords and strings."""
    ops = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            name = node.func.attr if isinstance(node.func, ast.Attribute) else ast.dump(node.func)
            values = [*node.args, *(keyword.value for keyword in node.keywords)]
            constants = [x.value for x in values if isinstance(x, ast.Constant)]
            options = [x.arg for x in node.keywords] + [x for x in constants if isinstance(x, str)]
            ops |= {name, *((name, option) for option in options)}
        elif isinstance(node, ast.operator | ast.unaryop | ast.cmpop | ast.Subscript):
            ops.add(type(node))
    return ops
