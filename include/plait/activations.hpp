// The activation functions beyond those of elementwise.hpp, as PyTorch defines them.
#pragma once

#include "plait/elementwise.hpp"

namespace plait {

/// clip(), but with no gradient at the bounds themselves.
Tensor hardtanh(const Tensor& x, double min_val = -1, double max_val = 1);
Tensor relu6(const Tensor& x);
/// leaky_relu() with one slope, or with one for each channel of axis 1.
Tensor prelu(const Tensor& x, const Tensor& weight);
/// x where it is above `threshold`, and `value` elsewhere.
Tensor threshold(const Tensor& x, double threshold, double value);

Tensor elu(const Tensor& x, double alpha = 1);
Tensor celu(const Tensor& x, double alpha = 1);
Tensor selu(const Tensor& x);

/// softplus(beta · x) / beta
Tensor softplus(const Tensor& x, double beta);
Tensor mish(const Tensor& x);
Tensor logsigmoid(const Tensor& x);
Tensor softsign(const Tensor& x);

Tensor hardshrink(const Tensor& x, double lambd = 0.5);
Tensor softshrink(const Tensor& x, double lambd = 0.5);
Tensor tanhshrink(const Tensor& x);

/// The first half of `axis`, times the sigmoid of the second.
Tensor glu(const Tensor& x, int axis = -1);

}  // namespace plait
