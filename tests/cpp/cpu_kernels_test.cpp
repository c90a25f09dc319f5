// The tuned kernels of each instruction set against the plain ones, on shapes that leave
// remainders.
#include <bit>
#include <limits>

#include "instruction_sets.hpp"

namespace plait::checks {
namespace {

using Kernels = OnEachInstructionSet;
using testing::Contains;
using testing::ElementsAre;

TEST_P(Kernels, MultiplyMatricesOfAnySizeAndStrides) {
  for (int trial = 0; trial < 30; ++trial) {
    const std::int64_t m = between(1, 40);
    const std::int64_t k = trial % 10 == 0 ? 2500 : between(1, 50);
    const std::int64_t n = between(1, 150);
    const Shape b_shape = trial % 3 == 0 ? Shape{2, n, k} : Shape{n, k};
    const auto product = [](const Tensor& a, const Tensor& b, const Tensor& bias,
                            const Tensor& residual) {
      return silu(clip(matmul(a, matrix_transpose(b)) + bias + residual, -3, 4));
    };
    const Names launches = check_compiled(
        of<4>(product), {normal({2, m, k}), normal(b_shape), normal({n}), normal({2, m, n})}, 1e-4);
    EXPECT_THAT(launches, ElementsAre("pack", "matmul+add+add+maximum+minimum+silu"));
    check_compiled(of<2>([](const Tensor& a, const Tensor& b) {
                     return matmul(flip(matrix_transpose(a)), b);
                   }),
                   {normal({k, m}), normal({k, n})});
  }
}

TEST_P(Kernels, ConvolveInOneToThreeAxes) {
  for (int trial = 0; trial < 60; ++trial) {
    const std::int64_t axes = between(1, 3);
    const bool depthwise = trial % 3 == 0;
    const ConvOptions options{between(1, 2), between(0, 2), between(1, 2),
                              depthwise ? between(2, 70) : between(1, 2)};
    Shape input{between(1, 2), options.groups * (depthwise ? 1 : between(1, 9))};
    Shape filter{options.groups * (depthwise ? 1 : between(1, 40)), input[1] / options.groups};
    for (std::int64_t axis = 0; axis < axes; ++axis) {
      input.push_back(between(5, axes == 3 ? 6 : 14));
      filter.push_back(between(1, 3));
    }
    const Tensor weight = normal(filter);
    const Tensor bias = normal({filter[0]});
    check_compiled(
        of<1>([&](const Tensor& x) { return hardswish(convolution(x, weight, bias, options)); }),
        {normal(input)});
    check_compiled(of<2>([&](const Tensor& x, const Tensor& w) {
                     return relu(convolution(x, w, {}, options));
                   }),
                   {normal(input), weight});
  }
}

// The sizes get both kinds of tile, with whole and with cut-off ones at the edges.
TEST_P(Kernels, ConvolveByWinogradWithGradients) {
  for (const std::int64_t height : {8, 9, 14, 23, 30}) {
    const std::int64_t padding = height % 3;
    const Tensor x = normal({2, between(20, 40), height, between(height, height + 3)});
    const Tensor weight = normal({between(32, 70), x.shape(1), 3, 3}) / 16;
    const Tensor bias = normal({weight.shape(0)});
    const auto convolve = [&](const Tensor& image, const Tensor& filters) {
      return conv2d(image, filters, bias, {.padding = padding});
    };
    const Tensor other = normal(convolve(x, weight).shape());
    const Names launches = check_compiled(
        of<1>([&](const Tensor& image) { return tanh(relu(convolve(image, weight) + other) / 8); }),
        {x});
    EXPECT_THAT(launches, ElementsAre("copy", "convolution+add+add+relu+divide+tanh", "copy"));
    const Tensors leaves{parameter(x), parameter(weight)};
    check_compiled(
        [&](const Tensors&) { return grad({sum(convolve(leaves[0], leaves[1]) * other)}, leaves); },
        {});
  }
}

TEST_P(Kernels, KeepOutliersAndZerosOutOfWinogradsTiles) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const std::int64_t size : {5, 22}) {
    const Shape shape{2, 35, size, size + 1};
    const Tensor sparse = where(normal({2, 1, size, size + 1}) > 1, abs(normal(shape)), 0);
    const Tensor weight = parameter(abs(normal({70, 35, 3, 3})));
    const Tensor dy = abs(normal({2, 70, size, size + 1}));
    for (const float outlier : {1e6F, infinity}) {
      // All terms are positive, so the logarithms show each element's relative error.
      const auto logarithms = [&](const Tensors& in) -> Tensors {
        const Tensor y = conv2d(in[0], weight, {.padding = 1});
        return {log(y), log(grad({sum(y * dy)}, {weight})[0])};
      };
      check_compiled(logarithms, {where(normal(shape) > 3.3, outlier, sparse)});
    }
  }
}

