#include "runtime/segmented_program.hpp"

#include <algorithm>
#include <ranges>

#include "core/support/interrupt.hpp"

namespace plait {

SegmentedProgram::SegmentedProgram(const Tensors& inputs, const Segments& segments)
    : slot_count_(0) {
  NodeMap<std::size_t> slots;
  const auto new_slots = [&](const Tensors& nodes) {
    Slots numbers;
    for (const Tensor& x : nodes) numbers.push_back(slots[&x.node()] = slot_count_++);
    return numbers;
  };
  const auto known_slots = [&](const Tensors& nodes) {
    Slots numbers;
    for (const Tensor& x : nodes) numbers.push_back(slots.at(&x.node()));
    return numbers;
  };
  new_slots(inputs);
  for (const Segment& segment : segments.parts) {
    const auto program = std::make_shared<const Program>(segment.graph, segment.weights);
    for (std::size_t i = 0; const Segment::Call& call : segment.calls)
      calls_.push_back({program, i++, known_slots(call.inputs), new_slots(call.outputs)});
  }
  outputs_ = known_slots(segments.outputs);

  std::vector<bool> is_needed(slot_count_);
  for (const std::size_t slot : outputs_) is_needed[slot] = true;
  for (Call& call : std::views::reverse(calls_)) {
    for (const Slots* touched : {&call.outputs, &call.inputs}) {
      for (const std::size_t slot : *touched) {
        if (!is_needed[slot]) call.dead.push_back(slot);
        is_needed[slot] = true;
      }
    }
  }
}

std::optional<Tensors> SegmentedProgram::run(Tensors inputs, const RunCall& run_call) const {
  Tensors values = std::move(inputs);
  values.resize(slot_count_);
  const auto values_in = [&](const Slots& slots) {
    Tensors found;
    found.reserve(slots.size());
    for (const std::size_t slot : slots) found.push_back(values[slot]);
    return found;
  };
  const Interruptible span;
  for (const Call& call : calls_) {
    Interruptible::poll();
    std::optional<Tensors> results = run_call(call.program, values_in(call.inputs), call.instance);
    if (!results) return std::nullopt;
    for (std::size_t i = 0; i < call.outputs.size(); ++i)
      values[call.outputs[i]] = std::move((*results)[i]);
    for (const std::size_t slot : call.dead) values[slot] = {};
  }
  return values_in(outputs_);
}

}  // namespace plait
