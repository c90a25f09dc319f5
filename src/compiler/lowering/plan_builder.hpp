// A Plan under construction: its buffers, where each value lies in them, and its steps.
#pragma once

#include <list>
#include <map>

#include "compiler/driver.hpp"
#include "compiler/lowering/kernel.hpp"
#include "compiler/passes/rewrite.hpp"
#include "runtime/weight_cache.hpp"

namespace plait {

class PlanBuilder {
 public:
  PlanBuilder(const Dag& graph, FixedNodes& fixed, ClaimedNodes& claimed, Target& target,
              const PlanOptions& options);

  [[nodiscard]] Target& target() const { return target_; }
  [[nodiscard]] const Buffer& buffer(const Operand& operand) const {
    return plan_.buffers[operand.buffer];
  }
  [[nodiscard]] bool is_fixed(const Tensor& x) const { return fixed_.contains(x); }
  [[nodiscard]] bool is_donated(const Tensor& x) const;
  [[nodiscard]] DType storage_dtype(const Tensor& x) const;

  Operand temporary(const Shape& shape, DType dtype, const Order& order);
  /// The memory of a variable, which all reads of it share.
  Operand variable(const Tensor& cell);
  /// `transform` applied to a constant-foldable value, through the weight cache.
  Operand constant(const Tensor& x, std::string_view recipe,
                   const WeightCache::Transform& transform,
                   const WeightCache::Transform& inverse = {});

  void place(const Tensor& x, Operand operand) { places_[&x.node()] = std::move(operand); }
  /// The location of `x`: an input, a read of a variable, or a constant-foldable or placed node.
  Operand locate(const Tensor& x);
  /// As Lowering::read(); with an `order`, dense from the start of a buffer.
  Operand read(const Tensor& x, DType dtype, const std::optional<Order>& order);

  /// Steps that are emitted from now on are reported as part of this node.
  void work_on(const Tensor& x) { subject_ = x; }
  void emit(std::string name, std::unique_ptr<Launch> launch, std::vector<int> reads,
            std::vector<int> writes);
  void emit(std::string name, const Kernel& kernel);
  /// Delays the last step, which must read nothing, until another step touches its result.
  void postpone_last_step();
  /// Notes that the last step writes only a part of this buffer, and so depends on what it held.
  void keep_rest_of(const Operand& written) { plan_.steps.back().reads.push_back(written.buffer); }
  /// See PlanStep::fills_a_part.
  void mark_as_part() { plan_.steps.back().fills_a_part = true; }

  /// Binds the outputs, emits the assignments that were not made in place, and plans the arena.
  Plan finish() &&;

 private:
  int add_buffer(Buffer buffer);
  Operand copy(const Operand& source, DType dtype, const Order& order);
  Plan::Output output(const Tensor& x);
  void assign_variables();

  const Dag& graph_;
  FixedNodes& fixed_;
  Target& target_;
  const PlanOptions& options_;
  WeightCache own_weights_;
  Plan plan_;
  std::list<PlanStep> postponed_;
  Tensor subject_;
  std::unordered_set<const Node*> activations_;
  NodeMap<Operand> places_;
  /// The buffers of variables and of cached weights.
  NodeMap<int> shared_buffers_;
  std::map<std::tuple<const Node*, DType, Order>, Operand> copies_;
};

/// Merges each element-wise step on a variable into an earlier step, where dependencies allow it
/// and the target can launch both at once. It must run before plan_arena().
void batch_steps(Plan& plan, const Target& target);
/// Gives each temporary its offset in the arena, so that no two live buffers overlap.
void plan_arena(Plan& plan, const Limits& limits);

}  // namespace plait
