"""The Tensor class: making, reading and subscripting values, and assigning variables."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import plait


@pytest.mark.parametrize(
    ("data", "dtype", "shape"),
    [
        (1.5, "float32", ()),
        (7, "int64", ()),
        (True, "bool", ()),
        ([[1, 2.5]], "float32", (1, 2)),
        ([(1, 2), (3, 2**62)], "int64", (2, 2)),
        (range(3), "int64", (3,)),
        ([[], []], "float32", (2, 0)),
        (np.float64(0.1), "float64", ()),
        (np.ones((2, 3)), "float64", (2, 3)),
        (np.uint16([1, 65535]), "uint16", (2,)),
    ],
)
def test_a_tensor_takes_the_shape_and_dtype_of_its_data(data, dtype, shape, device):
    x = plait.tensor(data)
    assert (x.shape, x.ndim, x.size) == (shape, len(shape), np.prod(shape))
    assert (x.dtype, x.device, x.is_gpu) == (dtype, device, device != "cpu")
    assert x.tolist() == np.array(data).tolist()


def test_python_numbers_are_not_rounded_on_the_way_to_a_wide_dtype():
    assert plait.tensor([0.1], "float64").item() == 0.1
    assert (plait.zeros((), "float64") + 0.1).item() == 0.1
    assert plait.full((), 2**62 + 1).item() == 2**62 + 1
    assert plait.tensor(2**64 - 1, "uint64").item() == 2**64 - 1


@pytest.mark.parametrize("spelling", ["float16", plait.float16, np.float16, np.dtype("float16")])
def test_a_dtype_has_several_spellings(spelling):
    assert plait.zeros(1, spelling).dtype is plait.float16
    assert plait.float16 == spelling
    assert plait.float32 != spelling


@pytest.mark.parametrize("bounds", [(5,), (2, 9, 3), (5, 0, -2), (3, 3), (4, 1), (0, 1, 0.1)])
def test_arange(bounds, device):
    np.testing.assert_allclose(plait.arange(*bounds), np.arange(*bounds), rtol=1e-7)


def test_one_element_acts_as_a_number(device):
    x, n = plait.tensor([[2.5]]), plait.tensor(2)
    assert (float(x), int(x), bool(x), f"{x:.2f}", "abc"[n]) == (2.5, 2, True, "2.50", "c")
    assert [type(y.item()) for y in (x, n, x > 0)] == [float, int, bool]


def test_a_tensor_prints_its_elements_and_its_type():
    assert repr(plait.tensor([[1.5, 2], [3, 4]], device="cpu")) == (
        "[[1.5, 2],\n [3, 4]] float32[2, 2] on cpu"
    )
    assert len(repr(plait.zeros((1000, 1000)))) < 300


def test_iteration_goes_over_the_first_axis():
    x = plait.arange(6).reshape(3, 2)
    assert len(x) == 3
    assert [row.tolist() for row in x] == [[0, 1], [2, 3], [4, 5]]


def test_a_shape_may_mix_integers_and_tensors(device):
    def reshaped(x):
        return plait.reshape(x, [2, plait.shape_of(x)[0] // 2])

    for function in [reshaped, plait.compile(reshaped)]:
        assert function(plait.arange(6)).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_slices_with_a_negative_step(device):
    x = plait.arange(10)
    assert (x[9:0:-3].tolist(), x[0:5:-1].tolist()) == ([9, 6, 3], [])


@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
def test_subscripts_read_and_write_as_in_numpy(data, shape):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    x = plait.tensor(array)
    np.testing.assert_array_equal(x[key], array[key], strict=True)
    np.testing.assert_array_equal(plait.compile(lambda x: x[key])(x), array[key], strict=True)
    x[key] = -1 - x[key]
    array[key] = -1 - array[key]
    np.testing.assert_array_equal(x, array, strict=True)


@pytest.mark.parametrize("indices", [[2, 0, -1], [], np.array([[1], [0]]), np.array(1)])
def test_one_index_may_be_an_array(indices, device):
    array = np.arange(12).reshape(4, 3)
    np.testing.assert_array_equal(plait.tensor(array)[1:, indices], array[1:, indices], strict=True)


def test_arrays_and_masks_read_and_write_as_in_numpy(seed, device):
    rng = np.random.default_rng(seed)
    array = np.arange(3**4).reshape(3, 3, 3, 3)
    two_of_three = rng.permutation([True, True, False])
    items = [1, -1, np.s_[:], np.s_[::-2], two_of_three, [2, -3], rng.integers(-3, 3, (3, 1))]
    key = [items[i] for i in rng.integers(len(items), size=rng.integers(1, 5))]
    for extra in (None, ..., True):
        if rng.random() < 0.3:
            key.insert(rng.integers(len(key) + 1), extra)
    key, x = tuple(key), plait.tensor(array)
    np.testing.assert_array_equal(x[key], array[key], strict=True)
    values = -rng.integers(100, size=array[key].shape)
    x[key] = array[key] = values
    np.testing.assert_array_equal(x, array, strict=True)


def test_a_mask_of_several_axes(device):
    array = np.arange(24).reshape(2, 3, 4)
    x, mask = plait.tensor(array), array[0] % 3 == 0
    np.testing.assert_array_equal(x[:, mask], array[:, mask], strict=True)
    np.testing.assert_array_equal(plait.nonzero(mask), np.nonzero(mask))


def test_changing_a_value_leaves_its_earlier_views_alone(device):
    x = plait.zeros((2, 2))
    same, view, array = x, x[0], x.numpy()
    x[0, 1] = 5
    x += 1
    assert same.tolist() == [[1, 6], [1, 1]]
    assert (view.tolist(), array.tolist()) == ([0, 0], [[0, 0], [0, 0]])


@pytest.mark.parametrize("compiled", [False, True])
def test_assigning_a_variable_leaves_its_earlier_readings_alone(compiled, device):
    source = plait.tensor([1.0, 2.0])
    v = plait.parameter(source)
    readings = [source, v[...], +v, v.reshape(2), v.detach(), v.numpy(), v.to(device)]
    square = (v * v).sum()

    def change():
        v.assign(v * 10)

    (plait.compile(change) if compiled else change)()
    assert v.tolist() == [10, 20]
    assert [x.tolist() for x in readings] == [[1, 2]] * len(readings)
    assert plait.grad(square, v)[0].tolist() == [2, 4]


def test_operators_in_place_assign_a_variable(device):
    v = plait.parameter([1.0, 2.0])
    holder = [v]
    v -= 0.5
    v[1] = 7
    assert v is holder[0]
    assert (v.tolist(), v.is_variable, v.requires_grad) == ([0.5, 7], True, True)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("make", [plait.asarray, plait.variable, plait.parameter])
def test_a_copy_is_of_the_same_kind_and_independent(make, duplicate, device):
    x = make(plait.tensor([1.5, 2], "bfloat16"))
    y = duplicate(x)
    kinds = [(t.dtype, t.device, t.is_variable, t.requires_grad) for t in (x, y)]
    x += 1
    assert kinds[0] == kinds[1]
    assert y.tolist() == [1.5, 2]


def test_backward_accumulates_until_the_gradient_is_cleared(device):
    x = plait.tensor([1.0, 2.0], requires_grad=True)
    assert x.grad is None
    (x * x).sum().backward()
    first = x.grad
    (x * 3).backward([1.0, 10.0])
    assert (first.tolist(), x.grad.tolist()) == ([2, 4], [5, 34])
    x.grad = None
    assert x.grad is None


def test_gradients_flow_through_item_assignment(device):
    x, value = plait.parameter([1.0, 2.0, 3.0]), plait.parameter(4.0)
    y = x * x
    y[1:] = value
    assert [g.tolist() for g in plait.grad(y.sum(), [x, value])] == [[2, 0, 0], 2]


def test_what_stops_a_gradient(device):
    x, frozen = plait.parameter(3.0), plait.parameter(5.0)
    frozen.requires_grad = False
    with plait.no_grad():
        hidden = x * x
        with plait.enable_grad():
            seen = x * 2
    (hidden + seen * frozen + x.detach()).backward()
    assert (x.grad.item(), frozen.grad, plait.is_grad_enabled()) == (10, None, True)


def test_a_long_tape_does_not_overflow_the_stack():
    x = plait.tensor(0.0, device="cpu", requires_grad=True)
    y = x
    for _ in range(200_000):
        y = y + 1
    y.backward()
    assert (y.item(), x.grad.item()) == (200_000, 1)


@pytest.mark.emulated
def test_long_ranges_and_large_identities(device):
    for bounds in [(70001,), (2**62, 2**62 - 90000, -3), (-3.5, 5000.0, 0.125)]:
        assert np.array_equal(plait.arange(*bounds).numpy(), np.arange(*bounds))
    line = plait.linspace(-2, 1e-9, 50001).numpy()
    np.testing.assert_allclose(line, np.linspace(-2, 1e-9, 50001), rtol=1e-6)
    assert line[-1] == np.float32(1e-9)
    for k in [0, -7, 150, 2**62]:
        assert np.array_equal(plait.eye(130, 200, k).numpy(), np.eye(130, 200, min(k, 200)))
