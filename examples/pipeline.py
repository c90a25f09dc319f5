"""Convolution, pooling and adaptive pooling turn each image of a batch into a vector."""

import plait
from plait import nn

pipeline = nn.Sequential(
    nn.Conv2d(3, 16, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(16, 32, 3, padding=1),
    nn.ReLU(),
    nn.AvgPool2d(2),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
)
x = plait.randn((2, 3, 32, 32))
print(list(x.shape))
for layer in pipeline:
    x = layer(x)
    print(list(x.shape))
