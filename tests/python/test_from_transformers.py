"""from_transformers(), against transformers itself."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch

import plait
import zoo
from onnx_graphs import assert_close, floats
from processes import run_python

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
    ids = module.generate(x, max_new_tokens=count, do_sample=False, num_beams=1, **options)
    return ids[0, 1 if module.config.is_encoder_decoder else len(prompt) :].tolist()


def check_tokens(model, module, prompts=PROMPTS, count=8):
    expected = [greedy(module, prompt, count) for prompt in prompts]
    for prompt, tokens in zip(prompts, expected, strict=True):
        assert plait.generate(model, prompt, max_new_tokens=count) == tokens
    assert plait.generate(model, prompts, max_new_tokens=count) == expected


def check_outputs(model, module, **inputs):
    with torch.no_grad():
        expected = module(**{name: torch.from_numpy(x) for name, x in inputs.items()})
    outputs = model.run(inputs)
    assert list(outputs) == [name for name, x in expected.items() if torch.is_tensor(x)][
        : len(outputs)
    ]
    for name, actual in outputs.items():
        assert_close(actual.numpy(), expected[name].numpy(), 1e-4)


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
    "mixtral": ("mixtral", LLAMA | {"num_local_experts": 4}),
    "gpt_neox": ("gpt_neox", BERT),
    "gpt_neo": ("gpt_neo", PLAIN | {"attention_types": [[["global", "local"], 1]], "window_size": 4}),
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
