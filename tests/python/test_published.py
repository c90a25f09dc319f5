"""Published models on real input, against ONNX Runtime: as they come, and as plait saves them."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageDraw, ImageFont

import plait
import published
import zoo
from exports import save
from onnx_graphs import assert_close, f32, i64, run
from speech import PHONEMES, VOICE, speech_between_pauses, utterance

pytestmark = pytest.mark.zoo

TOLERANCE = 1e-4
ROOT = Path(__file__).parents[2]


def oracle(path):
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: session.run(None, inputs)


@pytest.fixture(params=["loaded", "saved_and_loaded", "saved_for_onnx_runtime"])
def prepare(request, device, tmp_path):
    """Turns a path into a function from arrays by name to a list of arrays."""

    def runner(path):
        if request.param != "loaded":
            path = save(plait.load(path), tmp_path)
        if request.param == "saved_for_onnx_runtime":
            return oracle(path)
        model = plait.load(path)
        return lambda inputs: run(model, inputs)

    return runner


def assert_same(actual, expected, tolerance=TOLERANCE):
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, tolerance)


def printed(lines, width, height):
    """Black text on white, as PP-OCR takes it."""
    page = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(page).text((8, 4), lines, "black", ImageFont.load_default(32), spacing=40)
    return f32(page).transpose(2, 0, 1)[None] / 127.5 - 1


def test_the_ocr_detector(prepare):
    path = published.from_wheel(published.OCR, "*_det_infer.onnx")
    ours, theirs = prepare(path), oracle(path)
    for size in [(320, 160), (480, 256)]:
        inputs = {"x": printed("Platform 9\nLeaves at 11:00", *size)}
        (text_map,) = ours(inputs)
        assert_same([text_map], theirs(inputs), 1e-3)  # A steep sigmoid ends it.
        assert 0.02 < (text_map > 0.5).mean() < 0.3


def test_the_ocr_recogniser(prepare):
    path = published.from_wheel(published.OCR, "*_rec_infer.onnx")
    alphabet = ["", *plait.load(path).metadata["character"].splitlines(), " "]
    ours, theirs = prepare(path), oracle(path)
    for word, width in [("Platform", 160), ("Departures2026", 320)]:
        inputs = {"x": printed(word, width, 48)}
        (chances,) = ours(inputs)
        assert_same([chances], theirs(inputs))
        best = chances[0].argmax(-1)
        assert "".join(alphabet[i] for i in best[np.diff(best, prepend=0) != 0]).strip() == word


def test_a_piper_voice(prepare):
    path = published.from_hub("rhasspy/piper-voices", VOICE)
    ours, theirs = prepare(path), oracle(path)
    for inputs in utterance(PHONEMES), utterance(PHONEMES[:16], 1.3):
        assert_same(ours(inputs), theirs(inputs), 1e-3)


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero_carries_its_state_across_chunks(prepare, rate):
    path = published.from_wheel(published.SILERO, "silero_vad.onnx")
    sound, chunk, context = speech_between_pauses(rate), rate * 32 // 1000, rate * 4 // 1000

    def listen(model):
        state, chances = np.zeros((2, 1, 128), np.float32), []
        for end in range(context + chunk, sound.size, chunk):
            heard = sound[None, end - chunk - context : end]
            chance, state = model({"input": heard, "state": state, "sr": i64(rate)})
            chances.append(chance.item())
        return f32(chances), state

    chances, state = listen(prepare(path))
    assert_same([chances, state], listen(oracle(path)))
    speaks = chances > 0.5
    assert not speaks[:20].any() and not speaks[-10:].any() and speaks[40:-40].mean() > 0.8


def test_magika(prepare):
    path = published.from_wheel(published.MAGIKA, "model.onnx")
    config = json.loads(path.with_name("config.min.json").read_text())
    kinds = {
        "python": "benchmarks/zoo.py",
        "cpp": "src/core/graph/op.cpp",
        "png": "examples/cat.png",
    }
    contents = [(ROOT / name).read_bytes().strip() for name in kinds.values()]
    ends = [[*each[: config["beg_size"]], *each[-config["end_size"] :]] for each in contents]
    inputs = {"bytes": np.array(ends, np.int32)}
    (chances,) = prepare(path)(inputs)
    assert_same([chances], oracle(path)(inputs))
    assert [config["target_labels_space"][i] for i in chances.argmax(1)] == list(kinds)


def test_distilgpt2_decodes_the_same_tokens(prepare):
    from transformers import AutoTokenizer

    path = published.distilgpt2()
    prompt = AutoTokenizer.from_pretrained(published.DISTILGPT2).encode(
        "The old bridge was built in"
    )
    tokens = published.decode(prepare(path), prompt, 30)
    assert tokens.tolist() == published.decode(oracle(path), prompt, 30).tolist()
    assert len(set(tokens)) > 8


def test_distilgpt2_generates_without_glue(device):
    path, prompts = published.distilgpt2(), [[464, 1468, 7696, 373], [7454]]
    expected = [published.decode(oracle(path), prompt, 20).tolist() for prompt in prompts]
    assert plait.generate(plait.load(path), prompts, 20) == expected


def test_quantised_minilm(prepare):
    from transformers import AutoTokenizer

    path = published.from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    tokenize = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ours, theirs = prepare(path), oracle(path)
    unquantised = oracle(zoo.MODELS["minilm"].onnx())
    for text in (["A cat sits on the mat."], (ROOT / "LICENSE").read_text().split("\n\n")):
        inputs = dict(tokenize(text, padding=True, return_tensors="np"))
        actual, expected, exact = (model(inputs)[0] for model in (ours, theirs, unquantised))
        # A last bit can tip one code over, and that tips others in each later layer. So the answers
        # are either the same, or nearer each other than quantisation has left them to the truth.
        assert np.linalg.norm(actual - expected) < 0.75 * np.linalg.norm(exact - expected)
        a, b = (
            y.mean(1) / np.linalg.norm(y.mean(1), axis=1, keepdims=True) for y in (actual, expected)
        )
        assert (a * b).sum(1).min() > 0.995
