"""What each ONNX op means: against answers from the specification, and against ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import plait
from onnx_graphs import assert_close, f32, floats, i64, load, model, node, run, run_oracle

INT64 = np.iinfo(np.int64)


@dataclass
class Call:
    """One node. Its first operand is the model's input, and the others are stored or None."""

    op: str
    operands: tuple
    opset: int
    outputs: int
    attributes: dict

    def __str__(self):
        return f"{self.op}-{self.opset}"

    @property
    def inputs(self):
        return {"x0": self.operands[0]}

    def model(self, open_sizes=False):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.operands)]
        stored = {name: x for name, x in zip(names[1:], self.operands[1:], strict=True) if name}
        outputs = ",".join(f"y{i}" for i in range(self.outputs))
        nodes = [node(self.op, ",".join(names), outputs, **self.attributes)]
        return model(
            nodes, self.inputs, stored, outputs=outputs, opset=self.opset, open_sizes=open_sizes
        )

    def check(self, folder, expected=None):
        """With known sizes a rule runs at import, and with open ones it may run at the call."""
        expected = expected or run_oracle(self.model(), self.inputs)
        for open_sizes in (False, True):
            actual = run(load(self.model(open_sizes), folder), self.inputs)
            for pair in zip(actual, expected, strict=True):
                assert_close(*pair)


def call(op, *operands, opset=21, outputs=1, **attributes):
    return Call(op, operands, opset, outputs, attributes)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ops")


def line(*values):
    return f32([[values]])


def sliced(x, start, stop, step):
    return call("Slice", x, i64([start]), i64([stop]), i64([0]), i64([step]))


def spread(**attributes):
    return call("ConvTranspose", line(1, 2), line(1, 10, 100), strides=[2], **attributes)


def recurrent(op, gates, *more, **attributes):
    weights = floats(2, gates * 2, 5), floats(2, gates * 2, 2), floats(2, gates * 4)
    return call(
        *(op, floats(4, 3, 5), *weights, np.int32([4, 1, 3]), floats(2, 3, 2), *more),
        outputs=3 if op == "LSTM" else 2,
        hidden_size=2,
        direction="bidirectional",
        **attributes,
    )


def averaged(**attributes):
    return call("AveragePool", line(1, 2, 3, 4, 5), strides=[2], ceil_mode=1, **attributes)


def scattered(x, indices, updates, reduction):
    return call("ScatterElements", x, i64(indices), updates, reduction=reduction, opset=29)


def stretched(x, size, **attributes):
    return call("Resize", x, None, None, i64([size]), **attributes)


DIGITS = np.arange(10)
EMPTY = np.zeros((2, 0), np.float32)
ZEROS = np.zeros((1, 2, 2), np.float32)
SIGNED = i64([8, -8, 7, -7]), i64([-3, 3, -2, 2])

