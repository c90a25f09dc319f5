// A graph's values over a range of lengths. Each is known by its two ends, which is enough because
// only what keeps sizes affine in the length is allowed.
#pragma once

#include "compiler/padding/pad.hpp"
#include "core/graph/op.hpp"

namespace plait {

struct Ranged {
  Ranged() = default;
  /// A value whose shape does not depend on the length.
  explicit Ranged(Tensor x) : node(std::move(x)), lowest_shape(node.node().type.shape) {}
  /// `x` is padded from `lowest`. Throws if more than one axis grows, or if one may have size 1.
  Ranged(Tensor x, Shape lowest);
  /// Integer constants at the two ends.
  static Ranged sizes(const Tensor& lowest, const Tensor& highest);

  [[nodiscard]] bool is_sizes() const { return lowest_sizes.defined(); }
  [[nodiscard]] bool grows() const { return axis.has_value(); }
  [[nodiscard]] bool is_fixed() const { return !is_sizes() && !grows() && items.empty(); }
  /// For a constant: its value at the lowest length.
  [[nodiscard]] const Tensor& lowest() const { return is_sizes() ? lowest_sizes : node; }

  /// It has the shape of the highest length. For sizes it is their value there.
  Tensor node;
  Shape lowest_shape;
  std::optional<int> axis;
  /// Set for integers that follow from the length alone, such as a shape.
  Tensor lowest_sizes;
  /// Set for a sequence, unless all of its items are fixed.
  std::vector<Ranged> items;
  /// It follows from a softmax that counted the padding. That is right only as a part of attention,
  /// which replaces it.
  bool counts_padding = false;
};

/// The length of a call, and what follows from it, as nodes of the padded graph.
class RunTimeLength {
 public:
  RunTimeLength(LengthRange range, Device device);

  [[nodiscard]] const Tensor& input() const { return input_; }
  /// How much a number grows with each step of the length. Throws unless that is a whole number.
  [[nodiscard]] std::int64_t slope(std::int64_t lowest, std::int64_t highest) const;
  [[nodiscard]] GrowingAxis growth_of(const Ranged& x) const;

  /// The number that has these values at the two ends.
  [[nodiscard]] Tensor between(std::int64_t lowest, std::int64_t highest) const;
  /// The node of `x`, which for sizes is computed from the length.
  [[nodiscard]] Tensor value_of(const Ranged& x) const;
  /// The size of the growing axis of `x`, without its padding.
  [[nodiscard]] Tensor live_size(const Ranged& x) const;
  /// `node`, with `fill` where `x` has padding.
  [[nodiscard]] Tensor fill_padding(const Ranged& x, const Tensor& node, Scalar fill) const;

 private:
  LengthRange range_;
  Tensor input_;
};

/// Whether the op of `node`, applied to these constants, is affine between the two ends. At the
/// lowest length it has the same attributes and shapes.
bool keeps_sizes_affine(const Tensor& node, const std::vector<Ranged>& inputs);

}  // namespace plait
