"""The plait command, run as a user runs it, on small ONNX files whose answers NumPy knows."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from PIL import Image

import plait
from mlir_files import parsed

COMMAND = os.environ.get("PLAIT_TEST_COMMAND", Path(plait.__file__).parent / "bin" / "plait")
CAT = Path(__file__).parents[2] / "examples" / "cat.png"

WEIGHT = np.array([[1, -2, 0.5, 3], [2, 1, -1, 0], [-3, 0.25, 2, 1]], np.float32)
LABELS = ["ant", "bee", "café cat", "dog"]
X = np.array([[1, 2, 3], [-4, 5, 0.5]], np.float32)
IDS = np.array([[2, 0, 1], [1, 1, 0]], np.int32)

CLASSIFY = """
    pooled = GlobalAveragePool(image)
    flat = Flatten(pooled)
    [head] logits = MatMul(flat, weight)"""
GRAPHS = {
    "classifier": f"(float[N,3,20,30] image) => (float[N,4] logits) {{ {CLASSIFY} }}",
    "softmax": f"(float[N,3,20,30] image) => (float[N,4] p) {{ {CLASSIFY} p = Softmax(logits) }}",
    "dense": "(float[N,3] x) => (float[N,4] y) { [head] h = MatMul(x, weight) y = Relu(h) }",
    "pair": """(float[N,L] x, int32[N,L] ids) => (float[N,L] total, float[N,L,4] rows) {
        numbers = Cast<to=1>(ids)
        total = Add(x, numbers)
        rows = Gather(weight, ids)
    }""",
    "foreign": "(float[1] x) => (float[1] y) { [a] h = my.Foo(x) [b] y = my.Bar(h) }",
}


def save_model(path, graph):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17, "my": 1]> g {graph}')
    if "weight" in graph:
        model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "weight"))
    onnx.save(model, path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with the files that the command lines name."""
    monkeypatch.chdir(tmp_path)
    for name, graph in GRAPHS.items():
        save_model(f"{name}.onnx", graph)
    Path("cat.png").symlink_to(CAT)
    Path("labels.txt").write_text("\n".join(LABELS))
    Path("lr=0.1").mkdir()
    for name, array in {"x": X, "lr=0.1/x": X, "ids": IDS, "x64": X.astype(np.float64)}.items():
        np.save(name, array)
    np.save("ids64", IDS.astype(np.int64))
    np.savez("both", x=X, ids=IDS)
    np.savez("unnamed", X)
    safetensors.numpy.save_file({"x": X, "ids": IDS}, "both.safetensors")


