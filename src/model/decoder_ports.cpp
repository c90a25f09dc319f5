#include "model/decoder_ports.hpp"

#include <algorithm>

#include "core/support/fail.hpp"
#include "model/specs.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"

namespace plait {
namespace {

using Role = DecoderPorts::Role;

std::optional<std::size_t> index_of(const std::vector<TensorSpec>& specs, std::string_view name) {
  const auto found = std::ranges::find(specs, name, &TensorSpec::name);
  return found != specs.end() ? std::optional(found - specs.begin()) : std::nullopt;
}

std::optional<Role> role_of(const TensorSpec& spec, const Model& decoder) {
  static const std::map<std::string_view, Role> roles{{ids_name, Role::ids},
                                                      {"decoder_input_ids", Role::ids},
                                                      {mask_name, Role::mask},
                                                      {"position_ids", Role::positions},
                                                      {"cache_position", Role::cache_positions},
                                                      {"use_cache_branch", Role::has_past},
                                                      {"token_type_ids", Role::token_types}};
  if (decoder.inputs().size() == 1 && is_integer(spec.dtype)) return Role::ids;
  const auto found = roles.find(spec.name);
  return found != roles.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<std::size_t> present_for(const std::string& past, const Model& decoder) {
  using Prefixes = std::pair<std::string_view, std::string_view>;
  for (const auto& [from, to] : {Prefixes{"past_key_values", "present"}, {"past", "present"}}) {
    if (!past.starts_with(from)) continue;
    if (const auto found = index_of(decoder.outputs(), std::string(to) + past.substr(from.size())))
      return found;
  }
  return std::nullopt;
}

/// The first open axis is the batch, and the last one the length.
void find_axes(DecoderPorts::State& state) {
  const Shape shape = state.spec.shape.value_or(Shape());
  if (shape.empty() || std::ranges::count(shape, unknown_dim) > 2) {
    fail(
        "the shape of the cache \"{}\" is open in more than its batch and length; fix the rest "
        "with the option `shapes` of load()",
        state.spec.name);
  }
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != unknown_dim) continue;
    if (state.length_axis) state.batch_axis = state.length_axis;
    (axis == 0 ? state.batch_axis : state.length_axis) = axis;
  }
}

/// The decoder's name for each input and output of an encoder.
std::string name_of_input(const TensorSpec& spec) { return "encoder_" + spec.name; }
std::string name_of_output(const TensorSpec& spec) {
  return spec.name == "last_hidden_state" ? "encoder_hidden_states" : spec.name;
}

bool comes_from(const Model& encoder, const std::string& name) {
  return std::ranges::count(encoder.inputs(), name, name_of_input) > 0 ||
         std::ranges::count(encoder.outputs(), name, name_of_output) > 0;
}

}  // namespace

Tensor DecoderPorts::State::empty(const TensorLike& batch) const {
  const Shape shape = spec.shape.value_or(Shape());
  std::vector<TensorLike> sizes(shape.begin(), shape.end());
  if (batch_axis) sizes[*batch_axis] = batch;
  if (length_axis) sizes[*length_axis] = 0;
  return zeros(sizes, {spec.dtype, Device()});
}

DecoderPorts::DecoderPorts(const Model& decoder, const std::optional<Model>& encoder)
    : inputs_(decoder.inputs()), logits_(index_of(decoder.outputs(), "logits").value_or(0)) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const TensorSpec& spec = inputs_[i];
    if (encoder && comes_from(*encoder, spec.name)) {
      from_encoder_.push_back(i);
    } else if (const std::optional<Role> role = role_of(spec, decoder)) {
      roles_.emplace_back(i, *role);
    } else if (const std::optional<std::size_t> present = present_for(spec.name, decoder)) {
      State& state = states_.emplace_back(State{i, *present, spec});
      state.is_constant =
          spec.name.ends_with(".encoder.key") || spec.name.ends_with(".encoder.value");
      find_axes(state);
    } else if (!spec.is_optional) {
      fail(
          "the model's input \"{}\" is none that a decoder has: \"input_ids\", "
          "\"attention_mask\", \"position_ids\", or a \"past_key_values.X\" with its output "
          "\"present.X\"",
          spec.name);
    }
  }
  if (!takes(Role::ids))
    fail("the model has no input \"input_ids\"; its inputs are {}", names_of(inputs_));
  const bool is_named = index_of(decoder.outputs(), "logits").has_value();
  if (!is_named && (decoder.outputs().size() != states_.size() + 1 ||
                    std::ranges::count(states_, logits_, &State::output) > 0 ||
                    decoder.outputs()[0].name == "last_hidden_state"))
    fail("the model has no output \"logits\"; its outputs are {}", names_of(decoder.outputs()));
}

bool DecoderPorts::takes(Role role) const {
  return std::ranges::count(roles_, role, &std::pair<std::size_t, Role>::second) > 0;
}

Tensors DecoderPorts::arguments(const std::function<Tensor(Role)>& value_of, const Tensors& states,
                                const TensorMap& encoded) const {
  Tensors values(inputs_.size());
  for (const auto& [i, role] : roles_) values[i] = astype(value_of(role), inputs_[i].dtype);
  for (std::size_t i = 0; i < states_.size(); ++i) values[states_[i].input] = states[i];
  for (const std::size_t i : from_encoder_) values[i] = encoded.at(inputs_[i].name);
  return values;
}

TensorMap encoded_by(const Model& encoder, const Tensors& inputs, const Tensors& outputs) {
  TensorMap named;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    named[name_of_input(encoder.inputs()[i])] = inputs[i];
  for (std::size_t i = 0; i < outputs.size(); ++i)
    named[name_of_output(encoder.outputs()[i])] = outputs[i];
  return named;
}

}  // namespace plait
