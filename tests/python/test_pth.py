"""Files of torch.save(), which are read as data."""

import argparse
import collections
import os

import numpy as np
import pytest
import torch

import plait

both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.pth"


def assert_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert actual[name].dtype == str(value.dtype).removeprefix("torch."), name
        np.testing.assert_array_equal(
            actual[name].astype("float64"), value.detach().double(), name, strict=True
        )


@both_formats
def test_dtypes_and_views(zipped, path, device):
    base = torch.arange(24.0)
    dtypes = "float64 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split()
    state = collections.OrderedDict(
        {dtype: base.to(getattr(torch, dtype)) for dtype in dtypes},
        transposed=base[:6].view(2, 3).t(),
        offset=base[5::3],
        expanded=base[:2].expand(3, 2),
        channels_last=base.view(1, 2, 3, 4).contiguous(memory_format=torch.channels_last),
        scalar=base[7],
        empty=base[:0],
        parameter=torch.nn.Parameter(base),
    )
    torch.save(state, path, _use_new_zipfile_serialization=zipped)
    assert_equal(plait.load_pth(path), state)


@both_formats
def test_a_checkpoint_with_more_than_weights(zipped, path):
    net = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    checkpoint = {
        "model": net.state_dict(),
        "epoch": 7,
        "arguments": argparse.Namespace(lr=0.1),
        "note": "é",
    }
    torch.save(checkpoint, path, _use_new_zipfile_serialization=zipped)
    assert_equal(plait.load_pth(path, key="model"), net.state_dict())
    everything = plait.load_pth(path)
    assert everything["epoch"].item() == 7 and "model.0.weight" in everything
    with pytest.raises(plait.Error, match="state_dict"):
        plait.load_pth(path, key="state_dict")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_arrays(protocol, path):
    grid = np.arange(-100.0, 140, 40).reshape(2, 3)
    arrays = {
        "plain": grid.astype("float32"),
        "fortran": np.asfortranarray(grid),
        "swapped": grid.astype(">i2"),
        "mask": grid > 0,
        "empty": grid[:0],
        "scalar": np.float16(-1.5),
    }
    torch.save(arrays | {"names": np.array(["cat"])}, path, pickle_protocol=protocol)
    loaded = plait.load_pth(path)
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert loaded[name].dtype == array.dtype.name
        np.testing.assert_array_equal(loaded[name].numpy(), array, name)

    torch.save({"roots": np.array([1j])}, path, pickle_protocol=protocol)
    with pytest.raises(plait.Error, match=r'"roots".*complex'):
        plait.load_pth(path)


Pair = collections.namedtuple("Pair", "low high")


def test_no_container_hides_its_numbers(path):
    x = torch.ones(2)
    ragged = np.array([None, np.arange(2)], object)
    checkpoint = {
        "object": argparse.Namespace(w=x, lr=0.5),
        "pair": Pair(x, 3),
        "queue": collections.deque([x]),
        "keys": {0.5: x, (1, 2): x},
        "betas": (0.25, 1),
        "ragged": ragged,
    }
    torch.save(checkpoint, path)
    loaded = {name: value.numpy().tolist() for name, value in plait.load_pth(path).items()}
    ones = dict.fromkeys(["object.w", "pair.0", "queue.0", "keys.0.5", "keys.#1"], [1, 1])  # noqa: RUF024
    assert loaded == ones | {"object.lr": 0.5, "pair.1": 3, "betas": [0.25, 1], "ragged.1": [0, 1]}


def test_a_whole_module_gives_its_state(path):
    net = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    torch.save(net, path)
    assert_equal(plait.load_pth(path), net.state_dict())


def test_nothing_is_executed(path, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"w": torch.ones(2), "other": MakesAFolder()}, path)
    assert list(plait.load_pth(path)) == ["w"]
    assert not (tmp_path / "made").exists()


@both_formats
def test_a_truncated_file_is_named(zipped, path):
    torch.save({"w": torch.ones(50)}, path, _use_new_zipfile_serialization=zipped)
    whole = path.read_bytes()
    for size in range(0, len(whole) - 1, 23):
        path.write_bytes(whole[:size])
        with pytest.raises(plait.Error, match=r"weights\.pth"):
            plait.load_pth(path)