def command(line, status=0, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    result = subprocess.run([COMMAND, *shlex.split(line)], text=True, **options)
    assert result.returncode == status, result.stderr
    assert (result.stderr == "") == (status == 0)
    return result


def report(line):
    return json.loads(command(f"{line} --json").stdout)


def words(line):
    """Each line of the output, with single spaces."""
    return [" ".join(row.split()) for row in command(line).stdout.splitlines()]


def values(output):
    return np.reshape(output["values"], output["shape"])


def cat_probabilities():
    """By the imagenet preset, for an input of 20 by 30."""
    photo = Image.open(CAT).resize((34, 22), Image.Resampling.BILINEAR).crop((2, 1, 32, 21))
    pixels = (np.asarray(photo) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    odds = np.exp(pixels.mean((0, 1)) @ WEIGHT)
    return odds / odds.sum()


@pytest.mark.parametrize("model", ["classifier.onnx", "softmax.onnx"])
def test_run_names_the_top_classes_of_a_photo(model, device):
    expected = cat_probabilities()
    best = np.argsort(-expected)[:3]
    line = f"run {model} cat.png --labels labels.txt --top 3 --device {device}"

    result = report(line)
    assert result["device"] == device
    (top,) = result["outputs"][0]["top"]
    assert [(item["index"], item["label"]) for item in top] == [(i, LABELS[i]) for i in best]
    assert_allclose([item["probability"] for item in top], expected[best], atol=1e-5)
    assert words(line)[-3:] == [f"{expected[i]:.1%} {i} {LABELS[i]}" for i in best]


def test_a_sequence_is_one_item_going_in_and_several_outputs_coming_out():
    body = "first = SequenceAt(items, zero)  rows = SplitToSequence<keepdims = 0>(first)"
    save_model(
        "rows.onnx",
        f"(seq(float[2,3]) items) => (seq(float[3]) rows) <int64 zero = {{0}}> {{ {body} }}",
    )
    command("run rows.onnx x.npy -o rows.npz")
    assert {name: row.tolist() for name, row in np.load("rows.npz").items()} == {
        "rows.0": X[0].tolist(),
        "rows.1": X[1].tolist(),
    }
    assert report("inspect rows.onnx")["inputs"][0]["sequence"]
    assert report("check rows.onnx")["error"] == 0
    assert report("bench rows.onnx")


def test_run_ranks_each_item_of_a_batch():
    top = report("run dense.onnx x.npy --top 1")["outputs"][0]["top"]
    assert [[item["index"] for item in row] for row in top] == [[i] for i in (X @ WEIGHT).argmax(1)]


@pytest.mark.parametrize(
    ("kind", "flags", "options"),
    [
        ("float[1,3,20,30]", "", {"size": (20, 30)}),
        (
            "float[N,20,30,3]",
            "--preprocess tf",
            {"size": (20, 30), "preset": "tf", "layout": "nhwc"},
        ),
        ("float[N,3,H,W]", "", {"size": 224}),
        ("float[N,3,H,W]", "--preprocess none", {"preset": "none"}),
        ("float[N,3,H,W]", "--shape x=1x3x8x9", {"size": (8, 9)}),
        ("float[N,3,H,W]", "--size 8 --preprocess caffe", {"size": 8, "preset": "caffe"}),
        ("float[N,H,W,C]", "--size 8x9 --layout nhwc", {"size": (8, 9), "layout": "nhwc"}),
        ("float[1,1,28,28]", "--mean 0.1 --std 0.3", {"size": 28, "mean": 0.1, "std": 0.3}),
        ("uint8[1,8,8,3]", "", {"size": 8, "preset": "none", "layout": "nhwc"}),
        (
            "float[1,3,8,8]",
            "--mean -1,0,0.5 --crop-fraction 0.5 --resampling bicubic",
            {"size": 8, "mean": [-1, 0, 0.5], "crop_fraction": 0.5, "resampling": "bicubic"},
        ),
    ],
)
def test_run_fits_an_image_to_the_input_and_says_how(kind, flags, options):
    save_model("echo.onnx", f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")
    expected = plait.preprocess(
        plait.load_image(CAT, channels=1 if "1,1" in kind else 3), **options
    )
    applied = report(f"run echo.onnx {flags} cat.png -o y.npy")["inputs"][0]["preprocessing"]
    assert_allclose(np.load("y.npy"), expected.numpy())
    assert applied in command(f"run echo.onnx cat.png {applied} -o again.npy").stdout
    assert_allclose(np.load("again.npy"), expected.numpy())


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy ids.npy",
        "ids=ids.npy x=x.npy",
        "ids.npy x=x.npy",
        "x64.npy ids64.npy",
        "lr=0.1/x.npy ids.npy",
        "x=lr=0.1/x.npy ids.npy",
        "both.npz",
        "both.safetensors",
        "x=unnamed.npz ids=both.npz",
    ],
)
def test_run_matches_files_to_inputs(inputs):
    total, rows = report(f"run pair.onnx {inputs}")["outputs"]
    assert (total["name"], rows["name"]) == ("total", "rows")
    assert_allclose(values(total), X + IDS)
    assert_allclose(values(rows), WEIGHT[IDS])


@pytest.mark.parametrize(
    ("name", "load"), [("out.npz", np.load), ("out.safetensors", safetensors.numpy.load_file)]
)
def test_run_saves_outputs_by_name(name, load):
    command(f"run pair.onnx both.npz --output {name}")
    saved = dict(load(name))
    assert sorted(saved) == ["rows", "total"]
    assert_allclose(saved["total"], X + IDS)
    assert_allclose(saved["rows"], WEIGHT[IDS])


def test_run_prints_values():
    lines = words("run dense.onnx unnamed.npz --device cpu --threads 1")
    assert lines[0].endswith(", 1 thread")
    assert "Output y float32 [2, 4]" in lines
    assert "13.125" in lines[-1] or "13.125" in lines[-2]


def test_bench_reports_times_memory_and_a_trace(device):
    line = f"bench dense.onnx --device {device} --threads 1 --runs 7 --shape x=5x3"
    result = report(f"{line} --profile trace.json")
    assert (result["runs"], result["threads"], result["inputs"][0]["shape"]) == (7, 1, [5, 3])
    latency, cold = result["latency_ms"], result["cold_start_ms"]
    assert 0 < latency["min"] <= latency["median"] <= latency["p90"] <= latency["max"]
    assert cold["total"] == pytest.approx(cold["load"] + cold["first_call"])
    assert result["memory_bytes"]["peak_resident"] > 2**20
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert len(events) == result["launches"]
    assert any("matmul" in event["name"] and event["dur"] > 0 for event in events)
    assert any("median of 7 calls" in row for row in words(line))


def test_bench_counts_the_calls_of_all_threads(device):
    line = f"bench dense.onnx --device {device} --runs 7 --concurrency 3"
    result = report(line)
    assert (result["runs"], result["concurrency"]) == (21, 3)
    latency = result["latency_ms"]
    assert latency["median"] <= latency["p99"] <= latency["max"]
    # No more than three calls are ever under way.
    assert 0 < result["calls_per_second"] <= 3 * 1000 / latency["min"]
    assert any("calls, 3 at a time" in row for row in words(line))


def test_inspect_shows_the_interface_the_layers_and_the_plan():
    result = report("inspect dense.onnx")
    assert result["inputs"] == [{"name": "x", "dtype": "float32", "shape": [None, 3]}]
    assert [output["name"] for output in result["outputs"]] == ["y"]
    assert result["parameters"] == WEIGHT.size
    (head,) = [layer for layer in result["layers"] if layer["name"] == "head"]
    assert (head["op"], head["dtype"], head["shape"]) == ("matmul", "float32", [1, 4])
    assert (head["parameters"], head["flops"], head["bytes"]) == (12, 24, 16)
    assert any("matmul" in launch["name"] for launch in result["launches"])
    rows = {"x float32 [?, 3]", "matmul float32 [1, 4] 12 24 16 B head"}
    assert rows <= set(words("inspect dense.onnx"))


def test_inspect_prints_the_ir_alone():
    ir = command("inspect dense.onnx --ir").stdout
    assert "tensor<?x3xf32>" in parsed(ir)
    assert report("inspect dense.onnx --ir")["ir"] == ir
    assert "?" not in command("inspect pair.onnx --ir --shape 2x5").stdout


def test_convert_writes_tosa(tmp_path):
    command(f"convert pair.onnx {tmp_path / 'pair.mlir'} --shape 2x5")
    assert "tosa.const" in parsed((tmp_path / "pair.mlir").read_text())


def test_inspect_asks_for_the_sizes_that_it_lacks():
    assert "--shape x=" in command("inspect pair.onnx").stdout
    layers = report("inspect pair.onnx --shape 2x5")["layers"]
    assert [2, 5, 4] in [layer["shape"] for layer in layers]


@pytest.mark.parametrize("arguments", ["classifier.onnx cat.png", "pair.onnx --shape 2x5"])
def test_check_passes_a_right_model(arguments, device):
    result = report(f"check {arguments} --device {device}")
    assert result["passed"]
    assert result["error"] <= result["tolerance"] == 1e-4


def test_check_names_the_first_node_that_differs(device):
    line = f"check dense.onnx --shape 100x3 --device {device}"
    assert report(f"{line} --dtype bfloat16")["tolerance"] == 0.1
    # The plain path sums in float64, so some of 400 results are rounded otherwise.
    result = command(f"{line} --tolerance 0 --json", status=1)
    assert json.loads(result.stdout)["first_mismatch"]["name"] == "head"
    assert 'first in node "head"' in result.stderr


def test_devices_are_those_of_the_library():
    expected = [device.name for device in plait.devices()]
    assert [device["name"] for device in report("devices")["devices"]] == expected
    assert [row.split()[0] for row in words("devices")[: len(expected)]] == expected


def test_version_and_help():
    assert words("--version") == [f"plait {plait.__version__}"]
    assert "--labels" in command("run --help").stdout


@pytest.mark.parametrize(
    ("line", "causes"),
    [
        ("run absent.onnx x.npy", ["absent.onnx", "No such file"]),
        ("run cut.onnx x.npy", ["cut.onnx", "truncated"]),
        ("run cat.png dense.onnx", ["cat.png", "PNG image"]),
        ("inspect foreign.onnx", ["Foo", '"a"', "Bar", '"b"']),
        ("run dense.onnx absent.npy", ["absent.npy", "No such file"]),
        ("run dense.onnx cut.npy", ["cut.npy", "truncated"]),
        ("run classifier.onnx cut.png", ["cut.png", "truncated"]),
        ("run classifier.onnx labels.txt", ["labels.txt", "not a PNG or JPEG"]),
        ("run dense.onnx cat.png", ['"x"', "not a batch of images"]),
        ("run dense.onnx", ['"x" is missing']),
        ("run pair.onnx x.npy", ['"ids" is missing']),
        ("run pair.onnx x.npy idz=ids.npy", ['no input "idz"', '"x", "ids"']),
        ("run pair.onnx unnamed.npz", ['no input "arr_0"']),
        ("run dense.onnx x.npy x.npy", ["no input is left"]),
        ("run pair.onnx both.npz x=x.npy", ['"x" is given twice']),
        ("run classifier.onnx x.npy", ['"image"', "[2, 3]", "20, 30]"]),
        ("run classifier.onnx cat.png --size 8", ['"image"', "[1, 3, 8, 8]"]),
        ("run pair.onnx x.npy x.npy", ['"ids"', "int32", "float32"]),
        ("run pair.onnx x.npy huge.npy", ['"ids"', "cannot hold"]),
        ("run dense.onnx x.npy --device cuda:99", ["cuda:99"]),
        ("run dense.onnx x.npy --device tpu", ["tpu"]),
        ("run dense.onnx x.npy --labels short.txt", ["short.txt has 2 names", "4 classes"]),
        ("run dense.onnx x.npy --mean 0.5", ["no input is an image"]),
        ("run dense.onnx x.npy -o dense.onnx", ["must end in .npz"]),
        ("run pair.onnx both.npz -o out.npy", ["2 outputs"]),
        ("run dense.onnx x.npy -o absent/out.npz", ["absent/out.npz", "No such file"]),
        ("bench pair.onnx", ['"x" has unknown sizes', "--shape"]),
        ("bench dense.onnx --shape z=1x3", ['"z"']),
        ("bench dense.onnx --shape x=1x5", ['"x"', "[1, 5]"]),
        ("bench dense.onnx --profile dense.onnx", ["must end in .json"]),
    ],
)
def test_a_failure_is_one_message_and_changes_no_file(line, causes):
    for name, whole in {"cut.onnx": "dense.onnx", "cut.npy": "x.npy", "cut.png": CAT}.items():
        Path(name).write_bytes(Path(whole).read_bytes()[:-20])
    np.save("huge", IDS.astype(np.int64) << 40)
    Path("short.txt").write_text("a\nb\n")
    before = {path: path.stat().st_mtime_ns for path in Path().iterdir()}

    result = command(line, status=1)
    assert result.stdout == ""
    assert result.stderr.startswith("plait: ")
    assert result.stderr.count("plait: ") == 1
    assert [cause for cause in causes if cause not in result.stderr] == [], result.stderr
    assert {path: path.stat().st_mtime_ns for path in Path().iterdir()} == before


def test_a_report_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        assert "cannot write" in command("devices", status=1, stdout=full).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "Subcommands"),
        ("fly", "fly"),
        ("run", "MODEL"),
        ("run dense.onnx --fast", "--fast"),
        ("run dense.onnx --threads 0", "--threads"),
        ("run dense.onnx --dtype int8", "float16"),
        ("run dense.onnx --preprocess keras", "caffe"),
        ("run dense.onnx --mean red", "--mean"),
        ("bench dense.onnx --shape x=1,3", "sizes joined by x"),
        ("bench dense.onnx --shape x=1x", "sizes joined by x"),
    ],
)
def test_wrong_usage(line, cause):
    assert cause in command(line, status=2).stderr


