// One GPU as the driver sees it: memory, loaded kernels, events and graphs.
#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "backends/cuda/libraries/api.hpp"
#include "core/tensor/backend.hpp"

namespace plait::cuda {

/// All work goes to CUDA's default stream. PyTorch, CuPy and others use it too by default, so
/// memory that is shared with them needs order_streams() only when they use another stream.
inline CUstream main_stream() { return CU_STREAM_LEGACY; }

/// The alignment of cudaMalloc, which NVIDIA's libraries are tuned for.
inline constexpr std::size_t library_alignment = 256;

int attribute(CUdevice device, CUdevice_attribute name);
std::string name_of(CUdevice device);
/// The compute capability, as in 90 for 9.0.
int architecture(CUdevice device);

/// Wraps the device's primary context, which CUDA's runtime uses too. It is never destroyed.
class Context {
 public:
  /// Makes a context this thread's current one, as every call to the driver needs.
  class Scope {
   public:
    explicit Scope(const Context& context) noexcept;
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    bool entered_;
  };

  explicit Context(CUdevice device);

  [[nodiscard]] CUdevice device() const { return device_; }
  [[nodiscard]] int multiprocessors() const {
    return attribute(device_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  }
  /// Freeing is ordered on the main stream, so work that was sent may still use the memory.
  std::shared_ptr<Storage> allocate(std::size_t bytes) const;
  /// Zeroed host memory that kernels can write at the same address.
  [[nodiscard]] std::shared_ptr<void> allocate_mapped(std::size_t bytes) const;
  /// The same from a pool, for small blocks. Pinning is slow, and unpinning waits for the GPU.
  [[nodiscard]] std::shared_ptr<void> borrow_mapped(std::size_t bytes);
  /// When it returns, `source` has been read, and the copy is in the main stream.
  void upload(std::span<const std::byte> source, std::byte* destination);
  [[nodiscard]] Owned<CUevent> make_event() const;
  /// The kernel of a generated program. It is compiled, or read from the disk cache, once.
  CUfunction kernel(const std::string& source);
  /// Compiles the kernels that are not loaded yet, in parallel.
  void load_kernels(std::vector<std::string> sources);
  /// Whether a program is loaded, or some Plan is going to load it.
  [[nodiscard]] bool is_known(const std::string& source);
  void make_known(const std::string& source);
  /// Records a program that may never be needed. Returns whether it was recorded or known before.
  bool has_met(const std::string& source);

  /// Must be held to call cuBLAS or cuDNN, whose handles are shared, and for the methods below.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  /// Scratch memory for the duration of one run. Runs never overlap, so all share it.
  std::shared_ptr<Storage> workspace(std::size_t bytes);
  /// Turns what `enqueue` sends to its stream into a graph, without running it.
  Owned<CUgraphExec> capture(const std::function<void(CUstream)>& enqueue);
  /// The number of Plans that have been autotuned.
  std::size_t tuning_round = 0;
  /// Identifies the last Plan of several steps that ran.
  const void* last_run = nullptr;

 private:
  /// Destroys `handle` within this context. Errors are dropped: at exit, the driver may be gone.
  template <class Handle>
  Owned<Handle> own(Handle handle, CUresult (*destroy)(Handle)) const;

  CUdevice device_;
  CUcontext context_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  CUstream capture_stream_ = nullptr;

  struct PinnedBlock {
    std::shared_ptr<void> memory;
    Owned<CUevent> emptied;
  };
  std::mutex staging_mutex_;
  /// A ring for uploads: the host fills one block while the GPU empties those before it. Together
  /// they hold a large batch of images, so that it can be sent during the previous step.
  std::array<PinnedBlock, 64> staging_;
  std::size_t staging_size_ = 0;
  std::size_t next_block_ = 0;

  std::mutex mapped_mutex_;
  std::vector<std::shared_ptr<void>> idle_mapped_;

  std::mutex kernels_mutex_;
  std::unordered_map<std::string, CUfunction> kernels_;
  std::unordered_set<std::string> met_;
  std::mutex mutex_;
  std::shared_ptr<Storage> workspace_;
};

/// Waits for `end`.
double seconds_between(const Owned<CUevent>& start, const Owned<CUevent>& end);

}  // namespace plait::cuda
