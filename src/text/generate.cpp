// A call of generate(): its options, and the batches in which its prompts run.
#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "text/batch.hpp"
#include "text/prompts.hpp"

namespace plait {
namespace {

LanguageModel language_of(const Model& model, const GenerateOptions& options) {
  const auto& own = model.definition().language;
  if (!own && model.training()) fail("the model is in training mode; call eval() first");
  LanguageModel language = own ? *own : LanguageModel{model};
  GenerationConfig& config = language.config;
  config.stop_tokens = options.stop_tokens.value_or(config.stop_tokens);
  config.decoder_prompt = options.decoder_prompt.value_or(config.decoder_prompt);
  return language;
}

void check_options(const GenerateOptions& options, const LanguageModel& language,
                   const Prompts& prompts) {
  if (Trace::current() != nullptr) fail("it cannot run inside compile() or trace()");
  if (prompts.size() == 0) fail("there must be at least one prompt, of at least one token");
  if (options.max_new_tokens < 0) fail("max_new_tokens cannot be {}", options.max_new_tokens);
  if (options.prompt_lookup < 0) fail("prompt_lookup cannot be {}", options.prompt_lookup);
  if (prompts.size() > 1 && (options.cache || options.prompt_lookup > 0))
    fail("{} takes a single prompt, not {}", options.cache ? "a cache" : "prompt_lookup",
         prompts.size());
  if (options.cache && language.encoder) fail("a model with an encoder takes no cache");
}

template <class Action>
auto generating(const Action& action) try {
  const NoGrad no_grad;
  return action();
} catch (const Error& error) {
  fail("generate: {}", error.what());
}

}  // namespace

struct KeyValueCache::Contents : CachedText {};

KeyValueCache::KeyValueCache() : contents_(std::make_shared<Contents>()) {}
std::int64_t KeyValueCache::size() const { return std::ssize(contents_->tokens); }

class TokenStream::State {
 public:
  State(Model model, const Prompts& prompts, const GenerateOptions& options)
      : model_(std::move(model)),
        language_(language_of(model_, options)),
        options_(with_seed(options)),
        texts_(prompts.ids()) {
    check_options(options, language_, prompts);
    std::vector<std::int64_t> all(prompts.size());
    std::iota(all.begin(), all.end(), 0);
    if (prompts.features().defined()) {
      batches_.emplace_back(model_, language_, start_of(language_, prompts), all, 0, options_);
    } else {
      start(all, 0);
    }
    if (options.cache) batches_.front().resume(options.cache->contents_, model_);
  }

  /// The batches run one after another.
  std::optional<Token> next() {
    for (; !batches_.empty(); batches_.pop_front()) {
      if (const std::optional<Token> token = batches_.front().next()) {
        if (!language_.encoder) texts_[token->prompt].push_back(token->id);
        return token;
      }
      restart(batches_.front());
    }
    return std::nullopt;
  }

 private:
  /// Only texts of equal length share a batch, unless the model hides padding.
  void start(const std::vector<std::int64_t>& indices, std::int64_t generated) {
    const bool pads = hides_padding(language_);
    std::map<std::size_t, std::vector<std::int64_t>, std::greater<>> groups;
    for (const std::int64_t i : indices) groups[pads ? 0 : texts_[i].size()].push_back(i);
    for (const auto& [length, group] : groups) {
      std::vector<TokenIds> rows;
      for (const std::int64_t i : group) rows.push_back(texts_[i]);
      batches_.emplace_back(model_, language_, start_of(language_, rows), group, generated,
                            options_);
    }
  }

  /// When a batch's longest text has filled the context, the others go on without it.
  void restart(const BatchGenerator& batch) {
    if (language_.encoder || batch.generated() == options_.max_new_tokens) return;
    std::vector<std::int64_t> indices = batch.unfinished();
    std::erase_if(indices, [&](std::int64_t i) {
      return std::ssize(texts_[i]) > language_.config.context_length;
    });
    start(indices, batch.generated());
  }

  Model model_;
  LanguageModel language_;
  GenerateOptions options_;
  /// The prompts. Without an encoder, the tokens that have been handed out follow them.
  std::vector<TokenIds> texts_;
  std::deque<BatchGenerator> batches_;
};

TokenStream::TokenStream(const Model& model, const Prompts& prompts, const GenerateOptions& options)
    : state_(generating([&] { return std::make_shared<State>(model, prompts, options); })) {}

std::optional<TokenStream::Token> TokenStream::next() {
  if (!state_) return std::nullopt;
  // A step that fails or is interrupted leaves the state half-way, and so ends the stream.
  std::shared_ptr<State> state = std::move(state_);
  const std::optional<Token> token = generating([&] { return state->next(); });
  if (token) state_ = std::move(state);
  return token;
}

std::vector<TokenIds> generate_batch(const Model& model, const Prompts& prompts,
                                     const GenerateOptions& options) {
  std::vector<TokenIds> rows(prompts.size());
  TokenStream stream(model, prompts, options);
  while (const std::optional<TokenStream::Token> token = stream.next())
    rows[token->prompt].push_back(token->id);
  return rows;
}

TokenIds generate(const Model& model, const TokenIds& prompt, const GenerateOptions& options) {
  return generate_batch(model, prompt, options).front();
}

}  // namespace plait
