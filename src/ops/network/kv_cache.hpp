#pragma once

#include "plait/tensor.hpp"

namespace plait {

struct CacheUpdateOptions {
  /// The axis of the sequence, and its size in the result, to which the cache grows.
  int axis = 2;
  std::int64_t capacity = 0;
  /// Whether an update that passes the end continues at the start.
  bool circular = false;
  /// Whether the entries after the update become zeros.
  bool zero_tail = false;
};

/// The cache, with `update` written from the position `start` on. That broadcasts to the result, so
/// each sample may have its own. All sizes must be known.
Tensor update_cache(const Tensor& cache, const Tensor& update, const Tensor& start,
                    const CacheUpdateOptions& options);

}  // namespace plait
