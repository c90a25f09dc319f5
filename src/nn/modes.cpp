#include "nn/modes.hpp"

#include <utility>

#include "core/graph/dag.hpp"
#include "ops/network/layers.hpp"
#include "ops/records.hpp"
#include "plait/elementwise.hpp"
#include "plait/random.hpp"

namespace plait::nn {
namespace {

thread_local RecordedModes* innermost = nullptr;
thread_local int parents_passing = 0;

}  // namespace

RecordedModes::RecordedModes(bool training)
    : training_(training), trace_(Trace::current()), outer_(std::exchange(innermost, this)) {}

RecordedModes::~RecordedModes() { innermost = outer_; }

RecordedModes* RecordedModes::current() {
  return innermost != nullptr && innermost->trace_ == Trace::current() ? innermost : nullptr;
}

bool& RecordedModes::traced_flag(const std::shared_ptr<bool>& flag) {
  return traced_flags_.try_emplace(flag, training_).first->second;
}

bool is_pinned(const Module& module) {
  const RecordedModes* modes = RecordedModes::current();
  return modes != nullptr && module.training() != modes->training();
}

PassingModeOn::PassingModeOn() { ++parents_passing; }
PassingModeOn::~PassingModeOn() { --parents_passing; }
bool PassingModeOn::is_active() { return parents_passing > 0; }

Tensor dropout_in(const Module& module, const Tensor& x, double p, const Shape& shared_axes) {
  const bool training = module.training();
  if (!is_pinned(module)) {
    return shared_axes.empty() ? dropout_layer(x, p, training)
                               : dropout_slices_layer(x, shared_axes, p, training);
  }
  if (shared_axes.empty() || !training) return dropout(x, p, training);
  return x * dropout(one_for_each_slice(x, shared_axes), p);
}

}  // namespace plait::nn
