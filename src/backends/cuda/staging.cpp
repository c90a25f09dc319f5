#include "backends/cuda/staging.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

namespace plait::cuda {
namespace {

constexpr std::size_t block_bytes = 2 << 20;
/// The driver puts up to this many bytes into its command queue, and does not wait.
constexpr std::size_t most_inline_bytes = 64 << 10;

}  // namespace

void Staging::upload(std::span<const std::byte> source, std::byte* destination) {
  const Context::Scope scope(context_);
  if (source.size() <= most_inline_bytes) {
    // The driver would read memory that the caller has pinned only later, in stream order.
    const std::vector pageable(source.begin(), source.end());
    return PLAIT_CUDA(cuMemcpyHtoDAsync, device_pointer(destination), pageable.data(),
                      source.size(), main_stream());
  }
  const std::scoped_lock lock(mutex_);
  for (std::size_t start = 0; start < source.size(); start += block_bytes) {
    // Pinning is slow, so the ring grows only while its oldest block is still in use.
    const auto is_busy = [&] {
      return PLAIT_FUNCTION(driver, cuEventQuery)(blocks_[next_].emptied.get()) != CUDA_SUCCESS;
    };
    if (used_ == 0 || (used_ < blocks_.size() && is_busy())) {
      blocks_[used_] = {context_.allocate_mapped(block_bytes), context_.make_event()};
      std::rotate(&blocks_[next_], &blocks_[used_], &blocks_[used_] + 1);
      ++used_;
    }
    const auto& [memory, emptied] = blocks_[std::exchange(next_, (next_ + 1) % used_)];
    const std::size_t bytes = std::min(block_bytes, source.size() - start);
    PLAIT_CUDA(cuEventSynchronize, emptied.get());
    std::memcpy(memory.get(), &source[start], bytes);
    PLAIT_CUDA(cuMemcpyHtoDAsync, device_pointer(destination + start), memory.get(), bytes,
               main_stream());
    PLAIT_CUDA(cuEventRecord, emptied.get(), main_stream());
  }
}

}  // namespace plait::cuda
