"""The code blocks of README.md and docs/, run as they stand.

A page's Python blocks are one program, and its C++ blocks the body of one function. Of its shell
blocks, the lines that call `plait` run. All start in a folder of stand-ins for the files that the
pages name. A comment on a block's first line says if it is to be treated otherwise:

    From PATH                        it quotes that file, and must be found there
    New file PATH, or Add to PATH    it extends plait, and is compiled against the private headers
    Not run by the tests: REASON
"""

import contextlib
import os
import re
import runpy
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import nanobind
import numpy as np
import onnx
import pytest

import api
import plait
from onnx_graphs import floats, model, node
from plait import nn, optim
from processes import run_process

ROOT = Path(__file__).parents[2]
BUILD = Path(plait.__file__).parents[2]
COMPILER = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{ROOT / 'include'}"]
CLASSES = ["ant", "bee", "cat", "dog", "eel"]


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str
    mark: str | None
    subject: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def as_cpp(self):
        return f'#line {self.line} "{self.page}"\n{self.code}'


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for fence in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
        marked = re.match(r"(?:#|//) (From|New file|Add to|Not run by the tests):? (.+)", fence[2])
        line = text.count("\n", 0, fence.start(2)) + 1
        yield Block(page, line, *fence.groups(), *(marked.groups() if marked else (None, None)))


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def marked(*marks):
    return [block for block in BLOCKS if block.mark in marks]


def plain(language, page):
    return [block for block in marked(None) if (block.language, block.page) == (language, page)]


def commands_of(page):
    lines = [line for block in plain("sh", page) for line in block.code.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("plait ")]


def for_each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


def run(*command, folder):
    run_process(*command, cwd=folder, PYTHONPATH=BUILD / "python")


def write_onnx_models(folder):
    nodes = [
        node("GlobalAveragePool", "input", "pooled"),
        onnx.helper.make_node("Flatten", ["pooled"], ["flat"], "/global_pool/flatten/Flatten"),
        node("MatMul", "flat,weight", "y"),
    ]
    classifier = model(nodes, {"input": floats(1, 3, 224, 224)}, {"weight": floats(3, 5)})
    classifier.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    for name in "net", "resnet18", "resnet50":
        onnx.save(classifier, folder / f"{name}.onnx")

    table = nn.Embedding(2, 4)
    ones = np.ones((1, 8), np.int64)
    names = ["input_ids", "attention_mask"]
    plait.trace(
        lambda ids, mask: (table(ids) * mask.unsqueeze(-1)).sum(1),
        (ones, ones),
        input_names=names,
        dynamic={name: [0, 1] for name in names},
    ).save(folder / "bert.onnx")
    for name in "ids", "mask":
        np.save(folder / f"{name}.npy", ones)


def write_tensorflow_files(folder):
    plait.load(folder / "net.onnx").save(folder / "net.pbtxt")
    (folder / "mobilenet").mkdir()
    (folder / "mobilenet/saved_model.pbtxt").write_text(
        f"meta_graphs {{ graph_def {{ {(folder / 'net.pbtxt').read_text()} }} }}"
    )

    graph = plait.Graph()
    with graph.as_default():
        x = plait.placeholder("float32", [None, 2], name="x")
        y = plait.placeholder("float32", [None, 1], name="y")
        loss = plait.mean((x @ plait.Variable([[0.0], [0.0]]) - y) ** 2)
        optim.SGD(lr=0.1).minimize(loss, name="GradientDescent")
        plait.global_variables_initializer()
    graph.save(folder / "training.pbtxt")


def write_torch_and_keras_files(folder):
    import keras
    import torch

    program = torch.export.export(torch.nn.Conv2d(3, 5, 1), (torch.zeros(1, 3, 8, 8),))
    torch.export.save(program, folder / "resnet50.pt2")
    layers = [
        keras.Input((28, 28, 1), name="image"),
        keras.layers.Conv2D(8, 3, activation="relu", name="conv"),
        keras.layers.MaxPooling2D(name="pool"),
        keras.layers.Flatten(name="flatten"),
        keras.layers.Dense(10, name="head"),
    ]
    keras.Sequential(layers).save(folder / "digits.keras")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_ins")
    write_onnx_models(folder)
    write_tensorflow_files(folder)
    write_torch_and_keras_files(folder)
    plait.save_safetensors(folder / "model.safetensors", {"weight": plait.ones(3)})
    shutil.copy(ROOT / "examples/cat.png", folder)
    (folder / "imagenet.txt").write_text("\n".join(CLASSES))
    for shade, name in enumerate(CLASSES):
        (folder / "pictures" / name).mkdir(parents=True)
        picture = np.full((8, 8, 3), 50 * shade, np.uint8)
        plait.save_image(folder / "pictures" / name / "only.png", picture)
    return folder


