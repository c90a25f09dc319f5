"""Recurrent layers of random sizes, one launch on the CPU and CUDA, against ONNX Runtime."""

import random

import numpy as np
import pytest

import plait
from onnx_graphs import assert_close, floats, load, model, node, run, run_oracle

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Around the widths of vectors and panels. The largest ones divide each step among threads.
HIDDEN = [1, 3, 8, 15, 16, 17, 40, 64, 65, 130, 200]
# The largest ones give each thread its own sequences.
BATCH = [1, 1, 2, 5, 6, 7, 13, 25, 40]


def layer(op, steps, batch, hidden, rng, **options):
    ways = rng.choice([1, 2])
    rows = GATES[op] * hidden
    inputs = {"x": floats(steps, batch, 5)}
    weights = {"w": floats(ways, rows, 5), "r": floats(ways, rows, hidden) / hidden**0.5}
    optional = {
        "b": floats(ways, 2 * rows),
        "lengths": np.array([rng.randint(1, steps) for _ in range(batch)], np.int32),
        "h": floats(ways, batch, hidden, seed=1),
    }
    if op == "LSTM":
        optional["c"] = floats(ways, batch, hidden, seed=2)
    given = [name if rng.random() < 0.6 else "" for name in optional]
    inputs |= {name: optional[name] for name in given if name}
    attributes = {"direction": "bidirectional" if ways == 2 else rng.choice(["forward", "reverse"])}
    if op == "GRU":
        attributes["linear_before_reset"] = rng.randrange(2)
    if op == "RNN":
        attributes["activations"] = [rng.choice(["Tanh", "Relu"])] * ways
    names = ",".join(["x", "w", "r", *given])
    outputs = "y,last_h,last_c" if op == "LSTM" else "y,last_h"
    nodes = [node(op, names, outputs, hidden_size=hidden, **attributes | options)]
    return model(nodes, inputs, weights, outputs=outputs), inputs


@pytest.fixture
def threads(request):
    outer = plait.get_num_threads()
    plait.set_num_threads(request.param)
    yield
    plait.set_num_threads(outer)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("threads", [3], indirect=True)
def test_random_layers(op, threads, seed, tmp_path):
    rng = random.Random(f"{op} {seed}")
    proto, inputs = layer(op, rng.randint(1, 9), rng.choice(BATCH), rng.choice(HIDDEN), rng)
    loaded = load(proto, tmp_path, device="cpu")
    assert op.lower() in [launch.name for launch in loaded.explain(**inputs).launches]
    results = run(loaded, inputs)
    for actual, expected in zip(results, run_oracle(proto, inputs), strict=True):
        assert_close(actual, expected, 3e-5)
    plait.set_num_threads(1)
    for alone, shared in zip(run(loaded, inputs), results, strict=True):
        np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 5e-3)])
def test_random_layers_on_cuda(op, dtype, tolerance, seed, device, tmp_path):
    if not device.startswith("cuda"):
        pytest.skip("it is for CUDA's kernel")
    rng = random.Random(f"{op} {seed}")
    hidden, batch = rng.choice([*HIDDEN, 256, 300, 512, 520, 1024]), rng.choice(BATCH)
    options = {"linear_before_reset": 1} if op == "GRU" else {}
    proto, inputs = layer(
        op, rng.choice([1, 2, 9, 40]), batch if hidden < 500 else 7, hidden, rng, **options
    )
    loaded = load(proto, tmp_path, dtype=dtype)
    assert op.lower() in [launch.name for launch in loaded.explain(**inputs).launches]
    expected = run_oracle(proto, inputs)
    # The later calls replay a graph.
    for _ in range(3):
        for actual, wanted in zip(run(loaded, inputs), expected, strict=True):
            assert_close(actual, wanted, tolerance)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("variant", range(3))
def test_a_long_layer_without_a_kernel_runs_in_chunks(op, variant, device, tmp_path):
    options = {"input_forget": 1} if op == "LSTM" else {"clip": 0.8}
    proto, inputs = layer(op, 300, 3, 4, random.Random(variant), **options)
    loaded = load(proto, tmp_path)
    assert len(loaded.explain(**inputs).launches) < 20
    for actual, expected in zip(run(loaded, inputs), run_oracle(proto, inputs), strict=True):
        assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize("op", GATES)
def test_the_plan_does_not_grow_with_the_steps(op, tmp_path):
    def launches(steps):
        proto, inputs = layer(op, steps, 2, 8, random.Random(0))
        return len(load(proto, tmp_path, device="cpu").explain(**inputs).launches)

    assert launches(20_000) == launches(3)


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_beyond_the_sequence(length, tmp_path):
    inputs = {"x": floats(3, 2, 4), "lengths": np.array([3, length], np.int32)}
    nodes = [node("RNN", "x,w,r,,lengths", hidden_size=2)]
    loaded = load(model(nodes, inputs, {"w": floats(1, 2, 4), "r": floats(1, 2, 2)}), tmp_path)
    with pytest.raises(plait.Error, match=f"{length} is out of range"):
        run(loaded, inputs)
