#include "text/batch.hpp"

#include <algorithm>

#include "ops/support.hpp"
#include "text/prompts.hpp"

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

}  // namespace

BatchGenerator::BatchGenerator(const Model& model, const LanguageModel& language,
                               const DecoderStart& start, std::vector<std::int64_t> indices,
                               std::int64_t generated, const GenerateOptions& options)
    : indices_(std::move(indices)),
      stop_tokens_(language.config.stop_tokens),
      lookup_(options.prompt_lookup),
      sampler_(model, options, start.rows, indices_),
      decoding_(language, start.padding(), start.encoded),
      unfed_(padded_rows(start.rows, language.config.pad_token, Side::left)),
      is_on_gpu_(model.device().is_gpu()),
      has_ended_(start.rows.size()),
      most_tokens_(options.max_new_tokens),
      count_(generated),
      text_(start.source) {
  // The last token need not fit into the context, since it is not fed.
  if (const std::optional<std::int64_t> context = language.config.context_length)
    most_tokens_ = std::min(most_tokens_, *context - unfed_.shape(1) + generated + 1);
  std::ranges::copy(start.rows.front(), std::back_inserter(text_));
}

std::optional<TokenStream::Token> BatchGenerator::next() {
  if (ready_.empty() && count_ < most_tokens_ && std::ranges::count(has_ended_, false) > 0) {
    if (!speculate()) decode();
    remember();
  }
  if (ready_.empty()) return std::nullopt;
  const TokenStream::Token token = ready_.front();
  ready_.pop_front();
  return token;
}

std::vector<std::int64_t> BatchGenerator::unfinished() const {
  std::vector<std::int64_t> prompts;
  for (std::size_t row = 0; row < indices_.size(); ++row) {
    if (!has_ended_[row]) prompts.push_back(indices_[row]);
  }
  return prompts;
}

void BatchGenerator::resume(std::shared_ptr<CachedText> cache, const Model& model) {
  cache_ = std::move(cache);
  model_ = identity_of(model);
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

void BatchGenerator::remember() {
  if (!cache_) return;
  const std::int64_t known = std::min(std::ssize(text_), decoding_.length());
  *cache_ = {model_, {text_.begin(), text_.begin() + known}, decoding_};
}

void BatchGenerator::decode() {
  // The first tokens come one by one, so that they are not delayed.
  const std::int64_t calls = std::min(
      most_tokens_ - count_,
      is_on_gpu_ && lookup_ == 0 ? std::clamp<std::int64_t>(count_, 1, most_unread_calls) : 1);
  Tensors columns;
  for (std::int64_t i = 0; i < calls; ++i) {
    const Tensor logits = decoding_.feed(unfed_, 1);
    const std::int64_t fed = unfed_.shape(1);
    const Sampler::Choice choice = sampler_.sample(
        logits, fed == 1 ? unfed_ : slice(unfed_, fed - 1, fed, {.axes = 1}), count_ + i);
    unfed_ = choice.ids;
    columns.push_back(choice.checked);
  }
  // Each read waits for a round trip.
  const auto ids = (calls == 1 ? columns[0] : concat(columns)).to_vector<std::int64_t>();
  const std::int64_t rows = std::ssize(has_ended_);
  for (auto first = ids.begin(); first != ids.end(); first += rows) accept({first, first + rows});
}

/// Feeds a guess after the last token, and keeps as much of it as sampling agrees with.
bool BatchGenerator::speculate() {
  // All guesses have one length, so that they share a Plan.
  if (lookup_ == 0 || count_ == 0 || lookup_ >= most_tokens_ - count_) return false;
  TokenIds fed = look_up(text_, lookup_);
  if (fed.empty() || !decoding_.can_rewind()) return false;
  fed.insert(fed.begin(), text_.back());
  const Tensor ids = padded_rows({fed}, 0, Side::left);
  Decoding trial = decoding_;
  const auto sampled = sampler_.sample(trial.feed(ids, std::ssize(fed)), ids, count_)
                           .checked.to_vector<std::int64_t>();
  std::int64_t kept = 0;
  while (kept == 0 || (kept < std::ssize(fed) && fed[kept] == sampled[kept - 1] && !has_ended_[0]))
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
void BatchGenerator::accept(const TokenIds& column) {
  if (!has_ended_[0]) text_.push_back(column[0]);
  for (std::int64_t row = 0; row < std::ssize(column); ++row) {
    if (has_ended_[row]) continue;
    if (column[row] < 0)
      fail("the logits of new token {} have a NaN, or no finite maximum", count_ + 1);
    ready_.push_back({column[row], indices_[row]});
    has_ended_[row] = std::ranges::count(stop_tokens_, column[row]) > 0;
  }
  ++count_;
}

}  // namespace plait
