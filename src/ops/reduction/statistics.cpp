// Composite reductions: var(), stddev() and logsumexp().
#include <algorithm>

#include "ops/eager_fusion.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

Tensor reduce_by(const Op& op, const Tensor& x, const Ints& axes, bool keep,
                 double correction = 0) {
  return apply(op, {as_real(x)}, {{"axes", axes}, {"keepdims", keep}, {"correction", correction}});
}

Tensor as_result(const Call& call, const Tensor& kept) {
  return reshape(astype(kept, call.output().dtype()), call.output().shape());
}

Tensor variance_of(const Call& call) {
  const Tensor x = widened(call.input(0));
  const double freedom = static_cast<double>(reduced_count(call)) - call.attr<double>("correction");
  return sum(square(x - mean(x, call.axes(), keepdims)), call.axes(), keepdims) /
         std::max(freedom, 0.0);
}

/// sqrt(x), with a gradient of zero instead of infinity at x = 0.
Tensor safe_root(const Tensor& x) { return where(x == 0, 0, sqrt(where(x == 0, 1, x))); }

Tensor define_var(const Call& call) { return as_result(call, variance_of(call)); }
Tensor define_std(const Call& call) { return as_result(call, safe_root(variance_of(call))); }

Tensor define_logsumexp(const Call& call) {
  const Tensor x = widened(call.input(0));
  const Tensor largest = max(x.detach(), call.axes(), keepdims);
  const Tensor shift = where(isinf(largest), 0, largest);
  return as_result(call, log(sum(exp(x - shift), call.axes(), keepdims)) + shift);
}

const Op var_op{.name = "var", .shape = reduced_shape, .expand = fused_expansion<define_var>};
const Op std_op{.name = "std", .shape = reduced_shape, .expand = fused_expansion<define_std>};
const Op logsumexp_op{
    .name = "logsumexp", .shape = reduced_shape, .expand = fused_expansion<define_logsumexp>};

}  // namespace

Tensor var(const Tensor& x, const Ints& axes, bool keepdims, double correction) {
  return reduce_by(var_op, x, axes, keepdims, correction);
}
Tensor stddev(const Tensor& x, const Ints& axes, bool keepdims, double correction) {
  return reduce_by(std_op, x, axes, keepdims, correction);
}
Tensor logsumexp(const Tensor& x, const Ints& axes, bool keepdims) {
  return reduce_by(logsumexp_op, x, axes, keepdims);
}

}  // namespace plait
