#include "backends/cpu/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "core/support/fail.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace plait::cpu {
namespace {

constexpr std::size_t huge_page = 2 << 20;

/// Scalars and shapes are very common, so they are stored inline, which saves an allocation.
struct SmallStorage final : Storage {
  explicit SmallStorage(std::size_t size) {
    address = elements.data();
    bytes = size;
  }
  alignas(std::max_align_t) std::array<std::byte, cache_line / 2> elements{};
};

using Block = std::span<std::byte>;

/// Large blocks that were freed lately. The C library would give their pages back to the system,
/// and touching new pages takes longer than most ops do.
class IdleBlocks {
 public:
  /// The C library keeps smaller blocks itself.
  static constexpr std::size_t least_bytes = 128 << 10;

  /// The newest block that fits, which is the likeliest to be in a cache. Empty if there is none.
  Block take(std::size_t bytes) {
    // Never waiting for the lock also serves the child of a fork, where it may stay locked.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return {};
    const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(), [&](Block block) {
      return block.size() >= bytes && block.size() - bytes <= bytes / waste_divisor;
    });
    if (found == blocks_.rend()) return {};
    const Block block = *found;
    blocks_.erase(std::next(found).base());
    bytes_ -= block.size();
    return block;
  }

  void keep_or_free(Block block) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || block.size() > most_bytes) return std::free(block.data());
    for (bytes_ += block.size(); bytes_ > most_bytes; blocks_.erase(blocks_.begin())) {
      bytes_ -= blocks_.front().size();
      std::free(blocks_.front().data());
    }
    blocks_.push_back(block);
  }

  void clear() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    for (const Block block : std::exchange(blocks_, {})) std::free(block.data());
    bytes_ = 0;
  }

 private:
  /// Enough for the results that a layer of a network frees, and little beside its weights.
  static constexpr std::size_t most_bytes = 64 << 20;
  /// A block may be larger than its tensor by this share.
  static constexpr std::size_t waste_divisor = 8;

  std::mutex mutex_;
  std::vector<Block> blocks_;
  std::size_t bytes_ = 0;
};

IdleBlocks& idle_blocks() {
  // Never destroyed: tensors may outlive every static object.
  static auto* blocks = new IdleBlocks;
  return *blocks;
}

Block new_block(std::size_t size) {
  // Weights are streamed through once per call. In small pages, they would thrash the TLB.
  const std::size_t alignment = size >= huge_page ? huge_page : cache_line;
  void* block = nullptr;
  if (posix_memalign(&block, alignment, size) != 0)
    fail("cannot allocate {} bytes of memory", size);
#ifdef MADV_HUGEPAGE
  if (size >= huge_page) madvise(block, size, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(block), size};
}

class HeapStorage final : public Storage {
 public:
  explicit HeapStorage(std::size_t size) {
    if (size >= IdleBlocks::least_bytes) block_ = idle_blocks().take(size);
    if (block_.empty()) block_ = new_block(size);
    address = block_.data();
    bytes = size;
  }
  ~HeapStorage() override {
    bytes >= IdleBlocks::least_bytes ? idle_blocks().keep_or_free(block_) : std::free(address);
  }

 private:
  Block block_;
};

std::byte* at_least(std::size_t bytes, std::unique_ptr<HeapStorage>& block) {
  if (!block || block->bytes < bytes) block = std::make_unique<HeapStorage>(bytes);
  return block->address;
}

}  // namespace

std::shared_ptr<Storage> allocate_host(std::size_t bytes) {
  if (bytes <= sizeof(SmallStorage::elements)) return std::make_shared<SmallStorage>(bytes);
  return std::make_shared<HeapStorage>(bytes);
}

void trim_host_memory() {
  idle_blocks().clear();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::byte* thread_registers(std::size_t bytes) {
  thread_local std::unique_ptr<HeapStorage> block;
  return at_least(bytes, block);
}

float* thread_floats(std::int64_t count) {
  thread_local std::unique_ptr<HeapStorage> block;
  return reinterpret_cast<float*>(at_least(count * sizeof(float), block));
}

}  // namespace plait::cpu
