"""safetensors, .npy, .npz and class names, against the libraries that define them."""

import io
import json
import os
import re
import signal
import stat
import struct
import threading
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import plait
from processes import run_python

DTYPES = [
    "bool",
    *(f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64"),
]
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)

arrays = hnp.arrays(st.sampled_from(DTYPES), hnp.array_shapes(min_dims=0, min_side=0, max_side=4))
archives = st.dictionaries(st.text("ab./ é猫", max_size=6).map("w{}x".format), arrays, max_size=4)


def assert_same(actual, expected):
    """Bit for bit, so that NaNs and the sign of zero count."""
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def assert_all_same(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, array in expected.items():
        assert_same(actual[name], array)


def tensors(named):
    return {name: plait.tensor(array, dtype=str(array.dtype)) for name, array in named.items()}


def written_by(save, *args, **kwargs):
    file = io.BytesIO()
    save(file, *args, **kwargs)
    return file.getvalue()


def npy_with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


def safetensors_with_header(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape, begin, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.fixture
def file_of(tmp_path):
    def write(contents, name="file"):
        (tmp_path / name).write_bytes(contents)
        return tmp_path / name

    return write


# A valid file for each loader.
SAMPLES = {
    plait.load_npy: written_by(np.save, MATRIX),
    plait.load_npz: written_by(np.savez_compressed, x=MATRIX),
    plait.load_safetensors: safetensors.numpy.save({"x": MATRIX}),
}
SAVERS = {
    plait.save_npy: plait.tensor(MATRIX),
    plait.save_npz: tensors({"x": MATRIX}),
    plait.save_safetensors: tensors({"x": MATRIX}),
}


@given(arrays, st.sampled_from("<>"), st.sampled_from("CF"), st.sampled_from([1, 2, 3]))
def test_npy_is_read_in_any_byte_order_memory_order_and_version(
    file_of, array, byte_order, order, version
):
    stored = array.astype(array.dtype.newbyteorder(byte_order), order=order)
    contents = written_by(np.lib.format.write_array, stored, version=(version, 0))
    assert_same(plait.load_npy(file_of(contents)), array)


@given(arrays)
def test_npy_is_written_as_numpy_reads_it(tmp_path, array):
    plait.save_npy(tmp_path / "x.npy", tensors({"x": array})["x"])
    assert_same(np.load(tmp_path / "x.npy"), array)


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }",
        '{"shape":(2,3),"fortran_order":False,"descr":"<f4"}',
    ],
)
def test_npy_headers_of_other_writers(file_of, header):
    assert_same(plait.load_npy(file_of(npy_with_header(header, MATRIX.tobytes()))), MATRIX)


@given(archives, st.sampled_from([np.savez, np.savez_compressed]))
def test_npz_is_read(file_of, named, save):
    assert_all_same(plait.load_npz(file_of(written_by(save, **named))), named)


@given(archives, st.booleans())
def test_npz_is_written_as_numpy_reads_it(tmp_path, named, compressed):
    path = tmp_path / "x.npz"
    plait.save_npz(path, tensors(named), compressed=compressed)
    with np.load(path) as archive:
        assert_all_same(archive, named)
        method = zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
        assert all(member.compress_type == method for member in archive.zip.infolist())


@given(archives)
def test_safetensors_are_read(file_of, named):
    assert_all_same(plait.load_safetensors(file_of(safetensors.numpy.save(named))), named)


@given(archives)
def test_safetensors_are_written_as_the_library_reads_them(tmp_path, named):
    plait.save_safetensors(tmp_path / "x", tensors(named))
    assert_all_same(safetensors.numpy.load_file(tmp_path / "x"), named)


def test_safetensors_metadata_goes_both_ways(tmp_path, file_of):
    metadata = {"format": "pt", "note": 'é "猫"\n'}
    theirs = file_of(safetensors.numpy.save({"x": MATRIX}, metadata))
    assert plait.load_safetensors_metadata(theirs) == metadata
    plait.save_safetensors(tmp_path / "ours", {}, metadata=metadata)
    assert safetensors.safe_open(tmp_path / "ours", "numpy").metadata() == metadata


def test_bfloat16_stays_in_safetensors_and_widens_in_npy(tmp_path, file_of):
    import safetensors.torch
    import torch

    weight = torch.tensor([1.5, -3e38, 1e-30], dtype=torch.bfloat16)
    loaded = plait.load_safetensors(file_of(safetensors.torch.save({"w": weight})))
    plait.save_safetensors(tmp_path / "ours", loaded)
    torch.testing.assert_close(
        safetensors.torch.load_file(tmp_path / "ours"), {"w": weight}, rtol=0, atol=0
    )
    plait.save_npy(tmp_path / "w.npy", loaded["w"])
    assert_same(np.load(tmp_path / "w.npy"), weight.float().numpy())


