"""compile(dtype=...) and GradScaler, against PyTorch."""

import numpy as np
import pytest
import torch

import plait
from op_table import as_list, assert_close, normal
from plait import nn, optim
from torch_programs import Function


def convnet(nn):
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.MaxPool2d(3, 2, 1), nn.Conv2d(16, 32, 1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, 2, 1), nn.GELU(), nn.Flatten(), nn.Linear(512, 5)),
    )


def transformer(nn):
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(320, 5))


def twins(network):
    plait.seed(0)
    ours, theirs = network(nn), network(torch.nn)
    theirs.load_state_dict({k: torch.tensor(x.numpy()) for k, x in ours.state_dict().items()})
    return ours, theirs


def step_of(library, network, optimizer, scaler=None):
    def step(x, labels):
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(network(x), labels)
        if scaler is None:
            loss.backward()
            optimizer.step()
        else:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return loss

    return step


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("float16", 5e-3), ("bfloat16", 4e-2)]
)
@pytest.mark.parametrize(
    ("network", "shape"), [(convnet, (16, 3, 32, 32)), (transformer, (16, 10, 32))]
)
def test_training_follows_pytorch_in_float32(network, shape, dtype, tolerance, device):
    ours, theirs = twins(network)
    scaler = optim.GradScaler(256) if dtype == "float16" else None
    optimizer = optim.SGD(ours.parameters(), 0.01, 0.9)
    step = plait.compile(step_of(plait, ours, optimizer, scaler), dtype=dtype)
    twin = step_of(torch, theirs, torch.optim.SGD(theirs.parameters(), 0.01, 0.9))
    batch = normal(*shape) + 1, np.arange(16) % 5
    losses = [step(*map(plait.tensor, batch)).item() for _ in range(8)]
    expected = [twin(*map(torch.tensor, batch)).item() for _ in range(8)]
    assert expected[-1] < 0.8 * expected[0]
    assert_close(plait.tensor(losses), np.array(expected), tolerance)
    assert {str(x.dtype) for x in ours.parameters()} == {"float32"}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_updates_too_small_for_the_dtype_add_up(dtype, device):
    weight = plait.parameter(plait.ones((16, 16)))
    optimizer = optim.Adam([weight], lr=1e-5)

    @plait.compile(dtype=dtype)
    def step(x):
        optimizer.zero_grad()
        plait.sum(x @ weight).backward()
        # The squares of these gradients are below what float16 holds.
        optim.clip_grad_norm([weight], 1e-3)
        optimizer.step()

    for _ in range(5):
        step(plait.ones((8, 16)))
    np.testing.assert_allclose(1 - weight.numpy(), 5e-5, 0.01)


def test_activations_take_half_the_memory(device):
    weight = plait.parameter(plait.tensor(normal(256, 256) / 16))

    def gradient(x):
        for _ in range(4):
            x = plait.tanh(x @ weight)
        return plait.grad(plait.sum(x), [weight])

    x = plait.tensor(normal(2048, 256))
    if device == "cpu":
        pytest.skip("the CPU's products read and write float32")
    whole, half = (plait.compile(gradient, dtype=d).explain(x) for d in [None, "bfloat16"])
    assert half.arena_bytes < 0.7 * whole.arena_bytes


POSITIONS = np.arange(3000, 3032)
FREQUENCIES = 0.7 ** np.arange(16, dtype="float32")
F = torch.nn.functional


def warped(m, image, theta):
    grid = F.affine_grid(theta, [1, 1, 4, 2000], align_corners=False)
    return F.grid_sample(image, grid, align_corners=False)


def shifted_by_a_network(m, x, positions):
    """The network may round its small shift, but not the positions that it is added to."""
    return torch.sin(F.linear(F.linear(x, m.w).tanh(), m.w / 64) + positions)


def both_ways(m, x, positions):
    """The angles are also the operand of a product."""
    angles = positions * 1.001
    return torch.sin(angles), F.linear(torch.cat([angles / 3000, x @ m.w]), m.w) / 64


