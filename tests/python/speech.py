"""A sentence as a Piper voice speaks it, for the models that take speech."""

import json
from functools import cache

import numpy as np
import onnxruntime

import published
from onnx_graphs import f32, i64

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE_RATE = 22050
# "The quick brown fox jumps over the lazy dog."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001


def utterance(phonemes, length_scale=1):
    """Piper's inputs, with both its noises set to zero."""
    config = published.from_hub("rhasspy/piper-voices", VOICE + ".json")
    codes = json.loads(config.read_text(encoding="utf-8"))["phoneme_id_map"]
    ids = [i for letter in "^" + phonemes for i in codes[letter] + codes["_"]] + codes["$"]
    return {
        "input": i64([ids]),
        "input_lengths": i64([len(ids)]),
        "scales": f32([0, length_scale, 0]),
    }


@cache
def speech_between_pauses(rate):
    voice = onnxruntime.InferenceSession(published.from_hub("rhasspy/piper-voices", VOICE))
    sound = voice.run(None, utterance(PHONEMES))[0].ravel()
    places = np.arange(0, sound.size, VOICE_RATE / rate)
    return np.pad(f32(np.interp(places, np.arange(sound.size), sound)), rate)
