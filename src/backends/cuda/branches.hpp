// Which steps of a Plan may run side by side: those of which neither touches what the other writes.
// That is decided from addresses, since steps that share no value may still share arena memory.
#pragma once

#include <span>
#include <vector>

#include "runtime/plan.hpp"

namespace plait::cuda {

/// So many steps may use workspace at once.
inline constexpr std::size_t workspaces = 2;

struct Branch {
  /// The steps that must have ended, without those that another of them has waited for.
  std::vector<std::size_t> after;
  std::size_t workspace = 0;
};

/// One for each step. `places` has the address of each buffer.
std::vector<Branch> find_branches(const Plan& plan, std::span<std::byte* const> places,
                                  const std::vector<bool>& needs_workspace);

}  // namespace plait::cuda
