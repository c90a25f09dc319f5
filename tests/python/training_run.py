"""A run that uses every kind of state, as a program that a test can kill.

    python training_run.py PICTURES OUTPUT [STEP]

It trains in the folder OUTPUT, and stops itself with SIGSTOP after STEP steps in all.
"""

import signal
import sys
from pathlib import Path

import plait
from plait import nn, optim


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.head = nn.Linear(4 * 6 * 6, 2)

    def forward(self, x):
        return self.head(plait.dropout(self.features(x).flatten(1), 0.3, self.training))


def train(pictures, output, pause=None):
    def on_step(now):
        if now.epoch * now.steps + now.step == pause:
            signal.raise_signal(signal.SIGSTOP)

    net = Net()
    optimizer = optim.AdamW(net.parameters(), lr=0.02)
    plait.fit(
        net,
        optimizer,
        plait.image_folder(pictures, 8, crop=0.5, flip=True, brightness=0.2),
        epochs=4,
        batch_size=4,
        validation_split=0.25,
        schedule=optim.CosineAnnealingLR(optimizer, 32),
        schedule_each_step=True,
        checkpoint=output / "run.safetensors",
        checkpoint_every=3,
        callbacks=[
            plait.Callback(on_step=on_step),
            plait.csv_logger(output / "history.csv"),
            plait.early_stopping(patience=4, restore_best_weights=True),
        ],
    )
    plait.save_safetensors(output / "weights.safetensors", net.state_dict())


if __name__ == "__main__":
    plait.set_device("cpu")
    train(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
