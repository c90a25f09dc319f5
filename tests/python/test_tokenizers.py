"""Tokenizers against the `tokenizers` package, on seeded random Unicode.

Random text has the characters whose properties are the same in Unicode 3.2 and today, and emoji.
docs/tokenizers.md says where the two libraries' tables differ on newer ones.
"""

import base64
import contextlib
import functools
import json
import random
import re
import struct
import sys
import time
import timeit
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import gguf
import numpy as np
import pytest
import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

import plait
from damage import with_one_value_changed

WORDS = (
    "the The THE quick brown fox it's I'LL don't we've do not naïve Ångström İstanbul straße ΟΔΟΣ "
    "Привет 你好 世界 こんにちは 한국어 مرحبا नमस्ते ﬁne ™ ½ x² 3 14 2024 1234567 a_b ## ##ing "
    "... ?! 👍🏽 👩‍👩‍👧 🇫🇷 <s> </s> <unk> <mask> [CLS] [MASK] <|endoftext|> <|im_end|> <0x41> ▁ Ġ"
).split()
SPACES = [" "] * 12 + ["", "", "  ", "   ", "\n", "\r\n", "\n\n", "\t", " \n ", "/", ". ", " , "]
AWKWARD = (
    "\0\x0b\x1c\x7f\x85\xa0\xad\u0301\u0323\u0345\u1100\u1161\u11a8\u180e\u200b\u200d\u2028"
    "\u212a\u017f\u24b6\u3000\ufdfa\ufeff\uff76\uff9e\ufffd\ue000\U0010ffff"
)
GPT4_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_PATTERN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


@functools.cache
def stable_characters():
    def is_stable(char):
        category = unicodedata.ucd_3_2_0.category(char)
        return category == unicodedata.category(char) and category not in ("Cn", "Cs", "Co")

    # Ideographs and Hangul are most of Unicode, and all alike.
    codes = [*range(0x3400), *range(0x3400, 0xF900, 97), *range(0xF900, 0x20100)]
    return [*filter(is_stable, map(chr, codes)), *map(chr, range(0x1F600, 0x1F650))]


def random_text(rng):
    def fragment():
        if rng.random() < 0.6:
            return rng.choice(WORDS)
        source = rng.choice([stable_characters(), AWKWARD, "ab", "aeinrst'.19 "])
        return "".join(rng.choices(source, k=rng.choice([1, 1, 2, 5, 40])))

    parts = [rng.choice(SPACES) + fragment() for _ in range(rng.randrange(12))]
    return "".join(parts)[rng.randrange(2) :] + rng.choice(["", "", " ", "\n"])


def random_texts(count, seed=0):
    rng = random.Random(seed)
    return ["", " ", *(random_text(rng) for _ in range(count))]


def load(oracle, folder):
    """Both libraries' tokenizers from one file. `oracle` may also be the file's JSON."""
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(oracle) if isinstance(oracle, dict) else oracle.to_str())
    return plait.load_tokenizer(path), tokenizers.Tokenizer.from_file(str(path))


def streamed(tokenizer, ids, prompt=(), **options):
    stream = tokenizer.stream(prompt, **options)
    return [*map(stream.put, ids), stream.finish()]


def assert_same_ids(tokenizer, oracle, texts):
    for text in texts:
        assert tokenizer.encode(text) == oracle.encode(text).ids, ascii(text)


def assert_same_text(tokenizer, oracle, ids):
    for skips in (True, False):
        expected = oracle.decode(ids, skip_special_tokens=skips)
        assert tokenizer.decode(ids, skip_special_tokens=skips) == expected, ids
        assert "".join(streamed(tokenizer, ids, skip_special_tokens=skips)) == expected, ids


