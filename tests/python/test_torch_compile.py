"""torch.compile(module, backend="plait") against PyTorch's eager mode."""

import concurrent.futures
import contextlib
import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import plait
import plait._aot.segment
from test_torch_ops import NAMES, OPERAND_NAMES, operands, rows_of

pytestmark = pytest.mark.filterwarnings("error:plait leaves")

# What PyTorch may do around plait's calls: none of it reads an element.
BOOKKEEPING = set(
    """alias as_strided detach empty empty_like empty_strided expand permute select slice squeeze
    sym_size t transpose unsqueeze view view_as""".split()
)


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **settings):
    return torch.compile(function, backend="plait", **settings)


@contextlib.contextmanager
def pytorch_runs_only(allowed=""):
    """Fails if PyTorch's profiler sees it compute with any other op."""
    with torch.autograd.profiler.profile() as profile:
        yield
    ran = {each.name for each in profile.function_events if each.name.startswith("aten::")}
    assert {name.removeprefix("aten::") for name in ran} - BOOKKEEPING <= set(allowed.split())


def assert_same(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance / 10, equal_nan=True)


def outcome(function, *inputs):
    """The results, the inputs afterwards, and all gradients, from one seed and copied inputs."""
    inputs = copy.deepcopy(inputs)
    weights = list(function.parameters()) if isinstance(function, nn.Module) else []
    torch.manual_seed(1)
    results = function(*inputs)
    roots = [y for y in tree_leaves(results) if getattr(y, "requires_grad", False)]
    leaves = [x for x in (*inputs, *weights) if getattr(x, "requires_grad", False)]
    seeds = [torch.randn(y.shape, dtype=y.dtype) for y in roots]
    return results, inputs, roots and torch.autograd.grad(roots, leaves, seeds, allow_unused=True)


def assert_as_eager(function, *inputs, tolerance=1e-4, **settings):
    ours = outcome(compiled(copy.deepcopy(function), **settings), *inputs)
    assert_same(ours, outcome(function, *inputs), tolerance)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))


def cnn():
    first = [nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    second = [nn.Conv2d(4, 6, 3, padding=1, groups=2), nn.SiLU(), nn.AvgPool2d(2)]
    return nn.Sequential(*first, *second, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8, padding_idx=1)
        self.norm = nn.LayerNorm(8)
        self.qkv = nn.Linear(8, 24)

    def forward(self, ids):
        x = self.embedding(ids)
        heads = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        logits = F.linear(x, self.embedding.weight)
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten(), ignore_index=1)


def images(batch=4):
    return torch.randn(batch, 3, 12, 12)


SUBJECTS = {
    "mlp": (mlp, lambda batch: torch.randn(batch, 6)),
    "cnn": (cnn, images),
    "decoder": (Decoder, lambda batch: torch.randint(11, (batch, batch + 3))),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", SUBJECTS)
def test_plait_runs_both_passes(name, dynamic):
    make, draw = SUBJECTS[name]
    module = make()
    twin = copy.deepcopy(module)
    function = compiled(module, dynamic=dynamic, fullgraph=True)
    for step, batch in enumerate([4, 5, 2] if dynamic else [4, 4]):
        x = draw(batch)
        expected = twin(x)
        seed = torch.randn_like(expected)
        # Batch norm's statistics are cloned and copied back, and Dynamo wraps open floats.
        allowed = "clone copy_" + " _local_scalar_dense item lift_fresh to" * dynamic
        with pytorch_runs_only(allowed) if step else contextlib.nullcontext():
            y = function(x)
            gradients = torch.autograd.grad(y, list(module.parameters()), seed)
        assert_same(y, expected)
        assert_same(gradients, torch.autograd.grad(expected, list(twin.parameters()), seed))
        assert_same(module.state_dict(), twin.state_dict())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_plait_runs_inference_at_several_batch_sizes(mode):
    module = cnn().eval()
    function = compiled(module)
    with mode():
        for batch in (4, 3, 2):
            x = images(batch)
            assert_same(function(x), module(x))
        with pytorch_runs_only():
            function(x)


# Weights.


@pytest.mark.parametrize("fused", [False, True])
def test_training_and_then_evaluating(fused):
    module = cnn()
    twin = copy.deepcopy(module)
    x = images()

    def run(model):
        optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=fused)
        seen = []
        for _ in range(5):
            optimizer.zero_grad()
            model.train()(x).square().mean().backward()
            optimizer.step()
            with torch.no_grad():
                seen.append(model.eval()(x))
        return seen

    assert_same(run(compiled(module)), run(twin), 1e-3)


