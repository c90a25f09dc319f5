#include <array>

#include "backends/gpu/disk_cache.hpp"
#include "backends/opencl/api.hpp"

namespace plait::opencl {
namespace {

using portable::Binding;
using portable::Handle;

template <class T>
using Owned = std::shared_ptr<std::remove_pointer_t<T>>;

bool is_out_of_memory(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
         status == CL_OUT_OF_RESOURCES;
}

/// Calls a function whose last parameter takes its status, and owns the object that it creates.
template <class T, class Create, class... Arguments>
Owned<T> make(std::string_view name, cl_int (*release)(T), Create create, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  T made = create(arguments..., &status);
  check(status, name);
  return {made, release};
}

cl_mem memory_of(Binding binding) { return static_cast<cl_mem>(binding.buffer); }

class OpenClDriver final : public portable::Driver {
 public:
  OpenClDriver(cl_platform_id platform, cl_device_id device, std::string identity)
      : device_(device), identity_(std::move(identity)) {
    const std::array<cl_context_properties, 3> properties{
        CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform)};
    context_ = make("clCreateContext", clReleaseContext, clCreateContext, properties.data(), 1,
                    &device, nullptr, nullptr);
    queue_ = make("clCreateCommandQueue", clReleaseCommandQueue, clCreateCommandQueue,
                  context_.get(), device, 0);
    if ((property_of<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) &
         CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
  }

  Handle allocate(std::size_t bytes) override {
    cl_int status = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status);
    if (is_out_of_memory(status)) return nullptr;
    check(status, "clCreateBuffer");
    const Owned<cl_mem> owner(buffer, clReleaseMemObject);
    // A driver may allocate a buffer lazily, on first use.
    const cl_int zero = 0;
    status = clEnqueueFillBuffer(queue_.get(), buffer, &zero, sizeof zero, 0, sizeof zero, 0,
                                 nullptr, nullptr);
    if (is_out_of_memory(status)) return nullptr;
    check(status, "clEnqueueFillBuffer");
    return owner;
  }

  // A blocking write would wait for all the work before it, so the data is staged in a copy.
  void upload(const std::byte* source, Binding destination) override {
    const bool is_staged = destination.bytes <= most_staged_bytes;
    if (is_staged) {
      if (staged_bytes_ > most_staged_bytes) synchronize();
      source = staged_.emplace_back(source, source + destination.bytes).data();
      staged_bytes_ += destination.bytes;
    }
    check(clEnqueueWriteBuffer(queue_.get(), memory_of(destination), is_staged ? CL_FALSE : CL_TRUE,
                               destination.offset, destination.bytes, source, 0, nullptr, nullptr),
          "clEnqueueWriteBuffer");
  }
  void download(Binding source, std::byte* destination) override {
    check(clEnqueueReadBuffer(queue_.get(), memory_of(source), CL_TRUE, source.offset, source.bytes,
                              destination, 0, nullptr, nullptr),
          "clEnqueueReadBuffer");
    note_idle();
  }
  void copy(Binding source, Binding destination) override {
    check(clEnqueueCopyBuffer(queue_.get(), memory_of(source), memory_of(destination),
                              source.offset, destination.offset, source.bytes, 0, nullptr, nullptr),
          "clEnqueueCopyBuffer");
  }
  void synchronize() override {
    check(clFinish(queue_.get()), "clFinish");
    note_idle();
  }

  Handle build(const gpu::Program& program) override {
    Owned<cl_program> built;
    const std::string binary =
        gpu::cached("opencl", fmt::format("{}{}\n{}", identity_, options_, program.source), [&] {
          built = from_source(program.source);
          return binary_of(built.get());
        });
    if (!built) built = from_binary(binary);
    if (!built) built = from_source(program.source);
    cl_int status = CL_SUCCESS;
    cl_kernel kernel = clCreateKernel(built.get(), program.entry.c_str(), &status);
    if (status == CL_INVALID_KERNEL_NAME) fail("the source has no kernel \"{}\"", program.entry);
    check(status, "clCreateKernel");
    return Owned<cl_kernel>(kernel, clReleaseKernel);
  }

