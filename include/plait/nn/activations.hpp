// Activation functions and dropout, as layers.
#pragma once

#include <optional>

#include "plait/elementwise.hpp"
#include "plait/nn/containers.hpp"

namespace plait::nn {

struct LeakyReLUOptions {
  double negative_slope = 0.01;
};
struct ELUOptions {
  double alpha = 1;
};
struct GELUOptions {
  GeluApproximation approximate = GeluApproximation::none;
};
struct SoftplusOptions {
  double beta = 1;
};
struct HardtanhOptions {
  double min_val = -1;
  double max_val = 1;
};
struct ShrinkOptions {
  double lambd = 0.5;
};
struct GLUOptions {
  int dim = -1;
};
struct SoftmaxOptions {
  /// If unset, the input may have at most two axes, and the last one is used.
  std::optional<int> dim{};
};
struct ThresholdOptions {
  double threshold = 0;
  double value = 0;
};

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

struct LeakyReLU : Functional<LeakyReLUOptions> { explicit LeakyReLU(double negative_slope = 0.01); };
struct ELU : Functional<ELUOptions> { explicit ELU(double alpha = 1); };
struct CELU : Functional<ELUOptions> { explicit CELU(double alpha = 1); };
struct GELU : Functional<GELUOptions> { explicit GELU(GeluApproximation approximate = {}); };
struct Softplus : Functional<SoftplusOptions> { explicit Softplus(double beta = 1); };
struct Hardtanh : Functional<HardtanhOptions> { explicit Hardtanh(double min_val = -1, double max_val = 1); };
struct Hardshrink : Functional<ShrinkOptions> { explicit Hardshrink(double lambd = 0.5); };
struct Softshrink : Functional<ShrinkOptions> { explicit Softshrink(double lambd = 0.5); };
struct GLU : Functional<GLUOptions> { explicit GLU(int dim = -1); };
struct Softmax : Functional<SoftmaxOptions> { explicit Softmax(std::optional<int> dim = {}); };
struct LogSoftmax : Functional<SoftmaxOptions> { explicit LogSoftmax(std::optional<int> dim = {}); };
struct Threshold : Functional<ThresholdOptions> { Threshold(double threshold, double value); };
// clang-format on

class PReLU : public Module {
 public:
  /// `num_parameters` is 1 for a single slope, or the number of channels. Slopes start at `init`.
  explicit PReLU(std::int64_t num_parameters = 1, double init = 0.25);
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  [[nodiscard]] std::int64_t num_parameters() const { return weight.size(); }
  [[nodiscard]] double init() const { return init_; }

  Tensor weight;

 private:
  double init_;
};

struct DropoutOptions {
  double p = 0.5;
};

/// dropout() in training mode, and the identity in evaluation mode.
class Dropout : public Configurable<DropoutOptions> {
 public:
  explicit Dropout(double p = 0.5);
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

 protected:
  Dropout(double p, int spatial_axes);

 private:
  void accept(DropoutOptions& options) final;

  int spatial_axes_;
};

/// Drops whole channels. As in PyTorch, Dropout2d always treats its first axis as the batch.
template <int Axes>
struct DropoutNd : Dropout {
  explicit DropoutNd(double p = 0.5) : Dropout(p, Axes) {}
};
using Dropout1d = DropoutNd<1>;
using Dropout2d = DropoutNd<2>;
using Dropout3d = DropoutNd<3>;

}  // namespace plait::nn
