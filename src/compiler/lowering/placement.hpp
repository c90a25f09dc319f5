// Where a result goes: into a new buffer, into its concat, or into the variable that takes it.
#pragma once

#include <unordered_set>

#include "compiler/lowering/fuse.hpp"
#include "compiler/lowering/plan_builder.hpp"

namespace plait {

/// Times are ids of nodes, and the time of a group is that of its root.
class Placement {
 public:
  struct Part {
    Tensor whole;
    Tensor value;
    /// For a concat, the part's offset along the axis.
    std::int64_t start = 0;
  };

  Placement(const Dag& graph, const std::vector<Group>& groups, PlanBuilder& builder,
            bool row_major_outputs);

  static std::vector<Part> parts_of(const Tensor& x);
  static Operand region_of(const Part& part, const Operand& whole);
  /// Memory for `x`, in the `preferred` order unless that would cost a copy later. It is written at
  /// `time`, which defaults to the time of its own group.
  Operand result_of(const Tensor& x, Order preferred, std::optional<std::uint64_t> time = {});
  /// The memory of a concat or a pad. The first caller decides its layout. A concat that grows part
  /// by part, as in a DenseNet, lies inside the last concat of the chain, and so is never copied.
  Operand joined(const Tensor& x, const Order& preferred);
  /// See FindDestination. A claimed launch may write at any time, so it must not read the variable.
  std::optional<Operand> destination_of(const Tensor& x, const Order& preferred);
  /// The place of `x` in a concat, unless a kernel that runs in `order` would scatter it there.
  std::optional<Operand> place_in_concat(const Tensor& x, const Order& order);
  /// Whether a partial write may take over the memory of `x` once nothing else reads it.
  [[nodiscard]] bool is_reusable(const Tensor& x) const;
  [[nodiscard]] bool is_output(const Tensor& x) const { return outputs_.contains(&x.node()); }
  /// The variable that `x` is assigned to. It is undefined if there is none.
  [[nodiscard]] Tensor variable_of(const Tensor& x) const;
  /// Whether a variable, or a value that is_reusable(), may be overwritten at `time`.
  [[nodiscard]] bool is_free(const Tensor& owner, std::uint64_t time) const;

 private:
  /// The outputs are row-major. So is what is enlarged to make them, as by a segmenter's last
  /// resize, since the smaller tensor is quicker to transpose.
  void find_row_major(const std::vector<Group>& groups);
  /// Whether the launch of `x` still works if its result lies in the memory of `input`.
  [[nodiscard]] bool may_overwrite(const Group& group, const Tensor& x, const Tensor& input) const;
  /// What `x` is or views, if its memory may be overwritten: a variable, or a value that
  /// is_reusable(). Constant-foldable views are not followed, since nothing assigns their
  /// variables.
  [[nodiscard]] const Node* owner_of(const Tensor& x) const;
  /// The memory of the owner of `x`, if it has one, must keep its old value until `time`.
  void note_read(const Tensor& x, std::uint64_t time);
  /// Null unless `x` may be written directly into a concat that it is part of. If the writer
  /// `converts`, the concat may be stored in another dtype.
  [[nodiscard]] const Part* as_part(const Tensor& x, bool converts = false) const;

  PlanBuilder& builder_;
  std::unordered_set<const Node*> outputs_;
  std::unordered_set<const Node*> row_major_;
  NodeMap<int> readers_;
  NodeMap<Tensor> assigned_to_;
  NodeMap<Tensor> reshaped_to_;
  /// The first concat that takes each node.
  NodeMap<Part> parts_;
  NodeMap<Operand> joined_;
  /// The owner_of() each view.
  NodeMap<const Node*> viewed_owners_;
  /// For each owner, the first time at which a step may overwrite it. An element-wise kernel
  /// that reads each element just before writing it may overwrite its own input.
  NodeMap<std::uint64_t> free_from_;
};

}  // namespace plait
