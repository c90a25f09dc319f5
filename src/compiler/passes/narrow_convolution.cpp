// The last layer of a generator has about three filters, which leave most of a vector or a tensor
// core idle. So each column of the window gets filters of its own, and their results are shifted
// and added. No term is added that the convolution lacks, so a NaN spreads no further.
#include "compiler/passes/pattern.hpp"
#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {

Tensor split_by_columns(const Tensor& root) {
  constexpr std::int64_t most_filters = 4;
  constexpr std::int64_t widest = 11;
  // With fewer terms in a column, adding the columns takes as long as the convolution.
  constexpr std::int64_t fewest_terms = 48;
  // Tensor cores need a multiple of this many filters.
  constexpr std::int64_t alignment = 8;
  if (!is_op(root, convolution_op) || root.dtype() != DType::float32) return {};
  const Call call(root);
  const Tensor& weight = call.input(1);
  const std::int64_t filters = weight.shape(0);
  const std::int64_t width = weight.shape(-1);
  if (filters > most_filters || width == 1 || width > widest ||
      weight.size() < fewest_terms * filters * width || call.attr<std::int64_t>("groups") != 1)
    return {};
  const Window window = window_of(call);
  const WindowAxis& last = window.back();
  if (last.stride != 1 || last.span() > last.output) return {};

  const int rank = weight.ndim();
  Shape shape = weight.shape();
  shape.front() *= std::exchange(shape.back(), 1);
  Shape amounts(2 * shape.size());
  amounts.back() = round_up(shape.front(), alignment) - shape.front();
  const Tensor columns = permute_dims(weight, join_shapes({{rank - 1}, axes_between(0, rank - 1)}));
  const Tensor parts = convolution(
      call.input(0), pad(reshape(columns, shape), amounts), {},
      {per_axis(window, &WindowAxis::stride),
       join_shapes({per_axis(window, &WindowAxis::before), per_axis(window, &WindowAxis::after)}),
       per_axis(window, &WindowAxis::dilation)});
  Tensor total;
  for (std::int64_t i = 0; i < width; ++i) {
    const std::int64_t shift = i * last.dilation;
    const Tensor part = slice(parts, {i * filters, shift}, {(i + 1) * filters, shift + last.output},
                              {.axes = {1, rank - 1}});
    total = total.defined() ? total + part : part;
  }
  return total;
}

}  // namespace plait
