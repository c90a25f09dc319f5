"""NumPy and DLPack, in both directions: what is shared, what is copied, and who keeps it alive."""

import gc
import weakref

import numpy as np
import pytest
import torch

import plait
from onnx_graphs import DTYPES
from op_table import MODES, run

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != "bfloat16"]
FLOAT8 = [dtype.value for dtype in plait.DType if dtype.startswith("float8")]


def unaligned(x):
    memory = np.zeros(x.nbytes + 1, "uint8")[1:].view(x.dtype).reshape(x.shape)
    memory[...] = x
    return memory


VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[1:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], (3, 6)),
    "rank 0": lambda x: x[1, 2, ...],
}
UNSHAREABLE = {
    "empty": lambda x: x[:0],
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "field of a record": lambda x: np.rec.fromarrays([x, x > 0])["f0"],
}


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("view", VIEWS)
def test_an_array_goes_there_and_back_with_no_copy(view, dtype):
    array = VIEWS[view](np.arange(24).reshape(4, 6).astype(dtype))
    for x in [plait.asarray(array), plait.from_dlpack(array)]:
        for back in [x.numpy(), np.asarray(x)]:
            np.testing.assert_array_equal(back, array, strict=True)
            assert np.shares_memory(back, array)
        np.testing.assert_array_equal(np.from_dlpack(x), array, strict=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("view", VIEWS | UNSHAREABLE)
def test_an_array_of_any_layout_is_an_argument(view, mode, device):
    array = (VIEWS | UNSHAREABLE)[view](np.arange(24, dtype="float32").reshape(4, 6))
    result = run(lambda x: plait.relu(x) * 2 + 1, [array], mode)
    assert result.device == device
    np.testing.assert_array_equal(result, array * 2 + 1)


@pytest.mark.parametrize("dtype", DTYPES + FLOAT8)
def test_pytorch_shares_memory_in_both_directions(dtype):
    source = torch.arange(6).to(getattr(torch, dtype)).view(2, 3).t()
    x = plait.from_dlpack(source)
    back = torch.from_dlpack(x)
    assert (x.dtype, x.tolist()) == (dtype, source.tolist())
    assert (back.data_ptr(), back.stride(), back.dtype) == (source.data_ptr(), (1, 3), source.dtype)


def test_pytorch_takes_a_reversed_view():
    assert torch.from_dlpack(plait.arange(3, device="cpu")[::-1]).tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    "source",
    [
        torch.nn.Parameter(torch.tensor([1.0, -2.0])),
        torch.tensor([1.0, -2.0], requires_grad=True) * 1,
        memoryview(np.float32([1, -2])),
    ],
    ids=["parameter", "taped", "memoryview"],
)
def test_other_holders_of_numbers(source):
    assert plait.tensor(source).tolist() == plait.asarray(source).tolist() == [1, -2]


def test_what_outlives_a_call_has_its_own_memory(device):
    array = np.float32([1, 2])
    state = plait.variable([0.0, 0.0])

    @plait.compile
    def keep(x):
        state.assign(x)
        return x, x[::-1][::-1]

    model = plait.trace(lambda x: x, array)
    kept = [plait.tensor(array), plait.variable(array), plait.reshape(array, 2), state]
    kept += [*keep(array), model(array)]
    array[:] = 9
    assert [x.tolist() for x in kept] == [[1, 2]] * len(kept)


def test_borrowed_memory_is_never_written():
    array = np.float32([1, 2])
    x, v = plait.asarray(array), plait.variable(plait.asarray(array))
    x += 1
    v += 1
    plait.compile(lambda x: plait.exp(x) + 1)(array)
    assert array.tolist() == [1, 2]


def test_a_shared_array_is_read_only_and_a_copy_is_not():
    x = plait.zeros(3, device="cpu")
    assert not x.numpy().flags.writeable
    assert not np.from_dlpack(x).flags.writeable
    for duplicate in [np.array(x), np.from_dlpack(x, copy=True), torch.from_dlpack(x.__dlpack__())]:
        duplicate[:] = 1
    assert x.tolist() == [0, 0, 0]


def test_numpy_gets_bfloat16_as_float32(device):
    x = plait.tensor([1.5, 3e38], "bfloat16")
    np.testing.assert_array_equal(
        x.numpy(), torch.tensor([1.5, 3e38]).bfloat16().float().numpy(), strict=True
    )
    with pytest.raises(ValueError, match="as a copy"):
        np.asarray(x, copy=False)


def test_an_array_lives_for_as_long_as_a_tensor_uses_it():
    array = np.arange(1000.0)
    alive = weakref.ref(array)
    view = plait.asarray(array)[10:12].numpy()
    del array
    gc.collect()
    assert alive() is not None
    assert view.tolist() == [10, 11]
    del view
    assert alive() is None


def test_a_compiled_function_lets_go_of_its_arguments():
    array = np.ones(1000, "float32")
    alive = weakref.ref(array)
    double = plait.compile(lambda x: x * 2)
    result = double(array)
    del array
    assert (alive(), result.sum().item()) == (None, 2000)


def test_an_array_on_the_left_of_an_operator_gives_a_tensor(device):
    array, x = np.float32([[1, 2]]), plait.parameter([3.0, 4.0])
    results = [array + x, array @ x, array < x, np.float32(2) * x, [1, 2] - x]
    assert all(isinstance(y, plait.Tensor) for y in results)
    assert [y.tolist() for y in results] == [[[4, 6]], [11], [[True, True]], [6, 8], [-2, -2]]


@pytest.mark.parametrize("way", ["model", "training", "compiled", "eager"])
def test_the_tape_keeps_what_an_array_held_at_the_call(way, device):
    weight, buffer = plait.parameter([1.0]), np.ones(1, "float32")

    def forward(x):
        return plait.asarray(x).to(device) * weight if way == "eager" else x * weight

    function = plait.compile(forward) if way == "compiled" else forward
    if way in ("model", "training"):
        function = plait.trace(forward, buffer).train(way == "training")
    first = function(buffer)
    buffer[:] = 10
    second = function(buffer)
    buffer[:] = 100
    (first + second).sum().backward()
    assert weight.grad.item() == 11


def test_a_model_that_runs_op_by_op_gives_no_view_of_its_input():
    array = np.float32([1, 2])
    result = plait.trace(lambda x: x.reshape(2, 1), array).train()(array)
    array[:] = 9
    assert result.tolist() == [[1], [2]]


def test_pytorch_cannot_write_to_what_plait_relies_on():
    with plait.device_scope("cpu"):
        layer, x, offset = plait.nn.Linear(2, 2), plait.ones(2), plait.ones(100)
        model = plait.trace(lambda x: (layer(x), offset), x)
        weight, loss = layer.weight.tolist(), plait.exp(layer(x)).sum()
        expected = plait.grad(loss, [layer.weight])[0].tolist()
        for shared in [layer.weight, layer.weight.T, layer.state_dict()["weight"], x, model(x)[1]]:
            torch.from_dlpack(shared).mul_(2)
        assert layer.weight.tolist() == weight
        assert plait.grad(loss, [layer.weight])[0].tolist() == expected
        assert model(x)[1].tolist() == [1] * 100


def test_a_variable_does_not_take_over_memory_that_pytorch_has():
    x = plait.ones(2, device="cpu")
    theirs, variable = torch.from_dlpack(x), plait.variable(x)
    theirs.mul_(2)
    assert (x.tolist(), variable.tolist()) == ([2, 2], [1, 1])
