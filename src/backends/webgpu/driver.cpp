// Commands gather in one encoder, and are submitted when a result is needed or the batch is full.
// wgpu ends the process if what is submitted is invalid, so everything is checked first.
#include "backends/webgpu/driver.hpp"

#include <algorithm>
#include <cstring>

namespace plait::webgpu {
namespace {

using portable::Binding;
using portable::Handle;
using portable::word_bytes;

template <class T>
using Owned = std::shared_ptr<std::remove_pointer_t<T>>;

/// The device can start on a batch while the host writes the next.
constexpr int most_batched = 64;
/// The host must not run so far ahead that the queue exhausts its memory.
constexpr int most_batches = 64;
/// The space for the scalar arguments of one launch.
constexpr std::size_t slot_bytes = 2048;
/// A download passes through a buffer that the host can map, in pieces of at most this size.
constexpr std::size_t staging_bytes = std::size_t{16} << 20;

WGPUStringView view_of(std::string_view text) { return {text.data(), text.size()}; }

struct Memory {
  Owned<WGPUBuffer> buffer;
  /// The last batch that uses it.
  std::int64_t batch = -1;
};

struct Pipeline {
  Owned<WGPUBindGroupLayout> layout;
  Owned<WGPUComputePipeline> pipeline;
};

class WebGpuDriver final : public portable::Driver {
 public:
  WebGpuDriver(WGPUAdapter adapter, Features features, const WGPULimits& limits) : limits_(limits) {
    std::vector<WGPUFeatureName> wanted;
    if (features.float16) wanted.push_back(WGPUFeatureName_ShaderF16);
    if (features.subgroups)
      wanted.push_back(static_cast<WGPUFeatureName>(WGPUNativeFeature_Subgroup));
    WGPUDeviceDescriptor descriptor{};
    descriptor.requiredFeatureCount = wanted.size();
    descriptor.requiredFeatures = wanted.data();
    descriptor.requiredLimits = &limits_;
    descriptor.uncapturedErrorCallbackInfo = {nullptr, note_error, this, nullptr};
    descriptor.deviceLostCallbackInfo = {nullptr, WGPUCallbackMode_AllowSpontaneous, note_loss,
                                         this, nullptr};
    const auto take = [](WGPURequestDeviceStatus, WGPUDevice device, WGPUStringView message,
                         void* self, void*) {
      static_cast<WebGpuDriver*>(self)->device_ = device;
      if (device == nullptr) static_cast<WebGpuDriver*>(self)->error_ = text_of(message);
    };
    // wgpu calls back before it returns.
    wgpuAdapterRequestDevice(adapter, &descriptor,
                             {nullptr, WGPUCallbackMode_AllowSpontaneous, take, this, nullptr});
    if (device_ == nullptr) fail("WebGPU cannot open the device: {}", error_);
    queue_ = wgpuDeviceGetQueue(device_);
    uniforms_ =
        new_buffer(most_batched * slot_bytes, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst);
    staging_ = new_buffer(staging_bytes, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
    check("start");
  }

  Handle allocate(std::size_t bytes) override {
    check("run");
    Owned<WGPUBuffer> buffer = new_buffer(
        bytes, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst);
    if (is_lost_) check("allocate");
    return std::exchange(error_, {}).empty() ? std::make_shared<Memory>(Memory{std::move(buffer)})
                                             : nullptr;
  }

  // A queue write takes effect before every command of the batch that is still open.
  void upload(const std::byte* source, Binding destination) override {
    check("take data");
    const Memory& memory = *static_cast<Memory*>(destination.buffer);
    if (memory.batch == batch_) submit();
    const std::size_t whole = destination.bytes / word_bytes * word_bytes;
    for (std::size_t done = 0; done < whole; done += staging_bytes) {
      const std::size_t bytes = std::min(whole - done, staging_bytes);
      wgpuQueueWriteBuffer(queue_, memory.buffer.get(), destination.offset + done, source + done,
                           bytes);
      uploaded_bytes_ += bytes;
      if (uploaded_bytes_ > 4 * staging_bytes) synchronize();
    }
    if (whole < destination.bytes) {
      std::uint32_t last = 0;
      std::memcpy(&last, source + whole, destination.bytes - whole);
      wgpuQueueWriteBuffer(queue_, memory.buffer.get(), destination.offset + whole, &last,
                           sizeof last);
    }
    check("take data");
  }

  void download(Binding source, std::byte* destination) override {
    for (std::size_t done = 0; done < source.bytes;) {
      const std::size_t lead = (source.offset + done) % word_bytes;
      const std::size_t bytes = std::min(source.bytes - done, staging_bytes - lead);
      const std::size_t mapped = round_up(lead + bytes, word_bytes);
      wgpuCommandEncoderCopyBufferToBuffer(between_passes(), used(source),
                                           source.offset + done - lead, staging_.get(), 0, mapped);
      submit();
      const auto note = [](WGPUMapAsyncStatus status, WGPUStringView message, void* self, void*) {
        if (status != WGPUMapAsyncStatus_Success)
          note_error(nullptr, WGPUErrorType_Unknown, message, self, nullptr);
      };
      wgpuBufferMapAsync(staging_.get(), WGPUMapMode_Read, 0, mapped,
                         {nullptr, WGPUCallbackMode_AllowSpontaneous, note, this, nullptr});
      wait();
      const void* const staged = wgpuBufferGetConstMappedRange(staging_.get(), 0, mapped);
      std::memcpy(destination + done, static_cast<const std::byte*>(staged) + lead, bytes);
      wgpuBufferUnmap(staging_.get());
      done += bytes;
    }
  }

  void copy(Binding source, Binding destination) override {
    wgpuCommandEncoderCopyBufferToBuffer(between_passes(), used(source), source.offset,
                                         used(destination), destination.offset,
                                         round_up(source.bytes, word_bytes));
    count_command();
  }

  void synchronize() override {
    submit();
    wait();
  }

  Handle build(const gpu::Program& program) override {
    check("run");
    const std::vector<gpu::Argument>& arguments = program.dispatches.front().arguments;
    const std::size_t buffers =
        arguments.size() -
        std::ranges::count(arguments, gpu::Argument::number, &gpu::Argument::buffer);
    // All bindings are writable, since one buffer may not be bound both read-only and writable, and
    // the arena is a single buffer.
    std::vector<WGPUBindGroupLayoutEntry> entries(buffers + (program.parameters.empty() ? 0 : 1));
    for (std::uint32_t i = 0; i < entries.size(); ++i) {
      entries[i].binding = i;
      entries[i].visibility = WGPUShaderStage_Compute;
      entries[i].buffer.type =
          i < buffers ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_Uniform;
    }
    const WGPUBindGroupLayoutDescriptor group{nullptr, {}, entries.size(), entries.data()};
    WGPUBindGroupLayout group_layout = wgpuDeviceCreateBindGroupLayout(device_, &group);
    auto built =
        std::make_shared<Pipeline>(Pipeline{{group_layout, wgpuBindGroupLayoutRelease}, {}});
    const WGPUPipelineLayoutDescriptor groups{nullptr, {}, 1, &group_layout};
    const Owned<WGPUPipelineLayout> layout(wgpuDeviceCreatePipelineLayout(device_, &groups),
                                           wgpuPipelineLayoutRelease);

    const WGPUShaderSourceWGSL source{{nullptr, WGPUSType_ShaderSourceWGSL},
                                      view_of(program.source)};
    const WGPUShaderModuleDescriptor shader{&source.chain, {}};
    const Owned<WGPUShaderModule> module(wgpuDeviceCreateShaderModule(device_, &shader),
                                         wgpuShaderModuleRelease);
    check("compile a kernel");
    const WGPUComputePipelineDescriptor pipeline{
        nullptr, {}, layout.get(), {nullptr, module.get(), view_of(program.entry), 0, nullptr}};
    built->pipeline = {wgpuDeviceCreateComputePipeline(device_, &pipeline),
                       wgpuComputePipelineRelease};
    check("compile a kernel");
    return built;
  }

  void launch(void* program, const gpu::Dispatch& dispatch, std::span<const Binding> buffers,
              std::span<const std::byte> numbers) override {
    check("run");
    const auto& [layout, pipeline] = *static_cast<Pipeline*>(program);
    auto [x, y, z] = dispatch.blocks;
    const std::uint32_t most = limits_.maxComputeWorkgroupsPerDimension;
    if (!numbers.empty()) {
      z = ceil_div(x, most);
      x = ceil_div(x, z);
    }
    if (std::max({x, y, z}) > most)
      fail("WebGPU cannot launch more than {} blocks along an axis", most);

    std::vector<WGPUBindGroupEntry> entries;
    const auto bind = [&](WGPUBuffer buffer, std::size_t offset, std::size_t bytes) {
      entries.push_back({nullptr, static_cast<std::uint32_t>(entries.size()), buffer, offset, bytes,
                         nullptr, nullptr});
    };
    for (const Binding& binding : buffers) {
      if (binding.bytes > limits_.maxStorageBufferBindingSize)
        fail("WebGPU cannot give a kernel a tensor of {} bytes on this device, but at most {}",
             binding.bytes, limits_.maxStorageBufferBindingSize);
      bind(used(binding), binding.offset, binding.bytes);
    }
    if (numbers.size() > slot_bytes) fail("a kernel has too many axes for WebGPU");
    if (!numbers.empty()) {
      const std::size_t start = round_up(numbers_.size(), limits_.minUniformBufferOffsetAlignment);
      numbers_.resize(start + round_up(numbers.size(), gpu::vector_bytes));
      std::ranges::copy(numbers, numbers_.begin() + start);
      bind(uniforms_.get(), start, numbers_.size() - start);
    }
    const WGPUBindGroupDescriptor descriptor{
        nullptr, {}, layout.get(), entries.size(), entries.data()};
    const Owned<WGPUBindGroup> group(wgpuDeviceCreateBindGroup(device_, &descriptor),
                                     wgpuBindGroupRelease);
    check("launch a kernel");

    if (!pass_)
      pass_ = {wgpuCommandEncoderBeginComputePass(between_passes(), nullptr),
               wgpuComputePassEncoderRelease};
    wgpuComputePassEncoderSetPipeline(pass_.get(), pipeline.get());
    wgpuComputePassEncoderSetBindGroup(pass_.get(), 0, group.get(), 0, nullptr);
    wgpuComputePassEncoderDispatchWorkgroups(pass_.get(), x, y, z);
    count_command();
  }

 private:
  static void note_error(const WGPUDevice* /*device*/, WGPUErrorType /*type*/,
                         WGPUStringView message, void* self, void* /*unused*/) {
    std::string& error = static_cast<WebGpuDriver*>(self)->error_;
    if (error.empty()) error = message.length > 0 ? text_of(message) : "it does not say why";
  }
  static void note_loss(const WGPUDevice* /*device*/, WGPUDeviceLostReason /*reason*/,
                        WGPUStringView /*message*/, void* self, void* /*unused*/) {
    static_cast<WebGpuDriver*>(self)->is_lost_ = true;
  }
  void check(std::string_view action) {
    if (is_lost_) {
      fail(
          "WebGPU cannot {}: the device is lost, and its tensors with it. Its driver may have "
          "reset it, or ended a kernel that ran too long",
          action);
    }
    if (!error_.empty()) fail("WebGPU cannot {}: {}", action, std::exchange(error_, {}));
  }

  [[nodiscard]] Owned<WGPUBuffer> new_buffer(std::size_t bytes, WGPUBufferUsage usage) const {
    const WGPUBufferDescriptor descriptor{nullptr, {}, usage, bytes, 0};
    return {wgpuDeviceCreateBuffer(device_, &descriptor), wgpuBufferRelease};
  }
  [[nodiscard]] WGPUBuffer used(Binding binding) const {
    Memory& memory = *static_cast<Memory*>(binding.buffer);
    memory.batch = batch_;
    return memory.buffer.get();
  }

  WGPUCommandEncoder between_passes() {
    if (is_lost_) check("run");
    if (pass_) wgpuComputePassEncoderEnd(std::exchange(pass_, nullptr).get());
    if (!encoder_)
      encoder_ = {wgpuDeviceCreateCommandEncoder(device_, nullptr), wgpuCommandEncoderRelease};
    return encoder_.get();
  }

  void count_command() {
    if (++commands_ == most_batched) submit();
  }

  void submit() {
    WGPUCommandBuffer commands = wgpuCommandEncoderFinish(between_passes(), nullptr);
    const Owned<WGPUCommandBuffer> owner(commands, wgpuCommandBufferRelease);
    if (!numbers_.empty())
      wgpuQueueWriteBuffer(queue_, uniforms_.get(), 0, numbers_.data(), numbers_.size());
    encoder_.reset();
    numbers_.clear();
    commands_ = 0;
    ++batch_;
    check("run");
    is_lost_ |= !survives([&] { wgpuQueueSubmit(queue_, 1, &commands); });
    check("run");
    if (++batches_ > most_batches) wait();
  }

  void wait() {
    is_lost_ |= !survives([&] { wgpuDevicePoll(device_, 1, nullptr); });
    batches_ = 0;
    uploaded_bytes_ = 0;
    check("run");
  }

  WGPULimits limits_;
  // These last for the process.
  WGPUDevice device_ = nullptr;
  WGPUQueue queue_ = nullptr;
  Owned<WGPUBuffer> uniforms_;
  Owned<WGPUBuffer> staging_;
  /// The first error that has not been thrown yet.
  std::string error_;
  /// Once the device is lost, every request fails.
  bool is_lost_ = false;

  // The open batch.
  std::int64_t batch_ = 0;
  Owned<WGPUCommandEncoder> encoder_;
  Owned<WGPUComputePassEncoder> pass_;
  std::vector<std::byte> numbers_;
  int commands_ = 0;

  // Since the queue was last empty.
  int batches_ = 0;
  std::size_t uploaded_bytes_ = 0;
};

}  // namespace

std::unique_ptr<portable::Driver> open_driver(WGPUAdapter adapter, Features features,
                                              const WGPULimits& limits) {
  return std::make_unique<WebGpuDriver>(adapter, features, limits);
}

}  // namespace plait::webgpu
