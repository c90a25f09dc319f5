"""What int8 costs in accuracy, by plait's quantiser and by ONNX Runtime's. Prints a Markdown table.

    python benchmarks/accuracy.py --reviews NLTK_DATA/corpora [MODEL...] [--threads 2]

The pictures are Fashion-MNIST's test set, by Zalando Research, from Debian's dataset-fashion-mnist.
The image model is pretrained on ImageNet, and gets a new last layer that is fitted on the training
set. The sentences are the product reviews that Hu, Liu and Ding labelled, from NLTK's data. Both
quantisers get the same calibration data, and use a scale for each channel.
"""

import argparse
import gzip
import logging
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cpu
import plait
import rounds
import zoo

FASHION = Path("/usr/share/datasets/fashion-mnist")
SIDE, FITTED, CALIBRATED, BATCH = 96, 6000, 128, 16
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MODELS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "distilbert": SST2,
}

# A float file, calibration batches, test batches, and their labels.
Task = tuple[Path, list[zoo.Inputs], list[zoo.Inputs], NDArray[Any]]


def fashion(part: str, count: int) -> tuple[list[zoo.Inputs], NDArray[Any]]:
    import torch

    def read(kind: str, header: int) -> NDArray[np.uint8]:
        contents = gzip.decompress((FASHION / f"{part}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header)

    pixels = torch.tensor(read("images-idx3", 16).reshape(-1, 1, 28, 28)[:count]) / 255
    images: Any = torch.nn.functional.interpolate((pixels - 0.45) / 0.225, SIDE, mode="bilinear")
    batches = [{"x": x.expand(-1, 3, -1, -1).contiguous().numpy()} for x in images.split(BATCH)]
    return batches, read("labels-idx1", 8)[:count]


def export_image_model(name: str, path: Path) -> None:
    import timm
    import torch

    model = timm.create_model(f"hf-hub:{MODELS[name]}", pretrained=True, num_classes=0).eval()
    batches, labels = fashion("train", FITTED)
    with torch.no_grad():
        features = torch.cat([model(torch.tensor(x["x"])) for x in batches])
    torch.manual_seed(0)
    head, targets = torch.nn.Linear(features.shape[1], 10), torch.tensor(labels).long()
    optimizer = torch.optim.AdamW(head.parameters(), 3e-3, weight_decay=0.5)
    for _ in range(600):
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(head(features), targets))
        optimizer.step()
    example = (torch.tensor(batches[0]["x"]),)
    whole = torch.nn.Sequential(model, head).eval()
    torch.onnx.export(
        whole, example, path, input_names=["x"], dynamic_axes={"x": {0: "batch"}}, dynamo=False
    )


def image_task(name: str) -> Task:
    path = zoo.cached(f"fashion-{name}.onnx", partial(export_image_model, name))
    return path, fashion("train", CALIBRATED)[0], *fashion("t10k", 10_000)


def export_text_model(path: Path) -> None:
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(SST2, attn_implementation="eager")
    names, ids = ["input_ids", "attention_mask"], torch.ones(2, 9, dtype=torch.int64)
    axes = {name: {0: "batch", 1: "length"} for name in names}
    torch.onnx.export(
        model.eval(), (ids, ids.triu()), path, input_names=names, dynamic_axes=axes, dynamo=False
    )


def text_task(corpora: Path) -> Task:
    """The sentences whose opinions are all positive or all negative."""
    from transformers import AutoTokenizer

    examples = []
    for file in sorted(corpora.glob("product_reviews_?/*.txt")):
        for line in file.read_text("utf-8").splitlines():
            tags, _, sentence = line.partition("##")
            if sentence and len(signs := set(re.findall(r"\[([+-])\d\]", tags))) == 1:
                examples.append((sentence, signs == {"+"}))
    examples = [examples[i] for i in np.random.default_rng(0).permutation(len(examples))]
    tokenizer: Any = AutoTokenizer.from_pretrained(SST2)
    tokenize = partial(
        tokenizer,
        padding=True,
        return_tensors="np",
        return_token_type_ids=False,
    )

    def batches(part: list[tuple[str, bool]]) -> list[zoo.Inputs]:
        return [
            dict(tokenize([text for text, _ in part[i : i + BATCH]]))
            for i in range(0, len(part), BATCH)
        ]

    tested = sorted(examples[CALIBRATED:], key=lambda example: len(example[0]))
    labels = np.array([label for _, label in tested])
    return (
        zoo.cached("sst2.onnx", export_text_model),
        batches(examples[:CALIBRATED]),
        batches(tested),
        labels,
    )


def by_onnxruntime(source: Path, calibration: list[zoo.Inputs], path: Path) -> None:
    from onnxruntime import quantization

    batches = iter(calibration)
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantization.quantize_static(
        source, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def dynamically(source: Path, _: list[zoo.Inputs], path: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, path, per_channel=True)


def by_plait(source: Path, calibration: list[zoo.Inputs], path: Path) -> None:
    plait.quantize_model(plait.load(source, device="cpu"), calibration=calibration).save(path)


def in_plait(path: Path, threads: int) -> Callable[[zoo.Inputs], Any]:
    plait.set_num_threads(threads)
    model = plait.load(path, device="cpu")
    return lambda inputs: next(iter(model.run(inputs).values())).numpy()


def in_onnxruntime(path: Path, threads: int) -> Callable[[zoo.Inputs], Any]:
    session = cpu.onnxruntime_session(path, threads)
    return lambda inputs: session.run(None, inputs)[0]


def compare(name: str, task: Task, threads: int, folder: Path) -> None:
    source, calibration, batches, labels = task
    quantizers: dict[str, Callable[..., None]] = {
        "plait": by_plait,
        "ONNX Runtime, static": by_onnxruntime,
    }
    if name == "distilbert":
        quantizers["ONNX Runtime, dynamic"] = dynamically
    rows = [("none", "plait", source)]
    for title, quantize in quantizers.items():
        quantize(source, calibration, path := folder / f"{len(rows)}.onnx")
        rows += [(title, "plait", path)] * (title == "plait") + [(title, "ONNX Runtime", path)]
    expected = None
    for title, runtime, path in rows:
        run = (in_plait if runtime == "plait" else in_onnxruntime)(path, threads)
        start = time.perf_counter()
        classes = np.concatenate([run(x).argmax(1) for x in batches])
        seconds = time.perf_counter() - start
        expected = classes if expected is None else expected
        shares = [f"{np.mean(classes == x):.2%}" for x in (labels, expected)]
        rounds.print_row(
            name,
            str(len(labels)),
            title,
            runtime,
            *shares,
            f"{path.stat().st_size / 1e6:.1f}",
            f"{seconds:.1f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reviews", type=Path, help="the folder that holds product_reviews_1")
    options = rounds.parse_options(parser, MODELS, MODELS)
    if "distilbert" in options.models and options.reviews is None:
        parser.error("distilbert needs --reviews")
    logging.disable(logging.WARNING)
    rounds.print_row(
        "Model",
        "Examples",
        "Quantiser",
        "Runtime",
        "Accuracy",
        "Same as float",
        "File, MB",
        "Seconds",
    )
    rounds.print_row("---", "---:", "---", "---", *["---:"] * 4)
    for name in options.models:
        task = text_task(options.reviews) if name == "distilbert" else image_task(name)
        with tempfile.TemporaryDirectory() as folder:
            compare(name, task, options.threads, Path(folder))


if __name__ == "__main__":
    main()
