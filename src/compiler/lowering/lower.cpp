#include "compiler/lowering/lower.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "compiler/lowering/kernel_builder.hpp"
#include "core/support/names.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

/// The axis order for a copy of `x` that can be viewed as `shape`. Axes that the reshape mixes
/// become row-major, and such runs keep their order in memory. So channels stay innermost.
Order order_for_reshape(const Operand& x, const Shape& shape) {
  Shape ends(shape.size());
  std::partial_sum(shape.begin(), shape.end(), ends.begin(), std::multiplies{});
  Strides shortest(x.shape.size(), std::numeric_limits<std::int64_t>::max());
  std::int64_t elements = 1;
  for (std::size_t axis = 0, first = 0; axis < x.shape.size(); ++axis) {
    const std::int64_t stride = std::abs(x.layout.strides[axis]);
    if (x.shape[axis] > 1 && stride > 0) shortest[first] = std::min(shortest[first], stride);
    shortest[axis] = shortest[first];
    std::fill(&shortest[first], &shortest[axis], shortest[first]);
    elements *= x.shape[axis];
    if (std::ranges::count(ends, elements) > 0) first = axis + 1;
  }
  Order order = row_major(x.shape.size());
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) { return shortest[axis]; });
  return order;
}

bool is_partial_write(const Tensor& x) {
  return is_op(x, slice_scatter_op) || is_op(x, unchecked_put_op);
}

class Lowerer {
 public:
  Lowerer(const Dag& graph, const std::vector<Group>& groups, PlanBuilder& builder,
          bool row_major_outputs)
      : builder_(builder), row_major_outputs_(row_major_outputs) {
    for (const Tensor& x : graph.outputs) outputs_.insert(&x.node());
    for (const Update& update : graph.updates) {
      if (update.value.defined()) assigned_to_.emplace(&update.value.node(), update.variable);
    }
    // The time of a group is the id of its root.
    for (const Group& group : groups) {
      for (const Tensor& x : group.nodes) {
        if (is_op(x, reshape_op)) reshaped_to_.emplace(&input_of(x, 0).node(), x.shape());
        if (is_op(x, concat_op) && !assigned_to_.contains(&x.node())) {
          for (const Part& part : parts_of(x)) parts_.emplace(&part.value.node(), part);
        }
        if (x.node().op->view != nullptr)
          viewed_owners_.emplace(&x.node(), owner_of(input_of(x, 0)));
        for (const Tensor& input : x.node().inputs)
          note_read(input, group.root().node().id + (may_overwrite(group, x, input) ? 0 : 1));
      }
    }
    for (const Tensor& root : graph.roots())
      note_read(root, std::numeric_limits<std::uint64_t>::max());
  }

  void lower(const Group& group) {
    const Tensor& x = group.root();
    builder_.work_on(x);
    if (group.claimed) {
      const Tensors rest = lower_claimed(
          group, builder_, [&](const Order& order) { return destination_of(x, order); });
      if (!rest.empty()) lower_kernel({.nodes = rest, .extent = group.extent});
    } else if (x.node().op->view != nullptr) {
      lower_view(x);
    } else if (is_op(x, concat_op) || is_op(x, pad_op)) {
      lower_join(x);
    } else if (is_op(x, slice_scatter_op)) {
      lower_slice_write(x);
    } else if (is_op(x, unchecked_put_op)) {
      lower_index_write(x);
    } else if (is_op(x, scatter_add_op)) {
      lower_scatter(x);
    } else {
      lower_kernel(group);
    }
    assign_early(x);
  }

 private:
  struct Part {
    Tensor whole;
    Tensor value;
    /// For a concat, the part's offset along the axis.
    std::int64_t start = 0;
  };

  static std::vector<Part> parts_of(const Tensor& x) {
    if (is_op(x, pad_op)) return {Part{x, input_of(x, 0)}};
    const int axis = Call(x).axis();
    std::vector<Part> parts;
    for (std::int64_t start = 0; const Tensor& value : x.node().inputs) {
      parts.push_back({x, value, start});
      start += value.shape(axis);
    }
    return parts;
  }