def assert_same(tokenizer, oracle, count=200):
    texts = random_texts(count, seed=1)
    assert tokenizer.vocab_size == max(oracle.get_vocab().values()) + 1
    assert_same_ids(tokenizer, oracle, texts)
    rng = random.Random(2)
    for text, pair in zip(texts[: count // 4], reversed(texts), strict=False):
        for adds in (True, False):
            expected = oracle.encode(text, pair, add_special_tokens=adds)
            batch = tokenizer.encode_batch([text], [pair], add_special_tokens=adds)
            assert tokenizer.encode(text, pair, add_special_tokens=adds) == expected.ids
            assert batch["token_type_ids"].tolist() == [expected.type_ids]
        assert_same_text(tokenizer, oracle, oracle.encode(text).ids)
        # Low ids are single bytes, which seldom form characters.
        limit = rng.choice([300, tokenizer.vocab_size + 2])
        assert_same_text(tokenizer, oracle, [rng.randrange(limit) for _ in range(12)])


def assemble(model, trainer=None, **components):
    oracle = tokenizers.Tokenizer(model)
    for name, component in components.items():
        setattr(oracle, name, component)
    if trainer:
        oracle.train_from_iterator(random_texts(300), trainer)
    return oracle


def bpe_trainer(**options):
    return trainers.BpeTrainer(vocab_size=900, show_progress=False, **options)


def byte_level(*splits, pattern=None, ignore_merges=False, add_prefix_space=False, **components):
    if pattern:
        splits = (*splits, splitters.Split(Regex(pattern), "isolated"))
    last = splitters.ByteLevel(add_prefix_space=add_prefix_space, use_regex=not pattern)
    return assemble(
        models.BPE(ignore_merges=ignore_merges),
        bpe_trainer(special_tokens=["<s>", "</s>"], initial_alphabet=last.alphabet()),
        pre_tokenizer=splitters.Sequence([*splits, last]),
        decoder=decoders.ByteLevel(),
        **components,
    )


def edited(oracle, edit):
    document = json.loads(oracle.to_str())
    edit(document)
    return document


def starting_with_bos(bos_id):
    return processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", bos_id)])


def llama(**components):
    specials = ["<unk>", "<s>", "</s>"]
    oracle = assemble(
        models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        bpe_trainer(special_tokens=specials + BYTE_TOKENS, limit_alphabet=80),
        pre_tokenizer=splitters.Sequence([splitters.Metaspace(), splitters.Punctuation()]),
        post_processor=starting_with_bos(1),
        decoder=decoders.Sequence(
            [
                decoders.Replace("▁", " "),
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Strip(" ", 1, 0),
            ]
        ),
    )
    # The byte tokens stay in the vocabulary alone.
    document = edited(oracle, lambda file: file.update(added_tokens=file["added_tokens"][:3]))
    oracle = tokenizers.Tokenizer.from_str(json.dumps(document | {"pre_tokenizer": None}))
    for name, component in components.items():
        setattr(oracle, name, component)
    return oracle


def llama2():
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    return llama(normalizer=normalizers.Sequence(steps))


def affixed_bpe(decoder, fuse_unk, **affixes):
    return assemble(
        models.BPE(unk_token="<unk>", fuse_unk=fuse_unk, **affixes),
        bpe_trainer(special_tokens=["<unk>"], limit_alphabet=80, **affixes),
        pre_tokenizer=splitters.Whitespace(),
        decoder=decoder,
    )


def bert(lowercase=True):
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return assemble(
        models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=100),
        trainers.WordPieceTrainer(
            vocab_size=700,
            special_tokens=specials,
            limit_alphabet=150,
            initial_alphabet=[] if lowercase else ["A"],
            show_progress=False,
        ),
        normalizer=normalizers.BertNormalizer(lowercase=lowercase),
        pre_tokenizer=splitters.BertPreTokenizer(),
        post_processor=processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
        decoder=decoders.WordPiece(),
    )


def charsmap(replacements):
    """SentencePiece's table. Each node of the double array gets a block of 256 units to itself."""
    units, blocks, strings = {0: 256 << 10}, {b"": 256}, b""
    for source, target in replacements.items():
        key = source.encode()
        for end in range(1, len(key) + 1):
            block = blocks.setdefault(key[:end], 256 * (len(blocks) + 1))
            node = blocks[key[: end - 1]] ^ key[end - 1]
            has_leaf = end == len(key)
            units[node] = units.get(node, 0) | (node ^ block) << 10 | has_leaf << 8 | key[end - 1]
        units[block] = 1 << 31 | len(strings)
        strings += target.encode() + b"\0"
    trie = [units.get(i, 0) for i in range(256 * (len(blocks) + 1))]
    return struct.pack(f"<{len(trie) + 1}I", 4 * len(trie), *trie) + strings


CHARSMAP = charsmap(
    {"™": "TM", "ﬁ": "fi", "\x7f": "", "\n": " ", "\r": " ", "\xa0": " ", "a\u0301": "á", "ｶﾞ": "ガ"}
)


def unigram(byte_fallback=False):
    rng = random.Random(3)
    pieces = {"▁", *"abeinrst"}
    for word in (f"▁{word}" for word in [*WORDS, "aaaabbabab"] for _ in range(6)):
        start = rng.randrange(len(word))
        pieces.add(word[start : start + rng.randint(1, 5)])
    specials = ["<pad>", "</s>", "<unk>"]
    others = sorted(pieces - {*specials}) + (BYTE_TOKENS if byte_fallback else [])
    # Few distinct scores make for many ties.
    scores = [float(np.float32(-rng.uniform(2, 12))) for _ in range(9)]
    vocabulary = [(each, 0.0) for each in specials] + [(x, rng.choice(scores)) for x in others]
    oracle = assemble(
        models.Unigram(vocabulary, 2, byte_fallback),
        normalizer=normalizers.Precompiled(CHARSMAP),
        pre_tokenizer=splitters.Sequence([splitters.WhitespaceSplit(), splitters.Metaspace()]),
        post_processor=processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 1)]),
        decoder=decoders.Metaspace(),
    )
    oracle.add_special_tokens(specials)
    return oracle


FAMILIES = {
    "gpt2": byte_level,
    "smollm": lambda: byte_level(splitters.Digits(individual_digits=True)),
    "llama3": lambda: byte_level(
        pattern=GPT4_PATTERN,
        ignore_merges=True,
        post_processor=processors.Sequence([processors.ByteLevel(), starting_with_bos(0)]),
    ),
    "qwen2": lambda: byte_level(
        pattern=GPT4_PATTERN.replace("{1,3}", ""), normalizer=normalizers.NFC()
    ),
    "tekken": lambda: byte_level(
        pattern=TEKKEN_PATTERN, ignore_merges=True, post_processor=starting_with_bos(0)
    ),
    "roberta": lambda: byte_level(
        add_prefix_space=True, post_processor=processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    ),
    "llama2": llama2,
    "mistral": lambda: llama(
        pre_tokenizer=splitters.Metaspace(prepend_scheme="first", split=False)
    ),
    "suffixed": lambda: affixed_bpe(decoders.BPEDecoder("</w>"), False, end_of_word_suffix="</w>"),
    "prefixed": lambda: affixed_bpe(decoders.WordPiece(), True, continuing_subword_prefix="##"),
    "bert": bert,
    "bert-cased": lambda: bert(lowercase=False),
    "t5": unigram,
    "unigram-bytes": lambda: unigram(byte_fallback=True),
    "word-level": lambda: assemble(
        models.WordLevel(unk_token="<unk>"),
        trainers.WordLevelTrainer(vocab_size=200, special_tokens=["<unk>"], show_progress=False),
        pre_tokenizer=splitters.WhitespaceSplit(),
    ),
}


