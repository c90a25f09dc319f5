// A batch that another thread makes, and that survives fork().
#pragma once

#include <sys/types.h>

#include <functional>
#include <future>
#include <memory>

#include "plait/tensor.hpp"

namespace plait {

class BackgroundBatch {
 public:
  /// With std::launch::deferred, get() calls `make`.
  BackgroundBatch(std::function<Tensors()> make, std::launch policy);
  BackgroundBatch(const BackgroundBatch&) = delete;
  BackgroundBatch& operator=(const BackgroundBatch&) = delete;
  /// Waits for the thread.
  ~BackgroundBatch();

  /// Waits for the batch. Rethrows any exception from `make`.
  const Tensors& get();

 private:
  void start(std::launch policy);
  void abandon_if_inherited();

  std::function<Tensors()> make_;
  std::unique_ptr<std::shared_future<Tensors>> result_;
  pid_t process_ = 0;
};

}  // namespace plait
