// What the importer knows of an ONNX op, and a node as that op's rule sees it.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ops/control/control.hpp"
#include "ops/control/deferred.hpp"

namespace plait::onnx {

using Integers = std::vector<std::int64_t>;
using Reals = std::vector<double>;
using Texts = std::vector<std::string>;

/// Throws for a type that plait lacks, such as string.
DType decode_dtype(std::int64_t code);
std::int64_t encode_dtype(DType dtype);

/// An ONNX node. The importer's own attributes start with a dot.
struct Node {
  /// `wanted` has a flag for each output.
  Node(std::string_view op, std::int64_t opset, Integers wanted);
  Node(Tensors inputs, Attributes attributes)
      : inputs(std::move(inputs)), attributes(std::move(attributes)) {}

  /// An omitted input is undefined. A tensor-valued attribute is appended to the inputs.
  Tensors inputs;
  Attributes attributes;
  /// Records the subgraph in the attribute `name` on these arguments, and returns its outputs. It
  /// is set only for a rule with Needs::nothing.
  std::function<Tensors(std::string_view name, ClosureBuilder&, const Tensors& arguments)> body;

  /// The op's name, prefixed by its domain unless that is the standard one:
  /// "com.microsoft.FastGelu".
  [[nodiscard]] const std::string& op() const { return text(".op"); }
  /// The version of that domain.
  [[nodiscard]] std::int64_t opset() const { return integer(".opset"); }
  [[nodiscard]] std::int64_t output_count() const { return std::ssize(integers(".wanted")); }
  /// Whether anything reads output `i`.
  [[nodiscard]] bool wants(std::int64_t i) const {
    return i < output_count() && integers(".wanted")[i] != 0;
  }

  [[nodiscard]] bool has_input(std::size_t i) const {
    return i < inputs.size() && inputs[i].defined();
  }
  [[nodiscard]] const Tensor& input(std::size_t i) const;
  [[nodiscard]] Tensor optional_input(std::size_t i) const {
    return has_input(i) ? inputs[i] : Tensor();
  }

  [[nodiscard]] bool has(std::string_view name) const;
  // These throw if the attribute is missing.
  [[nodiscard]] std::int64_t integer(std::string_view name) const;
  [[nodiscard]] const Integers& integers(std::string_view name) const {
    return get<Integers>(name, "a list of integers");
  }
  [[nodiscard]] double real(std::string_view name) const { return get<double>(name, "a float"); }
  [[nodiscard]] const Reals& reals(std::string_view name) const {
    return get<Reals>(name, "a list of floats");
  }
  [[nodiscard]] const std::string& text(std::string_view name) const {
    return get<std::string>(name, "a string");
  }
  [[nodiscard]] const Texts& texts(std::string_view name) const {
    return get<Texts>(name, "a list of strings");
  }

  /// An attribute of the type of `fallback`.
  template <Arithmetic T>
  [[nodiscard]] T attr(std::string_view name, T fallback) const {
    if (!has(name)) return fallback;
    if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(real(name));
    } else if constexpr (std::is_same_v<T, bool>) {
      return integer(name) != 0;
    } else {
      using Limits = std::numeric_limits<T>;
      return static_cast<T>(std::clamp<std::int64_t>(integer(name), Limits::min(), Limits::max()));
    }
  }
  [[nodiscard]] std::string_view attr(std::string_view name, const char* fallback) const {
    return has(name) ? std::string_view(text(name)) : fallback;
  }
  [[nodiscard]] Integers attr(std::string_view name, const Integers& fallback) const {
    return has(name) ? integers(name) : fallback;
  }
  [[nodiscard]] Reals attr(std::string_view name, const Reals& fallback) const {
    return has(name) ? reals(name) : fallback;
  }
  /// The code 0, "undefined", gives the fallback too.
  [[nodiscard]] DType attr(std::string_view name, DType fallback) const {
    return attr(name, 0) != 0 ? decode_dtype(integer(name)) : fallback;
  }
  /// Integers that early opsets give as the attribute `name`, and later ones as input `i`. Empty if
  /// the node has neither.
  [[nodiscard]] Ints ints(std::string_view name, std::size_t i) const {
    return has_input(i) ? Ints(inputs[i]) : Ints(attr(name, Integers{}));
  }

