// What the core asks of a device: memory, copies, and running one node. compiler/target.hpp adds
// what the compiler asks.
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

  /// An address in the device's own address space. One that has none makes up a unique one.
  std::byte* address = nullptr;
  std::size_t bytes = 0;
  /// The memory is the user's, or is lent to another library. plait never writes it, and it may be
  /// aligned to its elements only.
  bool borrowed = false;
  /// It holds weights that are constants of a model, such as quantised ones. A trace records what
  /// is computed from those, so that it is saved as it came, and is computed once for all shapes.
  bool holds_weights = false;
  /// A variable, the tape or a Plan needs it to stay as it is, so it is not lent to other
  /// libraries.
  std::atomic<bool> is_relied_on{false};
};

/// A place in a Storage.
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
  /// A GPU's interface over the CPU.
  bool is_emulated = false;
  /// Without this, float64 can only be stored, copied, and converted to and from other floats.
  bool has_float64 = true;
  std::vector<std::string> features{};
};

/// One device. Its work runs in the order in which it was sent, and any thread may send it.
class detail::Backend {
 public:
  explicit Backend(DeviceInfo info) : info_(std::move(info)) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] const DeviceInfo& info() const { return info_; }

  /// Uninitialised memory, aligned for any kernel. `bytes` may be zero.
  virtual std::shared_ptr<Storage> allocate(std::size_t bytes) = 0;
  /// The host memory is free again when these return.
  virtual void upload(std::span<const std::byte> source, Region destination) = 0;
  virtual void download(Region source, std::span<std::byte> destination) = 0;
  virtual void copy(Region source, Region destination, std::size_t bytes) = 0;
  virtual void synchronize() = 0;
  /// See plait/interop.hpp.
  virtual void order_streams(std::intptr_t /*earlier*/, std::intptr_t /*later*/) {}

  /// Gives `node` its data. Its inputs have theirs, on this device or as CPU scalars.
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
