"""Each mistake gets one error that names its cause, eagerly and in a trace."""

import math
import re

import numpy as np
import pytest

import plait


def vast(*shape):
    """A tensor of any size, which takes no memory."""
    return plait.broadcast_to(plait.ones(()), shape)


NAMES = vars(plait) | {"np": np, "inf": math.inf, "vast": vast}

# The source, with x of [2, 3] and images of [1, 2, 4, 4], and what its message must hold.
OPS = [
    ("x + ones(4)", ["add", "[2, 3]", "[4]"]),
    ("x @ x", ["matmul", "[2, 3]", "3 and 2"]),
    ("x @ 2", ["matmul", "number"]),
    ("matmul(x, ones(()))", ["matmul", "[]"]),
    ("dot(images, x)", ["dot", "[1, 2, 4, 4]"]),
    ("linear(x, ones((4, 3)), ones(5))", ["[2, 4]", "[5]"]),
    ("x.sum(2)", ["axis 2"]),
    ("x.sum((0, -2))", ["twice"]),
    ("softmax(x, -3)", ["softmax", "axis -3"]),
    ("argmax(x[:0], 0)", ["empty"]),
    ("topk(x, 4)", ["4", "3"]),
    ("topk(x, -1)", ["-1"]),
    ("x.reshape(4, 2)", ["reshape", "[2, 3]", "[4, 2]"]),
    ("x.reshape(-1, -1)", ["reshape"]),
    ("x.reshape(-2, -3)", ["reshape"]),
    ("x[:0].reshape(0, -1)", ["reshape"]),
    ("x.reshape(tensor([3.0, 2.0]))", ["float32"]),
    ("flatten(x, 1, 0)", ["flatten"]),
    ("squeeze(x, 0)", ["squeeze", "[2, 3]"]),
    ("expand_dims(x, 3)", ["axis 3"]),
    ("permute_dims(x, (0, 0))", ["permute"]),
    ("permute_dims(x, (0,))", ["permute"]),
    ("broadcast_to(x, (3, 3))", ["[2, 3]", "[3, 3]"]),
    ("broadcast_to(x, (-5, 2, 3))", ["-5"]),
    ("sum_to_shape(x, (2, 2))", ["[2, 3]", "[2, 2]"]),
    ("x[::0]", ["step"]),
    ("slice(x, (0, 0), 1)", ["slice"]),
    ("unfold(x, 1, 4, 1)", ["4"]),
    ("unfold(x, 1, 2, 0)", ["unfold"]),
    ("concat([])", ["concat"]),
    ("concat([x, x.T])", ["concat", "[2, 3]", "[3, 2]"]),
    ("stack([x, x[0]])", ["3]"]),
    ("split(x, (1, 1), 1)", ["split", "3"]),
    ("split(x, (4, -1), 1)", ["split"]),
    ("tile(x, (-1, 2))", ["-1"]),
    ("pad(x, (1,))", ["pad", "pairs"]),
    ("pad(x, (-2, -2))", ["pad", "[2, 3]"]),
    ("pad(x, (1, 1), 'mirror')", ["mirror", "reflect"]),
    ("tril(x[0])", ["axis"]),
    ("take(x, x)", ["integers", "float32"]),
    ("take_along_axis(x, tensor([0]))", ["rank"]),
    ("conv2d(images, ones((1, 3, 1, 1)))", ["2 channels", "[1, 3, 1, 1]"]),
    ("conv2d(images, ones((1, 2, 5, 5)))", ["conv", "5"]),
    ("conv2d(images, ones((1, 2, 0, 1)))", ["conv"]),
    ("conv2d(images, ones((1, 2, 1, 1)), ones(2))", ["bias", "[2]"]),
    ("conv2d(images, ones((1, 2, 1, 1)), stride=0)", ["stride"]),
    ("conv2d(images, ones((1, 2, 1, 1)), stride=(1, 1, 1))", ["stride"]),
    ("conv2d(images, ones((1, 2, 1, 1)), padding=-1)", ["padding"]),
    ("conv2d(images, ones((1, 2, 3, 3)), dilation=2**62)", ["conv"]),
    ("conv2d(images, ones((3, 1, 1, 1)), groups=2)", ["2 groups"]),
    ("conv2d(x, x)", ["conv2d", "[2, 3]"]),
    ("max_pool2d(images, 5)", ["max_pool", "5"]),
    ("max_pool(x, 2)", ["max_pool", "[2, 3]"]),
    ("avg_pool2d(images, 0)", ["avg_pool"]),
    ("adaptive_avg_pool2d(images, 0)", ["adaptive_avg_pool"]),
    ("layer_norm(x, ones(2))", ["layer_norm", "[2]"]),
    ("batch_norm(images, ones(3), ones(3))", ["batch_norm", "2 channels"]),
    ("batch_norm(images, None, None)", ["running mean"]),
    ("scaled_dot_product_attention(x, x.T, x)", ["attention", "[3, 2]"]),
    ("scaled_dot_product_attention(x, x, x, x > 0)", ["attention", "[2, 2]", "[2, 3]"]),
    ("cross_entropy(x, x[:, 0])", ["cross_entropy", "class indices"]),
    ("x & x", ["integers", "float32"]),
    ("x.astype('float')", ['"float"', "float32"]),
    ("x.astype(np.complex64)", ["complex64"]),
    ("x + np.ones(3, np.complex64)", ["complex64"]),
    ("zeros((2, -1))", ["[2, "]),
    ("zeros((2**40, 2**40))", [str(2**40)]),
    ("reshape(x, (1,) * 63 + (2, 3))", ["reshape", "64 axes", "65"]),
    ("concat([vast(2**56)] * 256)", ["concat", "too many elements"]),
    ("split(x, (2**62,) * 4 + (3,), 1)", ["split", "add up"]),
    ("scatter_add(vast(1, 2**40), tensor(0).expand(2**40, 1), vast(1, 1), 0)", ["too many"]),
    ("conv2d(images, ones((1, 2, 0, 1)), padding='same')", ["kernel", "[1, 2, 0, 1]"]),
    ("conv2d(images, vast(1, 2, 1, 2**34 + 1), dilation=2**30)", ["kernel", str(2**34 + 1)]),
    ("conv_transpose1d(vast(1, 1, 2**34 + 1), ones((1, 1, 1)), stride=2**30)", ["too many"]),
    ("pad(x, (0, 2**40), 'reflect')", ["pad", "table"]),
    ("adaptive_avg_pool2d(images, (1, 2**40))", ["adaptive_avg_pool", "table"]),
    ("linspace(0, 1, 2**56)", ["table", str(2**56)]),
    ("interpolate(vast(1, 1, 1, 2**22), (1, 1), mode='bilinear', antialias=True)", ["taps"]),
    ("grid_sample(ones((1,) * 13), ones((1,) * 12 + (11,)))", ["1024 pixels"]),
    ("rnn(vast(2**21, 1, 1), [ones((1, 1))] * 2)", ["steps", str(2**21)]),
    ("dynamic_partition(x, tensor([0, 1]), 2**30)", ["partitions", str(2**30)]),
    ("arange(0, 5, 0)", ["step"]),
    ("arange(0, inf)", ["inf"]),
    ("x.assign(x)", ["not a variable"]),
    ("variable([1.0]).assign(x)", ["assign", "[1]", "[2, 3]"]),
    ("parameter([1, 2])", ["int64"]),
    ("x.sum().backward()", ["requires a gradient"]),
    ("(parameter(1.0) * x).backward()", ["[2, 3]"]),
    ("grad(x.sum(), x)", ["input 0"]),
    ("x.to('tpu')", ["tpu"]),
    ("x.to('cuda:99')", ["cuda"]),
]


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(("source", "parts"), OPS, ids=[source for source, _ in OPS])
def test_a_wrong_op(source, parts, compiled, device):
    def mistake(x, images):
        return eval(source, NAMES | {"x": x, "images": images})

    function = plait.compile(mistake) if compiled else mistake
    with pytest.raises(plait.Error) as failure:
        function(plait.ones((2, 3)), plait.ones((1, 2, 4, 4)))
    assert [part for part in parts if part not in str(failure.value)] == [], failure.value
    assert (plait.ones(2) + 1).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("source", "kind", "cause"),
    [
        ("x[2]", IndexError, "index 2 is out of range for axis 0 of [2, 3]"),
        ("x[0, 0, 0]", IndexError, "too many indices"),
        ("x[..., ...]", IndexError, "only one ..."),
        ("x[[True]]", IndexError, "a mask of [1] does not fit"),
        ("x[[0], [3]]", IndexError, "index 3 is out of range for axis 1"),
        ("x[[0.5]]", IndexError, "integers or bools"),
        ("x[0.5]", TypeError, "got float"),
        ("x + 'a'", TypeError, "unsupported operand"),
        ("x + None", TypeError, "unsupported operand"),
        ("exp('a')", TypeError, "got str"),
        ("x.reshape(1.5, 4)", TypeError, "got float"),
        ("concat(x)", TypeError, "a list of tensors"),
        ("tensor([None])", TypeError, "numbers"),
        ("tensor(2**70)", TypeError, "64 bits"),
        ("tensor([[1], [2, 3]])", ValueError, "inhomogeneous"),
        ("len(x.sum())", TypeError, "rank 0"),
        ("x.item()", plait.Error, "[2, 3]"),
        ("not x", plait.Error, "[2, 3]"),
        ("ones(2**50)", plait.Error, "memory"),
        ("set_num_threads(0)", plait.Error, "0"),
        ("set_device('tpu')", plait.Error, "tpu"),
        ("set_device(0)", TypeError, "a device or its name"),
        ("load('caf\\udce9.onnx')", plait.Error, "caf\\xe9.onnx"),
        ("load(3)", TypeError, "PathLike"),
    ],
)
def test_a_wrong_use_of_python(source, kind, cause):
    with pytest.raises(kind, match=re.escape(cause)):
        eval(source, NAMES | {"x": plait.ones((2, 3))})


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("bad", [3000, -3001, 2**40])
@pytest.mark.parametrize(
    "pick",
    [plait.take, plait.take_along_axis, lambda x, places: plait.scatter_add(x, places, x[:1])],
    ids=["take", "take_along_axis", "scatter_add"],
)
def test_an_index_out_of_range_on_the_cpu(pick, bad, compiled):
    function = plait.compile(pick) if compiled else pick
    # Enough for several threads, of which the last meets the bad index.
    places = np.zeros(300_000, "int64")
    with plait.device_scope("cpu"):
        good = function(plait.ones(3000), plait.tensor(places)).tolist()
        with pytest.raises(plait.Error, match=str(bad)):
            function(plait.ones(3000), plait.tensor(np.append(places[1:], bad)))
        assert function(plait.ones(3000), plait.tensor(places)).tolist() == good


def test_an_absent_back_end_says_why():
    present = [device.name.split(":")[0] for device in plait.devices()]
    assert "cpu" in present
    for backend in plait.unavailable_backends():
        assert backend.name not in present
        with pytest.raises(plait.Error, match=re.escape(backend.reason)):
            plait.zeros(1, device=backend.name)
