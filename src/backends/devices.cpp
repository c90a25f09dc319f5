// Finding devices, and choosing the default one.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <filesystem>
#include <mutex>

#include "backends/cpu/target.hpp"
#include "backends/custom.hpp"
#include "backends/plugin.hpp"
#include "core/support/environment.hpp"
#include "core/support/names.hpp"
#include "core/support/plugins.hpp"
#include "ops/control/exchange.hpp"

namespace plait {
namespace {

/// The best first.
constexpr std::array<std::string_view, 3> plugin_names{"cuda", "opencl", "webgpu"};

struct Plugin {
  std::once_flag opened;
  Targets devices;
  /// Why the plug-in has no device, if it has none.
  std::string failure;
};

const Plugin& plugin(std::size_t index) {
  // Never destroyed: tensors may outlive every static object.
  static auto* plugins = new std::array<Plugin, plugin_names.size()>;
  Plugin& found = (*plugins)[index];
  std::call_once(found.opened, [&] {
    try {
      void* entry = plugin_entry(plugin_names[index], "plait_open_devices");
      reinterpret_cast<decltype(&plait_open_devices)>(entry)(found.devices);
    } catch (const Error& error) {
      found.failure = error.what();
    }
  });
  return found;
}

/// The drivers of OpenCL and Vulkan are slow to start, even where they only emulate a GPU. So they
/// are not asked for the default device if the operating system shows no GPU.
bool may_have_gpu() {
#ifdef __linux__
  std::error_code ignored;
  return std::ranges::any_of(
      std::array{"/dev/dri", "/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/mali0"},
      [&](const char* node) { return std::filesystem::exists(node, ignored); });
#else
  return true;
#endif
}

/// The plug-in's first device. Several ranks on one machine take its devices round-robin.
Backend& own_device(const Targets& devices) {
  const auto is_real = [](const auto& device) { return !device->info().is_emulated; };
  const std::ptrdiff_t count = std::ranges::count_if(devices, is_real);
  const World* const world = joined_world();
  return *devices[world != nullptr && count > 0 ? world->local_rank % count : 0];
}

/// The first of devices(), found by opening as few plug-ins as possible.
Backend* best_backend() {
  for (std::size_t i = 0; i < plugin_names.size() && (i == 0 || may_have_gpu()); ++i) {
    const Targets& found = plugin(i).devices;
    if (!found.empty() && !found.front()->info().is_emulated) return &own_device(found);
  }
  return &cpu::target();
}

Backend& best_gpu() {
  std::vector<std::string> reasons;
  for (std::size_t i = 0; i < plugin_names.size(); ++i) {
    const Plugin& found = plugin(i);
    if (found.devices.empty()) {
      reasons.push_back(fmt::format("{}: {}", plugin_names[i], found.failure));
    } else if (found.devices.front()->info().is_emulated) {
      reasons.push_back(fmt::format("{}: it only emulates a GPU", plugin_names[i]));
    } else {
      return own_device(found.devices);
    }
  }
  fail("the device \"gpu\" is not available. {}", fmt::join(reasons, "; "));
}

Backend& metal_gpu() {
  const Plugin& webgpu = plugin(std::ranges::find(plugin_names, "webgpu") - plugin_names.begin());
  for (const auto& device : webgpu.devices) {
    if (device->info().description.ends_with("(Metal)")) return *device;
  }
  fail("the device \"metal\" is not available: {}",
       webgpu.devices.empty() ? webgpu.failure : "WebGPU has no adapter for it; it needs macOS");
}

/// TensorFlow's "/job:localhost/device:GPU:1" and "/gpu:1" as "gpu:1".
std::string plain_name(std::string_view name) {
  name.remove_prefix(name.rfind('/') + 1);
  if (name.starts_with("device:")) name.remove_prefix(name.find(':') + 1);
  return lower_case(name);
}

Backend& find_backend(std::string_view name) {
  if (name == "cpu" || name == "cpu:0") return cpu::target();
  if (name == "gpu") return best_gpu();
  if (name == "metal" || name == "metal:0") return metal_gpu();
  if (name.starts_with('/')) return find_backend(plain_name(name));
  for (const Device device : custom_devices()) {
    if (device.name() == name || device.name() == fmt::format("{}:0", name))
      return device.backend();
  }
  if (name.starts_with("gpu:")) {
    const std::string& best = best_gpu().info().name;
    return find_backend(fmt::format("{}{}", best.substr(0, best.find(':')), name.substr(3)));
  }
  const std::string_view kind = name.substr(0, name.find(':'));
  const std::string_view digits = kind == name ? "0" : name.substr(kind.size() + 1);
  std::size_t ordinal = 0;
  const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), ordinal);
  const auto* known = std::ranges::find(plugin_names, kind);
  if (known == plugin_names.end() || parsed.ec != std::errc() ||
      parsed.ptr != digits.data() + digits.size()) {
    fail(
        "there is no device \"{0}\"; use \"cpu\", \"gpu\", \"{1}\", \"metal\", or one with a "
        "number, such as \"{2}:0\"",
        name, fmt::join(plugin_names, "\", \""), plugin_names[0]);
  }
  const Plugin& found = plugin(known - plugin_names.begin());
  if (found.devices.empty()) fail("the device \"{}\" is not available: {}", name, found.failure);
  if (kind == name) return own_device(found.devices);
  // CUDA's numbers have gaps where a card is too old.
  std::vector<std::string_view> names;
  for (const auto& device : found.devices) {
    if (names.emplace_back(device->info().name) == fmt::format("{}:{}", kind, ordinal))
      return *device;
  }
  fail("the device \"{}\" is not available; use {}", name, fmt::join(names, " or "));
}

