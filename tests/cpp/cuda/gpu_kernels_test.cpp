// What needs no GPU: NVRTC must accept every kind of generated kernel, and a launch must cover its
// kernel. The values that kernels compute are tested from Python, where there is a GPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <plait/plait.hpp>
#include <set>

#include "backends/cuda/branches.hpp"
#include "backends/cuda/dialect.hpp"
#include "backends/cuda/libraries/nvrtc.hpp"
#include "backends/cuda/ops/claims.hpp"
#include "backends/gpu/codegen.hpp"
#include "backends/gpu/ops/claims.hpp"
#include "backends/gpu/windows.hpp"
#include "compiler/driver.hpp"
#include "compiler/lowering/lowering.hpp"
#include "ops/indexing/nonzero.hpp"
#include "ops/records.hpp"
#include "ops/reduction/scans.hpp"

namespace plait {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr int hopper = 90;
constexpr gpu::Machine machine{.multiprocessors = 132};

gpu::Program print(const gpu::BoundedKernel& kernel) {
  return gpu::generate(kernel, cuda::dialect, machine);
}

void expect_compiles(const gpu::BoundedKernel& kernel, int architecture = hopper) {
  EXPECT_THAT(cuda::compile_cubin(print(kernel).source, architecture), StartsWith("\177ELF"));
}

/// Claims nothing, and keeps the kernels that it is given.
class Recorder : public Target {
 public:
  Recorder() : Target({.name = "recorder", .description = ""}) {}

  std::shared_ptr<Storage> allocate(std::size_t /*bytes*/) override { return nullptr; }
  void upload(std::span<const std::byte> /*source*/, Region /*destination*/) override {}
  void download(Region /*source*/, std::span<std::byte> /*destination*/) override {}
  void copy(Region /*source*/, Region /*destination*/, std::size_t /*bytes*/) override {}
  void synchronize() override {}
  [[nodiscard]] Limits limits() const override { return {}; }
  [[nodiscard]] bool claims(const Call& /*call*/, DType /*dtype*/) const override { return false; }
  void lower(const Call& /*call*/, Lowering& /*lowering*/) override {}
  std::unique_ptr<Launch> call_host(int /*buffer*/, std::function<void(Region)> /*work*/) override {
    return nullptr;
  }
  std::unique_ptr<Executor> make_executor(const Plan& /*plan*/) override { return nullptr; }
  std::unique_ptr<Launch> compile(const Kernel& kernel) override {
    kernels.push_back({kernel});
    return nullptr;
  }

  std::vector<gpu::BoundedKernel> kernels;
};

std::vector<gpu::BoundedKernel> kernels_of(const Tensors& inputs, const Tensor& output) {
  Recorder recorder;
  make_plan({inputs, {output}}, recorder, {});
  EXPECT_FALSE(recorder.kernels.empty());
  return recorder.kernels;
}

void expect_compiles(const Tensors& inputs, const Tensor& output) {
  for (const gpu::BoundedKernel& kernel : kernels_of(inputs, output)) expect_compiles(kernel);
}

Tensor input(const Shape& shape, DType dtype = DType::float32) {
  return make_placeholder({dtype, shape});
}

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i)
    dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

class GpuKernels : public testing::TestWithParam<DType> {};

TEST_P(GpuKernels, EveryScalarOpAndCastCompiles) {
  const Tensor a = input({3}, GetParam());
  const Tensor b = input({3}, GetParam());
  Tensors results{gelu(a), gelu(a, GeluApproximation::tanh), where(a < b, a, b)};
  for (Tensor (*op)(const Tensor&) : std::initializer_list<Tensor (*)(const Tensor&)>{
           negative, abs,     sign, square,   reciprocal, sqrt,   rsqrt, exp,   expm1, log,
           log1p,    sin,     cos,  tanh,     erf,        floor,  ceil,  trunc, round, isnan,
           relu,     sigmoid, silu, softplus, hardswish,  erfinv, log2,  log10, tan,   asin,
           acos,     atan,    sinh, cosh,     asinh,      acosh,  atanh}) {
    results.push_back(op(a));
  }
  for (const auto op : {add, subtract, multiply, divide, floor_divide, remainder, trunc_divide,
                        fmod, pow, maximum, minimum, equal, not_equal, less, less_equal}) {
    results.push_back(op(a, b));
  }
  for (const DType dtype : all_dtypes()) results.push_back(astype(a, dtype));

  Tensor total = astype(b, DType::float64);
  for (const Tensor& result : results) total = total + result;
  expect_compiles({a, b}, astype(total, GetParam()));
}

