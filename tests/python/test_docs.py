"""The code blocks of README.md and docs/, and the examples in `plait --help`, run as written.

A page's Python blocks are pasted into one prompt, and its C++ blocks form the body of one function.
In its shell blocks, only the lines that call `plait` run. All start in a folder of small fixtures
with the file names that the pages use. The README gets only the files that `make demo` creates.

A comment on a block's first line can mark it as a special case:

    From PATH                        it quotes that file, and must be found there
    New file PATH, or Add to PATH    it extends plait, and is compiled against the private headers
    Not run by the tests: REASON
"""

import contextlib
import io
import json
import os
import re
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
import prompt
from onnx_graphs import floats, model, node
from plait import nn, optim
from processes import run_process

ROOT = Path(__file__).parents[2]
BUILD = Path(plait.__file__).parents[2]
COMMAND = BUILD / "bin/plait"
SUBCOMMANDS = "run generate bench inspect convert quantize eval check devices".split()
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


README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *MANUAL]
BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def marked(*marks):
    return [block for block in BLOCKS if block.mark in marks]


def unmarked(language, page):
    return [block for block in marked(None) if (block.language, block.page) == (language, page)]


def commands_of(page):
    lines = [line for block in unmarked("sh", page) for line in block.code.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("plait ")]


def for_each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


def run(*command, folder, **variables):
    return run_process(*command, cwd=folder, PYTHONPATH=BUILD / "python", **variables).stdout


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


def write_text_models(folder):
    import text_folders

    text_folders.write_decoder(folder / "SmolLM2-135M-Instruct", folder / "model.gguf")
    text_folders.write_classifier(folder / "distilbert-sst-2")


@pytest.fixture(scope="module")
def fixtures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixtures")
    write_onnx_models(folder)
    write_tensorflow_files(folder)
    write_torch_and_keras_files(folder)
    write_text_models(folder)
    plait.save_safetensors(folder / "model.safetensors", {"weight": plait.ones(3)})
    shutil.copy(ROOT / "examples/cat.png", folder)
    (folder / "imagenet.txt").write_text("\n".join(CLASSES))
    for shade, name in enumerate(CLASSES):
        (folder / "images" / name).mkdir(parents=True)
        image = np.full((8, 8, 3), 50 * shade, np.uint8)
        plait.save_image(folder / "images" / name / "only.png", image)
    return folder


@pytest.fixture
def folder(fixtures, tmp_path):
    return shutil.copytree(fixtures, tmp_path / "folder")


def paste(page, folder):
    """Pastes the page's Python blocks into a prompt that starts in `folder`; returns its output."""
    blocks = [(block.line, block.code) for block in unmarked("python", page)]
    source = "".join(code for _, code in blocks)
    if "import torch" not in source and "import keras" not in source:
        return run(sys.executable, prompt.__file__, json.dumps([str(page), blocks]), folder=folder)
    # A new process would take many seconds to import those again.
    try:
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
            prompt.paste(page, blocks)
        return output.getvalue()
    finally:
        # Other tests must not see the page's importer rules.
        for register, op in re.findall(r'(register_\w+_rule)\("(.*?)"', source):
            getattr(plait, register)(op, None)


@for_each(page for page in MANUAL if unmarked("python", page) or commands_of(page))
def test_python_and_commands_run(page, folder):
    if page.name == "devices.md" and not any("opencl" in each.name for each in plait.devices()):
        pytest.skip("the page needs a device of OpenCL")
    if unmarked("python", page):
        paste(page, folder)
    for arguments in commands_of(page):
        run(COMMAND, *arguments, folder=folder)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("def f():\n    x = 1\n\n    return x\n", IndentationError),
        ("for x in 1, 2:\n    pass\nx = 3\n", SyntaxError),
        ("for x in 1, 2:\n    pass\n", AssertionError),
        ("1 / 0\nx = 3\n", ZeroDivisionError),
    ],
)
def test_a_block_that_cannot_be_pasted_fails(source, error):
    with pytest.raises(error):
        prompt.paste("page.md", [(1, source)])


