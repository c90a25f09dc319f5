// Activation functions and dropout, as layers.
#pragma once

#include "plait/elementwise.hpp"
#include "plait/nn/containers.hpp"

namespace plait::nn {

// clang-format off
struct ReLU : Lambda { ReLU(); };
struct ReLU6 : Lambda { ReLU6(); };
struct SELU : Lambda { SELU(); };
struct SiLU : Lambda { SiLU(); };
struct Mish : Lambda { Mish(); };
struct Sigmoid : Lambda { Sigmoid(); };
struct LogSigmoid : Lambda { LogSigmoid(); };
struct Hardsigmoid : Lambda { Hardsigmoid(); };
struct Hardswish : Lambda { Hardswish(); };
struct Softsign : Lambda { Softsign(); };
struct Tanh : Lambda { Tanh(); };
struct Tanhshrink : Lambda { Tanhshrink(); };

struct LeakyReLU : Lambda { explicit LeakyReLU(double negative_slope = 0.01); };
struct ELU : Lambda { explicit ELU(double alpha = 1); };
struct CELU : Lambda { explicit CELU(double alpha = 1); };
struct GELU : Lambda { explicit GELU(GeluApproximation approximate = GeluApproximation::none); };
struct Softplus : Lambda { explicit Softplus(double beta = 1); };
struct Hardtanh : Lambda { explicit Hardtanh(double min_val = -1, double max_val = 1); };
struct Hardshrink : Lambda { explicit Hardshrink(double lambd = 0.5); };
struct Softshrink : Lambda { explicit Softshrink(double lambd = 0.5); };
struct GLU : Lambda { explicit GLU(int dim = -1); };
struct Softmax : Lambda { explicit Softmax(int dim = -1); };
struct LogSoftmax : Lambda { explicit LogSoftmax(int dim = -1); };
struct Threshold : Lambda { Threshold(double threshold, double value); };
// clang-format on

class PReLU : public Module {
 public:
  /// There is one slope, or one for each channel.
  explicit PReLU(std::int64_t num_parameters = 1, double init = 0.25);
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  Tensor weight;
};

/// dropout() in training mode, and nothing in evaluation mode.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

 protected:
  /// The elements along the last `shared_axes` axes are dropped together.
  Dropout(double p, int shared_axes);

 private:
  double p_;
  int shared_axes_;
};

/// Drops whole channels.
template <int Axes>
struct DropoutNd : Dropout {
  explicit DropoutNd(double p = 0.5) : Dropout(p, Axes) {}
};
using Dropout1d = DropoutNd<1>;
using Dropout2d = DropoutNd<2>;
using Dropout3d = DropoutNd<3>;

}  // namespace plait::nn