BY_SPECIFICATION = [
    # The overhang of ceil_mode is no padding, and no window starts in the padding at the end.
    (averaged(kernel_shape=[2], count_include_pad=1), line(1.5, 3.5, 5)),
    (averaged(kernel_shape=[2], pads=[1, 1], count_include_pad=1), line(0.5, 2.5, 4.5)),
    (averaged(kernel_shape=[3], pads=[1, 0]), line(1.5, 3, 4.5)),
    (spread(auto_pad="SAME_UPPER"), line(1, 10, 102, 20)),
    (spread(auto_pad="SAME_LOWER"), line(10, 102, 20, 200)),
    (spread(auto_pad="VALID"), line(1, 10, 102, 20, 200)),
    (spread(output_shape=[4]), line(10, 102, 20, 200)),
    (spread(output_padding=[1]), line(1, 10, 102, 20, 200, 0)),
    (
        call("Conv", line(1, 2, 3), line(1, 10), dilations=[3], auto_pad="SAME_UPPER"),
        line(30, 1, 2),
    ),
    (call("Div", *SIGNED), i64([-2, -2, -3, -3])),
    (call("Mod", *SIGNED), i64([-1, 1, -1, 1])),
    (call("Mod", *SIGNED, fmod=1), i64([2, -2, 1, -1])),
    (call("Div", i64([2**53 + 1]), i64([1])), i64([2**53 + 1])),
    (call("Pow", i64([3]), i64([39])), i64([3**39])),
    (call("Softmax", ZEROS, axis=1, opset=11), ZEROS + 0.25),
    (call("Softmax", ZEROS, axis=1, opset=13), ZEROS + 0.5),
    (call("Softmax", ZEROS, opset=1), ZEROS + 0.25),
    (sliced(DIGITS, 9, 0, -3), i64([9, 6, 3])),
    (sliced(DIGITS, 0, 5, -1), i64([])),
    (sliced(DIGITS, -1, INT64.min, -4), i64([9, 5, 1])),
    (sliced(DIGITS, INT64.max, INT64.min, INT64.min), i64([9])),
    (sliced(DIGITS, -20, INT64.min, -1), i64([0])),
    (call("ReduceSum", EMPTY, i64([1]), keepdims=0), f32([0, 0])),
    (call("ReduceProd", EMPTY, i64([1]), keepdims=0), f32([1, 1])),
    (call("ReduceMax", EMPTY, i64([1]), keepdims=0), f32([-np.inf, -np.inf])),
    (call("ReduceMin", EMPTY, i64([1]), keepdims=0), f32([np.inf, np.inf])),
    (call("MatMul", EMPTY, EMPTY.T), np.zeros((2, 2), np.float32)),
    (call("ReduceL1", f32([-1, 2]), noop_with_empty_axes=1), f32([1, 2])),
    (call("ReduceLogSumExp", f32([1000, -np.inf]), keepdims=0), f32(1000)),
    (call("Gemm", f32([[2]]), f32([[3]]), f32([np.nan]), beta=0.0), f32([[6]])),
    (call("ScatterND", f32([1, 2, 3]), i64([[0], [2], [-3]]), f32([4, 5, 6])), f32([6, 2, 5])),
    (call("ScatterND", f32([np.nan, 2]), i64([[0]]), f32([-np.inf])), f32([-np.inf, 2])),
    (
        call("ScatterND", f32([1, 2]), i64([[], []]), f32([[3, 4], [5, 6]]), reduction="mul"),
        f32([15, 48]),
    ),
    (scattered(f32([1, 2]), [0, -2], f32([2, 6]), "mean"), f32([3, 2])),
    (scattered(i64([-1, INT64.max]), [0, 1], i64([-2, INT64.max]), "mean"), i64([-2, INT64.max])),
    (scattered(f32([1, 2]), [0, 0, 1], f32([np.nan, 3, 1]), "max"), f32([np.nan, 2])),
    (call("CumProd", f32([2, 0, 3]), i64(0), exclusive=1, reverse=1, opset=26), f32([0, 3, 1])),
    (
        call("LogCumSumExp", f32([-np.inf, -np.inf, -900, 900]), opset=29),
        f32([-np.inf, -np.inf, -900, 900]),
    ),
    (call("Det", f32([[[0, 2], [3, 0]], [[0, 1], [0, 2]]])), f32([-6, 0])),
    (call("Det", np.zeros((2, 0, 0), np.float32)), f32([1, 1])),
    (call("MeanVarianceNormalization", f32([[[[1e4, 1e4 + 2]]]]), opset=9), f32([[[[-1, 1]]]])),
    (call("ReduceLogSumExp", np.uint32([0, 100]), keepdims=0), np.array(100, np.uint32)),
    (call("ReduceL2", np.int32([60000, 80000]), keepdims=0), np.array(100000, np.int32)),
    (call("Hardmax", EMPTY), EMPTY),
    (call("LRN", EMPTY, size=3), EMPTY),
    (call("NonZero", f32(3)), np.zeros((0, 1), np.int64)),
    # Interpolated integers are rounded, and saturate.
    (stretched(np.uint8([0, 255]), 4, mode="linear"), np.uint8([0, 64, 191, 255])),
    (stretched(np.int8([-128, 127]), 4, mode="cubic"), np.int8([-128, -70, 69, 127])),
    (stretched(f32([1, 2]), 0), f32([])),
    (call("DeformConv", line(1, 2, 4), line(1, 10), f32([[[0.5, -9], [0, 0.5]]])), line(21.5, 20)),
    # An op keeps its meaning in an opset that is newer than plait.
    (call("Relu", f32([-1, 2]), opset=999), f32([0, 2])),
]


