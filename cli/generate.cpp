// plait generate: prints the text that follows a prompt as it comes, and then its speed.
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <iostream>
#include <iterator>

#include "commands.hpp"
#include "report.hpp"
#include "text.hpp"

namespace plait::cli {
namespace {

/// Only a terminal gets its control characters escaped. A pipe gets the text as it is.
void show(const std::string& text) {
  fmt::print("{}", isatty(STDOUT_FILENO) != 0 ? printable(text, true) : text);
  if (std::fflush(stdout) != 0) fail("cannot write to the standard output");
}

}  // namespace

void generate_text(const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  const Model model = load_model(arguments);
  const Tokenizer tokenizer = tokenizer_for(arguments);
  const TokenIds prompt =
      tokenizer.encode(arguments.prompt == "-" ? std::string(std::istreambuf_iterator(std::cin), {})
                                               : arguments.prompt,
                       {.max_length = 0, .pad_to = 0});
  GenerateOptions options = arguments.generation;
  if (const auto end = tokenizer.eos_token_id();
      end && generation_config(model).stop_tokens.empty())
    options.stop_tokens = {*end};

  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  TokenStream tokens(model, prompt, options);
  TextStream decoder = tokenizer.stream(prompt);
  TokenIds ids;
  std::string text;
  const auto append = [&](const std::string& piece) {
    text += piece;
    if (!arguments.json) show(piece);
  };
  double first_seconds = 0;
  while (const std::optional<TokenStream::Token> token = tokens.next()) {
    if (ids.empty()) first_seconds = elapsed();
    ids.push_back(token->id);
    append(decoder.put(token->id));
  }
  const double rate =
      ids.size() < 2 ? 0 : static_cast<double>(ids.size() - 1) / (elapsed() - first_seconds);
  append(decoder.finish());

  if (!arguments.json) {
    show("\n");
    fmt::print(stderr, "Read {} tokens in {:.2f} s, and generated {} at {:.1f} tokens a second\n",
               prompt.size(), first_seconds, ids.size(), rate);
    return;
  }
  Report report(model, arguments);
  report["text"] = text;
  report["tokens"] = ids;
  report["prompt_tokens"] = prompt.size();
  report["first_token_seconds"] = first_seconds;
  report["tokens_per_second"] = rate;
  report.print(arguments);
}

}  // namespace plait::cli
