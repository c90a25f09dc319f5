#include "compiler/lowering/kernel_builder.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/tensor/convert.hpp"
#include "ops/indexing/checks.hpp"
#include "ops/records.hpp"

namespace plait {

using Kind = Instruction::Kind;

namespace {

bool are_constants_below(const Tensor& indices, std::int64_t size) {
  return indices.node().has_data() && !indices.is_gpu() && indices.is_contiguous() &&
         std::ranges::all_of(indices.to_vector<std::int64_t>(),
                             [size](std::int64_t i) { return i >= 0 && i < size; });
}

}  // namespace

int KernelBuilder::append(const Instruction& instruction) {
  kernel_.code.push_back(instruction);
  return static_cast<int>(kernel_.code.size()) - 1;
}

int KernelBuilder::access(const Operand& operand) {
  kernel_.accesses.push_back(
      {operand.buffer, operand.dtype, operand.layout.offset,
       broadcast_strides(operand.shape, operand.layout.strides, kernel_.extent)});
  return static_cast<int>(kernel_.accesses.size()) - 1;
}

int KernelBuilder::load(const Operand& operand, DType dtype) {
  return append({.kind = Kind::load, .dtype = dtype, .access = access(operand)});
}

int KernelBuilder::constant(Scalar value, DType dtype) {
  return append({.kind = Kind::constant, .dtype = dtype, .value = value});
}

int KernelBuilder::scalar(const Op& op, DType dtype, std::array<int, 3> operands) {
  return append({.kind = Kind::scalar, .dtype = dtype, .op = &op, .operands = operands});
}

int KernelBuilder::value_of(const Tensor& x) {
  if (const auto known = registers_.find(&x.node()); known != registers_.end())
    return known->second;
  const std::optional<Scalar> number = uniform_value(x);
  return registers_[&x.node()] =
             number ? constant(*number, x.dtype()) : load(plan_->locate(x), x.dtype());
}

Instruction KernelBuilder::indexed(Kind kind, Operand operand, const Tensor& indices, int axis) {
  const std::int64_t size = std::exchange(operand.shape[axis], 1);
  return {.kind = kind,
          .dtype = operand.dtype,
          .access = access(operand),
          .index = {access(plan_->locate(indices)), size, operand.layout.strides[axis]}};
}

void KernelBuilder::add(const Tensor& x) {
  const Call call(x);
  Instruction instruction{.kind = Kind::scalar, .op = x.node().op};
  if (is_op(x, gather_op)) {
    instruction = indexed(Kind::gather, plan_->locate(call.input(0)), call.input(1), call.axis());
    instruction.index.wraps = wraps_indices(call);
    instruction.index.is_safe = are_constants_below(call.input(1), instruction.index.size);
  } else {
    if (is_op(x, astype_op)) instruction = {.kind = Kind::cast};
    if (is_op(x, reduce_op)) {
      const auto reducer = call.attr<Reducer>("reducer");
      instruction = {.kind = Kind::reduce,
                     .op = &combiner_of(reducer),
                     .value = identity_of(reducer, x.dtype())};
    }
    for (std::size_t i = 0; i < call.inputs().size(); ++i)
      instruction.operands[i] = value_of(call.input(i));
  }
  instruction.dtype = x.dtype();
  registers_[&x.node()] = append(instruction);
}

/// A model's mask values are huge but finite, and must stay finite when stored in half precision.
int KernelBuilder::saturated(int value, DType dtype) {
  const double largest = largest_finite(dtype);
  const bool overflows = std::ranges::any_of(kernel_.code, [&](const Instruction& instruction) {
    const double size = std::abs(instruction.value.as<double>());
    return instruction.kind == Kind::constant && is_floating(instruction.dtype) && size > largest &&
           std::isfinite(size);
  });
  if (!overflows) return value;
  constexpr DType wide = DType::float32;
  const int above = scalar(maximum_op, wide, {value, constant(-largest, wide), -1});
  const int within = scalar(minimum_op, wide, {above, constant(largest, wide), -1});
  const int size = scalar(abs_op, wide, {value, -1, -1});
  const int finite = scalar(less_op, DType::bool_,
                            {size, constant(std::numeric_limits<double>::infinity(), wide), -1});
  return scalar(where_op, wide, {finite, within, value});
}

void KernelBuilder::store(int value, const Operand& operand) {
  const DType dtype = kernel_.code[value].dtype;
  if (dtype == DType::float32 && is_half(operand.dtype)) value = saturated(value, operand.dtype);
  append({.kind = Kind::store,
          .dtype = dtype,
          .operands = {value, -1, -1},
          .access = access(operand)});
}

void KernelBuilder::scatter(Kind kind, int value, const Operand& operand, const Tensor& indices,
                            int axis) {
  Instruction instruction = indexed(kind, operand, indices, axis);
  instruction.operands[0] = value;
  append(instruction);
}

Order KernelBuilder::natural_order() const {
  // A gather that picks long runs, such as the channels of a pixel, counts as moving through its
  // source, so that they stay innermost.
  constexpr std::int64_t long_run = 32;
  std::vector<Access> accesses = kernel_.accesses;
  for (const Instruction& x : kernel_.code) {
    if (x.kind != Kind::gather || std::abs(x.index.stride) < long_run) continue;
    Strides& strides = accesses[x.access].strides;
    for (std::size_t i = 0; i < strides.size(); ++i) {
      if (strides[i] == 0 && accesses[x.index.access].strides[i] != 0) strides[i] = x.index.stride;
    }
  }
  const auto elements_seen = [this](const Access& access) {
    std::int64_t count = 1;
    for (std::size_t i = 0; i < access.strides.size(); ++i)
      count *= access.strides[i] != 0 ? kernel_.extent[i] : 1;
    return count;
  };
  const auto largest = std::ranges::max_element(accesses, {}, elements_seen);
  return largest == accesses.end() ? row_major(kernel_.extent.size())
                                   : order_of(kernel_.extent, largest->strides);
}

Kernel KernelBuilder::finish(const Order& order, const std::vector<std::int64_t>& reduced) {
  arrange(kernel_, order, reduced);
  return std::move(kernel_);
}

std::optional<Kernel> KernelBuilder::finish_as_matrix(const Order& order) {
  const Shape shape = arranged_by(kernel_.extent, order);
  kernel_.extent = {element_count(shape) / shape.back(), shape.back()};
  kernel_.kept_axes = 2;
  for (Access& access : kernel_.accesses) {
    std::optional<Strides> strides =
        reshape_strides(shape, arranged_by(access.strides, order), kernel_.extent);
    if (!strides) return std::nullopt;
    access.strides = std::move(*strides);
  }
  return std::move(kernel_);
}

Kernel copy_kernel(const Operand& source, const Operand& destination) {
  if (is_narrow(source.dtype)) {
    const auto bytes = [](const Operand& x) {
      return Operand{x.buffer, DType::uint8, x.shape, x.layout};
    };
    return copy_kernel(bytes(source), bytes(destination));
  }
  KernelBuilder builder(destination.shape);
  builder.store(builder.load(source, source.dtype), destination);
  return builder.finish(order_of(destination.shape, destination.layout.strides));
}

}  // namespace plait
