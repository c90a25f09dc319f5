"""The plait command on text, against transformers."""

import json
import re
import shlex
import subprocess

import pytest
import torch

import text_folders
from decoders import greedy
from test_command import COMMAND

TEXT = "Où est la gare?"


def command(line, status=0, **options):
    result = subprocess.run([COMMAND, *shlex.split(line)], capture_output=True, **options)
    assert result.returncode == status, result.stderr
    return result.stdout.decode(), result.stderr.decode()


def report(line, **options):
    return json.loads(command(f"{line} --json", **options)[0])


@pytest.fixture
def decoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return text_folders.write_decoder(tmp_path / "llama", tmp_path / "llama.gguf")


@pytest.mark.parametrize("model", ["llama", "llama/", "llama.gguf"])
def test_generate_prints_the_text_and_then_its_speed(model, decoder, device):
    module, tokenizer = decoder
    prompt = tokenizer.encode(TEXT).ids
    text, summary = command(f"generate {model} '{TEXT}' -n 12 --device {device}")
    assert text == tokenizer.decode(greedy(module, prompt, 12)) + "\n"
    assert re.fullmatch(rf"Read {len(prompt)} tokens in .* generated 12 at .* a second\n", summary)


def test_generate_reads_the_standard_input_and_samples_by_its_seed(decoder):
    module, tokenizer = decoder
    piped = report("generate llama - -n 9", input=TEXT.encode())
    assert piped["tokens"] == greedy(module, tokenizer.encode(TEXT).ids, 9)
    first, again, other = (
        report(f"generate llama '{TEXT}' -n 9 --top-p 0.9 --seed {seed}")["tokens"]
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_generate_names_what_is_wrong(decoder, tmp_path):
    assert re.search("401 tokens.* 400", command(f"generate llama {'a' * 401}", 1)[1])
    assert "top_p" in command("generate llama a --top-p 2", 1)[1]
    (tmp_path / "llama/tokenizer.json").rename("elsewhere.json")
    assert "--tokenizer" in command("generate llama a", 1)[1]
    assert len(report("generate llama a -n 2 --tokenizer elsewhere.json")["tokens"]) == 2


def test_run_classifies_each_text(tmp_path, device):
    module, tokenizer = text_folders.write_classifier(tmp_path)
    texts = ["a.npy", TEXT, "x = 1"]
    line = f"run {tmp_path} --text {shlex.join(texts)} --device {device}"
    (output,) = report(line)["outputs"]
    for text, (best, _) in zip(texts, output["top"], strict=True):
        chances = module(torch.tensor([tokenizer.encode(text).ids])).logits.softmax(-1)[0]
        assert best["label"] == module.config.id2label[int(chances.argmax())]
        assert best["probability"] == pytest.approx(float(chances.max()), abs=1e-4)