@pytest.fixture
def folder(stand_ins, tmp_path):
    return shutil.copytree(stand_ins, tmp_path / "folder")


def run_in_this_process(script):
    """It takes the script's importer rules back, which other tests would otherwise meet."""
    try:
        with contextlib.chdir(script.parent):
            runpy.run_path(str(script), run_name="__main__")
    finally:
        for register, op in re.findall(r'(register_\w+_rule)\("(.*?)"', script.read_text("utf-8")):
            getattr(plait, register)(op, None)


@for_each(page for page in PAGES if plain("python", page) or commands_of(page))
def test_python_and_commands_run(page, folder):
    if page.name == "devices.md" and not any("opencl" in each.name for each in plait.devices()):
        pytest.skip("the page needs a device of OpenCL")
    if blocks := plain("python", page):
        # Each line keeps its number, so that a traceback points into the page.
        program = "import plait"
        for block in blocks:
            program += "\n" * (block.line - 1 - program.count("\n")) + block.code
        (folder / "page.py").write_text(program, encoding="utf-8")
        # A new process would take many seconds to import these again.
        if "import torch" in program or "import keras" in program:
            run_in_this_process(folder / "page.py")
        else:
            run(sys.executable, "page.py", folder=folder)
    for arguments in commands_of(page):
        run(BUILD / "bin/plait", *arguments, folder=folder)


CPP_PAGES = [page for page in PAGES if plain("cpp", page)]


@pytest.fixture(scope="module")
def cpp_program(tmp_path_factory):
    """It runs the page that its argument names. One program is far quicker to build than many."""
    body = ""
    for page in CPP_PAGES:
        code = "".join(block.as_cpp() for block in plain("cpp", page))
        body += f'if (std::string_view(argv[1]) == "{page.name}") {{\n{code}return 0;\n}}\n'
    include = re.compile(r"^#include .*", re.MULTILINE)
    source = [*include.findall(body), "int main(int, char** argv) {", include.sub("", body)]
    folder = tmp_path_factory.mktemp("cpp")
    (folder / "pages.cpp").write_text("\n".join([*source, "return 1; }"]), encoding="utf-8")
    linking = [f"-L{BUILD / 'lib'}", "-lplait", f"-Wl,-rpath,{BUILD / 'lib'}"]
    run(*COMPILER, "pages.cpp", *linking, "-o", "pages", folder=folder)
    return folder / "pages"


@for_each(CPP_PAGES)
def test_cpp_runs(page, cpp_program, folder):
    run(cpp_program, page.name, folder=folder)


def test_the_additions_to_plait_compile(tmp_path):
    surroundings = {
        "include": ('#include "plait/tensor.hpp"\nnamespace plait {\n', "}\n"),
        "src": ("", ""),
        "python": (
            '#include "binding.hpp"\nnamespace plait::python {\nvoid bind(nb::module_& m) {\n',
            "}}\n",
        ),
    }
    source = ""
    for place, (before, after) in surroundings.items():
        (block,) = (b for b in marked("New file", "Add to") if b.subject.startswith(place))
        source += before + block.as_cpp() + after
    (tmp_path / "additions.cpp").write_text(source, encoding="utf-8")
    headers = [ROOT / "src", ROOT / "python/src", nanobind.include_dir()]
    flags = [f"-I{each}" for each in (*headers, sysconfig.get_path("include"))]
    run(*COMPILER, *flags, "-fsyntax-only", "additions.cpp", folder=tmp_path)


@pytest.mark.parametrize("block", marked("From"), ids=str)
def test_a_quotation_is_in_its_file(block):
    quoted = block.code.partition("\n")[2]
    source = (ROOT / block.subject).read_text(encoding="utf-8")
    assert " ".join(quoted.split()) in " ".join(source.split())


def test_no_block_escapes_by_its_fence():
    assert {block.language for block in BLOCKS} <= {"python", "cpp", "sh", "cmake", "mlir"}
    assert 2 * len(BLOCKS) == sum(page.read_text(encoding="utf-8").count("```") for page in PAGES)


def test_the_api_page_is_current():
    assert api.PAGE.read_text(encoding="utf-8") == api.page(), "run docs/api.py"
