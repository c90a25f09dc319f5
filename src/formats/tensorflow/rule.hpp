// What the importer knows of an op of TensorFlow, and a node as that op's rule sees it.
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
  /// The inputs from `first` up to but without `last`.
  [[nodiscard]] Tensors between(int first, int last) const;
  /// The elements of an input that is among Rule::values.
  [[nodiscard]] Shape integers(int i) const { return (*this)[i].to_vector<std::int64_t>(); }
  [[nodiscard]] std::int64_t integer(int i) const { return (*this)[i].item<std::int64_t>(); }
  /// The same for an axis.
  [[nodiscard]] int axis(int i) const { return (*this)[i].item<int>(); }

  /// An attribute, or else one that holds nothing.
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

/// One tensor or several.
struct Outputs : Tensors {
  Outputs(Tensor only) : Tensors{std::move(only)} {}
  Outputs(Tensors all) : Tensors(std::move(all)) {}
  Outputs(std::initializer_list<Tensor> all) : Tensors(all) {}
};

struct Rule {
  /// The ops that it serves, with spaces between.
  std::string_view ops;
  Outputs (*function)(const Operation&);
  /// If that is not known at import, the node is deferred. A rule that needs only some sizes has a
  /// predicate here, which says whether they are known; if they are not, it waits for all shapes.
  std::variant<Needs, bool (*)(const Operation&)> needs = Needs::nothing;
  /// The inputs whose elements it reads.
  std::vector<int> values{};
  /// Each as "name:attribute=dtype*attribute[]". That is its name in TensorFlow, which counts only
  /// where there are several; the attribute that holds its dtype, and the default; the attribute
  /// that says how many there are; and whether it is a list, as any variant is. All but the name
  /// may be left out. All but the names count only for a rule with `needs` or `values`.
  std::string_view outputs = "output:T";
};
using Rules = std::vector<Rule>;

Rules elementwise_rules();
Rules array_rules();
Rules indexing_rules();
Rules reduction_rules();
Rules network_rules();
Rules state_rules();
Rules list_rules();
Rules random_rules();

/// Null if there is none.
const Rule* find_rule(std::string_view op);
/// The node's outputs, by its rule or by the user's. A node of no outputs gives one with no value.
Tensors outputs_of(const Operation& n, std::size_t wanted);
/// Which of a node's outputs a reference in a function means.
std::size_t position_of(const proto::NodeDef& node, const Reference& reference);

/// What stands for output `index` of a node that plait cannot run.
Tensor unsupported(const Operation& n, std::size_t index, const std::string& message);
/// The nodes behind `roots` that need such a node, or one of those that are `lost`.
std::unordered_set<const Node*> broken_nodes(const Tensors& roots, const Tensors& lost = {});
/// What stands for strings, which plait has not. They serve as the messages of prints and checks.
Tensor texts(const Tensors& inputs, std::vector<std::string> strings);
/// Whether x stands for a value of a dtype that plait has not.
bool is_opaque(const Tensor& x);
std::vector<std::string> texts_of(const Tensor& x);

/// Every list counts as of this dtype, since it may hold lists, and two branches may give different
/// optionals.
inline constexpr DType list_dtype = DType::float32;
/// The sum of two tensors, or of two lists or optionals item by item.
Tensor list_sum(const Tensor& a, const Tensor& b);
/// Zeros like a tensor, or a list of zeros like each item.
Tensor zeroed(const Tensor& value);
bool has_no_lists(const Operation& n);

/// In a rule that has Needs::no_symbols: the gradient of `forward` at x, for the weights dy.
Tensors adjoint(const Function& forward, Tensors xs, const Tensor& dy);

}  // namespace plait::tensorflow
