"""Shapes that keep changing, on an NVIDIA GPU in bfloat16, against eager PyTorch. Prints Markdown.

    python benchmarks/gpu_shapes.py [bert] [resnet50] [growing] [fixed]

Each runtime gets a few untimed calls at one size, and is then timed on its first pass over other
sizes, and on two more passes. A call ends when the GPU is idle. The weights are seeded.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

import plait
import published
import rounds
import zoo
from gpu_cases import WARMUP_CALLS, on_gpu, to_numpy

PASSES = 3
TOKENS = 300
CAPACITY = 512
LLAMA_CACHE = published.CacheShape(layers=16, heads=8, head_size=64)
LLAMA = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192}
# Both runtimes round to bfloat16, each in its own way. This is a share of the result's norm.
TOLERANCE = 0.1

# Takes the number of a call, and returns its result. The untimed calls have the number 0.
Step = Callable[[int], Any]
# plait's step, PyTorch's, and the number of timed calls.
Job = tuple[Step, Step, int]


def on_device(x: Any) -> plait.Tensor:
    return plait.from_dlpack(x).clone()


def varying_inputs(module: torch.nn.Module, path: Any, calls: Sequence[zoo.Inputs]) -> Job:
    model, peer = plait.load(path, device="cuda", dtype="bfloat16"), on_gpu(module, torch.bfloat16)
    ours = [[plait.tensor(x, device="cuda") for x in call.values()] for call in calls]
    theirs = [[on_gpu(torch.from_numpy(x), torch.bfloat16) for x in c.values()] for c in calls]
    return lambda i: model(*ours[i]), lambda i: peer(*theirs[i]), len(calls) - 1


def bert() -> Job:
    shapes = np.random.default_rng(0).integers((1, 8), (17, 257), (200, 2))
    calls = [zoo.tokens(2, 7), *(zoo.tokens(*shape) for shape in shapes)]
    return varying_inputs(zoo.bert(), zoo.MODELS["bert_base"].onnx(), calls)


def resnet50() -> Job:
    module = zoo.seeded_resnet50()
    path = zoo.cached(
        "resnet50_any_size.onnx", lambda to: zoo.export(module, zoo.images(2), to, open_axes=(2, 3))
    )
    return varying_inputs(module, path, [zoo.images(1, size) for size in range(224, 600, 18)])


@cache
def llama() -> Any:
    """It has the shapes of Llama 3.2 1B."""
    from transformers import LlamaConfig, LlamaForCausalLM

    heads = {"num_attention_heads": 32, "num_key_value_heads": LLAMA_CACHE.heads}
    settings: Any = LLAMA | heads | {"num_hidden_layers": LLAMA_CACHE.layers}
    torch.manual_seed(0)
    with torch.device("cuda"):
        model: Any = LlamaForCausalLM(LlamaConfig(**settings, tie_word_embeddings=True))
    return model.to(torch.bfloat16).eval()


def ids(*values: int) -> torch.Tensor:
    return torch.tensor([values], device="cuda")


def growing() -> Job:
    """The cache is an input and an output, and gains a token in each call."""
    module = published.with_growing_cache(llama(), LLAMA_CACHE)
    prompt = [torch.from_numpy(x).to("cuda", torch.bfloat16) for x in LLAMA_CACHE.zeros(4)]
    calls = [(ids(i), ids(*[1] * (5 + i)), ids(4 + i)) for i in range(TOKENS + 1)]
    free = torch.export.Dim.AUTO
    axes = (None, {1: free}, None, ({2: free},) * len(prompt))
    program = torch.export.export(module, (*calls[0], *prompt), dynamic_shapes=axes)

    def stepper(run: Any, convert: Callable[[torch.Tensor], Any]) -> Step:
        inputs = [[convert(x) for x in call] for call in calls]
        empty = start = past = [convert(x) for x in prompt]

        def step(i: int) -> Any:
            nonlocal start, past
            # Call 1 of each pass continues from call 0.
            logits, *past = run(*inputs[i], *{0: empty, 1: start}.get(i, past))
            if i == 0:
                start = past
            return logits

        return step

    model = plait.from_torch(program, device="cuda")
    return stepper(model, on_device), stepper(module, lambda x: x), TOKENS


def fixed() -> Job:
    """The cache is a buffer of the module, which writes to it with index_copy_()."""
    from transformers import DynamicCache

    class Decoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = llama()
            for i, zeros in enumerate(LLAMA_CACHE.zeros(CAPACITY)):
                self.register_buffer(f"cache{i}", torch.tensor(zeros).to("cuda", torch.bfloat16))

        def forward(self, token: Any, position: Any) -> Any:
            def update(key: Any, value: Any, layer: int, *_: Any, **__: Any) -> tuple[Any, ...]:
                buffers = (self.get_buffer(f"cache{2 * layer + i}") for i in range(2))
                pairs = zip(buffers, (key, value), strict=True)
                return tuple(old.index_copy_(2, position[0], new) for old, new in pairs)

            past: Any = DynamicCache()
            past.update = update
            mask = (torch.arange(CAPACITY, device="cuda") <= position)[None, None]
            return self.model(token, mask, position, past_key_values=past).logits

    module = Decoder().eval()
    theirs = [(ids(i), ids(i)) for i in range(TOKENS + 1)]
    ours = [[on_device(x) for x in call] for call in theirs]
    model = plait.from_torch(torch.export.export(module, theirs[0]), device="cuda")
    return lambda i: model(*ours[i]), lambda i: module(*theirs[i]), TOKENS


CASES = {
    "bert": ("BERT-base, 200 sizes of up to 16 by 256", bert),
    "resnet50": ("ResNet-50, 20 images of 242 to 584 pixels a side", resnet50),
    "growing": (f"Llama 1B, {TOKENS} tokens, growing cache", growing),
    "fixed": (f"Llama 1B, {TOKENS} tokens, fixed cache of {CAPACITY}", fixed),
}


def measure(step: Step, count: int) -> tuple[list[float], Any]:
    """The mean milliseconds of a call in each pass, and the last result."""
    means = []
    for _ in range(WARMUP_CALLS):
        step(0)
    for _ in range(PASSES):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for i in range(1, count + 1):
            result = step(i)
            torch.cuda.synchronize()
        means.append(1e3 * (time.perf_counter() - start) / count)
    return means, to_numpy(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    names = parser.parse_args().cases
    if unknown := set(names) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    # PyTorch's cuDNN attention builds a plan for each new size, which takes many times a call.
    torch.backends.cuda.enable_cudnn_sdp(False)
    print(f"{plait.Device('cuda').description}, PyTorch {torch.__version__}, ms for each call\n")
    titles = ["plait, first pass", "Second", "Third", "PyTorch, first pass", "Second", "Third"]
    rounds.print_row("Job", *titles, "Difference")
    rounds.print_row("---", *["---:"] * 7)
    for name in names:
        title, make = CASES[name]
        with torch.no_grad(), plait.no_grad():
            *steps, count = make()
            (ours, answer), (theirs, expected) = (measure(step, count) for step in steps)
        error = np.linalg.norm(answer - expected) / np.linalg.norm(expected)
        rounds.print_row(title, *(f"{each:.2f}" for each in ours + theirs), f"{error:.0e}")
        if not error <= TOLERANCE:
            sys.exit("the answers differ")


if __name__ == "__main__":
    main()
