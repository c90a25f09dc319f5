"""run_kernel, in the language of each GPU."""

import numpy as np
import pytest

import plait

pytestmark = pytest.mark.emulated

SOURCES = {
    "cuda": """extern "C" __global__ void scaled(const float* x, const int* by, float* y) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        y[i] = x[i] * by[0];
    }""",
    "opencl": """kernel void scaled(global const float* x, global const int* by, global float* y) {
        y[get_global_id(0)] = x[get_global_id(0)] * by[0];
    }""",
    "webgpu": """@group(0) @binding(0) var<storage, read_write> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> by: array<i32>;
    @group(0) @binding(2) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(4) fn scaled(@builtin(global_invocation_id) i: vec3u) {
        y[i.x] = x[i.x] * f32(by[0]);
    }""",
}


@pytest.fixture
def source(device):
    if device == "cpu":
        pytest.skip("it needs a GPU")
    return SOURCES[device.split(":")[0]]


@pytest.mark.parametrize("compiles", [False, True])
def test_a_kernel_is_an_op(source, compiles):
    def function(x, by):
        first = plait.run_kernel(source, "scaled", [x.T + 1, by], blocks=3, threads=4)
        return plait.run_kernel(source, "scaled", [first, by], blocks=2, threads=4, shape=[8]) - 1

    values = np.arange(13, dtype="float32")
    x, by = plait.tensor(values)[1:].reshape(3, 4), plait.tensor([0, 3], "int32")[1:]
    found = (plait.compile(function) if compiles else function)(x, by)
    np.testing.assert_array_equal(found, (values[1:].reshape(3, 4).T + 1).ravel()[:8] * 9 - 1)


def test_mistakes_are_errors_that_pass(source):
    inputs = [plait.ones(4), plait.tensor([2], "int32")]
    with pytest.raises(plait.Error, match="nowhere"):
        plait.run_kernel(source.replace("] * ", "] * nowhere * "), "scaled", inputs, threads=4)
    with pytest.raises(plait.Error, match="elsewhere"):
        plait.run_kernel(source, "elsewhere", inputs, threads=4)
    with pytest.raises(plait.Error, match="blocks must be one to three positive numbers"):
        plait.run_kernel(source, "scaled", inputs, blocks=0)
    with pytest.raises(plait.Error, match="needs its inputs on a GPU"):
        plait.run_kernel(source, "scaled", [x.to("cpu") for x in inputs])
    assert plait.run_kernel(source, "scaled", inputs, threads=4).tolist() == [2] * 4
