#include "compiler/lowering/plan_builder.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/lowering/kernel_builder.hpp"
#include "compiler/passes/precision.hpp"
#include "core/support/environment.hpp"
#include "core/tensor/convert.hpp"
#include "ops/records.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

bool is_dense(const Shape& shape, const Layout& layout, const Order& order) {
  return layout.offset == 0 && same_strides(shape, layout.strides, dense_strides(shape, order));
}

/// A cast that keeps finite values finite.
Tensor saturating_cast(const Tensor& x, DType dtype) {
  if (!is_half(dtype) || !is_floating(x.dtype()) || x.dtype() == dtype) return astype(x, dtype);
  const double largest = largest_finite(dtype);
  return astype(where(isinf(x), x, clip(x, -largest, largest)), dtype);
}

/// `x` dense in `order`, at the start of well aligned memory.
Tensor arranged(const Tensor& x, const Order& order) {
  const Data& data = x.node().data;
  if (is_dense(x.shape(), data.layout, order) && !data.storage->borrowed) return x;
  const Tensor copy = permute_dims(x, Shape(order.begin(), order.end())).clone();
  return make_value(x.node().type, x.device(),
                    {copy.node().data.storage, {dense_strides(x.shape(), order)}});
}

std::vector<int> overwritable_by(const Kernel& kernel) {
  const auto is_plain = [&](const Instruction& x) {
    return x.index.access < 0 && (x.kind != Instruction::Kind::store || &x == &kernel.code.back());
  };
  if (kernel.schedule != Kernel::Schedule::map || !std::ranges::all_of(kernel.code, is_plain))
    return {};
  const Access& result = kernel.accesses[kernel.code.back().access];
  std::vector<int> buffers(kernel.accesses.size());
  std::ranges::transform(kernel.accesses, buffers.begin(), &Access::buffer);
  for (const Access& x : kernel.accesses) {
    if (&x == &result || x.dtype != result.dtype || x.offset != result.offset ||
        x.strides != result.strides)
      std::erase(buffers, x.buffer);
  }
  return buffers;
}

}  // namespace

PlanBuilder::PlanBuilder(const Dag& graph, FixedNodes& fixed, ClaimedNodes& claimed, Target& target,
                         const PlanOptions& options)
    : graph_(graph), fixed_(fixed), target_(target), options_(options) {
  plan_.device = options.device;
  if (options.precision != DType::float32) activations_ = find_activations(graph, fixed, claimed);
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const Tensor& x = graph.inputs[i];
    if (x.node().has_data()) continue;
    const Strides strides =
        i < options.input_strides.size() ? options.input_strides[i] : dense_strides(x.shape());
    const std::int64_t reach = x.size() == 0 ? 0 : reach_of(x.shape(), strides).highest + 1;
    const int buffer = add_buffer({.kind = Buffer::Kind::input,
                                   .bytes = byte_size(x.dtype(), reach),
                                   .index = i,
                                   .is_donated = std::ranges::count(options.donated, i) > 0});
    place(x, {buffer, x.dtype(), x.shape(), {strides}});
  }
}

bool PlanBuilder::is_donated(const Tensor& x) const {
  if (options_.donated.empty() || x.node().op != nullptr) return false;
  const auto placed = places_.find(&x.node());
  return placed != places_.end() && buffer(placed->second).is_donated;
}

DType PlanBuilder::storage_dtype(const Tensor& x) const {
  return x.dtype() == DType::float32 && activations_.contains(&x.node()) ? options_.precision
                                                                         : x.dtype();
}

int PlanBuilder::add_buffer(Buffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  return static_cast<int>(plan_.buffers.size()) - 1;
}

Operand PlanBuilder::temporary(const Shape& shape, DType dtype, const Order& order) {
  return {add_buffer({.bytes = byte_size(dtype, element_count(shape))}),
          dtype,
          shape,
          {dense_strides(shape, order)}};
}

Operand PlanBuilder::variable(const Tensor& cell) {
  const auto [known, is_new] = shared_buffers_.try_emplace(&cell.node());
  if (is_new)
    known->second = add_buffer({.kind = Buffer::Kind::variable,
                                .bytes = byte_size(cell.dtype(), cell.size()),
                                .tensor = cell});
  return {known->second, cell.dtype(), cell.shape(), {dense_strides(cell.shape())}};
}

Operand PlanBuilder::constant(const Tensor& x, std::string_view recipe,
                              const WeightCache::Transform& transform,
                              const WeightCache::Transform& inverse) {
  WeightCache& weights = options_.weights != nullptr ? *options_.weights : own_weights_;
  const auto values = weights.get({{x}, recipe, [&] { return x; }, transform, inverse},
                                  plan_.device, options_.block);
  // Only in the last instance of a block are different weights sure to be different variables.
  const Tensor& value = values->back();
  const Data& data = value.node().data;
  const auto [known, is_new] = shared_buffers_.try_emplace(&value.node());
  if (is_new)
    known->second = add_buffer(
        {.kind = Buffer::Kind::constant, .bytes = data.storage->bytes, .values = values});
  return {known->second, value.dtype(), value.shape(), data.layout};
}

Operand PlanBuilder::locate(const Tensor& x) {
  if (const auto placed = places_.find(&x.node()); placed != places_.end()) return placed->second;
  if (is_fixed(x)) return constant(x, "", std::identity{});
  if (!x.node().is_reading())
    fail("the function uses a tensor of another trace; pass it as an argument");
  return variable(x.node().source);
}