@pytest.mark.parametrize(("case", "expected"), BY_SPECIFICATION, ids=lambda x: str(x)[:16])
def test_the_specification_decides(case, expected, folder, device):
    case.check(folder, [expected])


X = floats(2, 4, 6, 5)
CHANNELS = [floats(4, seed=seed) for seed in range(3)]
PICKS = i64([[2, -1], [0, 1]])
VOLUME = floats(2, 2, 3, 4, 5)
ELEMENTWISE = [floats(4, 6, 5, seed=seed) for seed in range(3)]
# Within the image, across its edge, outside, without area, and far larger than the others.
BOXES = f32([[0.5, 1, 3, 4.2], [-2, 3, 2.6, 8], [9, 9, 12, 11], [2, 2, 2, 2], [-9, -20, 30, 14]])
IMAGES = i64([1, 0, 0, 1, 1])

# The onnx package's own cases use each op's newest form, so these lean to the older ones.
BY_RUNTIME = [
    call("AffineGrid", floats(2, 3, 4), i64([2, 1, 2, 3, 4]), align_corners=1, opset=20),
    call("ArgMax", np.round(X), axis=-2, keepdims=0, select_last_index=1, opset=12),
    call("BatchNormalization", X, *CHANNELS, CHANNELS[0] ** 2, epsilon=0.01, opset=7),
    call("BatchNormalization", floats(3, 4), *CHANNELS, CHANNELS[0] ** 2, opset=15),
    call("BatchNormalization", X, *ELEMENTWISE, ELEMENTWISE[0] ** 2, spatial=0, opset=7),
    call("Cast", X * 3, to=TensorProto.INT32, opset=9),
    call("Cast", np.round(X), to=TensorProto.BOOL),
    call("CenterCropPad", X, i64([8, 3, 1]), axes=[-1, 2, 1], opset=18),
    call("Clip", X, min=-0.5, max=0.25, opset=7),
    call("Clip", X, None, f32(0.25), opset=11),
    call(
        "Col2Im",
        floats(2, 12, 12),
        i64([5, 6]),
        i64([2, 3]),
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 0, 2],
        opset=18,
    ),
    call("Compress", X, np.array([True, False, True]), axis=-1, opset=11),
    call("Concat", X, floats(2, 4, 0, 5), X, axis=-2),
    call("ConstantOfShape", i64([2, 3]), value=numpy_helper.from_array(i64([7])), opset=9),
    call("ConvTranspose", X, floats(4, 4, 3, 3), floats(4), strides=[2, 2], output_shape=[12, 12]),
    call("CumSum", X, i64(-2), exclusive=1, reverse=1, opset=11),
    call("DFT", floats(2, 6, 3, 2), i64(8), inverse=1, opset=17),
    call("DFT", floats(2, 3, 7, 1), onesided=1, opset=20),
    call(
        "DeformConv",
        X,
        floats(6, 2, 2, 3),
        floats(2, 24, 3, 5),
        floats(6),
        floats(2, 12, 3, 5),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[0, 1, 1, 1],
        opset=19,
    ),
    call("DepthToSpace", X, blocksize=2, opset=7),
    call("Det", floats(2, 3, 6, 6), opset=11),
    call("Dropout", X, ratio=0.3, opset=7),
    call("Dropout", X, f32(0.3), np.array(False), opset=12),
    call("Einsum", X, floats(2, 4, 3, 5), equation="bhid,bhjd->bhij"),
    call("Einsum", X, floats(5, 3), floats(3), equation="...d,de,e"),
    call("Einsum", X, floats(6, 7, 5), equation="bhlr, lkr -> bkhl"),
    call("Expand", floats(3, 1), i64([2, 1, 4]), opset=8),
    call("EyeLike", floats(3, 4), k=1, dtype=TensorProto.UINT64, opset=9),
    *(call("Flatten", X, axis=axis) for axis in (0, 1, 4, -1)),
    call("Flatten", f32(3), axis=0),
    call("Gather", X, PICKS, axis=-2),
    call("Gather", X, np.array(-1, np.int32), axis=1, opset=11),
    call("GatherElements", floats(3, 4), PICKS, axis=1),
    call("GatherND", X, PICKS[:, None], batch_dims=1),
    call("Gemm", floats(4, 3), floats(5, 4), floats(5), transA=1, transB=1, alpha=0.5, opset=7),
    call("GlobalLpPool", X, p=3, opset=7),
    call("GlobalMaxPool", floats(2, 3, 7)),
    *(
        call("GridSample", X, floats(2, 3, 7, 2), mode=mode, padding_mode=padding, opset=16)
        for mode in ("bilinear", "nearest", "bicubic")
        for padding in ("zeros", "border", "reflection")
    ),
    call("GridSample", VOLUME, floats(2, 3, 2, 4, 3), mode="linear", align_corners=1, opset=20),
    call("GroupNormalization", X, f32([2, 3]), f32([-1, 1]), num_groups=2, opset=18),
    call("GroupNormalization", X, *CHANNELS[:2], num_groups=2),
    *(
        call(f"{name}Window", i64(9), periodic=0, opset=17)
        for name in ("Hann", "Hamming", "Blackman")
    ),
    call("HardSigmoid", X * 4, alpha=1 / 6, opset=7),
    call("Hardmax", X, axis=2, opset=11),
    call("InstanceNormalization", floats(2, 4, 9), *CHANNELS[:2], opset=7),
    call("LRN", X * 9, size=3, alpha=0.01, opset=7),
    call("LayerNormalization", X, floats(6, 5), floats(6, 5, seed=1), axis=2, outputs=3),
    call("LogSoftmax", X, opset=7),
    call("LpNormalization", X, axis=1, p=1),
    call("LpPool", X, kernel_shape=[2, 3], p=1, pads=[1, 0, 0, 2], opset=7),
    call("LpPool", X, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, opset=18),
    call("MatMul", X, floats(5)),
    call("MatMul", floats(6), X),
    call("MatMul", PICKS, PICKS),
    call("MaxPool", np.round(X), kernel_shape=[2, 3], pads=[1, 0, 0, 1], outputs=2, opset=8),
    call("MaxPool", np.int8(X * 30), kernel_shape=[3, 3], pads=[1, 1, 1, 1], opset=12),
    call("MaxPool", VOLUME, kernel_shape=[2, 2, 3], storage_order=1, outputs=2, opset=12),
    call(
        "MaxRoiPool", X, np.c_[f32(IMAGES), BOXES], pooled_shape=[2, 3], spatial_scale=0.8, opset=7
    ),
    call(
        "MaxUnpool",
        line(1, 2, 3),
        i64([[[1, 4, 4]]]),
        kernel_shape=[3],
        strides=[2],
        pads=[1, 0],
        opset=9,
    ),
    call(
        "MaxUnpool",
        line(1, 2),
        i64([[[0, 4]]]),
        i64([1, 1, 5]),
        kernel_shape=[2],
        strides=[2],
        opset=11,
    ),
    call("Mean", X, floats(5), floats(6, 1), opset=8),
    call("MeanVarianceNormalization", X, opset=9),
    call("MeanVarianceNormalization", X, axes=[1, -1], opset=13),
    call("MelWeightMatrix", i64(80), i64(400), i64(16000), f32(20), f32(8000), opset=17),
    call("NonZero", np.round(X), opset=9),
    call("OneHot", PICKS, f32(4), f32([-1, 3]), opset=11),
    call("OneHot", PICKS, i64(4), f32([-1, 3]), axis=1, opset=11),
    call("PRelu", X, floats(4, 1, 1), opset=7),
    call("Pad", X, pads=[0, 0, 1, 2, 0, 1, 0, 3], value=1.5, opset=7),
    call("Pad", X, i64([1, -2, 0, 3]), f32(2), i64([-1, 2])),
    call("Pow", X, i64(3)),
    call("Range", f32(1), f32(-2), f32(-0.7)),
    *(
        call(f"Reduce{kind}", np.abs(X), axes=[-1, 1], keepdims=0, opset=11)
        for kind in ("Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "LogSum", "SumSquare")
    ),
    call("ReduceMean", np.array([[1, 2], [-3, -4]], np.int32), i64([1])),
    recurrent(
        "RNN",
        1,
        activations=["LeakyRelu", "Affine"],
        activation_alpha=[0.25, 0.5],
        activation_beta=[1.0],
    ),
    recurrent("GRU", 3, clip=0.5),
    recurrent("GRU", 3, linear_before_reset=1),
    recurrent("LSTM", 4, floats(2, 3, 2, seed=1), floats(2, 6)),
    recurrent("LSTM", 4, input_forget=1),
    call("Reshape", X, i64([0, -1, 0]), opset=7),
    call("Reshape", EMPTY, i64([0, 5]), allowzero=1),
    call("Resize", X, f32([1, 1, 2, 1.5]), mode="linear", opset=10),
    call("Resize", X, f32([1, 1, 0.6, 1.5]), opset=10),
    call("Resize", X, f32([]), f32([]), i64([2, 4, 9, 3]), mode="linear", opset=11),
    call(
        "Resize",
        X,
        None,
        None,
        i64([2, 2]),
        axes=[3, 2],
        mode="cubic",
        antialias=1,
        exclude_outside=1,
    ),
    call(
        "Resize",
        X,
        None,
        None,
        i64([4, 9]),
        axes=[2, 3],
        mode="linear",
        keep_aspect_ratio_policy="not_smaller",
    ),
    call(
        "Resize",
        X,
        f32([0, 0, 0.2, -0.3, 1, 1, 1, 0.9]),
        f32([1, 1, 1.5, 2]),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=7.0,
        opset=11,
    ),
    call("ReverseSequence", X, i64([2, 0, 1, 2]), opset=10),
    call("ReverseSequence", X, i64([3, 4]), batch_axis=0, time_axis=1, opset=10),
    *(
        call(
            "RoiAlign",
            X,
            BOXES,
            IMAGES,
            output_height=2,
            output_width=3,
            mode=mode,
            sampling_ratio=ratio,
            spatial_scale=0.9,
            opset=opset,
        )
        for mode, ratio in [("avg", 0), ("avg", 2), ("max", 0), ("max", 3)]
        for opset in (10, 16)
    ),
    call("STFT", floats(2, 40, 1), i64(5), floats(12), opset=17),
    call("STFT", floats(2, 40, 2), i64(7), None, i64(9), onesided=0, opset=17),
    call("Scatter", floats(2, 4), PICKS, floats(2, 2), axis=1, opset=9),
    call("ScatterElements", X, PICKS[None, None], floats(1, 1, 2, 2), axis=-1),
    call("ScatterElements", floats(4, 3), PICKS * 0, floats(2, 2), reduction="add"),
    call("ScatterND", X > 0, i64([[1, -1], [0, 2]]), floats(2, 6, 5) > 0),
    *(
        case
        for how in ("add", "mul", "max", "min")
        for case in [
            call(
                "ScatterElements",
                floats(3, 4),
                DIGITS.reshape(2, 5) % 4 - 2,
                floats(2, 5),
                axis=1,
                reduction=how,
            ),
            call("ScatterND", X, i64([[1, -1], [0, 2], [-1, 3]]), floats(3, 6, 5), reduction=how),
        ]
    ),
    call("Selu", X, opset=7),
    call("Shape", X, start=-3, end=9),
    call("Shrink", X, lambd=0.7, bias=0.2, opset=9),
    call("Shrink", np.int32([-3, 0, 1, 3]), bias=1.5, opset=9),
    call("Slice", X, starts=[1, -4], ends=[99, -1], axes=[1, 3], opset=9),
    call("Slice", X, i64([1, 3]), i64([0, 0]), None, i64([-1, -2]), opset=10),
    call("Split", X, split=[1, 5], axis=2, outputs=2, opset=11),
    call("Split", X, axis=2, outputs=3, opset=13),
    call("Split", X, axis=-1, num_outputs=3, outputs=3),
    call("Squeeze", floats(1, 3, 1), opset=7),
    call("Squeeze", floats(1, 3, 1), axes=[-1], opset=11),
    call("TensorScatter", X, floats(2, 4, 2, 5), i64([4, 1]), opset=24),
    call("TensorScatter", X, floats(2, 3, 6, 5), i64([7, 2]), axis=1, mode="circular", opset=24),
    call("Tile", floats(2, 3), i64([2, 3]), opset=7),
    call("TopK", X, k=2, axis=2, outputs=2, opset=9),
    call("TopK", np.round(X), i64([3]), largest=0, outputs=2, opset=11),
    call("Transpose", X, opset=7),
    call("Trilu", X, i64(-1), upper=0),
    call("Unique", np.round(X), sorted=0, outputs=4, opset=11),
    call("Unsqueeze", X, axes=[-1, 0], opset=11),
    call("Upsample", X, scales=[1.0, 1.0, 2.0, 3.0], opset=7),
    call("Upsample", X, f32([1, 1, 2, 2]), mode="linear", opset=9),
]


