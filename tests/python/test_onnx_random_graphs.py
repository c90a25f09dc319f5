"""Random ONNX graphs with open sizes. The optimised Plan, the plain path and ONNX Runtime agree."""

import random

import numpy as np
from onnx import helper

import plait
from onnx_graphs import assert_close, f32, floats, i64, model, run, run_oracle

# Each graph is run at these sizes. Its channels stay, since its weights depend on them.
SIZES = [(2, 7, 6), (1, 4, 9)]
CHANNELS = 6


class Builder:
    """Grows a graph whose values are all [batch, CHANNELS, height, width]. Each step is a piece
    that some rewrite looks for. Any value may get a second user, which the rewrite must respect."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.stored, self.values = [], {}, ["x"]

    def store(self, value):
        self.stored[name := f"w{len(self.stored)}"] = value
        return name

    def weights(self, *shape):
        return self.store(floats(*shape, seed=len(self.stored)) / f32(np.prod(shape[1:])) ** 0.5)

    def add(self, op, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.store(x) for x in inputs]
        self.nodes.append(
            helper.make_node(op, names, [name := f"v{len(self.nodes)}"], **attributes)
        )
        return name

    def shared(self, name):
        self.values.append(name)
        return name

    def other(self):
        return self.random.choice(self.values)

    def convolution(self, x):
        size, groups = self.random.choice([1, 3]), self.random.choice([1, 2, CHANNELS])
        bias = [self.weights(CHANNELS)] * self.random.randrange(2)
        kernel = self.weights(CHANNELS, CHANNELS // groups, size, size)
        return self.add("Conv", x, kernel, *bias, group=groups, pads=[size // 2] * 4)

    def batch_norm(self, x):
        statistics = [self.weights(CHANNELS) for _ in range(3)]
        return self.add("BatchNormalization", x, *statistics, 1 + floats(CHANNELS) ** 2)

    def scale(self, x):
        shape = self.random.choice([(), (CHANNELS, 1, 1), (1, CHANNELS, 1, 1)])
        return self.add(
            self.random.choice(["Mul", "Add", "Sub"]), x, f32(floats(*shape, seed=len(self.nodes)))
        )

    def activation(self, x):
        return self.add(self.random.choice(["Relu", "Tanh", "Sigmoid", "HardSwish", "Elu"]), x)

    def gate(self, x):
        if self.random.random() < 0.5:
            return self.add("Mul", x, self.shared(self.add("Sigmoid", x)))
        bell = self.shared(self.add("Erf", self.add("Div", x, f32(2**0.5))))
        return self.add("Mul", self.add("Mul", x, f32(0.5)), self.add("Add", bell, f32(1)))

    def join(self, x):
        return self.add(self.random.choice(["Add", "Min", "Max"]), x, self.other())

    def pooling(self, x):
        return self.add(
            self.random.choice(["MaxPool", "AveragePool"]),
            x,
            kernel_shape=[3, 2],
            pads=[1, 0, 1, 1],
        )

    def layer_norm(self, x):
        axes = i64(self.random.choice([[1], [-1], [2, 3]]))
        centred = self.shared(self.add("Sub", x, self.add("ReduceMean", x, axes)))
        variance = self.add("ReduceMean", self.add("Pow", centred, f32(2)), axes)
        return self.add("Div", centred, self.add("Sqrt", self.add("Add", variance, f32(0.1))))

    def linear(self, x):
        y = self.add(
            "MatMul", self.add("Transpose", x, perm=[0, 2, 3, 1]), self.weights(CHANNELS, CHANNELS)
        )
        return self.add("Transpose", self.add("Add", y, self.weights(CHANNELS)), perm=[0, 3, 1, 2])

    def attention(self, x):
        scores = self.add("MatMul", x, self.add("Transpose", self.other(), perm=[0, 1, 3, 2]))
        chances = self.add("Softmax", self.add("Mul", scores, f32(0.1)))
        return self.add("MatMul", chances, self.other())

    def shuffle(self, x):
        shape = self.add("Shape", x)
        groups = self.add(
            "Concat", i64([0, 2, -1]), self.add("Slice", shape, i64([2]), i64([4])), axis=0
        )
        return self.add(
            "Reshape",
            self.add("Transpose", self.add("Reshape", x, groups), perm=[0, 2, 1, 3, 4]),
            shape,
        )

    def cut(self, x):
        both = self.add("Concat", x, self.other(), axis=1)
        start, step = self.random.choice([(3, 1), (1, 2), (-1, -2)])
        return self.add(
            "Slice", both, i64([start]), i64([9 if step == 1 else 99 * step]), i64([1]), i64([step])
        )

    def shift(self, x):
        return self.add("Pad", x, i64([0, 0, 1, -1, 0, 0, -1, 1]))

    def branch(self, x):
        def arm(op):
            name = f"{op}{len(self.nodes)}"
            result = helper.make_tensor_value_info(name, 1, None)
            return helper.make_graph([helper.make_node(op, [x], [name])], name, [], [result])

        condition = self.add(
            "Greater", self.add("ReduceMean", self.other(), keepdims=0), f32(0.123)
        )
        return self.add("If", condition, then_branch=arm("Neg"), else_branch=arm("Relu"))

    def build(self):
        steps = [self.convolution, self.batch_norm, self.scale, self.activation, self.join] * 2
        steps += [self.gate, self.pooling, self.layer_norm, self.linear, self.attention]
        steps += [self.shuffle, self.cut, self.shift, self.branch]
        for _ in range(self.random.randint(3, 14)):
            source = self.values[-1] if self.random.random() < 0.8 else self.other()
            self.shared(self.random.choice(steps)(source))
        outputs = sorted({self.values[-1], self.random.choice(self.values[1:])})
        example = {"x": floats(1, CHANNELS, 1, 1)}
        return model(
            self.nodes, example, self.stored, outputs=",".join(outputs), open_sizes=True, opset=18
        )


def test_the_plan_equals_the_plain_path(seed, device):
    proto = Builder(seed).build()
    loaded = plait.load(proto.SerializeToString())
    for batch, height, width in SIZES:
        inputs = {"x": floats(batch, CHANNELS, height, width, seed=seed)}
        assert loaded.check(**inputs, tolerance=2e-5).first_mismatch is None
        for pair in zip(run(loaded, inputs), run_oracle(proto, inputs), strict=True):
            assert_close(*pair, 2e-5)
