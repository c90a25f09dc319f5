"""Each way to install plait, and to link it.

Each builds one folder below the sources, as the checkout does, so ccache spares most compiling.
"""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import plait
from processes import run_process

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).parents[2]
BUILD = Path(plait.__file__).parents[2]

PYTHON = """
import plait
print(plait.compile(lambda x: (x @ x).sum())(plait.ones((3, 3))).item(), plait.__file__)
"""
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user CXX)
{}
add_executable(user main.cpp)
target_link_libraries(user plait::plait)
"""
CPP = """
#include <iostream>
#include <plait/plait.hpp>
int main(int, char** arguments) {
  const plait::Tensor x = plait::ones({3, 3});
  const auto square = [](const plait::Tensors& in) { return plait::Tensors{in[0].dot(in[0])}; };
  plait::trace(square, {x}).save(arguments[1]);
  std::cout << plait::load(arguments[1])(x).sum().item<int>();
}
"""
# All that a wheel may take from the system.
RUNTIME = (
    "ld-linux",
    "libc.",
    "libdl.",
    "libgcc_s.",
    "libm.",
    "libpthread.",
    "libresolv.",
    "libstdc++.",
    "libz.",
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a command outside the checkout, and gives what it printed."""
    folder = tmp_path_factory.mktemp("elsewhere")
    settings = {
        "PYTHONPATH": "",
        "PLAIT_DEVICE": "cpu",
        "TMPDIR": str(folder),
        "CCACHE_BASEDIR": str(folder.parent),
        "CXX": "c++",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_GENERATOR": "Ninja",
    }
    return lambda *command, **more: run_process(*command, cwd=folder, **settings | more).stdout


@pytest.fixture(scope="module")
def wheel(run, tmp_path_factory):
    """It is built from the sdist, as pip would."""
    folder = tmp_path_factory.mktemp("dist")
    run("make", "-C", ROOT, "dist", f"DIST={folder}")
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture
def sources(tmp_path):
    copy = tmp_path / "plait"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "dist"))
    return copy


def check_install(run, venv, *arguments):
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", *arguments)
    total, file = run(venv / "bin/python", "-c", PYTHON).split()
    assert total == "27.0"
    assert Path(file).is_relative_to(venv)
    package = Path(file).parent
    assert "def conv2d(" in (package / "_core/__init__.pyi").read_text()
    assert "cpu" in run(venv / "bin/plait", "devices")
    return package


def test_a_wheel_needs_nothing_of_debian_on_the_cpu(run, wheel, tmp_path):
    package = check_install(run, tmp_path, wheel)
    files = [*package.glob("_core.*.so"), package / "bin/plait", package / "lib/libplait_hdf5.so"]
    found = [x.split()[2] for x in run("ldd", *files).splitlines() if " => " in x]
    outside = {Path(x).name for x in found if not Path(x).is_relative_to(tmp_path)}
    assert {name for name in outside if not name.startswith(RUNTIME)} == set()
    names = " ".join(zipfile.ZipFile(wheel).namelist())
    assert not any(name in names for name in ["libOpenCL", "libmpi", "libcudnn", "libwgpu"])


def test_an_extra_brings_webgpu(run, wheel, tmp_path):
    check_install(run, tmp_path, f"{wheel}[webgpu]")
    assert run(tmp_path / "bin/python", "-c", PYTHON, PLAIT_DEVICE="webgpu").startswith("27.0")


def test_pip_installs_from_git(run, tmp_path):
    check_install(run, tmp_path, "--config-settings=build-dir=build", f"git+{ROOT.as_uri()}")


def test_the_binding_builds_alone(run, tmp_path):
    options = [f"-DPLAIT_LIBRARY={BUILD}/lib/libplait.so", f"-DPython_EXECUTABLE={sys.executable}"]
    run("cmake", "-S", ROOT / "python", "-B", tmp_path, *options)
    run("cmake", "--build", tmp_path)
    printed = run(sys.executable, "-c", PYTHON, PYTHONPATH=str(tmp_path / "python"))
    assert printed.split() == ["27.0", str(tmp_path / "python/plait/__init__.py")]


def check_project(run, folder, line, *options, out="out"):
    """Builds and runs a program that gets plait by `line`."""
    out = folder / out
    (folder / "CMakeLists.txt").write_text(PROJECT.format(line))
    (folder / "main.cpp").write_text(CPP)
    run("cmake", "-S", folder, "-B", out, f"-DCMAKE_PREFIX_PATH={folder}", *options)
    run("cmake", "--build", out)
    assert run(out / "user", folder / "square.onnx") == "27"
    return out / "user"


def test_cmake_finds_the_installed_library(run, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path, "--strip")
    check_project(run, tmp_path, "find_package(plait 0.1 REQUIRED)")
    assert "cpu" in run(tmp_path / "bin/plait", "devices")
    (library,) = tmp_path.rglob("libplait.so")
    assert library.stat().st_size < 10e6


def test_a_project_builds_it_as_a_subdirectory_without_cuda(run, sources, tmp_path):
    """It is built unoptimised, since its unity units have other paths and so miss ccache."""
    options = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON", "-DCMAKE_BUILD_TYPE=None"
    check_project(run, tmp_path, "add_subdirectory(plait)", *options, out="plait/out")
    assert "built without it" in run(sources / "out/plait/bin/plait", "devices")


def test_a_static_library_links(run, sources, tmp_path):
    build = sources / "build"
    run("cmake", "-S", sources, "-B", build, "-DPLAIT_STATIC=ON", "-DPLAIT_BUILD_EXAMPLES=OFF")
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", tmp_path)
    program = check_project(run, tmp_path, "find_package(plait 0.1 REQUIRED)")
    assert "libplait" not in run("ldd", program)