Device default_device() {
  const std::string_view name = environment("PLAIT_DEVICE");
  try {
    return Device(name.empty() ? *best_backend() : find_backend(name));
  } catch (const Error& error) {
    fail("PLAIT_DEVICE: {}", error.what());
  }
}

std::atomic<Backend*> chosen_backend{nullptr};
thread_local Backend* scoped_backend = nullptr;

}  // namespace

Device::Device() : backend_(&cpu::target()) {}
Device::Device(std::string_view name) : backend_(&find_backend(name)) {}

const std::string& Device::name() const { return backend_->info().name; }
const std::string& Device::description() const { return backend_->info().description; }
std::size_t Device::memory_bytes() const { return backend_->info().memory_bytes; }
std::vector<std::string> Device::features() const {
  std::vector<std::string> all = backend_->info().features;
  if (backend_->info().has_float64) all.insert(all.begin(), "float64");
  if (backend_->info().is_emulated) all.emplace_back("emulated");
  return all;
}
bool Device::is_gpu() const { return backend_->info().is_gpu; }
void Device::synchronize() const { backend_->synchronize(); }

std::vector<Device> devices() {
  std::vector<Device> found;
  for (std::size_t i = 0; i < plugin_names.size(); ++i) {
    for (const auto& target : plugin(i).devices) found.emplace_back(*target);
  }
  found.emplace_back();
  std::ranges::stable_partition(found, [](Device x) { return !x.backend().info().is_emulated; });
  std::ranges::copy(custom_devices(), std::back_inserter(found));
  return found;
}

std::vector<UnavailableBackend> unavailable_backends() {
  std::vector<UnavailableBackend> found;
  for (std::size_t i = 0; i < plugin_names.size(); ++i) {
    if (plugin(i).devices.empty())
      found.push_back({std::string(plugin_names[i]), plugin(i).failure});
  }
  return found;
}

Device get_device() {
  if (scoped_backend != nullptr) return Device(*scoped_backend);
  if (Backend* chosen = chosen_backend.load()) return Device(*chosen);
  if (joined_world() != nullptr) {
    static const Device of_this_rank = default_device();
    return of_this_rank;
  }
  static const Device fallback = default_device();
  return fallback;
}

std::optional<Device> scoped_device() {
  return scoped_backend != nullptr ? std::optional(Device(*scoped_backend)) : std::nullopt;
}

void set_device(Device device) { chosen_backend = &device.backend(); }

DeviceScope::DeviceScope(Device device)
    : outer_(std::exchange(scoped_backend, &device.backend())) {}
DeviceScope::~DeviceScope() { scoped_backend = outer_; }

}  // namespace plait
