#include "ops/reduction/softmax.hpp"

#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// Shifting by the maximum keeps exp() finite and leaves the result unchanged.
Tensor shifted(const Call& call) {
  const Tensor x = widened(call.input(0));
  return x - max(x, call.axis(), keepdims);
}

}  // namespace

const Op log_softmax_op{
    .name = "log_softmax",
    .shape = same_along_axis,
    .decompose =
        [](const Call& call) {
          const Tensor x = shifted(call);
          // The maximum's term, which is 1, is kept out of the sum, where it would round tiny terms
          // away.
          const Tensor others = sum(where(x == 0, 0, exp(x)), call.axis(), keepdims);
          const Tensor ties = sum(astype(x == 0, x.dtype()), call.axis(), keepdims) - 1;
          return astype(x - log1p(others + ties), call.output().dtype());
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {dy - exp(call.output()) * sum(widened(dy), call.axis(), keepdims)};
    },
};

const Op softmax_op{
    .name = "softmax",
    .shape = same_along_axis,
    .decompose =
        [](const Call& call) {
          const Tensor e = exp(shifted(call));
          return astype(e / sum(e, call.axis(), keepdims), call.output().dtype());
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Tensor y = widened(call.output());
      return {y * (dy - sum(dy * y, call.axis(), keepdims))};
    },
};

Tensor softmax(const Tensor& x, int axis) {
  return apply(softmax_op, {as_real(x)}, {{"axis", axis}});
}
Tensor log_softmax(const Tensor& x, int axis) {
  return apply(log_softmax_op, {as_real(x)}, {{"axis", axis}});
}

}  // namespace plait
