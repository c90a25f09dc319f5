#include "text/decoding.hpp"

#include <algorithm>

#include "model/derived_models.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

using Role = DecoderPorts::Role;

bool is_padded(const std::vector<std::int64_t>& padding) { return std::ranges::max(padding) > 0; }

Tensor last_of(const Tensor& x, std::int64_t count) {
  return slice(x, -count, std::numeric_limits<std::int64_t>::max(), {.axes = 1});
}

/// The decoder with only the last token's logits. The compiler then computes no others.
Model with_last_logits(const Model& decoder, std::size_t logits) {
  ModelDefinition definition = decoder.definition();
  const Trace trace(Trace::Mode::deferred);
  const auto cut = [logits](Dag& graph) {
    graph.outputs[logits] = last_of(graph.outputs[logits], 1);
  };
  cut(definition.graph);
  for (ModelDefinition::Alternative& each : definition.alternatives) cut(each.graph);
  definition.outputs[logits].shape.reset();
  return Model(std::move(definition));
}

}  // namespace

Decoding::Decoding(const LanguageModel& language, std::vector<std::int64_t> padding,
                   TensorMap encoded)
    : padding_(std::move(padding)),
      decoder_(is_padded(padding_) ? language.decoder
                                   : language.unmasked_decoder.value_or(language.decoder)),
      ports_(decoder_, language.encoder),
      encoded_(std::move(encoded)) {
  for (const DecoderPorts::State& state : ports_.states())
    states_.push_back(state.empty(std::ssize(padding_)).to(decoder_.device()));
}

Tensor Decoding::input_for(Role role, const Tensor& ids) const {
  const std::int64_t past = states_.empty() ? 0 : length_;
  const std::int64_t total = past + ids.shape(1);
  const auto table = [&](std::int64_t first, const auto& entry) {
    std::vector<std::int64_t> values;
    for (const std::int64_t padding : padding_) {
      for (std::int64_t i = first; i < total; ++i) values.push_back(entry(i - padding));
    }
    return tensor(values, {std::ssize(padding_), total - first}, {.device = Device()});
  };
  switch (role) {
    case Role::mask:
      return table(0, [](std::int64_t position) { return position >= 0 ? 1 : 0; });
    case Role::positions:
      return table(past, [](std::int64_t position) { return std::max<std::int64_t>(position, 0); });
    case Role::cache_positions:
      return arange(past, total, 1, {.device = Device()});
    case Role::has_past:
      return tensor({past > 0}, {1}, {.device = Device()});
    case Role::token_types:
      return zeros_like(ids);
    default:
      return ids;
  }
}

Tensor Decoding::feed(const Tensor& ids, std::int64_t kept) {
  Tensor fed = ids;
  if (states_.empty())
    fed = all_ids_ = length_ > 0 ? concat({all_ids_, ids.to(Device())}, 1) : ids.to(Device());
  const std::optional<Shape>& declared = decoder_.outputs()[ports_.logits()].shape;
  const bool is_cut = kept == 1 && fed.shape(1) > 1 && (!declared || declared->size() == 3);
  const auto make_cut = [&] { return with_last_logits(decoder_, ports_.logits()); };
  const Model model =
      is_cut ? decoder_.definition().derived->get(Key() << "last logits", make_cut) : decoder_;
  const Tensors outputs = model.call(
      ports_.arguments([&](Role role) { return input_for(role, fed); }, states_, encoded_));
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const DecoderPorts::State& state = ports_.states()[i];
    if (length_ == 0 || !state.is_constant) states_[i] = outputs[state.output];
  }
  length_ += ids.shape(1);

  Tensor logits = outputs[ports_.logits()];
  if (logits.ndim() == 2 && declared && declared->size() == 2) logits = expand_dims(logits, 1);
  if (logits.ndim() != 3 || logits.shape(0) != ids.shape(0) || logits.shape(1) < kept ||
      !is_floating(logits.dtype()))
    fail("the model gives {} {}, not logits for each token", to_string(logits.dtype()),
         to_string(logits.shape()));
  return logits.shape(1) == kept ? logits : last_of(logits, kept);
}

bool Decoding::can_rewind() const {
  return std::ranges::equal(ports_.states(), states_, [&](const auto& state, const Tensor& x) {
    return state.is_constant || (state.length_axis && x.shape(*state.length_axis) == length_);
  });
}

void Decoding::rewind(std::int64_t length) {
  if (std::exchange(length_, length) == length) return;
  if (states_.empty()) all_ids_ = slice(all_ids_, 0, length, {.axes = 1});
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const DecoderPorts::State& state = ports_.states()[i];
    if (!state.is_constant)
      states_[i] = slice(states_[i], 0, length, {.axes = state.length_axis.value_or(0)});
  }
}

}  // namespace plait
