// A user's CustomDevice as a Target.
#include "backends/custom.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "backends/cpu/launch.hpp"
#include "backends/cpu/target.hpp"
#include "plait/custom_device.hpp"

namespace plait {
namespace {

using cpu::Buffers;

/// Its `address` is the user's handle.
struct CustomStorage : Storage {
  explicit CustomStorage(CustomDevice& owner) : device(owner) {}
  ~CustomStorage() override { device.release(address); }
  CustomDevice& device;
};

DevicePointer pointer_to(Region region, std::size_t further = 0) {
  return {region.storage->address, region.offset + further};
}

/// The call as a Primitive, with no data and no strides yet.
Primitive primitive_of(const Call& call) {
  const Tensor& y = call.output();
  const Op& op = *y.node().op;
  Primitive primitive{std::string(op.name), {}, {.dtype = y.dtype(), .shape = y.shape()}, {}};
  for (const Tensor& x : call.inputs())
    primitive.inputs.push_back(
        {.dtype = x.dtype(), .shape = op.is_scalar() ? y.shape() : x.shape()});
  for (const auto& [name, value] : y.node().attributes) {
    if (const auto* list = std::get_if<std::vector<std::int64_t>>(&value))
      primitive.attributes[std::string(name)].assign(list->begin(), list->end());
    if (const auto* number = std::get_if<double>(&value))
      primitive.attributes[std::string(name)] = {*number};
  }
  return primitive;
}

class CustomTarget final : public Target {
 public:
  CustomTarget(DeviceInfo info, std::unique_ptr<CustomDevice> device)
      : Target(std::move(info)), device_(std::move(device)) {}

  std::shared_ptr<Storage> allocate(std::size_t bytes) override {
    void* memory = device_->allocate(std::max<std::size_t>(bytes, 1));
    if (memory == nullptr) fail("{} has no room for {} bytes", info().name, bytes);
    auto storage = std::make_shared<CustomStorage>(*device_);
    storage->address = static_cast<std::byte*>(memory);
    storage->bytes = bytes;
    return storage;
  }
  void upload(std::span<const std::byte> source, Region destination) override {
    if (!source.empty()) device_->upload(source, pointer_to(destination));
  }
  void download(Region source, std::span<std::byte> destination) override {
    if (!destination.empty()) device_->download(pointer_to(source), destination);
  }
  void copy(Region source, Region destination, std::size_t bytes) override {
    std::vector<std::byte> staged(bytes);
    download(source, staged);
    upload(staged, destination);
  }
  void synchronize() override { device_->synchronize(); }

  [[nodiscard]] Limits limits() const override {
    // Fused kernels run on the CPU, but the graph is rewritten as for an accelerator.
    Limits limits = cpu::target().limits();
    limits.splits_reductions = true;
    limits.gains_from_merging = true;
    return limits;
  }

  [[nodiscard]] bool claims(const Call& call, DType /*dtype*/) const override {
    const Op& op = *call.output().node().op;
    if (op.view != nullptr) return false;
    // An op with a CPU kernel, and no decomposition that would do as well, is left whole too.
    return device_->supports(primitive_of(call)) ||
           (op.reference != nullptr && cpu::target().claims(call, call.output().dtype()));
  }

  void lower(const Call& call, Lowering& lowering) override {
    std::vector<Operand> inputs;
    for (const Tensor& x : call.inputs()) inputs.push_back(lowering.read(x, x.dtype()));
    const Tensor& y = call.output();
    const Operand result = lowering.write(y, y.dtype(), row_major(y.ndim()));
    lowering.emit(device_->supports(primitive_of(call)) ? on_device(call, inputs, result)
                                                        : op_on_cpu(call, inputs, result),
                  inputs, {result});
  }

  std::unique_ptr<Launch> compile(const Kernel& kernel) override {
    std::map<int, Usage> usages;
    for (const Instruction& instruction : kernel.code) {
      for (const int index : {instruction.access, instruction.index.access}) {
        if (index < 0) continue;
        const Access& access = kernel.accesses[index];
        Shape extent = kernel.extent;
        Strides strides = access.strides;
        if (index == instruction.access && instruction.index.access >= 0) {
          extent.push_back(instruction.index.size);
          strides.push_back(instruction.index.stride);
        }
        usages[access.buffer].include(
            {access.buffer, access.dtype, extent, {strides, access.offset}},
            instruction.is_write() && index == instruction.access);
      }
    }
    const std::shared_ptr<const Launch> launch = cpu::target().compile(kernel);
    return through_host(usages, [launch](Buffers buffers) {
      static_cast<const HostLaunch&>(*launch).run(buffers);
    });
  }

