// Makes the ranks' backward passes over their parts of a batch add up to the pass over all of it.
#pragma once

#include "autograd/backward_filter.hpp"

namespace plait::optim {

/// Null unless `root` depends on parameters whose Averager weights each pass.
std::unique_ptr<BackwardFilter> make_rank_weighting(const Tensor& root);

}  // namespace plait::optim
