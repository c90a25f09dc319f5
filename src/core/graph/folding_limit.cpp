#include "core/graph/folding_limit.hpp"

#include <utility>

#include "core/graph/dag.hpp"

namespace plait {
namespace {

/// In elements: far more than shape arithmetic needs, yet a matmul of this size takes under 1 s.
constexpr std::int64_t most_in_one_call = 1 << 18;
constexpr std::int64_t most_in_all = 1 << 24;

thread_local FoldingLimit* current = nullptr;

}  // namespace

FoldingLimit::FoldingLimit() : outer_(std::exchange(current, this)) {}
FoldingLimit::~FoldingLimit() { current = outer_; }

bool FoldingLimit::admits(std::int64_t largest) {
  if (current == nullptr || !records_a_model() || largest <= most_setting_elements) return true;
  if (largest > most_in_one_call || current->elements_ > most_in_all) return false;
  current->elements_ += largest;
  return true;
}

}  // namespace plait
