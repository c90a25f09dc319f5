"""Small files that ask for far too much are refused, under a cap on memory and on time."""

import functools
import gzip
import io
import json
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import plait
from onnx_graphs import f32, i64, model, node
from processes import SANITIZED, run_python

# AddressSanitizer maps terabytes for itself, and is slower.
CAPS = "" if SANITIZED else "-d 2000000 -t 20"
LOAD = """
import sys, plait
try:
    getattr(plait, sys.argv[1])(sys.argv[2])
    print("loaded")
except plait.Error as error:
    print(error)
"""


def outcome_of(loader, path):
    return run_python(LOAD, loader, path, limits=CAPS, PLAIT_DEVICE="cpu").stdout


def archive(members, claims=None):
    """`claims` is the size that the list of contents gives for the last member."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as writer:
        for name, data in members.items():
            writer.writestr(name, data)
        writer.filelist[-1].file_size = claims or writer.filelist[-1].file_size
    return file.getvalue()


def keras_file(config):
    return archive({"metadata.json": '{"keras_version": "3.0.0"}', "config.json": config})


def pth_file(pickled):
    return archive({"a/data.pkl": pickled})


def shared_dicts():
    return pth_file(pickle.dumps(functools.reduce(lambda x, _: {0: x, 1: x}, range(60), {})))


def copied_lists():
    return pth_file(b"(" + b"N" * 100_000 + b"tq\0" + b"h\0Q" * 100_000 + b".")


def doubling_onnx_functions():
    proto = model([node("F0", "x", domain="my")], {"x": f32([1])})
    for depth in range(60):
        op = {"op": f"F{depth + 1}", "domain": "my"} if depth < 59 else {"op": "Neg"}
        nodes = [node(inputs="x", outputs="t", **op), node(inputs="t", **op)]
        proto.functions.append(helper.make_function("my", f"F{depth}", ["x"], ["y"], nodes, []))
    return proto.SerializeToString()


def sparse_weights():
    proto = model([node("Neg", "w")], {})
    parts = onnx.numpy_helper.from_array(f32([1]), "w"), onnx.numpy_helper.from_array(i64([0]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**29]))
    return proto.SerializeToString()


def nested_branches():
    def field(number, body):
        size = bytes([len(body) & 127 | 128, len(body) >> 7 & 127 | 128, len(body) >> 14])
        return bytes([number << 3 | 2]) + size + body

    # A graph has nodes, which have attributes, which have graphs.
    graph = functools.reduce(lambda x, _: field(1, field(5, field(6, x))), range(5000), b"")
    return model([node("Neg", "x")], {"x": f32([1])}).SerializeToString() + field(7, graph)


def doubling_tensorflow_functions():
    return b"""
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "y" op: "f" input: "x" }
    library { function {
      signature { name: "f" input_arg { name: "x" } output_arg { name: "y" } }
      node_def { name: "a" op: "f" input: "x" }
      node_def { name: "b" op: "f" input: "x" }
      ret { key: "y" value: "b:y:0" } } }"""


def padded_constant():
    return b"""
    node { name: "c" op: "Const" attr { key: "value" value { tensor {
      dtype: DT_FLOAT float_val: 1 float_val: 2 tensor_shape { dim { size: 1000000000 } } } } } }
    node { name: "y" op: "Neg" input: "c" }"""


def jpeg_of_many_scans():
    file = io.BytesIO()
    Image.new("L", (8, 8)).save(file, "JPEG", progressive=True)
    data = file.getvalue()
    return data[:-2] + data[data.rindex(b"\xff\xda") : -2] * 1000 + data[-2:]


def deep_header():
    text = b'{"a":' + b"[" * 100_000
    return struct.pack("<Q", len(text)) + text


@pytest.mark.parametrize(
    ("loader", "contents", "message"),
    [
        ("load_npz", lambda: archive({"a.npy": b"x"}, 2**40), "unpacked, it would take more than"),
        ("load_npz", lambda: archive({"a.npy": bytes(2**20)}, 10), "it is damaged"),
        ("load_idx", lambda: gzip.compress(b"\0\0\x08\1\xff\0\0\0"), "more than 1024 MiB"),
        ("load", lambda: keras_file(b" " * 2**25), '"config.json" would take more than'),
        ("load", lambda: keras_file(b"[" * 2**23), "nested more than 256 deep"),
        ("load_safetensors", deep_header, "nested more than 256 deep"),
        ("load_pth", shared_dicts, "the names of its values would take more than 16 MiB"),
        ("load_pth", copied_lists, "its pickle would take more than"),
        ("load", doubling_onnx_functions, "the calls of its functions would take more than 512"),
        ("load", sparse_weights, 'tensor "w": its tensors would take more than 1024 MiB'),
        ("load", nested_branches, "it is not a whole ONNX model"),
        ("load", doubling_tensorflow_functions, "its nodes and constants would take more than"),
        ("load", padded_constant, "its nodes and constants would take more than"),
        ("load_image", jpeg_of_many_scans, "too many scans"),
    ],
)
def test_a_file_beyond_a_limit_is_refused(loader, contents, message, tmp_path):
    (tmp_path / "file").write_bytes(contents())
    assert message in outcome_of(loader, tmp_path / "file")


def sums_of_constants(size, count):
    nodes = [node("Range", "zero,size,one", "t0")]
    nodes += [node("Add", f"t{i},one", f"t{i + 1}") for i in range(count)]
    stored = {"zero": i64(0), "one": i64(1), "size": i64(size)}
    return model(nodes, {}, stored, outputs=f"t{count}").SerializeToString()


@pytest.mark.parametrize(("size", "count"), [(2**31, 1), (2**18, 2000)])
def test_loading_leaves_large_constants_uncomputed(size, count, tmp_path):
    (tmp_path / "file").write_bytes(sums_of_constants(size, count))
    assert outcome_of("load", tmp_path / "file") == "loaded\n"


def test_constants_that_were_left_uncomputed_are_right():
    np.testing.assert_array_equal(plait.load(sums_of_constants(2**19, 2))(), np.arange(2**19) + 2)


def test_a_wide_filter_does_not_swell_the_graph(tmp_path):
    resize = node("Resize", "x,,,size", mode="cubic", antialias=1)
    proto = model([resize], {"x": np.zeros(240_000, np.float32)}, {"size": i64([1])})
    (tmp_path / "file").write_bytes(proto.SerializeToString())
    assert outcome_of("load", tmp_path / "file") == "loaded\n"


def test_what_really_compresses_well_is_read(tmp_path):
    np.savez_compressed(tmp_path / "mask.npz", mask=np.zeros(2**26, np.uint8))
    assert plait.load_npz(tmp_path / "mask.npz", device="cpu")["mask"].shape == (2**26,)
    (tmp_path / "labels.json").write_text(json.dumps(['"' + "[" * 1000]))
    assert plait.load_labels(tmp_path / "labels.json") == ['"' + "[" * 1000]
