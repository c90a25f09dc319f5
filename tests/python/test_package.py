"""The package as it reaches users: its manual, its stubs, and each way to install it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import plait

ROOT = Path(__file__).parents[2]
BUILD = Path(plait.__file__).parents[2]

PROGRAM = """
import plait
print(plait.compile(lambda x: (x @ x).sum())(plait.ones((3, 3))).item(), plait.__file__)
"""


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


@pytest.mark.packaging
def test_pip_installs_the_package_its_stubs_and_the_command(tmp_path):
    output_of(sys.executable, "-m", "venv", tmp_path)
    output_of(tmp_path / "bin/pip", "install", ROOT, CMAKE_CXX_COMPILER_LAUNCHER="ccache")
    total, file = output_of(tmp_path / "bin/python", "-c", PROGRAM).split()
    assert total == "27.0"
    assert Path(file).is_relative_to(tmp_path)
    assert "def conv2d(" in Path(file).with_name("_core").joinpath("__init__.pyi").read_text()
    assert "cpu" in output_of(tmp_path / "bin/plait", "devices")


@pytest.mark.packaging
def test_the_binding_builds_alone(tmp_path):
    options = [f"-DPLAIT_LIBRARY={BUILD}/lib/libplait.so", f"-DPython_EXECUTABLE={sys.executable}"]
    output_of("cmake", "-G", "Ninja", "-S", ROOT / "python", "-B", tmp_path, *options)
    output_of("cmake", "--build", tmp_path)
    printed = output_of(sys.executable, "-c", PROGRAM, PYTHONPATH=str(tmp_path / "python"))
    assert printed.split() == ["27.0", str(tmp_path / "python/plait/__init__.py")]


@pytest.mark.packaging
def test_cmake_finds_the_installed_library(tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\n"
        "project(user CXX)\n"
        "find_package(plait 0.1 REQUIRED)\n"
        "add_executable(user main.cpp)\n"
        "target_link_libraries(user plait::plait)\n"
    )
    (tmp_path / "main.cpp").write_text(
        "#include <iostream>\n"
        "#include <plait/plait.hpp>\n"
        "int main() { std::cout << plait::ones({3, 3}).sum().item<int>(); }\n"
    )
    folder = tmp_path / "out"
    output_of("cmake", "-S", tmp_path, "-B", folder, f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
    output_of("cmake", "--build", folder)
    assert output_of(folder / "user") == "9"
    assert "cpu" in output_of(tmp_path / "prefix/bin/plait", "devices")
