// Labels each Fashion-MNIST test image with the label of the nearest training image.
#include <iostream>
#include <plait/plait.hpp>

using plait::DType;
using plait::Shape;
using plait::Tensor;

namespace {

plait::Tensors first_examples(std::int64_t count, bool train) {
  return plait::mnist_dataset("/usr/share/datasets/fashion-mnist", {.train = train})
      .read(plait::arange(count).to_vector<std::int64_t>());
}

}  // namespace

int main() try {
  constexpr std::int64_t tries = 200;
  const plait::Tensors seen = first_examples(5000, true);
  const plait::Tensors unseen = first_examples(tries, false);

  const Tensor known = placeholder(DType::float32, Shape{plait::unknown_dim, 1, 28, 28}, "known");
  const Tensor image = placeholder(DType::float32, Shape{1, 28, 28}, "image");
  const Tensor guess = take(seen[1], argmin(sum(abs(known - image), {1, 2, 3})));

  const plait::Session session;
  const std::vector<int> labels = unseen[1].to_vector<int>();
  int right = 0;
  for (std::int64_t i = 0; i < tries; ++i) {
    const Tensor query = squeeze(slice(unseen[0], i, i + 1), 0);
    const Tensor label = session.run(guess, {{known, seen[0]}, {image, query}});
    right += label.item<int>() == labels[i] ? 1 : 0;
  }
  std::cout << "accuracy: " << 100.0 * right / tries << "%\n";
} catch (const std::exception& error) {
  std::cerr << "nearest_neighbour: " << error.what() << '\n';
  return 1;
}
