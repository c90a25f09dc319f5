// The kernels on quantised codes of each instruction set, against the plain definitions.
#include "instruction_sets.hpp"
#include "ops/quantization/codes.hpp"

namespace plait::checks {
namespace {

using testing::Contains;

class Codes : public OnEachInstructionSet {
 protected:
  /// Many are at the ends of their range, where an instruction would saturate.
  Tensor codes(const Shape& shape, DType dtype) {
    return quantize(normal(shape), 0.005, dtype == DType::uint8 ? 128 : 0, {.dtype = dtype});
  }
};

// Scales are powers of two, so that the definitions' float sums are exact too.

TEST_P(Codes, MultiplyExactly) {
  for (int trial = 0; trial < 20; ++trial) {
    const std::int64_t depth = between(20, 200);
    const Tensor weight = codes({depth, between(4, 100)}, DType::int8);
    const auto layer = [&](const Tensor& x) {
      return matmul(dequantize(x, 0.5, 7), dequantize(weight, 0.25, trial % 2 * 3));
    };
    const Tensor x = codes({between(1, 90), depth}, DType::uint8);
    EXPECT_THAT(check_compiled(of<1>(layer), {x}, 0), Contains("integer_product"));
  }
}

TEST_P(Codes, StayCodesThroughAResidualBlock) {
  for (int trial = 0; trial < 12; ++trial) {
    const std::int64_t channels = between(8, 80);
    const std::int64_t groups = trial % 2 == 0 ? 1 : channels;
    const Tensor weight = codes({channels, channels / groups, 3, 3}, DType::int8);
    const auto block = [&](const Tensor& input) {
      const Tensor x = dequantize(input, 0.5, 120);
      const Tensor y =
          conv2d(x, dequantize(weight, 0x1p-10, trial % 3), {.padding = 1, .groups = groups});
      const Tensor sum = quantize(relu(dequantize(quantize(y, 1, 100), 1, 100) + x), 2, 3);
      return quantize(square(dequantize(sum, 0.25, 3)), 4);
    };
    const Names launches = check_compiled(
        of<1>(block), {codes({2, channels, between(3, 9), between(3, 9)}, DType::uint8)}, 0);
    EXPECT_THAT(launches, Contains("integer_product"));
    EXPECT_THAT(launches, Contains("lookup"));
  }
}

TEST_P(Codes, MultiplyFloatsByBlocks) {
  for (int trial = 0; trial < 24; ++trial) {
    const Shape shape{between(20, 150), between(4, 150)};
    const DType dtype = trial % 2 == 0 ? DType::int4 : DType::int8;
    const Tensor weight = quantize(normal(shape), 0.2, {}, {.dtype = dtype});
    const Tensor scales = normal({(shape[0] + 15) / 16, shape[1]});
    const auto layer = [&](const Tensor& x) {
      return matmul(x, dequantize(weight, scales, {}, {.axis = 0, .block_size = 16}));
    };
    EXPECT_THAT(check_compiled(of<1>(layer), {normal({1 + (trial / 4), shape[0]})}, 1e-4),
                Contains("block_product"));
  }
}

TEST_P(Codes, MultiplyRoundedFloatsByBlocks) {
  for (int trial = 0; trial < 16; ++trial) {
    const int bits = trial % 2 == 0 ? 4 : 8;
    const std::int64_t columns = between(4, 150);
    const Tensors weights{
        codes({columns, 3, 4 * bits}, DType::uint8), normal({columns, 3}),
        trial % 4 < 2 ? Tensor() : codes({columns, bits == 4 ? 2 : 3}, DType::uint8)};
    const auto layer = [&](const Tensor& x) {
      return apply_to_codes(block_matmul_op, {x, weights[0], weights[1], weights[2], {}},
                            DType::float32,
                            {{"rows", columns},
                             {"depth", 96},
                             {"block_size", 32},
                             {"bits", bits},
                             {"may_round", true}});
    };
    // Each block has a 127, so rounding changes nothing.
    const Tensor x = where(remainder(arange(96), 32) == 0, 127,
                           clip(round(normal({1 + trial, 96}) * 50), -127, 127));
    EXPECT_THAT(check_compiled(of<1>(layer), {x}, 1e-4), Contains("block_product"));
  }
}

TEST_P(Codes, MultiplyFloatsByHalves) {
  for (int trial = 0; trial < 12; ++trial) {
    const Shape shape{between(20, 700), between(4, 150)};
    const Tensor weight =
        variable(astype(normal(shape), trial % 2 == 0 ? DType::float16 : DType::bfloat16));
    const auto layer = [&](const Tensor& x) { return matmul(x, astype(weight, DType::float32)); };
    EXPECT_THAT(check_compiled(of<1>(layer), {normal({1 + (trial / 2), shape[0]})}, 1e-4),
                Contains("matmul"));
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Codes, Codes::all(), Codes::name);

}  // namespace
}  // namespace plait::checks
