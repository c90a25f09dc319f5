"""What is particular to CUDA. The tests that take `device` cover each op on it too."""

import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import plait
import published
import torch_twin
import zoo
from op_table import MODES, TOLERANCE, Row, as_list, assert_close, index, mask, normal, real
from processes import run_python
from test_kernel_shapes import attention_row, convolution_row, matmul_row, pooling_row

ABSENCE = {backend.name: backend.reason for backend in plait.unavailable_backends()}.get("cuda")
pytestmark = pytest.mark.skipif(ABSENCE is not None, reason=f"needs an NVIDIA GPU: {ABSENCE}")

HALVES = ["float16", "bfloat16"]
# Step by step, then tuned and captured, then replayed.
CALLS = range(4)


@pytest.fixture(autouse=True)
def on_the_gpu():
    with plait.device_scope("cuda"):
        yield


def launches(row, dtype):
    plan = plait.compile(row.function(plait)).explain(*row.draw(dtype).for_plait())
    return [launch.name for launch in plan.launches]


class Network:
    """A lookup and enough layers to be replayed as a graph, in plait and in NumPy."""

    def __init__(self):
        self.table, self.weight = normal(50, 32), normal(32, 32) / 6
        self.variables = [plait.parameter(plait.tensor(x)) for x in (self.table, self.weight)]

    def forward(self, ids):
        x = plait.take(self.variables[0], ids, 0)
        for _ in range(6):
            x = plait.tanh(x @ self.variables[1])
        return x

    def expected(self, ids):
        x = self.table[ids].astype(np.float64)
        for _ in range(6):
            x = np.tanh(x @ self.weight)
        return x


def some_ids(seed):
    return np.random.default_rng(seed).integers(-50, 50, (3, 7))


def test_a_graph_follows_its_inputs_and_its_results_survive_later_calls():
    network = Network()
    function = plait.compile(network.forward)
    results = [function(plait.tensor(some_ids(seed))) for seed in CALLS]
    for seed, result in enumerate(results):
        assert_close(result, network.expected(some_ids(seed)), 1e-5)


@pytest.mark.parametrize("traced", [False, True])
def test_a_graph_follows_a_variable_that_is_assigned(traced):
    network = Network()
    ids = plait.tensor(some_ids(0))
    function = plait.trace(network.forward, [ids]) if traced else plait.compile(network.forward)
    old_values = []
    for seed in range(3):
        network.weight = normal(32, 32, seed=seed) / 6
        old_values.append(network.variables[1].detach())  # So the variable has to move.
        network.variables[1].assign(plait.tensor(network.weight))
        for _ in CALLS:
            assert_close(function(ids), network.expected(some_ids(0)), 1e-5)


def test_tuning_and_capturing_do_not_repeat_a_training_step():
    x, y, start = normal(64, 32), normal(64, 32, seed=1), normal(32, 32) / 6
    ours, theirs = plait.tensor(start, requires_grad=True), torch.tensor(start, requires_grad=True)

    @plait.compile
    def step(x, y):
        loss = plait.mse_loss(plait.tanh(x @ ours) @ ours, y)
        ours.assign(ours - 0.5 * plait.grad(loss, [ours])[0])
        return loss

    for _ in CALLS:
        loss = (torch.tanh(torch.tensor(x) @ theirs) @ theirs - torch.tensor(y)).square().mean()
        theirs = theirs - 0.5 * torch.autograd.grad(loss, theirs)[0]
        assert_close(step(plait.tensor(x), plait.tensor(y)), loss, 1e-5)
        assert_close(ours, theirs, 1e-5)


@pytest.mark.parametrize("good_calls", CALLS)
@pytest.mark.parametrize("bad", [50, -51, 2**40])
def test_an_index_out_of_range_fails_its_own_call(bad, good_calls):
    network = Network()
    function = plait.compile(network.forward)
    ids = some_ids(0)
    for _ in range(good_calls):
        function(plait.tensor(ids))
    with pytest.raises(plait.Error, match=f"index {bad} is out of range for size 50"):
        function(plait.tensor(np.where(np.arange(7) == 5, bad, ids)))
    assert_close(function(plait.tensor(ids)), network.expected(ids), 1e-5)


