"""Language models on the CPU, against llama.cpp on the same GGUF files. Prints a Markdown table.

    python benchmarks/generation.py [MODEL...] [--threads 2] [--rounds 9]

llama-cpp-python must have been compiled on this machine, as pip does. It runs with and without
flash attention, and the faster counts. llama.cpp's own quantiser makes the files.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gguf_files
import rounds
import zoo

MODELS = [f"{size}-{kind}" for size in ("135M", "360M") for kind in ("Q4_0", "Q8_0")]
PROMPT, SHORT_PROMPT, DECODED = 512, 16, 128
# The perplexity is that of the second halves of this many prompts, as in llama.cpp's own tool.
SCORED_PROMPTS = 8
TOLERANCE = 0.01

Tokens = list[int]
# The seconds for the prompt, and for decoding.
Measure = Callable[[], tuple[float, float]]


def folder_of(size: str) -> Path:
    from huggingface_hub import snapshot_download

    name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


def write_float16(size: str, path: Path) -> None:
    import transformers
    from safetensors.torch import load_file

    folder = folder_of(size)
    weights = {k: v.float().numpy() for k, v in load_file(folder / "model.safetensors").items()}
    config = transformers.AutoConfig.from_pretrained(folder)
    vocabulary = partial(gguf_files.add_vocabulary, folder=folder)
    gguf_files.write(path, config, weights, gguf_files.stored_as("F16"), vocabulary)


def write_quantized(size: str, kind: str, path: Path) -> None:
    import llama_cpp

    source = zoo.cached(f"smollm2-{size}-F16.gguf", partial(write_float16, size))
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), settings):
        raise SystemExit(f"llama.cpp could not quantise {source}")


def perplexity(logits_of: Callable[[Tokens], NDArray[Any]], text: Tokens) -> NDArray[Any]:
    losses = []
    for tokens in np.reshape(text[: SCORED_PROMPTS * PROMPT], (-1, PROMPT)).tolist():
        logits = logits_of(tokens)[PROMPT // 2 : -1].astype(np.float64)
        chosen = logits[np.arange(len(logits)), tokens[PROMPT // 2 + 1 :]]
        losses.append(np.log(np.exp(logits).sum(1)) - chosen)
    return np.exp([np.mean(losses)])


def measuring(generate: Callable[[Tokens, int], float], text: Tokens) -> Measure:
    """`generate` takes a prompt and a count, and gives the seconds after the first token."""

    def measure() -> tuple[float, float]:
        generate(text[:SHORT_PROMPT], DECODED // 4)
        prompts = rounds.time_calls(lambda: generate(text[:PROMPT], 1), 0, 2)
        return min(prompts), generate(text[:SHORT_PROMPT], DECODED + 1)

    return measure


def with_plait(path: Path, text: Tokens, threads: int) -> tuple[NDArray[Any], Measure]:
    import plait

    plait.set_num_threads(threads)
    model = plait.load(path, device="cpu")

    def generate(prompt: Tokens, count: int) -> float:
        stream = plait.generate(model, prompt, count, stop_tokens=[], stream=True)
        next(stream)
        start = time.perf_counter()
        assert len(list(stream)) == count - 1
        return time.perf_counter() - start

    with plait.no_grad():
        score = perplexity(lambda tokens: model(np.array([tokens])).numpy()[0], text)
    return score, measuring(generate, text)


def with_llama_cpp(
    path: Path, text: Tokens, threads: int, flash: bool
) -> tuple[NDArray[Any], Measure]:
    import llama_cpp

    options: Any = {"n_ctx": PROMPT, "n_threads": threads, "n_threads_batch": threads}
    load: Any = partial(llama_cpp.Llama, str(path), flash_attn=flash, verbose=False, **options)
    scorer, model = load(logits_all=True), load()

    def logits_of(tokens: Tokens) -> NDArray[Any]:
        scorer.reset()
        scorer.eval(tokens)
        return np.asarray(scorer.scores[: len(tokens)])

    def next_token(tokens: Tokens) -> int:
        model.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return int(np.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax())

    def generate(prompt: Tokens, count: int) -> float:
        model.reset()
        token = next_token(prompt)
        start = time.perf_counter()
        for _ in range(count - 1):
            token = next_token([token])
        return time.perf_counter() - start

    return perplexity(logits_of, text), measuring(generate, text)


def cells_of(times: NDArray[Any], tokens: int) -> list[str]:
    rates = [tokens / np.median(times[i]) for i in (0, rounds.fastest_peer(times))]
    speeds = rounds.speed_over_fastest(times)
    return [*(f"{rate:.0f}" for rate in rates), "{} ({})".format(*rounds.speed_and_spread(speeds))]


def main() -> None:
    import tokenizers

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options = rounds.parse_options(parser, MODELS, MODELS, rounds=9)
    columns = ["plait", "llama.cpp", "Speed"]
    headings = [f"{part}: {each}" for part in ("Prompt", "Decoding") for each in columns]
    rounds.print_row("SmolLM2", *headings, "Perplexity's difference")
    rounds.print_row("---", *["---:"] * 7)
    for name in options.models:
        size, kind = name.split("-")
        path = zoo.cached(f"smollm2-{name}.gguf", partial(write_quantized, size, kind))
        tokenizer = tokenizers.Tokenizer.from_file(str(folder_of(size) / "tokenizer.json"))
        given = path, tokenizer.encode("".join(topics.values())).ids, options.threads
        setups = [partial(with_plait, *given)]
        setups += [partial(with_llama_cpp, *given, flash) for flash in (False, True)]
        results, error = rounds.run_rounds(setups, options.rounds, TOLERANCE)
        prompts, decodings = np.moveaxis(np.array(results), 2, 0)
        cells = *cells_of(prompts, PROMPT), *cells_of(decodings, DECODED)
        rounds.print_row(name, *cells, f"{error:.2%}")


if __name__ == "__main__":
    main()
