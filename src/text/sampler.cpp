#include "text/sampler.hpp"

#include <cmath>

#include "model/definition.hpp"
#include "model/derived_models.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"
#include "plait/random.hpp"

namespace plait {
namespace {

enum Setting : std::uint8_t { temperature, top_p, penalty };

/// Sampling is uniform here already. The reciprocal of a higher one could be zero in float32.
constexpr double highest_temperature = 1e30;

double temperature_of(const GenerateOptions& options) {
  return options.temperature.value_or(options.top_k > 0 || options.top_p < 1 ? 1 : 0);
}

bool is_greedy(const GenerateOptions& options) {
  return temperature_of(options) < std::numeric_limits<float>::min() || options.top_k == 1;
}

void check_sampling(const GenerateOptions& options) {
  if (const double given = temperature_of(options); given < 0 || !std::isfinite(given))
    fail("the temperature cannot be {}", given);
  if (options.top_k < 0) fail("top_k cannot be {}", options.top_k);
  if (std::isnan(options.top_p) || options.top_p <= 0 || options.top_p > 1)
    fail("top_p must be above 0 and at most 1, not {}", options.top_p);
  if (options.repetition_penalty <= 0 || !std::isfinite(options.repetition_penalty))
    fail("the repetition penalty must be positive, not {}", options.repetition_penalty);
}

/// Sets the entries of `row` that `tokens` name. A list may name tokens that the model lacks.
template <class T>
void mark(std::span<T> row, const TokenIds& tokens, T value) {
  for (const std::int64_t token : tokens) {
    if (token >= 0 && token < std::ssize(row)) row[token] = value;
  }
}

}  // namespace

GenerateOptions with_seed(GenerateOptions options) {
  check_sampling(options);
  if (!options.seed && !is_greedy(options)) {
    options.seed = randint(0, std::numeric_limits<std::int32_t>::max(), {1}, {.device = Device()})
                       .item<std::uint64_t>();
  }
  return options;
}

Sampler::Sampler(Model model, const GenerateOptions& options, std::vector<TokenIds> histories,
                 const std::vector<std::int64_t>& indices)
    : model_(std::move(model)),
      config_(generation_config(model_)),
      histories_(std::move(histories)) {
  const bool greedy = is_greedy(options);
  form_ = {greedy, !greedy && options.top_p < 1, options.repetition_penalty != 1,
           !config_.suppress_tokens.empty() || !config_.begin_suppress_tokens.empty(),
           greedy ? 0 : options.top_k};
  const double heat = std::min(temperature_of(options), highest_temperature);
  settings_ = tensor(std::array{heat, options.top_p, options.repetition_penalty}, {3},
                     {DType::float32, model_.device()});
  if (greedy) return;
  const std::uint64_t seed = options.seed.value_or(0);
  for (const std::int64_t index : indices) {
    std::seed_seq words{seed, seed >> 32, static_cast<std::uint64_t>(index)};
    generators_.emplace_back(words);
  }
}

/// `inputs` are the logits and the settings, and then what `form` needs, in the order of its use.
/// The outputs are those of a Choice, and then the tokens seen so far if there is a penalty.
Tensors Sampler::choose(const Form& form, const Tensors& inputs) {
  auto next = inputs.begin();
  Tensor scores = astype(*next++, DType::float32);
  const Tensors settings = split(*next++, {1, 1, 1});
  const std::int64_t vocabulary = scores.shape(-1);
  Tensors outputs(2);
  if (form.has_penalty) {
    const Tensor is_fed = expand_dims(*next++, -1) == arange(vocabulary);
    const Tensor seen = logical_or(
        *next++,
        is_fed.shape(1) == 1 ? is_fed : cumulative_max(astype(is_fed, DType::int32), 1) > 0);
    const Tensor& factor = settings[penalty];
    scores = where(seen, where(scores < 0, scores * factor, scores / factor), scores);
    outputs.push_back(seen);
  }
  if (form.has_bias) scores = scores + *next++;
  if (form.is_greedy) {
    outputs[0] = argmax(scores, -1);
    outputs[1] = where(max(scores, -1) > -HUGE_VALF, outputs[0], -1);
    return outputs;
  }

  TopK ranked{scores, {}};
  const bool has_top_k = form.top_k > 0 && form.top_k < vocabulary;
  if (has_top_k || form.has_nucleus) ranked = topk(scores, has_top_k ? form.top_k : vocabulary);
  const Tensor weights =
      exp((ranked.values - max(ranked.values, -1, keepdims)) / settings[temperature]);
  const Tensor sums = cumulative_sum(weights, -1);
  Tensor total = slice(sums, -1, vocabulary, {.axes = -1});
  // The nucleus ends with the first token that brings the sum up to top-p.
  if (form.has_nucleus)
    total = min(where(sums < total * settings[top_p], total, sums), -1, keepdims);
  // The number is above zero and at most one, so the chosen token has some weight.
  const Tensor place = sum(sums < total * expand_dims(*next++, -1), -1, keepdims);
  outputs[0] =
      squeeze(ranked.indices.defined() ? take_along_axis(ranked.indices, place) : place, -1);
  outputs[1] = where(squeeze(total, -1) > 0, outputs[0], -1);
  return outputs;
}

Sampler::Choice Sampler::sample(const Tensor& logits, const Tensor& fed, std::int64_t index) {
  const std::int64_t count = logits.shape(1);
  const std::int64_t vocabulary = logits.shape(2);
  Tensors inputs{logits, settings_};
  if (form_.has_penalty) inputs.insert(inputs.end(), {fed, seen_tokens(vocabulary)});
  if (form_.has_bias) inputs.push_back(bias(vocabulary, index));
  if (!form_.is_greedy) inputs.push_back(uniform_numbers(index, count));

  Key key;
  key << "sampler" << logits.shape() << logits.dtype() << form_.is_greedy << form_.has_nucleus
      << form_.has_penalty << form_.has_bias << form_.top_k;
  const auto make = [&] {
    const auto moved = [&](const Tensor& x) { return x.to(logits.device()); };
    Tensors examples;
    std::ranges::transform(inputs, std::back_inserter(examples), moved);
    return trace(std::bind_front(choose, form_), examples);
  };
  const Tensors outputs = model_.definition().derived->get(key, make).call(inputs);
  if (form_.has_penalty) seen_ = outputs[2];
  kept_ = count;
  return {outputs[0], outputs[1]};
}

Tensor Sampler::uniform_numbers(std::int64_t first, std::int64_t count) {
  constexpr int bits = std::numeric_limits<float>::digits;
  const std::int64_t batch = std::ssize(generators_);
  while (std::ssize(draws_) < (first + count) * batch) {
    for (std::mt19937_64& generator : generators_)
      draws_.push_back(std::ldexp(static_cast<float>((generator() >> (64 - bits)) + 1), -bits));
  }
  // Only a single row samples several tokens at once.
  return tensor(std::span(draws_).subspan(first * batch, count * batch), {batch, count},
                {.device = Device()});
}

Tensor Sampler::seen_tokens(std::int64_t vocabulary) const {
  if (seen_.defined()) return slice(seen_, kept_ - 1, kept_, {.axes = 1});
  std::vector<std::byte> flags(histories_.size() * vocabulary);
  for (std::size_t row = 0; row < histories_.size(); ++row)
    mark(std::span(flags).subspan(row * vocabulary, vocabulary), histories_[row], std::byte{1});
  return from_bytes(flags, {std::ssize(histories_), 1, vocabulary}, DType::bool_);
}

/// The first token is always sampled alone.
Tensor Sampler::bias(std::int64_t vocabulary, std::int64_t index) {
  if (index > 0 && later_bias_.defined()) return later_bias_;
  std::vector<float> shifts(vocabulary);
  mark(std::span(shifts), config_.suppress_tokens, -HUGE_VALF);
  if (index == 0) mark(std::span(shifts), config_.begin_suppress_tokens, -HUGE_VALF);
  Tensor result = tensor(shifts, {vocabulary}, {.device = model_.device()});
  if (index > 0) later_bias_ = result;
  return result;
}

}  // namespace plait
