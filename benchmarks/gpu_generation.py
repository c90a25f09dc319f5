"""Llama's shapes on a CUDA GPU, in bfloat16 with seeded weights. Prints a Markdown table.

    python benchmarks/gpu_generation.py [--sizes 1B 8B] [--alone]

Decoding includes sampling at a temperature of 1. The peer is transformers' Llama with a static
cache, under torch.compile with CUDA graphs. Each of its cases compiles in a process of its own.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rounds

SIZES: dict[str, dict[str, Any]] = {
    "1B": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "8B": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}
COMMON = {"vocab_size": 128256, "num_attention_heads": 32, "num_key_value_heads": 8}
# The batch, the prompt's length, and the tokens that are timed. None times the prompt.
CASES = {"decoding": (1, 128, 128), "batch of 32": (32, 128, 128), "prompt": (1, 4096, None)}
ROUNDS = 5
TOLERANCE = 0.05

Case = tuple[int, int, int | None]


def write_model(size: str, folder: Path) -> None:
    """A Hugging Face folder, and in it a GGUF file with other weights of 4 bits."""
    import gguf
    import torch
    import transformers

    import gguf_files

    tied = size == "1B"
    settings: Any = {**SIZES[size], **COMMON, "max_position_embeddings": 8192, "eos_token_id": None}
    config = transformers.LlamaConfig(**settings, tie_word_embeddings=tied)
    auto: Any = transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    with torch.device("cuda"):
        module = auto.from_config(config, dtype=torch.bfloat16)
    module.save_pretrained(folder)

    def store(name: str, floats: NDArray[Any]) -> tuple[NDArray[Any], Any]:
        if floats.ndim == 1:
            return np.ones(floats.shape, np.float32), gguf.GGMLQuantizationType.F32
        shape = len(floats), floats.shape[1] // 32, 18
        blocks = torch.randint(256, shape, dtype=torch.uint8, device="cuda")
        scales = torch.randn(*shape[:2], 1, dtype=torch.float16, device="cuda") / 256
        blocks[..., :2] = scales.view(torch.uint8)
        return blocks.flatten(1).cpu().numpy(), gguf.GGMLQuantizationType.Q4_0

    shapes = {k: np.broadcast_to(np.int8(0), v.shape) for k, v in module.state_dict().items()}
    gguf_files.write(folder / "q4_0.gguf", config, shapes, store)


def prompts_of(case: Case) -> NDArray[Any]:
    return np.random.default_rng(0).integers(0, COMMON["vocab_size"], case[:2])


def measuring(steps: Callable[[int], Iterator[object]], case: Case) -> rounds.Measure:
    """`steps` generates that many tokens, and pauses after the first and after the last."""

    def once() -> float:
        start, running = time.perf_counter(), steps(1 + (case[2] or 0))
        next(running)
        if case[2] is None:
            return time.perf_counter() - start
        start = time.perf_counter()
        next(running)
        return (time.perf_counter() - start) / case[2]

    # plait tunes for a size once it has recurred this often.
    for _ in range(3 if case[2] else 40):
        once()
    return lambda: statistics.median(once() for _ in range(3))


def with_plait(path: Path, case: Case) -> tuple[NDArray[Any], rounds.Measure]:
    import plait

    model, prompts = plait.load(path, device="cuda", dtype="bfloat16"), prompts_of(case)

    def steps(count: int) -> Iterator[object]:
        stream = plait.generate(model, prompts, count, temperature=1, stream=True)
        yield next(stream)
        yield list(stream)

    with plait.no_grad():
        return model(prompts[:1, :16]).numpy(), measuring(steps, case)


def with_pytorch(path: Path, case: Case) -> tuple[NDArray[Any], rounds.Measure]:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    module = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.bfloat16).cuda()
    prompts = torch.tensor(prompts_of(case), device="cuda")
    cache: Any = transformers.StaticCache(module.config, case[1] + (case[2] or 0))

    def step(ids: Any, cache: Any) -> Any:
        logits = module(ids, past_key_values=cache, logits_to_keep=1).logits.float()
        return (logits.softmax(-1) / torch.empty_like(logits).exponential_()).argmax(-1)

    compiled = torch.compile(step, mode="reduce-overhead")

    def steps(count: int) -> Iterator[object]:
        cache.reset()
        ids = step(prompts, cache) if count > 1 else compiled(prompts, None)
        yield ids.tolist()
        for _ in range(count - 1):
            ids = compiled(ids, cache).clone()
        yield ids.tolist()

    return module(prompts[:1, :16]).logits.float().cpu().numpy(), measuring(steps, case)


def report(size: str, folder: Path, has_peer: bool) -> None:
    rows = {name: [partial(with_plait, folder, case)] for name, case in CASES.items()}
    for name, case in CASES.items() if has_peer else ():
        rows[name].append(partial(with_pytorch, folder, case))
    rows["decoding, Q4_0"] = [partial(with_plait, folder / "q4_0.gguf", CASES["decoding"])]
    # Only the smaller model fits into the GPU's memory that many times.
    for group in [list(rows)] if size == "1B" else [[name] for name in rows]:
        with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
            enter = stack.enter_context
            runners = {k: [enter(rounds.runtime_process(each)) for each in rows[k]] for k in group}
            pending = {k: [pool.submit(each) for each in runners[k]] for k in group}
            answers = {k: [each.result() for each in pending[k]] for k in group}
            for name in group:
                times = np.array([[each() for each in runners[name]] for _ in range(ROUNDS)]).T
                cells = [f"{np.median(times[0]) * 1e3:.2f}", "", "", "", ""]
                if len(times) > 1:
                    error = rounds.checked_difference(answers[name], TOLERANCE)
                    cells = rounds.cells_of(times, error)
                rounds.print_row(size, name, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--alone", action="store_true", help="time plait without its peer")
    options = parser.parse_args()
    rounds.print_row("Shapes", "Case", "plait, ms", "PyTorch, ms", "Speed", "Spread", "Difference")
    rounds.print_row("---", "---", *["---:"] * 5)
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_model(size, Path(folder))
            report(size, Path(folder), not options.alone)


if __name__ == "__main__":
    main()
