#include "backends/cuda/context.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <limits>
#include <utility>

#include "backends/cuda/dialect.hpp"
#include "backends/cuda/libraries/nvrtc.hpp"
#include "core/support/environment.hpp"

namespace plait::cuda {
namespace {

constexpr std::size_t block_bytes = 2 << 20;
/// The driver puts up to this many bytes into its command queue, and does not wait.
constexpr std::size_t most_inline_bytes = 64 << 10;

class PooledStorage : public Storage {
 public:
  explicit PooledStorage(const Context& context) : context_(context) {}
  ~PooledStorage() override {
    if (address == nullptr) return;
    const Context::Scope scope(context_);
    PLAIT_FUNCTION(driver, cuMemFreeAsync)(device_pointer(address), main_stream());
  }

 private:
  const Context& context_;
};

}  // namespace

int attribute(CUdevice device, CUdevice_attribute name) {
  int value = 0;
  PLAIT_CUDA(cuDeviceGetAttribute, &value, name, device);
  return value;
}

std::string name_of(CUdevice device) {
  std::array<char, 256> name{};
  PLAIT_CUDA(cuDeviceGetName, name.data(), name.size(), device);
  return name.data();
}

int architecture(CUdevice device) {
  return (10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
         attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

// Destructors use a Scope, so this does not throw. If it fails, the next driver call reports why.
Context::Scope::Scope(const Context& context) noexcept
    : entered_(PLAIT_FUNCTION(driver, cuCtxPushCurrent)(context.context_) == CUDA_SUCCESS) {}

Context::Scope::~Scope() {
  CUcontext left = nullptr;
  if (entered_) PLAIT_FUNCTION(driver, cuCtxPopCurrent)(&left);
}

Context::Context(CUdevice device) : device_(device) {
  PLAIT_CUDA(cuDevicePrimaryCtxRetain, &context_, device);
  const Scope scope(*this);
  PLAIT_CUDA(cuStreamCreate, &capture_stream_, CU_STREAM_NON_BLOCKING);

  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  PLAIT_CUDA(cuMemPoolCreate, &pool_, &properties);
  // By default a pool releases its free memory at each synchronisation, and regaining it is slow.
  cuuint64_t kept = std::numeric_limits<cuuint64_t>::max();
  PLAIT_CUDA(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
}

template <class Handle>
Owned<Handle> Context::own(Handle handle, CUresult (*destroy)(Handle)) const {
  return {handle, [this, destroy](Handle owned) {
            const Scope scope(*this);
            destroy(owned);
          }};
}

std::shared_ptr<Storage> Context::allocate(std::size_t bytes) const {
  const Scope scope(*this);
  auto storage = std::make_shared<PooledStorage>(*this);
  CUdeviceptr address = 0;
  const CUresult status = PLAIT_FUNCTION(driver, cuMemAllocFromPoolAsync)(
      &address, std::max<std::size_t>(bytes, 1), pool_, main_stream());
  if (status != CUDA_SUCCESS) {
    fail("cannot allocate {} bytes on cuda:{}: {}", bytes, device_, describe(status));
  }
  storage->address = reinterpret_cast<std::byte*>(address);
  storage->bytes = bytes;
  return storage;
}

std::shared_ptr<void> Context::allocate_mapped(std::size_t bytes) const {
  const Scope scope(*this);
  void* memory = nullptr;
  PLAIT_CUDA(cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  return own(std::memset(memory, 0, bytes), PLAIT_FUNCTION(driver, cuMemFreeHost));
}

std::shared_ptr<void> Context::borrow_mapped(std::size_t bytes) {
  constexpr std::size_t page_bytes = 4096;
  if (bytes > page_bytes) return allocate_mapped(bytes);
  std::shared_ptr<void> page;
  if (const std::scoped_lock lock(mapped_mutex_); !idle_mapped_.empty()) {
    page = std::move(idle_mapped_.back());
    idle_mapped_.pop_back();
  }
  if (!page) page = allocate_mapped(page_bytes);
  return {std::memset(page.get(), 0, bytes), [this, page](void* /*memory*/) {
            const std::scoped_lock lock(mapped_mutex_);
            idle_mapped_.push_back(page);
          }};
}

// A GPU copies only from pinned memory. For any other, the driver waits for all earlier work.
void Context::upload(std::span<const std::byte> source, std::byte* destination) {
  const Scope scope(*this);
  if (source.size() <= most_inline_bytes) {
    // The driver would read memory that the caller has pinned only later, in stream order.
    const std::vector pageable(source.begin(), source.end());
    return PLAIT_CUDA(cuMemcpyHtoDAsync, device_pointer(destination), pageable.data(),
                      source.size(), main_stream());
  }
  const std::scoped_lock lock(staging_mutex_);
  for (std::size_t start = 0; start < source.size(); start += block_bytes) {
    // Pinning is slow, so the ring grows only while its oldest block is still in use.
    const auto is_busy = [&] {
      return PLAIT_FUNCTION(driver, cuEventQuery)(staging_[next_block_].emptied.get()) !=
             CUDA_SUCCESS;
    };
    if (staging_size_ == 0 || (staging_size_ < staging_.size() && is_busy())) {
      staging_[staging_size_] = {allocate_mapped(block_bytes), make_event()};
      std::rotate(&staging_[next_block_], &staging_[staging_size_], &staging_[staging_size_] + 1);
      ++staging_size_;
    }
    const auto& [memory, emptied] =
        staging_[std::exchange(next_block_, (next_block_ + 1) % staging_size_)];
    const std::size_t bytes = std::min(block_bytes, source.size() - start);
    PLAIT_CUDA(cuEventSynchronize, emptied.get());
    std::memcpy(memory.get(), &source[start], bytes);
    PLAIT_CUDA(cuMemcpyHtoDAsync, device_pointer(destination + start), memory.get(), bytes,
               main_stream());
    PLAIT_CUDA(cuEventRecord, emptied.get(), main_stream());
  }
}

Owned<CUevent> Context::make_event() const {
  const Scope scope(*this);
  CUevent event = nullptr;
  PLAIT_CUDA(cuEventCreate, &event, CU_EVENT_DEFAULT);
  return own(event, PLAIT_FUNCTION(driver, cuEventDestroy));
}

CUfunction Context::kernel(const std::string& source) {
  if (const std::scoped_lock lock(kernels_mutex_); kernels_[source] != nullptr)
    return kernels_[source];
  if (debugging()) fmt::print(stderr, "{}", source);
  const std::string cubin = cached_cubin(source, architecture(device_));
  const Scope scope(*this);
  const std::scoped_lock lock(kernels_mutex_);
  CUfunction& function = kernels_[source];
  if (function == nullptr) {
    CUmodule module = nullptr;
    PLAIT_CUDA(cuModuleLoadData, &module, cubin.data());
    PLAIT_CUDA(cuModuleGetFunction, &function, module, entry_name);
  }
  return function;
}

void Context::load_kernels(std::vector<std::string> sources) {
  std::ranges::sort(sources);
  sources.erase(std::ranges::unique(sources).begin(), sources.end());
  std::erase_if(sources, [&](const std::string& source) {
    const std::scoped_lock lock(kernels_mutex_);
    return kernels_[source] != nullptr;
  });
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < sources.size(); i = next++) kernel(sources[i]);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<std::size_t>(sources.size(), get_num_threads()))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

bool Context::is_known(const std::string& source) {
  const std::scoped_lock lock(kernels_mutex_);
  return kernels_.contains(source);
}

void Context::make_known(const std::string& source) {
  const std::scoped_lock lock(kernels_mutex_);
  kernels_.try_emplace(source);
}

bool Context::has_met(const std::string& source) {
  const std::scoped_lock lock(kernels_mutex_);
  return !met_.insert(source).second || kernels_.contains(source);
}

std::shared_ptr<Storage> Context::workspace(std::size_t bytes) {
  if (!workspace_ || workspace_->bytes < bytes) workspace_ = allocate(bytes);
  return workspace_;
}

Owned<CUgraphExec> Context::capture(const std::function<void(CUstream)>& enqueue) {
  const Scope scope(*this);
  // The other modes forbid calls that a library makes when it loads a kernel.
  PLAIT_CUDA(cuStreamBeginCapture, capture_stream_, CU_STREAM_CAPTURE_MODE_RELAXED);
  std::exception_ptr failure;
  try {
    enqueue(capture_stream_);
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult status = PLAIT_FUNCTION(driver, cuStreamEndCapture)(capture_stream_, &graph);
  const Owned<CUgraph> owner = own(graph, PLAIT_FUNCTION(driver, cuGraphDestroy));
  if (failure) std::rethrow_exception(failure);
  check(status, "cuStreamEndCapture");

  CUgraphExec executable = nullptr;
  PLAIT_CUDA(cuGraphInstantiate, &executable, graph, 0);
  return own(executable, PLAIT_FUNCTION(driver, cuGraphExecDestroy));
}

double seconds_between(const Owned<CUevent>& start, const Owned<CUevent>& end) {
  float milliseconds = 0;
  PLAIT_CUDA(cuEventSynchronize, end.get());
  PLAIT_CUDA(cuEventElapsedTime, &milliseconds, start.get(), end.get());
  return milliseconds * 1e-3;
}

}  // namespace plait::cuda
