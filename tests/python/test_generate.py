"""generate(), against NumPy and transformers."""

import functools

import numpy as np
import pytest
import torch

import plait
import zoo
from onnx_decoders import VOCABULARY, WEIGHTS, counter, decoder, next_logits, parsed, softmax

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

PROMPT = [3, 7, 1, 9, 4]
PROMPTS = [PROMPT, [5], [2, 8, 6], [10, 0, 11]]
SAMPLING = {"temperature": 0.9, "top_k": 8, "top_p": 0.9, "repetition_penalty": 1.2}


@functools.cache
def gpt2():
    import transformers

    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 48}
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": None}
    config = transformers.GPT2Config(**sizes, **tokens, initializer_range=0.25)
    return zoo.seeded(lambda: transformers.GPT2LMHeadModel(config))


def gpt2_logits(text):
    with torch.no_grad():
        return gpt2()(torch.tensor([text])).logits[0, -1].double().numpy()


# Each model, and the logits that follow a text.
MODELS = {
    "transformers": (lambda: plait.from_transformers(gpt2()), gpt2_logits),
    "onnx": (decoder, next_logits),
    "plain": (lambda: decoder(cache=False, mask=False, positions=False), next_logits),
    "onnx without positions": (lambda: decoder(positions=False), next_logits),
    "onnx without a mask": (lambda: decoder(mask=False), next_logits),
    "onnx without a cache": (lambda: decoder(cache=False), next_logits),
}
main_models = pytest.mark.parametrize("name", ["transformers", "onnx", "plain"])


@functools.cache
def built(name, device):
    make, logits_after = MODELS[name]
    return make(), logits_after


@pytest.fixture
def model(device):
    return built("onnx", device)[0]


def configured(model, **settings):
    return plait.language_model(model, config=plait.GenerationConfig(**settings))


def penalised(logits, text, penalty):
    seen = np.isin(np.arange(VOCABULARY), text)
    return np.where(seen, np.where(logits < 0, logits * penalty, logits / penalty), logits)


def greedy(prompt, count, logits_after=next_logits, penalty=1):
    text = list(prompt)
    for _ in range(count):
        text.append(int(penalised(logits_after(text), text, penalty).argmax()))
    return text[len(prompt) :]


def through(tokens, stops):
    """Up to and including the first stop token."""
    return next((tokens[: i + 1] for i, token in enumerate(tokens) if token in stops), tokens)


@pytest.mark.parametrize("name", MODELS)
def test_greedy(name, device):
    model, logits_after = built(name, device)
    expected = [greedy(prompt, 10, logits_after) for prompt in PROMPTS]
    assert len({tuple(row) for row in expected}) == len(PROMPTS)
    assert [plait.generate(model, prompt, 10) for prompt in PROMPTS] == expected
    assert plait.generate(model, PROMPTS, 10) == expected


@pytest.mark.parametrize("penalty", [1.0, 1.7, 0.6])
def test_the_tokens_of_transformers(penalty, device):
    options = {"max_new_tokens": 12, "repetition_penalty": penalty}
    expected = gpt2().generate(torch.tensor([PROMPT]), do_sample=False, **options)
    tokens = plait.generate(built("transformers", device)[0], PROMPT, **options)
    assert PROMPT + tokens == expected[0].tolist()


@pytest.mark.parametrize("name", ["onnx", "plain"])
def test_repetition_penalty(name, device):
    expected = [greedy(prompt, 10, penalty=3) for prompt in PROMPTS]
    assert expected != [greedy(prompt, 10) for prompt in PROMPTS]
    assert plait.generate(built(name, device)[0], PROMPTS, 10, repetition_penalty=3) == expected


def test_kinds_of_prompt(model):
    expected = greedy(PROMPT, 3)
    for kind in (tuple, np.int32, np.uint8, torch.tensor, plait.tensor):
        assert plait.generate(model, kind(PROMPT), 3) == expected
        assert plait.generate(model, kind([PROMPT]), 3) == [expected]
        assert plait.generate(model, [kind(PROMPT)], 3) == [expected]
    assert plait.generate(model, list(np.int64(PROMPT)), 3) == expected
    assert plait.generate(model, PROMPT, 0) == []


