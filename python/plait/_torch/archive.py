"""Chooses the exports that a module needs, and writes them into one archive.

An export records one path through the module's code. So the module is also exported in training
mode, and with dynamic sizes set to 1 where it treats that size specially. Most of those exports
turn out to equal the first one, and are dropped.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import package_pt2

from .._core import Error
from . import comparison
from .export import Axes, Export, Exporter, reporting_failure
from .guards import Expression


def archive_of_program(program: ExportedProgram) -> memoryview:
    _require_pure_custom_ops(program)
    file = io.BytesIO()
    with reporting_failure("torch.export.save"):
        torch.export.save(program, file)
    return file.getbuffer()


def archive_of_module(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic: Mapping[str, Sequence[int]],
) -> memoryview:
    # torch.compile returns a wrapper, in which the weights have different names.
    module = getattr(module, "_orig_mod", module)
    exporter = Exporter(module, args, kwargs, dynamic)
    with keeping_modes(module):
        general = _in_both_modes(exporter, exporter.export())
        variants = [general, *_for_sizes_of_one(exporter, general)]
        module.eval()
        return packaged(variants)


@dataclasses.dataclass
class Variant:
    """Mirrors Variant in src/formats/torch/program.hpp."""

    evaluation: Export
    training: Export | None = None
    difference: str = ""

    @property
    def exports(self) -> list[Export]:
        return [self.evaluation, self.training] if self.training else [self.evaluation]

    def serves(self, ones: Axes) -> bool:
        return self.evaluation.ones <= ones and not any(
            export.guards_failing_at(ones) for export in self.exports
        )


def _in_both_modes(exporter: Exporter, evaluation: Export) -> Variant:
    try:
        with quiet():
            training = exporter.export(evaluation.ones, training=True)
    except Error as error:
        reason = str(error).removeprefix("from_torch: ").partition("\n")[0]
        variant = Variant(evaluation, None, f"the module's training mode, in which {reason}")
    else:
        if training.backward_code:
            variant = Variant(evaluation, None, min(training.backward_code))
        elif changed := training.python_state - evaluation.python_state:
            difference = f"the module's training mode, in which Python changes {min(changed)}"
            variant = Variant(evaluation, None, difference)
        elif (place := comparison.merge_modes(evaluation, training)) is not None:
            variant = Variant(evaluation, training, f"what {place} does only in training")
        else:
            return Variant(evaluation)
    comparison.mark_layers(evaluation)
    return variant


def _for_sizes_of_one(exporter: Exporter, general: Variant) -> list[Variant]:
    """The variants that may take another path, those with the most sizes of 1 first.

    Guards that fail at a size of 1 are removed from `general` if the path is the same there.
    """
    sizes, guards = general.evaluation.sizes, general.evaluation.guards
    # Axes that must be equal are 1 together.
    groups = {frozenset(axis for axis in sizes if sizes[axis] == size) for size in sizes.values()}
    candidates: set[Axes] = {*groups, exporter.ones, frozenset(sizes)} - {frozenset()}
    kept: list[Variant] = []
    dropped: list[Variant] = []
    needless: set[Expression] = set()
    for ones in sorted(candidates, key=lambda axes: (len(axes), sorted(axes))):
        if any(variant.serves(ones) for variant in (general, *kept, *dropped)):
            continue
        try:
            with quiet():
                special = exporter.export(ones)
        except Error:
            continue  # The guards reject these sizes.
        failed = general.evaluation.guards_failing_at(ones)
        is_same = comparison.is_same_path(general.evaluation, special, failed)
        if is_same:
            needless |= failed
        if is_same and not general.training and not failed & guards.mode_dependent:
            dropped.append(Variant(special))
        else:
            kept.insert(0, _in_both_modes(exporter, special))
    guards.conditions -= needless
    return kept


def packaged(variants: list[Variant]) -> memoryview:
    programs: dict[str, ExportedProgram] = {}

    def add(export: Export | None) -> str:
        if export is None:
            return ""
        program = export.program
        _require_pure_custom_ops(program)
        program._guards_code = export.guards.as_code()
        if programs:
            # The weights are those of the first program.
            for name, weight in program.state_dict.items():
                is_parameter = isinstance(weight, torch.nn.Parameter)
                empty = torch.empty(0)
                program.state_dict[name] = torch.nn.Parameter(empty) if is_parameter else empty
        programs[name := f"program_{len(programs)}"] = program
        return name

    listed = [
        {"evaluation": add(v.evaluation), "training": add(v.training), "difference": v.difference}
        for v in variants
    ]
    file = io.BytesIO()
    with reporting_failure("torch.export.save"):
        package_pt2(
            file,
            exported_programs=programs,
            extra_files={"plait_variants.json": json.dumps(listed)},
        )
    return file.getbuffer()


def _require_pure_custom_ops(program: ExportedProgram) -> None:
    """Checked here because a file has no op schemas, so the importer could not detect mutation."""
    for node in comparison.nodes_in(program):
        op = node.target
        if (
            isinstance(op, torch._ops.OpOverload)
            and op.namespace != "aten"
            and op._schema.is_mutable
        ):
            raise Error(f"from_torch: {op} writes to an argument, which a rule cannot do")


@contextlib.contextmanager
def keeping_modes(module: torch.nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    try:
        yield
    finally:
        module.train(modes[module])
        for layer, mode in modes.items():
            layer.training = mode


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silences PyTorch, which prints the graph and the causes when an export fails."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
