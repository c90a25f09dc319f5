// Custom devices. A device must provide memory and copies, and may implement any subset of the
// primitive ops. The other ops run on the CPU, with their operands copied there and back.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

/// A location in the device's memory: a handle from allocate(), and a byte offset from its start.
struct DevicePointer {
  void* memory = nullptr;
  std::size_t offset = 0;
};

/// An input or an output of a Primitive.
struct DeviceArray {
  /// The first element.
  DevicePointer data{};
  DType dtype = DType::float32;
  Shape shape{};
  /// In elements. They may be zero or negative.
  Strides strides{};
};

/// One call of a primitive op. docs/devices.md lists the names and their attributes.
struct Primitive {
  std::string name;
  /// The inputs of an element-wise op are already broadcast to the shape of the output.
  std::vector<DeviceArray> inputs;
  /// Row-major, and overlaps no input.
  DeviceArray output;
  std::map<std::string, std::vector<double>, std::less<>> attributes;
};

/// The interface that a custom device implements. Any thread may call it. Each call must either
/// finish before it returns, or run asynchronously in call order. In that case download() and
/// synchronize() must wait for all earlier calls.
class CustomDevice {
 public:
  CustomDevice() = default;
  CustomDevice(const CustomDevice&) = delete;
  CustomDevice& operator=(const CustomDevice&) = delete;
  virtual ~CustomDevice() = default;

  /// Allocates device memory, and returns any non-null handle to it. `bytes` is never zero.
  virtual void* allocate(std::size_t bytes) = 0;
  /// Frees memory from allocate().
  virtual void release(void* memory) noexcept = 0;
  /// Copies from the host to the device.
  virtual void upload(std::span<const std::byte> source, DevicePointer destination) = 0;
  /// Copies from the device to the host.
  virtual void download(DevicePointer source, std::span<std::byte> destination) = 0;
  /// Waits for all earlier calls to finish.
  virtual void synchronize() {}

  /// Whether run() implements this call. The arrays have no data or strides yet. If the device
  /// declines an op that can be decomposed, it is offered the op's parts instead.
  [[nodiscard]] virtual bool supports(const Primitive& call) const = 0;
  /// Computes the output of a call that supports() has accepted.
  virtual void run(const Primitive& call) = 0;
};

/// Registers a device for the rest of the process. Its name is `kind` and a number, such as
/// "npu:0", and it is used only when requested. `kind` consists of lower-case letters, digits and
/// underscores, and must not be the name of a built-in back end.
Device register_device(const std::string& kind, std::unique_ptr<CustomDevice> device,
                       const std::string& description = "");

}  // namespace plait
