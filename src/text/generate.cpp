// The loop of generation: feed the decoder, sample, and hand out tokens until each row has ended.
#include <algorithm>
#include <deque>

#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "text/decoding.hpp"
#include "text/prompts.hpp"
#include "text/sampler.hpp"

namespace plait {
namespace {

/// Reading a token waits for the GPU, which is then idle until the next call has been sent. So it
/// gets this many calls at a time, of which some are wasted after a stop token.
constexpr std::int64_t most_unread_calls = 8;

/// The tokens that followed the latest earlier occurrence of the longest ending of `text`. If there
/// are too few, they repeat. Empty if no ending has occurred.
TokenIds look_up(const TokenIds& text, std::int64_t count) {
  // A single token matches too often by chance.
  constexpr std::int64_t shortest = 2;
  constexpr std::int64_t longest = 4;
  for (std::int64_t size = std::min(longest, std::ssize(text) - 1); size >= shortest; --size) {
    const auto found = std::find_end(text.begin(), text.end() - 1, text.end() - size, text.end());
    if (found == text.end() - 1) continue;
    const std::span following(found + size, text.end());
    TokenIds guess;
    for (std::int64_t i = 0; i < count; ++i) guess.push_back(following[i % following.size()]);
    return guess;
  }
  return {};
}

/// Changes whenever a cache of this model would.
std::string identity_of(const Model& model) {
  Key key;
  key << model.definition().graph.inputs.front().node().id << &model.device().backend();
  for (const auto& [name, parameter] : model.definition().parameters)
    key << parameter.node().cell->version;
  return key.str();
}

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

struct KeyValueCache::Contents {
  std::string model;
  /// `decoding` starts with these. It may have been fed more.
  TokenIds tokens;
  std::optional<Decoding> decoding;
};

KeyValueCache::KeyValueCache() : contents_(std::make_shared<Contents>()) {}
std::int64_t KeyValueCache::size() const { return std::ssize(contents_->tokens); }

class TokenStream::State {
 public:
  State(const Model& model, const LanguageModel& language, const DecoderStart& start,
        const Prompts& prompts, const GenerateOptions& options)
      : stop_tokens_(language.config.stop_tokens),
        lookup_(options.prompt_lookup),
        sampler_(model, options, start.rows),
        decoding_(language, start.padding(), start.encoded),
        unfed_(padded_rows(start.rows, language.config.pad_token, Side::left)),
        is_on_gpu_(model.device().is_gpu()),
        has_ended_(start.rows.size()) {
    // The last token need not fit into the context, since it is not fed.
    const std::optional<std::int64_t> context = language.config.context_length;
    most_tokens_ = context ? std::min(options.max_new_tokens, *context - unfed_.shape(1) + 1)
                           : options.max_new_tokens;
    // An encoder's input is a source of guesses too.
    if (language.encoder && !prompts.ids().empty()) text_ = prompts.ids().front();
    std::ranges::copy(start.rows.front(), std::back_inserter(text_));
    if (options.cache) resume(options.cache->contents_, identity_of(model));
  }

  std::optional<Token> next() {
    if (ready_.empty() && count_ < most_tokens_ && std::ranges::count(has_ended_, false) > 0) {
      if (!speculate()) decode();
      remember();
    }
    if (ready_.empty()) return std::nullopt;
    const Token token = ready_.front();
    ready_.pop_front();
    return token;
  }

 private:
  void resume(std::shared_ptr<KeyValueCache::Contents> cache, std::string model) {
    cache_ = std::move(cache);
    model_ = std::move(model);
    const auto& [owner, tokens, decoding] = *cache_;
    // The last token is always fed, for its logits.
    const std::int64_t common =
        std::mismatch(tokens.begin(), tokens.end(), text_.begin(), text_.end() - 1).first -
        tokens.begin();
    if (!decoding || owner != model_ || common == 0 ||
        (common != decoding->length() && !decoding->can_rewind()))
      return;
    decoding_ = *decoding;
    decoding_.rewind(common);
    unfed_ = slice(unfed_, common, unfed_.shape(1), {.axes = 1});
  }

  void remember() {
    if (!cache_) return;
    const std::int64_t known = std::min(std::ssize(text_), decoding_.length());
    *cache_ = {model_, {text_.begin(), text_.begin() + known}, decoding_};
  }

  void decode() {
    // The first tokens come one by one, so that they are not delayed.
    const std::int64_t calls = std::min(
        most_tokens_ - count_,
        is_on_gpu_ && lookup_ == 0 ? std::clamp<std::int64_t>(count_, 1, most_unread_calls) : 1);
    Tensors columns;
    for (std::int64_t i = 0; i < calls; ++i) {
      const Tensor logits = decoding_.feed(unfed_, 1);
      const std::int64_t fed = unfed_.shape(1);
      unfed_ = sampler_.sample(logits, fed == 1 ? unfed_ : slice(unfed_, fed - 1, fed, {.axes = 1}),
                               count_ + i);
      columns.push_back(unfed_);
    }
    for (const Tensor& column : columns) accept(column.to_vector<std::int64_t>());
  }

  /// Feeds a guess after the last token, and keeps as much of it as sampling agrees with.
  bool speculate() {
    // All guesses have one length, so that they share a Plan.
    if (lookup_ == 0 || count_ == 0 || lookup_ >= most_tokens_ - count_) return false;
    TokenIds fed = look_up(text_, lookup_);
    if (fed.empty() || !decoding_.can_rewind()) return false;
    fed.insert(fed.begin(), text_.back());
    const Tensor ids = padded_rows({fed}, 0, Side::left);
    Decoding trial = decoding_;
    const auto sampled =
        sampler_.sample(trial.feed(ids, std::ssize(fed)), ids, count_).to_vector<std::int64_t>();
    std::int64_t kept = 0;
    while (kept == 0 ||
           (kept < std::ssize(fed) && fed[kept] == sampled[kept - 1] && !has_ended_[0]))
      accept({sampled[kept++]});
    sampler_.keep(kept);
    unfed_ = padded_rows({{text_.back()}}, 0, Side::left);
    if (trial.can_rewind()) {
      trial.rewind(decoding_.length() + kept);
      decoding_ = std::move(trial);
    } else {
      decoding_.feed(slice(ids, 0, kept, {.axes = 1}), 1);
    }
    return true;
  }

  /// Takes the next token of each row.
  void accept(const TokenIds& column) {
    if (!has_ended_[0]) text_.push_back(column[0]);
    for (std::int64_t row = 0; row < std::ssize(column); ++row) {
      if (has_ended_[row]) continue;
      ready_.push_back({column[row], row});
      has_ended_[row] = std::ranges::count(stop_tokens_, column[row]) > 0;
    }
    ++count_;
  }

  TokenIds stop_tokens_;
  std::int64_t lookup_;
  Sampler sampler_;
  Decoding decoding_;
  /// What the decoder reads next: the prompts, and from then on the last token of each row.
  Tensor unfed_;
  bool is_on_gpu_;
  std::vector<bool> has_ended_;
  std::int64_t most_tokens_;
  std::int64_t count_ = 0;
  std::deque<Token> ready_;
  /// The tokens of the first row, its prompt included.
  TokenIds text_;
  std::shared_ptr<KeyValueCache::Contents> cache_;
  std::string model_;
};

TokenStream::TokenStream(const Model& model, const Prompts& prompts, const GenerateOptions& options)
    : state_(generating([&] {
        const LanguageModel language = language_of(model, options);
        check_options(options, language, prompts);
        return std::make_shared<State>(model, language, start_of(language, prompts), prompts,
                                       options);
      })) {}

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
