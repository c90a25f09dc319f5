"""Inference on more and more threads, against ONNX Runtime. Prints a Markdown table.

python benchmarks/scaling.py [MODEL...] [--threads 16] [--turns 9]
"""

import argparse
from functools import partial

import cpu
import turns
import zoo


def briefly(setup: turns.Setup) -> cpu.Ready:
    """It runs in the runtime's own process. There are many rows, and their calls are short."""
    turns.WARM_SECONDS, turns.TIMED_SECONDS = 0.05, 0.15
    return setup()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options = turns.parse_options(parser, zoo.MODELS, ["resnet50_seeded", "bert_base"], turns=9)
    times_of = ["plait, ms", "ONNX Runtime, ms"]
    turns.print_row("Model", "Threads", *times_of, "Speed", "Spread", "Difference")
    turns.print_row("---", *["---:"] * 6)
    for entry, path in cpu.exported(options.models):
        for threads in (2**i for i in range(options.threads.bit_length())):
            ours, theirs = (
                partial(briefly, partial(each, path, entry.inputs(1), threads))
                for each in (cpu.with_plait, cpu.with_onnxruntime)
            )
            cells = turns.compare(ours, theirs, options.turns, cpu.TOLERANCE)
            turns.print_row(entry.title, str(threads), *cells)


if __name__ == "__main__":
    main()