@pytest.mark.parametrize("case", BY_RUNTIME, ids=str)
def test_ops_match_onnx_runtime(case, folder, device):
    case.check(folder)


REFUSED = [
    (call("CenterCropPad", X, i64([2, 2])), r"4 axes cannot take the sizes \[2, 2\]"),
    (
        call("Col2Im", floats(1, 4, 5), i64([3, 3]), i64([2, 2])),
        r"must be \[batch, channels · 4, 4\]",
    ),
    (call("DFT", X), "must end in an axis of 1"),
    (call("DFT", floats(4, 2), None, i64(-1)), "holds no signal"),
    (call("DFT", floats(4, 2), i64(0)), "cannot have 0 points"),
    (call("Det", X), "not square"),
    (call("LRN", X, size=INT64.min), "size must be from 0"),
    (call("LRN", X, size=2**40), "size must be from 0"),
    (call("LpPool", X, kernel_shape=[2, 2], p=0), "p must be positive"),
    (call("MaxUnpool", line(1), i64([[[2]]]), kernel_shape=[2]), "index 2 is out of range"),
    (call("MelWeightMatrix", i64(4), i64(8), i64(0), f32(0), f32(9)), "sample rate of 0"),
    (call("MelWeightMatrix", i64(2**28), i64(8), i64(9), f32(0), f32(4)), "num_mel_bins must be"),
    (call("NonMaxSuppression", BOXES[None], floats(1, 2, 4)), r"\[batch, classes, boxes\]"),
    (
        call(
            "Resize",
            X,
            f32([0, 1]),
            f32([1, 1, 2, 2]),
            coordinate_transformation_mode="tf_crop_and_resize",
        ),
        "a roi of 8 numbers",
    ),
    (call("ReverseSequence", X, i64([1, 1, 3, 1])), "index 3 is out of range"),
    (call("RoiAlign", X, BOXES, IMAGES + 1), "no image 2"),
    (call("RoiAlign", X, BOXES * 1e9, IMAGES), "too many"),
    (call("RoiAlign", X, BOXES, IMAGES, mode="max", sampling_ratio=2**14), "too many"),
    (call("RoiAlign", X, BOXES, IMAGES, output_height=2**14, output_width=2**14), "number of bins"),
    (call("RoiAlign", X, BOXES * np.nan, IMAGES), "must be finite"),
    (call("STFT", floats(1, 9, 1), i64(2), floats(4), i64(5)), "does not fit frames of 5"),
    (call("SplitToSequence", np.empty((2**40, 0), np.float32)), "number of pieces"),
    (scattered(f32([1, 2]), [0, 1], f32([1]), "max"), r"updates must be \[2\]"),
    (
        call("TensorScatter", X, floats(2, 4, 2, 5), i64([5, 1]), opset=24),
        "index 5 is out of range",
    ),
]


