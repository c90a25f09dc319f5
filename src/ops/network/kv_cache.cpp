#include "ops/network/kv_cache.hpp"

#include "ops/composite.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

Shape updated_cache_shape(const Call& call) {
  Shape cache = call.shape(0);
  Shape update = call.shape(1);
  cache[call.axis()] = update.at(call.axis()) = call.attr<std::int64_t>("capacity");
  return broadcast_shapes(broadcast_shapes(cache, update), call.shape(2));
}

/// Each entry of the result works out which entry of the update, if any, lands on it.
Tensor gather_update(const Call& call) {
  const int axis = call.axis();
  const auto capacity = call.attr<std::int64_t>("capacity");
  Shape amounts(2 * (call.input(0).ndim() - axis), 0);
  amounts.back() = capacity - call.shape(0)[axis];
  const Tensor old = amounts.back() == 0 ? call.input(0) : pad(call.input(0), amounts);
  Tensor source = positions_along(old, axis) - call.input(2);
  if (call.attr<bool>("circular")) source = remainder(source, capacity);
  const std::int64_t length = call.shape(1)[axis];
  const Tensor nearest = clip(source, 0, length - 1);
  const Tensor written = length == 0 ? old : take_along_axis(call.input(1), nearest, axis);
  return call.attr<bool>("zero_tail") ? where(source < 0, old, where(source < length, written, 0))
                                      : where(source == nearest, written, old);
}

}  // namespace

const Op update_cache_op{.name = "update_cache",
                         .shape = updated_cache_shape,
                         .expand = decompose_unless_inference,
                         .decompose = gather_update};

Tensor update_cache(const Tensor& cache, const Tensor& update, const Tensor& start,
                    const CacheUpdateOptions& options) {
  const Tensors both = in_common_dtype({cache, update});
  return apply(update_cache_op, {both[0], both[1], start},
               {{"axis", options.axis},
                {"capacity", options.capacity},
                {"circular", options.circular},
                {"zero_tail", options.zero_tail}});
}

}  // namespace plait