  /// Whether the launch of `x` still works if its result lies in the memory of `input`.
  [[nodiscard]] bool may_overwrite(const Group& group, const Tensor& x, const Tensor& input) const {
    if (is_partial_write(x))
      return &input == x.node().inputs.data() && (input.node().is_reading() || is_reusable(input));
    return input.node().is_reading() && x.node().op->is_scalar() && group.reduced.empty() &&
           input.size() == element_count(group.extent);
  }

  /// Whether a partial write may take over the memory of `x` once nothing else reads it.
  [[nodiscard]] bool is_reusable(const Tensor& x) const {
    return is_partial_write(x) || builder_.is_donated(x);
  }

  /// What `x` is or views, if its memory may be overwritten: a variable, or a value that
  /// is_reusable(). Constant-foldable views are not followed, since nothing assigns their
  /// variables.
  [[nodiscard]] const Node* owner_of(const Tensor& x) const {
    if (x.node().is_reading()) return &x.node().source.node();
    if (is_reusable(x)) return &x.node();
    const auto found = viewed_owners_.find(&x.node());
    return found != viewed_owners_.end() ? found->second : nullptr;
  }

  /// The memory of the owner of `x`, if it has one, must keep its old value until `time`.
  void note_read(const Tensor& x, std::uint64_t time) {
    const Node* const owner = owner_of(x);
    if (owner == nullptr) return;
    std::uint64_t& free_from = free_from_[owner];
    free_from = std::max(free_from, time);
  }

  /// Copies a value to its variable as soon as the old value is dead, and lets its users read it
  /// there. A gradient then leaves the arena, and reaches the optimiser in its parameter's layout.
  void assign_early(const Tensor& x) {
    const auto assigned = assigned_to_.find(&x.node());
    if (assigned == assigned_to_.end() || free_from_[&assigned->second.node()] > x.node().id)
      return;
    const Operand value = builder_.locate(x);
    if (builder_.buffer(value).kind == Buffer::Kind::variable) return;
    const Operand destination = builder_.variable(assigned->second);
    builder_.emit("assign", copy_kernel(value, destination));
    builder_.place(x, destination);
  }

  /// Memory for `x`, in the `preferred` order unless that would cost a copy later. It is written at
  /// `time`, which defaults to the time of its own group.
  Operand result_of(const Tensor& x, Order preferred, std::optional<std::uint64_t> time = {}) {
    const Node* node = &x.node();
    const auto assigned = assigned_to_.find(node);
    if (assigned != assigned_to_.end() &&
        free_from_[&assigned->second.node()] <= time.value_or(node->id)) {
      return builder_.variable(assigned->second);
    }
    const auto reshaped = reshaped_to_.find(node);
    if ((row_major_outputs_ && outputs_.contains(node)) ||
        (reshaped != reshaped_to_.end() &&
         !reshape_strides(x.shape(), dense_strides(x.shape(), preferred), reshaped->second))) {
      preferred = row_major(x.ndim());
    }
    const bool escapes = outputs_.contains(node) || assigned != assigned_to_.end();
    return builder_.temporary(x.shape(), escapes ? x.dtype() : builder_.storage_dtype(x),
                              preferred);
  }

  static Operand region_of(const Part& part, const Operand& whole) {
    const Call call(part.whole);
    Layout layout = layout_of_part(call, 0, whole.layout);
    if (part.start > 0) layout.offset += part.start * layout.strides[call.axis()];
    return {whole.buffer, whole.dtype, part.value.shape(), std::move(layout)};
  }

  /// Null unless `x` may be written directly into a concat that it is part of.
  [[nodiscard]] const Part* as_part(const Tensor& x) const {
    const Node* node = &x.node();
    const auto found = parts_.find(node);
    const bool needs_its_own =
        outputs_.contains(node) || assigned_to_.contains(node) || reshaped_to_.contains(node);
    if (found == parts_.end() || needs_its_own) return nullptr;
    const Part& part = found->second;
    return builder_.storage_dtype(part.whole) == builder_.storage_dtype(x) ? &part : nullptr;
  }