TEST_P(Kernels, MultiplyFloat64AndIntegers) {
  const auto product = [](const Tensor& a, const Tensor& b) {
    return matmul(a, matrix_transpose(b));
  };
  for (const DType dtype : {DType::float64, DType::int64, DType::int32, DType::int8}) {
    const auto whole = [&](const Shape& shape) { return round(normal(shape) * 9).astype(dtype); };
    check_compiled(of<2>(product), {whole({2, 15, 131}), whole({75, 131})}, 0);
  }
}

TEST_P(Kernels, MultiplyDeepMatrices) {
  const auto product = [](const Tensor& a, const Tensor& b, const Tensor& bias) {
    return relu(matmul(a, b) + bias);
  };
  check_compiled(of<3>(product), {normal({3, 17'000}), normal({17'000, 21}), normal({21})});
}

TEST_P(Kernels, ConvolveEachChannelInStrips) {
  for (int trial = 0; trial < 24; ++trial) {
    const std::int64_t size = 3 + (2 * (trial % 3));
    const std::int64_t channels = between(2, 40);
    const Tensor weight = normal({channels, 1, between(1, size), size});
    const ConvOptions options{
        .stride = 1 + (trial % 2), .padding = between(0, size - 1), .groups = channels};
    check_compiled(of<1>([&](const Tensor& x) { return relu(conv2d(x, weight, options)); }),
                   {normal({2, channels, size + 1, between(size, 27)})});
  }
}

TEST_P(Kernels, WriteIntoConcatenationsAndReadFromSlices) {
  const Tensors weights{normal({19, 20, 3, 3}), normal({5, 39, 1, 1}), normal({44, 1, 3, 3})};
  const auto dense_block = [&](const Tensor& x) {
    const Tensor first = max_pool2d(x, 2);
    const Tensor second = relu(conv2d(first, weights[0], {.padding = 1}));
    const Tensor third =
        conv2d(concat({first, second}, 1), weights[1]) + slice(first, 3, 8, {.axes = 1});
    const Tensor all = concat({first, second, third}, 1);
    return mean(conv2d(all, weights[2], {.groups = 44}), {2, 3});
  };
  EXPECT_THAT(check_compiled(of<1>(dense_block), {normal({2, 20, 24, 30})}),
              ElementsAre("copy", "max_pool", "convolution+relu", "convolution+add", "convolution",
                          "mean"));
}

TEST_P(Kernels, ShuffleChannelsInOneCopy) {
  const Tensor weight = normal({12, 12, 1, 1});
  const auto unit = [&](const Tensor& x) {
    const Tensor left = conv2d(x, weight);
    const Tensor both = concat({left, conv2d(left, weight)}, 1);
    const Tensor mixed = reshape(transpose(reshape(both, {2, 2, 12, 5, 7}), 1, 2), both.shape());
    return sum(conv2d(slice(mixed, 12, 24, {.axes = 1}), weight), 1);
  };
  EXPECT_THAT(check_compiled(of<1>(unit), {normal({2, 12, 5, 7})}),
              ElementsAre("copy", "convolution", "convolution", "copy", "convolution", "reduce"));
}

TEST_P(Kernels, MultiplyBfloat16) {
  const auto half = [&](const Shape& shape) { return normal(shape).astype(DType::bfloat16); };
  // A result is rounded to 8 bits, and Winograd's operands are rounded once more.
  constexpr double tolerance = 1e-2;
  for (const std::int64_t depth : {2, 7, 34, 130}) {
    const Tensor matrix = half({depth, between(1, 90)});
    check_compiled(of<1>([&](const Tensor& x) { return matmul(x, matrix); }),
                   {half({2, between(1, 20), depth})}, tolerance);
    for (const std::int64_t stride : {1, 2}) {
      const Tensor weight = half({2 * between(25, 40), depth, 3, 3});
      const ConvOptions options{.stride = stride, .padding = 1, .groups = stride};
      check_compiled(of<1>([&](const Tensor& x) { return conv2d(x, weight, options); }),
                     {half({1, depth * stride, 12, 15})}, tolerance);
    }
  }
}

TEST_P(Kernels, RoundToBfloat16AsThePlainKernelDoes) {
  std::vector<float> values;
  for (std::uint64_t high = 0; high >> 16U == 0; high += 3) {
    for (const std::uint32_t low : {0x0000, 0x0001, 0x7FFF, 0x8000, 0x8001})
      values.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(high << 16U) | low));
  }
  const auto there_and_back = [](const Tensor& x) {
    return x.astype(DType::bfloat16).astype(DType::float32);
  };
  check_compiled(of<1>(there_and_back), {tensor(values)}, 0);
}

TEST_P(Kernels, Pool) {
  for (int trial = 0; trial < 30; ++trial) {
    const std::int64_t size = between(2, 4);
    const PoolOptions options{.stride = between(1, 3),
                              .padding = between(0, size / 2),
                              .ceil_mode = trial % 2 == 0,
                              .count_include_pad = trial % 3 == 0};
    const Tensor images = normal({2, between(1, 70), between(4, 9), between(4, 20)});
    check_compiled(of<1>([&](const Tensor& x) { return max_pool(x, size, options); }), {images});
    check_compiled(of<1>([&](const Tensor& x) { return avg_pool(x, size, options); }), {images});
  }
}

