"""The layers, against PyTorch."""

import numpy as np
import pytest
import torch

import plait
from exports import check_saved
from twins import assert_close, assert_same_state, twins

IMAGES = (2, 4, 9, 8)
SHAPES = {"1d": (2, 4, 9), "2d": IMAGES, "3d": (2, 4, 5, 4, 3)}
RANKED = [
    "Conv{}(4, 6, 3, 2, 1)",
    "Conv{}(4, 6, 2, padding='same', groups=2)",
    "Conv{}(4, 6, 3, padding=2, padding_mode='reflect')",
    "Conv{}(4, 6, 2, padding='same', padding_mode='circular')",
    "ConvTranspose{}(4, 6, 3, 2, 1, 1, 2)",
    "BatchNorm{}(4, track_running_stats=False)",
    "BatchNorm{}(4, momentum=0.5)",
    "InstanceNorm{}(4)",
    "InstanceNorm{}(4, affine=True, track_running_stats=True)",
    "MaxPool{}(2, 1)",
    "AvgPool{}(2)",
    "AdaptiveMaxPool{}(2)",
    "AdaptiveAvgPool{}(2)",
    "Dropout{}(0.0)",
]
PLAIN = """ReLU(inplace=False) ReLU6() SELU() SiLU() Mish() Sigmoid() LogSigmoid() Hardsigmoid()
Hardswish() Softsign() Tanh() Tanhshrink() LeakyReLU(0.2) ELU(0.5) CELU(2.0) GELU() GELU('tanh')
Softplus(2) Hardtanh(-0.5,2) Hardshrink() Softshrink(0.25) GLU() Softmax(1) LogSoftmax(dim=2)
Threshold(0.1,2) PReLU() PReLU(4) Identity() Unflatten(2,(3,-1)) GroupNorm(2,4)
GroupNorm(4,4,affine=False) LayerNorm(8) LayerNorm((9,8),bias=False) RMSNorm(8)
RMSNorm((9,8),0.5,False) Upsample(scale_factor=2)
Upsample((5,11),mode='bilinear',align_corners=True)"""


def written(source, shape):
    return lambda nn: eval(f"nn.{source}"), shape


# The same code builds each layer from plait.nn and from torch.nn.
LAYERS = {
    "linear": (lambda nn: nn.Linear(8, 5), IMAGES),
    "linear of a vector": (lambda nn: nn.Linear(8, 5, bias=False), (8,)),
    "conv": (lambda nn: nn.Conv2d(4, 6, 3), IMAGES),
    "conv strided": (lambda nn: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), bias=False), IMAGES),
    "conv grouped": (lambda nn: nn.Conv2d(4, 6, 3, padding=2, dilation=2, groups=2), IMAGES),
    "batch norm": (lambda nn: nn.BatchNorm2d(4), IMAGES),
    "batch norm plain": (lambda nn: nn.BatchNorm2d(4, 0.1, 0.3, affine=False), IMAGES),
    "max pool": (lambda nn: nn.MaxPool2d(2), IMAGES),
    "max pool padded": (lambda nn: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGES),
    "average pool": (lambda nn: nn.AvgPool2d(3, 2, 1), IMAGES),
    "average pool unpadded": (lambda nn: nn.AvgPool2d(3, 2, 1, True, False), IMAGES),
    "adaptive pool": (lambda nn: nn.AdaptiveAvgPool2d((4, 3)), IMAGES),
    "flatten": (lambda nn: nn.Flatten(), IMAGES),
    **{source: written(source, IMAGES) for source in PLAIN.split()},
    **{
        source.format(rank): written(source.format(rank), shape)
        for source in RANKED
        for rank, shape in SHAPES.items()
    },
    "batch norm of vectors": written("BatchNorm1d(4)", (5, 4)),
    "transformer": written("TransformerEncoderLayer(8, 2, 16, 0.0)", (5, 2, 8)),
    "sequential": (
        lambda nn: nn.Sequential(
            nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.ReLU()),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(6, 3),
        ),
        IMAGES,
    ),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_a_layer_has_the_results_gradients_and_state_of_pytorch(device, make, shape, training):
    ours, theirs = twins(make)
    their_x = torch.randn(shape, requires_grad=True)
    our_x = plait.tensor(their_x.detach().numpy(), requires_grad=True)
    our_y, their_y = ours.train(training)(our_x), theirs.train(training)(their_x)
    assert_close(our_y, their_y)
    assert_same_state(ours, theirs)

    weights = torch.randn(their_y.shape)
    their_y.backward(weights)
    our_y.backward(plait.tensor(weights.numpy()))
    assert [name for name, _ in ours.named_parameters()] == list(dict(theirs.named_parameters()))
    expected = [x.grad for x in (their_x, *theirs.parameters())]
    # One scale for all, since a bias before a batch norm has only rounding errors for a gradient.
    scale = max(gradient.abs().max().item() for gradient in expected)
    for x, gradient in zip((our_x, *ours.parameters()), expected, strict=True):
        assert_close(x.grad, gradient, scale)


