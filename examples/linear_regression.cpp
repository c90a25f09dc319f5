// Fits a line to 17 points, with one session run per point per epoch.
#include <iostream>
#include <plait/plait.hpp>

using plait::Tensor;

int main() try {
  constexpr int epochs = 10'000;
  const Tensor xs = plait::linspace(2, 10, 17);
  const Tensor ys = (0.25 * xs) + 0.8 + (0.3 * sin(7 * xs));

  // These have no shape, so they take one point for training and all points for the cost.
  const Tensor x = plait::placeholder(plait::DType::float32, {}, "x");
  const Tensor y = plait::placeholder(plait::DType::float32, {}, "y");
  const plait::Variable slope(plait::zeros({}), {.name = "slope"});
  const plait::Variable offset(plait::zeros({}), {.name = "offset"});
  const Tensor cost = sum(pow((slope * x) + offset - y, 2)) / (2 * xs.size());
  const Tensor step = plait::optim::SGD({.lr = 0.01}).minimize(cost);
  std::cout << "cost = " << to_math(cost) << '\n';

  const plait::Session session;
  session.run(plait::global_variables_initializer());
  const std::vector<float> inputs = xs.to_vector<float>();
  const std::vector<float> targets = ys.to_vector<float>();
  for (int epoch = 0; epoch < epochs; ++epoch) {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      session.run(step, {{x, inputs[i]}, {y, targets[i]}});
  }
  const plait::Tensors found = session.run({slope, offset, cost}, {{x, xs}, {y, ys}});
  std::cout << "slope: " << found[0].item<float>() << "\noffset: " << found[1].item<float>()
            << "\ncost: " << found[2].item<float>() << '\n';
} catch (const std::exception& error) {
  std::cerr << "linear_regression: " << error.what() << '\n';
  return 1;
}
