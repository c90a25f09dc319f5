#include "plait/nn/activations.hpp"

#include "nn/support.hpp"
#include "ops/layers.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/activations.hpp"

namespace plait::nn {
namespace {

template <class... Settings>
auto with(Tensor (*op)(const Tensor&, Settings...), Settings... settings) {
  return [=](const Tensor& x) { return op(x, settings...); };
}

}  // namespace

ReLU::ReLU() : Lambda(relu) {}
ReLU6::ReLU6() : Lambda(relu6) {}
SELU::SELU() : Lambda(selu) {}
SiLU::SiLU() : Lambda(silu) {}
Mish::Mish() : Lambda(mish) {}
Sigmoid::Sigmoid() : Lambda(sigmoid) {}
LogSigmoid::LogSigmoid() : Lambda(logsigmoid) {}
Hardsigmoid::Hardsigmoid() : Lambda(hardsigmoid) {}
Hardswish::Hardswish() : Lambda(hardswish) {}
Softsign::Softsign() : Lambda(softsign) {}
Tanh::Tanh() : Lambda(tanh) {}
Tanhshrink::Tanhshrink() : Lambda(tanhshrink) {}

LeakyReLU::LeakyReLU(double negative_slope) : Lambda(with(leaky_relu, negative_slope)) {}
ELU::ELU(double alpha) : Lambda(with(elu, alpha)) {}
CELU::CELU(double alpha) : Lambda(with(celu, alpha)) {}
GELU::GELU(GeluApproximation approximate) : Lambda(with(gelu, approximate)) {}
Softplus::Softplus(double beta) : Lambda([beta](const Tensor& x) { return softplus(x, beta); }) {}
Hardtanh::Hardtanh(double min_val, double max_val) : Lambda(with(hardtanh, min_val, max_val)) {}
Hardshrink::Hardshrink(double lambd) : Lambda(with(hardshrink, lambd)) {}
Softshrink::Softshrink(double lambd) : Lambda(with(softshrink, lambd)) {}
GLU::GLU(int dim) : Lambda(with(glu, dim)) {}
Softmax::Softmax(int dim) : Lambda(with(softmax, dim)) {}
LogSoftmax::LogSoftmax(int dim) : Lambda(with(log_softmax, dim)) {}
Threshold::Threshold(double threshold, double value)
    : Lambda(with(plait::threshold, threshold, value)) {}

PReLU::PReLU(std::int64_t num_parameters, double init) {
  check_positive("PReLU", "num_parameters", num_parameters);
  weight = register_parameter("weight", full(num_parameters, init));
}

Tensor PReLU::forward(const Tensor& x) const { return prelu(x, weight); }

Dropout::Dropout(double p) : Dropout(p, 0) {}

Dropout::Dropout(double p, int shared_axes) : p_(p), shared_axes_(shared_axes) {
  check_probability("Dropout", "p", p);
}

Tensor Dropout::forward(const Tensor& x) const {
  if (shared_axes_ == 0) return dropout_layer(x, p_, training());
  return dropout_slices_layer(x, axes_between(-shared_axes_, 0), p_, training());
}

}  // namespace plait::nn