@functools.cache
def family_json(name):
    return FAMILIES[name]().to_str()


def family(name):
    return tokenizers.Tokenizer.from_str(family_json(name))


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_equals_tokenizers(name, tmp_path):
    tokenizer, oracle = load(family(name), tmp_path)
    assert_same(tokenizer, oracle)
    for token, token_id in oracle.get_vocab().items():
        assert (tokenizer.token_to_id(token), tokenizer.id_to_token(token_id)) == (token_id, token)
    assert tokenizer.token_to_id("no such token") is None
    assert tokenizer.id_to_token(tokenizer.vocab_size) is None


def transparent(**components):
    """Its ids show each byte that reaches the model, and where each word starts."""
    tokens = BYTE_TOKENS + [chr(code) for code in range(32, 127) if chr(code) != "#"]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    model = models.BPE(vocabulary, [], byte_fallback=True, continuing_subword_prefix="#")
    return assemble(model, **components)


NORMALIZERS = [
    normalizers.NFC(),
    normalizers.NFD(),
    normalizers.NFKC(),
    normalizers.NFKD(),
    normalizers.Lowercase(),
    normalizers.StripAccents(),
    normalizers.Nmt(),
    normalizers.ByteLevel(),
    normalizers.BertNormalizer(),
    normalizers.BertNormalizer(False, False, strip_accents=False),
    normalizers.BertNormalizer(strip_accents=True, lowercase=False),
    normalizers.Precompiled(CHARSMAP),
    normalizers.Prepend("▁"),
    normalizers.Strip(left=True, right=False),
    normalizers.Strip(left=False, right=True),
    normalizers.Replace("ab", ""),
    normalizers.Replace(Regex(" {2,}"), " "),
    normalizers.Sequence([normalizers.NFD(), normalizers.Sequence([normalizers.NFC()])]),
]


@pytest.mark.parametrize("normalizer", NORMALIZERS, ids=lambda each: type(each).__name__)
def test_normalizers(normalizer, tmp_path):
    texts = [*random_texts(150), "".join(stable_characters()), "가\u11a7", "a\u0301\u0323\u0301"]
    assert_same_ids(*load(transparent(normalizer=normalizer), tmp_path), texts)


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PRE_TOKENIZERS = [
    splitters.BertPreTokenizer(),
    splitters.Whitespace(),
    splitters.WhitespaceSplit(),
    splitters.CharDelimiterSplit("a"),
    splitters.Digits(individual_digits=False),
    splitters.Digits(individual_digits=True),
    splitters.FixedLength(3),
    splitters.ByteLevel(add_prefix_space=True, use_regex=False),
    splitters.ByteLevel(add_prefix_space=False),
    splitters.Split("", "isolated"),
    *(splitters.Punctuation(behavior) for behavior in BEHAVIORS),
    *(splitters.Split(" ", each, invert) for each in BEHAVIORS for invert in (False, True)),
    *(splitters.Split(Regex("a*"), behavior) for behavior in BEHAVIORS),
    *(splitters.Metaspace("_", scheme) for scheme in ("always", "first", "never")),
    splitters.Sequence([splitters.WhitespaceSplit(), splitters.Metaspace(prepend_scheme="first")]),
]


@pytest.mark.parametrize("step", PRE_TOKENIZERS, ids=lambda each: type(each).__name__)
def test_pre_tokenizers(step, tmp_path):
    assert_same_ids(*load(transparent(pre_tokenizer=step), tmp_path), random_texts(150))


def test_a_text_that_loses_its_start_has_no_first_word(tmp_path):
    step = splitters.Metaspace(prepend_scheme="first")
    oracle = transparent(normalizer=normalizers.Strip(), pre_tokenizer=step)
    assert_same_ids(*load(oracle, tmp_path), random_texts(100))


PATTERNS = [
    *r"\s+ \S+ [^\s] [\S] \w+ \W [\w] \d+ \b \B. . ^. .$ \p{Han}+ \P{Greek} \p{Lu}".split(),
    *r"\p{N}{1,3}+ a{2}?b (ab){,2} [ab]{1,3}? a{x \u00e5|\v (?i)k|s (?<=a)b (?>a|ab)b".split(),
    r"[a[-b]c-]+",
    r" ?[^(\s|[.,!?…。，、।۔،])]+",  # noqa: RUF001
    r"[一-龥぀-ゟ゠-ヿ]+",  # noqa: RUF001
    GPT4_PATTERN,
    TEKKEN_PATTERN,
]


@pytest.mark.parametrize("pattern", PATTERNS, ids=range(len(PATTERNS)))
def test_patterns_mean_what_they_do_in_oniguruma(pattern, tmp_path):
    oracle = transparent(normalizer=normalizers.Replace(Regex(pattern), "|"))
    assert_same_ids(*load(oracle, tmp_path), [*random_texts(80), "".join(stable_characters())])


