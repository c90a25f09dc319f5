// A GPU copies only from pinned memory. For any other, the driver waits for all earlier work.
#pragma once

#include <array>
#include <mutex>
#include <span>

#include "backends/cuda/context.hpp"

namespace plait::cuda {

/// A ring of pinned blocks. The host fills one while the GPU empties those before it.
class Staging {
 public:
  explicit Staging(const Context& context) : context_(context) {}

  /// When it returns, `source` has been read, and the copy is in the main stream.
  void upload(std::span<const std::byte> source, std::byte* destination);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    Owned<CUevent> emptied;
  };

  const Context& context_;
  std::mutex mutex_;
  /// Together they hold a large batch of images, so that it can be sent during the previous step.
  std::array<Block, 64> blocks_;
  std::size_t used_ = 0;
  std::size_t next_ = 0;
};

}  // namespace plait::cuda