Operand PlanBuilder::read(const Tensor& x, DType dtype, const std::optional<Order>& order) {
  Operand operand;
  if (is_fixed(x)) {
    const std::string recipe = fmt::format("{} {}", to_string(dtype),
                                           order ? fmt::to_string(fmt::join(*order, ",")) : "any");
    operand = constant(x, recipe, [&](const Tensor& value) {
      const Tensor cast = saturating_cast(value, dtype);
      return order ? arranged(cast, *order) : cast;
    });
  } else {
    operand = locate(x);
    if (operand.dtype != dtype && !order && is_op(x, permute_op) &&
        input_of(x, 0).node().is_reading()) {
      // The forward pass reads a weight transposed, and the backward pass shares its cast.
      operand.buffer = read(input_of(x, 0), operand.dtype = dtype, order).buffer;
    }
    if (operand.dtype != dtype || (order && !is_dense(operand.shape, operand.layout, *order))) {
      const Order wanted = order.value_or(order_of(operand.shape, operand.layout.strides));
      const auto [known, is_new] = copies_.try_emplace({&x.node(), dtype, wanted});
      if (is_new) known->second = copy(operand, dtype, wanted);
      operand = known->second;
    }
  }
  if (order) operand.layout.strides = dense_strides(operand.shape, *order);
  return operand;
}

Operand PlanBuilder::copy(const Operand& source, DType dtype, const Order& order) {
  Operand destination = temporary(source.shape, dtype, order);
  if (element_count(source.shape) > 0) emit("copy", copy_kernel(source, destination));
  return destination;
}

void PlanBuilder::emit(std::string name, std::unique_ptr<Launch> launch, std::vector<int> reads,
                       std::vector<int> writes) {
  if (debugging()) fmt::print(stderr, "launch {} {}\n", name, to_string(subject_.shape()));
  for (auto step = postponed_.begin(); step != postponed_.end();) {
    const int buffer = step->writes.front();
    const bool is_due = std::ranges::count(reads, buffer) + std::ranges::count(writes, buffer) > 0;
    if (is_due) plan_.steps.push_back(std::move(*step));
    step = is_due ? postponed_.erase(step) : std::next(step);
  }
  plan_.steps.push_back({std::move(name), subject_.node().origin, subject_.shape(),
                         std::move(reads), std::move(writes), std::move(launch)});
}

void PlanBuilder::emit(std::string name, const Kernel& kernel) {
  std::vector<int> reads;
  std::vector<int> writes;
  for (const Instruction& instruction : kernel.code) {
    if (instruction.access >= 0)
      (instruction.is_write() ? writes : reads)
          .push_back(kernel.accesses[instruction.access].buffer);
    if (instruction.index.access >= 0)
      reads.push_back(kernel.accesses[instruction.index.access].buffer);
  }
  emit(std::move(name), target_.compile(kernel), std::move(reads), std::move(writes));
  if (target_.limits().works_in_place) plan_.steps.back().overwritable = overwritable_by(kernel);
  if (debugging()) fmt::print(stderr, "{}", to_string(kernel));
}

void PlanBuilder::postpone_last_step() {
  postponed_.push_back(std::move(plan_.steps.back()));
  plan_.steps.pop_back();
}

Plan::Output PlanBuilder::output(const Tensor& x) {
  if (is_fixed(x) && options_.block == nullptr)
    return {{}, buffer(constant(x, "output", &Tensor::contiguous)).values->front()};
  work_on(x);
  Operand operand = locate(x);
  const Order order = options_.row_major_outputs ? row_major(x.ndim())
                                                 : order_of(operand.shape, operand.layout.strides);
  const Buffer& location = buffer(operand);
  const bool fills_a_buffer = (location.kind == Buffer::Kind::temporary ||
                               location.kind == Buffer::Kind::output || location.is_donated) &&
                              operand.dtype == x.dtype() &&
                              location.bytes == byte_size(x.dtype(), x.size()) &&
                              is_dense(operand.shape, operand.layout, order);
  if (!fills_a_buffer) operand = copy(operand, x.dtype(), row_major(x.ndim()));
  if (!buffer(operand).is_donated) plan_.buffers[operand.buffer].kind = Buffer::Kind::output;
  return {operand, {}};
}

void PlanBuilder::assign_variables() {
  std::vector<std::pair<const Update*, Operand>> pending;
  for (const Update& update : graph_.updates) {
    (update.value.defined() ? plan_.assigned : plan_.emptied).push_back(update.variable);
    if (!update.value.defined() || update.value.size() == 0) continue;
    if (update.variable.device() != plan_.device) {
      fail("compile: the function runs on {}, so it cannot assign a variable on {}",
           plan_.device.name(), update.variable.device().name());
    }
    work_on(update.value);
    Operand value = locate(update.value);
    const Operand location = variable(update.variable);
    if (value.buffer == location.buffer &&
        is_dense(value.shape, value.layout, row_major(value.shape.size())))
      continue;
    // All values are read before any variable is written, so that two can be swapped.
    if (buffer(value).kind == Buffer::Kind::variable)
      value = copy(value, value.dtype, row_major(value.shape.size()));
    pending.emplace_back(&update, std::move(value));
  }
  for (const auto& [update, value] : pending) {
    work_on(update->value);
    emit("assign", copy_kernel(value, variable(update->variable)));
  }
}

Plan PlanBuilder::finish() && {
  for (const Tensor& x : graph_.outputs) plan_.outputs.push_back(output(x));
  assign_variables();
  std::ranges::move(postponed_, std::back_inserter(plan_.steps));
  batch_steps(plan_, target_);
  plan_arena(plan_, target_.limits());
  return std::move(plan_);
}

}  // namespace plait
