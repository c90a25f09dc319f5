// load_tokenizer(), Tokenizer and TextStream.
#include "plait/tokenizer.hpp"

#include <nanobind/stl/string_view.h>

#include "models/model.hpp"

namespace plait::python {

template <>
inline constexpr std::array enum_names<TextSide>{"left", "right"};

namespace {

/// A str, or bytes of UTF-8.
struct Text {
  std::string value;
};
/// A list, a Tensor or an array.
struct TokenIdList {
  std::vector<std::int64_t> values;
};
struct TextList {
  std::vector<std::string> values;
};

}  // namespace

template <>
struct Conversion<Text> {
  static constexpr auto hint = nb::detail::const_name("str | bytes");
  static Text from(nb::handle value) {
    if (!nb::isinstance<nb::str>(value) && !nb::isinstance<nb::bytes>(value)) {
      fail_type("a str", value);
    }
    const nb::bytes bytes(nb::isinstance<nb::str>(value) ? value.attr("encode")()
                                                         : nb::borrow(value));
    return {{bytes.c_str(), bytes.size()}};
  }
};

template <>
struct Conversion<TextList> {
  static constexpr auto hint = nb::detail::const_name("collections.abc.Iterable[str | bytes]");
  static TextList from(nb::handle value) {
    if (nb::isinstance<nb::str>(value) || !nb::isinstance<nb::iterable>(value)) {
      fail_type("a list of str", value);
    }
    TextList texts;
    for (const nb::handle text : value) texts.values.push_back(Conversion<Text>::from(text).value);
    return texts;
  }
};

template <>
struct Conversion<TokenIdList> {
  static constexpr auto hint = nb::detail::const_name("plait._types.TensorLike");
  static TokenIdList from(nb::handle value) {
    TokenIdList ids;
    if (nb::isinstance<nb::list>(value) && nb::try_cast(value, ids.values, false)) return ids;
    const Tensor x = copy_tensor(value, {.device = Device()});
    if (x.shape().size() > 1 || (x.size() > 0 && !is_integer(x.dtype()))) {
      throw Error("the ids must be one row of integers, but are " +
                  std::string(to_string(x.dtype())) + " of shape " + to_string(x.shape()));
    }
    return {x.to_vector<std::int64_t>()};
  }
};

namespace {

using Length = std::optional<std::int64_t>;
using Side = std::optional<TextSide>;

std::vector<std::int64_t> encode_text(const Tokenizer& tokenizer, const Text& text,
                                      const std::optional<Text>& pair, bool add_special_tokens,
                                      Length max_length, Side truncation_side, Length pad_to,
                                      Side padding_side) {
  EncodeOptions options{add_special_tokens, max_length, truncation_side, pad_to, padding_side};
  if (pair) options.pair = pair->value;
  return tokenizer.encode(text.value, options);
}

TensorMap encode_texts(const Tokenizer& tokenizer, const TextList& texts,
                       const std::optional<TextList>& pairs, bool add_special_tokens,
                       Length max_length, Side truncation_side, Length pad_to, Side padding_side,
                       const std::optional<Device>& device) {
  EncodeBatchOptions options{add_special_tokens, max_length, truncation_side, pad_to, padding_side};
  if (pairs) options.pairs = pairs->values;
  options.device = device;
  return tokenizer.encode_batch(texts.values, options);
}

void bind_text_stream(nb::module_& m) {
  nb::class_<TextStream>(m, "TextStream", "Decodes ids as they arrive. See Tokenizer.stream().")
      .def("put", &TextStream::put, "id"_a, "The text that this id completes, which may be empty.")
      .def("finish", &TextStream::finish, "Ends the stream, and returns what it held back.");
}

}  // namespace

void bind_tokenizer(nb::module_& m) {
  bind_text_stream(m);
  nb::class_<Tokenizer>(m, "Tokenizer", "Turns text into token ids and back. See load_tokenizer().")
      .def("encode", wrap(encode_text), "text"_a, "pair"_a = nb::none(), nb::kw_only(),
           "add_special_tokens"_a = true, "max_length"_a = nb::none(),
           "truncation_side"_a = nb::none(), "pad_to"_a = nb::none(), "padding_side"_a = nb::none(),
           "The ids of a text, or of a pair of texts. None takes a setting from the tokenizer's "
           "file, and a length of 0 turns truncation or padding off.")
      .def("encode_batch", wrap(encode_texts), "texts"_a, "pairs"_a = nb::none(), nb::kw_only(),
           "add_special_tokens"_a = true, "max_length"_a = nb::none(),
           "truncation_side"_a = nb::none(), "pad_to"_a = nb::none(), "padding_side"_a = nb::none(),
           "device"_a = nb::none(),
           "'input_ids', 'attention_mask' and 'token_type_ids', padded at least to the longest "
           "row.")
      .def("decode", wrap([](const Tokenizer& self, const TokenIdList& ids, bool skips) {
             return self.decode(ids.values, {.skip_special_tokens = skips});
           }),
           "ids"_a, nb::kw_only(), "skip_special_tokens"_a = true,
           "The text of a list, Tensor or array of ids.")
      .def("stream", wrap([](const Tokenizer& self, const TokenIdList& prompt, bool skips) {
             return self.stream(prompt.values, {.skip_special_tokens = skips});
           }),
           "prompt_ids"_a = nb::tuple(), nb::kw_only(), "skip_special_tokens"_a = true,
           "A TextStream for the ids that follow the prompt.")
      .def(
          "apply_chat_template",
          [](nb::pointer_and_handle<Tokenizer> self, nb::handle messages,
             bool add_generation_prompt, bool tokenize, const nb::kwargs& variables) {
            return nb::module_::import_("plait._chat")
                .attr("apply_chat_template")(self.h, messages, add_generation_prompt, tokenize,
                                             variables);
          },
          "messages"_a, "add_generation_prompt"_a = false, "tokenize"_a = true, "variables"_a,
          nb::sig("def apply_chat_template(self, messages: collections.abc.Sequence["
                  "collections.abc.Mapping[str, typing.Any]], add_generation_prompt: bool = False, "
                  "tokenize: bool = True, **variables: typing.Any) -> typing.Any"),
          "The prompt for a conversation, as ids or as a str. It needs the jinja2 package.")
      .def("token_to_id", &Tokenizer::token_to_id, "token"_a, "None for an unknown token.")
      .def("id_to_token", &Tokenizer::id_to_token, "id"_a, "None for an unused id.")
      .def_prop_ro("vocab_size", &Tokenizer::vocab_size, "One more than the highest id.")
      .def_prop_ro("special_tokens", &Tokenizer::special_tokens,
                   "The tokens that have a role, under names such as 'eos_token'.")
      .def_prop_ro("bos_token_id", &Tokenizer::bos_token_id)
      .def_prop_ro("eos_token_id", &Tokenizer::eos_token_id)
      .def_prop_ro("pad_token_id", &Tokenizer::pad_token_id)
      .def_prop_ro("chat_template", &Tokenizer::chat_template, "Its Jinja source, or None.")
      .def("__repr__", [](const Tokenizer& self) {
        return "Tokenizer(vocab_size=" + std::to_string(self.vocab_size()) + ")";
      });
  m.def("load_tokenizer", wrap(load_tokenizer), "path"_a,
        "Reads a Hugging Face folder, a tokenizer.json or the vocabulary of a GGUF file.");
}

}  // namespace plait::python
