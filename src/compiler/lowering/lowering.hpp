// What a Target uses to turn a node that it claimed into launches.
//
// Nodes keep their logical shapes and dtypes, and their memory layout is decided here. A launch
// states the axis order and dtype that it writes, views of its result are free, and a copy is
// emitted only when a reader cannot use the existing layout. So one layout spreads across a graph.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "compiler/lowering/kernel.hpp"
#include "runtime/plan.hpp"

namespace plait {

/// The element-wise ops after a claimed node, as far as they have the form that GEMM kernels can
/// fuse: result = clamp(node + bias + residual, lowest, highest), or else the GELU of that sum.
struct Epilogue {
  /// The parts that a launch can fuse.
  struct Abilities {
    bool bias = true;
    bool residual = true;
    bool relu = true;
    /// Bounds other than those of relu.
    bool clamp = true;
    /// The exact GELU, and its tanh approximation.
    bool gelu = false;
    bool gelu_tanh = false;
  };

  /// The node whose value the launch must write: the claimed node itself, if nothing matched.
  Tensor result;
  /// One element for each channel, in a shape that broadcasts to the result. May be undefined.
  Tensor bias{};
  /// Has the shape of the result. May be undefined.
  Tensor residual{};
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
  bool gelu = false;
};

/// The row stride of `x` as a matrix whose columns are the innermost axis of `order`. Empty unless
/// `x` is such a matrix and its rows are contiguous.
std::optional<std::int64_t> row_step(const Operand& x, const Order& order);

class Lowering {
 public:
  using Repack = std::function<Tensor(const Tensor&)>;

  Lowering() = default;
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;
  virtual ~Lowering() = default;

  /// The dtype in which the Plan stores `x`: its own, or half precision in place of float32.
  [[nodiscard]] virtual DType storage_dtype(const Tensor& x) const = 0;
  /// Whether `x` is constant-foldable: it depends only on constants and folded variables.
  [[nodiscard]] virtual bool is_fixed(const Tensor& x) const = 0;
  [[nodiscard]] virtual const Buffer& buffer(const Operand& operand) const = 0;

  /// `x` where it lies, in whatever dtype it has there.
  virtual Operand read(const Tensor& x) = 0;
  /// `x` in `dtype`, with whatever strides it has. They may be zero or negative.
  virtual Operand read(const Tensor& x, DType dtype) = 0;
  /// `x` in `dtype`, dense in `order`, and from the start of a buffer, which is well aligned unless
  /// it is an input.
  virtual Operand read(const Tensor& x, DType dtype, const Order& order) = 0;
  /// `pack` applied to the value of a constant-foldable `x`. It is computed once for each `recipe`,
  /// shared between Plans, and recomputed when a variable that `x` depends on is assigned.
  /// With `unpack`, which refers to no node, stored weights need not stay in memory beside it.
  virtual Operand read_packed(const Tensor& x, std::string_view recipe, const Repack& pack,
                              const Repack& unpack) = 0;
  Operand read_packed(const Tensor& x, std::string_view recipe, const Repack& pack) {
    return read_packed(x, recipe, pack, {});
  }

  /// Matches the ops that follow the claimed node. Changes nothing, so it may be asked again with
  /// fewer abilities.
  [[nodiscard]] virtual Epilogue epilogue(int channel_axis, Epilogue::Abilities able) const = 0;
  /// A new buffer for `result`, which is the claimed node or an Epilogue's result. What is left of
  /// the epilogue then becomes a Kernel of its own, unless take_rest() takes it.
  virtual Operand write(const Tensor& result, DType dtype, const Order& order) = 0;
  /// write(), for a launch that takes any row_step(). It may then write straight to where the value
  /// is needed: into a concatenation, or into a variable.
  virtual Operand write_rows(const Tensor& result, DType dtype, const Order& order) = 0;
  /// After write() or write_rows(): the rest of the epilogue, as a kernel that works in place on
  /// the written operand. Its extent is [elements / channels, channels], where the channels are the
  /// innermost axis. Empty if nothing is left, or if the rest does not have that form.
  virtual std::optional<Kernel> take_rest() = 0;
  /// Memory that lives from the first launch that uses it to the last.
  virtual Operand scratch(const Shape& shape, DType dtype) = 0;

  /// Appends a launch. Undefined operands are ignored. With no `name`, it is named after the
  /// claimed node and all that was fused into it.
  virtual void emit(std::unique_ptr<Launch> launch, const std::vector<Operand>& reads,
                    const std::vector<Operand>& writes, std::string_view name = {}) = 0;
  /// For a launch that waits for `result` to arrive. It runs just before the first use of `result`.
  virtual void emit_late(std::unique_ptr<Launch> launch, const Operand& result,
                         std::string_view name) = 0;
};

}  // namespace plait
