"""What the ranks of test_distributed.py run. With no launcher, each is its own reference.

    python rank_programs.py FOLDER PROGRAM...

What a program returns goes to FOLDER/PROGRAM-RANK.npz.
"""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np

import plait
from plait import distributed, nn, optim

DTYPES = "float32 float64 float16 int64 int32 uint32 int16 uint8 bool".split()
REDUCTIONS = "sum mean max min prod".split()
# In batches of 11, the last has a single example, which leaves a rank or two with none.
EXAMPLES, BATCH = 45, 11


def own_array(rank, dtype, shape=(2, 3)):
    return np.random.default_rng(rank).integers(0, 2 if dtype == "bool" else 6, shape).astype(dtype)


def examples(count=EXAMPLES):
    rng = np.random.default_rng(count)
    return rng.standard_normal((count, 2, 6, 6), np.float32), rng.integers(0, 3, count)


def network(seed=None):
    """It differs from rank to rank, until the optimiser has seen it."""
    plait.seed(distributed.rank() if seed is None else seed)
    layers = nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 8), nn.Tanh()
    return nn.Sequential(*layers, nn.Linear(8, 3))


def weights_of(net):
    return {name: x.numpy() for name, x in net.state_dict().items()}


def shared_sgd(net, **options):
    sgd = optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    return distributed.DistributedOptimizer(sgd, **options)


def collectives(wrap):
    def exchanges(x):
        reduced = [distributed.all_reduce(x, op) for op in REDUCTIONS]
        last = distributed.world_size() - 1
        return *reduced, distributed.broadcast(x.T, last), distributed.all_gather(x)

    rank = distributed.rank()
    results = {}
    for dtype in DTYPES:
        if dtype != "float64" or "float64" in plait.get_device().features:
            answers = wrap(exchanges)(plait.tensor(own_array(rank, dtype)))
            names = *REDUCTIONS, "broadcast", "gather"
            results |= {f"{dtype} {name}": x for name, x in zip(names, answers, strict=True)}
    results["scalars"] = wrap(distributed.all_gather)(plait.tensor(float(rank)))
    results["empty"] = wrap(distributed.all_gather)(plait.zeros((2, 0)))
    return {name: x.numpy() for name, x in results.items()}


def gradients():
    x = plait.tensor([1.0, 2.0], requires_grad=True)
    factor = distributed.rank() + 1
    ramp = plait.arange(2.0 * distributed.world_size())
    losses = {
        "reduce": distributed.all_reduce(x),
        "broadcast": distributed.broadcast(x),
        "gather": distributed.all_gather(x) * ramp,
    }
    return {name: plait.grad(y.sum() * factor, [x])[0].numpy() for name, y in losses.items()}


def loop(wrap, *, clips=False, scales=False, counts=False):
    net = network()
    # Small buckets, so that several travel at once.
    optimizer = shared_sgd(net, bucket_bytes=256)
    scaler = optim.GradScaler(init_scale=16)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        if counts:
            optimizer.set_examples(len(x))
        loss = plait.cross_entropy(net(x), y)
        (scaler.scale(loss) if scales else loss).backward()
        if scales:
            scaler.unscale(optimizer)
        if clips:
            optim.clip_grad_norm(net.parameters(), 0.3)
        if scales:
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()

    loader = plait.DataLoader(plait.Dataset(*examples()), BATCH, shuffle=clips)
    own = slice(distributed.rank(), None, distributed.world_size())
    for _ in range(3):
        for batch in loader if counts else optimizer.shard(loader):
            step(*((x[own] if counts else x).to(plait.get_device()) for x in batch))
    return weights_of(net)


def cross_entropy(library, logits, y, weight=None, **options):
    weight = weight and library.tensor(weight)
    return library.nn.functional.cross_entropy(logits, y, weight=weight, **options)


def squares(library, x, **options):
    return library.nn.functional.mse_loss(x, library.zeros_like(x), **options)


def nll_loss(library, logits, y):
    return library.nn.functional.nll_loss(library.log_softmax(logits, 1), y, ignore_index=0)


def with_penalties(library, logits, y, weight):
    penalty = (weight**2).sum() + squares(library, weight, reduction="sum")
    return (cross_entropy(library, logits, y) + squares(library, logits) + penalty / 10) / 2


