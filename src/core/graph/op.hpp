// The Op struct that defines an op, and apply(), through which every op is called.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/graph/node.hpp"
#include "core/support/fail.hpp"

namespace plait {

/// The view of a node that an op's rules get: its inputs, attributes and output.
class Call {
 public:
  explicit Call(const Tensor& node, const std::vector<bool>* needed = nullptr)
      : output_(node), node_(node.node()), needed_(needed) {}

  [[nodiscard]] const Tensor& output() const { return output_; }
  [[nodiscard]] const Tensors& inputs() const { return node_.inputs; }
  [[nodiscard]] const Tensor& input(std::size_t i) const { return node_.inputs[i]; }
  /// An undefined tensor if the trailing input `i` was left out.
  [[nodiscard]] Tensor optional_input(std::size_t i) const;
  [[nodiscard]] const Shape& shape(std::size_t i) const { return input(i).shape(); }
  /// In a gradient rule: whether the gradient of input `i` is wanted.
  [[nodiscard]] bool needs(std::size_t i) const { return i < needed_->size() && (*needed_)[i]; }

  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] const std::vector<std::int64_t>& ints(std::string_view name) const;
  template <class T>
  [[nodiscard]] T attr(std::string_view name) const {
    if constexpr (IntegerLike<T>) {
      return static_cast<T>(one_int(name));
    } else {
      return std::get<T>(find(name));
    }
  }
  /// The attribute "axis", resolved against the rank of input 0.
  [[nodiscard]] int axis() const;
  /// The attribute "axes", resolved, sorted and checked for repeats. An empty list means all axes.
  [[nodiscard]] std::vector<std::int64_t> axes() const;

 private:
  [[nodiscard]] const AttributeValue& find(std::string_view name) const;
  [[nodiscard]] std::int64_t one_int(std::string_view name) const;

  const Tensor& output_;
  const Node& node_;
  const std::vector<bool>* needed_;
};

/// Defines an element-wise op: each result element depends on the same element of each input.
struct ScalarRule {
  /// The op on floats, and on bools and integers. Narrower types are widened, then rounded or
  /// wrapped. Operands beyond the op's arity are zero.
  double (*real)(double, double, double) = nullptr;
  std::int64_t (*integer)(std::int64_t, std::int64_t, std::int64_t) = nullptr;
  /// Set only if `integer` would be wrong for a uint64 above the range of int64.
  std::uint64_t (*natural)(std::uint64_t, std::uint64_t, std::uint64_t) = nullptr;
  /// The op in a GPU kernel: an expression over the variables {a}, {b} and {c}, of the type {t}.
  /// It may call C's maths functions, rsqrt(), pick(condition, yes, no), and helpers named plait_*
  /// that each dialect defines.
  std::string_view spelling{};
  /// Set only if integers need a different expression.
  std::string_view integer_spelling{};
  /// The gradient of input `i`.
  Tensor (*derivative)(const Call& call, const Tensor& dy, std::size_t i) = nullptr;
};

/// The inputs that an op accepts. A view always accepts narrow (storage-only) dtypes.
enum class Operands : std::uint8_t {
  numbers,
  /// The op only moves elements, so narrow dtypes are passed to it as bytes.
  elements,
  /// The op handles narrow dtypes and sequences itself.
  anything,
};

/// The whole definition of an op. Rules report bad input with fail(); apply() adds the op's name
/// and the node's origin.
struct Op {
  std::string_view name;
  /// The result's dtype; the default is that of input 0. It must not rely on shapes or on integer
  /// attributes that may be pending.
  DType (*dtype)(const Call&) = nullptr;
  /// The result's shape. It is called only once all ranks are known; sizes may still be dynamic.
  /// With no rule, the rank stays unknown until the op is expanded.
  Shape (*shape)(const Call&) = nullptr;
  /// Replaces the call by other ops once all shapes and attributes are known, which may be as late
  /// as replay. It returns an undefined tensor to leave the call as it is.
  Tensor (*expand)(const Call&) = nullptr;
  /// How many of the last inputs `expand` needs the values of.
  std::size_t value_inputs = 0;
  /// For a view: the result's layout in the memory of input 0. Empty if that needs a copy.
  std::optional<Layout> (*view)(const Call&, const Layout&) = nullptr;
  /// For a composite: its definition in simpler ops. Used if the back end has no kernel for it.
  Tensor (*decompose)(const Call&) = nullptr;
  /// The gradient of each input, or an undefined tensor for none. The caller undoes broadcasting.
  /// With no rule, a composite is differentiated through `decompose`.
  Tensors (*gradient)(const Call&, const Tensor& dy) = nullptr;
  /// The unoptimised CPU kernel, which fills a row-major result.
  void (*reference)(const Call&, const Tensor& result) = nullptr;
  ScalarRule scalar{};
  /// It has side effects, so it is never merged, dropped or reordered among other effectful ops.
  bool effectful = false;
  Operands operands = Operands::numbers;
  /// Whether the result is a tensor, which is the default, or a sequence.
  Type::Kind (*kind)(const Call&) = nullptr;
  /// Its `expand` may need the values of all inputs, as for a data-dependent shape. It is never
  /// part of a Plan: a Model runs it on the host between two Plans.
  bool on_host = false;
  /// It unpacks weights. A trace records it even for constants, so that kernels can read them
  /// packed.
  bool unpacks = false;

  [[nodiscard]] bool is_scalar() const { return !scalar.spelling.empty(); }
};

/// Calls an op. It runs now if all inputs are concrete, and is recorded otherwise.
Tensor apply(const Op& op, Tensors inputs, Attributes attributes = {});
/// Calls the op of `node` again, on other inputs, with its attributes, origin and gradient mode.
Tensor reapply(const Tensor& node, Tensors inputs);

/// The inputs whose values must be known before the node can expand.
std::span<const Tensor> deciding_inputs(const Node& node);

/// In its scope, this thread's eager CPU ops use only their reference kernels.
class ReferenceScope {
 public:
  ReferenceScope();
  ~ReferenceScope();
  ReferenceScope(const ReferenceScope&) = delete;
  ReferenceScope& operator=(const ReferenceScope&) = delete;

  static bool active();
};

// Rules that many ops share.
Shape same_as_input(const Call& call);
/// The attribute "dtype".
DType dtype_attribute(const Call& call);
/// The attribute "kind".
Type::Kind kind_attribute(const Call& call);
inline Type::Kind gives_sequence(const Call& /*call*/) { return Type::Kind::sequence; }

}  // namespace plait
