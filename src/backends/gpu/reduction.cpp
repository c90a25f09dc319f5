#include "backends/gpu/reduction.hpp"

namespace plait::gpu {
namespace {

using Kind = Instruction::Kind;

template <class T>
int append(std::vector<T>& list, T item) {
  list.push_back(std::move(item));
  return static_cast<int>(list.size()) - 1;
}

}  // namespace

Reduction::Reduction(Shape extent, const Operand& y, Strides kept_strides,
                     Kernel::Schedule schedule)
    : y_{y.buffer, y.dtype, y.layout.offset, std::move(kept_strides)} {
  kernel_.schedule = schedule;
  kernel_.extent = std::move(extent);
  kernel_.kept_axes = y_.strides.size();
  y_.strides.resize(kernel_.extent.size());
}

int Reduction::load(const Operand& x, Strides strides, std::vector<Bound> bounds, Scalar padding) {
  const int access =
      append(kernel_.accesses, {x.buffer, x.dtype, x.layout.offset, std::move(strides)});
  for (Bound& bound : bounds) {
    bound.access = access;
    kernel_.bounds.push_back(std::move(bound));
  }
  return append(
      kernel_.code,
      {.kind = Kind::load, .dtype = x.dtype, .access = access, .value = padding, .varies = true});
}

int Reduction::constant(Scalar value) {
  return append(kernel_.code,
                {.kind = Kind::constant, .dtype = compute_dtype(y_.dtype), .value = value});
}

int Reduction::multiply(int a, int b) {
  return append(kernel_.code, {.kind = Kind::scalar,
                               .dtype = y_.dtype,
                               .op = &multiply_op,
                               .operands = {a, b, -1},
                               .varies = true});
}

BoundedKernel Reduction::finish(Reducer reducer, int terms, const std::optional<Kernel>& rest) && {
  const int total = append(kernel_.code, {.kind = Kind::reduce,
                                          .dtype = y_.dtype,
                                          .op = &combiner_of(reducer),
                                          .operands = {terms, -1, -1},
                                          .value = identity_of(reducer, y_.dtype)});
  if (rest) {
    continue_with(*rest, total);
  } else {
    append(kernel_.code, {.kind = Kind::store,
                          .dtype = y_.dtype,
                          .operands = {total, -1, -1},
                          .access = append(kernel_.accesses, y_)});
  }
  return std::move(kernel_);
}

/// Where `rest` would load y, it takes the register `total`.
void Reduction::continue_with(const Kernel& rest, int total) {
  const int first_access = static_cast<int>(kernel_.accesses.size());
  const std::int64_t channels = rest.extent[1];
  for (Access access : rest.accesses) {
    // An axis of y counts either its pixels or its channels.
    const Strides own = std::exchange(access.strides, y_.strides);
    for (std::int64_t& stride : access.strides)
      stride = ((stride / channels) * own[0]) + ((stride % channels) * own[1]);
    kernel_.accesses.push_back(std::move(access));
  }
  std::vector<int> registers;
  for (Instruction instruction : rest.code) {
    if (instruction.kind == Kind::load && rest.accesses[instruction.access].buffer == y_.buffer) {
      registers.push_back(total);
      continue;
    }
    for (int& operand : instruction.operands) {
      if (operand >= 0) operand = registers[operand];
    }
    if (instruction.access >= 0) instruction.access += first_access;
    if (instruction.index.access >= 0) instruction.index.access += first_access;
    registers.push_back(append(kernel_.code, instruction));
  }
}

}  // namespace plait::gpu