@torch.no_grad()
def test_writes_that_count_no_version():
    module, x = cnn().eval(), images()
    function = compiled(module)
    function(x)
    module[0].weight.data.mul_(2)
    module[-1].bias.detach().numpy()[:] = 3
    # Nor does batch norm count one for its statistics.
    module.train()(x + 1)
    module.eval()
    assert_same(function(x), module(x))


@pytest.mark.parametrize("by_option", [False, True])
@torch.no_grad()
def test_freezing(by_option):
    module, other, x = cnn().eval(), cnn().eval(), images()
    settings = {"options": {"freezing": True}} if by_option else {}
    with torch._inductor.config.patch(freezing=not by_option):
        function = compiled(module, **settings)
        assert_same(function(x), module(x))
        # This one shares the first one's code.
        assert_same(compiled(other, **settings)(x), other(x))
        module[1].running_mean += 1
        expected = module(x)
        assert_same(function(x), expected)
        module[0].weight.data.zero_()
        assert_same(function(x), expected)


@torch.no_grad()
def test_freezing_spares_what_the_graph_writes():
    module, x = nn.BatchNorm2d(3), images()
    twin = copy.deepcopy(module)
    function = compiled(module, options={"freezing": True})
    for _ in range(2):
        assert_same(function(x), twin(x))
    assert_same(module.state_dict(), twin.state_dict())


# Random numbers, and gradients of gradients.


def test_the_backward_pass_sees_the_random_numbers_of_the_forward_pass():
    s = torch.ones(8, requires_grad=True)
    y = compiled(lambda s: s * torch.randn_like(s))(s)
    y.sum().backward()
    assert torch.equal(s.grad, y)


def test_random_numbers_are_those_of_eager_mode():
    def function(x):
        noise = torch.randn_like(x) - torch.randn_like(x) + torch.empty_like(x).uniform_()
        y = F.dropout(x * noise, 0.3) + F.dropout(x.mT.tanh(), 0.5).mT + F.dropout1d(x, 0.5)
        return y * torch.bernoulli(x.detach().sigmoid()), F.rrelu(x, training=True)

    assert_as_eager(function, leaf(2, 4, 6))


def test_a_checkpoint_draws_the_same_numbers_again():
    def function(x):
        return checkpoint(lambda x: F.dropout(x.sin(), 0.5).exp(), x, use_reentrant=False)

    assert_as_eager(function, leaf(4, 6))


def critic():
    layers = [nn.utils.parametrizations.spectral_norm(nn.Linear(6, 8, bias=False), eps=1e-3)]
    return nn.Sequential(*layers, nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 1))


class Exponential(nn.Module):
    """Its backward pass reads no input, so AOTAutograd takes its gradient for a constant."""

    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(6))

    def forward(self, x):
        return (x + self.shift).exp()


@pytest.mark.parametrize("make", [mlp, critic, Exponential])
def test_a_gradient_penalty_beside_an_ordinary_loss(make):
    module, x = make(), torch.randn(5, 6)
    twin = copy.deepcopy(module)

    def run(model):
        torch.manual_seed(1)
        # The first step lets AOTAutograd assume that the graph is never kept.
        model(x.clone().requires_grad_()).sum().backward()
        given = x.clone().requires_grad_()
        y = model(given)
        loss = y.square().mean() + model(given * 2).mean()
        (slope,) = torch.autograd.grad(y.sum(), given, create_graph=True)
        (loss + slope.square().sum()).backward()
        return [each.grad for each in (given, *model.parameters())], torch.rand(2)

    assert_same(run(compiled(module)), run(twin), 1e-3)
    assert_same(module.state_dict(), twin.state_dict())