@pytest.mark.parametrize(("case", "cause"), REFUSED, ids=lambda x: str(x)[:16])
def test_bad_operands_are_named(case, cause, folder):
    with pytest.raises(plait.Error, match=cause):
        run(load(case.model(), folder), case.inputs)


DIFFERENTIABLE = [
    call("DFT", floats(1, 521, 2), inverse=1),
    call("Det", floats(2, 4, 4)),
    call("LogCumSumExp", floats(2, 5), axis=1, opset=29),
    call("LpPool", X, kernel_shape=[2, 2], p=3),
    call("RoiAlign", X, BOXES, IMAGES, output_height=2),
    call("Unique", floats(7)),
    scattered(floats(3), [0, 2, 0], f32([2, -1, 3]), "mul"),
]


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=str)
def test_gradients_match_differences(case, folder, device):
    loaded = load(case.model(open_sizes=True), folder)
    x = plait.tensor(case.operands[0], requires_grad=True)
    weights = floats(*loaded(x).shape, seed=1)
    (loaded(x) * plait.tensor(weights)).sum().backward()
    step = 1e-3 * floats(*x.shape, seed=2)
    ahead, behind = (loaded(plait.tensor(x.numpy() + move)).numpy() for move in (step, -step))
    expected = np.vdot(ahead - behind, weights) / 2
    assert np.vdot(x.grad.numpy(), step) == pytest.approx(expected, rel=5e-3)


