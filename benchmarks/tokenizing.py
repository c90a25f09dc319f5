"""Times loading a tokenizer and encoding on one thread, against the `tokenizers` package."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import rounds

REPOSITORIES = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "distilbert/distilgpt2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "t5": "google-t5/t5-small",
    "xlm-r": "FacebookAI/xlm-roberta-base",
}
# Python's help pages are prose with some code, and are on every machine.
TEXT = "\n".join(topics.values())[:200_000]

Encode = Callable[[str], list[int]]


def load_plait(path: Path) -> Encode:
    import plait

    return partial(plait.load_tokenizer(path).encode, max_length=0, pad_to=0)


def load_peer(path: Path) -> Encode:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # Its fastest way, which skips the offsets that plait does not compute either.
    return lambda text: tokenizer.encode_batch_fast([text])[0].ids


def setup(
    load: Callable[[Path], Encode], path: Path, task: str
) -> tuple[NDArray[Any], rounds.Measure]:
    encode = load(path)
    call = partial(load, path) if task == "load" else partial(encode, TEXT)
    return np.array(encode(TEXT)), rounds.repeating(call)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options = rounds.parse_options(parser, REPOSITORIES, REPOSITORIES, rounds.MIN_ROUNDS)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    print(f"The text has {len(TEXT.encode()):,} bytes. Speed is the package's time over plait's.\n")
    rounds.print_row("Model", "Task", "plait, ms", "tokenizers, ms", "Speed", "Spread")
    rounds.print_row("---", "---", *["---:"] * 4)
    for name in options.models:
        path = Path(hf_hub_download(REPOSITORIES[name], "tokenizer.json"))
        for task in ("load", "encode"):
            ours, theirs = (partial(setup, load, path, task) for load in (load_plait, load_peer))
            # The ids must be equal, so the column for their difference is left out.
            rounds.print_row(name, task, *rounds.compare(ours, theirs, options.rounds, 0)[:-1])


if __name__ == "__main__":
    main()
