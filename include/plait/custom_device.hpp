// A device of your own. It needs memory and copies, and may then take on as many primitives as it
// likes. The rest runs on the CPU, with its operands copied there and back.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

/// A place in the device's memory: what allocate() gave, and a number of bytes from its start.
struct DevicePointer {
  void* memory = nullptr;
  std::size_t offset = 0;
};

struct DeviceArray {
  /// The first element.
  DevicePointer data{};
  DType dtype = DType::float32;
  Shape shape{};
  /// In elements. They may be zero or negative.
  Strides strides{};
};

/// One call of an op. docs/devices.md lists the names and their attributes.
struct Primitive {
  std::string name;
  /// Those of an element-wise op have been broadcast to the shape of the output.
  std::vector<DeviceArray> inputs;
  /// It is row-major, and overlaps no input.
  DeviceArray output;
  std::map<std::string, std::vector<double>, std::less<>> attributes;
};

/// Any thread may call it. Each call finishes before it returns, or else in the order of calling,
/// with download() and synchronize() waiting for all before them.
class CustomDevice {
 public:
  CustomDevice() = default;
  CustomDevice(const CustomDevice&) = delete;
  CustomDevice& operator=(const CustomDevice&) = delete;
  virtual ~CustomDevice() = default;

  /// Any handle but null. `bytes` is not zero.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* memory) noexcept = 0;
  virtual void upload(std::span<const std::byte> source, DevicePointer destination) = 0;
  virtual void download(DevicePointer source, std::span<std::byte> destination) = 0;
  virtual void synchronize() {}

  /// Whether run() takes this call, whose arrays have no data or strides yet. An op that it
  /// declines is offered again in smaller parts, if it has any.
  [[nodiscard]] virtual bool supports(const Primitive& call) const = 0;
  virtual void run(const Primitive& call) = 0;
};

/// Adds a device for the rest of the process. It is named `kind` and a number, such as "npu:0", and
/// is used only when asked for.
Device register_device(const std::string& kind, std::unique_ptr<CustomDevice> device,
                       const std::string& description = "");

}  // namespace plait
