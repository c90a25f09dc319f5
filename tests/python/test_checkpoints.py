"""Checkpoints: runs that are killed, runs that diverge, and the file itself."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import plait
from plait import nn, optim

HERE = Path(__file__).parent

X = np.sin(np.arange(40, dtype=np.float32) ** 2).reshape(20, 2)
Y = (X[:, 0] > X[:, 1]).astype(np.int64)


def parts(seed=0, width=3):
    plait.seed(seed)
    net = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 2))
    optimizer = optim.Adam(net.parameters(), lr=0.1)
    return net, optimizer, optim.ExponentialLR(optimizer, 0.5)


def fit(path, run=None, data=(X, Y), **options):
    net, optimizer, schedule = run or parts()
    options = {"epochs": 3, "batch_size": 4, "progress": False} | options
    return plait.fit(net, optimizer, data, schedule=schedule, checkpoint=path, **options)


def stop_at(epoch, step):
    def on_step(now):
        now.stop = (now.epoch, now.step) == (epoch, step)

    return plait.Callback(on_step=on_step)


def values(*owners):
    return [{name: x.tolist() for name, x in owner.state_dict().items()} for owner in owners]


def test_a_killed_run_ends_with_the_same_bits_as_an_unbroken_one(tmp_path):
    generator = np.random.default_rng(0)
    for index in range(40):
        folder = tmp_path / "pictures" / "ab"[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(0, 200 + 56 * (index % 2), (8 + index, 20, 3), np.uint8)
        plait.save_image(folder / f"{index}.png", pixels)

    def command(name, *pause):
        (tmp_path / name).mkdir(exist_ok=True)
        program = HERE / "training_run.py"
        return [sys.executable, program, tmp_path / "pictures", tmp_path / name, *map(str, pause)]

    subprocess.check_call(command("unbroken"))
    # An epoch has 8 steps. These are: before any checkpoint, one step after one, the last of an
    # epoch, the first of the next, and one that is due to be saved.
    for step, saved in [(2, None), (4, (0, 3)), (16, (1, 6)), (17, (2, 0)), (30, (3, 3))]:
        with subprocess.Popen(command("broken", step)) as process:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            process.kill()
        assert process.returncode == -signal.SIGKILL
        if saved:
            state = safetensors.numpy.load_file(tmp_path / "broken" / "run.safetensors")
            assert (state["extra.epoch"], state["extra.step"]) == saved
    last = subprocess.run(command("broken"), check=True, capture_output=True, text=True)
    assert "after 3 epochs and 3 steps" in last.stderr
    for name in ("weights.safetensors", "run.safetensors", "history.csv"):
        ours, theirs = ((tmp_path / run / name).read_bytes() for run in ("broken", "unbroken"))
        assert ours == theirs, name


@pytest.mark.emulated
@pytest.mark.parametrize("first", [device.name for device in plait.devices()])
def test_a_run_goes_on_from_any_device(first, device, tmp_path):
    with plait.device_scope(first):
        fit(tmp_path / "run", callbacks=[stop_at(1, 2)])
    resumed = fit(tmp_path / "run", parts(seed=1))
    for name, column in fit(None).items():
        np.testing.assert_allclose(resumed[name], column, 1e-4, err_msg=name)


def test_a_finished_run_can_be_extended_or_replaced(tmp_path):
    path = tmp_path / "run"
    fit(path, epochs=2)
    longer = fit(path, epochs=3)
    assert longer == fit(None) == fit(path, parts(seed=1))
    assert fit(path, parts(seed=1), resume=False) == fit(None, parts(seed=1)) != longer
    assert os.listdir(tmp_path) == ["run"]


def test_a_run_that_stopped_early_stays_so(tmp_path):
    options = {"epochs": 9, "callbacks": [plait.early_stopping("lr", patience=2, maximize=True)]}
    assert [len(fit(tmp_path / "run", **options)["loss"]) for _ in range(2)] == [3, 3]


@pytest.mark.parametrize(
    ("step", "term", "message"),
    [
        (3, lambda _, x: 0 * plait.log(x), "the loss is NaN at step 4 of epoch 2"),
        (2, lambda _, x: 1 / x, "the loss is infinite at step 3 of epoch 2"),
        # The loss stays finite, and its gradient does not.
        (3, lambda y, x: plait.sqrt(0 * y.sum() + x), '"0.bias" is not finite at step 4'),
    ],
)
def test_divergence_keeps_the_last_good_checkpoint(step, term, message, device, tmp_path):
    path, health = tmp_path / "run", plait.variable(1.0)

    def loss(outputs, targets):
        return plait.cross_entropy(outputs, targets) + term(outputs, health)

    poison = plait.Callback(on_step=lambda now: health.assign((now.epoch, now.step) != (1, step)))
    with pytest.raises(plait.Error, match=f"{message}.*last good checkpoint is {path}"):
        fit(path, loss=loss, checkpoint_every=2, callbacks=[poison])
    state = safetensors.numpy.load_file(path)
    assert (state["extra.epoch"], state["extra.step"]) == (1, 2)
    assert all(np.isfinite(x).all() for x in state.values())


def test_a_validation_loss_that_is_not_finite_ends_the_run(tmp_path):
    path, data = tmp_path / "run", (X, X)
    with pytest.raises(plait.Error, match="the validation loss is NaN at step 5 of epoch 1"):
        fit(path, data=data, validation=(X, X * np.nan), loss=plait.mse_loss)
    assert not path.exists()


def test_a_loop_of_your_own(device, tmp_path):
    saved, loaded = parts(), parts(seed=1)
    fit(None, saved)
    plait.save_checkpoint(tmp_path / "run", *saved, extra={"seen": 60})
    draw = plait.rand(3).tolist()
    assert plait.load_checkpoint(tmp_path / "run", *loaded)["seen"].item() == 60
    assert (values(*loaded), plait.rand(3).tolist()) == (values(*saved), draw)

    net, *_ = parts(seed=2)
    state = plait.get_rng_state()
    plait.load_checkpoint(tmp_path / "run", net)
    assert (values(net), plait.get_rng_state()) == (values(saved[0]), state)


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    path = tmp_path / "run"
    fit(path, callbacks=[stop_at(0, 2)])
    net, _, _ = parts(seed=1)
    before = values(net)
    with pytest.raises(plait.Error, match=f'{path}: .*no "0.exp_avg"'):
        plait.load_checkpoint(path, net, optim.SGD(net.parameters()))
    assert values(net) == before
    with pytest.raises(plait.Error, match=r'"0.weight" is \[4, 2\] in the module, but \[3, 2\]'):
        fit(path, parts(width=4))
    with pytest.raises(
        plait.Error, match=r"in 5 batches of 4, and this run has .* 2 batches of 10"
    ):
        fit(path, batch_size=10)
    with pytest.raises(plait.Error, match="would lack the optimiser's parameter 0"):
        fit(path, (net, *parts()[1:]))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: plait.save_safetensors(path, parts()[0].state_dict()), "not a checkpoint"),
        (lambda path: plait.save_checkpoint(path, parts()[0]), "saved with no schedule"),
        (lambda path: plait.save_checkpoint(path, *parts()), "not written by fit"),
        (lambda path: plait.save_safetensors(path, {}, metadata={"plait_checkpoint": "2"}), "t 2"),
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:-4]), "truncated"),
    ],
)
def test_a_file_that_cannot_be_resumed_is_left_alone(write, message, tmp_path):
    write(tmp_path / "run")
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(plait.Error, match=message):
        fit(tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == before


# Written at stop_at(1, 2). Never write it again: every later release must open it.
VERSION_1 = HERE / "checkpoint_v1.safetensors"
# Those of the same run, unbroken.
LOSSES = [0.674563, 0.466683, 0.384555]


def test_a_checkpoint_of_version_1_resumes(device, tmp_path):
    run = parts(seed=1)
    plait.load_checkpoint(VERSION_1, *run)
    stored = safetensors.numpy.load_file(VERSION_1)
    for section, state in zip(("model", "optimizer", "schedule"), values(*run), strict=True):
        names = [name for name in stored if name.startswith(section)]
        assert state == {name.removeprefix(f"{section}."): stored[name].tolist() for name in names}

    history = fit(shutil.copy(VERSION_1, tmp_path), parts(seed=1))
    np.testing.assert_allclose(history["loss"], LOSSES, 1e-4)