 private:
  template <class T>
  [[nodiscard]] const T& get(std::string_view name, std::string_view kind) const {
    const auto found = std::ranges::find(attributes, name, &Attribute::name);
    if (found == attributes.end()) fail("the attribute {} is missing", name);
    if (!std::holds_alternative<T>(found->value)) fail("the attribute {} must be {}", name, kind);
    return std::get<T>(found->value);
  }
};

/// A set of a node's inputs, as a bit mask.
using Slots = std::uint32_t;
constexpr Slots slots(auto... index) { return ((1U << index) | ...); }
inline constexpr Slots all_inputs = ~Slots{0};
inline constexpr Slots all_but_first = all_inputs << 1U;

inline constexpr int any_number = std::numeric_limits<int>::max();

struct Traits {
  /// The attributes that the rule understands: "alpha mode=nearest|linear" admits any alpha and
  /// those two modes. A node with anything else is refused, since ignoring it would change answers.
  std::string_view attributes{};
  /// The node is deferred if the rule's needs are not met at import. `values` and `replay` also
  /// wait for the elements of `settings`. `replay` is for rules whose ops the exporter could not
  /// write, and only such a rule takes sequences.
  Needs needs = Needs::nothing;
  /// How many of the op's outputs the rule can give.
  int outputs = 1;
  /// The inputs that are never trained: sizes, axes, quantisation scales.
  Slots settings = needs == Needs::values ? all_but_first : 0;
  /// The dtype and the kind of an output, for a deferred node. The default is a tensor of the dtype
  /// of input 0.
  Type (*type)(const Node&, std::size_t output) = nullptr;

  [[nodiscard]] bool is_setting(std::size_t input) const {
    return ((settings >> std::min<std::size_t>(input, 31)) & 1U) != 0;
  }
};

/// For Traits::type. The last dtype also applies to all further outputs.
template <DType... dtypes>
Type gives(const Node& /*node*/, std::size_t output) {
  return {std::array{dtypes...}[std::min(output, sizeof...(dtypes) - 1)]};
}
template <std::size_t input>
Type like_input(const Node& node, std::size_t /*output*/) {
  return {node.input(input).dtype()};
}

inline Type values_and_indices(const Node& node, std::size_t output) {
  return {output == 0 ? node.input(0).dtype() : DType::int64};
}

struct Rule {
  using One = Tensor (*)(const Node&);
  /// It may leave out, or leave undefined, the outputs that are not wanted.
  using Several = Tensors (*)(const Node&);

  Rule(std::string_view op, Traits traits, Several function)
      : op(op), traits(traits), function(function) {}
  Rule(std::string_view op, Traits traits, One function)
      : op(op), traits(traits), function(function) {}
  Rule(std::string_view op, const char* attributes, One function)
      : Rule(op, Traits{.attributes = attributes}, function) {}
  Rule(std::string_view op, One function) : Rule(op, Traits{}, function) {}

  /// The rule's own copy of an attribute's name, which outlives every graph. It is empty unless
  /// the rule admits that attribute with that value.
  [[nodiscard]] std::string_view admit(std::string_view name, std::string_view value) const;
  /// The node's outputs. The node is deferred if the rule's needs are not met yet.
  [[nodiscard]] Tensors operator()(Node node) const;
  /// Runs the rule now, without checking its needs.
  [[nodiscard]] Tensors run(const Node& node) const;

  std::string_view op;
  Traits traits;
  std::variant<One, Several> function;
};

/// The rule for Node::op(), or null.
const Rule* find_rule(std::string_view op);

}  // namespace plait::onnx
