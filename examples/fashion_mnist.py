"""Trains a classifier on Fashion-MNIST, or on any folder of files in MNIST's format."""

import argparse
import sys

import plait
from plait import nn, optim


def mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))


def cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(conv, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def learn(net: nn.Module, folder: str, epochs: int, batch_size: int = 128) -> None:
    train, test = plait.mnist_dataset(folder), plait.mnist_dataset(folder, train=False)
    optimizer = optim.Adam(net.parameters(), lr=5e-3)
    steps = epochs * len(plait.DataLoader(train, batch_size))
    plait.fit(
        net,
        optimizer,
        train,
        epochs=epochs,
        batch_size=batch_size,
        schedule=optim.CosineAnnealingLR(optimizer, steps),
        schedule_each_step=True,
    )
    print(plait.format_confusion_matrix(plait.confusion_matrix(net, test)))
    print(f"test accuracy: {plait.evaluate(net, test)['accuracy']:.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["mlp", "cnn"])
    parser.add_argument("folder", nargs="?", default="/usr/share/datasets/fashion-mnist")
    arguments = parser.parse_args()
    try:
        net, epochs = (mlp(), 5) if arguments.kind == "mlp" else (cnn(), 3)
        learn(net, arguments.folder, epochs)
    except plait.Error as error:
        sys.exit(f"fashion_mnist: {error}")