def per_label(library, logits, y, _):
    return cross_entropy(library, logits, y, reduction="sum") / (y >= 0).sum()


# Of plait or PyTorch, logits, labels and a weight.
LOSSES = {
    "mean": lambda library, logits, *_: (logits**2).mean(),
    "ignoring": lambda *given: cross_entropy(*given[:3], label_smoothing=0.1),
    "nll": lambda library, logits, y, _: nll_loss(library, logits, abs(y) % 100),
    "class_weights": lambda *given: cross_entropy(*given[:3], [0.0, 1, 4]),
    "sum": lambda *given: cross_entropy(*given[:3], reduction="sum"),
    "sum_of_squares": lambda *given: 0.5 * squares(*given[:2], reduction="sum"),
    "per_label": per_label,
    "with_penalties": with_penalties,
}
# In batches of 4, 4, 4 and 1, of which a step takes two. Some ranks get no label that counts.
UNEVEN = (
    np.sin(np.arange(26, dtype=np.float32) ** 2).reshape(13, 2),
    np.array([0, 0, 1, -100, 2, 1, -100, -100, 0, 2, 2, 1, 1]),
)


def line():
    plait.seed(0)
    return nn.Linear(2, 3)


def accumulating(loss, wrap, *, counts=False):
    net = line()
    # As for parameter groups.
    optimizers = [
        distributed.DistributedOptimizer(optim.SGD([x], lr=0.5)) for x in net.parameters()
    ]
    compute = wrap(lambda x, y: LOSSES[loss](plait, net(x), y, net.weight))
    whole_pass = wrap(lambda x, y: compute(x, y).backward())
    loader = plait.DataLoader(plait.Dataset(*UNEVEN), 4, shuffle=False)
    own = slice(distributed.rank(), None, distributed.world_size())
    for i, batch in enumerate(loader if counts else optimizers[0].shard(loader)):
        x, y = (each[own] if counts else each for each in batch)
        if not counts:
            whole_pass(x, y)
        else:
            optimizers[0].set_examples(len(x))
            if len(x) > 0:
                compute(x, y).backward()
        for optimizer in optimizers if i % 2 == 1 else []:
            optimizer.step()
            optimizer.zero_grad()
    return weights_of(net)


def counting_late():
    net = line()
    optimizer = distributed.DistributedOptimizer(optim.SGD(net.parameters(), lr=0.5))
    own = slice(distributed.rank(), None, distributed.world_size())
    for x in np.split(UNEVEN[0], [1, 5]):
        optimizer.zero_grad()
        cross_entropy(plait, net(x[own]), plait.zeros(len(x[own]), dtype="int64")).backward()
        optimizer.set_examples(len(x[own]))
        optimizer.step()
    return weights_of(net)


def looking_ahead():
    net = line()
    optimizer = shared_sgd(net)
    step = plait.compile(lambda x: net(x).mean().backward())
    loader = optimizer.shard(plait.DataLoader(plait.Dataset(UNEVEN[0]), 4))
    step(*next(iter(loader)))
    parts = list(loader)
    step(*parts[0])


def fitted_unevenly(loss):
    net = line()
    history = plait.fit(
        net,
        shared_sgd(net),
        UNEVEN,
        loss=lambda logits, y: LOSSES[loss](plait, logits, y, net.weight),
        metrics=[plait.accuracy],
        batch_size=4,
        shuffle=False,
        validation=UNEVEN,
        progress=False,
    )
    return weights_of(net) | history


def equal_shares():
    """Gradients that are set by hand, and that only some ranks have."""
    rank = distributed.rank()
    everywhere, somewhere, nowhere = (plait.parameter(plait.ones(2) + rank) for _ in range(3))
    sgd = optim.SGD([everywhere, somewhere, nowhere], lr=1 + rank, weight_decay=0.5)
    optimizer = distributed.DistributedOptimizer(sgd)
    everywhere.grad = plait.full(2, float(rank))
    if rank == 1:
        somewhere.grad = plait.full(2, 6.0)
    optimizer.step()
    return {"values": plait.stack(optimizer.parameters()).numpy()}


def launches():
    net = network()
    optimizer = shared_sgd(net, bucket_bytes=256)

    @plait.compile
    def step(x, y):
        optimizer.zero_grad()
        plait.cross_entropy(net(x), y).backward()
        optim.clip_grad_norm(net.parameters(), 1.0)
        optimizer.step()

    batch = [plait.tensor(x) for x in examples()]
    return {"names": [each.name for each in step.explain(*batch).launches]}


