// Whole Jacobians, and checking them against finite differences.
#include <algorithm>
#include <cmath>

#include "core/graph/identity.hpp"
#include "core/support/fail.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// A handle of its own for `x`, with respect to which gradients can be taken.
Tensor as_leaf(const Tensor& x, bool keep_tape) {
  Tensor leaf = keep_tape ? apply(identity_op, {x}) : x.detach();
  leaf.node().requires_grad = is_floating(x.dtype());
  return leaf;
}

/// The slope of each element of each output along one element of one input.
std::vector<std::vector<double>> central_differences(const Function& function, Tensors inputs,
                                                     std::size_t input, std::size_t element,
                                                     double eps) {
  const Tensor x = inputs[input];
  const auto moved_by = [&](double distance) {
    std::vector<double> values = x.to_vector<double>();
    values[element] += distance;
    inputs[input] = as_leaf(tensor(values, x.shape(), {.device = x.device()}), false);
    return function(inputs);
  };
  const Tensors above = moved_by(eps);
  const Tensors below = moved_by(-eps);
  std::vector<std::vector<double>> slopes;
  slopes.reserve(above.size());
  for (std::size_t i = 0; i < above.size(); ++i) {
    slopes.push_back(
        ((astype(above[i], DType::float64) - below[i]) / (2 * eps)).to_vector<double>());
  }
  return slopes;
}

}  // namespace

std::vector<Tensors> jacobian(const Function& function, const Tensors& inputs, bool create_graph) {
  const GradMode recording(true);
  Tensors leaves;
  for (const Tensor& x : inputs) leaves.push_back(as_leaf(x, create_graph));
  Tensors real = leaves;
  std::erase_if(real, [](const Tensor& x) { return !is_floating(x.dtype()); });

  std::vector<Tensors> blocks;
  for (const Tensor& y : function(leaves)) {
    const Tensor positions = reshape(arange(0, y.size(), 1, {.device = y.device()}), y.shape());
    std::vector<Tensors> rows(real.size());
    for (std::int64_t element = 0; element < y.size(); ++element) {
      const Tensors gradients =
          grad({y}, real, {{astype(positions == element, y.dtype())}, create_graph});
      for (std::size_t i = 0; i < real.size(); ++i) rows[i].push_back(gradients[i]);
    }
    auto next = rows.begin();
    Tensors& line = blocks.emplace_back();
    for (const Tensor& x : leaves) {
      Shape shape = y.shape();
      shape.insert(shape.end(), x.shape().begin(), x.shape().end());
      if (!is_floating(x.dtype())) {
        line.emplace_back();
      } else {
        line.push_back(y.size() == 0 ? zeros(shape, {x.dtype(), x.device()})
                                     : reshape(stack(*next++), shape));
      }
    }
  }
  return blocks;
}

void gradcheck(const Function& function, const Tensors& inputs, const GradcheckOptions& options) {
  const GradMode recording(true);
  Tensors leaves;
  for (const Tensor& x : inputs)
    leaves.push_back(as_leaf(is_floating(x.dtype()) ? astype(x, DType::float64) : x, false));
  if (std::ranges::none_of(leaves, &Tensor::requires_grad))
    fail("gradcheck: no input holds floats");
  const std::vector<Tensors> blocks = jacobian(function, leaves);

  for (std::size_t input = 0; input < leaves.size(); ++input) {
    if (!leaves[input].requires_grad()) continue;
    std::vector<std::vector<double>> derivatives;
    derivatives.reserve(blocks.size());
    for (const Tensors& line : blocks) derivatives.push_back(line[input].to_vector<double>());
    const auto count = static_cast<std::size_t>(leaves[input].size());
    for (std::size_t element = 0; element < count; ++element) {
      const auto slopes = central_differences(function, leaves, input, element, options.eps);
      for (std::size_t output = 0; output < slopes.size(); ++output) {
        for (std::size_t row = 0; row < slopes[output].size(); ++row) {
          const double found = derivatives[output][(row * count) + element];
          const double expected = slopes[output][row];
          if (std::abs(found - expected) <= options.atol + (options.rtol * std::abs(expected)))
            continue;
          fail(
              "gradcheck: the derivative of element {} of output {} by element {} of input {} is "
              "{:.6g}, but finite differences give {:.6g}",
              row, output, element, input, found, expected);
        }
      }
    }
  }
}

}  // namespace plait
