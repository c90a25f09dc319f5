#include "compiler/lowering/kernel.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace plait {
namespace {

using Kind = Instruction::Kind;

/// Appends `axes` of `source` to the extent of `kernel`, merged where every access allows it.
void append_axes(Kernel& kernel, const Kernel& source, const Order& axes) {
  const std::size_t first = kernel.extent.size();
  for (const int axis : axes) {
    const std::int64_t size = source.extent[axis];
    if (size == 1) continue;
    const bool merges =
        kernel.extent.size() > first &&
        std::ranges::equal(kernel.accesses, source.accesses,
                           [&](const Access& merged, const Access& access) {
                             return merged.strides.back() == access.strides[axis] * size;
                           });
    if (!merges) kernel.extent.push_back(1);
    kernel.extent.back() *= size;
    for (std::size_t i = 0; i < source.accesses.size(); ++i) {
      if (!merges) kernel.accesses[i].strides.push_back(0);
      kernel.accesses[i].strides.back() = source.accesses[i].strides[axis];
    }
  }
  if (kernel.extent.size() > first) return;
  kernel.extent.push_back(1);
  for (Access& access : kernel.accesses) access.strides.push_back(0);
}

void mark_varying(Kernel& kernel) {
  const auto moves = [&](int access) {
    if (access < 0) return false;
    const Strides& strides = kernel.accesses[access].strides;
    return std::any_of(strides.begin() + kernel.kept_axes, strides.end(),
                       [](std::int64_t stride) { return stride != 0; });
  };
  const auto varies = [&](int operand) { return operand >= 0 && kernel.code[operand].varies; };
  for (Instruction& instruction : kernel.code) {
    instruction.varies = instruction.kind != Kind::reduce &&
                         (moves(instruction.access) || moves(instruction.index.access) ||
                          std::ranges::any_of(instruction.operands, varies));
  }
}

}  // namespace

std::int64_t Kernel::row_count() const {
  return element_count({extent.begin(), extent.begin() + kept_axes});
}
std::int64_t Kernel::row_length() const {
  return element_count({extent.begin() + kept_axes, extent.end()});
}

std::vector<int> Kernel::loop_body(int target) const {
  std::vector<bool> needed(target + 1, false);
  needed[target] = true;
  std::vector<int> body;
  for (int i = target; i >= 0; --i) {
    if (!needed[i]) continue;
    if (i != target) body.push_back(i);
    for (const int operand : code[i].operands) {
      if (operand >= 0 && code[operand].varies) needed[operand] = true;
    }
  }
  std::ranges::reverse(body);
  return body;
}

void arrange(Kernel& kernel, const Order& order, const std::vector<std::int64_t>& reduced) {
  const Kernel source = kernel;
  const auto is_reduced = [&](int axis) { return std::ranges::count(reduced, axis) > 0; };
  Order kept_order;
  Order reduced_order;
  std::ranges::partition_copy(order, std::back_inserter(reduced_order),
                              std::back_inserter(kept_order), is_reduced);

  kernel.extent.clear();
  for (Access& access : kernel.accesses) access.strides.clear();
  append_axes(kernel, source, kept_order);
  kernel.kept_axes = kernel.extent.size();
  kernel.schedule = Kernel::Schedule::map;
  if (reduced.empty()) return;

  append_axes(kernel, source, reduced_order);
  const auto innermost = std::find_if(order.rbegin(), order.rend(),
                                      [&](int axis) { return source.extent[axis] != 1; });
  kernel.schedule = innermost == order.rend() || is_reduced(*innermost) ? Kernel::Schedule::rows
                                                                        : Kernel::Schedule::columns;
  mark_varying(kernel);
}

std::string to_string(const Kernel& kernel) {
  static constexpr std::array schedules{"map", "rows", "columns"};
  static constexpr std::array kinds{"constant", "load",  "gather",  "scalar", "cast",
                                    "reduce",   "store", "scatter", "put"};
  std::string text =
      fmt::format("  {} over [{}], {} kept\n", schedules[static_cast<std::size_t>(kernel.schedule)],
                  fmt::join(kernel.extent, ", "), kernel.kept_axes);
  for (std::size_t i = 0; i < kernel.code.size(); ++i) {
    const Instruction& instruction = kernel.code[i];
    text += fmt::format("    r{} = {} {}", i, to_string(instruction.dtype),
                        kinds[static_cast<std::size_t>(instruction.kind)]);
    if (instruction.op != nullptr) text += fmt::format(" {}", instruction.op->name);
    if (instruction.kind == Kind::constant)
      text += fmt::format(" {}", instruction.value.as<double>());
    for (const int operand : instruction.operands) {
      if (operand >= 0) text += fmt::format(" r{}", operand);
    }
    for (const int index : {instruction.access, instruction.index.access}) {
      if (index < 0) continue;
      const Access& access = kernel.accesses[index];
      text += fmt::format(" b{}[{} + {}]", access.buffer, access.offset,
                          fmt::join(access.strides, ", "));
    }
    text += '\n';
  }
  return text;
}

}  // namespace plait