def in_half_precision():
    """257 is no bfloat16."""
    weight = plait.parameter(plait.zeros((2, 2)))
    optimizer = distributed.DistributedOptimizer(optim.SGD([weight], lr=1))

    @partial(plait.compile, dtype="bfloat16")
    def step(x):
        optimizer.zero_grad()
        (x @ weight).sum().backward()
        optimizer.step()

    step(plait.full((1, 2), 256.0 if distributed.rank() == 0 else 1.0))
    return {"weight": weight.numpy()}


def masks():
    plait.seed(0)
    return {"noise": plait.rand(64).numpy(), "mask": plait.dropout(plait.ones(64)).numpy()}


def fitted(*callbacks, net=None):
    net = net or network()
    optimizer = shared_sgd(net)
    history = plait.fit(
        net,
        optimizer,
        examples(),
        epochs=4,
        batch_size=BATCH,
        validation=examples(2),
        schedule=optim.ExponentialLR(optimizer, 0.8),
        max_grad_norm=1.0,
        checkpoint="run.safetensors",
        checkpoint_every=2,
        callbacks=[plait.csv_logger("log.csv"), plait.tensorboard_logger("board"), *callbacks],
    )
    return weights_of(net) | history


def at_step_8_of_rank_1(act):
    def on_step(now):
        if now.rank == 1 and now.epoch * now.steps + now.step == 8:
            act(now)

    return fitted(plait.Callback(on_step=on_step))


def with_batch_norm():
    plait.seed(distributed.rank())
    net = nn.Sequential(nn.LazyConv2d(4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.LazyLinear(3))
    plait.fit(net, shared_sgd(net), examples(), batch_size=BATCH, progress=False)
    return weights_of(net)


def unless_rank_1(act, exchange=distributed.barrier):
    return act() if distributed.rank() == 1 else exchange()


def eagerly(function):
    return function


LOOPS = {
    "plain": {},
    "clipped": {"clips": True},
    "scaled": {"clips": True, "scales": True},
    "counted": {"counts": True},
}
MODES = {"eager": eagerly, "compiled": plait.compile}
PROGRAMS = {
    **{f"collectives_{mode}": partial(collectives, wrap) for mode, wrap in MODES.items()},
    **{
        f"{name}_{mode}": partial(loop, wrap, **options)
        for name, options in LOOPS.items()
        for mode, wrap in MODES.items()
    },
    **{
        each.__name__: each
        for each in (gradients, equal_shares, launches, in_half_precision, masks, with_batch_norm)
    },
    "fitted": fitted,
}
FITTED_LOSSES = "ignoring", "class_weights", "sum", "per_label"
WEIGHTINGS = {
    **{
        f"{loss}_{mode}_{counts}": partial(accumulating, loss, wrap, counts=counts)
        for loss in LOSSES
        for mode, wrap in MODES.items()
        for counts in (False, True)
    },
    **{f"fitted_{loss}": partial(fitted_unevenly, loss) for loss in FITTED_LOSSES},
    "counting_late": counting_late,
}
MISHAPS = {
    "stopped": partial(at_step_8_of_rank_1, lambda now: setattr(now, "stop", True)),
    "killed": partial(at_step_8_of_rank_1, lambda _: os.kill(os.getpid(), signal.SIGKILL)),
    "raises": partial(unless_rank_1, lambda: 1 / 0),
    "leaves": partial(unless_rank_1, sys.exit),
    "other_size": lambda: distributed.all_reduce(plait.ones(5 + distributed.rank())),
    "other_call": partial(unless_rank_1, lambda: distributed.all_gather(plait.ones(1))),
    "looks_ahead": looking_ahead,
    "other_model": lambda: shared_sgd(nn.Linear(2, 3 + distributed.rank())),
}

if __name__ == "__main__":
    distributed.init()
    folder = Path(sys.argv[1]).resolve()
    # As on machines that share no files.
    (home := folder / f"home-{distributed.rank()}").mkdir(exist_ok=True)
    os.chdir(home)
    for program in sys.argv[2:]:
        results = (PROGRAMS | WEIGHTINGS | MISHAPS)[program]()
        np.savez(folder / f"{program}-{distributed.rank()}", **results)
