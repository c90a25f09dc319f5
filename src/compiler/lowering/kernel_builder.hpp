// Builds the Kernel for a group of nodes.
#pragma once

#include "compiler/lowering/kernel.hpp"
#include "compiler/lowering/plan_builder.hpp"

namespace plait {

/// Until finish(), the kernel has the axes of `extent`, to which all operands broadcast.
class KernelBuilder {
 public:
  /// `plan` locates the tensors that the kernel loads. A kernel on Operands alone needs none.
  explicit KernelBuilder(Shape extent, PlanBuilder* plan = nullptr) : plan_(plan) {
    kernel_.extent = std::move(extent);
  }

  /// These return a register. `x` must be already added, a constant number, or in memory.
  int value_of(const Tensor& x);
  int load(const Operand& operand, DType dtype);
  int constant(Scalar value, DType dtype);
  /// Computes an element-wise node, a gather or a reduction.
  void add(const Tensor& x);

  void store(int value, const Operand& operand);
  /// A scatter or a put of `value` to `operand`, at `indices` along `axis`.
  void scatter(Instruction::Kind kind, int value, const Operand& operand, const Tensor& indices,
               int axis);

  /// The axis order in memory of the largest operand so far.
  [[nodiscard]] Order natural_order() const;

  Kernel finish(const Order& order, const std::vector<std::int64_t>& reduced = {});
  /// A map over [elements / channels, channels], where the channels are the last axis of `order`.
  /// Empty if an operand cannot be viewed in that form.
  std::optional<Kernel> finish_as_matrix(const Order& order);

 private:
  int append(const Instruction& instruction);
  int access(const Operand& operand);
  int scalar(const Op& op, DType dtype, std::array<int, 3> operands);
  Instruction indexed(Instruction::Kind kind, Operand operand, const Tensor& indices, int axis);
  int saturated(int value, DType dtype);

  Kernel kernel_;
  PlanBuilder* plan_;
  NodeMap<int> registers_;
};

/// Copies `source`, broadcast and converted, to `destination`.
Kernel copy_kernel(const Operand& source, const Operand& destination);

}  // namespace plait
