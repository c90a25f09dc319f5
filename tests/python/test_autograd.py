"""Jacobians, custom functions, hooks, and the messages that point at mistakes."""

import numpy as np
import pytest
import torch

import plait
from op_table import assert_close
from plait import nn


def two_outputs(a, b):
    return (a @ b).tanh(), (a * a).sum()


def test_jacobian(device):
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((2, 3)), rng.standard_normal(3)
    expected = torch.autograd.functional.jacobian(two_outputs, tuple(map(torch.tensor, arrays)))
    for ours, theirs in zip(plait.jacobian(two_outputs, arrays), expected, strict=True):
        for block, wanted in zip(ours, theirs, strict=True):
            assert_close(block, wanted, 1e-12)


def test_a_jacobian_of_a_jacobian_is_the_hessian():
    def gradient(x):
        return plait.jacobian(lambda y: (y**3).sum(), x, create_graph=True)

    assert plait.jacobian(gradient, plait.tensor([1.0, 2.0])).tolist() == [[6, 0], [0, 12]]


def polar_gradient(inputs, outputs, gradients):
    (radius, _), (x, y), (dx, dy) = inputs, outputs, gradients
    return (dx * x + dy * y) / radius, dy * x - dx * y


polar = plait.custom_function(lambda r, t: (r * plait.cos(t), r * plait.sin(t)), polar_gradient)
straight_through = plait.custom_function(plait.round, lambda x, y, dy: dy[0])


def test_gradcheck_tells_right_from_wrong(device):
    inputs = plait.tensor([1.0, 2.0]), plait.tensor([0.3, -1.0])
    assert plait.gradcheck(polar, inputs)

    def first_derivatives(r, t):
        x, y = polar(r, t)
        return plait.grad((x * y * y).sum(), [r, t], create_graph=True)

    assert plait.gradcheck(first_derivatives, inputs)
    with pytest.raises(plait.Error, match=r"element 0 of input 0 is 1, but finite .* give 0"):
        plait.gradcheck(straight_through, inputs[1])


@pytest.mark.parametrize("way", ["eager", "compiled", "inside a compiled step", "model"])
def test_a_custom_gradient_holds_however_it_is_run(way, device):
    def loss(x):
        return (straight_through(x) ** 2).sum()

    x = plait.parameter([0.6, 2.2])
    if way == "inside a compiled step":
        plait.compile(lambda: loss(x).backward())()
    else:
        function = plait.trace(loss, [x]) if way == "model" else loss
        (plait.compile(function) if way == "compiled" else function)(x * 1).backward()
    assert x.grad.tolist() == [2, 4]


def test_a_custom_function_may_leave_plait():
    sine = plait.custom_function(
        lambda x: plait.tensor(np.sin(x.numpy())), lambda x, y, dy: dy[0] * np.cos(x[0].numpy())
    )
    assert plait.gradcheck(sine, plait.tensor([0.5, 1.0]))


def test_a_custom_gradient_of_the_wrong_shape():
    wrong = plait.custom_function(plait.sum, lambda x, y, dy: dy[0])
    with pytest.raises(plait.Error, match=r"input 0 is \[2\], but backward gave .* \[\]"):
        wrong(plait.ones(2, requires_grad=True)).backward()


@pytest.mark.parametrize("compiled", [False, True])
def test_hooks(compiled, device):
    x = plait.parameter([1.0, 2.0])
    seen = plait.variable([0.0, 0.0])

    def step():
        x.grad = None
        y = x * x
        y.register_hook(lambda gradient: gradient * 10)
        (y + x).sum().backward()

    step = plait.compile(step) if compiled else step
    watch = x.register_hook(seen.assign)
    negate = x.register_hook(lambda gradient: -gradient)
    step()
    assert (seen.tolist(), x.grad.tolist()) == ([21, 41], [-21, -41])
    watch.remove()
    negate.remove()
    step()
    assert x.grad.tolist() == [21, 41]


def test_a_second_backward():
    x = plait.parameter(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    for again in (y, y + x):
        with pytest.raises(plait.Error, match=r"passed through this graph already.*retain_graph"):
            again.backward()
    assert x.grad.item() == 12


def test_a_chain_of_a_million_ops():
    with plait.device_scope("cpu"):
        y = x = plait.parameter(1.0)
    for _ in range(1_000_000):
        y = -y
    assert plait.grad(y, x)[0].item() == 1
    del y  # grad() keeps the tape, so this frees the whole chain at once.


class Root(nn.Module):
    def forward(self, x):
        return plait.sqrt(x)


@pytest.mark.parametrize("way", ["eager", "compiled", "model"])
def test_an_anomaly_is_traced_to_its_op_and_layer(way, device):
    net = nn.Sequential(nn.ReLU(), nn.Sequential(Root()))
    root = nn.Sequential(Root())
    if way != "eager":
        wrap = plait.compile if way == "compiled" else lambda f: plait.trace(f, [plait.ones(2)])
        net, root = wrap(net), wrap(root)
    x = plait.parameter([-1.0, 4.0])
    with plait.detect_anomaly():
        with pytest.raises(plait.Error, match=r'sqrt: .* a NaN, .* \[-1, 4\]\n.* "0" \(Root\)'):
            root(x)
        y = net(x).sum()
        with pytest.raises(plait.Error, match=r'infinity in the backward pass of sqrt.*\n.* "1.0"'):
            y.backward()
    assert np.isnan(root(x).numpy()[0])


def test_a_mask_is_no_anomaly():
    x = plait.ones((2, 3), requires_grad=True)
    with plait.detect_anomaly():
        mask = plait.tensor([[True, False], [False, False]])
        plait.scaled_dot_product_attention(x, x, x, mask).sum().backward()
    assert x.grad.tolist() == [[1, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize("label", [3, -1])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_label_out_of_range_changes_no_weight(label, compiled):
    with plait.device_scope("cpu"):
        logits = plait.zeros((1, 3), requires_grad=True)
        optimizer = plait.optim.SGD([logits], lr=1)

        def step(labels):
            plait.cross_entropy(logits, labels).backward()
            optimizer.step()

        with pytest.raises(plait.Error, match=f"label {label} is out of range.* from 0 to 2"):
            (plait.compile(step) if compiled else step)(plait.tensor([label]))
    assert logits.tolist() == [[0, 0, 0]]


def test_repeated_compiling_is_pointed_out(capfd):
    scale = plait.compile(lambda x, factor: x * factor)
    for size in range(20):
        scale(plait.ones(size), 1.0)
    assert capfd.readouterr().err.count("compiled 16 times, last for float32[15]") == 1
    with pytest.warns(RuntimeWarning, match="Pass a number that changes as a tensor"):
        for factor in range(20):
            scale(plait.ones(1), factor / 7)


def test_a_compiled_module_trains_from_outside(device):
    theirs, ours = torch.nn.BatchNorm2d(3), nn.BatchNorm2d(3)
    x = np.random.default_rng(0).standard_normal((4, 3, 2, 2)).astype("f")
    (plait.compile(ours)(x) ** 3).sum().backward()
    (theirs(torch.tensor(x)) ** 3).sum().backward()
    assert_close(ours.weight.grad, theirs.weight.grad, 1e-5)
    assert_close(ours.running_var, theirs.running_var, 1e-5)
