"""The package as it reaches users: its manual and its version."""

import re
import sys
from pathlib import Path

import pytest

import plait
from processes import run_process, run_python

ROOT = Path(__file__).parents[2]
BUILD = Path(plait.__file__).parents[2]


@pytest.mark.parametrize(
    "page", "distributed.md fit.md graphs.md inspecting.md nn.md python.md training.md".split()
)
def test_the_examples_of_the_manual_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    run_python("\n".join(blocks), PYTHONPATH=BUILD / "python")


def test_there_is_one_version():
    result = run_process(sys.executable, "-m", "plait", "--version", PYTHONPATH=BUILD / "python")
    assert result.stdout.split()[-1] == plait.__version__
