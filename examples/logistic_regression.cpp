// Softmax regression on Fashion-MNIST. Given a folder, it writes TensorBoard logs there.
#include <iostream>
#include <plait/plait.hpp>

using plait::DType;
using plait::Tensor;
using plait::Tensors;
using plait::unknown_dim;

namespace {

Tensor model(const Tensor& images) {
  const plait::NameScope scope("model");
  const plait::Variable weights(plait::zeros({784, 10}), {.name = "weights"});
  const plait::Variable bias(plait::zeros(10), {.name = "bias"});
  return matmul(images.flatten(1), weights) + bias;
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr const char* folder = "/usr/share/datasets/fashion-mnist";
  constexpr int epochs = 3;
  const Tensor images = placeholder(DType::float32, plait::Shape{unknown_dim, 1, 28, 28}, "images");
  const Tensor labels = placeholder(DType::int64, plait::Shape{unknown_dim}, "labels");
  const Tensor logits = model(images);
  const Tensor loss = cross_entropy(logits, labels);
  const Tensor accuracy = mean(logits.argmax(1) == labels);
  const Tensor steps = plait::get_or_create_global_step();
  const Tensor train = plait::optim::Adam({.lr = 0.003 / (1 + (steps / 500))})
                           .minimize(loss, {.global_step = steps});

  const plait::Session session;
  session.run(plait::global_variables_initializer());
  std::optional<plait::SummaryWriter> writer;
  if (argc > 1) writer.emplace(argv[1]).add_graph(session.graph());
  plait::DataLoader batches(plait::mnist_dataset(folder), {.batch_size = 100, .shuffle = true});
  for (int epoch = 0; epoch < epochs; ++epoch) {
    for (const Tensors& batch : batches) {
      const Tensors now =
          session.run({train, steps, loss, accuracy}, {{images, batch[0]}, {labels, batch[1]}});
      if (!writer) continue;
      writer->add_scalar("loss", now[2], now[1].item<std::int64_t>());
      writer->add_scalar("accuracy", now[3], now[1].item<std::int64_t>());
    }
  }
  const Tensors test = plait::mnist_dataset(folder, {.train = false})
                           .read(plait::arange(10'000).to_vector<std::int64_t>());
  std::cout << "accuracy: "
            << 100 * session.run(accuracy, {{images, test[0]}, {labels, test[1]}}).item<float>()
            << "%\n";
} catch (const std::exception& error) {
  std::cerr << "logistic_regression: " << error.what() << '\n';
  return 1;
}