PLACES = np.tile(POSITIONS, (4, 1)).astype("float32")
SENSITIVE = {
    "rotary": (lambda m, p: torch.cos(m.f[:, None].float() @ p[None].float()), POSITIONS),
    "timesteps": (lambda m, t: torch.sin(t[:, None] * m.f).repeat(1, 2) @ m.w, PLACES[0]),
    "fourier features": (lambda m, x: torch.sin(F.linear(x * 7, m.w, m.w[0])), normal(4, 32) * 9),
    "sine layers": (lambda m, x: (9 * (9 * x @ m.w).sin() @ m.w).sin(), normal(4, 32)),
    "counted positions": (lambda m, x: torch.cos(x.cumsum(1) * 3), np.ones((2, 3000), "float32")),
    "product of positions": (lambda m, p: p.float() @ m.w - 3000 * m.w.sum(0), POSITIONS[None]),
    "coordinates": (lambda m, x: x @ m.w[:3, :3] @ m.w[:3, :3] + 1, PLACES[:, :3]),
    "distances": (lambda m, x: (lambda y: y - y.flip(1))(x * 1.5) @ m.w / 16, PLACES),
    "integers": (lambda m, x: (x @ torch.eye(32) + 0.5).long(), PLACES),
    "indices": (lambda m, x: (x @ torch.eye(32)).argmax(1), PLACES),
    "order": (lambda m, x: (x * -2).argsort(1), PLACES),
    "grid": (warped, normal(1, 1, 4, 2000), np.float32([[[0.9, 0, 0.01], [0, 1, 0]]])),
    "shifted positions": (shifted_by_a_network, normal(4, 32), PLACES),
    "shared angles": (both_ways, normal(4, 32), PLACES),
    "distances in a mask": (
        lambda m, x, p: F.scaled_dot_product_attention(x, x, x, p.float()[None] * 0.7),
        normal(1, 1, 32, 16) / 4,
        POSITIONS,
    ),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", SENSITIVE)
def test_positions_and_angles_stay_float32(name, dtype, device):
    function, *arrays = SENSITIVE[name]
    weights = {"f": FREQUENCIES, "w": normal(32, 32) / 6}
    module = Function(function, **{k: torch.nn.Buffer(torch.tensor(x)) for k, x in weights.items()})
    inputs = tuple(map(torch.tensor, arrays))
    actual = as_list(plait.from_torch(module, inputs, dtype=dtype)(*inputs))
    for ours, theirs in zip(actual, as_list(module(*inputs)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.02)


def test_a_network_before_an_angle_stays_in_halves(device):
    weight = plait.parameter(plait.tensor(normal(64, 64) / 8))

    def angle(x):
        return plait.sin(plait.tanh(plait.tanh(x @ weight).T @ weight) @ weight)

    x = plait.tensor(normal(64, 64))
    if device == "cpu":
        pytest.skip("the CPU's products read and write float32")
    error = np.abs((plait.compile(angle, dtype="bfloat16")(x) - angle(x)).numpy()).max()
    assert 1e-4 < error < 0.1


def test_another_dtype_is_an_error():
    with pytest.raises(plait.Error, match="float16 or bfloat16, but not in int32"):
        plait.compile(plait.exp, dtype="int32")(plait.ones(3))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_scaler_skips_and_grows_as_pytorchs_does(compiled, device):
    def trained(library, scaler, wrap):
        weight = library.tensor(normal(4), requires_grad=True)
        optimizer = library.optim.Adam([weight], lr=0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            scaler.scale(library.sum(weight * weight * x)).backward()
            scaler.step(optimizer)
            scaler.update()

        trail = []
        for x in [np.inf, 1, 2, 3, 1e38, 1, np.nan, 2, 1, 1]:
            step(library.tensor([x, 1.0, 1.0, 1.0]))
            trail.append([scaler.get_scale(), *weight.tolist()])
        return trail

    settings = {"init_scale": 64.0, "growth_factor": 4.0, "growth_interval": 2}
    ours = trained(plait, optim.GradScaler(**settings), plait.compile if compiled else lambda f: f)
    theirs = trained(torch, torch.amp.GradScaler("cpu", **settings), lambda f: f)
    np.testing.assert_allclose(ours, theirs, 1e-4, 1e-6)


def test_gradients_are_unscaled_once_and_the_scale_is_saved():
    weight = plait.parameter(plait.ones(2))
    optimizer, scaler = optim.SGD([weight], lr=1), optim.GradScaler(8, growth_interval=1)
    with pytest.raises(plait.Error, match="no optimiser has taken a step"):
        scaler.update()
    scaler.scale(plait.sum(weight * 3)).backward()
    scaler.unscale(optimizer)
    with pytest.raises(plait.Error, match="unscaled already"):
        scaler.unscale(optimizer)
    scaler.step(optimizer)
    scaler.update()
    assert weight.tolist() == [-2, -2]
    other = optim.GradScaler()
    other.load_state_dict(scaler.state_dict())
    assert other.get_scale() == 16