def test_views_and_parameters_are_saved_by_value(tmp_path, device):
    x = plait.tensor(MATRIX)
    ours = {"turned": x.T, "column": x[:, 1], "parameter": plait.parameter(x)}
    expected = {"turned": MATRIX.T, "column": MATRIX[:, 1], "parameter": MATRIX}
    plait.save_safetensors(tmp_path / "x", ours)
    assert_all_same(safetensors.numpy.load_file(tmp_path / "x"), expected)
    plait.save_npz(tmp_path / "x.npz", ours)
    loaded = plait.load_npz(tmp_path / "x.npz")
    assert_all_same(loaded, expected)
    assert loaded["turned"].device == device


def test_any_byte_but_zero_is_true(file_of):
    path = file_of(written_by(np.save, np.array([0, 1, 2, 255], np.uint8).view(bool)))
    assert plait.sum(plait.load_npy(path)).item() == 3


def test_a_tensor_outlives_its_file(file_of):
    path = file_of(SAMPLES[plait.load_safetensors])
    loaded = plait.load_safetensors(path)
    path.write_bytes(b"")
    assert_same(loaded["x"], MATRIX)


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[SAMPLES[plait.load_npy]], daemon=True)
    writer.start()
    assert_same(plait.load_npy(pipe), MATRIX)


@pytest.mark.parametrize("load", [*SAMPLES, plait.load_labels, plait.load_image])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "it is a folder"),
        (lambda path: path.touch(), "the file is empty"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda path: path.write_text("\n<!DOCTYPE html><html>"), "it is a web page"),
        (lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n\0\0"), "it is an HDF5 file, not"),
    ],
)
def test_a_wrong_file_is_named_with_its_cause(tmp_path, load, make, cause):
    make(path := tmp_path / "wrong")
    with pytest.raises(plait.Error, match=f"^cannot read {re.escape(str(path))}: .*{cause}"):
        load(path)


@pytest.mark.parametrize(("load", "contents"), SAMPLES.items(), ids=["npy", "npz", "safetensors"])
def test_every_truncation_is_an_error(file_of, load, contents):
    for length in range(1, len(contents)):
        # A few bytes do not show yet what the file was.
        with pytest.raises(plait.Error, match="truncated" if length > 8 else "cannot read"):
            load(file_of(contents[:length]))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}]), "pickled Python objects"),
        (np.array(["a"]), "strings"),
        (np.array([1j]), "complex numbers"),
        (np.zeros(1, "datetime64[D]"), "dates"),
        (np.zeros(1, [("shape", "f4")]), "records"),
        (np.zeros(1, "V2"), "'V2', which is not supported"),
    ],
)
def test_an_array_that_is_no_tensor_says_what_it_holds(file_of, array, cause):
    with pytest.raises(plait.Error, match=cause):
        plait.load_npy(file_of(written_by(np.save, array)))
    with pytest.raises(plait.Error, match=f'member "bad.npy": .*{cause}'):
        plait.load_npz(file_of(written_by(np.savez, good=MATRIX, bad=array)))


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (f"({2**40},)", "truncated"),
        (f"({2**62}, {2**62})", "too large"),
        (f"(0, {2**62}, {2**62})", "too large"),
        ("(-1,)", "not a list of sizes"),
        ("(2, 3", "not a list of sizes"),
    ],
)
def test_an_impossible_npy_shape(file_of, shape, cause):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}"
    with pytest.raises(plait.Error, match=cause):
        plait.load_npy(file_of(npy_with_header(header, bytes(24))))


def test_a_flipped_bit_in_an_npz_is_noticed(file_of):
    contents = bytearray(written_by(np.savez, x=MATRIX))
    contents[contents.index(MATRIX.tobytes())] ^= 1
    with pytest.raises(plait.Error, match=r'member "x\.npy": it is damaged'):
        plait.load_npz(file_of(contents))


@pytest.mark.parametrize("find", [bytes.index, bytes.rindex], ids=["header", "list of contents"])
@pytest.mark.parametrize("name", [b"veight.npy", b"weight.np/"])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_name_in_an_npz_is_noticed(file_of, save, name, find):
    contents = written_by(save, bias=MATRIX, weight=MATRIX)
    start = find(contents, b"weight.npy")
    with pytest.raises(plait.Error, match="damaged: its list of contents lacks the member"):
        plait.load_npz(file_of(contents[:start] + name + contents[start + len(name) :]))


