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
  /// "cpu", "cuda", "opencl:1", "webgpu", "metal", "gpu" for the best GPU, or TensorFlow's "/cpu:0"
  /// and "/device:GPU:1". Throws, saying why, if it cannot be had.
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}
  explicit Device(detail::Backend& backend) : backend_(&backend) {}

  /// The full name: "cpu", "cuda:0".
  [[nodiscard]] const std::string& name() const;
  /// The hardware in words: "NVIDIA H100 80GB HBM3".
  [[nodiscard]] const std::string& description() const;
  /// Zero if the device does not tell.
  [[nodiscard]] std::size_t memory_bytes() const;
  /// What not every device has: "float64", "subgroups", and "emulated" for a GPU that is really
  /// the CPU.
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
/// The back ends that offer no device on this machine.
std::vector<UnavailableBackend> unavailable_backends();

/// Where new tensors and loaded models go: the innermost DeviceScope of this thread, else the
/// device given to set_device(), else $PLAIT_DEVICE, else the best of devices().
Device get_device();
void set_device(Device device);

/// Changes get_device() on this thread for as long as it lives.
class DeviceScope {
 public:
  explicit DeviceScope(Device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  detail::Backend* outer_;
};

/// The threads that CPU kernels use, the caller included. The default is $PLAIT_NUM_THREADS, else
/// the cores that the affinity mask and the cgroup quota allow.
int get_num_threads();
void set_num_threads(int count);

}  // namespace plait