@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_a_compiled_layer_follows_its_mode(device, make, shape):
    ours, theirs = twins(make)
    compiled = plait.compile(lambda x: ours(x))
    for training in (True, True, False):
        ours.train(training)
        x = torch.randn(shape)
        assert_close(compiled(plait.tensor(x.numpy())), theirs.train(training)(x))
        assert_same_state(ours, theirs)


@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_a_traced_layer_evaluates_and_changes_no_state(device, make, shape):
    ours, theirs = twins(make)
    model = plait.trace(ours, (plait.zeros(shape),))
    x = torch.randn(shape)
    assert_close(model(x.numpy()), theirs.eval()(x))
    assert_same_state(ours, theirs)


@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_a_layer_is_saved_for_any_batch(make, shape, tmp_path):
    model = plait.trace(twins(make)[0], plait.zeros(shape), dynamic={"input": [0]})
    batches = [shape] if len(shape) == 1 else [shape, (3, *shape[1:])]
    check_saved(model, tmp_path, *({"input": torch.randn(size).numpy()} for size in batches))


@pytest.mark.parametrize(
    "source", ["Linear(5)", "Conv2d(6, 3, groups=2)", "ConvTranspose2d(6, 2)", "BatchNorm2d()"]
)
def test_a_lazy_layer_is_sized_by_a_call_or_by_a_state(source, device):
    make, x = written(f"Lazy{source}", IMAGES)[0], torch.randn(IMAGES)
    theirs, called, loaded = make(torch.nn).eval(), make(plait.nn).eval(), make(plait.nn).eval()
    expected = theirs(x)
    optimizer = plait.optim.SGD(called.parameters(), lr=0.1, momentum=0.9)
    with pytest.raises(plait.Error, match="lazy layer; call the module once"):
        called.state_dict()

    @plait.compile
    def step(x):
        optimizer.zero_grad()
        loss = plait.mean(called(x) ** 2)
        loss.backward()
        optimizer.step()
        return loss

    assert step(x).item() > step(x).item()
    assert called.weight.shape == theirs.weight.shape
    loaded.load_state_dict(theirs.state_dict())
    assert_close(loaded(x), expected)


def test_channel_dropout_drops_whole_channels_anew_in_each_step(device):
    plait.seed(0)
    layer, x = plait.nn.Dropout2d(0.25), plait.ones((20, 30, 2, 3))
    step = plait.compile(lambda x: layer(x))
    first, second = step(x).numpy(), step(x).numpy()
    assert (first == first[..., :1, :1]).all() and (first != second).any()
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert abs((first == 0).mean() - 0.25) < 0.07
    layer.eval()
    assert (step(x) == 1).all()


@pytest.mark.parametrize(
    "source",
    [
        "constant_(w, 3)", "ones_(w)", "zeros_(w)", "uniform_(w, -1, 3)", "normal_(w, 1, 2)",
        "trunc_normal_(w, 0, 2, -1, 3)", "xavier_uniform_(w, init.calculate_gain('tanh'))",
        "xavier_normal_(w)", "kaiming_uniform_(w, 0.5)", "kaiming_normal_(w, 0, 'fan_out', 'relu')",
    ],
)  # fmt: skip
def test_an_initialiser_draws_as_pytorchs(source, device):
    plait.seed(0)
    torch.manual_seed(0)
    shape, shares = (200, 50, 3, 3), np.linspace(0.1, 0.9, 9)
    ours, theirs = plait.nn.Parameter(np.full(shape, 9, np.float32)), torch.empty(shape)
    for init, w in (plait.nn.init, ours), (torch.nn.init, theirs):
        eval(f"init.{source}", {"init": init, "w": w})
    # Five deviations of the difference of two such deciles.
    atol = 0.04 * theirs.std().item()
    np.testing.assert_allclose(np.quantile(ours, shares), np.quantile(theirs, shares), atol=atol)