TEST_P(GpuKernels, EveryReductionCompilesAlongRowsAndColumns) {
  const Tensor x = input({64, 64}, GetParam());
  for (const int axis : {0, 1}) {
    const Tensor range = max(x, axis, true) - min(x, axis, true);
    expect_compiles({x}, astype(sum(x, axis, true) * prod(x, axis, true) + range, GetParam()));
  }
}

TEST_P(GpuKernels, GatherAndScatterCompile) {
  const Tensor x = input({9, 16}, GetParam());
  const Tensor indices = input({5, 1}, is_integer(GetParam()) ? GetParam() : DType::int64);
  expect_compiles({x, indices}, scatter_add(x, indices, take_along_axis(x, indices, 0), 0));
}

TEST_P(GpuKernels, WindowsCompile) {
  const auto operand = [](int buffer, const Shape& shape) {
    return Operand{buffer, GetParam(), shape, {dense_strides(shape, channels_last(4))}};
  };
  const Window window(2,
                      {.input = 9, .output = 5, .size = 3, .stride = 2, .before = 1, .after = 1});
  const Operand x = operand(0, {2, 16, 9, 9});
  const Operand y = operand(1, {2, 16, 5, 5});
  for (const Reducer reducer : {Reducer::max, Reducer::sum})
    expect_compiles(gpu::pool(x, y, channels_last(4), window, reducer, {}));
  if (!is_floating(GetParam())) return;
  expect_compiles(gpu::depthwise(x, operand(2, {16, 1, 3, 3}), y, window, {}));
  expect_compiles(gpu::padded_copy(operand(0, {2, 3, 4, 5}), y, {0, 0, 1, 0}));
}

INSTANTIATE_TEST_SUITE_P(, GpuKernels, testing::ValuesIn(all_dtypes()),
                         [](const auto& test) { return std::string(to_string(test.param)); });

TEST(GpuSchedules, EachFormCompilesForOldAndNewGpus) {
  struct Form {
    Shape shape;
    int axis;
    int width;
    bool resident;
    /// With split rows: one for each of softmax's two reductions, and one to store.
    std::size_t dispatches;
    DType index_dtype = DType::int32;
  };
  for (const Form& form : std::vector<Form>{{{128, 768}, 1, 8, true, 1},
                                            {{128, 67}, 1, 1, true, 1},
                                            {{4096, 8191}, 1, 1, false, 1},
                                            {{2, 1 << 22}, 1, 8, false, 3},
                                            {{100, 768}, 0, 8, false, 1},
                                            {{1 << 20, 3}, 0, 1, false, 3},
                                            {{1 << 20, 1 << 12}, 1, 8, true, 1, DType::int64}}) {
    SCOPED_TRACE(to_string(form.shape));
    const Tensor x = input(form.shape, DType::bfloat16);
    const gpu::BoundedKernel kernel = kernels_of({x}, softmax(x, form.axis)).back();
    const gpu::Geometry geometry = gpu::choose_geometry(kernel, machine);
    EXPECT_EQ(geometry.width, form.width);
    EXPECT_EQ(geometry.resident, form.resident);
    EXPECT_EQ(geometry.index_dtype, form.index_dtype);
    EXPECT_EQ(print(kernel).dispatches.size(), form.dispatches);
    for (const int architecture : {cuda::oldest_architecture(), hopper}) {
      expect_compiles(kernel, architecture);
    }
  }
}

TEST(GpuSchedules, BlocksAreWholeWarpsAndCoverAllRows) {
  const Shape sizes{2, 3, 8, 17, 32, 33, 100, 513, 4096, 70001, 1 << 20};
  for (const std::int64_t rows : sizes) {
    for (const std::int64_t columns : sizes) {
      const Tensor x = input({rows, columns});
      for (const Tensor& y : {relu(x), sum(x, 0), sum(x, 1)}) {
        SCOPED_TRACE(to_string(x.shape()) + " to " + to_string(y.shape()));
        const gpu::BoundedKernel kernel = kernels_of({x}, y).front();
        const bool along_rows = kernel.schedule == Kernel::Schedule::rows;
        const int width = along_rows ? 1 : gpu::choose_geometry(kernel, machine).width;
        for (const auto& [blocks, threads, arguments, is_cooperative, cluster] :
             print(kernel).dispatches) {
          EXPECT_EQ(threads[0] * threads[1] % 32, 0);
          EXPECT_LE(threads[0] * threads[1], along_rows ? 512 : 256);
          EXPECT_LE(blocks[1], 65535);
          EXPECT_EQ(blocks[0], ceil_div(y.size(), threads[along_rows ? 1 : 0] * width));
        }
      }
    }
  }
}

