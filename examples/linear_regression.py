"""Fits a line to 17 points, with one session run per point per epoch."""

import numpy as np

import plait

EPOCHS = 10_000

xs = np.linspace(2, 10, 17, dtype="float32")
ys = 0.25 * xs + 0.8 + 0.3 * np.sin(7 * xs)

# These have no shape, so they take one point for training and all points for the cost.
x = plait.placeholder("float32", name="x")
y = plait.placeholder("float32", name="y")
slope = plait.Variable(0.0, name="slope")
offset = plait.Variable(0.0, name="offset")
cost = plait.sum((slope * x + offset - y) ** 2) / (2 * len(xs))
step = plait.optim.SGD(lr=0.01).minimize(cost)
print("cost =", plait.to_math(cost))

with plait.Session() as session:
    session.run(plait.global_variables_initializer())
    for _ in range(EPOCHS):
        for point in zip(xs, ys, strict=True):
            session.run(step, {x: point[0], y: point[1]})
    for name, node in {"slope": slope, "offset": offset, "cost": cost}.items():
        print(f"{name}: {session.run(node, {x: xs, y: ys}):.5f}")