@pytest.mark.parametrize(
    "make",
    [lambda nn: nn.Linear(30, 2000), lambda nn: nn.Conv2d(8, 2000, (3, 2), groups=2)],
)
def test_initial_weights_are_distributed_as_in_pytorch(make):
    plait.seed(0)
    torch.manual_seed(0)
    ours = make(plait.nn).state_dict()
    shares = np.linspace(0, 1, 11)
    for name, theirs in make(torch.nn).state_dict().items():
        expected = np.quantile(theirs.numpy(), shares)
        # Four deviations of the difference of two medians of n uniform numbers.
        atol = 4 * np.sqrt(2 / theirs.numel()) * expected[-1]
        np.testing.assert_allclose(np.quantile(ours[name].numpy(), shares), expected, atol=atol)


def test_a_fresh_batch_norm_is_that_of_pytorch():
    assert_same_state(plait.nn.BatchNorm2d(3), torch.nn.BatchNorm2d(3))


def test_a_seed_repeats_its_weights_on_every_device(device):
    def draw(seed):
        plait.seed(seed)
        return [plait.nn.Linear(4, 4).weight.numpy().tolist() for _ in range(2)]

    first, second = draw(7)
    assert first != second
    assert draw(8)[0] not in (first, second)
    plait.set_device("cpu")
    assert draw(7) == [first, second]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda nn: nn.Linear(0, 3), "Linear: in_features must be at least 1, not 0"),
        (lambda nn: nn.Conv2d(4, 6, 3, groups=4), "4 groups must divide"),
        (
            lambda nn: nn.Conv2d(4, 6, (3, 3, 3)),
            "kernel_size must have one value, or one for each axis",
        ),
        (lambda nn: nn.Conv2d(4, 6, (3, 0)), "kernel_size must be at least 1"),
        (lambda nn: nn.BatchNorm2d(-1), "num_features must be at least 1"),
        (lambda nn: nn.Conv2d(4, 6, 3, padding="full"), "not one of: valid, same"),
        (lambda nn: nn.Dropout(1.5), "p must be from 0 to 1"),
        (lambda nn: nn.Embedding(5, 2)([1, 5]), "index 5 is out of range for a table of 5 rows"),
        (lambda nn: nn.LayerNorm(3)(plait.zeros((3, 2))), r"must end in the sizes \[3\]"),
        (lambda nn: nn.functional.layer_norm(plait.zeros((3, 2)), [3]), r"end in the sizes \[3\]"),
        (lambda nn: nn.MSELoss()(plait.zeros(3), plait.zeros((3, 1))), r"target is \[3, 1\]"),
        (lambda nn: nn.BCELoss()([1.5], [1.0]), "1.5 is not a probability"),
        (lambda nn: nn.MultiheadAttention(8, 3), "3 heads must divide"),
        (lambda nn: nn.LSTM(4, 3)(plait.zeros((5, 2, 7))), "7 features"),
        (lambda nn: nn.GRU(4, 3)(plait.zeros((5, 1, 4)), lengths=[6]), "cannot have the length 6"),
        (lambda nn: nn.ResNet(20), "depth must be 18, 34, 50, 101 or 152, not 20"),
        (lambda nn: nn.Linear(4, 3)(plait.zeros((2, 5))), r"\[2, 5\]"),
        (lambda nn: nn.Conv2d(3, 4, 3)(plait.zeros((1, 8, 8, 3))), r"\[1, 8, 8, 3\]"),
        (lambda nn: nn.BatchNorm2d(3)(plait.zeros((2, 5, 4, 4))), r"\[2, 5, 4, 4\]"),
    ],
)
@pytest.mark.parametrize("device", ["cpu"], indirect=True)  # a GPU is not stopped to check values
def test_a_wrong_layer_or_input(make, cause, device):
    with pytest.raises(plait.Error, match=cause):
        make(plait.nn)
