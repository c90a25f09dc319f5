// run_kernel(): a GPU kernel whose source the user supplies.
#include <algorithm>
#include <limits>

#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/gpu_kernel.hpp"

namespace plait {
namespace {

Shape three_axes(std::string_view name, Shape sizes) {
  const auto fits = [](std::int64_t size) {
    return size > 0 && size <= std::numeric_limits<std::int32_t>::max();
  };
  if (sizes.empty() || sizes.size() > 3 || !std::ranges::all_of(sizes, fits))
    fail("run_kernel: {} must be one to three positive numbers, not {}", name, to_string(sizes));
  sizes.resize(3, 1);
  return sizes;
}

}  // namespace

const Op user_kernel_op{
    .name = "run_kernel",
    .dtype = dtype_attribute,
    .shape =
        [](const Call& call) {
          if (!call.attr<bool>("has_shape")) return call.shape(0);
          if (element_count(call.ints("shape")) < 0) fail("a size is negative");
          return call.ints("shape");
        },
    .decompose = [](const Call& call) -> Tensor {
      const auto is_empty = [](const Tensor& x) { return x.size() == 0; };
      if (std::ranges::any_of(call.inputs(), is_empty)) fail("run_kernel: an input is empty");
      fail("run_kernel: it needs its inputs on a GPU");
    },
    .reference = [](const Call&, const Tensor&) { fail("it needs its inputs on a GPU"); },
};

Tensor run_kernel(const std::string& source, const std::string& entry, const Tensors& inputs,
                  const KernelOptions& options) {
  if (inputs.empty()) fail("run_kernel: it needs an input, whose device it runs on");
  return apply(user_kernel_op, inputs,
               {{".source", source},
                {"entry", entry},
                {"blocks", three_axes("blocks", options.blocks)},
                {"threads", three_axes("threads", options.threads)},
                {"has_shape", options.shape.has_value()},
                {"shape", options.shape.value_or(Shape())},
                {"dtype", options.dtype.value_or(inputs.front().dtype())}});
}

}  // namespace plait
