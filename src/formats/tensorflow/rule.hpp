// The importer's rules, and a TensorFlow node as its rule sees it.
#pragma once

#include <string_view>
#include <unordered_set>
#include <variant>
#include <vector>

#include "formats/tensorflow/file.hpp"
#include "formats/tensorflow/tensors.hpp"
#include "ops/control/deferred.hpp"
#include "ops/support.hpp"

namespace plait::tensorflow {

/// A file leaves out the attributes that have their default value, so each has a fallback here.
class Operation {
 public:
  Operation(const proto::NodeDef& def, Tensors inputs) : def(def), inputs(std::move(inputs)) {}

  /// Input `i`, which counts from the end if it is negative.
  const Tensor& operator[](int i) const;
  /// The inputs from `first` up to, but not including, `last`. If `last` is not positive, it counts
  /// from the end.
  [[nodiscard]] Tensors between(int first, int last) const;
  /// The elements of an input that is among Rule::values.
  [[nodiscard]] Shape integers(int i) const { return (*this)[i].to_vector<std::int64_t>(); }
  [[nodiscard]] std::int64_t integer(int i) const { return (*this)[i].item<std::int64_t>(); }
  /// The same for an axis.
  [[nodiscard]] int axis(int i) const { return (*this)[i].item<int>(); }

  /// An attribute, or an empty value if the node lacks it.
  [[nodiscard]] const proto::AttrValue& attr(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const {
    return find_attribute(def, name) != nullptr;
  }
  [[nodiscard]] bool flag(std::string_view name, bool fallback = false) const;
  [[nodiscard]] int number(std::string_view name, int fallback = 0) const;
  [[nodiscard]] double real(std::string_view name, double fallback) const;
  [[nodiscard]] Shape list(std::string_view name) const;
  [[nodiscard]] DType dtype(std::string_view name, DType fallback = DType::float32) const;

  const proto::NodeDef& def;
  Tensors inputs;
};

using N = const Operation&;

/// One tensor or several.
struct Outputs : Tensors {
  Outputs(Tensor only) : Tensors{std::move(only)} {}
  Outputs(Tensors all) : Tensors(std::move(all)) {}
  Outputs(std::initializer_list<Tensor> all) : Tensors(all) {}
};

struct Rule {
  /// The ops that it handles, separated by spaces.
  std::string_view ops;
  Outputs (*function)(const Operation&);
  /// The node is deferred if the rule's needs are not met at import. A rule that needs only some
  /// sizes gives a predicate that says whether they are known; if not, it waits for all shapes.
  std::variant<Needs, bool (*)(const Operation&)> needs = Needs::nothing;
  /// The inputs whose elements it reads.
  std::vector<int> values{};
  /// The outputs, each as "name:type_attribute=dtype*count_attribute[]". `name` is TensorFlow's,
  /// and matters only if there are several outputs. `type_attribute` has the dtype, which defaults
  /// to `dtype`. `count_attribute` has the number of tensors. "[]" marks a list; a variant is
  /// always one. Every part but the name is optional, and matters only for a rule with `needs` or
  /// `values`.
  std::string_view outputs = "output:T";
};
using Rules = std::vector<Rule>;
/// For Rule::values. A negative position counts from the end.
std::vector<int> reads(auto... inputs) { return {inputs...}; }

Rules elementwise_rules();
Rules array_rules();
Rules indexing_rules();
Rules reduction_rules();
Rules network_rules();
Rules state_rules();
Rules list_rules();
Rules random_rules();
Rules quantization_rules();

/// Null if there is none.
const Rule* find_rule(std::string_view op);
/// The node's outputs, from the user's rule or else from plait's. A node without outputs gives one
/// valueless node.
Tensors outputs_of(const Operation& n, std::size_t wanted);
/// The index of the output that a reference inside a function names.
std::size_t position_of(const proto::NodeDef& node, const Reference& reference);

/// A placeholder for output `index` of a node that plait cannot run.
Tensor unsupported(const Operation& n, std::size_t index, const std::string& message);
/// The nodes under `roots` that depend on an unsupported node, or on one of `lost`.
std::unordered_set<const Node*> broken_nodes(const Tensors& roots, const Tensors& lost = {});
/// A placeholder for a tensor of strings, which plait lacks. It can serve as the message of a print
/// or an assertion.
Tensor texts(const Tensors& inputs, std::vector<std::string> strings);
/// Whether x is a placeholder for a value of a dtype that plait lacks.
bool is_opaque(const Tensor& x);
std::vector<std::string> texts_of(const Tensor& x);

inline Tensor host_vector(const Shape& values, DType dtype) {
  return tensor(values, {std::ssize(values)}, {dtype, Device()});
}

/// The nominal dtype of every list. It is fixed, since a list may contain lists, and two branches
/// may give optionals of different dtypes.
inline constexpr DType list_dtype = DType::float32;
/// The sum of two tensors, or of two lists or optionals item by item.
Tensor list_sum(const Tensor& a, const Tensor& b);
/// Zeros like a tensor, or a list of zeros like each item.
Tensor zeroed(const Tensor& value);
bool has_no_lists(const Operation& n);

/// The vector-Jacobian product of `forward` at xs with dy. The calling rule must have
/// Needs::no_symbols.
Tensors adjoint(const std::function<Tensor(const Tensors&)>& forward, Tensors xs, const Tensor& dy);

}  // namespace plait::tensorflow