def probabilities(text, temperature=1.0, top_k=None, top_p=None, repetition_penalty=1.0):
    """What transformers samples from."""
    import transformers

    steps = [
        transformers.RepetitionPenaltyLogitsProcessor(repetition_penalty),
        transformers.TemperatureLogitsWarper(temperature),
        transformers.TopKLogitsWarper(top_k or VOCABULARY),
        transformers.TopPLogitsWarper(top_p or 1.0),
    ]
    scores = torch.from_numpy(next_logits(text))[None]
    for step in steps:
        scores = step(torch.tensor([text]), scores)
    return softmax(scores[0].numpy())


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.0},
        {"temperature": 0.4},
        {"temperature": 3.0},
        {"top_k": 3},
        {"top_k": 1000},
        {"top_p": 0.7},
        {"top_p": 0.7, "temperature": 2.0},
        {"top_p": 0.7, "top_k": 4},
        {"temperature": 1.0, "repetition_penalty": 2.0},
        SAMPLING,
    ],
    ids=str,
)
def test_distribution_of_two_tokens(options, model):
    rows = 8000
    counts = np.zeros((VOCABULARY, VOCABULARY))
    pairs = plait.generate(model, np.tile(PROMPT, (rows, 1)), 2, seed=1, **options)
    np.add.at(counts, tuple(np.transpose(pairs)), 1)
    seconds = [probabilities([*PROMPT, first], **options) for first in range(VOCABULARY)]
    expected = rows * probabilities(PROMPT, **options)[:, None] * seconds
    assert not counts[expected == 0].any()
    for axis in ((), 0, 1):
        mean = expected.sum(axis)
        # Four standard deviations, and two more counts for the long tail of a rare pair.
        np.testing.assert_array_less(abs(counts.sum(axis) - mean), 4 * np.sqrt(mean) + 2)


@pytest.mark.parametrize(
    "options",
    [{"temperature": 0, "top_k": 5}, {"temperature": 1e-30}, {"top_k": 1}, {"top_p": 1e-60}],
    ids=str,
)
def test_sampling_that_leaves_one_token(options, model):
    assert plait.generate(model, PROMPT, 10, **options) == greedy(PROMPT, 10)


def test_seeds(model):
    sample = functools.partial(plait.generate, model, max_new_tokens=12, temperature=2)
    first = sample(PROMPT, seed=5)
    assert sample(PROMPT, seed=5) == first
    assert sample(PROMPT, seed=6) != first
    assert sample(PROMPT, seed=5 + 2**32) != first
    assert sample(PROMPT, seed=5, max_new_tokens=4) == first[:4]
    twins = sample([PROMPT, PROMPT], seed=5)
    assert twins[0] == first != twins[1]

    plait.seed(3)
    drawn = [sample(PROMPT), sample(PROMPT)]
    assert drawn[0] != drawn[1]
    plait.seed(3)
    assert [sample(PROMPT), sample(PROMPT)] == drawn


def test_a_seed_gives_the_same_tokens_with_and_without_padding(model, device):
    sample = functools.partial(plait.generate, prompt=PROMPTS, max_new_tokens=10, seed=2)
    assert sample(model, **SAMPLING) == sample(built("plain", device)[0], **SAMPLING)


def test_stop_tokens(model):
    whole = [greedy(prompt, 10) for prompt in PROMPTS]
    stops = [whole[0][3], whole[1][0]]
    expected = [through(row, stops) for row in whole]
    assert len(set(map(len, expected))) > 1
    assert plait.generate(model, PROMPTS, 10, stop_tokens=stops) == expected
    own = configured(model, stop_tokens=stops)
    assert plait.generation_config(own).stop_tokens == stops
    assert plait.generate(own, PROMPTS, 10) == expected
    assert plait.generate(own, PROMPTS, 10, stop_tokens=[]) == whole