  /// The memory of a concat or a pad. The first caller decides its layout. A concat that grows part
  /// by part, as in a DenseNet, lies inside the last concat of the chain, and so is never copied.
  Operand joined(const Tensor& x, const Order& preferred) {
    Tensors chain{x};
    while (!joined_.contains(&chain.back().node()) && as_part(chain.back()) != nullptr)
      chain.push_back(as_part(chain.back())->whole);
    const auto [outermost, is_new] = joined_.try_emplace(&chain.back().node());
    if (is_new) outermost->second = result_of(chain.back(), preferred);
    Operand place = outermost->second;
    for (chain.pop_back(); !chain.empty(); chain.pop_back())
      place = joined_[&chain.back().node()] = region_of(*as_part(chain.back()), place);
    return place;
  }

  /// See FindDestination. A claimed launch may write at any time, so it must not read the variable.
  std::optional<Operand> destination_of(const Tensor& x, const Order& preferred) {
    if (const Part* part = as_part(x)) return region_of(*part, joined(part->whole, preferred));
    const auto assigned = assigned_to_.find(&x.node());
    if (assigned == assigned_to_.end() || free_from_[&assigned->second.node()] >= x.node().id)
      return std::nullopt;
    return builder_.variable(assigned->second);
  }

  void lower_view(const Tensor& x) {
    const auto view = x.node().op->view;
    Operand operand = builder_.locate(input_of(x, 0));
    if (is_op(x, bitcast_op)) {
      operand = builder_.read(input_of(x, 0), input_of(x, 0).dtype(), std::nullopt);
      operand.dtype = x.dtype();
    }
    std::optional<Layout> layout = view(Call(x), operand.layout);
    if (!layout) {
      const bool is_inner = is_op(x, reshape_op) && !outputs_.contains(&x.node());
      operand = builder_.read(
          input_of(x, 0), operand.dtype,
          is_inner ? order_for_reshape(operand, x.shape()) : row_major(operand.shape.size()));
      layout = view(Call(x), operand.layout);
    }
    builder_.place(x, {operand.buffer, operand.dtype, x.shape(), layout.value()});
  }

  void lower_kernel(const Group& group) {
    const Tensor& root = group.root();
    KernelBuilder kernel(group.extent, &builder_);
    for (const Tensor& x : group.nodes) kernel.add(x);
    const Order order = kernel.natural_order();
    const Operand result = result_of(root, order);
    kernel.store(kernel.value_of(root), result);
    for (const Tensor& x : group.stored) {
      const Operand place = result_of(x, order, root.node().id);
      kernel.store(kernel.value_of(x), place);
      builder_.place(x, place);
    }
    builder_.emit(
        name_of(group.nodes),
        kernel.finish(group.reduced.empty() ? order_of(result.shape, result.layout.strides) : order,
                      group.reduced));
    builder_.place(root, result);
  }

  void copy_into(const Operand& destination, const Tensor& x, std::string name) {
    if (element_count(destination.shape) == 0) return;
    KernelBuilder kernel(destination.shape, &builder_);
    kernel.store(kernel.value_of(x), destination);
    builder_.emit(std::move(name),
                  kernel.finish(order_of(destination.shape, destination.layout.strides)));
  }

  /// Each part of a concat or a pad is copied into the result, unless it is already there.
  void lower_join(const Tensor& x) {
    const std::vector<Part> parts = parts_of(x);
    const auto size_of = [](const Part& part) { return part.value.size(); };
    const Tensor& largest = std::ranges::max_element(parts, {}, size_of)->value;
    const Order order = builder_.is_fixed(largest)
                            ? row_major(x.ndim())
                            : order_of(largest.shape(), builder_.locate(largest).layout.strides);
    const Operand result = joined(x, order);
    if (is_op(x, pad_op)) copy_into(result, input_of(x, 1), "fill");
    for (const Part& part : parts) {
      const Operand place = region_of(part, result);
      const Operand current =
          builder_.is_fixed(part.value) ? Operand() : builder_.locate(part.value);
      if (current.buffer != place.buffer || current.layout != place.layout)
        copy_into(place, part.value, name_of({x}));
    }
    builder_.place(x, result);
  }

