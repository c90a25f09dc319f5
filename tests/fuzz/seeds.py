"""A plug-in for pytest, which keeps the small files that the tests read as the fuzzer's corpora.

PYTHONPATH=tests/fuzz pytest -p seeds

The tests export many of PyTorch's ops at once. As a program, this exports them one by one.
"""

import contextlib
import functools
import hashlib
import io
import zipfile
from pathlib import Path

import plait

CORPORA = Path(__file__).parents[2] / "build" / "corpora"
# The tests' smallest language models are larger than their other files.
MOST_BYTES = {"gguf": 400 << 10, "hugging_face": 400 << 10}
LOADERS = {
    "load": None,
    "load_graph": "graphdef",
    "load_pth": "pth",
    "load_safetensors": "safetensors",
    "load_npy": "npy",
    "load_npz": "npz",
    "load_idx": "idx",
    "load_image": "image",
    "decode_image": "image",
    "load_labels": "labels",
    "load_tokenizer": "tokenizer",
}


def joined(members):
    """As readers.cpp takes them apart."""
    return b"".join(b"\n==> %s\n%s" % (name.encode(), data) for name, data in members.items())


def reader_of_model(data):
    if data.startswith(b"GGUF"):
        return "gguf"
    if data.startswith(joined({"config.json": b""})):
        return "hugging_face"
    if b"archive_format" in data:
        return "pt2"
    if b"keras_version" in data:
        return "keras"
    return "onnx" if data.startswith(b"\x08") else "graphdef"


def seeds_for(source):
    if not isinstance(source, str | Path):
        data = bytes(source)
    elif Path(source).is_file():
        data = Path(source).read_bytes()
    elif Path(source, "config.json").exists():
        names = ["config.json", "generation_config.json", "model.safetensors"]
        files = [Path(source, name) for name in names]
        yield joined({file.name: file.read_bytes() if file.exists() else b"{}" for file in files})
        return
    else:
        files = [Path(source, "saved_model.pb"), *Path(source).glob("variables/*")]
        yield joined({str(file.relative_to(source)): file.read_bytes() for file in files})
        return
    if not data.startswith(b"PK") or b".npy" in data:
        yield data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = [name for name in archive.namelist() if "sample_inputs" not in name]
        yield joined({name: archive.read(name) for name in names})


def keeping(load, reader):
    @functools.wraps(load)
    def wrapper(source, *arguments, **options):
        result = load(source, *arguments, **options)
        with contextlib.suppress(OSError, zipfile.BadZipFile):
            for seed in seeds_for(source):
                is_folder = seed.startswith(joined({"saved_model.pb": b""}))
                folder = CORPORA / ("saved_model" if is_folder else reader or reader_of_model(seed))
                if reader == "tokenizer" and seed.startswith(b"GGUF"):
                    folder = CORPORA / "gguf_tokenizer"
                folder.mkdir(parents=True, exist_ok=True)
                if len(seed) <= MOST_BYTES.get(folder.name, 64 << 10):
                    (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        return result

    return wrapper


for name, reader in LOADERS.items():
    setattr(plait, name, keeping(getattr(plait, name), reader))
plait._keras.load = plait._torch.load = plait.load

if __name__ == "__main__":
    from test_torch_ops import FAMILIES, model_of, rows_of

    for family in FAMILIES:
        for row in rows_of(family):
            model_of((row,))
