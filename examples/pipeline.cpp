// Convolution, pooling and adaptive pooling turn each image of a batch into a vector.
#include <iostream>
#include <plait/plait.hpp>

namespace nn = plait::nn;

int main() try {
  const nn::Sequential pipeline(nn::Conv2d(3, 16, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
                                nn::Conv2d(16, 32, 3, {.padding = 1}), nn::ReLU(), nn::AvgPool2d(2),
                                nn::AdaptiveAvgPool2d(1), nn::Flatten());
  plait::Tensor x = plait::randn({2, 3, 32, 32});
  std::cout << plait::to_string(x.shape()) << '\n';
  for (const auto& [name, layer] : pipeline.named_children()) {
    x = (*layer)(x);
    std::cout << plait::to_string(x.shape()) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "pipeline: " << error.what() << '\n';
  return 1;
}
