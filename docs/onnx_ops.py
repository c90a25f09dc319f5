"""Writes onnx-ops.md from the importer's tables and the onnx package's schemas."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import onnx

import plait

PAGE = Path(__file__).with_name("onnx-ops.md")
FIRST_OPSET = 7


def standard_ops() -> dict[str, list[onnx.defs.OpSchema]]:
    """Each op's schema versions, starting from the one in effect at FIRST_OPSET."""
    versions: dict[str, list[onnx.defs.OpSchema]] = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if schema.domain:
            continue
        if schema.since_version <= FIRST_OPSET:
            versions[schema.name].clear()
        versions[schema.name].append(schema)
    return dict(sorted(versions.items()))


def listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(sorted(names)), 100)


def page() -> str:
    rules, standard = plait.onnx_ops(), standard_ops()
    rows = []
    for op in filter(rules.__contains__, standard):
        attributes = {name for schema in standard[op] for name in schema.attributes}
        names = [name if name in rules[op] else f"~~{name}~~" for name in sorted(attributes)]
        opsets = ", ".join(str(schema.since_version) for schema in standard[op])
        rows.append(f"| {op} | {opsets} | {', '.join(names)} |\n")
    microsoft = {op for op in rules if op.startswith("com.microsoft.")}
    return f"""# ONNX ops

`docs/onnx_ops.py` generates this page from `plait.onnx_ops()`.
Up to opset {onnx.defs.onnx_opset_version()}, the default domain has {len(standard)} ops.
plait supports all except these:

{listed(standard.keys() - rules.keys())}

## com.microsoft

{listed(op.removeprefix("com.microsoft.") for op in microsoft)}

These ops are not in the standard, but exporters put them in the default domain:

{listed(rules.keys() - standard.keys() - microsoft)}

## The default domain

Attributes that are struck out are not supported.

| Op | Versions | Attributes |
|---|---|---|
{"".join(rows)}"""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