  std::unique_ptr<Executor> make_executor(const Plan& plan) override {
    // Each launch is a host function, as the CPU's are.
    return cpu::target().make_executor(plan);
  }

 private:
  /// How many of a buffer's first bytes a launch needs, and whether it writes them.
  struct Usage {
    std::size_t bytes = 0;
    bool is_written = false;

    void include(const Operand& x, bool writes) {
      is_written |= writes;
      if (element_count(x.shape) == 0) return;
      const std::int64_t last = x.layout.offset + reach_of(x.shape, x.layout.strides).highest;
      bytes = std::max(bytes, byte_size(x.dtype, last + 1));
    }
  };

  std::unique_ptr<Launch> on_device(const Call& call, const std::vector<Operand>& inputs,
                                    const Operand& result) {
    return cpu::launch([this, inputs, result, unbound = primitive_of(call)](Buffers buffers) {
      Primitive primitive = unbound;
      const auto bind = [&](DeviceArray& array, const Operand& x) {
        array.data = pointer_to(buffers[x.buffer], byte_size(x.dtype, x.layout.offset));
        array.strides = broadcast_strides(x.shape, x.layout.strides, array.shape);
      };
      for (std::size_t i = 0; i < inputs.size(); ++i) bind(primitive.inputs[i], inputs[i]);
      bind(primitive.output, result);
      device_->run(primitive);
    });
  }

  std::unique_ptr<Launch> op_on_cpu(const Call& call, const std::vector<Operand>& inputs,
                                    const Operand& result) {
    std::map<int, Usage> usages;
    for (const Operand& x : inputs) usages[x.buffer].include(x, false);
    usages[result.buffer].include(result, true);
    return through_host(usages, cpu::reference_kernel(call, inputs, result));
  }

  /// Calls `run` on copies of the buffers in the host's memory.
  std::unique_ptr<Launch> through_host(const std::map<int, Usage>& usages,
                                       const std::function<void(Buffers)>& run) {
    return cpu::launch([this, usages, run](Buffers buffers) {
      std::vector<std::shared_ptr<Storage>> copies;
      std::vector<Region> regions(buffers.size());
      for (const auto& [buffer, usage] : usages) {
        regions[buffer] = {copies.emplace_back(cpu::target().allocate(usage.bytes)).get()};
        download(buffers[buffer], {regions[buffer].address(), usage.bytes});
      }
      run(regions);
      for (const auto& [buffer, usage] : usages) {
        if (usage.is_written) upload({regions[buffer].address(), usage.bytes}, buffers[buffer]);
      }
    });
  }

  std::unique_ptr<CustomDevice> device_;
};

struct Registry {
  std::mutex mutex;
  std::vector<Device> devices;
};

Registry& registry() {
  // Never destroyed: tensors may outlive every static object.
  static auto* only = new Registry;
  return *only;
}

}  // namespace

Device register_device(const std::string& kind, std::unique_ptr<CustomDevice> device,
                       const std::string& description) {
  if (!device) fail("register_device: the device is null");
  if (kind.empty() || kind.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != kind.npos)
    fail("register_device: \"{}\" must be lower-case letters, digits and underscores", kind);
  for (const std::string_view taken : {"cpu", "gpu", "cuda", "opencl", "webgpu", "metal"}) {
    if (kind == taken) fail("register_device: the name \"{}\" is plait's own", kind);
  }
  const std::scoped_lock lock(registry().mutex);
  std::vector<Device>& known = registry().devices;
  const auto number = std::ranges::count_if(
      known, [&](const Device& other) { return other.name().starts_with(kind + ":"); });
  const DeviceInfo info{fmt::format("{}:{}", kind, number), description, 0, true};
  return known.emplace_back(*new CustomTarget(info, std::move(device)));
}

std::vector<Device> custom_devices() {
  const std::scoped_lock lock(registry().mutex);
  return registry().devices;
}

}  // namespace plait