def test_suppressed_tokens(model):
    first, never = np.argsort(-next_logits(PROMPT))[:2].tolist()

    def allowed(text):
        banned = [first, never] if text == PROMPT else [never]
        return np.where(np.isin(np.arange(VOCABULARY), banned), -np.inf, next_logits(text))

    strict = configured(model, suppress_tokens=[never], begin_suppress_tokens=[first])
    assert plait.generate(strict, PROMPT, 10) == greedy(PROMPT, 10, allowed)
    for temperature in (5, 1e300):
        pairs = np.array(plait.generate(strict, [PROMPT] * 400, 2, temperature=temperature, seed=0))
        assert set(pairs[:, 0]) == set(range(VOCABULARY)) - {first, never}
        assert set(pairs[:, 1]) == set(range(VOCABULARY)) - {never}


@main_models
def test_streaming(name, device):
    model, logits_after = built(name, device)
    whole = [greedy(prompt, 10, logits_after) for prompt in PROMPTS]
    streams = [plait.generate(model, prompt, 10, stream=True) for prompt in PROMPTS]
    assert list(zip(*streams, strict=True)) == list(zip(*whole, strict=True))
    assert list(streams[0]) == []

    stops = [whole[0][2]]
    rows = [[] for _ in PROMPTS]
    for row, token in plait.generate(model, PROMPTS, 10, stop_tokens=stops, stream=True):
        rows[row].append(token)
    assert rows == [through(row, stops) for row in whole]


def test_a_stream_computes_only_what_is_asked_for(model):
    cache = plait.KeyValueCache()
    stream = plait.generate(model, PROMPT, 10**15, cache=cache, stream=True)
    assert len(cache) == 0
    assert [next(stream), next(stream)] == greedy(PROMPT, 2)
    assert len(cache) == len(PROMPT) + 1


@main_models
def test_a_cache_across_turns(name, device):
    model, logits_after = built(name, device)
    cache = plait.KeyValueCache()
    reply = greedy(PROMPT, 4, logits_after)
    # A first turn, a second, an edit of the second, the first again, and another conversation.
    for text in (PROMPT, [*PROMPT, *reply, 2, 6], [*PROMPT, *reply, 8], PROMPT, [5, 5]):
        assert plait.generate(model, text, 4, cache=cache) == greedy(text, 4, logits_after)
        assert len(cache) == len(text) + 3


def test_a_cache_spares_the_tokens_that_it_holds(device):
    model, cache = counter(), plait.KeyValueCache()
    assert plait.generate(model, PROMPT, 3, cache=cache) == [5, 1, 1]
    assert plait.generate(model, [*PROMPT, 5, 1, 1, 20, 21], 1, cache=cache) == [3]
    assert plait.generate(model, [*PROMPT[:3], 20, 21], 1, cache=cache) == [2]
    assert plait.generate(counter(), [*PROMPT[:3], 20, 21], 1, cache=cache) == [5]


def test_a_cache_is_dropped_when_the_weights_change(device):
    model, cache = decoder(), plait.KeyValueCache()
    before = plait.generate(model, PROMPT, 6, cache=cache)
    model.load_state_dict({"to_value": -WEIGHTS["to_value"]}, strict=False)
    assert plait.generate(model, PROMPT, 6, cache=cache) == plait.generate(model, PROMPT, 6)
    assert plait.generate(model, PROMPT, 6) != before


@main_models
@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 1.3}, SAMPLING], ids=str)
def test_prompt_lookup_changes_no_token(name, options, device):
    model, _ = built(name, device)
    run = functools.partial(plait.generate, model, PROMPT * 2, 30, seed=4, **options)
    expected = run()
    for count in (1, 4, 100):
        assert run(prompt_lookup=count) == expected
    stops = [expected[-8]]
    cache = plait.KeyValueCache()
    assert run(prompt_lookup=4, stop_tokens=stops, cache=cache) == through(expected, stops)
    assert run(prompt_lookup=4, cache=cache) == expected