TEST(GpuPrinter, SizesAndConstantsAreArguments) {
  const auto source_for = [](std::int64_t rows, std::int64_t columns, double eps) {
    const Tensor x = input({rows, columns});
    const Tensor weight = input({columns});
    const auto kernels = kernels_of({x, weight}, layer_norm(x, weight, {}, {.eps = eps}));
    EXPECT_EQ(kernels.size(), 1);
    return print(kernels.front()).source;
  };
  EXPECT_EQ(source_for(128, 768, 1e-5), source_for(45, 384, 1e-12));
}

TEST(GpuPrinter, AGeneralProgramServesAnyLength) {
  const auto source_for = [](std::int64_t length, gpu::Fit fit) {
    const Tensor x = input({12, length});
    return gpu::generate(kernels_of({x}, softmax(x)).front(), cuda::dialect, machine, fit).source;
  };
  for (const std::int64_t length : {4, 16, 1001}) {
    EXPECT_EQ(source_for(length, gpu::Fit::general), source_for(7, gpu::Fit::general));
    EXPECT_NE(source_for(length, gpu::Fit::tailored), source_for(7, gpu::Fit::tailored));
  }
}

TEST(GpuPrinter, ABatchOfLaunchesCompiles) {
  const Tensor x = input({64, 128});
  const gpu::Program program = print(kernels_of({x}, x * 0.5 + 1).front());
  EXPECT_THAT(cuda::compile_cubin(cuda::batched(program), hopper), StartsWith("\177ELF"));
}

TEST(Nvrtc, TheWrittenKernelsCompile) {
  constexpr int ampere = 80;
  for (int part = 0; part < 5; ++part) {
    const bool is_odd = part % 2 == 1;
    const DType dtype = is_odd ? DType::float16 : DType::bfloat16;
    const std::string source = cuda::attention_source(
        {.dtype = dtype,
         .head = is_odd ? 128 : 24,
         .part = part,
         .mask = part < 4 ? std::optional(part < 2 ? dtype : DType::float32) : std::nullopt,
         .has_fills = part == 0 || part == 3,
         .zeroes_nan_rows = part < 2});
    EXPECT_THAT(cuda::compile_cubin(source, is_odd ? ampere : hopper), StartsWith("\177ELF"));
  }
  const std::string source =
      cuda::max_pool_gradient_source(DType::float16, 8, {{.size = 3}, {.size = 2}});
  EXPECT_THAT(cuda::compile_cubin(source, hopper), StartsWith("\177ELF"));
}

TEST(Nvrtc, TheKernelsForSequencesCompile) {
  constexpr int turing = 75;
  constexpr DType half = DType::bfloat16;
  constexpr DType full = DType::float32;
  const auto compiles = [](const std::string& source, int architecture) {
    EXPECT_THAT(cuda::compile_cubin(source, architecture), StartsWith("\177ELF"));
  };
  compiles(cuda::attention_source({.dtype = half, .head = 64, .part = 0, .is_bounded = true}),
           hopper);
  compiles(cuda::decoding_source({half, half, full, 8, 4, half, true, true}), hopper);
  compiles(cuda::decoding_source({full, full, full, 32}), turing);
  compiles(cuda::matvec_source(half, 1, 16), hopper);
  compiles(cuda::matvec_source(full, 2, 4), turing);
  compiles(cuda::block_matvec_source({full, 4, 32, 4096, 1, half, {}}), turing);
  compiles(cuda::block_matvec_source({half, 4, 32, 4096, 2, full, full}), turing);
  compiles(cuda::block_matvec_source({half, 8, 128, 1040, 4, full, DType::uint8}), hopper);
  compiles(std::string(cuda::last_writers_source), turing);
  compiles(cuda::attention_check_source(half, full), hopper);
  compiles(cuda::recurrence_source({half, CellKind::lstm, false, 4, 8}), hopper);
  compiles(cuda::recurrence_source({half, CellKind::lstm, false, 16, 8, true}), hopper);
  compiles(cuda::recurrence_source({full, CellKind::rnn}), turing);
}

