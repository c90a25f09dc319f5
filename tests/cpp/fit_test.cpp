// What only C++ has of fit() and datasets: readers of your own, and the default call of a model.
#include <atomic>

#include "checks.hpp"

namespace plait::checks {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

using Fit = OnCpu;

Tensor as_column(Dataset::Indices indices) {
  return tensor(indices, {std::ssize(indices), 1}, {.dtype = DType::float32});
}

TEST_F(Fit, TrainsAModelOfTwoInputsOnAReader) {
  const Dataset line(8, [](Dataset::Indices indices, std::optional<std::uint64_t>) -> Tensors {
    const Tensor x = as_column(indices) / 4;
    return {x, ones_like(x), 3 * (x - 1)};
  });
  const Tensor slope = parameter(zeros(1));
  Model model =
      trace([&](const Tensors& in) -> Tensors { return {slope * (in[0] - in[1]), in[0]}; },
            {zeros({4, 1}), zeros({4, 1})});
  const auto loss = [](const Tensor& y, const Tensor& target) { return mse_loss(y, target); };
  const History history =
      fit(model, optim::SGD({slope}, {.lr = 0.5}), line,
          {.loss = loss, .epochs = 20, .batch_size = 4, .validation = line, .progress = false});
  EXPECT_NEAR(slope.item<double>(), 3, 1e-4);
  EXPECT_EQ(history.epochs(), 20);
  EXPECT_LT(history["val_loss"].back(), 1e-8);

  nn::Linear layer(1, 1);
  EXPECT_THAT([&] { evaluate(layer, line); }, ThrowsMessage<Error>(HasSubstr("give `forward`")));
}

TEST_F(Fit, ALoaderReadsOnlyAFewBatchesAheadAndThrowsInOrder) {
  std::atomic<int> reads = 0;
  const Dataset faulty(100, [&](Dataset::Indices indices, std::optional<std::uint64_t>) -> Tensors {
    ++reads;
    if (indices[0] == 2) throw std::runtime_error("no example 2");
    return {as_column(indices)};
  });
  std::vector<int> seen;
  const auto epoch = [&] {
    for (const Tensors& batch : DataLoader(faulty, {.batch_size = 1, .shuffle = false}))
      seen.push_back(batch[0].item<int>());
  };
  EXPECT_THAT(epoch, ThrowsMessage<std::runtime_error>("no example 2"));
  EXPECT_THAT(seen, ElementsAre(0, 1));
  EXPECT_EQ(reads, 3 + DataLoaderOptions().prefetch);
}

}  // namespace
}  // namespace plait::checks