DECODERS = [
    [decoders.ByteFallback()],
    [decoders.Metaspace(prepend_scheme="never")],
    [decoders.WordPiece("▁", cleanup=False)],
    [decoders.CTC("a", "▁")],
    [decoders.CTC("a", "▁", cleanup=False)],
    [decoders.Strip("▁", 2, 0)],
    [decoders.Replace(Regex("[ab]+"), "-"), decoders.ByteFallback(), decoders.Metaspace()],
    [decoders.Fuse(), decoders.Replace("e▁", "!")],
    [decoders.Fuse(), decoders.Strip("▁", 2, 0), decoders.Metaspace()],
    [decoders.ByteLevel(), decoders.Replace("ab", "")],
]


@pytest.mark.parametrize("steps", DECODERS, ids=lambda steps: type(steps[-1]).__name__)
def test_decoders(steps, tmp_path):
    oracle = family("llama2")
    oracle.decoder = decoders.Sequence(steps)
    tokenizer, oracle = load(oracle, tmp_path)
    for text in random_texts(80):
        assert_same_text(tokenizer, oracle, oracle.encode(text).ids)


def test_stripping_the_end_waits_for_the_end(tmp_path):
    oracle = family("gpt2")
    oracle.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", 1, 2)])
    tokenizer, oracle = load(oracle, tmp_path)
    assert_same_text(tokenizer, oracle, oracle.encode("  the  fox   ").ids)


@pytest.mark.parametrize("name", ["gpt2", "llama2", "bert"])
@pytest.mark.parametrize("seed", range(6))
def test_added_tokens(name, seed, tmp_path):
    rng = random.Random(seed)
    oracle = family(name)
    for content in ["<mask>", "ab", "abab", "ba.", "THE", "naïve", "世界", "19"]:
        flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
        oracle.add_tokens([AddedToken(content, **{flag: rng.random() < 0.5 for flag in flags})])
    assert_same(*load(oracle, tmp_path), count=100)


def as_in_2020(document):
    model = document["model"]
    for key in ("type", "byte_fallback", "ignore_merges"):
        model.pop(key, None)
    if "merges" in model:
        model["merges"] = [" ".join(pair) for pair in model["merges"]]
    splits = document["pre_tokenizer"]
    for step in [document["decoder"] or {}, *splits.get("pretokenizers", [])]:
        step.pop("use_regex", None)
        if step.pop("prepend_scheme", None):
            del step["split"]
            step |= {"add_prefix_space": True, "str_rep": "▁"}


@pytest.mark.parametrize("name", ["gpt2", "bert", "t5", "word-level"])
def test_older_spellings(name, tmp_path):
    assert_same(*load(edited(family(name), as_in_2020), tmp_path), count=40)


def test_the_order_of_keys_does_not_matter(tmp_path):
    (tmp_path / "sorted").write_text(json.dumps(json.loads(family_json("gpt2")), sort_keys=True))
    assert_same(plait.load_tokenizer(tmp_path / "sorted"), family("gpt2"), count=20)


def assert_same_batch(batch, encodings):
    assert {x.dtype for x in batch.values()} == {plait.int64}
    assert {name: x.tolist() for name, x in batch.items()} == {
        "input_ids": [each.ids for each in encodings],
        "attention_mask": [each.attention_mask for each in encodings],
        "token_type_ids": [each.type_ids for each in encodings],
    }


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("max_length", [5, 12, 33])
def test_truncation_and_padding_by_option(side, max_length, tmp_path):
    tokenizer, oracle = load(family("bert"), tmp_path)
    oracle.enable_truncation(max_length, direction=side)
    oracle.enable_padding(direction=side)
    texts, pairs = random_texts(40), random_texts(40, seed=5)[::-1]
    options = {"max_length": max_length, "truncation_side": side, "padding_side": side}
    assert_same_batch(tokenizer.encode_batch(texts, **options), oracle.encode_batch(texts))
    expected = oracle.encode_batch(list(zip(texts, pairs, strict=True)))
    assert_same_batch(tokenizer.encode_batch(texts, pairs, **options), expected)
    oracle.enable_padding(direction=side, length=40)
    for text in texts:
        assert tokenizer.encode(text, pad_to=40, **options) == oracle.encode(text).ids


@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
@pytest.mark.parametrize("padding", [{"length": 30}, {"pad_to_multiple_of": 8, "pad_type_id": 1}])
def test_truncation_and_padding_from_the_file(strategy, padding, tmp_path):
    oracle = family("bert")
    oracle.enable_truncation(21, strategy=strategy, direction="left")
    oracle.enable_padding(direction="left", pad_id=4, pad_token="[MASK]", **padding)
    tokenizer, oracle = load(oracle, tmp_path)
    texts = random_texts(30)
    rows = [("a b", text) if strategy == "only_second" else (text, "a b") for text in texts]
    assert_same_batch(tokenizer.encode_batch(*zip(*rows, strict=True)), oracle.encode_batch(rows))
    for row in rows:
        assert tokenizer.encode(*row) == oracle.encode(*row).ids
        assert tokenizer.encode(*row, max_length=0, pad_to=0) == family("bert").encode(*row).ids
    assert tokenizer.pad_token_id == 4
    if strategy != "longest_first":
        with pytest.raises(plait.Error, match="truncates only the"):
            tokenizer.encode("a " * 30, "b " * 30)