def test_threads_share_a_model():
    network = Network()
    model = plait.trace(network.forward, [plait.tensor(some_ids(0))])

    def call(seed):
        if seed % 29 == 28:
            with pytest.raises(plait.Error, match=f"index {50 + seed} is out of range"):
                model(np.full((3, 7), 50 + seed))
        else:
            assert_close(model(some_ids(seed)), network.expected(some_ids(seed)), 1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(400)))


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
def test_inputs_need_no_alignment(dtype):
    whole = plait.tensor(normal(64 * 64 + 8) / 8, dtype)
    function = plait.compile(lambda x: (x + 1, x @ x))
    for start in [0, 1, 2, 3, 0, 4]:
        x = whole[start : start + 64 * 64].reshape(64, 64)
        exact = x.numpy().astype(np.float64)
        for actual, expected in zip(function(x), [exact + 1, exact @ exact], strict=True):
            assert_close(actual, expected, 1e-5 if dtype == "float32" else 2**-7)


def test_memory_is_shared_with_pytorch_in_order():
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    theirs = torch.ones(4096, 4096, device="cuda")
    slow_to_come = theirs @ theirs
    ours = plait.from_dlpack(slow_to_come)
    assert torch.from_dlpack(ours).data_ptr() == slow_to_come.data_ptr()
    assert (torch.from_dlpack(ours @ ours) == 4096.0**3).all()


def keep_busy():
    """Gives plait's stream a tenth of a second of work."""
    busy = plait.ones((8192, 8192))
    for _ in range(5):
        busy = busy @ busy


@pytest.mark.parametrize("size", [256, 1 << 20])
def test_an_upload_has_read_pinned_memory_when_it_returns(size):
    source = torch.ones(size).pin_memory()
    keep_busy()
    copy = plait.from_dlpack(source.numpy()).to("cuda")
    source.fill_(2)
    assert (copy == 1).all().item()


@pytest.mark.parametrize("then", ["overwritten", "dropped", "made there and dropped"])
def test_an_array_from_another_stream_has_the_values_at_the_call(then):
    double, stream = plait.compile(lambda x: x * 2), torch.cuda.Stream()
    for _ in CALLS:
        with torch.cuda.stream(stream):
            theirs = torch.ones(1 << 20, device="cuda")
        stream.synchronize()
        keep_busy()
        with torch.cuda.stream(None if then == "made there and dropped" else stream):
            result = double(theirs)
        with torch.cuda.stream(stream):
            if then != "overwritten":
                del theirs
                theirs = torch.empty(1 << 20, device="cuda")
            theirs.fill_(7)
        assert (result == 2).all().item()


def test_a_tensor_on_another_stream_keeps_its_values_after_its_owner_is_dropped():
    for _ in CALLS:
        with torch.cuda.stream(torch.cuda.Stream()):
            keep_busy()
            theirs = torch.from_dlpack(plait.ones(1 << 20))
            torch.cuda._sleep(200_000_000)
            result = theirs * 2
            del theirs
            later = [plait.zeros(1 << 20) for _ in range(4)]
            assert (result == 2).all()
            del later


def test_running_out_of_memory_is_an_error_that_passes():
    with pytest.raises(plait.Error, match=r"cannot allocate \d+ bytes on cuda:0"):
        plait.ones((1 << 40,)).clone()
    assert plait.sum(plait.ones((5,)).clone()).item() == 5


PRODUCTS = {
    "matmul": lambda x, w, b: plait.linear(x[0, 0], w[:, :16, 0, 0], b),
    "pointwise": lambda x, w, b: plait.conv2d(x, w[:, :, :1, :1], b),
    "convolution": lambda x, w, b: plait.conv2d(x, w, b),
    "rgb": lambda x, w, b: plait.conv2d(x[:, :3], w[:, :3], b),
    "grouped": lambda x, w, b: plait.conv2d(x, w[:, :4], b, groups=16),
    "depthwise": lambda x, w, b: plait.conv2d(x, w[:, :1], b, groups=64),
}


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_float32_is_never_rounded_to_tf32(product):
    # TF32 would round these to 1, while float32 holds each sum exactly.
    excess = 2.0**-12
    x = plait.full((8, 64, 16, 16), 1 + excess)
    w, b = plait.ones((64, 64, 3, 3)), plait.zeros((64,))
    terms = product(plait.ones_like(x), w, b).numpy()
    function = plait.compile(product)
    for _ in CALLS:
        np.testing.assert_array_equal(function(x, w, b), terms * (1 + excess))