def test_a_pytorch_checkpoint_is_not_taken_for_safetensors(file_of):
    with pytest.raises(plait.Error, match=r"a zip archive \(as .*\.pth .*not a safetensors file"):
        plait.load_safetensors(file_of(SAMPLES[plait.load_npz], "model.pth"))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"x": entry([4], 0, 4), "y": entry([4], 0, 4)}, "claims bytes 0 to 4"),
        ({"x": entry([2], 2, 4)}, '"x" claims bytes 2 to 4'),
        ({"x": entry([2], 0, 2)}, "2 bytes follow the last tensor"),
        ({"x": entry([3], 0, 4)}, r'"x": .*uint8 \[3\] takes 3 bytes'),
        ({"x": entry([2**63, 2], 0, 4)}, '"x": its shape is too large'),
        ({"x": entry([-4], 0, 4)}, '"x" lacks a valid'),
        ({"x": 4}, '"x" lacks a valid'),
        ({"x": entry([4], 0, 4, "C64")}, '"x" has the dtype C64'),
        ({"__metadata__": {"epoch": 3}}, "metadata is not a table of strings"),
    ],
)
def test_a_bad_safetensors_header(file_of, header, cause):
    with pytest.raises(plait.Error, match=cause):
        plait.load_safetensors(file_of(safetensors_with_header(header, bytes(4))))


@pytest.mark.parametrize(("save", "value"), SAVERS.items())
def test_saving_follows_a_link_keeps_the_mode_and_leaves_nothing_else(tmp_path, save, value):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    save(link, value)
    assert link.is_symlink()
    assert target.stat().st_size > MATRIX.nbytes
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert sorted(tmp_path.iterdir()) == [link, target]


@pytest.mark.parametrize(("save", "value"), SAVERS.items())
def test_a_save_that_fails_halfway_keeps_the_old_file(tmp_path, file_of, save, value):
    import resource

    path = file_of(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MATRIX.nbytes, limits[1]))
    try:
        with pytest.raises(plait.Error, match=r"cannot write .*file: File too large"):
            save(path, value)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".onnx", ".safetensors", ".pb", ".mlir"])
def test_a_save_that_is_killed_halfway_keeps_the_old_file(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    path.write_bytes(b"old")
    program = """
import signal, sys, plait
model = plait.trace(plait.nn.Linear(64, 64), (plait.ones((1, 64)),))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
model.save(sys.argv[1])
"""
    run_python(program, path, status=-signal.SIGXFSZ, limits="-c 0 -f 4", PLAIT_DEVICE="cpu")
    assert path.read_bytes() == b"old"
    assert [draft.stat().st_size for draft in tmp_path.glob(".plait-*")] == [4096]


@pytest.mark.parametrize(("save", "value"), SAVERS.items())
def test_saving_into_a_missing_folder(tmp_path, save, value):
    with pytest.raises(plait.Error, match=r"cannot write .*absent/x: No such file"):
        save(tmp_path / "absent" / "x", value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("unix.txt", "tabby, cat\ncafé\n"),
        ("unended.txt", "tabby, cat\ncafé"),
        ("windows.txt", "\ufefftabby, cat\r\ncafé\r\n"),
        ("mac.txt", "tabby, cat\rcafé\r"),
        ("loose.txt", " tabby, cat \t\ncafé\n\n \n"),
        ("table.csv", 'id,name\r\n1,café\r\n0,"tabby, cat"\r\n'),
        ("reversed.csv", "café;2\n;\ntabby, cat;1"),
        ("table.tsv", "0\ttabby, cat\n1\tcafé"),
        ("list.json", '["tabby, cat", "café"]'),
        ("windows.JSON", '\ufeff{"1": "caf\\u00e9",\r\n"0": "tabby, cat"}'),
        ("config.json", '{"size": 2, "id2label": {"0": "tabby, cat", "1": "café"}}'),
        ("keras.json", '{"0": ["n01", "tabby, cat"], "1": ["n02", "café"]}'),
    ],
)
def test_labels_as_people_save_them(file_of, name, text):
    assert plait.load_labels(file_of(text.encode(), name)) == ["tabby, cat", "café"]


@pytest.mark.parametrize(
    "names", [["1 star", "2 stars"], ["2:00", "1:00"], sorted(f"{i} km" for i in range(11))]
)
def test_a_number_may_be_a_part_of_a_label(file_of, names):
    assert plait.load_labels(file_of("\n".join(names).encode())) == names


def test_labels_keep_their_indices(file_of):
    assert plait.load_labels(file_of(b"a\n\nc\n")) == ["a", "", "c"]
    by_index = json.dumps({index: f"class {index}" for index in range(12)}, sort_keys=True)
    assert plait.load_labels(file_of(by_index.encode(), "x.json"))[10] == "class 10"


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("x.txt", "café".encode("latin-1"), "not UTF-8"),
        ("x.txt", "cat".encode("utf-16"), "not UTF-8"),
        ("x.txt", b"\n\n", "no class names"),
        ("x.txt", b"1 dog\n0 cat", "numbers that are out of order"),
        ("x.json", b'["a",', "not valid JSON"),
        ("x.json", b'{"0": "a", "2": "c"}', "no class 1"),
        ("x.json", b'["a", 2]', "class 1 is not a string"),
    ],
)
def test_bad_labels(file_of, name, contents, cause):
    with pytest.raises(plait.Error, match=cause):
        plait.load_labels(file_of(contents, name))
