// Finds the steps of a Plan that may run concurrently: those where neither touches what the other
// writes. It compares addresses, since steps that share no value may still share arena memory.
#pragma once

#include <span>
#include <vector>

#include "runtime/plan.hpp"

namespace plait::cuda {

/// This many steps may use a workspace at once.
inline constexpr std::size_t workspaces = 2;

struct Branch {
  /// The steps that must have finished first, without those that another of them already waits for.
  std::vector<std::size_t> after;
  std::size_t workspace = 0;
};

/// One for each step. `places` has the address of each buffer.
std::vector<Branch> find_branches(const Plan& plan, std::span<std::byte* const> places,
                                  const std::vector<bool>& needs_workspace);

}  // namespace plait::cuda
