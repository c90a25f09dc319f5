// A matrix product whose rows, columns and depth may each be several axes, and whose operands may
// be padded. A convolution is one, with no copy of its windows, and so is its weight's gradient.
#pragma once

#include <optional>

#include "backends/gpu/program.hpp"
#include "runtime/plan.hpp"

namespace plait::portable {

struct Product {
  struct Axis {
    std::int64_t size = 1;
    /// Its strides in both operands and in the result.
    std::int64_t a = 0;
    std::int64_t b = 0;
    std::int64_t y = 0;
    /// The edge that it moves along, if any, and by how much.
    int edge = -1;
    std::int64_t step = 0;
  };
  /// The outermost first.
  using Axes = std::vector<Axis>;

  /// An operand is zero where `start` and the steps along an edge do not add up to [0, size).
  struct Edge {
    bool of_b = false;
    std::int64_t start = 0;
    std::int64_t size = 0;
  };

  Operand a;
  Operand b;
  Operand y;
  Axes batch{};
  Axes rows{};
  Axes columns{};
  Axes depth{};
  std::vector<Edge> edges{};

  /// Drops the edges that nothing crosses, and merges what axes it can. Each group keeps one.
  void simplify();
  /// The sum over its depth, with the axes in the order above. `rest` is from take_rest().
  [[nodiscard]] gpu::BoundedKernel kernel(const std::optional<Kernel>& rest) const;
};

std::int64_t size_of(const Product::Axes& axes);

}  // namespace plait::portable
