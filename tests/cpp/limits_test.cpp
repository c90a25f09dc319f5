// Sizes, steps and nestings at the ends of their ranges, as a damaged file may hold them.
#include <limits>

#include "checks.hpp"
#include "ops/control/deferred.hpp"

namespace plait::checks {
namespace {

using ExtremeSizes = OnCpu;
using testing::ElementsAre;

constexpr std::int64_t highest = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t vast = std::int64_t{1} << 50;

TEST_F(ExtremeSizes, AreCheckedBesideUnknownOnes) {
  EXPECT_EQ(element_count({unknown_dim, 0, 3}), unknown_dim);
  EXPECT_THAT([] { make_placeholder({.shape = {unknown_dim, -2}}); }, fails_with("negative size"));
  EXPECT_THAT([] { make_placeholder({.shape = {unknown_dim, vast, vast}}); },
              fails_with("too many elements"));
}

TEST_F(ExtremeSizes, DoNotWrapAround) {
  const Tensor x = tensor({1.0F, 2.0F, 3.0F});
  EXPECT_THAT(unfold(x, 0, 1, highest, highest).strides(), ElementsAre(1, 1));
  EXPECT_THAT(pad(x, Shape{lowest, highest}).to_vector<float>(), ElementsAre(0, 0));
  constexpr std::int64_t step = std::int64_t{3} << 61;
  EXPECT_THAT(arange(-step, highest, step).to_vector<std::int64_t>(), ElementsAre(-step, 0, step));
  const Tensor codes = ones({2, 3}, {.dtype = DType::int8});
  EXPECT_EQ(sum(dequantize(codes, ones({2, 1}), {}, {.block_size = highest})).item<float>(), 6);
}

TEST_F(ExtremeSizes, CostNothingInAnEmptyTensor) {
  EXPECT_EQ(sum(zeros({vast, 0})).item<float>(), 0);
}

TEST_F(ExtremeSizes, AreRefusedAsStrides) {
  const float value = 0;
  const auto borrow = [&] {
    from_memory(&value, {5}, DType::float32, {.strides = Strides{std::int64_t{1} << 62}});
  };
  EXPECT_THAT(borrow, fails_with("beyond any memory"));
}

TEST_F(ExtremeSizes, AreRefusedAsNestedSequences) {
  const auto nest = [](int depth, std::size_t width) {
    Tensor value = ones(1);
    for (int i = 0; i < depth; ++i) value = as_sequence(Tensors(width, value));
  };
  EXPECT_NO_THROW(nest(16, 1));
  EXPECT_THAT([&] { nest(17, 1); }, fails_with("nest 16 deep"));
  EXPECT_THAT([&] { nest(3, 300); }, fails_with("items"));
}

TEST_F(ExtremeSizes, AreRefusedAsTheCountsOfADeferredOp) {
  const auto hold = [](const Tensor& x) {
    const auto no_outputs = [](const Tensors&) { return Tensors(); };
    defer("op", x.defined() ? Tensors{x} : Tensors(), {Type{}}, no_outputs, {.values = {0}});
  };
  EXPECT_THAT([&] { hold(Tensor()); }, fails_with("needs 1 inputs"));
  EXPECT_THAT([&] { hold(ones(1)); }, fails_with("gave 0 outputs"));
}

}  // namespace
}  // namespace plait::checks