def test_a_deformed_volume_without_offsets_is_convolved(folder, device):
    weight = floats(3, 2, 2, 2, 3)
    convolved = call("Conv", VOLUME, weight)
    offsets = np.zeros((2, 3 * 12, 2, 3, 3), np.float32)
    expected = run_oracle(convolved.model(), convolved.inputs)
    call("DeformConv", VOLUME, weight, offsets).check(folder, expected)


def test_folding_a_norm_leaves_the_convolution_to_its_other_user(folder, device):
    nodes = [
        node("Conv", "x,two,one", "c"),
        node("BatchNormalization", "c,three,zero,zero,one", "n", epsilon=0.0),
        node("Add", "n,c"),
    ]
    stored = {"zero": f32([0]), "one": f32([1]), "two": line(2), "three": f32([3])}
    inputs = {"x": line(1)}
    assert_close(*run(load(model(nodes, inputs, stored), folder), inputs), line(12))


@pytest.mark.parametrize(("opset", "outputs"), [(9, "y,a,b,c,d"), (15, "y,a,b")])
def test_a_batch_norm_without_stored_statistics_may_always_train(opset, outputs, folder, device):
    training = {"training_mode": 1} if opset > 13 else {}
    norm = node("BatchNormalization", "x,gain,shift,gain,gain", outputs, epsilon=0.0, **training)
    inputs = {"x": X, "gain": np.ones(4, np.float32), "shift": np.zeros(4, np.float32)}
    loaded = load(model([norm], inputs, opset=opset, open_sizes=True), folder)
    others = {"axis": (0, 2, 3), "keepdims": True}
    assert_close(*run(loaded, inputs), (X - X.mean(**others)) / X.std(**others))


