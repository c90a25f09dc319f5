// Activation functions, as PyTorch defines them. The most common ones are in elementwise.hpp.
#pragma once

#include "plait/elementwise.hpp"

namespace plait {

/// clip(), but with no gradient at the bounds themselves.
Tensor hardtanh(const Tensor& x, double min_val = -1, double max_val = 1);
/// x, clipped to the range from 0 to 6.
Tensor relu6(const Tensor& x);
/// leaky_relu() with one slope, or with one for each channel of axis 1.
Tensor prelu(const Tensor& x, const Tensor& weight);
/// x where it is above `threshold`, and `value` elsewhere.
Tensor threshold(const Tensor& x, double threshold, double value);

/// x where it is positive, and alpha · (exp(x) - 1) elsewhere.
Tensor elu(const Tensor& x, double alpha = 1);
/// x where it is positive, and alpha · (exp(x / alpha) - 1) elsewhere.
Tensor celu(const Tensor& x, double alpha = 1);
Tensor selu(const Tensor& x);

/// softplus(beta · x) / beta
Tensor softplus(const Tensor& x, double beta);
/// x · tanh(softplus(x))
Tensor mish(const Tensor& x);
Tensor logsigmoid(const Tensor& x);
/// x / (1 + |x|)
Tensor softsign(const Tensor& x);

/// Zero where |x| is at most `lambd`, and x elsewhere.
Tensor hardshrink(const Tensor& x, double lambd = 0.5);
/// x, moved toward zero by `lambd`, and zero where |x| is at most `lambd`.
Tensor softshrink(const Tensor& x, double lambd = 0.5);
/// x - tanh(x)
Tensor tanhshrink(const Tensor& x);

/// Splits x in two along `axis`, and returns the first half times the sigmoid of the second.
Tensor glu(const Tensor& x, int axis = -1);

}  // namespace plait
