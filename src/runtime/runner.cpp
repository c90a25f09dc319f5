#include "runtime/runner.hpp"

#include <algorithm>

#include "compiler/passes/draws.hpp"
#include "core/tensor/sharing.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"

namespace plait {

Tensor as_plan_input(const Tensor& x, Device device) {
  const NoGrad no_grad;
  const Tensor moved = x.to(device);
  return reach_of(moved.shape(), moved.strides()).lowest < 0 ? moved.clone() : moved;
}

Strides plan_strides(const Tensor& x) {
  return x.is_contiguous() ? dense_strides(x.shape())
                           : broadcast_strides(x.shape(), x.strides(), x.shape());
}

std::shared_ptr<Storage> Arenas::borrow(Device device, std::size_t bytes, const Storage* last) {
  std::shared_ptr<Storage> arena;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    const auto chosen =
        std::ranges::find(idle_.begin(), idle_.end() - 1, last, &std::shared_ptr<Storage>::get);
    arena = std::move(*chosen);
    idle_.erase(chosen);
  }
  if (arena && arena->bytes >= bytes) return arena;
  // Leave room to spare, since a sequence that has grown is likely to grow again.
  const std::size_t roomier = arena ? arena->bytes + (arena->bytes / 4) : 0;
  arena.reset();
  return device.backend().allocate(std::max(bytes, roomier));
}

void Arenas::give_back(std::shared_ptr<Storage> arena) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(arena));
}

void Arenas::clear() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

Runner::Runner(Plan plan, std::size_t most_idle_bytes) : plan_(std::move(plan)) {
  plan_.is_transient = plan_.arena_bytes > most_idle_bytes;
  for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
    const Buffer& buffer = plan_.buffers[i];
    if (buffer.kind == Buffer::Kind::constant ? buffer.values->size() > 1
                                              : buffer.kind != Buffer::Kind::temporary)
      rebound_.push_back(static_cast<int>(i));
    if (buffer.lender) borrowers_.emplace_back(i, *buffer.lender);
  }
}

std::unique_ptr<Runner::Context> Runner::borrow() {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<Context> context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }
  auto context = std::make_unique<Context>();
  for (const Buffer& buffer : plan_.buffers) {
    const bool constant = buffer.kind == Buffer::Kind::constant;
    context->regions.push_back(
        {constant ? buffer.values->front().node().data.storage.get() : nullptr, buffer.offset});
  }
  context->executor = target_of(plan_.device).make_executor(plan_);
  return context;
}

void Runner::bind_arena(Context& context) const {
  if (arenas_ != nullptr)
    context.arena = arenas_->borrow(plan_.device, plan_.arena_bytes, context.bound);
  if (!context.arena) context.arena = plan_.device.backend().allocate(plan_.arena_bytes);
  if (std::exchange(context.bound, context.arena.get()) == context.arena.get()) return;
  for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
    if (plan_.buffers[i].kind == Buffer::Kind::temporary)
      context.regions[i].storage = context.arena.get();
  }
}

Tensors Runner::run(const Tensors& inputs, std::size_t instance, std::span<double> seconds) {
  std::unique_ptr<Context> context = borrow();
  bind_arena(*context);
  Tensors were_empty;
  for (const Tensor& variable : plan_.assigned) {
    if (!variable.node().data.storage) were_empty.push_back(variable);
    prepare_to_write(variable);
  }

  const Tensor keys = plan_.draws > 0 ? draw_keys(plan_.draws).to(plan_.device) : Tensor();
  std::vector<std::shared_ptr<Storage>> storages(rebound_.size());
  for (std::size_t i = 0; i < rebound_.size(); ++i) {
    const Buffer& buffer = plan_.buffers[rebound_[i]];
    if (buffer.kind == Buffer::Kind::input) {
      context->regions[rebound_[i]] =
          (buffer.index < inputs.size() ? inputs[buffer.index] : keys).node().region();
      if (buffer.is_donated) storages[i] = inputs[buffer.index].node().data.storage;
      continue;
    }
    if (buffer.kind == Buffer::Kind::output) {
      storages[i] = plan_.device.backend().allocate(buffer.bytes);
    } else if (buffer.kind == Buffer::Kind::constant) {
      storages[i] = (*buffer.values)[instance].node().data.storage;
    } else if (buffer.tensor.device() == plan_.device) {
      storages[i] = buffer.tensor.node().data.storage;
    } else {
      storages[i] = snapshot(buffer.tensor).to(plan_.device).node().data.storage;
    }
    context->regions[rebound_[i]] = {storages[i].get()};
  }

  for (const auto& [borrower, lender] : borrowers_)
    context->regions[borrower].storage = context->regions[lender].storage;

  try {
    if (seconds.empty()) {
      context->executor->run(context->regions);
    } else {
      context->executor->profile(context->regions, seconds);
    }
  } catch (const Error&) {
    // A gradient that was never written must not be added to later.
    for (const Tensor& variable : were_empty) write(variable, {});
    throw;
  }
  for (const Tensor& variable : plan_.emptied) write(variable, {});

  Tensors outputs;
  for (const auto& [operand, constant] : plan_.outputs) {
    if (constant.defined()) {
      rely_on(constant.node().data);
      outputs.push_back(make_value(constant.node().type, plan_.device, constant.node().data));
    } else {
      const auto slot = std::ranges::lower_bound(rebound_, operand.buffer) - rebound_.begin();
      outputs.push_back(make_value({operand.dtype, operand.shape}, plan_.device,
                                   {storages[slot], operand.layout}));
    }
  }
  if (arenas_ != nullptr) arenas_->give_back(std::move(context->arena));
  if (plan_.is_transient) context->arena.reset();
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(context));
  return outputs;
}

PlanInfo Runner::profile(const Tensors& inputs, int runs) {
  if (runs < 1) fail("profile: there must be at least one run, not {}", runs);
  PlanInfo info = plan_.info();
  run(inputs);
  std::vector seconds(runs, std::vector<double>(info.launches.size()));
  for (std::vector<double>& times : seconds) run(inputs, 0, times);
  for (std::size_t i = 0; i < info.launches.size(); ++i) {
    const auto median = seconds.begin() + (runs / 2);
    std::ranges::nth_element(seconds, median, {},
                             [i](const std::vector<double>& times) { return times[i]; });
    info.launches[i].seconds = (*median)[i];
  }
  return info;
}

}  // namespace plait
