"""Small graphs from Python, against TensorFlow's session. Prints a Markdown table.

python benchmarks/sessions.py [GRAPH...] [--threads 2] [--rounds 15]
"""

import argparse
import importlib
import os
import sys
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rounds

# TensorFlow has an environment of its own, which `make bench` installs.
TENSORFLOW = [str(path) for path in Path(sys.prefix).glob("tensorflow/lib/*/site-packages")]
TOLERANCE = 1e-4

# A cost, a learning rate, and the feeds of each run in an epoch.
Problem = tuple[Any, float, list[dict[Any, Any]]]


def linear(library: Any, total: Any) -> Problem:
    """The graph of examples/linear_regression.py."""
    xs = np.linspace(2, 10, 17, dtype="float32")
    ys = 0.25 * xs + 0.8 + 0.3 * np.sin(7 * xs)
    x, y = library.placeholder("float32"), library.placeholder("float32")
    slope, offset = library.Variable(0.0), library.Variable(0.0)
    cost = total((slope * x + offset - y) ** 2) / (2 * len(xs))
    return cost, 0.01, [{x: a, y: b} for a, b in zip(xs, ys, strict=True)]


def perceptron(library: Any, total: Any) -> Problem:
    rng = np.random.default_rng(0)

    def draw(*shape: int) -> NDArray[Any]:
        return rng.standard_normal(shape, "float32")

    x = library.placeholder("float32", [None, 784])
    y = library.placeholder("float32", [None, 10])
    hidden = library.tanh(x @ library.Variable(draw(784, 128) / 28))
    cost = total((hidden @ library.Variable(draw(128, 10) / 11) - y) ** 2) / 320
    return cost, 0.01, [{x: draw(32, 784), y: draw(32, 10)} for _ in range(17)]


GRAPHS = {
    "linear": ("Linear regression", "1 point", linear),
    "perceptron": ("Perceptron, 784-128-10", "32x784", perceptron),
}


def epochs(
    session: Any, step: Any, cost: Any, feeds: list[dict[Any, Any]]
) -> tuple[NDArray[Any], rounds.Measure]:
    def epoch() -> None:
        for feed in feeds:
            session.run(step, feed)

    for _ in range(20):
        epoch()
    return np.array([session.run(cost, feed) for feed in feeds]), rounds.repeating(epoch)


def with_plait(name: str, threads: int) -> tuple[NDArray[Any], rounds.Measure]:
    import plait

    plait.set_num_threads(threads)
    cost, rate, feeds = GRAPHS[name][2](plait, plait.sum)
    step = plait.optim.SGD(lr=rate).minimize(cost)
    session = plait.Session(device="cpu")
    session.run(plait.global_variables_initializer())
    return epochs(session, step, cost, feeds)


def with_tensorflow(name: str, threads: int) -> tuple[NDArray[Any], rounds.Measure]:
    sys.path[:0] = TENSORFLOW
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    tf = importlib.import_module("tensorflow").compat.v1
    tf.disable_eager_execution()
    cost, rate, feeds = GRAPHS[name][2](tf, tf.reduce_sum)
    step = tf.train.GradientDescentOptimizer(rate).minimize(cost)
    # TensorFlow's fastest setting for these graphs: the calling thread runs them, not a pool.
    config = tf.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=-1)
    session = tf.Session(config=config)
    session.run(tf.global_variables_initializer())
    return epochs(session, step, cost, feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options = rounds.parse_options(parser, GRAPHS, GRAPHS)
    found = next(iter(distributions(name="tensorflow", path=TENSORFLOW)), None)
    if found is None:
        sys.exit("TensorFlow is not installed; `make bench` does that")
    rounds.print_header("An epoch of 17 training runs", "TensorFlow", found.version, options)
    for name in options.models:
        job = (name, options.threads)
        cells = rounds.compare(
            partial(with_plait, *job), partial(with_tensorflow, *job), options.rounds, TOLERANCE
        )
        rounds.print_row(*GRAPHS[name][:2], *cells)


if __name__ == "__main__":
    main()
