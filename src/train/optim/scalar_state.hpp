// load_state_dict() for objects whose state is a few scalars.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "core/support/fail.hpp"
#include "plait/tensor.hpp"

namespace plait::optim {

/// Assigns each variable the entry of the same name in `state`. Nothing changes if it throws.
inline void load_scalars(std::string_view owner, const TensorMap& variables,
                         const TensorMap& state) {
  const auto fits = [](const auto& own, const auto& given) {
    return own.first == given.first && given.second.ndim() == 0;
  };
  if (!std::ranges::equal(variables, state, fits)) {
    fail("load_state_dict: the state of {} is the scalars \"{}\"", owner,
         fmt::join(std::views::keys(variables), "\" and \""));
  }
  for (const auto& [name, cell] : variables) cell.assign(state.at(name));
}

}  // namespace plait::optim