@pytest.mark.parametrize("name", ["gpt2", "llama2", "mistral", "t5", "bert", "suffixed"])
def test_a_stream_continues_its_prompt(name, tmp_path):
    tokenizer, _ = load(family(name), tmp_path)
    for text in ["the quick brown fox", "the\n\n你好 👍🏽 fox ", *random_texts(20)]:
        ids = tokenizer.encode(text.replace("\ufffd", ""))
        whole = tokenizer.decode(ids)
        for cut in range(len(ids) + 1):
            start = tokenizer.decode(ids[:cut])
            if "\ufffd" not in start:
                assert start + "".join(streamed(tokenizer, ids[cut:], ids[:cut])) == whole


def test_a_stream_releases_each_character_when_it_is_whole(tmp_path):
    tokenizer, _ = load(family("gpt2"), tmp_path)
    ids = [tokenizer.token_to_id(token) for token in "aðŁĺĢb"]
    assert streamed(tokenizer, ids) == ["a", "", "", "", "😀", "b", ""]
    assert streamed(tokenizer, ids[:3]) == ["a", "", "", "\ufffd"]
    assert streamed(tokenizer, ids[3:], ids[:3]) == ["", "😀", "b", ""]

    tokenizer, _ = load(family("llama2"), tmp_path)
    ids = [tokenizer.token_to_id(token) for token in ["▁", "a", "▁", "b"]]
    assert streamed(tokenizer, ids) == ["", "a", " ", "b", ""]
    stream = tokenizer.stream(ids)
    assert [stream.put(ids[0]), stream.finish(), stream.finish()] == [" ", "", ""]
    with pytest.raises(plait.Error, match="has finished"):
        stream.put(0)


LONG_TEXTS = {
    "word": "ab" * 100_000,
    "spaces": " " * 200_000 + "a",
    "capitals": "A" * 200_000,
    "marks": "a" + "\u0301\u0323" * 50_000,
}


@pytest.mark.parametrize("name", ["llama3", "tekken", "qwen2", "llama2", "bert", "t5"])
def test_long_texts(name, tmp_path):
    assert_same_ids(*load(family(name), tmp_path), LONG_TEXTS.values())


def cpu_seconds(call, *arguments):
    return min(timeit.repeat(lambda: call(*arguments), timer=time.thread_time, repeat=2, number=1))


@pytest.mark.parametrize("name", ["llama3", "tekken", "qwen2", "llama2", "bert", "t5"])
def test_time_is_linear_in_the_text(name, tmp_path):
    """For 64 times the input, quadratic time would be 4,096 times as long."""
    tokenizer, _ = load(family(name), tmp_path)
    for unit in ["ab", "  ", " \n", "AA", "\u0301\u0323", "<s>", "👍🏽"]:
        short, long = unit * 500, unit * 500 * 64
        assert cpu_seconds(tokenizer.encode, long) < 512 * cpu_seconds(tokenizer.encode, short)
    stream = functools.partial(streamed, tokenizer)
    ids = tokenizer.encode("👍🏽" * 50, add_special_tokens=False)
    assert cpu_seconds(stream, ids * 64) < 512 * cpu_seconds(stream, ids)


def test_a_repeated_group_outgrows_the_default_stack(tmp_path):
    oracle = transparent(normalizer=normalizers.Replace(Regex("(?:a|b)+"), "|"))
    assert_same_ids(*load(oracle, tmp_path), [LONG_TEXTS["word"]])


def test_threads_share_a_tokenizer(tmp_path):
    tokenizer, oracle = load(family("llama3"), tmp_path)
    texts = [text * 50 for text in random_texts(60)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokenizer.encode, texts)) == [oracle.encode(x).ids for x in texts]


def test_arguments(tmp_path):
    tokenizer, _ = load(family("roberta"), tmp_path)
    ids = tokenizer.encode(" naïve".encode())
    for given in (tuple(ids), np.array(ids, np.int32), plait.tensor(ids), list(np.array(ids))):
        assert tokenizer.decode(given) == " naïve"
    assert tokenizer.decode([]) == ""
    assert tokenizer.encode_batch([])["input_ids"].shape == (0, 0)
    for call, error, message in [
        (lambda: tokenizer.encode(b"ab\xe4\xbd"), plait.Error, "UTF-8.* byte 2, which is 0xE4"),
        (lambda: tokenizer.encode(b"\xed\xa0\x80"), plait.Error, "not valid UTF-8"),
        (lambda: tokenizer.encode("\ud800"), UnicodeEncodeError, "surrogates"),
        (lambda: tokenizer.encode(["a"]), TypeError, "expected a str"),
        (lambda: tokenizer.encode("a", max_length=1), plait.Error, "alone take 2"),
        (lambda: tokenizer.encode("a", max_length=-1), plait.Error, "negative"),
        (lambda: tokenizer.encode("a", pad_to=-1), plait.Error, "pad_to must be"),
        (lambda: tokenizer.encode_batch("ab"), TypeError, "a list of str"),
        (lambda: tokenizer.encode_batch(["a", b"\xff"]), plait.Error, "text 1: .*UTF-8"),
        (lambda: tokenizer.encode_batch(["a", "b"], ["c"]), plait.Error, "2 texts but 1 pairs"),
        (lambda: tokenizer.encode_batch(["a"], []), plait.Error, "1 texts but 0 pairs"),
        (lambda: tokenizer.decode([-100]), plait.Error, "negative id -100"),
        (lambda: tokenizer.decode([ids]), plait.Error, "one row of integers"),
        (lambda: tokenizer.decode([0.5]), plait.Error, "one row of integers"),
    ]:
        with pytest.raises(error, match=message):
            call()


