// Builds the kernel of a claimed op that is a reduction, followed by the rest of its epilogue.
#pragma once

#include <optional>

#include "backends/gpu/program.hpp"
#include "ops/records.hpp"
#include "runtime/plan.hpp"

namespace plait::gpu {

class Reduction {
 public:
  /// `y` is the result. It is dense, and has these strides along the kept axes of `extent`.
  Reduction(Shape extent, const Operand& y, Strides kept_strides,
            Kernel::Schedule schedule = Kernel::Schedule::columns);

  /// These return registers. `bounds` apply to this load.
  int load(const Operand& x, Strides strides, std::vector<Bound> bounds = {}, Scalar padding = 0);
  int constant(Scalar value);
  int multiply(int a, int b);

  /// `rest` is what Lowering::take_rest() gave.
  BoundedKernel finish(Reducer reducer, int terms, const std::optional<Kernel>& rest) &&;

 private:
  void continue_with(const Kernel& rest, int total);

  Access y_;
  BoundedKernel kernel_;
};

}  // namespace plait::gpu
