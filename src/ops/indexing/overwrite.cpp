#include "ops/indexing/overwrite.hpp"

#include <algorithm>

#include "ops/eager_fusion.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

Tensor sort_writers(const Call& call) {
  const Tensor& places = call.input(0);
  const int axis = call.axis();
  const Tensor order = argsort(places, axis);
  const Tensor sorted = take_along_axis(places, order, axis);
  Shape to_next(2 * static_cast<std::size_t>(places.ndim() - axis), 0);
  to_next.end()[-2] = -1;
  to_next.back() = 1;
  const Tensor is_last = sorted != pad(sorted, to_next, {.value = -1});
  return scatter_add(full(call.output().shape(), -1, {.device = home_of(places)}), sorted,
                     where(is_last, order + 1, 0), axis);
}

/// Only the updates that are left in the result get a gradient.
Tensors overwrite_gradient(const Call& call, const Tensor& dy) {
  const Tensor& indices = call.input(1);
  const int axis = call.axis();
  Tensors gradients(3);
  if (call.needs(0)) gradients[0] = put_along_axis(dy, indices, 0, axis);
  if (!call.needs(2)) return gradients;
  const Tensor positions = positions_along(indices, axis);
  const Tensor blank = broadcast_to(scalar_tensor(0, DType::int64), dy.shape());
  const Tensor writers =
      take_along_axis(put_along_axis(blank, indices, positions, axis), indices, axis);
  gradients[2] = where(writers == positions, take_along_axis(dy, indices, axis), 0);
  return gradients;
}

}  // namespace

const Op last_writers_op{
    .name = "last_writers",
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0);
          shape[call.axis()] = call.attr<std::int64_t>("size");
          return shape;
        },
    .decompose = sort_writers,
};

const Op overwrite_op{
    .name = "put_along_axis", .shape = same_as_input, .gradient = overwrite_gradient};

bool can_overwrite(const Tensors& operands, int axis) {
  if (!runs_eagerly(operands) || std::ranges::any_of(operands, &Tensor::is_gpu)) return false;
  const Tensor& indices = operands[1];
  const Tensor& updates = operands[2];
  Shape points = operands[0].shape();
  if (indices.ndim() != std::ssize(points) || axis < -indices.ndim() || axis >= indices.ndim() ||
      !is_integer(indices.dtype()) || operands[0].size() == 0 || indices.size() == 0)
    return false;
  points[normalize_axis(axis, points.size())] = indices.shape(axis);
  const auto spreads = [](std::int64_t own, std::int64_t size) { return own == size || own == 1; };
  return std::ranges::equal(indices.shape(), points, spreads) &&
         (updates.ndim() == 0 || std::ranges::equal(updates.shape(), points, spreads));
}

}  // namespace plait