/// The distinct sources of the kernel templates that compute `output`.
std::set<std::string> templates_of(const Tensors& inputs, const Tensor& output) {
  struct TemplateRecorder : Recorder {
    [[nodiscard]] bool claims(const Call& call, DType /*dtype*/) const override {
      return gpu::has_template(call);
    }
    void lower(const Call& call, Lowering& lowering) override {
      const auto keep = [this](const gpu::Program& program) {
        sources.insert(program.source);
        return nullptr;
      };
      gpu::lower_template(call, lowering, {cuda::dialect, machine, keep});
    }
    std::set<std::string> sources;
  } recorder;
  make_plan({inputs, {output}}, recorder, {});
  return recorder.sources;
}

TEST(Nvrtc, TheKernelTemplatesCompile) {
  std::set<std::string> sources;
  const std::vector kinds{DType::bool_, DType::uint32, DType::float16, DType::float32,
                          DType::float64};
  // So many rows need indices of 64 bits.
  for (const auto& [rows, dtypes] : {std::pair{1, kinds}, {1 << 12, {DType::float32}}}) {
    for (const DType dtype : dtypes) {
      const Tensor x = input({rows, 2000000}, dtype);
      for (const Tensor& y :
           {argsort(x), topk(x, 5000).indices, cumulative_sum(x, 1), cumulative_max(x, 1)})
        sources.merge(templates_of({x}, y));
    }
    const Tensor x = input({rows, 2000000}, DType::float64);
    sources.merge(templates_of({x}, apply(linear_scan_op, {x, x}, {{"axis", 1}})));
    const Tensor mask = input({rows, 2000000}, DType::bool_);
    sources.merge(templates_of(
        {mask}, apply(locate_true_op, {mask, apply(count_true_op, {mask})}, {{"count", 5}})));
  }
  EXPECT_FALSE(sources.empty());
  for (const std::string& source : sources)
    EXPECT_THAT(cuda::compile_cubin(source, hopper), StartsWith("\177ELF"));
}

TEST(GpuPrinter, SortsAndScansOfAllSizesShareTheirPrograms) {
  std::set<std::string> sources;
  for (const Shape& shape : {Shape{3, 5}, {1000, 700}, {1, 3000000}, {50000, 9}}) {
    const Tensor x = input(shape);
    for (const int axis : {0, 1}) {
      for (const Tensor& y : {argsort(x, axis), topk(x, 1, axis).indices, cumulative_sum(x, axis)})
        sources.merge(templates_of({x}, y));
    }
  }
  // Two for the merge sort, three for the radix sort, and the scan.
  EXPECT_EQ(sources.size(), 6);
}

TEST(Branches, AStepWaitsOnlyForThoseWhoseMemoryItTouches) {
  std::array<std::byte, 64> memory{};
  // The last buffer takes the memory of the second.
  const std::array places{memory.data(), &memory[16], &memory[32], &memory[48], &memory[24]};
  Plan plan;
  plan.buffers.assign(places.size(), {.bytes = 16});
  plan.buffers.back().bytes = 8;
  const auto add_step = [&](std::vector<int> reads, int written) {
    plan.steps.push_back({"", nullptr, {}, std::move(reads), {written}, nullptr});
  };
  add_step({}, 0);
  add_step({0}, 1);
  add_step({0}, 2);
  add_step({0}, 3);
  add_step({2}, 4);
  const auto waits = [&](bool need_workspace) {
    std::vector<std::vector<std::size_t>> all;
    for (const cuda::Branch& branch :
         cuda::find_branches(plan, places, std::vector(5, need_workspace)))
      all.push_back(branch.after);
    return all;
  };
  using Waits = std::vector<std::vector<std::size_t>>;
  EXPECT_EQ(waits(false), (Waits{{}, {0}, {0}, {0}, {2, 1}}));
  EXPECT_EQ(waits(true), (Waits{{}, {0}, {0}, {0, 1}, {2, 1}}));
}

TEST(Nvrtc, AnErrorShowsTheCompilersMessage) {
  EXPECT_THAT([] { cuda::compile_cubin("int x = nowhere;", hopper); },
              testing::ThrowsMessage<Error>(HasSubstr("\"nowhere\" is undefined")));
}

}  // namespace
}  // namespace plait