TEST_P(Kernels, NormalizeRows) {
  for (const std::int64_t length : {1, 7, 16, 33, 3000}) {
    EXPECT_THAT(check_compiled(of<1>([](const Tensor& x) { return softmax(x); }),
                               {normal({5, length}) * 30}),
                ElementsAre("softmax"));
    const auto norm = [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
      return layer_norm(x, weight, bias);
    };
    EXPECT_THAT(
        check_compiled(of<3>(norm), {normal({5, length}) + 10, normal({length}), normal({length})}),
        ElementsAre("layer_norm"));
  }
}

TEST_P(Kernels, TakeTheLogSoftmaxOfLongRows) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const auto function = of<1>([](const Tensor& x) { return log_softmax(x, -1); });
  for (const std::int64_t length : {64, 67, 1500}) {
    const Tensor is_marked = remainder(arange(length), 61) == 3;
    Tensors rows{normal({length}) * 9, round(normal({length})), full({length}, -infinity)};
    for (const float special : {infinity, -infinity, std::nanf("")})
      rows.push_back(where(is_marked, special, rows[0]));
    EXPECT_THAT(check_compiled(function, {stack(rows)}), ElementsAre("log_softmax"));
  }
  // A confident prediction keeps the digits of its tiny loss.
  const Tensor y = compile(function)({where(arange(100) == 0, 30.0, 0.0)})[0];
  EXPECT_NEAR(y.to_vector<float>()[0] / (-99 * std::exp(-30.0)), 1, 1e-5);
}

TEST_P(Kernels, SampleGrids) {
  for (const GridPadding padding : {GridPadding::zeros, GridPadding::border}) {
    for (const bool aligned : {false, true}) {
      const auto sample = [=](const Tensor& x, const Tensor& grid) {
        return grid_sample(x, grid, {.padding_mode = padding, .align_corners = aligned});
      };
      const Tensor x = normal({3, 5, 9, 7});
      const Tensor grid = normal({3, 37, 19, 2});
      const Tensor wild = where(grid > 2, std::nan(""), where(grid < -2, grid * 1e30, grid));
      check_compiled(of<2>(sample), {where(x > 2.5, std::nan(""), x), wild});
    }
  }
}

TEST_P(Kernels, BlendGatheredRows) {
  const auto resize = [](const Tensor& x) {
    const Tensor y = permute_dims(x, {0, 3, 1, 2});
    return relu(interpolate(y, {.size = {11, 70}, .mode = Interpolation::bicubic}));
  };
  for (const std::int64_t channels : {3, 70})
    check_compiled(of<1>(resize), {normal({2, 13, 9, channels})});
}

TEST_P(Kernels, Attend) {
  for (int trial = 0; trial < 12; ++trial) {
    const std::int64_t queries = trial == 0 ? 200 : between(1, 60);
    const std::int64_t keys = between(1, 90);
    const std::int64_t size = between(1, 20);
    const auto attend = [&](const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask) {
      return scaled_dot_product_attention(
          q, k, v, {.attn_mask = trial % 3 == 0 ? Tensor() : mask, .is_causal = trial % 2 == 0});
    };
    const Tensor mask = normal({2, 1, queries, trial % 4 == 1 ? 1 : keys}) > 0;
    EXPECT_THAT(
        check_compiled(of<4>(attend), {normal({2, 3, queries, size}), normal({2, 1, keys, size}),
                                       normal({2, 3, keys, between(1, 70)}), mask}),
        Contains("attention"));
  }
}

TEST_P(Kernels, ReduceAlongAnyAxes) {
  for (const Shape& shape :
       {Shape{3, 5, 7}, Shape{2, 70, 130}, Shape{1100, 2, 3}, Shape{2, 3, 1100}}) {
    for (const Ints& axes : {Ints(0), Ints(1), Ints(2), Ints{0, 2}, Ints()}) {
      const auto centre = [&](const Tensor& x) {
        return (x - mean(x, axes, keepdims)) / max(abs(x), axes, keepdims);
      };
      EXPECT_EQ(check_compiled(of<1>(centre), {normal(shape)}).size(), 1);
      check_compiled(of<1>([&](const Tensor& x) { return sum(permute_dims(x) > 0, axes); }),
                     {normal(shape)});
    }
  }
}

TEST_P(Kernels, KeepNaN) {
  const Tensor x = where(normal({1, 20, 6, 6}) > 2, std::numeric_limits<float>::quiet_NaN(),
                         normal({1, 20, 6, 6}));
  const Tensor weight = normal({20, 20, 1, 1});
  check_compiled(
      [&](const Tensors& in) -> Tensors {
        return {relu(in[0]),        max(in[0], 1),
                max_pool(in[0], 2), clip(conv2d(in[0], weight), 0, 6),
                softmax(in[0]),     minimum(0, in[0])};
      },
      {x});
}

INSTANTIATE_TEST_SUITE_P(Cpu, Kernels, Kernels::all(), Kernels::name);

}  // namespace
}  // namespace plait::checks
