// Runs a padded graph on unpadded inputs, and grows its caches in place.
//
// A cache that it returns is a view of memory with spare capacity. If that very view comes back as
// an input, the call claims the capacity and appends there, which changes no existing value. Any
// other cache is first copied into new memory.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "autograd/recompute.hpp"
#include "compiler/padding/pad.hpp"
#include "runtime/stages.hpp"

namespace plait {

class PaddedProgram {
 public:
  using Run = std::function<Tensors(const std::shared_ptr<const Program>&, Tensors inputs)>;

  PaddedProgram(const Dag& original, PaddedGraph padded, Device device);

  /// `length` is in the range that the graph was padded for. The tape gets the original graph.
  Tensors run(const Tensors& inputs, std::int64_t length, const Run& run_program);

 private:
  /// The newest view of some memory. It is known by its address, so that it is recognised even
  /// after a trip through NumPy.
  struct Unclaimed {
    std::weak_ptr<Storage> storage;
    Shape shape;
    Shape capacity;
  };

  Tensors run_untaped(const Tensors& inputs, std::int64_t length, const Run& run_program);
  Tensor with_capacity(const Tensor& cache, const Type& padded, const Run& run_program);
  Tensor offer_view(const Tensor& padded, const Shape& shape);

  PaddedGraph padded_;
  Device device_;
  Recomputation recomputation_;
  std::shared_ptr<const Program> program_;
  /// For each dtype of the caches, a Program that copies one to the start of a padded one.
  std::map<DType, std::shared_ptr<const Program>> copiers_;

  std::mutex mutex_;
  std::unordered_map<const void*, Unclaimed> unclaimed_;
  /// The size of that map at which entries for freed memory are next removed.
  std::size_t next_sweep_ = 0;
};

}  // namespace plait