def replacing(pattern, content="x"):
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def sequence(steps):
    return {"normalizer": {"type": "Sequence", "normalizers": steps}}


def bpe(**fields):
    return {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []} | fields}


def precompiled(table):
    encoded = base64.b64encode(table).decode()
    return {"normalizer": {"type": "Precompiled", "precompiled_charsmap": encoded}}


BAD_FILES = [
    ({"model": None}, "not a tokenizer.json"),
    (bpe(type="Morfessor"), 'model "Morfessor" is not supported; these are: BPE, '),
    (bpe(dropout=0.1), "dropout is not supported"),
    (bpe(merges=["a b"]), 'needs the token "ab"'),
    (bpe(merges=["ab"]), "not two tokens"),
    (bpe(merges=[["a", "b", "a"]]), "must be two tokens"),
    (bpe(vocab={"a": -1}), "must map tokens to ids"),
    (bpe(vocab={"a": 0, "b": 0}), "both have the id 0"),
    (bpe(vocab={"a": 1 << 40}), "ids must be below 4194304"),
    (bpe(vocab={"a" * 5000: 0}), "5000 bytes, and the limit is 4096"),
    (bpe(vocab={"b": 0}, unk_token="?"), 'lacks "a", and has no unknown token'),
    (bpe(type="Unigram", vocab=[["a", -1]], unk_id=1), "the id 1, but there are 1"),
    (bpe(type="Unigram"), "2 tokens and 0 scores"),
    ({"pre_tokenizer": {"type": "UnicodeScripts"}}, '"UnicodeScripts" is not supported'),
    ({"decoder": {"type": "Morse"}}, 'decoder "Morse" is not supported'),
    ({"post_processor": {"type": "Other"}}, 'post_processor "Other" is not supported'),
    ({"normalizer": {"type": "Strip"}}, "normalizer is damaged: key 'strip_"),
    ({"normalizer": replacing("(a")}, "is invalid: missing closing parenthesis"),
    ({"normalizer": replacing(r"a\K")}, r"uses \K, which is not supported"),
    ({"normalizer": replacing("(?m:.)")}, "uses (?m, which is not supported"),
    ({"normalizer": replacing("[a&&b]")}, "uses && in a class"),
    ({"normalizer": replacing("(a|aa)+[bc]")}, "match limit exceeded"),
    ({"normalizer": replacing("a", "b" * 300)}, "300 bytes, and the limit is 256"),
    (sequence([replacing("a", "aaaa")] * 30), "more than 64 times as long"),
    (sequence([{"type": "NFC"}] * 300), "more than 256 normalizers"),
    (precompiled(CHARSMAP[:100]), "character map is damaged"),
    (precompiled(charsmap({"a": "b"})[:-2]), "points to no replacement"),
    ({"padding": {"strategy": {"Fixed": 1 << 40}, "pad_id": 0}}, "from 0 to 16777216"),
    ({"version": json.loads("[" * 100 + "]" * 100)}, "nested more than 64 deep"),
]


@pytest.mark.parametrize(("fields", "message"), BAD_FILES, ids=[row[1] for row in BAD_FILES])
def test_bad_files_are_refused(fields, message, tmp_path):
    (tmp_path / "bad.json").write_text(json.dumps(bpe() | fields))
    with pytest.raises(plait.Error, match=re.escape(message)):
        plait.load_tokenizer(tmp_path / "bad.json").encode("a" * 60)


def works(path):
    """Anything but a result or a plait.Error fails the test."""
    with contextlib.suppress(plait.Error):
        tokenizer = plait.load_tokenizer(path)
        ids = tokenizer.encode(" ".join(WORDS), "a\u0301", pad_to=0)
        return "".join(streamed(tokenizer, ids)) == tokenizer.decode(ids)
    return False


@pytest.mark.parametrize("name", ["llama3", "mistral", "bert", "t5"])
def test_damaged_json_works_or_is_refused(name, tmp_path):
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(60):
        document = json.loads(family_json(name))
        # The vocabulary would otherwise take nearly all of the damage.
        tables = {key: document["model"].pop(key, None) for key in ("vocab", "merges")}
        with_one_value_changed(document, rng)
        if isinstance(document["model"], dict):
            document["model"] |= tables
        (tmp_path / "damaged.json").write_text(json.dumps(document))
        outcomes.add(works(tmp_path / "damaged.json"))
    assert outcomes == {False, True}


def test_what_is_no_tokenizer_is_refused(tmp_path):
    with pytest.raises(plait.Error, match=r"has no tokenizer\.json.*save_pretrained"):
        plait.load_tokenizer(tmp_path)
    for content, message in [(family_json("gpt2")[:-1], "not valid JSON"), ("a\nb", "or a GGUF")]:
        (tmp_path / "tokenizer.json").write_text(content)
        with pytest.raises(plait.Error, match=rf"tokenizer\.json: .*{message}"):
            plait.load_tokenizer(tmp_path)


def folder_with(folder, **files):
    load(family("llama3"), folder)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return plait.load_tokenizer(folder)


