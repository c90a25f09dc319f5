"""IDX files, as the page of the MNIST database describes them."""

import gzip
from pathlib import Path

import numpy as np

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


def encode(array):
    header = bytes([0, 0, CODES[array.dtype.name], array.ndim])
    sizes = np.array(array.shape, ">u4").tobytes()
    return header + sizes + array.astype(array.dtype.newbyteorder(">")).tobytes()


def fashion_test_set():
    def elements(name, header):
        contents = gzip.decompress((FASHION_MNIST / f"t10k-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header)

    return elements("images-idx3", 16).reshape(-1, 28, 28), elements("labels-idx1", 8)
