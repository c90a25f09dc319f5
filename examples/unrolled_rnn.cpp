// An RNN, unrolled in the graph, learns to repeat the bit that it saw three steps ago.
#include <iostream>
#include <plait/plait.hpp>

using plait::DType;
using plait::Shape;
using plait::Tensor;

namespace {

/// Every step reuses the variables that the first step created.
Tensor dense(std::string_view name, const Tensor& x, std::int64_t width) {
  const plait::VariableScope scope(name, plait::Reuse::automatic);
  const auto zeros = [](const Shape& shape, DType dtype) { return plait::zeros(shape, {dtype}); };
  const Tensor weights = plait::get_variable("weights", {.shape = Shape{x.shape(1), width}});
  return matmul(x, weights) +
         plait::get_variable("bias", {.shape = Shape{width}, .initializer = zeros});
}

}  // namespace

int main() try {
  constexpr std::int64_t length = 12;
  constexpr std::int64_t delay = 3;
  constexpr std::int64_t width = 16;
  constexpr int steps = 400;

  const Tensor bits = placeholder(DType::int64, Shape{plait::unknown_dim, length}, "bits");
  Tensor state = plait::zeros({plait::index(shape_of(bits), {0}), width});
  plait::Tensors outputs;
  for (std::int64_t time = 0; time < length; ++time) {
    const Tensor seen = slice(bits, time, time + 1, {.axes = 1}).astype(DType::float32);
    state = tanh(dense("cell", plait::concat({seen, state}, 1), width));
    if (time >= delay) outputs.push_back(dense("head", state, 2));
  }
  const Tensor logits = stack(outputs, 2);
  const Tensor targets = slice(bits, 0, -delay, {.axes = 1});
  const Tensor train = plait::optim::Adam({.lr = 0.02}).minimize(cross_entropy(logits, targets));
  const Tensor accuracy = mean(logits.argmax(1) == targets);

  const plait::Session session;
  session.run(plait::global_variables_initializer());
  for (int step = 0; step < steps; ++step)
    session.run(train, {{bits, plait::randint(0, 2, {32, length})}});
  std::cout
      << "accuracy: "
      << 100 * session.run(accuracy, {{bits, plait::randint(0, 2, {500, length})}}).item<float>()
      << "%\n";
} catch (const std::exception& error) {
  std::cerr << "unrolled_rnn: " << error.what() << '\n';
  return 1;
}
