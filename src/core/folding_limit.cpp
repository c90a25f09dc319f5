#include "core/folding_limit.hpp"

#include <algorithm>
#include <utility>

#include "core/dag.hpp"
#include "core/op.hpp"

namespace plait {
namespace {

/// Far above what shapes are computed from, and low enough that a product takes no second.
constexpr std::int64_t most_in_one_call = 1 << 18;
constexpr std::int64_t most_in_all = 1 << 24;

thread_local FoldingLimit* current = nullptr;

}  // namespace

FoldingLimit::FoldingLimit() : outer_(std::exchange(current, this)) {}
FoldingLimit::~FoldingLimit() { current = outer_; }

bool FoldingLimit::admits(const Call& call) {
  if (current == nullptr || !records_a_model()) return true;
  std::int64_t largest = call.output().size();
  for (const Tensor& x : call.inputs()) largest = std::max(largest, x.size());
  if (largest <= most_setting_elements) return true;
  if (largest > most_in_one_call || current->elements_ > most_in_all) return false;
  current->elements_ += largest;
  return true;
}

}  // namespace plait
