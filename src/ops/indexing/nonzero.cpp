#include "ops/indexing/nonzero.hpp"

#include "core/graph/dag.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/indexing.hpp"

namespace plait {
namespace {

Tensor find_true(const Call& call) {
  const Tensor& mask = call.input(0);
  if (!mask.node().has_data()) return {};
  const UntracedScope outside;
  if (mask.size() == 0) return allocate_tensor({mask.ndim(), 0}, DType::int64, mask.device());
  const Tensor counts = apply(count_true_op, {mask});
  const auto count = slice(counts, counts.size() - 1, counts.size()).item<std::int64_t>();
  return apply(locate_true_op, {mask, counts}, {{"count", count}});
}

const Op nonzero_op{
    .name = "nonzero",
    .dtype = [](const Call&) { return DType::int64; },
    .shape = [](const Call& call) { return Shape{call.input(0).ndim(), unknown_dim}; },
    .expand = find_true,
    .on_host = true,
};

}  // namespace

const Op count_true_op{
    .name = "count_true",
    .dtype = [](const Call&) { return DType::int64; },
    .shape = [](const Call& call) { return Shape{ceil_div(call.input(0).size(), mask_tile)}; },
    .reference =
        [](const Call& call, const Tensor& result) {
          const std::vector<std::uint8_t> flags = call.input(0).to_vector<std::uint8_t>();
          for (std::int64_t i = 0, count = 0; i < std::ssize(flags); ++i)
            mutable_data<std::int64_t>(result)[i / mask_tile] = count += flags[i] != 0 ? 1 : 0;
        },
};

const Op locate_true_op{
    .name = "locate_true",
    .dtype = [](const Call&) { return DType::int64; },
    .shape =
        [](const Call& call) {
          return Shape{call.input(0).ndim(), call.attr<std::int64_t>("count")};
        },
    .reference =
        [](const Call& call, const Tensor& result) {
          const Shape& shape = call.shape(0);
          const Strides strides = dense_strides(shape);
          const std::vector<std::uint8_t> flags = call.input(0).to_vector<std::uint8_t>();
          auto* next = mutable_data<std::int64_t>(result);
          for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            for (std::int64_t i = 0; i < std::ssize(flags); ++i) {
              if (flags[i] != 0) *next++ = i / strides[axis] % shape[axis];
            }
          }
        },
};

Tensors nonzero(const Tensor& x) {
  const Tensor table = nonzero_table(x);
  Tensors positions;
  for (int axis = 0; axis < x.ndim(); ++axis)
    positions.push_back(squeeze(slice(table, axis, axis + 1), 0));
  return positions;
}

Tensor nonzero_table(const Tensor& x) { return apply(nonzero_op, {astype(x, DType::bool_)}); }

}  // namespace plait