def test_convert_stores_class_names_and_preprocessing_for_run():
    flags = "--labels labels.txt --preprocess tf --mean 0.25 --resampling bicubic"
    command(f"convert classifier.onnx named.onnx {flags}")
    onnx.checker.check_model("named.onnx", full_check=True)
    for later, whole in [
        ("", flags),
        ("--std 2", f"{flags} --std 2"),
        ("--preprocess caffe", "--labels labels.txt --preprocess caffe --resampling bicubic"),
    ]:
        actual = report(f"run named.onnx cat.png {later}")
        expected = report(f"run classifier.onnx cat.png {whole}")
        assert (actual["inputs"], actual["outputs"]) == (expected["inputs"], expected["outputs"])


def test_convert_pins_shapes_and_extracts_weights():
    for flags in ["--shape 2x3", "--shape x=2x3 --shape ids=2x3"]:
        assert report(f"convert pair.onnx fixed.onnx {flags}")["output"] == "fixed.onnx"
        assert [spec.shape for spec in plait.load("fixed.onnx").outputs] == [(2, 3), (2, 3, 4)]
    command("convert pair.onnx weights.safetensors")
    assert_allclose(safetensors.numpy.load_file("weights.safetensors")["weight"], WEIGHT)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dense.onnx out.pt", "must end in .onnx, .mlir, .pb, "),
        ("dense.onnx out.onnx --preprocess tf", "not a batch of images"),
        ("classifier.onnx out.onnx --mean 1,2", "mean"),
        ("classifier.onnx out.onnx --labels few.txt", "few.txt has 2 names"),
    ],
)
def test_convert_refuses(line, message):
    Path("few.txt").write_text("ant\nbee")
    assert message in command(f"convert {line}", status=1).stderr
    assert not list(Path().glob("out.*"))


