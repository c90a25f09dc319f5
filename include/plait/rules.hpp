// Custom importer rules, which teach an importer a new op.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plait/error.hpp"
#include "plait/tensor.hpp"

namespace plait {

/// A node of a model's file, as a rule sees it.
struct SourceNode {
  using Attribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>,
                                 std::vector<double>, std::vector<std::string>, Tensor>;

  /// The name under which the rule was registered.
  std::string op;
  /// The version of the op's operator set that the file declares.
  std::int64_t version = 0;
  /// An omitted input is undefined. Only the file's constants have data.
  Tensors inputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  /// The number of outputs. A Keras file does not state it, so there it is the number that the
  /// model uses.
  std::size_t output_count = 0;
  /// The weights of a Keras layer.
  Tensors weights{};
  /// The name of each weight in the Keras file.
  std::vector<std::string> weight_names{};

  /// The attribute `name`, or `fallback` if the node has none. `T` is one of the types of
  /// Attribute. Throws if the attribute has a different type.
  template <class T>
  [[nodiscard]] T attr(std::string_view name, T fallback) const {
    const auto found = attributes.find(name);
    if (found == attributes.end()) return fallback;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    throw Error("the attribute " + found->first + " is not of the type that its rule expects");
  }
};

/// Computes a node's outputs with plait's ops, which then compile, train and export like any
/// others. It may be called several times for one node, from any thread.
using ImportRule = std::function<Tensors(const SourceNode&)>;

struct RuleOptions {
  /// If true, the rule never sees an unknown size: where the file has dynamic sizes, it is
  /// deferred, and runs for each set of input shapes. If false, it runs once, at load time, and
  /// even ranks may be unknown.
  bool needs_shapes = true;
  /// With `needs_shapes`, the dtypes of the outputs. The default is the dtype of the first input.
  std::vector<DType> dtypes{};
};

/// Sets the rule that imports `op`, such as "com.example.Shift", from ONNX files that are loaded
/// later. It replaces any earlier or built-in rule. An empty rule undoes that.
void register_onnx_rule(std::string_view op, ImportRule rule, const RuleOptions& options = {});
/// As register_onnx_rule(), for a PyTorch op without its overload: "aten.gelu" or "mylib.shift".
void register_torch_rule(std::string_view op, ImportRule rule, const RuleOptions& options = {});
/// As register_onnx_rule(), for a Keras layer class such as "Shift", for the single layer of that
/// name, or for an activation function, a regulariser or a constraint.
void register_keras_rule(std::string_view op, ImportRule rule, const RuleOptions& options = {});
/// As register_onnx_rule(), for a TensorFlow op such as "ZeroOut".
void register_tensorflow_rule(std::string_view op, ImportRule rule,
                              const RuleOptions& options = {});

/// The built-in ONNX ops, each with the names of the attributes that it supports.
std::map<std::string, std::vector<std::string>> onnx_ops();

}  // namespace plait
