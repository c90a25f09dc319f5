#include "backends/cpu/memory.hpp"

#include <sys/mman.h>

#include <array>
#include <cstdlib>

#include "core/support/fail.hpp"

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

struct HeapStorage final : Storage {
  explicit HeapStorage(std::size_t size) {
    // Weights are streamed through once per call. In small pages, they would thrash the TLB.
    const std::size_t alignment = size >= huge_page ? huge_page : cache_line;
    void* block = nullptr;
    if (posix_memalign(&block, alignment, size) != 0)
      fail("cannot allocate {} bytes of memory", size);
#ifdef MADV_HUGEPAGE
    if (size >= huge_page) madvise(block, size, MADV_HUGEPAGE);
#endif
    address = static_cast<std::byte*>(block);
    bytes = size;
  }
  ~HeapStorage() override { std::free(address); }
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

std::byte* thread_registers(std::size_t bytes) {
  thread_local std::unique_ptr<HeapStorage> block;
  return at_least(bytes, block);
}

float* thread_floats(std::int64_t count) {
  thread_local std::unique_ptr<HeapStorage> block;
  return reinterpret_cast<float*>(at_least(count * sizeof(float), block));
}

}  // namespace plait::cpu
