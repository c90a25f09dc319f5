"""These tests run in TensorFlow's own environment, with it as the oracle."""

import os
import sys
from pathlib import Path

os.environ |= {
    "KERAS_BACKEND": "tensorflow",
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
sys.path.append(str(Path(__file__).parents[1] / "python"))


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error:.*has nodes that plait cannot run")
