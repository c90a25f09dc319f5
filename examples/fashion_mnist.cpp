// Trains a classifier on Fashion-MNIST, or on any folder of files in MNIST's format.
// This is the C++ version of fashion_mnist.py.
#include <iostream>
#include <plait/plait.hpp>
#include <string_view>

namespace nn = plait::nn;

nn::Sequential mlp() {
  return nn::Sequential(nn::Flatten(), nn::Linear(784, 128), nn::ReLU(), nn::Linear(128, 10));
}

nn::Sequential cnn() {
  const auto block = [](int in, int out) {
    return nn::Sequential(nn::Conv2d(in, out, 3, {.padding = 1, .bias = false}), nn::MaxPool2d(2),
                          nn::BatchNorm2d(out), nn::ReLU());
  };
  nn::Sequential net(block(1, 16));
  net.append(block(16, 32));
  net.append(nn::Flatten());
  net.append(nn::Linear(32 * 7 * 7, 10));
  return net;
}

int main(int argc, char** argv) try {
  const std::string_view kind = argc == 2 || argc == 3 ? argv[1] : "";
  if (kind != "mlp" && kind != "cnn") {
    std::cerr << "usage: fashion_mnist mlp|cnn [FOLDER]\n";
    return 2;
  }
  const char* folder = argc == 3 ? argv[2] : "/usr/share/datasets/fashion-mnist";
  const plait::Dataset train = plait::mnist_dataset(folder);
  const plait::Dataset test = plait::mnist_dataset(folder, {.train = false});

  nn::Sequential net = kind == "mlp" ? mlp() : cnn();
  const int epochs = kind == "mlp" ? 5 : 3;
  const int batch_size = 128;
  const plait::optim::Adam optimizer(net.parameters(), {.lr = 5e-3});
  const auto steps = epochs * plait::DataLoader(train, {.batch_size = batch_size}).size();
  plait::fit(net, optimizer, train,
             {.epochs = epochs,
              .batch_size = batch_size,
              .schedule = plait::optim::CosineAnnealingLR(optimizer, steps),
              .schedule_each_step = true});

  std::cout << plait::format_confusion_matrix(plait::confusion_matrix(net, test)) << '\n'
            << "test accuracy: " << 100 * plait::evaluate(net, test).at("accuracy") << "%\n";
} catch (const std::exception& error) {
  std::cerr << "fashion_mnist: " << error.what() << '\n';
  return 1;
}