def test_a_folder_gives_roles_and_settings(tmp_path):
    tokenizer = folder_with(tmp_path)
    assert tokenizer.special_tokens == {}
    assert (tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.chat_template) == (None,) * 3

    templates = [{"name": "rag", "template": "R"}, {"name": "default", "template": "D"}]
    tokenizer = folder_with(
        tmp_path,
        tokenizer_config={"eos_token": "a", "padding_side": "left", "chat_template": templates},
        special_tokens_map={"eos_token": {"content": "</s>"}, "pad_token": None},
        config={"bos_token_id": 0, "eos_token_id": 7},
    )
    assert tokenizer.special_tokens == {"bos_token": "<s>", "eos_token": "</s>"}
    assert (tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id) == (0, 1, None)
    assert tokenizer.encode_batch(["", "a"])["input_ids"].tolist()[0] == [1, 0]
    assert tokenizer.chat_template == "D"
    (tmp_path / "chat_template.jinja").write_text("J")
    assert plait.load_tokenizer(tmp_path).chat_template == "J"


CHAT_TEMPLATE = """{{ bos_token }}{{ strftime_now("%Y") }} {{ tools | tojson }} {{ mood }}
{% for message in messages %}
    {% if message.role == "skip" %}{% continue %}{% elif message.role == "stop" %}{% break %}
    {% elif message.role == "bad" %}{{ raise_exception("no such role") }}{% endif %}
    {% generation %}
{{ message | tojson(indent=2) }}{{ eos_token }}
    {% endgeneration %}
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}
"""
CHAT = [
    {"role": "user", "content": "<naïve> & 世界", "name": None},
    {"role": "skip", "content": "a"},
    {"role": "assistant", "content": "the fox"},
    {"role": "stop", "content": "b"},
    {"role": "bad", "content": "c"},
]


def assert_same_chat(tokenizer, oracle, messages, **variables):
    for adds in (False, True):
        options = {"add_generation_prompt": adds, **variables}
        text = oracle.apply_chat_template(messages, tokenize=False, **options)
        assert tokenizer.apply_chat_template(messages, tokenize=False, **options) == text
        ids = oracle.apply_chat_template(messages, return_dict=False, **options)
        assert tokenizer.apply_chat_template(messages, **options) == ids


def test_chat_templates_render_as_in_transformers(tmp_path):
    from transformers import PreTrainedTokenizerFast

    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": CHAT_TEMPLATE}
    tokenizer = folder_with(tmp_path, tokenizer_config=settings)
    oracle = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    assert_same_chat(tokenizer, oracle, CHAT)
    assert_same_chat(tokenizer, oracle, CHAT, mood="calm", tools=[{"z": 1, "a": "é"}])
    assert str(datetime.now().year) in tokenizer.apply_chat_template(CHAT, tokenize=False)


def test_chat_errors(tmp_path, monkeypatch):
    tokenizer = folder_with(tmp_path)
    for template, message in [
        (None, "has no chat template"),
        (CHAT_TEMPLATE, "no such role"),
        ("{% if %}", "the chat template failed"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
    ]:
        with pytest.raises(plait.Error, match=message):
            tokenizer.apply_chat_template(CHAT[-1:], chat_template=template)
    with pytest.raises(TypeError, match="a list of dicts"):
        tokenizer.apply_chat_template("Hello", chat_template="a")
    monkeypatch.delitem(sys.modules, "plait._chat")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r"plait\[chat\]"):
        tokenizer.apply_chat_template(CHAT)


def write_gguf(path, oracle, **metadata):
    """Converts a tokenizer as llama.cpp does. `metadata` goes under "tokenizer.ggml."."""
    document = json.loads(oracle.to_str())
    tokens = [oracle.id_to_token(i) for i in range(oracle.get_vocab_size())]
    types = [gguf.TokenType.BYTE if x in BYTE_TOKENS else gguf.TokenType.NORMAL for x in tokens]
    for added in document["added_tokens"]:
        is_special = added["special"]
        types[added["id"]] = gguf.TokenType.CONTROL if is_special else gguf.TokenType.USER_DEFINED
    fields = {"tokens": tokens, "token_type": [int(each) for each in types]}
    if metadata.get("model") == "gpt2":
        fields["merges"] = [" ".join(pair) for pair in document["model"]["merges"]]
    elif metadata.get("model") == "llama":
        fields["scores"] = [-float(i) for i in range(len(tokens))]
    elif metadata.get("model") == "t5":
        scores = [score for _, score in document["model"]["vocab"]]
        fields["scores"] = scores + [0.0] * (len(tokens) - len(scores))
    elif metadata.get("model") == "bert":
        fields["tokens"] = [
            x if kind == gguf.TokenType.CONTROL else x[2:] if x.startswith("##") else f"▁{x}"
            for x, kind in zip(tokens, types, strict=True)
        ]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_chat_template("{{ eos_token }}")
    for name, value in (fields | metadata).items():
        kind = gguf.GGUFValueType.ARRAY if name == "precompiled_charsmap" else None
        kind = kind or gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"tokenizer.ggml.{name}", value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def as_sentencepiece(document):
    """As transformers converts it: each split of a token is a merge, in the order of the ids."""
    vocabulary = document["model"]["vocab"]
    splits = ([x[:i], x[i:]] for x in sorted(vocabulary, key=vocabulary.get) for i in range(len(x)))
    document["model"]["merges"] = [pair for pair in splits if all(x in vocabulary for x in pair)]


def with_exact_scores(document):
    """Multiples of 1/64 are the same in JSON and in float32, so that ties stay ties."""
    document["model"]["vocab"] = [[x, round(y * 64) / 64] for x, y in document["model"]["vocab"]]


