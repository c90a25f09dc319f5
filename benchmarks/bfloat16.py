"""dtype="bfloat16" beside plait's own float32 on the CPU. Prints two Markdown tables.

python benchmarks/bfloat16.py [MODEL...] [--threads 2] [--rounds 15]
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cpu
import rounds
import zoo

DTYPES = ["bfloat16", "float32"]
TOLERANCE = 0.05
SENTENCES = [
    "The train to the coast leaves at a quarter past nine.",
    "Bake the bread until its crust is dark.",
    "Nobody had expected the river to rise so fast in March.",
    "She proved the theorem twice.",
]


def photos() -> zoo.Inputs:
    """The cat of the examples, in each of its four flips."""
    import plait

    cat = plait.load_image(Path(__file__).parents[1] / "examples/cat.png")
    x = plait.preprocess(cat, 224).numpy()
    flips: list[tuple[int, ...]] = [(), (2,), (3,), (2, 3)]
    return {"input": np.concatenate([np.flip(x, axes) for axes in flips])}


def sentences() -> zoo.Inputs:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    batch = tokenizer(SENTENCES, padding=True, return_tensors="np")
    return {name: batch[name] for name in zoo.tokens()}


def answers(name: str, inputs: zoo.Inputs) -> list[NDArray[Any]]:
    return [cpu.with_plait(zoo.MODELS[name].onnx(), inputs, 2, dtype)[0] for dtype in DTYPES]


def print_errors() -> None:
    print("\nPretrained models on real inputs. A row is a photo's scores, or a token's vector.\n")
    rounds.print_row("Model", "Difference", "Lowest cosine of a row", "Rows with the same largest")
    rounds.print_row("---", *["---:"] * 3)
    for name, inputs in [("resnet50", photos), ("bert_pretrained", sentences)]:
        ours, exact = (y.reshape(-1, y.shape[-1]) for y in answers(name, inputs()))
        cosines = (ours * exact).sum(1) / np.sqrt((ours**2).sum(1) * (exact**2).sum(1))
        rounds.print_row(
            zoo.MODELS[name].title,
            f"{rounds.difference(ours, exact):.1e}",
            f"{cosines.min():.5f}",
            f"{(ours.argmax(1) == exact.argmax(1)).sum()} of {len(ours)}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options = rounds.parse_options(parser, zoo.MODELS, ["resnet50", "bert_base"])
    rounds.print_row("Model", *(f"{x}, ms" for x in DTYPES), "Speed", "Spread", "Difference")
    rounds.print_row("---", *["---:"] * 5)
    for entry, path in cpu.exported(options.models):
        setups = [
            partial(cpu.with_plait, path, entry.inputs(1), options.threads, x) for x in DTYPES
        ]
        rounds.print_row(
            entry.title, *rounds.cells_of(*rounds.time_rounds(setups, options.rounds, TOLERANCE))
        )
    print_errors()


if __name__ == "__main__":
    main()
