#include "formats/importing.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/fail.hpp"

namespace plait {

void Gaps::add(const std::string& feature, std::string_view user) {
  users_[feature].emplace_back(user);
}

void Gaps::require_none(std::string_view unit, std::string_view advice) const {
  if (users_.empty()) return;
  std::string message = "it uses what plait does not support:";
  for (const auto& [feature, users] : users_) {
    message += fmt::format("\n  {}, in {} \"{}\"", feature, unit, users.front());
    if (users.size() > 1) message += fmt::format(" and {} more", users.size() - 1);
  }
  fail("{}\n{}", message, advice);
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

}  // namespace plait
