// Teaching an importer an op of your own.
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

/// A node of a model's file.
struct SourceNode {
  using Attribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>,
                                 std::vector<double>, std::vector<std::string>, Tensor>;

  /// As the rule was registered.
  std::string op;
  /// The version of the op's operator set that the file declares.
  std::int64_t version = 0;
  /// One that is left out is undefined. Only the file's constants have their elements at hand.
  Tensors inputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  /// A Keras file does not say, so there it is how many of them the model needs.
  std::size_t output_count = 0;
  /// Those of a Keras layer, and what its file calls each of them.
  Tensors weights{};
  std::vector<std::string> weight_names{};

  /// `T` is one of the types of Attribute. Throws if the attribute has another.
  template <class T>
  [[nodiscard]] T attr(std::string_view name, T fallback) const {
    const auto found = attributes.find(name);
    if (found == attributes.end()) return fallback;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    throw Error("the attribute " + found->first + " is not of the type that its rule expects");
  }
};

/// Gives a node's outputs in plait's ops, which then compile, train and export like any others. It
/// may be called several times for a node, from any thread.
using ImportRule = std::function<Tensors(const SourceNode&)>;

struct RuleOptions {
  /// The rule sees no unknown size: if the file leaves one open, it runs for each set of input
  /// shapes. Otherwise it runs once, at loading, and even ranks may be unknown.
  bool needs_shapes = true;
  /// With `needs_shapes`, the dtypes of the outputs. The default is that of the first input.
  std::vector<DType> dtypes{};
};

/// Sets what `op`, such as "com.example.Shift", means in the ONNX files that are loaded from now
/// on. It takes the place of an earlier or a built-in rule. An empty rule undoes that.
void register_onnx_rule(std::string_view op, ImportRule rule, const RuleOptions& options = {});
/// The same for an op of PyTorch, such as "aten.gelu" or "mylib.shift", without its overload.
void register_torch_rule(std::string_view op, ImportRule rule, const RuleOptions& options = {});
/// The same for a class of Keras layers, such as "Shift", for the one layer of that name, or for an
/// activation function, a regulariser or a constraint.
void register_keras_rule(std::string_view op, ImportRule rule, const RuleOptions& options = {});
/// The same for an op of TensorFlow, such as "ZeroOut".
void register_tensorflow_rule(std::string_view op, ImportRule rule,
                              const RuleOptions& options = {});

/// The ONNX ops that plait has built in, each with the names of the attributes that it understands.
std::map<std::string, std::vector<std::string>> onnx_ops();

}  // namespace plait
