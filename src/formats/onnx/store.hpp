// The stored tensors of a model's main graph, and the parameters and buffers made from them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "formats/onnx/schedule.hpp"
#include "model/definition.hpp"

namespace plait::onnx {

/// What a stored tensor is to a node that reads it.
enum class Role : std::uint8_t { constant, parameter, frozen_parameter, buffer, stored };

/// An ONNX file does not say which of its stored tensors are trainable. Unless plait wrote the
/// file, the way in which each tensor is used decides.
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

class Store {
 public:
  /// Parameters and buffers are added to `model` on first use.
  Store(const proto::Graph& graph, TensorReader& reader, ModelDefinition& model)
      : graph_(graph), reader_(reader), model_(model) {}

  // If a name is added twice, the first one wins.
  void add(const std::string& name, proto::Tensor& message);
  /// A graph input, which becomes a parameter or a buffer if LoadOptions::inputs leaves it out.
  void add(const proto::Value& input);
  void add_alias(const std::string& alias, const std::string& name) {
    entries_.emplace(alias, entries_.at(name));
  }
  bool remove(const std::string& name) { return entries_.erase(name) > 0; }
  [[nodiscard]] bool contains(const std::string& name) const { return entries_.contains(name); }

  /// The tensor that `node` gets as an input: a constant, a parameter or a buffer.
  Tensor use(const proto::Node& node, int input, const Roles& roles);
  /// The tensor for any reader other than a node's input.
  Tensor use(const std::string& name) { return in_role(name, Role::constant); }

 private:
  struct Entry {
    std::string name;
    /// Null if the file gives no elements.
    proto::Tensor* message = nullptr;
    const proto::Value* declaration = nullptr;
    // These are made on first use.
    Tensor value{};
    /// The parameter, or a buffer whose role the file states.
    Tensor variable{};
    Tensor stored{};
  };

  const Tensor& value_of(Entry& entry);
  /// Whether `value` is a node's quantised weights, or a scale or a zero point of those.
  bool stays_stored(const proto::Node& node, const Tensor& value);
  Tensor in_role(const std::string& name, Role role);

  const proto::Graph& graph_;
  TensorReader& reader_;
  ModelDefinition& model_;
  std::unordered_map<std::string, std::shared_ptr<Entry>> entries_;
  std::unordered_map<std::string, Tensor> buffers_;
};

}  // namespace plait::onnx