def test_cpp_runs(fixtures, tmp_path):
    """All pages go into one program, which is far quicker to build than one program for each."""
    pages = [page for page in MANUAL if unmarked("cpp", page)]
    body = ""
    for page in pages:
        code = "".join(block.as_cpp() for block in unmarked("cpp", page))
        body += f'if (std::string_view(argv[1]) == "{page.name}") {{\n{code}return 0;\n}}\n'
    include = re.compile(r"^#include .*", re.MULTILINE)
    source = [*include.findall(body), "int main(int, char** argv) {", include.sub("", body)]
    (tmp_path / "pages.cpp").write_text("\n".join([*source, "return 1; }"]), encoding="utf-8")
    linking = [f"-L{BUILD / 'lib'}", "-lplait", f"-Wl,-rpath,{BUILD / 'lib'}"]
    run(*COMPILER, "pages.cpp", *linking, "-o", "pages", folder=tmp_path)
    for page in pages:
        run(tmp_path / "pages", page.name, folder=shutil.copytree(fixtures, tmp_path / page.name))


def fake_the_hub(folder):
    """Replaces the demo's downloads with a ResNet-50 that always picks the README's class."""
    labels = {index: f"class {index}" for index in range(1000)} | {285: "Egyptian cat"}
    (folder / "config.json").write_text(json.dumps({"id2label": labels}))
    bias = np.zeros(1000, np.float32)
    bias[285] = np.log(999 * 0.65 / 0.35)
    head = {"fc.weight": plait.zeros((1000, 2048)), "fc.bias": plait.tensor(bias)}
    plait.save_safetensors(folder / "model.safetensors", nn.ResNet(50).state_dict() | head)
    (folder / "huggingface_hub.py").write_text(
        f"def hf_hub_download(repository, name):\n    return {str(folder)!r} + '/' + name\n"
    )


@pytest.mark.parametrize("hub", ["fake", pytest.param("real", marks=pytest.mark.zoo)])
def test_the_readme_runs_after_the_demo(hub, tmp_path):
    """It starts from a bare checkout, so only the demo can create the files that the blocks use."""
    checkout = tmp_path / "checkout"
    examples = shutil.copytree(ROOT / "examples", checkout / "examples")
    (checkout / "include").symlink_to(ROOT / "include")
    (checkout / "build").symlink_to(BUILD)
    if hub == "fake":
        fake_the_hub(examples)  # Python searches a script's own folder first.
    run(sys.executable, "examples/classify.py", folder=checkout)

    (python,), (cpp,) = unmarked("python", README), unmarked("cpp", README)
    (checkout / "app.cpp").write_text(cpp.code, encoding="utf-8")
    outputs = {python: paste(README, checkout)}
    path = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
    for block in unmarked("sh", README):
        if not block.code.startswith("make "):
            outputs[block] = run("bash", "-ec", block.code, folder=checkout, PATH=path)
    assert len(outputs) == 3
    for block, output in outputs.items():
        assert output.splitlines()[-1].strip() == re.search(r"# prints: (.*)", block.code)[1]


@pytest.mark.parametrize("subcommand", ["", *SUBCOMMANDS], ids=lambda name: name or "plait")
def test_the_help_lists_the_devices_and_its_examples_run(subcommand, folder):
    text, examples = run(COMMAND, *subcommand.split(), "--help", folder=folder).split("Examples:\n")
    for kind in "cpu", "cuda", "opencl", "webgpu", "metal", "gpu":
        assert re.search(rf"^  {kind}\b", text, re.MULTILINE)
    if not subcommand:
        listed = text.split("Subcommands:\n")[1].split("\n\n")[0]
        assert [line.split()[0] for line in listed.splitlines()] == SUBCOMMANDS
    for example in examples.strip().split("\n"):
        assert example.strip().startswith(f"plait {subcommand}")
        run(COMMAND, *shlex.split(example)[1:], folder=folder)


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


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_resolve():
    broken = []
    for page in *PAGES, ROOT / "CHANGELOG.md", ROOT / "examples/README.md":
        prose = re.sub(r"`.*?`", "", prose_of(page))
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_the_api_page_is_current():
    assert api.PAGE.read_text(encoding="utf-8") == api.page(), "run docs/api.py"


def test_the_architecture_page_maps_the_source():
    source = ROOT / "src"
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    named = {source / path for path in re.findall(r"`(\w+/[\w/]*\.[ch]pp)`", text)}
    for folders, *cells in re.findall(r"^\| (`\w+/.*?) \|(.*)\|(.*)\|$", text, re.MULTILINE):
        for folder in re.findall(r"`(.*?)`", folders):
            children = re.findall(r"`(\w+/|\w+\.[ch]pp)`", " ".join(cells))
            named |= {source / folder / child for child in ["", *children]}
    assert [path for path in named if not path.exists()] == []
    # Deeper folders need no mention.
    folders = {file.parent for file in [*source.glob("*/*pp"), *source.glob("*/*/*pp")]}
    assert folders <= named
