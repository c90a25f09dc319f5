#include "ops/indexing/last_writers.hpp"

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

void note_writers(const Call& call, const Tensor& result) {
  const Tensor dense = call.input(0).contiguous();
  const auto* place = reinterpret_cast<const std::int64_t*>(dense.node().region().address());
  const std::int64_t count = dense.shape(call.axis());
  const std::int64_t inner = dense_strides(result.shape())[call.axis()];
  const std::int64_t block = result.shape(call.axis()) * inner;
  for (std::int64_t start = 0; start < result.size(); start += block) {
    std::int64_t* const writers = mutable_data<std::int64_t>(result) + start;
    std::fill_n(writers, block, -1);
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::int64_t j = 0; j < inner; ++j) writers[(*place++ * inner) + j] = i;
    }
  }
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
    .reference = note_writers,
};

}  // namespace plait
