// An ONNX file does not say which of its stored tensors are trainable. Unless plait wrote the file,
// the way in which each tensor is used decides.
#pragma once

#include <optional>
#include <string_view>
#include <unordered_set>

#include "formats/onnx/schedule.hpp"

namespace plait::onnx {

/// What a stored tensor is to a node that reads it.
enum class Role : std::uint8_t { constant, parameter, frozen_parameter, buffer };

/// The role that plait has saved with an initialiser.
std::optional<Role> marked_role(const proto::Tensor& initializer);

class Roles {
 public:
  Roles(const Schedule& schedule, const std::vector<std::string>& outputs);

  /// The role of `value` as the given input of `node`.
  [[nodiscard]] Role of(const proto::Node& node, int input, const Tensor& value) const;

 private:
  [[nodiscard]] bool passes_data(const proto::Node& node, int input) const;
  [[nodiscard]] bool is_layer(const proto::Node& node) const;

  /// The names whose elements flow into an output. The others only determine shapes and op options.
  std::unordered_set<std::string_view> data_;
  /// The outputs of MatMul nodes.
  std::unordered_set<std::string_view> products_;
  /// The scale outputs of DynamicQuantizeLinear nodes.
  std::unordered_set<std::string_view> scales_;
};

}  // namespace plait::onnx
