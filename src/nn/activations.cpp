// Activation and dropout layers.
#include "plait/nn/activations.hpp"

#include "nn/modes.hpp"
#include "nn/support.hpp"
#include "ops/control/deferred.hpp"
#include "ops/support.hpp"
#include "plait/activations.hpp"
#include "plait/functional.hpp"

namespace plait::nn {
namespace {

/// Calls `op` on the input, followed by the given fields of the options.
template <auto op, auto... fields>
constexpr auto with =
    [](const Tensor& x, const auto& options) { return op(x, options.*fields...); };

/// PyTorch's implicit axis is deprecated, and is the last axis only for inputs of at most two axes.
template <Tensor (*op)(const Tensor&, int)>
Tensor along_dim(const Tensor& x, const SoftmaxOptions& options) {
  if (options.dim) return op(x, *options.dim);
  if (!is_ranked(x)) {
    return defer("softmax", {x}, {as_real(x).node().type},
                 [](const Tensors& inputs) { return Tensors{along_dim<op>(inputs[0], {})}; })[0];
  }
  if (x.ndim() > 2) {
    fail("softmax: give `dim` for an input of more than two axes, such as {}; the last is dim=-1",
         to_string(x.shape()));
  }
  return op(x, -1);
}

/// The axes within one channel. An input of an unexpected rank is interpreted as in PyTorch.
Shape axes_of_a_channel(const Tensor& x, int spatial_axes) {
  if (spatial_axes == 0 || !is_ranked(x)) return axes_between(-spatial_axes, 0);
  const int rank = x.ndim();
  if (rank < 2 || (spatial_axes == 1 && rank > 3))
    fail("Dropout{}d: {} is not [batch, channels, ...]", spatial_axes, to_string(x.shape()));
  const bool has_batch = spatial_axes == 2 || rank == spatial_axes + 2;
  return axes_between((has_batch ? 2 : 1) - rank, 0);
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

LeakyReLU::LeakyReLU(double negative_slope)
    : Functional({negative_slope}, with<leaky_relu, &LeakyReLUOptions::negative_slope>) {}
ELU::ELU(double alpha) : Functional({alpha}, with<elu, &ELUOptions::alpha>) {}
CELU::CELU(double alpha) : Functional({alpha}, with<celu, &ELUOptions::alpha>) {}
GELU::GELU(GeluApproximation approximate)
    : Functional({approximate}, with<gelu, &GELUOptions::approximate>) {}
Softplus::Softplus(double beta)
    : Functional({beta}, [](const Tensor& x, const SoftplusOptions& options) {
        return softplus(x, options.beta);
      }) {}
Hardtanh::Hardtanh(double min_val, double max_val)
    : Functional({min_val, max_val},
                 with<hardtanh, &HardtanhOptions::min_val, &HardtanhOptions::max_val>) {}
Hardshrink::Hardshrink(double lambd)
    : Functional({lambd}, with<hardshrink, &ShrinkOptions::lambd>) {}
Softshrink::Softshrink(double lambd)
    : Functional({lambd}, with<softshrink, &ShrinkOptions::lambd>) {}
GLU::GLU(int dim) : Functional({dim}, with<glu, &GLUOptions::dim>) {}
Softmax::Softmax(std::optional<int> dim) : Functional({dim}, along_dim<softmax>) {}
LogSoftmax::LogSoftmax(std::optional<int> dim) : Functional({dim}, along_dim<log_softmax>) {}
Threshold::Threshold(double threshold, double value)
    : Functional({threshold, value},
                 with<plait::threshold, &ThresholdOptions::threshold, &ThresholdOptions::value>) {}

PReLU::PReLU(std::int64_t num_parameters, double init) : init_(init) {
  check_positive("PReLU", "num_parameters", num_parameters);
  weight = register_parameter("weight", full(num_parameters, init));
}

Tensor PReLU::forward(const Tensor& x) const { return prelu(x, weight); }

Dropout::Dropout(double p) : Dropout(p, 0) {}

Dropout::Dropout(double p, int spatial_axes)
    : Configurable(DropoutOptions{p}), spatial_axes_(spatial_axes) {
  set_options(get_options());
}

void Dropout::accept(DropoutOptions& options) { check_probability("Dropout", "p", options.p); }

Tensor Dropout::forward(const Tensor& x) const {
  return dropout_in(*this, x, get_options().p, axes_of_a_channel(x, spatial_axes_));
}

}  // namespace plait::nn
