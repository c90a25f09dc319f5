#include "model/specs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/support/fail.hpp"
#include "core/support/names.hpp"

namespace plait {

std::string names_of(const std::vector<TensorSpec>& specs) {
  return join_strings(specs, [](const TensorSpec& spec) { return '"' + spec.name + '"'; });
}

void require_inputs(std::string_view option, const std::vector<std::string>& names,
                    const std::vector<std::string>& known) {
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    fail(R"({} names "{}", but the inputs are "{}")", option, name, fmt::join(known, R"(", ")"));
  }
}

std::optional<Shape> merged(Shape shape, const Shape& other) {
  if (shape.size() != other.size()) return std::nullopt;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == unknown_dim) shape[i] = other[i];
    if (other[i] != unknown_dim && other[i] != shape[i]) return std::nullopt;
  }
  return shape;
}

std::vector<TensorSpec> pinned(std::vector<TensorSpec> inputs, const ShapeMap& pins) {
  std::vector<std::string> known(inputs.size());
  std::ranges::transform(inputs, known.begin(), &TensorSpec::name);
  for (const auto& [name, pin] : pins) {
    require_inputs("shapes", {name}, known);
    std::optional<Shape>& shape = std::ranges::find(inputs, name, &TensorSpec::name)->shape;
    const Shape declared = shape.value_or(Shape(pin.size(), unknown_dim));
    shape = merged(declared, pin);
    if (!shape || std::ranges::any_of(pin, [](std::int64_t size) { return size < unknown_dim; })) {
      fail("input \"{}\": its shape {} cannot be pinned to {}", name, to_string(declared),
           to_string(pin));
    }
  }
  return inputs;
}

std::vector<TensorSpec> sized(std::vector<TensorSpec> inputs, std::int64_t batch,
                              std::int64_t length) {
  for (TensorSpec& spec : inputs) {
    if (!spec.shape || spec.shape->empty()) continue;
    if (spec.shape->front() == unknown_dim) spec.shape->front() = batch;
    std::ranges::replace(*spec.shape, unknown_dim, length);
  }
  return inputs;
}

Dag replayed(const Dag& graph, const std::vector<TensorSpec>& inputs) {
  Trace trace(Trace::Mode::deferred);
  Tensors placeholders;
  for (const TensorSpec& spec : inputs) placeholders.push_back(placeholder_for(spec));
  return trace.finish(placeholders, replay(graph, placeholders));
}

}  // namespace plait
