#include "compiler/lowering/lower.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "compiler/lowering/kernel_builder.hpp"
#include "compiler/lowering/placement.hpp"
#include "core/support/names.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

/// The axis order for a copy of `x` that can be viewed as `shape`. Axes that the reshape mixes
/// become row-major, and such runs keep the order in memory of their longest axes. So channels stay
/// innermost, also through a pixel shuffle.
Order order_for_reshape(const Operand& x, const Shape& shape) {
  Shape ends(shape.size());
  std::partial_sum(shape.begin(), shape.end(), ends.begin(), std::multiplies{});
  Strides of_run(x.shape.size(), std::numeric_limits<std::int64_t>::max());
  std::int64_t elements = 1;
  std::int64_t longest = 1;
  for (std::size_t axis = 0, first = 0; axis < x.shape.size(); ++axis) {
    if (x.shape[axis] > longest && x.layout.strides[axis] != 0) {
      longest = x.shape[axis];
      of_run[first] = std::abs(x.layout.strides[axis]);
    }
    std::fill(&of_run[first] + 1, &of_run[axis] + 1, of_run[first]);
    elements *= x.shape[axis];
    if (std::ranges::count(ends, elements) > 0) std::tie(first, longest) = std::pair(axis + 1, 1);
  }
  Order order = row_major(x.shape.size());
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) { return of_run[axis]; });
  return order;
}

class Lowerer {
 public:
  Lowerer(const Dag& graph, const std::vector<Group>& groups, PlanBuilder& builder,
          bool row_major_outputs)
      : builder_(builder), placement_(graph, groups, builder, row_major_outputs) {}

  void lower(const Group& group) {
    const Tensor& x = group.root();
    builder_.work_on(x);
    if (group.claimed) {
      const Tensors rest = lower_claimed(
          group, builder_, [&](const Order& order) { return placement_.destination_of(x, order); });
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
  using Part = Placement::Part;

  /// Copies a value to its variable as soon as the old value is dead, and lets its users read it
  /// there. A gradient then leaves the arena, and reaches the optimiser in its parameter's layout.
  void assign_early(const Tensor& x) {
    const Tensor variable = placement_.variable_of(x);
    if (!variable.defined() || !placement_.is_free(variable, x.node().id)) return;
    const Operand value = builder_.locate(x);
    if (builder_.buffer(value).kind == Buffer::Kind::variable) return;
    const Operand destination = builder_.variable(variable);
    builder_.emit("assign", copy_kernel(value, destination));
    builder_.place(x, destination);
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
      const bool is_inner = is_op(x, reshape_op) && !placement_.is_output(x);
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
    const std::optional<Operand> part = placement_.place_in_concat(root, order);
    const Operand result = part ? *part : placement_.result_of(root, order);
    kernel.store(kernel.value_of(root), result);
    for (const Tensor& x : group.stored) {
      const Operand place = placement_.result_of(x, order, root.node().id);
      kernel.store(kernel.value_of(x), place);
      builder_.place(x, place);
    }
    builder_.emit(
        name_of(group.nodes),
        kernel.finish(group.reduced.empty() ? order_of(result.shape, result.layout.strides) : order,
                      group.reduced));
    if (part && group.stored.empty()) builder_.mark_as_part();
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
    const std::vector<Part> parts = Placement::parts_of(x);
    const auto size_of = [](const Part& part) { return part.value.size(); };
    const Tensor& largest = std::ranges::max_element(parts, {}, size_of)->value;
    const Order order = builder_.is_fixed(largest)
                            ? row_major(x.ndim())
                            : order_of(largest.shape(), builder_.locate(largest).layout.strides);
    const Operand result = placement_.joined(x, order);
    if (is_op(x, pad_op)) copy_into(result, input_of(x, 1), "fill");
    for (const Part& part : parts) {
      const Operand place = Placement::region_of(part, result);
      const Operand current =
          builder_.is_fixed(part.value) ? Operand() : builder_.locate(part.value);
      const bool is_there = current.buffer == place.buffer &&
                            current.layout.offset == place.layout.offset &&
                            same_strides(place.shape, current.layout.strides, place.layout.strides);
      if (is_there || part.value.size() == 0) continue;
      copy_into(place, part.value, name_of({x}));
      if (is_op(x, concat_op)) builder_.mark_as_part();
    }
    builder_.place(x, result);
  }

  /// Memory for a partial write that holds the old value. Nothing is copied if that is the value of
  /// the variable which takes the result, or if it is_reusable() and dead.
  Operand old_value_for(const Tensor& x) {
    const Tensor& source = input_of(x, 0);
    const Operand old = builder_.is_fixed(source) ? Operand() : builder_.locate(source);
    Operand result = placement_.result_of(
        x, old.defined() ? order_of(old.shape, old.layout.strides) : row_major(x.ndim()));
    if (old.defined() && placement_.is_reusable(source) && old.dtype == result.dtype &&
        placement_.is_free(source, x.node().id))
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
  Placement placement_;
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
