// What the importer knows of an ONNX op, and a node as that op's rule sees it.
#pragma once

#include <algorithm>
#include <iterator>
#include <limits>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "core/op.hpp"

namespace plait::onnx {

using Integers = std::vector<std::int64_t>;

/// Throws for a type that plait lacks, such as string.
DType decode_dtype(std::int64_t code);
std::int64_t encode_dtype(DType dtype);

/// One output of an ONNX node. Beside the node's own attributes it has "opset", "output" and
/// "outputs", so it is plain data and a graph can hold it.
struct Node {
  /// An input that is left out is undefined. An attribute that holds a tensor or a list of floats
  /// is not among the attributes, but follows the inputs. So do the operands of a graph.
  /// A list of strings, and the floats that go with a list of activations, are words in one string.
  Tensors inputs;
  Attributes attributes;

  [[nodiscard]] std::int64_t opset() const { return integer("opset"); }
  /// Which output is asked for, and how many the node has.
  [[nodiscard]] std::int64_t output() const { return integer("output"); }
  [[nodiscard]] std::int64_t output_count() const { return integer("outputs"); }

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
  [[nodiscard]] const Integers& integers(std::string_view name) const;
  [[nodiscard]] double real(std::string_view name) const;
  [[nodiscard]] const std::string& text(std::string_view name) const;
  [[nodiscard]] const Graph& graph(std::string_view name) const;

  /// An attribute of the type of `fallback`.
  template <Arithmetic T>
  [[nodiscard]] T attr(std::string_view name, T fallback) const {
    if (!has(name)) return fallback;
    if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(real(name));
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
  /// A list that is held as words. It is empty if the attribute is missing.
  template <class T>
  [[nodiscard]] std::vector<T> words(std::string_view name) const {
    std::istringstream stream(std::string(attr(name, "")));
    return {std::istream_iterator<T>(stream), {}};
  }
  /// Integers that early opsets give as the attribute `name`, and later ones as input `i`. There
  /// are none if the node has neither.
  [[nodiscard]] Ints ints(std::string_view name, std::size_t i) const;
};

/// What a rule looks at, beyond attributes and dtypes. If that is not known at import, the node is
/// recorded whole and its rule runs at replay. The result must then have the dtype of input 0.
enum class Needs : std::uint8_t {
  nothing,
  /// How many axes each input has.
  ranks,
  /// The shapes of the inputs.
  shapes,
  /// Those, and the elements of every input but the first.
  values,
};

inline constexpr int any_number = std::numeric_limits<int>::max();

struct Traits {
  /// The attributes that the rule understands: "alpha mode=nearest|linear" admits any alpha and
  /// those two modes. A node with anything else is refused, since ignoring it would change answers.
  std::string_view attributes{};
  Needs needs = Needs::nothing;
  /// How many of the op's outputs the rule can give. It is called once for each that is used.
  int outputs = 1;
};

struct Rule {
  using Meaning = Tensor (*)(const Node&);

  Rule(std::string_view op, Traits traits, Meaning meaning)
      : op(op), traits(traits), meaning(meaning) {}
  Rule(std::string_view op, const char* attributes, Meaning meaning)
      : Rule(op, Traits{.attributes = attributes}, meaning) {}
  Rule(std::string_view op, Meaning meaning) : Rule(op, Traits{}, meaning) {}

  /// The rule's own copy of an attribute's name, which outlives every graph. It is empty unless
  /// the rule admits that attribute with that value.
  [[nodiscard]] std::string_view admit(std::string_view name, std::string_view value) const;
  /// The node's output.
  [[nodiscard]] Tensor operator()(Node node) const;

  std::string_view op;
  Traits traits;
  Meaning meaning;
};

/// The node that a call of the op "onnx" holds until its rule can run. "op" names that rule.
Node held_node(const Call& call);

/// The rule for an op of the standard domain, or null.
const Rule* find_rule(std::string_view op);

}  // namespace plait::onnx
