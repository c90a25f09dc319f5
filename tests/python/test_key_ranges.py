"""Attention that skips hidden keys: by lengths, offsets and windows, or by written-out masks."""

import random

import numpy as np
import pytest

import plait
from onnx_graphs import assert_close, floats, i64, load, model, node


def attend(q, k, v, shifts):
    """In float64. A query that sees no key gives zeros."""
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1).astype(np.float64) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + shifts
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(3, keepdims=True))
        weights = np.where((scores == -np.inf).all(3, keepdims=True), 0, weights)
        return (weights / np.maximum(weights.sum(3, keepdims=True), 1) @ v).astype(np.float32)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 3e-2)])
def test_lengths_offsets_and_windows(dtype, tolerance, seed, device, tmp_path):
    rng = random.Random(seed)
    batch, shared, group = rng.choice([1, 3, 40]), rng.choice([1, 2]), rng.choice([1, 3, 4])
    queries = rng.choice([1, 1, 2, 4, 7, 70, 200] if batch < 40 else [1, 2])
    keys, size = rng.choice([5, 33, 100, 300, 1500]), rng.choice([8, 24, 64, 128])
    causal, window = rng.random() < 0.7, rng.choice([-1, -1, 0, 20, 90])
    lengths = i64([rng.choice([0, 1, keys, rng.randint(0, keys)]) for _ in range(batch)])
    q = floats(batch, shared * group, queries, size)
    k, v = (floats(batch, shared, keys, size, seed=i) for i in (1, 2))

    ahead = np.arange(keys) - (np.arange(queries)[:, None] + lengths[:, None, None, None] - queries)
    live = np.arange(keys) < lengths[:, None, None, None]
    visible = live & ~(causal & (ahead > 0)) & ~((window >= 0) & (ahead < -window))
    shifts = floats(queries, keys) * (is_masked := rng.random() < 0.4)
    expected = attend(q, k, v, np.where(visible, shifts, -np.inf))

    # What lies beyond the lengths is never read.
    k, v = (np.where(live.swapaxes(2, 3), x, np.float32("nan")) for x in (k, v))
    inputs = {"q": q, "k": k, "v": v, "lengths": lengths} | ({"mask": shifts} if is_masked else {})
    names = f"q,k,v,{'mask' if is_masked else ''},,,lengths"
    layer = node("Attention", names, is_causal=int(causal), left_window_size=window)
    loaded = load(model([layer], inputs, opset=25), tmp_path, dtype=dtype)
    assert_close(loaded(**inputs).numpy(), expected, tolerance)
    assert_close(loaded.reference(**inputs).numpy(), expected, 2e-5)


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize("kind", ["causal", "band", "padding", "some rows", "huge", "nan"])
def test_written_out_masks_keep_their_answers(fill, kind):
    q, k, v = (floats(2, 2, 230, 16, seed=i) for i in range(3))
    ahead = np.arange(230) - np.arange(230)[:, None]
    hidden = {
        "band": np.abs(ahead) > 20,
        "padding": np.broadcast_to((np.arange(230) < 9) | (np.arange(230) > 100), ahead.shape),
        "some rows": ahead > -60,
    }.get(kind, ahead > 0)
    if kind == "huge":
        k[:, :, 200] *= 1e5
    if kind == "nan":
        k[0, 0, 200, 0] = v[1, 1, 200, 0] = np.nan
    shifts = np.where(hidden, np.float32(fill), np.float32(0))

    def written_out(q, k, v, shifts):
        return plait.softmax(q @ k.mT / 4 + shifts, -1) @ v

    with plait.device_scope("cpu"):
        inputs = [plait.tensor(x) for x in (q, k, v, shifts)]
        compiled = plait.compile(written_out)
        assert compiled.explain(*inputs).launches[0].name == "attention"
        assert_close(compiled(*inputs).numpy(), written_out(*inputs).numpy(), 2e-3)
