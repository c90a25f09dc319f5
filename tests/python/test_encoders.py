"""BERT's family from a Hugging Face folder, against transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from huggingface_hub import snapshot_download

import plait
from decoders import random_ids
from onnx_graphs import assert_close

SIZES = {"vocab_size": 96, "max_position_embeddings": 20, "num_hidden_layers": 2}
TASKS = ["", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]


def saved(kind, task, folder, **settings):
    torch.manual_seed(0)
    inner = {"hidden_dim" if kind == "distilbert" else "intermediate_size": 48}
    sizes = {"hidden_size": 32, "num_attention_heads": 4, **SIZES, **inner, **settings}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    module = getattr(transformers, f"AutoModel{task}").from_config(config).eval()
    for weight in module.requires_grad_(False).parameters():
        weight.add_(torch.randn_like(weight), alpha=0.2)
    module.save_pretrained(folder)
    return module


def batch(kind="bert"):
    mask = np.array([[1] * 9, [1] * 5 + [0] * 4])
    inputs = {"input_ids": np.where(mask, random_ids(2, 9), 1), "attention_mask": mask}
    return inputs | ({} if kind == "distilbert" else {"token_type_ids": random_ids(2, 9) % 2})


def outputs_of(model, inputs):
    results = model(**inputs)
    results = [results] if len(model.outputs) == 1 else results
    return {spec.name: x.numpy() for spec, x in zip(model.outputs, results, strict=True)}


def check(model, module, inputs):
    actual = outputs_of(model, inputs)
    with torch.no_grad():
        expected = module(**{name: torch.tensor(x) for name, x in inputs.items()})
    assert list(actual)[: len(expected)] == list(expected)
    for name, value in expected.items():
        assert_close(actual[name], value.numpy(), 1e-4)
    return actual


@pytest.mark.parametrize("task", [*TASKS, "ForMaskedLM"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert"])
def test_matches_transformers(kind, task, device, tmp_path):
    module = saved(kind, task, tmp_path)
    check(plait.load(tmp_path), module, batch(kind))


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta", "camembert", "distilbert"])
def test_an_output_layer_of_its_own_and_ids_alone(kind, tmp_path):
    module = saved(kind, "ForMaskedLM", tmp_path, tie_word_embeddings=False)
    check(plait.load(tmp_path), module, {"input_ids": random_ids(1, 6)})


def test_norms_may_have_tensorflows_names(tmp_path):
    module, path = saved("bert", "", tmp_path), tmp_path / "model.safetensors"
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in safetensors.torch.load_file(path).items()
    }
    safetensors.torch.save_file(renamed | {"embeddings.position_ids": torch.arange(20)}, path)
    check(plait.load(tmp_path), module, batch())


def test_labels_other_outputs_and_saving(tmp_path):
    labels = {i: f"class {i}" for i in range(11)}
    module = saved("bert", "ForSequenceClassification", tmp_path, id2label=labels)
    model = plait.load(tmp_path)
    assert json.loads(model.metadata["plait.labels"]) == list(labels.values())
    model.save(tmp_path / "model.onnx")
    check(plait.load(tmp_path / "model.onnx"), module, batch())
    hidden = plait.load(tmp_path, outputs=["last_hidden_state"])(random_ids(1, 4))
    expected = module.bert(torch.tensor(random_ids(1, 4))).last_hidden_state
    assert_close(hidden.numpy(), expected.numpy(), 1e-4)
    with pytest.raises(plait.Error, match='no output "x", but only logits, last_hidden_state'):
        plait.load(tmp_path, outputs=["x"])
    with pytest.raises(plait.Error, match="at most 20 tokens"):
        model(random_ids(1, 21))


def add_modules(folder, mode, last):
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2": last}
    modules = [{"path": k, "type": f"sentence_transformers.models.{v}"} for k, v in kinds.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    modes = {"pooling_mode_max_tokens": False, f"pooling_mode_{mode}": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(modes))


def check_sentences(actual, mask, mode="mean_tokens"):
    hidden = actual["last_hidden_state"]
    pooled = hidden[:, 0] if mode == "cls_token" else hidden.mean(1, where=mask[..., None] > 0)
    unit = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    assert_close(actual["sentence_embedding"], unit, 1e-4)


@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token"])
def test_sentence_embeddings(mode, device, tmp_path):
    module, inputs = saved("bert", "", tmp_path), batch()
    add_modules(tmp_path, mode, "Normalize")
    check_sentences(check(plait.load(tmp_path), module, inputs), inputs["attention_mask"], mode)


def test_refusals_name_their_cause(tmp_path):
    saved("bert", "ForMultipleChoice", tmp_path)
    with pytest.raises(plait.Error, match=r"BertForMultipleChoice.*from_transformers"):
        plait.load(tmp_path)
    saved("bert", "", tmp_path)
    for mode, last, message in ("max_tokens", "Normalize", "max"), ("cls_token", "Dense", "Dense"):
        add_modules(tmp_path, mode, last)
        with pytest.raises(plait.Error, match=message):
            plait.load(tmp_path)
    assert len(plait.load(tmp_path, outputs=["pooler_output"]).outputs) == 1


@pytest.mark.zoo
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
    ],
)
def test_published_models(name, device):
    folder = Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
    kind = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    texts = ["A short one.", "Sentences of different lengths are padded."]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True)
    inputs = {key: np.array(rows) for key, rows in inputs.items()}
    actual = check(plait.load(folder), getattr(transformers, kind).from_pretrained(folder), inputs)
    if name.startswith("sentence"):
        check_sentences(actual, inputs["attention_mask"])
