"""The package as it reaches users: its version."""

import sys
from pathlib import Path

import plait
from processes import run_process

BUILD = Path(plait.__file__).parents[2]


def test_there_is_one_version():
    result = run_process(sys.executable, "-m", "plait", "--version", PYTHONPATH=BUILD / "python")
    assert result.stdout.split()[-1] == plait.__version__
