"""Inference on more and more threads, against ONNX Runtime. Prints a Markdown table.

python benchmarks/scaling.py [MODEL...] [--threads 16] [--rounds 9]
"""

import argparse
from functools import partial

import cpu
import rounds
import zoo


def briefly(setup: rounds.Setup) -> cpu.Ready:
    """Shortens the measurements, in the runtime's process: there are many rows, of short calls."""
    rounds.WARM_SECONDS, rounds.TIMED_SECONDS = 0.05, 0.15
    return setup()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options = rounds.parse_options(parser, zoo.MODELS, ["resnet50_seeded", "bert_base"], rounds=9)
    times_of = ["plait, ms", "ONNX Runtime, ms"]
    rounds.print_row("Model", "Threads", *times_of, "Speed", "Spread", "Difference")
    rounds.print_row("---", *["---:"] * 6)
    for entry, path in cpu.exported(options.models):
        for threads in (2**i for i in range(options.threads.bit_length())):
            ours, theirs = (
                partial(briefly, partial(each, path, entry.inputs(1), threads))
                for each in (cpu.with_plait, cpu.with_onnxruntime)
            )
            cells = rounds.compare(ours, theirs, options.rounds, cpu.TOLERANCE)
            rounds.print_row(entry.title, str(threads), *cells)


if __name__ == "__main__":
    main()