def save_colours(folders):
    """A red, a green and a blue picture, for which the classifier's best classes are 3, 0 and 2."""
    for folder, colours in folders.items():
        Path("set", folder).mkdir(parents=True)
        for colour in colours:
            Image.new("RGB", (40, 30), colour).save(f"set/{folder}/{colour}.png")


@pytest.mark.parametrize("model", ["classifier.onnx", "classifier.onnx --shape image=3x3x20x30"])
@pytest.mark.parametrize(
    ("names", "flags", "rule"),
    [
        (LABELS, "--labels labels.txt", "name"),
        ("0123", "", "index"),
        ("abcd", "--labels labels.txt", "order"),
    ],
)
def test_eval(model, names, flags, rule):
    save_colours(dict(zip(names, [["lime"], ["red"], ["blue"], ["red"]], strict=True)))
    found = report(f"eval {model} set --preprocess none {flags}")
    assert [found[key] for key in ["images", "top1", "top5", "folders_matched_by"]] == [
        4,
        0.75,
        1,
        rule,
    ]
    assert "75.00%" in command(f"eval {model} set --preprocess none {flags}").stdout


@pytest.mark.parametrize(
    ("labels", "folders"),
    [
        ("Green\nSea Lion\nBlue\nRed", "green sea_lion blue red"),
        ("\ufeff0 green\r\n1 grey\r\n2 blue\r\n3 red\r\n", "green grey blue red"),
        ("0,green\n1,grey\n2,blue\n3,red", "green grey blue red"),
        ("name,id\nblue,2\ngreen,0\ngrey,1\nred,3", "green grey blue red"),
        ("n07 green, lime\nn05 grey\nn02 blue\nn03 red", "n07 n05 n02 n03"),
        ("n07 green, lime\nn05 grey\nn02 blue\nn03 red", "lime grey blue red"),
        ("green\ngrey\nblue\nred", "004.Green 003.Grey 002.Blue 001.Red"),
        ("1 km\n2 km\nblue\nred", "0 1 2 3"),
        ("LABEL_0\nLABEL_1\nLABEL_2\nLABEL_3", "apple grey ocean rose"),
    ],
)
def test_eval_matches_folders_to_labels_as_people_write_them(labels, folders):
    green, grey, blue, red = folders.split()
    save_colours({green: ["lime"], grey: ["red"], blue: ["blue"], red: ["red"]})
    Path("labels.txt").write_bytes(labels.encode())
    assert report("eval classifier.onnx set --preprocess none --labels labels.txt")["top1"] == 0.75


