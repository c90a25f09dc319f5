"""ONNX's Fourier transforms against NumPy's, at lengths that take each of their paths."""

import numpy as np
import pytest

from exports import check_saved
from onnx_graphs import f32, floats, i64, load, model, node, with_output_ranks
from test_onnx_ops import call

# One matrix, two factors, a prime, and a factor that is a long prime.
LENGTHS = [1, 2, 15, 400, 1024, 16384, 48000, 1009, 2 * 521]


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def as_parts(z):
    return f32(np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None])


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(
    ("oracle", "parts", "attributes"),
    [
        (np.fft.fft, 2, {}),
        (np.fft.ifft, 2, {"inverse": 1}),
        (lambda z, n: np.fft.rfft(z.real, n), 1, {"onesided": 1}),
        (np.fft.irfft, 2, {"inverse": 1, "onesided": 1}),
    ],
    ids=["fft", "ifft", "rfft", "irfft"],
)
def test_transforms(oracle, parts, attributes, length, tmp_path, device):
    x = floats(2, length, parts)
    expected = as_parts(oracle(as_complex(x), length))
    call("DFT", x, i64(length), **attributes).check(tmp_path, [expected])


@pytest.mark.parametrize("length", [5, 12, 600, 601])
def test_a_length_cuts_or_extends_any_axis(length, tmp_path, device):
    x = floats(9, 2, 3, 1)
    expected = as_parts(np.fft.fft(as_complex(x), length, axis=0))
    call("DFT", x, i64(length), i64(-4)).check(tmp_path, [expected])


def test_a_mel_spectrogram_of_any_length_is_saved(tmp_path):
    nodes = [
        node("HammingWindow", "size", "window"),
        node("STFT", "x,hop,window", "spectrum"),
        node("ReduceSumSquare", "spectrum", "power", axes=[-1], keepdims=0),
        node("MelWeightMatrix", "bands,size,rate,low,high", "filters"),
        node("MatMul", "power,filters"),
    ]
    stored = {"size": i64(1024), "hop": i64(256), "bands": i64(20), "rate": i64(22050)}
    stored |= {"low": f32(0), "high": f32(8000)}
    examples = [{"x": floats(2, 2000, 1)}, {"x": floats(1, 1024, 1)}]
    source = model(nodes, examples[0], stored, opset=17, open_sizes=True)
    loaded = load(with_output_ranks(source, examples[0]), tmp_path)
    check_saved(loaded, tmp_path, *examples)