def test_prompt_lookup_feeds_its_guess_in_one_call(device):
    # After the first new token, 6, the text ends as it began, so [4, 4, 9] is the guess.
    assert plait.generate(counter(), [7, 6, 4, 4, 9, 7], 5, prompt_lookup=3) == [6, 4, 4, 4, 1]


def test_a_state_of_fixed_size(device):
    """It cannot forget tokens, so neither a cache nor prompt_lookup may rewind it."""
    model = parsed(
        "int64[batch, new] input_ids, int64[batch, 1] past_sum",
        "float[batch, new, 7] logits, int64[batch, 1] present_sum",
        """
        one = Constant<value_int = 1>()  seven = Constant<value_int = 7>()
        own = CumSum(input_ids, one)  sums = Add(own, past_sum)  present_sum = ReduceMax(sums, axes)
        rest = Mod(sums, seven)  logits = Gather(identity, rest)
        """,
        {"identity": np.eye(7, dtype=np.float32), "axes": np.int64([1])},
    )
    cache = plait.KeyValueCache()
    for text in ([1, 2], [1, 2, 3, 6, 5, 3, 6, 5, 3, 6, 1], [1, 2, 4]):
        expected = greedy(text, 8, lambda text: np.eye(VOCABULARY)[sum(text) % 7])
        assert plait.generate(model, text, 8, cache=cache, prompt_lookup=2) == expected


def test_a_merged_decoder_keeps_the_encoder_states_of_its_first_call(device):
    """With a past, Optimum's merged decoders give empty placeholders for those states."""
    encoder = parsed(
        "int64[batch, length] input_ids",
        "float[batch, length] last_hidden_state",
        "last_hidden_state = Cast<to = 1>(input_ids)",
    )
    merged = parsed(
        """int64[batch, new] input_ids, float[batch, length] encoder_hidden_states,
        float[batch, source] "past_key_values.0.encoder.key", bool[1] use_cache_branch""",
        'float[batch, new, 12] logits, float[rows, columns] "present.0.encoder.key"',
        """
        keys, "present.0.encoder.key" = If(use_cache_branch) <
            then_branch = a () => (float[?, ?] kept, float[?, ?] empty) {
                kept = Identity("past_key_values.0.encoder.key")  empty = Identity(nothing)
            },
            else_branch = b () => (float[?, ?] used, float[?, ?] given) {
                used = Identity(encoder_hidden_states)  given = Identity(encoder_hidden_states)
            }>
        axes = Constant<value_ints = [1]>()  twelve = Constant<value_int = 12>()
        total = ReduceSum(keys, axes)  step = Cast<to = 7>(total)  sums = Add(input_ids, step)
        rest = Mod(sums, twelve)  logits = Gather(identity, rest)
        """,
        {"identity": np.eye(12, dtype=np.float32), "nothing": np.zeros((0, 1), np.float32)},
    )
    model = plait.language_model(merged, encoder=encoder)
    for lookup in (0, 2):
        # The encoder knows more tokens than the decoder.
        tokens = plait.generate(model, [1, 15], 9, decoder_prompt=[2], prompt_lookup=lookup)
        assert tokens == [(2 + 16 * count) % 12 for count in range(1, 10)]
    # This encoder has no mask, so padding would count.
    padded = plait.language_model(
        merged, encoder=encoder, config=plait.GenerationConfig(pad_token=5)
    )
    assert plait.generate(padded, [[1, 3], [1]], 2, decoder_prompt=[2]) == [[6, 10], [3, 4]]
    with pytest.raises(plait.Error, match="needs a decoder_prompt"):
        plait.generate(model, [1, 3])
    with pytest.raises(plait.Error, match="takes no cache"):
        plait.generate(model, [1, 3], decoder_prompt=[2], cache=plait.KeyValueCache())