@pytest.mark.parametrize("dtype", ["float32", "float64", *HALVES])
@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_a_fused_relu_keeps_nan(product, dtype):
    x = normal(1, 64, 16, 16)
    x[0, :, 0, 0] = np.nan
    operands = [plait.tensor(each, dtype) for each in (x, normal(64, 64, 3, 3), normal(64))]
    function = plait.compile(lambda *operands: plait.relu(product(*operands)))
    for _ in CALLS:
        assert np.isnan(function(*operands).numpy().flat[0])


@pytest.mark.parametrize(
    ("weight", "options"),
    [((32, 32, 3, 3), "padding=1"), ((32, 32, 1, 1), ""), ((32, 1, 3, 3), "padding=1, groups=32")],
)
def test_a_convolution_takes_its_bias_residual_and_relu(weight, options):
    row = Row(
        f"relu(conv2d(a, b, c, {options}) + d)",
        real(1, 32, 9, 9),
        real(*weight, scale=0.1),
        real(32),
        real(1, 32, 9, 9),
    )
    assert [name for name in launches(row, "float16") if name != "copy"] == [
        "convolution+add+add+relu"
    ]
    for dtype in HALVES:
        row.check_values("model", dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_fixed_filters_for_a_photo_are_laid_out_once(dtype):
    row = Row("conv2d(a, b, stride=2, padding=3)", real(2, 3, 32, 32), real(16, 3, 7, 7, scale=0.1))
    x, weight = row.draw(dtype).for_plait()
    fixed = plait.trace(lambda x: row.function(plait)(x, weight), [x])
    given = plait.trace(lambda x, w: row.function(plait)(x, w), [x, weight])
    assert len(fixed.explain(x).launches) == len(given.explain(x, weight).launches) - 1
    row.check_values("model", dtype)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("batch", "queries", "keys", "size", "hidden", "causal"),
    [
        (1, 128, 128, 64, None, False),
        (2, 37, 37, 32, (2, 1, 1, 37), False),
        (2, 40, 40, 64, (2, 1, 1, 40), False),
        (2, 37, 37, 64, (2, 1, 37, 37), False),
        (2, 200, 131, 128, (200, 131), True),
        (3, 40, 56, 80, None, True),
        (2, 2, 41, 64, (2, 3, 2, 41), False),
        (1, 9, 2, 8, (1, 3, 9, 2), False),
        (2, 1, 300, 64, None, False),
        (1, 197, 197, 64, None, False),
        (1, 150, 260, 24, None, True),
    ],
)
def test_half_precision_attention_is_one_launch(batch, queries, keys, size, hidden, causal, dtype):
    row = Row(
        f"scaled_dot_product_attention(a, b, c, {'d' if hidden else None}, is_causal={causal})",
        *[real(batch, 3, length, size) for length in (queries, keys, keys)],
        *([mask(*hidden)] if hidden else []),
    )
    assert [name for name in launches(row, dtype) if name not in ("copy", "where")] == ["attention"]
    row.check_values("compiled", dtype)
    row.check_values("eager", dtype, "transposed")
    row.check_gradients("compiled", dtype)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("order", ["any", "causal", "written out", "padded", "poisoned"])