def test_second_derivatives_of_inputs_that_depend_on_each_other():
    def function(a, b):
        with torch.no_grad():
            scale = a.cos()
        return (a * b * scale).exp() + b.detach() * a

    def hessian(function):
        return torch.autograd.functional.hessian(lambda x: function(x, x.sin()).sum(), x)

    x = torch.randn(3)
    assert_same(hessian(compiled(function)), hessian(function))


def test_a_second_derivative_that_cannot_be_replayed_is_refused():
    def halves(x):
        y = (x + 1).exp()
        return y[:2], y[2:]

    x = leaf(4)
    first, second = compiled(halves)(x)
    with pytest.raises(plait.Error, match="create_graph"):
        torch.autograd.grad((first + second).sum(), x, create_graph=True)

    scale = torch.ones(4)
    y = compiled(lambda x, scale: (x + scale).exp())(x, scale)
    scale += 1
    with pytest.raises(plait.Error, match="has been written"):
        torch.autograd.grad(y.sum(), x, create_graph=True)

    # AOTAutograd's form of bernoulli_() fills a transposed tensor in another order.
    x = leaf(8, 8)
    y = compiled(lambda x: x.exp() * torch.empty_like(x.t()).bernoulli_(0.5))(x)
    with pytest.raises(plait.Error, match="random numbers"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


def test_the_inputs_are_freed_by_the_backward_pass():
    x = leaf(4) * 2
    alive = weakref.ref(x)
    loss = compiled(lambda x: x.exp().sum())(x)
    loss.backward()
    del x
    gc.collect()
    assert alive() is None


def test_forward_mode():
    with forward_ad.dual_level():
        x = forward_ad.make_dual(torch.zeros(3), torch.ones(3))
        assert_same(forward_ad.unpack_dual(compiled(lambda x: x.sin() * 2)(x)).tangent, x + 2)


# Memory.


def test_writes_to_inputs():
    def function(x, cache, other):
        cache[1].add_(x.detach())
        before = other.clone()
        other.copy_(cache[0])
        cache[0] = before
        return x * cache[1]

    assert_as_eager(function, leaf(3), torch.randn(2, 3), torch.randn(3))


def test_inputs_that_overlap():
    def function(a, b):
        a.mul_(2)
        return a + b

    ours, theirs = torch.arange(5.0), torch.arange(5.0)
    assert_same(compiled(function)(ours[1:], ours[:-1]), function(theirs[1:], theirs[:-1]))
    assert_same(ours, theirs)


def test_results_share_memory_exactly_as_in_eager_mode():
    def function(x):
        y = x * 2
        return y, y[1], y.t(), x[:, 1:], x * 2, x.clone(), x + 0, torch.ones(3), torch.ones(3)

    def after_writes(function):
        x = torch.arange(6.0).view(2, 3)
        results = function(x)
        for i, y in enumerate(results):
            y += 10**i
        return x, results, function(x)

    assert_same(after_writes(compiled(function)), after_writes(function), 0)


def test_a_result_that_needs_a_gradient_can_be_written():
    function = compiled(lambda x: (x * 2).t() + 1)
    x = leaf(2, 3)
    function(x).mul_(3).sum().backward()
    assert_same(x.grad, torch.full((2, 3), 6.0))


LAYOUTS = {
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.mT,
    "with gaps": lambda x: x[1:, :, ::2, 1:],
    "broadcast": lambda x: x[:1].expand(3, -1, -1, -1),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_have_the_strides_of_eager_mode(layout):
    def function(x, weight):
        return F.conv2d(x, weight).relu(), x.sin(), F.avg_pool2d(x, x.shape[2:])

    inputs = LAYOUTS[layout](images()), torch.randn(4, 3, 3, 3)
    ours, theirs = compiled(function)(*inputs), function(*inputs)
    torch.testing.assert_close(ours, theirs, check_stride=layout != "empty")


def test_tensors_whose_memory_does_not_hold_their_values():
    x = leaf(4)
    y = compiled(lambda x: x.sin())(x)
    # The gradient of sgn() is a tensor of zeros that has no memory.
    assert_same(torch.autograd.grad(y.sgn().sum(), x, retain_graph=True)[0], torch.zeros(4))
    assert_same(torch.autograd.grad(y, x, torch._neg_view(torch.ones(4)))[0], -x.cos())


def test_batched_gradients():
    x = torch.randn(3)
    jacobian = torch.autograd.functional.jacobian(compiled(lambda x: x.exp()), x, vectorize=True)
    assert_same(jacobian, x.exp().diag())


# Ops.


@pytest.mark.parametrize("family", ["activations", "in_place", "indexing", "losses", "views"])
def test_the_rows_of_the_importer(family):
    # Dynamo cannot trace exec(), so the rows become the source of one function.
    names = ", ".join(OPERAND_NAMES)
    source, calls = "", []
    for number, row in enumerate(rows_of(family)):
        *statements, last = row.split("; ")
        source += f"def row_{number}({names}): {'; '.join([*statements, f'return {last}'])}\n"
        calls.append(f"row_{number}({names})")
    scope = dict(NAMES)
    exec(f"{source}def rows({names}): return {', '.join(calls)}", scope)
    inputs = [x.requires_grad_(x.is_floating_point()) for x in operands().values()]
    assert_as_eager(scope["rows"], *inputs, tolerance=1e-3)


LAYERS = {
    "transposed convolution": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
    "dilated convolution": lambda: nn.Conv2d(4, 2, (3, 2), (2, 1), (2, 0), 2),
    "1d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3, 2), nn.MaxPool1d(3, 2)),
    "3d": lambda: nn.Sequential(nn.MaxPool3d(2, 1), nn.AvgPool3d(2, 1), nn.Conv3d(1, 2, 2)),
    "pooling": lambda: nn.Sequential(
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.AdaptiveAvgPool2d(3),
        nn.AdaptiveMaxPool2d(2),
    ),
    "norms": lambda: nn.Sequential(
        nn.GroupNorm(2, 4), nn.LogSigmoid(), nn.InstanceNorm2d(4), nn.RMSNorm(7)
    ),
    "frozen batch norm": lambda: nn.BatchNorm2d(4).eval(),
    "resizing": lambda: nn.Sequential(nn.Upsample(9, mode="bilinear"), nn.ReflectionPad2d(1)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    assert_as_eager(LAYERS[name](), leaf(1, 4, 7, 7), tolerance=1e-3)


def test_attention_with_a_mask_and_shared_heads():
    def function(query, key, value, mask):
        return F.scaled_dot_product_attention(query, key, value, mask, scale=0.3, enable_gqa=True)

    inputs = leaf(2, 4, 3, 8), leaf(2, 2, 5, 8), leaf(2, 2, 5, 8)
    assert_as_eager(function, *inputs, torch.ones(3, 5).tril(-1).bool())


def test_cross_entropy_with_weights():
    def function(x, labels, weight):
        return F.cross_entropy(x, labels, weight), F.cross_entropy(x.mT[None], labels[None])

    assert_as_eager(function, leaf(4, 3), torch.tensor([0, -100, 2, 2]), torch.rand(3))


def test_numbers_that_change_between_calls():
    def function(x, count, factor):
        size = torch.sym_sum([x.shape[0], count, 1])
        y = x.sin()[:count] * factor / x.shape[0] ** 0.5
        return y.relu() if y.sum() > 0 else y - 1, torch.arange(size), size

    ours = compiled(function, dynamic=True)
    for rows, count, factor in [(4, 2, 0.5), (5, 3, -1.5), (6, 4, 2.5)]:
        x = torch.rand(rows, 3)
        assert_same(ours(x, count, factor), function(x, count, factor))


def test_autocast():
    module = mlp()
    with torch.autocast("cpu", torch.bfloat16):
        assert_as_eager(module, leaf(4, 6), tolerance=0.1)


def test_threads():
    module, inputs = mlp(), torch.randn(16, 4, 6).unbind()
    function = compiled(module)

    def gradients(function, x):
        return torch.autograd.grad(function(x).sum(), list(module.parameters()))

    gradients(function, inputs[0])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        ours = list(pool.map(gradients, [function] * len(inputs), inputs))
    assert_same(ours, [gradients(module, x) for x in inputs])


# What is left to PyTorch.


@torch.library.custom_op("plait_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)
twice.register_autograd(lambda context, gradient: gradient * 2)

FOREIGN = {
    "no rule": lambda x: x.exp().lgamma().sin(),
    "a custom op": lambda x: twice(x.sin()).cos(),
    "an argument that a rule lacks": lambda x: x.scatter_reduce(0, x.argsort(0), x, "prod"),
    "complex numbers": lambda x: (torch.fft.rfft(x.sin()).conj() * 1j).imag.cos(),
    "float8": lambda x: x.detach().sin().to(torch.float8_e4m3fn).float() * x,
    "strides": lambda x: x.t().sin().as_strided((2, 2), (1, 2), 1).cos(),
    "a shape from data": lambda x: x[x.sin() > 0].cos().sum() + x,
    "a number from data": lambda x: x * (x > 0).sum().item(),
    "a branch": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1,
    "the meta device": lambda x: (x.sin(), (x.detach().to("meta") + 1).shape[0]),
    "constants": lambda x: (x + torch.tensor([1.0, 2, 3, 4]), torch.eye(2), None, 3),
    "nothing but views": lambda x: (x, x.t()),
    "a sparse tensor": lambda x: torch.sparse.mm(torch.eye(3).to_sparse(), x.sin()).cos(),
}


@pytest.mark.parametrize("name", FOREIGN)
@torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True)
def test_what_plait_lacks(name):
    assert_as_eager(FOREIGN[name], leaf(3, 4))


def test_only_the_foreign_node_runs_in_pytorch():
    function, x = compiled(FOREIGN["no rule"]), torch.randn(3)
    function(x)
    with pytorch_runs_only("lgamma"):
        function(x)


class Tagged(torch.Tensor):
    pass


def test_a_subclass_without_dispatch():
    def function(x):
        return x.add_(1).sin().lgamma()

    ours, theirs = (torch.full((3,), 0.5).as_subclass(Tagged) for _ in range(2))
    y = compiled(function)(ours)
    assert type(y) is Tagged
    assert_same((y, ours), (function(theirs), theirs))


def test_a_subclass_that_wraps_tensors():
    x = TwoTensor(torch.randn(3), torch.randn(3))
    y = compiled(lambda x: x.sin() * 2)(x)
    assert_same((y.a, y.b), (x.a.sin() * 2, x.b.sin() * 2))


@pytest.mark.parametrize(
    ("function", "index"),
    [
        *[(lambda x, i: F.embedding(i, x), index) for index in (-1, 3)],
        *[(F.cross_entropy, index) for index in (-1, 3)],
        (lambda x, i: x.gather(0, i[None]), 3),
        (lambda x, i: x.index_select(0, i), 3),
        (lambda x, i: x.scatter(0, i[None], 1.0), 3),
    ],
)
def test_a_bad_index_raises_the_error_of_pytorch(function, index):
    ours, x = compiled(function), torch.randn(3, 3)
    with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)|-1"):
        ours(x, torch.tensor([0, index, 1]))
    good = torch.tensor([0, 2, 1])
    with pytorch_runs_only():
        y = ours(x, good)
    assert_same(y, function(x, good))


@pytest.mark.parametrize("name", ["cnn", "decoder"])
def test_pytorch_takes_over_where_plait_fails(name, monkeypatch):
    def fail(*arguments):
        raise plait.Error("the device is full")

    monkeypatch.setattr(plait._aot.segment, "_TorchGraph", fail)
    make, draw = SUBJECTS[name]
    with pytest.warns(UserWarning, match="the device is full"):
        assert_as_eager(make(), draw(4))


def test_a_graph_that_cannot_be_lowered():
    # It has no derivative, which eager mode minds only in backward().
    def function(x):
        return torch.igamma(x.exp(), x.exp())

    x = leaf(3)
    with pytest.warns(UserWarning, match="igamma"):
        assert_same(compiled(function)(x), function(x))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
@pytest.mark.parametrize("name", SUBJECTS)
def test_cuda_tensors_on_a_stream_of_their_own(name):
    make, draw = SUBJECTS[name]
    module = make()
    x = draw(4)
    on_gpu = copy.deepcopy(module).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        compiled(on_gpu)(x.cuda()).sum().backward()
        gradients = [each.grad.cpu() for each in on_gpu.parameters()]
    assert_same(gradients, torch.autograd.grad(module(x).sum(), list(module.parameters())), 1e-2)