  /// Memory for a partial write that holds the old value. Nothing is copied if that is the value of
  /// the variable which takes the result, or if it is_reusable() and dead.
  Operand old_value_for(const Tensor& x) {
    const Tensor& source = input_of(x, 0);
    const Operand old = builder_.is_fixed(source) ? Operand() : builder_.locate(source);
    Operand result =
        result_of(x, old.defined() ? order_of(old.shape, old.layout.strides) : row_major(x.ndim()));
    if (old.defined() && is_reusable(source) && old.dtype == result.dtype &&
        free_from_[&source.node()] <= x.node().id)
      result = old;
    if (old.buffer != result.buffer) copy_into(result, source, "copy");
    return result;
  }

  void lower_index_write(const Tensor& x) {
    const Call call(x);
    const Operand result = old_value_for(x);
    KernelBuilder kernel(call.shape(2), &builder_);
    kernel.scatter(Instruction::Kind::put, kernel.load(builder_.locate(call.input(2)), x.dtype()),
                   result, call.input(1), call.axis());
    builder_.emit(name_of({x}), kernel.finish(order_of(result.shape, result.layout.strides)));
    builder_.keep_rest_of(result);
    builder_.place(x, result);
  }

  void lower_slice_write(const Tensor& x) {
    const Operand result = old_value_for(x);
    const Tensor& part = input_of(x, 1);
    copy_into(
        {result.buffer, result.dtype, part.shape(), slice_op.view(Call(x), result.layout).value()},
        part, name_of({x}));
    builder_.keep_rest_of(result);
    builder_.place(x, result);
  }

  void lower_scatter(const Tensor& x) {
    const Call call(x);
    // Sums are never narrowed.
    const Operand result = builder_.temporary(x.shape(), x.dtype(), row_major(x.ndim()));
    copy_into(result, call.input(0), "copy");
    builder_.place(x, result);
    Shape points = x.shape();
    points[call.axis()] = 1;
    points = broadcast_shapes(broadcast_shapes(points, call.shape(1)), call.shape(2));
    if (element_count(points) == 0) return;
    KernelBuilder kernel(points, &builder_);
    kernel.scatter(Instruction::Kind::scatter, kernel.value_of(call.input(2)), result,
                   call.input(1), call.axis());
    builder_.emit(name_of({x}), kernel.finish(row_major(points.size())));
  }

  PlanBuilder& builder_;
  bool row_major_outputs_;
  std::unordered_set<const Node*> outputs_;
  NodeMap<Tensor> assigned_to_;
  NodeMap<Shape> reshaped_to_;
  /// The first concat that takes each node.
  NodeMap<Part> parts_;
  NodeMap<Operand> joined_;
  /// The owner_of() each view.
  NodeMap<const Node*> viewed_owners_;
  /// For each owner, the first time at which a step may overwrite it. An element-wise kernel
  /// that reads each element just before writing it may overwrite its own input.
  NodeMap<std::uint64_t> free_from_;
};

}  // namespace

std::string name_of(const Tensors& nodes) {
  return join_strings(nodes, [](const Tensor& x) { return x.node().op->name; }, "+");
}

void lower(const Dag& graph, const std::vector<Group>& groups, PlanBuilder& builder,
           bool row_major_outputs) {
  Lowerer lowerer(graph, groups, builder, row_major_outputs);
  for (const Group& group : groups) {
    try {
      lowerer.lower(group);
    } catch (const Error& error) {
      fail_at(group.nodes.front().node().origin.get(), error.what());
    }
  }
}

}  // namespace plait
