// How training on several ranks weights what backward() computes.
#pragma once

#include <functional>
#include <memory>

#include "plait/tensor.hpp"

namespace plait {

/// Takes part in one call of backward().
class BackwardFilter {
 public:
  using Rule = std::function<Tensors(const Tensor& dy)>;

  BackwardFilter() = default;
  BackwardFilter(const BackwardFilter&) = delete;
  BackwardFilter& operator=(const BackwardFilter&) = delete;
  virtual ~BackwardFilter() = default;

  /// The gradients of a node's inputs, which are otherwise `rule(dy)`. The filter also sees the
  /// nodes that `rule` differentiates in its turn.
  virtual Tensors through(const Tensor& node, const Tensor& dy, const Rule& rule) = 0;
  /// What is added to the variable's grad(), which is otherwise `gradient`.
  virtual Tensor into(const Tensor& variable, const Tensor& gradient) = 0;
};

/// From now on each backward() asks `make` for a filter, which may be null.
using MakeBackwardFilter = std::unique_ptr<BackwardFilter> (*)(const Tensor& root);
void filter_backward_passes(MakeBackwardFilter make);

}  // namespace plait