  void launch(void* program, const gpu::Dispatch& dispatch, std::span<const Binding> buffers,
              std::span<const std::byte> numbers) override {
    auto* const kernel = static_cast<cl_kernel>(program);
    std::vector<Owned<cl_mem>> parts;
    cl_uint place = 0;
    for (const Binding& binding : buffers) {
      cl_mem memory = memory_of(binding);
      if (binding.offset > 0) {
        const cl_buffer_region region{binding.offset, binding.bytes};
        parts.push_back(make("clCreateSubBuffer", clReleaseMemObject, clCreateSubBuffer, memory, 0,
                             CL_BUFFER_CREATE_TYPE_REGION, &region));
        memory = parts.back().get();
      }
      check(clSetKernelArg(kernel, place++, sizeof(cl_mem), static_cast<const void*>(&memory)),
            "clSetKernelArg");
    }
    if (!numbers.empty())
      check(clSetKernelArg(kernel, place, numbers.size(), numbers.data()), "clSetKernelArg");
    std::array<std::size_t, 3> threads{};
    std::array<std::size_t, 3> all{};
    for (std::size_t i = 0; i < all.size(); ++i) {
      threads[i] = dispatch.threads[i];
      all[i] = threads[i] * dispatch.blocks[i];
    }
    check(clEnqueueNDRangeKernel(queue_.get(), kernel, all.size(), nullptr, all.data(),
                                 threads.data(), 0, nullptr, nullptr),
          "clEnqueueNDRangeKernel");
    // The host must not run so far ahead that the queue exhausts its memory.
    if (++launches_ > most_launches) synchronize();
  }

 private:
  static constexpr std::size_t most_staged_bytes = std::size_t{16} << 20;
  static constexpr int most_launches = 4096;

  void note_idle() {
    staged_.clear();
    staged_bytes_ = 0;
    launches_ = 0;
  }

  [[nodiscard]] bool builds(cl_program program) const {
    return clBuildProgram(program, 1, &device_, options_.c_str(), nullptr, nullptr) == CL_SUCCESS;
  }

  [[nodiscard]] Owned<cl_program> from_source(const std::string& source) const {
    const char* text = source.c_str();
    Owned<cl_program> program = make("clCreateProgramWithSource", clReleaseProgram,
                                     clCreateProgramWithSource, context_.get(), 1, &text, nullptr);
    if (builds(program.get())) return program;
    fail("OpenCL cannot compile a kernel: {}\n{}",
         text_of(clGetProgramBuildInfo, program.get(), device_, CL_PROGRAM_BUILD_LOG), source);
  }

  /// Null if the driver rejects the binary.
  [[nodiscard]] Owned<cl_program> from_binary(const std::string& binary) const {
    const std::size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    cl_program made =
        clCreateProgramWithBinary(context_.get(), 1, &device_, &size, &bytes, nullptr, nullptr);
    if (made == nullptr) return nullptr;
    const Owned<cl_program> program(made, clReleaseProgram);
    return builds(made) ? program : nullptr;
  }

  static std::string binary_of(cl_program program) {
    std::size_t size = 0;
    check(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr),
          "clGetProgramInfo");
    std::string binary(size, '\0');
    char* place = binary.data();
    check(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof place, static_cast<void*>(&place),
                           nullptr),
          "clGetProgramInfo");
    return binary;
  }

  cl_device_id device_;
  std::string identity_;
  std::string options_ = " -w";
  Owned<cl_context> context_;
  Owned<cl_command_queue> queue_;
  /// Since the queue was last empty.
  std::vector<std::vector<std::byte>> staged_;
  std::size_t staged_bytes_ = 0;
  int launches_ = 0;
};

}  // namespace

void check(cl_int status, std::string_view function) {
  if (status == CL_SUCCESS) return;
  if (is_out_of_memory(status))
    fail("{} failed: the device is out of memory or other resources", function);
  if (status == CL_INVALID_KERNEL_ARGS || status == CL_INVALID_ARG_INDEX ||
      status == CL_INVALID_ARG_SIZE)
    fail("the kernel's parameters must be a buffer for each input, and one for the result");
  if (status == CL_INVALID_WORK_GROUP_SIZE || status == CL_INVALID_WORK_ITEM_SIZE)
    fail("the device cannot run the kernel with so many threads in a block");
  fail("{} failed with OpenCL's error {}", function, status);
}

std::unique_ptr<portable::Driver> open_driver(cl_platform_id platform, cl_device_id device,
                                              std::string identity) {
  return std::make_unique<OpenClDriver>(platform, device, std::move(identity));
}

}  // namespace plait::opencl