def test_a_written_out_layer_norm_does_not_overflow_in_float16(folder, device):
    nodes = [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x,mean", "centred"),
        node("Pow", "centred,two", "squares"),
        node("ReduceMean", "squares", "variance", axes=[-1]),
        node("Add", "variance,epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "centred,deviation"),
    ]
    inputs = {"x": np.array([[-300, 300]], np.float16)}
    stored = {"two": np.array(2, np.float16), "epsilon": np.array(1e-5, np.float16)}
    loaded = load(model(nodes, inputs, stored, opset=13), folder)
    assert_close(*run(loaded, inputs), np.array([[-1, 1]], np.float16))


def test_a_fully_masked_query_attends_to_nothing(folder, device):
    ones = np.ones((1, 1, 2, 1), np.float32)
    mask = np.array([[True, True], [False, False]])
    case = call("Attention", ones, ones, ones, mask, opset=23)
    case.check(folder, [f32([[[[1], [0]]]])])
    query = plait.tensor(ones, requires_grad=True)
    load(case.model(), folder)(query).sum().backward()
    assert_close(query.grad.numpy(), 0 * ones)


def each(count, lowest, highest):
    return st.lists(st.integers(lowest, highest), min_size=count, max_size=count)


@st.composite
def windows(draw):
    """The spatial sizes of an input, and the attributes of a window that fits it."""
    count = draw(st.integers(1, 3))
    kernel = draw(each(count, 1, 3))
    window = {"kernel_shape": kernel, "strides": draw(each(count, 1, 3))}
    if draw(st.booleans()):
        window["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
        window["dilations"] = draw(each(count, 1, 2))
    else:
        window["auto_pad"] = draw(st.sampled_from(["VALID", "SAME_UPPER", "SAME_LOWER"]))
        # ONNX Runtime lets the padding go negative where a stride exceeds the kernel.
        window["strides"] = list(map(min, window["strides"], kernel))
    return draw(each(count, 5, 8)), window


@given(windows(), st.sampled_from(["Conv", "ConvTranspose"]), each(3, 1, 3))
def test_convolutions(folder, geometry, op, counts):
    sizes, window = geometry
    groups, inputs, outputs = counts
    channels = (groups * outputs, inputs) if op == "Conv" else (groups * inputs, outputs)
    weight = floats(*channels, *window["kernel_shape"])
    x = floats(2, groups * inputs, *sizes)
    call(op, x, weight, floats(groups * outputs), group=groups, **window).check(folder)


@given(
    windows(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), st.booleans(), st.booleans()
)
def test_pooling(folder, geometry, op, ceil_mode, variant):
    sizes, window = geometry
    if "pads" in window:
        window["ceil_mode"] = ceil_mode
    window |= {
        "MaxPool": {"storage_order": variant, "outputs": 2},
        "AveragePool": {"count_include_pad": variant},
        "LpPool": {"p": 2 + variant},
    }[op]
    call(op, np.round(2 * floats(2, 3, *sizes)), **window).check(folder)


@given(each(3, 1, 7))
def test_cropping_or_padding_about_the_centre(folder, sizes):
    call("CenterCropPad", floats(3, 4, 5), i64(sizes)).check(folder)


@given(each(2, -9, 9), each(2, -9, 9), each(2, -3, 3), st.permutations([0, -2, 2]))
def test_slices(folder, starts, ends, steps, axes):
    assume(all(steps))
    call("Slice", floats(4, 5, 6), *map(i64, (starts, ends, axes[:2], steps))).check(folder)


@given(each(4, 0, 7), st.sampled_from(["constant", "reflect", "edge", "wrap"]))
def test_padding(folder, pads, mode):
    x = floats(3, 4)
    expected = np.pad(x, np.reshape(pads, (2, 2)).T, mode)
    call("Pad", x, i64(pads), mode=mode).check(folder, [expected])


@given(
    each(2, 1, 16),
    st.booleans(),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
)
def test_resizing(folder, sizes, by_scale, mode, rounding, coordinates):
    x = floats(1, 2, 4, 8)
    sizes = i64([1, 2, *sizes])
    target = (f32(sizes / x.shape),) if by_scale else (None, sizes)
    modes = {"mode": mode, "nearest_mode": rounding, "coordinate_transformation_mode": coordinates}
    call("Resize", x, None, *target, **modes).check(folder)


@given(
    each(2, 1, 16),
    st.sampled_from(["linear", "cubic"]),
    st.sampled_from(["stretch", "not_larger", "not_smaller"]),
    st.sampled_from(["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"]),
    st.booleans(),
    st.booleans(),
)
def test_resizing_with_filters(folder, sizes, mode, policy, coordinates, antialias, inside_only):
    """The standard's own implementation is the oracle, since ONNX Runtime lacks some mixtures."""
    case = call(
        *("Resize", floats(4, 2, 8), None, None, i64(sizes)),
        axes=[2, 0],
        mode=mode,
        keep_aspect_ratio_policy=policy,
        coordinate_transformation_mode=coordinates,
        antialias=antialias,
        exclude_outside=inside_only,
    )
    case.check(folder, ReferenceEvaluator(case.model()).run(None, case.inputs))


@given(
    each(4, -3, 11),
    st.lists(st.sampled_from([1, 2, 3, 5, 9]), min_size=2, max_size=2),
    st.sampled_from(["nearest", "linear", "cubic"]),
)
def test_cropping_and_resizing(folder, eighths, sizes, mode):
    case = call(
        *("Resize", floats(2, 4, 7), f32(eighths) / 8, None, i64(sizes)),
        axes=[1, 2],
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=5.0,
    )
    case.check(folder, ReferenceEvaluator(case.model()).run(None, case.inputs))
