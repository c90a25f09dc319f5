#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

namespace detail {
class Backend;
}

/// A place where tensors live and ops run. A cheap handle that stays valid for the whole process.
class Device {
 public:
  /// The CPU.
  Device();
  /// `name` is "cpu", "cuda", "opencl:1", "webgpu", "metal", "gpu" for the best GPU, or in
  /// TensorFlow's syntax "/cpu:0" or "/device:GPU:1". Throws, with the reason, if the device is not
  /// available.
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}
  explicit Device(detail::Backend& backend) : backend_(&backend) {}

  /// The full name: "cpu", "cuda:0".
  [[nodiscard]] const std::string& name() const;
  /// A description of the hardware: "NVIDIA H100 80GB HBM3".
  [[nodiscard]] const std::string& description() const;
  /// The size of the device's memory, or zero if the device does not report it.
  [[nodiscard]] std::size_t memory_bytes() const;
  /// The device's optional features: "float64", "subgroups", and "emulated" for a GPU that is
  /// emulated on the CPU.
  [[nodiscard]] std::vector<std::string> features() const;
  [[nodiscard]] bool is_gpu() const;
  /// Waits until all the work that was sent to the device has finished.
  void synchronize() const;

  [[nodiscard]] detail::Backend& backend() const { return *backend_; }
  bool operator==(const Device&) const = default;

 private:
  detail::Backend* backend_;
};

/// Every device that can be used, the best first. Emulated GPUs come after the CPU.
std::vector<Device> devices();

struct UnavailableBackend {
  std::string name;
  std::string reason;
};
/// The back ends that have no device on this machine, each with the reason.
std::vector<UnavailableBackend> unavailable_backends();

/// The default device for new tensors and loaded models: the innermost DeviceScope of this thread,
/// else the device given to set_device(), else $PLAIT_DEVICE, else the first of devices().
Device get_device();
/// Sets the default device of the process, which applies outside any DeviceScope.
void set_device(Device device);

/// Changes get_device() on this thread while it is in scope.
class DeviceScope {
 public:
  explicit DeviceScope(Device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  detail::Backend* outer_;
};

/// The number of threads that CPU kernels use, including the caller. The default is
/// $PLAIT_NUM_THREADS, else the number of cores that the affinity mask and the cgroup quota allow.
int get_num_threads();
/// Sets get_num_threads(). `count` must be at least 1.
void set_num_threads(int count);

}  // namespace plait