@pytest.mark.parametrize(
    ("labels", "folders", "cause"),
    [
        ("ant bee cat dog", "ant cow", '"cow" is not among'),
        ("ant bee cat dog", "a b", "2 folders for the model's 4 classes"),
        ("vert gris bleu rouge", "green grey blue red", "no folder is named as a class"),
        ("crane bee crane dog", "crane dog", 'may be class 0, "crane", or class 2'),
        ("ant,emmet bee cat dog", "ant emmet", "both stand for class 0"),
        ("ant bee cat dog", "c8 c9 c10 c11", '"c11" comes before "c8" by name'),
        ("1.bee 0.ant 2.cat 3.dog", "ant bee cat dog", "no folder is named as a class"),
        ("1 2 3 4", "0 1 2 3", '"0" is not among'),
    ],
)
def test_eval_refuses_to_guess_classes(labels, folders, cause):
    save_colours(dict.fromkeys(folders.split(), ("red",)))
    Path("labels.txt").write_text("\n".join(labels.split()))
    assert cause in command("eval classifier.onnx set --labels labels.txt", 1).stderr


def test_files_may_be_named_as_people_save_them():
    save_colours({"café cat": ["blue"], "dog": ["red"]})
    here = Path("set").rename("Mes données")
    (here / "dog/red.png").rename(here / "dog/Été (1).PNG")
    for stray in [".DS_Store", "dog/._Été (1).PNG", "dog/Thumbs.db"]:
        (here / stray).write_bytes(b"no picture")
    Path("classifier.onnx").rename(here / "Modèle 2.ONNX")
    (here / "Noms.JSON").write_text(json.dumps(LABELS))
    common = f"'{here}/Modèle 2.ONNX' --labels '{here}/Noms.JSON' --preprocess none"

    found = report(f"eval {common} '{here}'")
    assert (found["images"], found["top1"]) == (2, 1)
    found = report(f"run {common} '{here}/dog/Été (1).PNG' -o 'Résultat 1.NPY'")
    assert found["outputs"][0]["top"][0][0]["label"] == "dog"
    assert np.load("Résultat 1.NPY").shape == (1, 4)
