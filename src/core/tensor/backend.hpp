// The interface that the core needs from a device: memory, copies, and running one node.
// compiler/target.hpp extends it for the compiler.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

/// A block of device memory. A back end subclasses it to free what it allocated.
struct Storage {
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  /// An address in the device's address space. A device without addresses invents a unique one.
  std::byte* address = nullptr;
  std::size_t bytes = 0;
  /// The memory is the user's, or is lent to another library. plait never writes it, and it may be
  /// aligned to its elements only.
  bool borrowed = false;
  /// It holds a model's constant weights, such as quantised ones. A trace records ops on them
  /// instead of folding, so they are saved as they came, and converted once for all shapes.
  bool holds_weights = false;
  /// A variable, the tape or a Plan needs it unchanged, so it is not lent to other libraries.
  std::atomic<bool> is_relied_on{false};
};

/// A byte offset into a Storage.
struct Region {
  Storage* storage = nullptr;
  std::size_t offset = 0;

  [[nodiscard]] std::byte* address() const { return storage->address + offset; }
};

struct DeviceInfo {
  std::string name;
  std::string description;
  std::size_t memory_bytes = 0;
  bool is_gpu = false;
  /// It implements the GPU interface, but runs on the CPU.
  bool is_emulated = false;
  /// Without this, float64 can only be stored, copied, and converted to and from other floats.
  bool has_float64 = true;
  std::vector<std::string> features{};
};

/// One device. Its work runs in the order of submission, and any thread may submit work.
class detail::Backend {
 public:
  explicit Backend(DeviceInfo info) : info_(std::move(info)) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] const DeviceInfo& info() const { return info_; }

  /// Uninitialised memory, aligned for any kernel. `bytes` may be zero.
  virtual std::shared_ptr<Storage> allocate(std::size_t bytes) = 0;
  /// The host memory may be reused as soon as these return.
  virtual void upload(std::span<const std::byte> source, Region destination) = 0;
  virtual void download(Region source, std::span<std::byte> destination) = 0;
  virtual void copy(Region source, Region destination, std::size_t bytes) = 0;
  virtual void synchronize() = 0;
  /// Gives memory that it keeps for reuse back to the system.
  virtual void trim() {}
  /// See plait/interop.hpp.
  virtual void order_streams(std::intptr_t /*earlier*/, std::intptr_t /*later*/) {}

  /// Computes the data of `node`. Its inputs are concrete, and on this device or CPU scalars.
  virtual void evaluate(const Tensor& node) = 0;

 private:
  DeviceInfo info_;
};

using detail::Backend;

/// The most precise dtype in which a device computes.
inline DType widest_float(Device device) {
  return device.backend().info().has_float64 ? DType::float64 : DType::float32;
}

/// The device of this thread's innermost DeviceScope, if it has one.
std::optional<Device> scoped_device();

}  // namespace plait
