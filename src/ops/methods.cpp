// The ops that are methods of Tensor too.
#include "plait/elementwise.hpp"
#include "plait/functional.hpp"
#include "plait/manipulation.hpp"
#include "plait/reduction.hpp"

namespace plait {

Tensor Tensor::astype(DType dtype) const { return plait::astype(*this, dtype); }
Tensor Tensor::reshape(const Ints& shape) const { return plait::reshape(*this, shape); }
Tensor Tensor::view(const Ints& shape) const { return plait::reshape(*this, shape); }
Tensor Tensor::expand(const Ints& shape) const { return plait::expand(*this, shape); }
Tensor Tensor::squeeze() const { return plait::squeeze(*this); }
Tensor Tensor::squeeze(const Ints& axes) const { return plait::squeeze(*this, axes); }
Tensor Tensor::unsqueeze(int axis) const { return expand_dims(*this, axis); }
Tensor Tensor::flatten(int start_axis, int end_axis) const {
  return plait::flatten(*this, start_axis, end_axis);
}
Tensor Tensor::permute(const Ints& axes) const { return permute_dims(*this, axes); }
Tensor Tensor::transpose(int axis_a, int axis_b) const {
  return plait::transpose(*this, axis_a, axis_b);
}
Tensor Tensor::matmul(const Tensor& other) const { return plait::matmul(*this, other); }
Tensor Tensor::dot(const Tensor& other) const { return plait::dot(*this, other); }
Tensor Tensor::sum() const { return plait::sum(*this); }
Tensor Tensor::sum(const Ints& axes, bool keepdims) const {
  return plait::sum(*this, axes, keepdims);
}
Tensor Tensor::mean() const { return plait::mean(*this); }
Tensor Tensor::mean(const Ints& axes, bool keepdims) const {
  return plait::mean(*this, axes, keepdims);
}
Tensor Tensor::max() const { return plait::max(*this); }
Tensor Tensor::max(const Ints& axes, bool keepdims) const {
  return plait::max(*this, axes, keepdims);
}
Tensor Tensor::min() const { return plait::min(*this); }
Tensor Tensor::min(const Ints& axes, bool keepdims) const {
  return plait::min(*this, axes, keepdims);
}
Tensor Tensor::argmax(std::optional<int> axis, bool keepdims) const {
  return plait::argmax(*this, axis, keepdims);
}
Tensor Tensor::argmin(std::optional<int> axis, bool keepdims) const {
  return plait::argmin(*this, axis, keepdims);
}
Tensor Tensor::any() const { return plait::any(*this); }
Tensor Tensor::all() const { return plait::all(*this); }
Tensor Tensor::sin() const { return plait::sin(*this); }
Tensor Tensor::cos() const { return plait::cos(*this); }
Tensor Tensor::square() const { return plait::square(*this); }
Tensor Tensor::abs() const { return plait::abs(*this); }
Tensor Tensor::sqrt() const { return plait::sqrt(*this); }
Tensor Tensor::exp() const { return plait::exp(*this); }
Tensor Tensor::log() const { return plait::log(*this); }
Tensor Tensor::tanh() const { return plait::tanh(*this); }
Tensor Tensor::sigmoid() const { return plait::sigmoid(*this); }
Tensor Tensor::relu() const { return plait::relu(*this); }
Tensor Tensor::softmax(int axis) const { return plait::softmax(*this, axis); }
Tensor Tensor::log_softmax(int axis) const { return plait::log_softmax(*this, axis); }

}  // namespace plait
