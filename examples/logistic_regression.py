"""Softmax regression on Fashion-MNIST. Given a folder, it writes TensorBoard logs there."""

import sys

import plait
from plait.nn import functional

FOLDER = "/usr/share/datasets/fashion-mnist"
EPOCHS = 3

images = plait.placeholder("float32", [None, 1, 28, 28], name="images")
labels = plait.placeholder("int64", [None], name="labels")
with plait.name_scope("model"):
    weights = plait.Variable(plait.zeros((784, 10)), name="weights")
    bias = plait.Variable(plait.zeros(10), name="bias")
    logits = images.flatten(1) @ weights + bias
scores = {"loss": functional.cross_entropy(logits, labels)}
scores["accuracy"] = plait.mean(logits.argmax(1) == labels)
steps = plait.get_or_create_global_step()
train = plait.optim.Adam(lr=0.003 / (1 + steps / 500)).minimize(scores["loss"], steps)

with plait.Session() as session:
    session.run(plait.global_variables_initializer())
    writer = plait.SummaryWriter(sys.argv[1], session.graph) if len(sys.argv) > 1 else None
    batches = plait.DataLoader(plait.mnist_dataset(FOLDER), batch_size=100, shuffle=True)
    for _ in range(EPOCHS):
        for x, y in batches:
            _, step, now = session.run([train, steps, scores], {images: x, labels: y})
            if writer:
                writer.add_scalars(now, step)
    x, y = plait.mnist_dataset(FOLDER, train=False).read(range(10_000))
    print(f"accuracy: {session.run(scores['accuracy'], {images: x, labels: y}):.2%}")
