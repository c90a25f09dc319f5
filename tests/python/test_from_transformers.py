"""from_transformers(), against transformers itself."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch

import plait
import published
import zoo
from onnx_graphs import assert_close, floats
from processes import run_python
from speech import speech_between_pauses

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

# One token, and more than the sliding windows below.
PROMPTS = [[11], [12, 40, 7, 55], [9, 33, 21, 8, 60, 14, 72, 5, 18]]
TOKENS = {"vocab_size": 100, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
PLAIN = TOKENS | SMALL | {"initializer_range": 0.2}
LLAMA = PLAIN | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
WINDOW = {"sliding_window": 4}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
BART = TOKENS | {"d_model": 32, "init_std": 0.3, "decoder_start_token_id": 1}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}
BART |= {"forced_eos_token_id": None}
T5 = TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
T5 |= {"decoder_start_token_id": 0, "initializer_factor": 3.0}
VIT = SMALL | {"intermediate_size": 48, "image_size": 16, "patch_size": 8, "initializer_range": 0.2}
BERT = PLAIN | {"intermediate_size": 48}


def tiny(task, kind, **options):
    import transformers

    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(options))
    return zoo.seeded(lambda: getattr(transformers, f"AutoModel{task}").from_config(config))


def table(rows, quick):
    """Only the rows named in `quick` run in `make test`."""
    return [pytest.param(x, marks=() if x in quick else pytest.mark.zoo) for x in rows]


def greedy(module, prompt, count, **options):
    """The new tokens that transformers gives for one prompt."""
    x = torch.tensor(prompt)[None]
    if not x.is_floating_point():
        options["attention_mask"] = torch.ones_like(x)
    # Otherwise Whisper strips its start and stop tokens.
    options |= {"return_dict_in_generate": True, "output_logits": True}
    result = module.generate(x, max_new_tokens=count, do_sample=False, num_beams=1, **options)
    return result.sequences[0, -len(result.logits) :].tolist()


def check_tokens(model, module, prompts=PROMPTS, count=8):
    expected = [greedy(module, prompt, count) for prompt in prompts]
    for prompt, tokens in zip(prompts, expected, strict=True):
        assert plait.generate(model, prompt, max_new_tokens=count) == tokens
    assert plait.generate(model, prompts, max_new_tokens=count) == expected


def check_outputs(model, module, **inputs):
    with torch.no_grad():
        expected = module(**{name: torch.from_numpy(x) for name, x in inputs.items()})
    outputs = model.run(inputs)
    tensors = [name for name, x in expected.items() if torch.is_tensor(x)]
    for name in ["logits"] if module.can_generate() else tensors:
        assert_close(outputs[name].numpy(), expected[name].numpy(), 1e-4)


def ids(*shape):
    return np.random.default_rng(shape).integers(3, 100, shape)


@pytest.fixture
def exports():
    with mock.patch.object(torch.export, "export", wraps=torch.export.export) as export:
        yield export


DECODERS = {
    "gpt2": ("gpt2", PLAIN),
    "mistral": ("mistral", LLAMA | WINDOW),
    "llama": ("llama", LLAMA),
    "eager llama": ("llama", LLAMA | {"attn_implementation": "eager"}),
    "qwen2": ("qwen2", LLAMA),
    "qwen3": ("qwen3", LLAMA),
    "gemma": ("gemma", LLAMA),
    "gemma2": ("gemma2", LLAMA | MIXED | {"attn_implementation": "eager"}),
    "gemma3": ("gemma3_text", LLAMA | MIXED),
    "olmo2": ("olmo2", LLAMA),
    "phi": ("phi", LLAMA),
    "phi3": ("phi3", LLAMA),
    "starcoder2": ("starcoder2", LLAMA | WINDOW),
    "qwen3_moe": ("qwen3_moe", LLAMA | {"num_experts": 4, "num_experts_per_tok": 2}),
    "mixtral": ("mixtral", LLAMA | {"num_local_experts": 4}),
    "gpt_neox": ("gpt_neox", BERT),
    "gpt_neo": (
        "gpt_neo",
        PLAIN | {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    ),
    "gptj": ("gptj", PLAIN | {"rotary_dim": 4}),
    "gpt_bigcode": ("gpt_bigcode", PLAIN),
    "opt": ("opt", TOKENS | SMALL | {"ffn_dim": 48, "init_std": 0.2}),
    "falcon": ("falcon", PLAIN),
    "bloom": ("bloom", PLAIN),
    "mpt": ("mpt", PLAIN),
}


@pytest.mark.parametrize("name", table(DECODERS, ["gpt2", "mistral"]))
def test_language_models(name, device, exports):
    kind, options = DECODERS[name]
    module = tiny("ForCausalLM", kind, **options)
    model = plait.from_transformers(module)
    assert exports.call_count == 1
    check_outputs(model, module, input_ids=ids(2, 9))
    check_tokens(model, module)


SEQ2SEQ = {
    "t5": ("t5", T5),
    "eager t5": ("t5", T5 | {"attn_implementation": "eager", "feed_forward_proj": "gated-gelu"}),
    "mt5": ("mt5", T5),
    "bart": ("bart", BART),
    "mbart": ("mbart", BART),
    "marian": ("marian", BART),
    "pegasus": ("pegasus", BART),
    "m2m_100": ("m2m_100", BART),
}


@pytest.mark.parametrize("name", table(SEQ2SEQ, ["t5"]))
def test_encoder_decoders(name, device, exports):
    kind, options = SEQ2SEQ[name]
    module = tiny("ForSeq2SeqLM", kind, **options)
    model = plait.from_transformers(module)
    assert exports.call_count == 2
    mask = np.int64(np.arange(7) < [[7], [4]])
    source = {"input_ids": ids(2, 7), "attention_mask": mask}
    check_outputs(model, module, **source, decoder_input_ids=ids(2, 5))
    check_tokens(model, module)


def audio_model():
    sizes = {"num_mel_bins": 6, "max_source_positions": 10, "max_target_positions": 30}
    module = tiny("ForSpeechSeq2Seq", "whisper", **BART, **sizes, begin_suppress_tokens=None)
    return module, "input_features", floats(3, 6, 20)


def image_model():
    text = {"model_type": "trocr", **BART}
    parts = {"encoder": {"model_type": "vit", **VIT, "hidden_size": 24}, "decoder": text}
    module = tiny("ForImageTextToText", "vision-encoder-decoder", **parts)
    module.generation_config.decoder_start_token_id = 1
    return module, "pixel_values", floats(3, 3, 16, 16)


@pytest.mark.parametrize("make", [audio_model, pytest.param(image_model, marks=pytest.mark.zoo)])
def test_encoders_of_floats(make, device):
    module, name, x = make()
    model = plait.from_transformers(module)
    check_outputs(model, module, **{name: x}, decoder_input_ids=ids(3, 5))
    expected = [greedy(module, row, 6) for row in x]
    assert plait.generate(model, x, max_new_tokens=6) == expected
    assert plait.generate(model, x[:1], max_new_tokens=6) == expected[:1]


def text(batch, length):
    mask = np.int64(np.arange(length) < length - np.arange(batch)[:, None])
    return {"input_ids": ids(batch, length), "attention_mask": mask}


def pairs(batch, length):
    return text(batch, length) | {"token_type_ids": ids(batch, length) % 2}


def ended(batch, length):
    return text(batch, length + 1) | {"input_ids": np.append(ids(batch, length), [[2]] * batch, 1)}


def translated(batch, length):
    return text(batch, length) | {"decoder_input_ids": ids(batch, 2 * length - 1)}


def images(batch, size):
    return {"pixel_values": floats(batch, 3, size, size)}


def captioned(batch, length):
    return text(batch, length) | images(length, 16)


def waves(batch, length):
    return {"input_values": floats(batch, length * 200 + 600)}


RESNET = {"hidden_sizes": [8, 16], "depths": [1, 1], "embedding_size": 8}
WAV2VEC2 = BERT | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8}
OTHERS = {
    "bert": ("", "bert", BERT, pairs),
    "vit": ("ForImageClassification", "vit", VIT, lambda batch, _: images(batch, 16)),
    "roberta": ("ForMaskedLM", "roberta", BERT | {"type_vocab_size": 1}, text),
    "distilbert": ("ForQuestionAnswering", "distilbert", PLAIN | {"hidden_dim": 48}, text),
    "mpnet": ("", "mpnet", BERT, text),
    "modernbert": ("", "modernbert", BERT | {"local_attention": 4}, text),
    "llama": ("ForSequenceClassification", "llama", LLAMA, text),
    "t5 encoder": ("ForTextEncoding", "t5", T5, text),
    "t5": ("", "t5", T5, translated),
    "bart": ("ForSequenceClassification", "bart", BART, ended),
    "clip": ("", "clip", {"text_config": BERT, "vision_config": VIT}, captioned),
    "resnet": ("ForImageClassification", "resnet", RESNET, lambda n, size: images(n, 31 + size)),
    "wav2vec2": ("ForCTC", "wav2vec2", WAV2VEC2, waves),
}


@pytest.mark.parametrize("name", table(OTHERS, ["bert", "vit"]))
def test_models_that_do_not_generate(name, device, exports):
    task, kind, options, inputs = OTHERS[name]
    module = tiny(task, kind, **options)
    model = plait.from_transformers(module)
    # BART's classifier is exported again for small sizes.
    assert exports.call_count == 1 or name == "bart"
    for batch, length in [(1, 1), (3, 9), (1, 4)]:
        check_outputs(model, module, **inputs(batch, length))


def test_the_module_is_left_as_it_was():
    module = tiny("ForCausalLM", "llama", **LLAMA | {"num_hidden_layers": 1}).train()
    module.model.norm.eval()
    before = copy.deepcopy(module)
    model = plait.from_transformers(module, device="cpu")
    assert [x.training for x in module.modules()] == [x.training for x in before.modules()]
    assert module.config == before.config
    assert module.generation_config == before.generation_config
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)

    # The Model has the module's names for its weights, but copies of their values.
    torch.nn.init.zeros_(module.model.norm.weight)
    check_tokens(model, before.eval(), count=4)
    model.load_state_dict({"model.norm.weight": torch.zeros(32)}, strict=False)
    check_tokens(model, module.eval(), count=4)
    with pytest.raises(plait.Error, match="from_torch"):
        model.train()


@pytest.mark.zoo
@pytest.mark.parametrize(
    ("kind", "options"),
    [("openai-gpt", PLAIN), ("lfm2", LLAMA | {"layer_types": ["conv", "full_attention"]})],
)
def test_a_model_without_a_key_value_cache_warns(kind, options, device):
    module = tiny("ForCausalLM", kind, **options)
    with pytest.warns(UserWarning, match="runs the whole text again for each token"):
        model = plait.from_transformers(module)
    check_tokens(model, module)


@pytest.mark.zoo
@pytest.mark.parametrize(("name", "served"), [("gpt2", 16), ("mpt", 15), ("gpt_neo", 14)])
def test_a_text_fills_the_context(name, served, device):
    kind, options = DECODERS[name]
    limit = "max_seq_len" if name == "mpt" else "max_position_embeddings"
    module = tiny("ForCausalLM", kind, **options | {limit: 16, "eos_token_id": None})
    model = plait.from_transformers(module)
    assert plait.generation_config(model).context_length == served
    for prompt in (PROMPTS[1], ids(served).tolist()):
        assert plait.generate(model, prompt) == greedy(module, prompt, served + 1 - len(prompt))


@pytest.mark.zoo
def test_a_text_ends_where_its_rotary_frequencies_would_change(device):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 100.0}
    module = tiny("ForCausalLM", "llama", **LLAMA, rope_parameters=rope, max_position_embeddings=12)
    model = plait.from_transformers(module)
    assert plait.generate(model, PROMPTS[2], 20) == greedy(module, PROMPTS[2], 4)
    with pytest.raises(plait.Error, match="sizes of 0 to 12 on axis 1, but has 13"):
        model(ids(1, 13))


def test_what_it_cannot_take():
    with pytest.raises(plait.Error, match="PreTrainedModel, but was given a Linear"):
        plait.from_transformers(torch.nn.Linear(2, 2))
    module = tiny("", "bert", **BERT)
    module.main_input_name = "past_values"
    with pytest.raises(plait.Error, match=r'BertModel: the shape of its input "past_values"'):
        plait.from_transformers(module)


def test_importing_plait_does_not_import_transformers():
    run_python("import sys, plait; assert not {'torch', 'transformers'} & set(sys.modules)")


def pretrained(task, name):
    import transformers

    module = getattr(transformers, f"AutoModel{task}").from_pretrained(name, dtype=torch.float32)
    return module, transformers.AutoProcessor.from_pretrained(name)


@pytest.mark.zoo
def test_distilgpt2(device):
    module, tokenizer = pretrained("ForCausalLM", published.DISTILGPT2)
    prompts = tokenizer(["The old bridge was built in", "Once"]).input_ids
    check_tokens(plait.from_transformers(module), module, prompts, 40)


@pytest.mark.zoo
def test_t5_small(device):
    module, tokenizer = pretrained("ForSeq2SeqLM", "google-t5/t5-small")
    texts = [
        "translate English to German: The house is wonderful.",
        "translate English to French: The old bridge was built in 1850, and is still in use.",
    ]
    model, prompts = plait.from_transformers(module), tokenizer(texts).input_ids
    check_tokens(model, module, prompts, 40)
    assert tokenizer.decode(plait.generate(model, prompts[0])) == "Das Haus ist wunderbar.</s>"


@pytest.mark.zoo
def test_whisper_tiny(device):
    module, processor = pretrained("ForSpeechSeq2Seq", "openai/whisper-tiny")
    sound = speech_between_pauses(16000)
    features = processor([sound, sound[:36000]], sampling_rate=16000, return_tensors="np")
    rows = plait.generate(plait.from_transformers(module), features.input_features, 40)
    assert rows == [greedy(module, row, 40) for row in features.input_features]
    assert processor.decode(rows[0]).startswith(" The quick brown")

    module.generation_config.language, module.generation_config.task = "de", "transcribe"
    german = plait.generate(plait.from_transformers(module), features.input_features[:1], 12)
    assert german == [greedy(module, features.input_features[0], 12)] != [rows[0][:12]]
