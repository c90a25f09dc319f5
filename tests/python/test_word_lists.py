"""A folder that has BERT's vocab.txt in place of a tokenizer.json, against transformers."""

import json

import pytest
import transformers

import plait

TOKENS = "[PAD] [UNK] [CLS] [SEP] [MASK] zurich Zürich zürich Zurich un ##able ' s 世 ##界 . \\ \""
TEXT = "Zürich's unable [MASK] 世界. \\ \" other"


def write(folder, settings, start="", ending="\n"):
    (folder / "vocab.txt").write_bytes((start + ending.join([*TOKENS.split(), ""])).encode())
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


@pytest.mark.parametrize(
    "settings",
    [{}, {"do_lower_case": False}, {"strip_accents": False, "tokenize_chinese_chars": False}],
    ids=str,
)
@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_matches_transformers(settings, start, ending, tmp_path):
    write(tmp_path, settings)
    oracle = transformers.AutoTokenizer.from_pretrained(tmp_path)
    write(tmp_path, settings, start, ending)
    tokenizer = plait.load_tokenizer(tmp_path)
    expected = oracle([TEXT, "un"], ["s.", "unable"], padding=True)
    actual = tokenizer.encode_batch([TEXT, "un"], pairs=["s.", "unable"])
    assert {name: x.tolist() for name, x in actual.items()} == dict(expected)


def test_other_kinds_are_refused(tmp_path):
    write(tmp_path, {"tokenizer_class": "BertJapaneseTokenizer"})
    with pytest.raises(plait.Error, match=r"no tokenizer\.json"):
        plait.load_tokenizer(tmp_path)
    write(tmp_path, {})
    (tmp_path / "vocab.txt").write_text("[PAD]\n")
    with pytest.raises(plait.Error, match=r"vocab\.txt.* lacks BERT's token \[UNK\]"):
        plait.load_tokenizer(tmp_path)
