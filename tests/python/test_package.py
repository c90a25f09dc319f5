"""The package as it reaches users: its manual and its version."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import plait

ROOT = Path(__file__).parents[2]
BUILD = Path(plait.__file__).parents[2]


def output_of(*command, **variables):
    environment = os.environ | {"PYTHONPATH": ""} | variables
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "page", "distributed.md fit.md graphs.md inspecting.md nn.md python.md training.md".split()
)
def test_the_examples_of_the_manual_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    output_of(sys.executable, "-c", "\n".join(blocks), PYTHONPATH=str(BUILD / "python"))


def test_there_is_one_version():
    version = output_of(
        sys.executable, "-m", "plait", "--version", PYTHONPATH=str(BUILD / "python")
    )
    assert version.split()[-1] == plait.__version__