def test_the_context_ends_a_text(model, device):
    short = configured(model, context_length=7)
    # The last token is not read, so it need not fit.
    assert plait.generate(short, PROMPT, 10) == greedy(PROMPT, 3)
    assert plait.generate(short, PROMPTS, 6) == [greedy(x, min(6, 8 - len(x))) for x in PROMPTS]
    sample = functools.partial(plait.generate, prompt=PROMPTS, max_new_tokens=9, seed=1, **SAMPLING)
    rows = zip(PROMPTS, sample(model), strict=True)
    assert sample(short) == [tokens[: 8 - len(prompt)] for prompt, tokens in rows]
    assert plait.generate(short, [1] * 7, 10) == greedy([1] * 7, 1)
    with pytest.raises(plait.Error, match="has 8 tokens, but the model's context holds 7"):
        plait.generate(short, [[1], [1] * 8])
    with pytest.raises(plait.Error, match="has 49 tokens, but the model's context holds 48"):
        plait.generate(built("transformers", device)[0], [1] * 49)


@pytest.mark.parametrize("options", [{}, {"temperature": 1}, SAMPLING], ids=str)
def test_logits_that_are_not_numbers(options, device):
    model = decoder()
    head = WEIGHTS["to_logits"].copy()
    head[0, 5] = np.nan
    model.load_state_dict({"to_logits": head}, strict=False)
    with pytest.raises(plait.Error, match="NaN"):
        plait.generate(model, PROMPT, 3, **options)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "at least one token"),
        ([[1], []], {}, "at least one token"),
        (np.zeros((0, 3), np.int64), {}, "at least one prompt"),
        ([1, VOCABULARY], {}, f"token {VOCABULARY}, which is not in the model's vocabulary"),
        ([1, -1], {}, "token -1"),
        ([1.5, 2.0], {}, r"a prompt cannot be float\d+ \[2\]"),
        (np.ones((1, 2), np.float32), {}, "must be token ids"),
        (np.ones((1, 2, 3), np.int64), {}, r"a prompt cannot be int64 \[1, 2, 3\]"),
        (PROMPT, {"max_new_tokens": -1}, "max_new_tokens cannot be -1"),
        (PROMPT, {"temperature": -1}, "temperature cannot be -1"),
        (PROMPT, {"temperature": np.nan}, "temperature cannot be nan"),
        (PROMPT, {"top_k": -2}, "top_k cannot be -2"),
        (PROMPT, {"top_p": 0}, "top_p must be above 0"),
        (PROMPT, {"top_p": 1.5}, "at most 1, not 1.5"),
        (PROMPT, {"repetition_penalty": 0}, "penalty must be positive"),
        (PROMPT, {"prompt_lookup": -1}, "prompt_lookup cannot be -1"),
        (PROMPT, {"decoder_prompt": [1]}, "only a model with an encoder"),
        (PROMPTS, {"prompt_lookup": 2}, "prompt_lookup takes a single prompt, not 4"),
        (PROMPTS, {"cache": plait.KeyValueCache()}, "a cache takes a single prompt"),
    ],
)
def test_bad_arguments(prompt, options, message, model):
    with pytest.raises(plait.Error, match=f"^generate: .*{message}"):
        plait.generate(model, prompt, stream=True, **options)


@pytest.mark.parametrize("prompt", ["Once", ["Once", "upon"]])
def test_text_is_no_prompt(prompt, model):
    with pytest.raises(TypeError, match="token ids"):
        plait.generate(model, prompt)


@pytest.mark.parametrize(
    ("inputs", "outputs", "body", "message"),
    [
        ("float[b, n] x", "float[b, n] logits", "logits = Relu(x)", 'input "x" is none'),
        ("int64[b, n] x", "int64[b, n] logits", "logits = Neg(x)", "not logits for each token"),
        ("int64[b, n] x", "int64[b, n] y, int64[b, n] z", "y = Neg(x) z = Abs(x)", "no output"),
    ],
)
def test_models_that_cannot_generate(inputs, outputs, body, message):
    with pytest.raises(plait.Error, match=message):
        plait.generate(parsed(inputs, outputs, body), PROMPT)