@pytest.mark.parametrize(("batch", "length", "size"), [(1, 1500, 64), (3, 1027, 40)])
def test_long_attention_before_and_after_cudnn_takes_over(batch, length, size, order, dtype):
    """Heads are shared, and lie side by side. A mask that only looks causal still counts."""
    torch.manual_seed(0)
    q, k, v = (torch.randn(batch, length, n, size, device="cuda") for n in (8, 2, 2))
    q, k, v = (x.to(getattr(torch, dtype)).transpose(1, 2) for x in (q, k, v))
    visible = torch.ones(batch, 1, length, length, dtype=torch.bool, device="cuda").tril()
    if order == "padded":
        visible[-1, 0, 9:, 5] = False
    if order == "poisoned":
        v[0, 1, -1, 3] = torch.nan
    wide = [x.float().repeat_interleave(8 // x.shape[1], 1) for x in (q, k, v)]
    scores = (wide[0] @ wide[1].mT / size**0.5).masked_fill(~visible & (order != "any"), -torch.inf)
    expected = (scores.softmax(-1) @ wide[2]).cpu()

    @plait.compile
    def attend(q, k, v, visible):
        shape = (batch, 2, 4, length, size)
        k, v = (plait.flatten(plait.broadcast_to(x[:, :, None], shape), 1, 2) for x in (k, v))
        hidden = None if order in ("any", "causal") else visible
        return plait.scaled_dot_product_attention(q, k, v, hidden, is_causal=order == "causal")

    for _ in CALLS:
        assert_close(
            attend(*map(plait.from_dlpack, (q, k, v, visible))), expected, TOLERANCE[dtype]
        )


def test_large_inputs_and_outputs_of_a_graph_are_not_copied():
    """Their steps are launched outside the graph, and must follow each call's addresses."""
    weight = normal(64, 64) / 8

    def layers(x, library, weight):
        for _ in range(8):
            x = library.tanh(x @ weight)
        return x

    compiled, inputs = plait.compile(layers), [normal(1 << 15, 64) + i for i in range(6)]
    results = [compiled(plait.tensor(x), plait, plait.tensor(weight)) for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_allclose(result.numpy(), layers(x, np, weight), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
@pytest.mark.parametrize("shape", [(1, 512, 256), (2, 1001, 2056), (1, 2048, 8192)])
def test_one_or_two_rows_times_a_weight_matrix(shape, dtype):
    rows, columns, depth = shape
    operands = real(rows, depth), real(columns, depth), real(columns), real(rows, columns)
    row = Row("a @ b.mT + c + d", *operands)
    assert launches(row, dtype) == ["matmul+add+add"]
    row.check_values("compiled", dtype)


@pytest.mark.parametrize(("queries", "keys"), [(1, 130), (70, 70)])
def test_attention_reads_shared_heads_in_place(queries, keys):
    repeated = f"flatten(broadcast_to(x[:, :, None], (2, 2, 3, {keys}, 64)), 1, 2)"
    row = Row(
        f"k, v = ({repeated} for x in (b, c)); scaled_dot_product_attention(a, k, v)",
        real(2, 6, queries, 64),
        *[real(2, 2, keys, 64)] * 2,
    )
    assert launches(row, "bfloat16").count("copy") <= 1
    row.check_values("compiled", "bfloat16")
    row.check_gradients("compiled", "bfloat16")


@pytest.mark.parametrize(
    ("lengths", "files"),
    [([70, 77, 96, 128], "**/*.kernel"), ([70, 5, 16, 33, 200, 512], "algorithms/*")],
)
def test_a_new_length_compiles_and_times_nothing(lengths, files, tmp_path):
    program = f"""
import os, pathlib, plait
layer = plait.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True).eval()
model = plait.trace(layer, plait.ones((1, 70, 256)), dtype="bfloat16", dynamic={{"input": [1]}})
for length in {lengths}:
    for _ in range(3):
        model(plait.ones((1, length, 256)).clone()).numpy()
    print(len(list(pathlib.Path(os.environ["PLAIT_CACHE_DIR"]).glob("{files}"))))
"""
    counts = run_python(program, PLAIT_CACHE_DIR=tmp_path, PLAIT_DEVICE="cuda").stdout
    assert len(set(counts.split())) == 1, counts
    assert any((tmp_path / "algorithms").iterdir())


def test_activations_lodge_in_the_gradients_until_those_are_written():
    width, rows = 512, 128
    weights = [plait.parameter(plait.tensor(normal(width, width, seed=i) / 24)) for i in range(8)]
    twins = [torch.tensor(w.numpy(), requires_grad=True) for w in weights]

    def step(x, layers):
        for w in layers:
            w.grad = None
            x = (x @ w).tanh()
        x.sum().backward()

    compiled = plait.compile(lambda x: step(x, weights))
    for call in CALLS:
        x = normal(rows, width, seed=call)
        compiled(plait.tensor(x))
        step(torch.tensor(x), twins)
        for w, twin in zip(weights, twins, strict=True):
            np.testing.assert_allclose(w.grad.numpy(), twin.grad, rtol=1e-3, atol=1e-3)
    # The backward pass needs the result of each layer.
    assert compiled.explain(plait.tensor(x)).arena_bytes < len(weights) * x.nbytes


def test_all_parameters_are_updated_in_a_few_launches():
    sizes = [(size, 3 + size % 5) for size in range(1, 3000, 10)]
    ours = [plait.parameter(plait.tensor(normal(*size))) for size in sizes]
    theirs = [torch.tensor(normal(*size), requires_grad=True) for size in sizes]
    for x, y in zip(ours, theirs, strict=True):
        x.grad, y.grad = (
            plait.tensor(normal(*x.shape, seed=1)),
            torch.tensor(normal(*x.shape, seed=1)),
        )
    step, twin = plait.compile(plait.optim.Adam(ours, 0.1).step), torch.optim.Adam(theirs, 0.1)
    assert len(step.explain().launches) < 16
    for _ in CALLS:
        step()
        twin.step()
    for x, y in zip(ours, theirs, strict=True):
        assert_close(x, y, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
@pytest.mark.parametrize(
    ("weight", "options"),
    [
        ((16, 3, 7, 7), "stride=2, padding=3"),
        ((32, 16, 1, 1), ""),
        ((32, 16, 1, 1), "stride=2"),
        ((16, 16, 3, 3), "stride=2, padding=1"),
        ((16, 8, 3, 3), "padding=2, dilation=2, groups=2"),
    ],
)
def test_the_gradients_of_a_convolution(weight, options, dtype):
    channels = weight[1] * (2 if "groups" in options else 1)
    row = Row(f"conv2d(a, b, None, {options})", real(4, channels, 12, 12), real(*weight, scale=0.1))
    row.check_gradients("compiled", dtype)


@pytest.mark.parametrize("options", [(3, 2, 1), (2, 2, 0), (3, 1, 1), (2, 3, 0)])
def test_the_first_of_equal_maxima_gets_the_gradient(options):
    x = normal(3, 8, 13, 14).round()
    ours, theirs = plait.tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
    plait.sum(plait.exp(plait.max_pool2d(ours, *options))).backward()
    torch.nn.functional.max_pool2d(theirs, *options).exp().sum().backward()
    assert_close(ours.grad, theirs.grad, 1e-5)


def test_a_large_batch_norm_and_its_gradient():
    row = Row(
        "y = batch_norm(conv2d(a, b), None, None, c, d, training=True); tanh(y), sigmoid(y + 1)",
        *[real(16, 8, 48, 48), real(64, 8, 1, 1), real(64), real(64)],
    )
    row.check_values("compiled")
    row.check_gradients("compiled")


def test_an_upload_has_read_its_source_when_it_returns():
    busy = plait.ones((4096, 4096)).clone()
    source, copies = np.zeros(5_000_001, "float32"), []
    for i in range(12):
        busy = busy @ busy / 4096
        source[:] = i
        copies.append(plait.tensor(source))
    assert [(x.min().item(), x.max().item()) for x in copies] == [(i, i) for i in range(12)]


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
@pytest.mark.parametrize("biases", [("e", "f", "e"), ("None",) * 3])
def test_projections_of_one_input_are_one_product(biases, dtype):
    projections = [f"linear(a, {w}, {b})" for w, b in zip("bcd", biases, strict=True)]
    row = Row(
        ", ".join(f"tanh({y}.reshape(2, 5, -1, 8))" for y in projections),
        real(2, 5, 16),
        *[real(width, 16, scale=0.25) for width in (24, 8, 24)],
        real(24),
        real(8),
    )
    x, *weights = row.draw(dtype).for_plait()
    model = plait.trace(lambda x: row.function(plait)(x, *weights), [x])
    assert sum("matmul" in launch.name for launch in model.explain(x).launches) == 1
    row.check_values("model", dtype)


@pytest.mark.parametrize("draw_row", [matmul_row, convolution_row, pooling_row, attention_row])
def test_random_shapes_before_and_after_tuning(draw_row, seed):
    row = draw_row(random.Random(seed))
    for dtype in ["float32", *HALVES]:
        operands = row.draw(dtype)
        expected = row.function(torch_twin)(*operands.for_torch())
        x, *weights = operands.for_plait()
        model = plait.trace(lambda x, weights=weights: row.function(plait)(x, *weights), [x])
        for _ in CALLS:
            for ours, theirs in zip(as_list(model(x)), expected, strict=True):
                assert_close(ours, theirs, TOLERANCE[dtype], f"{row} in {dtype}")


@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize(
    "row",
    [
        # Rows and columns so long that several blocks share each.
        Row("sum(a * a), max(a), argmin(a)", real(1_000_003)),
        Row("softmax(a), layer_norm(a)", real(3, 400_000)),
        Row("mean(a * a, 0), softmax(a, 0)", real(100_000, 12)),
        Row("a / mean(a * a, (0, 2, 3), True)", real(16, 8, 70, 70)),
        # More than one axis of a launch grid can count.
        Row("a @ b", real(70_000, 3, 2), real(70_000, 2, 4)),
        Row("softmax(a), take(a, b, 0)", real(70_000, 8), index(70_000, 80_000)),
    ],
    ids=repr,
)
def test_large_extents(row, mode):
    for layout in ["dense", "channels_last"]:
        row.check_values(mode, layout=layout)


def test_tensors_beyond_32_bit_indices():
    if plait.Device("cuda").memory_bytes < 8 << 30:
        pytest.skip("needs 8 GiB on the GPU")
    row = plait.astype(plait.arange(1 << 16) % 100, "int8")
    large = row[:33_000, None] + plait.zeros_like(row)
    assert large.size > 2**31
    assert large[-1, -1].item() == plait.max(large).item() == 99
    assert plait.min(large[-1]).item() == 99


def test_kernels_are_cached_on_disk(tmp_path):
    def run(size):
        program = f"import plait; print(plait.sum(plait.ones({size}).clone() * {size}).item())"
        result = run_python(program, PLAIT_CACHE_DIR=tmp_path, PLAIT_DEVICE="cuda").stdout
        assert float(result) == size * size
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.kernel")}

    first = run(40)
    assert first
    assert run(56) == first


DECODE = """
import os, pathlib, sys
import plait, published

model = plait.load(sys.argv[1], device="cuda", dtype=sys.argv[2])

def run(inputs):
    outputs = list(model.run(inputs).values())
    print(len(list(pathlib.Path(os.environ["PLAIT_CACHE_DIR"]).glob("cuda/*.kernel"))))
    return outputs

with plait.no_grad():
    published.decode(run, list(range(int(sys.argv[3]))), 150)
"""


@pytest.mark.zoo
@pytest.mark.parametrize("prompt", [1, 7, 9, 400])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_decoding_compiles_no_kernel_after_its_first_tokens(dtype, prompt, tmp_path):
    path = published.distilgpt2(pretrained=False)
    settings = {"PLAIT_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    kernels = run_python(DECODE, path, dtype, str(prompt), **settings).stdout.split()
    assert int(kernels[3]) == int(kernels[-1]) > 0, kernels


@pytest.mark.zoo
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("resnet50_seeded", [(1, 224), (3, 224)]),
        ("mobilenet_v3_small", [(1, 224), (3, 224)]),
        ("bert_base", [(1, 128), (3, 45)]),
        ("minilm_seeded", [(1, 128), (3, 45), (8, 7)]),
    ],
)
def test_models_match_the_cpu(name, sizes):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch on the GPU sets the error allowed in half precision")
    entry = zoo.MODELS[name]
    cases = [entry.inputs(*size) for size in sizes]
    on_cpu = plait.load(entry.onnx(), device="cpu")
    answers = [on_cpu(**inputs).numpy() for inputs in cases]
    for dtype in ["float32", *HALVES]:
        model = plait.load(entry.onnx(), device="cuda", dtype=dtype)
        peer = entry.module().to("cuda", getattr(torch, dtype))
        for inputs, expected in zip(cases, answers, strict=True):
            tolerance = 1e-4 if dtype == "float32" else 2 * error_of(peer, inputs, expected)
            for _ in CALLS:
                assert_close(model(**inputs), expected, tolerance, f"{dtype}, {expected.shape}")


def error_of(module, inputs, expected):
    dtype = next(module.parameters()).dtype
    arguments = [torch.from_numpy(x).cuda() for x in inputs.values()]
    with torch.inference_mode():
        output = module(*[x.to(dtype) if x.is_floating_point() else x for x in arguments])
    return np.abs(output.float().cpu().numpy() - expected).max() / np.abs(expected).max()
