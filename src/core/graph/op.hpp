// The op record, and apply(), through which every op is called.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/graph/node.hpp"
#include "core/support/fail.hpp"

namespace plait {

/// A node as its op's rules see it.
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
  /// The attribute "axes", resolved, sorted and checked for repeats. None means all.
  [[nodiscard]] std::vector<std::int64_t> axes() const;

 private:
  [[nodiscard]] const AttributeValue& find(std::string_view name) const;
  [[nodiscard]] std::int64_t one_int(std::string_view name) const;

  const Tensor& output_;
  const Node& node_;
  const std::vector<bool>* needed_;
};

/// What makes an op a row of the scalar table: one element from the same element of each input.
struct ScalarRule {
  /// The op on floats, and on bools and integers. Narrower types are widened, then rounded or
  /// wrapped. Operands beyond the op's arity are zero.
  double (*real)(double, double, double) = nullptr;
  std::int64_t (*integer)(std::int64_t, std::int64_t, std::int64_t) = nullptr;
  /// Only where `integer` would be wrong for a uint64 above the range of int64.
  std::uint64_t (*natural)(std::uint64_t, std::uint64_t, std::uint64_t) = nullptr;
  /// The op in a GPU kernel: an expression over the variables {a}, {b} and {c}, of the type {t}.
  /// It may call C's maths functions, rsqrt(), pick(condition, yes, no), and helpers named plait_*
  /// that each dialect defines.
  std::string_view spelling{};
  /// Only where integers need another spelling.
  std::string_view integer_spelling{};
  /// The gradient of input `i`.
  Tensor (*derivative)(const Call& call, const Tensor& dy, std::size_t i) = nullptr;
};

/// What an op takes. A view takes narrow dtypes in any case.
enum class Operands : std::uint8_t {
  numbers,
  /// It only moves them, so it gets those of a narrow dtype as bytes.
  elements,
  /// Narrow dtypes as they are, and sequences.
  anything,
};

/// All that there is to know about an op. Rules report bad input with fail(); apply() adds the
/// op's name and the node's origin.
struct Op {
  std::string_view name;
  /// The result's dtype; the default is that of input 0. It must not rely on shapes or on integer
  /// attributes that may be pending.
  DType (*dtype)(const Call&) = nullptr;
  /// The result's shape. It is asked only once all ranks are known; sizes may still be unknown.
  /// With no rule, the rank stays unknown until the op is expanded.
  Shape (*shape)(const Call&) = nullptr;
  /// Replaces the call by others as soon as all shapes and attributes are known, which may be at
  /// replay. It returns an undefined tensor to leave the call as it is.
  Tensor (*expand)(const Call&) = nullptr;
  /// How many of the last inputs `expand` needs the values of.
  std::size_t value_inputs = 0;
  /// For a view: the result's layout in the memory of input 0, unless that takes a copy.
  std::optional<Layout> (*view)(const Call&, const Layout&) = nullptr;
  /// For a composite: its definition. It is used wherever no back end claims the op whole.
  Tensor (*decompose)(const Call&) = nullptr;
  /// The gradient of each input, or an undefined tensor for none. The caller undoes broadcasting.
  /// With no rule, a composite is differentiated through its definition.
  Tensors (*gradient)(const Call&, const Tensor& dy) = nullptr;
  /// The plain CPU kernel, which fills a row-major result.
  void (*reference)(const Call&, const Tensor& result) = nullptr;
  ScalarRule scalar{};
  /// It does more than give a value, so it is never merged, dropped or reordered among its like.
  bool effectful = false;
  Operands operands = Operands::numbers;
  /// The default is a tensor.
  Type::Kind (*kind)(const Call&) = nullptr;
  /// Its `expand` may wait for the elements of all inputs, as where those decide the shape. No Plan
  /// holds it: a Model runs it between two.
  bool on_host = false;

  [[nodiscard]] bool is_scalar() const { return !scalar.spelling.empty(); }
};

/// Calls an op. It runs now if all inputs are at hand, and is recorded otherwise.
Tensor apply(const Op& op, Tensors inputs, Attributes attributes = {});
/// Calls the op of `node` again, on other inputs, with its attributes, origin and gradient mode.
Tensor reapply(const Tensor& node, Tensors inputs);

/// The inputs whose elements the node needs before it can expand.
std::span<const Tensor> deciding_inputs(const Node& node);

/// While one lives, this thread's eager ops on the CPU use their plain kernels only.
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
