"""Holds MLIR text against MLIR's own tools, and TOSA against IREE."""

import shutil
import subprocess

import pytest

import with_iree

MLIR_OPT = shutil.which("mlir-opt-22")


def mlir_opt(text, *flags):
    if MLIR_OPT is None:
        pytest.skip("it needs mlir-opt-22, from Debian's mlir-22-tools")
    done = subprocess.run([MLIR_OPT, *flags], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:600]
    return done.stdout


def parsed(ir, *flags):
    return mlir_opt(ir, "--allow-unregistered-dialect", *flags)


def save_tosa(model, folder, level="8k", **options):
    """The path of a file that keeps to the specification."""
    path = folder / "saved.mlir"
    model.save(path, **options)
    target = f"specification_version=1.0 level={level} profiles=pro_int,pro_fp extensions=bf16"
    strictly = "--tosa-validate=strict-op-spec-alignment"
    mlir_opt(path.read_text(), f"--tosa-attach-target={target}", strictly)
    return path


def run_tosa(path, inputs):
    return with_iree.runner(with_iree.build(path))(inputs)
