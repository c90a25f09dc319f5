// generate(), and the language models that it takes.
#include "plait/generation.hpp"

#include <nanobind/stl/pair.h>

#include "models/model.hpp"

namespace plait::python {
namespace {

struct PythonStream {
  TokenStream tokens;
  bool is_batch;
};

bool is_list(nb::handle value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

TokenIds ids_in(nb::handle prompt) {
  if (nb::isinstance<nb::str>(prompt)) fail_type("token ids, as from Tokenizer.encode()", prompt);
  if (is_list(prompt) && nb::len(prompt) == 0) return {};
  const Tensor ids = borrow_tensor(prompt);
  if (ids.ndim() != 1) fail_type("a list of token ids", prompt);
  return Prompts(ids).ids().front();
}

/// The prompts, and whether they are a batch.
std::pair<Prompts, bool> prompts_in(nb::handle value) {
  if (nb::hasattr(value, "shape")) {
    const Tensor array = borrow_tensor(value);
    return {array, array.ndim() > 1};
  }
  if (!is_list(value) || nb::len(value) == 0 || as_scalar(value[0])) return {ids_in(value), false};
  std::vector<TokenIds> rows;
  for (const nb::handle row : value) rows.push_back(ids_in(row));
  return {rows, true};
}

nb::object generate_any(const Model& model, nb::handle prompt, std::int64_t max_new_tokens,
                        std::optional<double> temperature, std::optional<std::int64_t> top_k,
                        std::optional<double> top_p, double repetition_penalty,
                        std::optional<std::uint64_t> seed,
                        const std::optional<TokenIds>& stop_tokens,
                        const std::optional<TokenIds>& decoder_prompt, std::int64_t prompt_lookup,
                        const std::optional<KeyValueCache>& cache, bool stream) {
  const GenerateOptions options{
      max_new_tokens, temperature, top_k.value_or(0), top_p.value_or(1), repetition_penalty,
      seed,           stop_tokens, decoder_prompt,    prompt_lookup,     cache};
  const std::pair given = prompts_in(prompt);
  if (stream) {
    return nb::cast(PythonStream{
        without_gil([&] { return TokenStream(model, given.first, options); }), given.second});
  }
  const auto rows = without_gil([&] { return generate_batch(model, given.first, options); });
  return given.second ? nb::cast(rows) : nb::cast(rows.front());
}

nb::object next_token(PythonStream& stream) {
  const std::optional<TokenStream::Token> token = without_gil([&] { return stream.tokens.next(); });
  if (!token) throw nb::stop_iteration();
  return stream.is_batch ? nb::cast(std::pair(token->prompt, token->id)) : nb::cast(token->id);
}

void bind_config(nb::module_& m) {
  using Config = GenerationConfig;
  nb::class_<Config>(m, "GenerationConfig", "What generate() must know about a model.")
      .def(nb::init<TokenIds, std::optional<std::int64_t>, TokenIds, TokenIds, TokenIds, TokenIds,
                    std::int64_t>(),
           nb::kw_only(), "stop_tokens"_a = TokenIds(), "context_length"_a = nb::none(),
           "decoder_prompt"_a = TokenIds(), "language_tokens"_a = TokenIds(),
           "suppress_tokens"_a = TokenIds(), "begin_suppress_tokens"_a = TokenIds(),
           "pad_token"_a = 0)
      .def_ro("stop_tokens", &Config::stop_tokens, "The tokens that end a text.")
      .def_ro("context_length", &Config::context_length,
              "The most tokens that the decoder can read.")
      .def_ro("decoder_prompt", &Config::decoder_prompt,
              "How an encoder-decoder model's output starts. A negative token stands for the "
              "likeliest of `language_tokens`.")
      .def_ro("language_tokens", &Config::language_tokens)
      .def_ro("suppress_tokens", &Config::suppress_tokens, "Tokens that are never generated.")
      .def_ro("begin_suppress_tokens", &Config::begin_suppress_tokens,
              "Tokens that are never generated first.")
      .def_ro("pad_token", &Config::pad_token, "It fills the shorter prompts of a batch.");
}

}  // namespace

void bind_generation(nb::module_& m) {
  bind_config(m);
  nb::class_<KeyValueCache>(
      m, "KeyValueCache",
      "Lets generate() skip the part of a prompt that an earlier call has read.")
      .def(nb::init<>())
      .def("__len__", &KeyValueCache::size);
  nb::class_<PythonStream>(
      m, "TokenStream",
      "An iterator over new token ids. For a batch, it gives (prompt's index, id).")
      .def(
          "__iter__", [](nb::handle self) { return nb::borrow(self); },
          nb::sig("def __iter__(self) -> TokenStream"))
      .def("__next__", &next_token, nb::sig("def __next__(self) -> typing.Any"));
  m.def(
      "language_model",
      [](const Model& decoder, const std::optional<Model>& encoder,
         const std::optional<GenerationConfig>& config) {
        return language_model(decoder, {encoder, config.value_or(generation_config(decoder))});
      },
      "decoder"_a, nb::kw_only(), "encoder"_a = nb::none(), "config"_a = nb::none(),
      "A Model from token ids to logits, which generates with `decoder` and its cache.");
  m.def("generation_config", &generation_config, "model"_a,
        "The model's stop tokens, context length and so on.");
  m.def("generate", &generate_any, "model"_a, "prompt"_a,
        "max_new_tokens"_a = GenerateOptions().max_new_tokens, nb::kw_only(),
        "temperature"_a = nb::none(), "top_k"_a = nb::none(), "top_p"_a = nb::none(),
        "repetition_penalty"_a = 1.0, "seed"_a = nb::none(), "stop_tokens"_a = nb::none(),
        "decoder_prompt"_a = nb::none(), "prompt_lookup"_a = 0, "cache"_a = nb::none(),
        "stream"_a = false,
        nb::sig("def generate(model: Model, prompt: typing.Any, max_new_tokens: int = 128, *, "
                "temperature: float | None = None, "
                "top_k: int | None = None, top_p: float | None = None, repetition_penalty: float = "
                "1.0, seed: int | None = None, "
                "stop_tokens: collections.abc.Sequence[int] | None = None, decoder_prompt: "
                "collections.abc.Sequence[int] | None = None, "
                "prompt_lookup: int = 0, cache: KeyValueCache | None = None, stream: bool = False) "
                "-> typing.Any"),
        "The new token ids after a prompt, or a list of them for each prompt of a batch. With "
        "`stream`, a TokenStream. The default is to take the likeliest token.");
}

}  // namespace plait::python