BYTE_LEVEL_IDS = {"model": "gpt2", "bos_token_id": 0, "eos_token_id": 1}
BERT_IDS = {"model": "bert", "unknown_token_id": 1, "bos_token_id": 2, "seperator_token_id": 3}
GGUF_METADATA = {
    "gpt2": BYTE_LEVEL_IDS | {"pre": "gpt-2"},
    "smollm": BYTE_LEVEL_IDS | {"pre": "smollm"},
    "llama3": BYTE_LEVEL_IDS | {"pre": "llama-bpe"},
    "qwen2": BYTE_LEVEL_IDS | {"pre": "qwen2"},
    "tekken": BYTE_LEVEL_IDS | {"pre": "tekken"},
    "llama2": {"model": "llama"},
    "bert": BERT_IDS,
    "bert-cased": BERT_IDS,
    "t5": {
        "model": "t5",
        "add_space_prefix": True,
        "remove_extra_whitespaces": True,
        "precompiled_charsmap": CHARSMAP,
    },
}


@pytest.mark.parametrize("name", GGUF_METADATA)
def test_gguf_vocabularies_equal_their_originals(name, tmp_path):
    oracle = family(name)
    if edit := {"llama2": as_sentencepiece, "t5": with_exact_scores}.get(name):
        _, oracle = load(edited(oracle, edit), tmp_path)
    oracle.add_tokens([AddedToken("<mask>", normalized=False)])
    tokenizer = plait.load_tokenizer(write_gguf(tmp_path / "a.gguf", oracle, **GGUF_METADATA[name]))
    texts = random_texts(200, seed=1)
    assert_same_ids(tokenizer, oracle, texts)
    for text in texts[:50]:
        assert_same_text(tokenizer, oracle, oracle.encode(text).ids)


def test_gguf_settings(tmp_path):
    settings = {"add_bos_token": False, "add_eos_token": True, "add_space_prefix": False}
    path = write_gguf(tmp_path / "a.gguf", family("llama2"), model="llama", **settings)
    tokenizer = plait.load_tokenizer(path)
    assert tokenizer.special_tokens == {
        "bos_token": "<s>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
    }
    assert tokenizer.encode("a") == [tokenizer.token_to_id("a"), 2]
    assert tokenizer.decode(tokenizer.encode(" a")) == " a"
    assert tokenizer.apply_chat_template(CHAT) == [2]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "without a tokenizer"),
        ({"model": "rwkv"}, 'tokenizer model "rwkv" is not supported'),
        ({"model": "gpt2"}, "does not name its pre-tokenizer"),
        ({"model": "gpt2", "pre": "viking"}, 'pre-tokenizer "viking" is not supported'),
        ({"model": "llama", "scores": [0.0]}, "900 tokens but 1 scores"),
        ({"model": "llama", "scores": [float("nan")] * 900}, "NaN"),
        ({"model": "llama", "token_type": [1]}, "900 tokens but 1 token types"),
    ],
)
def test_bad_gguf_vocabularies_are_refused(metadata, message, tmp_path):
    with pytest.raises(plait.Error, match=message):
        plait.load_tokenizer(write_gguf(tmp_path / "a.gguf", family("gpt2"), **metadata))


@pytest.mark.parametrize("name", ["llama3", "llama2", "bert", "t5"])
def test_a_damaged_gguf_file_works_or_is_refused(name, tmp_path):
    whole = write_gguf(tmp_path / "a.gguf", family(name), **GGUF_METADATA[name]).read_bytes()
    path, rng = tmp_path / "damaged.gguf", random.Random(0)
    outcomes = set()
    for _ in range(60):
        position = rng.randrange(4, len(whole) - 32)
        path.write_bytes(whole[:position])
        with pytest.raises(plait.Error, match="truncated"):
            plait.load_tokenizer(path)
        path.write_bytes(whole[:position] + rng.randbytes(1) + whole[position + 1 :])
        outcomes.add(works(path))
    assert outcomes == {False, True}


SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each with its end-of-text token.
HUB = {
    SMOLLM: "<|im_end|>",
    "distilbert/distilgpt2": "<|endoftext|>",
    "google-t5/t5-small": "</s>",
    "sentence-transformers/all-MiniLM-L6-v2": None,
    "FacebookAI/xlm-roberta-base": "</s>",
    "FacebookAI/roberta-base": "</s>",
    "google-bert/bert-base-cased": None,
    "openai/whisper-tiny": "<|endoftext|>",
}


def download(repository):
    from huggingface_hub import snapshot_download

    names = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"]
    folder = snapshot_download(repository, allow_patterns=names)
    return folder, tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")


@pytest.mark.zoo
@pytest.mark.parametrize("repository", HUB)
def test_published_tokenizers(repository):
    folder, oracle = download(repository)
    tokenizer = plait.load_tokenizer(folder)
    assert tokenizer.special_tokens.get("eos_token") == HUB[repository]
    assert_same(tokenizer, oracle, count=3000)
    oracle.no_truncation()
    for text in ["".join(stable_characters()), *LONG_TEXTS.values()]:
        assert tokenizer.encode(text, max_length=0) == oracle.encode(text).ids


@pytest.mark.zoo
def test_smollm_chats_from_its_folder_and_encodes_from_gguf(tmp_path):
    from transformers import AutoTokenizer

    folder, oracle = download(SMOLLM)
    assert_same_chat(plait.load_tokenizer(folder), AutoTokenizer.from_pretrained(folder), CHAT)
    path = write_gguf(tmp_path / "a.gguf", oracle, model="gpt2", pre="smollm")
    assert_same(plait.load_tokenizer(path), oracle, count=1000)
