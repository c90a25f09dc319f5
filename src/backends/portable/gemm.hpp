// An implicit GEMM, whose rows, columns and depth may each be several axes, and whose operands may
// be padded. That describes a convolution without im2col, and its weight gradient too.
#pragma once

#include <optional>

#include "backends/gpu/program.hpp"
#include "runtime/plan.hpp"

namespace plait::portable {

struct Gemm {
  struct Axis {
    std::int64_t size = 1;
    /// Its strides in both operands and in the result.
    std::int64_t a = 0;
    std::int64_t b = 0;
    std::int64_t y = 0;
    /// The Edge that it moves along, if any, and by how much.
    int edge = -1;
    std::int64_t step = 0;
  };
  /// The outermost first.
  using Axes = std::vector<Axis>;

  /// Padding: an operand is zero where `start` plus the steps along an Edge is outside [0, size).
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

  /// Drops the edges that nothing crosses, and merges axes where it can. No group becomes empty.
  void simplify();
  /// The sum over its depth, with the axes in the order above. `rest` is from take_rest().
  [[nodiscard]] gpu::BoundedKernel kernel(const std::optional<Kernel>& rest) const;
};

std::int64_t size_of(const Gemm::Axes& axes);

}  // namespace plait::portable
