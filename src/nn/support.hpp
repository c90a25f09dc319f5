// What the layers share: checks of their options, and lazily sized weights.
#pragma once

#include <string_view>

#include "core/support/fail.hpp"
#include "plait/module.hpp"

namespace plait::nn {

inline void check_positive(std::string_view layer, std::string_view name, std::int64_t value) {
  if (value < 1) fail("{}: {} must be at least 1, not {}", layer, name, value);
}

inline void check_probability(std::string_view layer, std::string_view name, double p) {
  if (!(p >= 0 && p <= 1)) fail("{}: {} must be from 0 to 1, not {}", layer, name, p);
}

/// For an option that determined which weights the layer has.
template <class T>
void check_unchanged(std::string_view layer, std::string_view name, const T& present,
                     const T& given) {
  if (given != present) fail("{}: {} cannot be changed once the layer is made", layer, name);
}

Tensors parameters_and_buffers(const Module& module);

/// A variable with no elements, for a shape that has an `unknown_dim`.
Tensor unsized_variable(const Shape& shape, bool requires_grad);
bool is_unsized(const Tensor& variable);
/// Gives the variable a shape and fills it with zeros, immediately even in a trace. Its identity is
/// kept.
void give_shape(const Tensor& variable, const Shape& shape);
/// The size of x along `axis`, from which a lazy layer infers its input size. Throws if it is
/// dynamic.
std::int64_t size_to_infer(std::string_view layer, const Tensor& x, int axis);

/// Sets an unsized weight's unknown size to `size`. Then draws the weight, and the bias if it is
/// defined, uniformly from ±1 / sqrt(the elements of one row), as PyTorch does.
void draw_weights(const Tensor& weight, const Tensor& bias, std::int64_t size);

}  // namespace plait::nn
