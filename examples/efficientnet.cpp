// Classifies a photo with EfficientNet-B0, from the weights of torchvision or of timm.
#include <iomanip>
#include <iostream>
#include <plait/plait.hpp>

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: efficientnet WEIGHTS.pth|WEIGHTS.safetensors LABELS PHOTO\n";
    return 2;
  }
  const std::filesystem::path file = argv[1];
  plait::nn::EfficientNet net(0);
  net.load_state_dict(plait::nn::EfficientNet::from_timm(
      file.extension() == ".safetensors" ? plait::load_safetensors(file) : plait::load_pth(file)));
  const std::vector<std::string> labels = plait::load_labels(argv[2]);
  const plait::Tensor photo = plait::preprocess(
      plait::load_image(argv[3]), {.size = 224, .resampling = plait::Resampling::bicubic});

  const auto [scores, classes] = plait::topk(plait::softmax(plait::trace(net, photo)(photo)), 5);
  const std::vector<float> top = scores.to_vector<float>();
  const std::vector<std::size_t> indices = classes.to_vector<std::size_t>();
  std::cout << std::fixed << std::setprecision(1);
  for (std::size_t i = 0; i < top.size(); ++i) {
    std::cout << std::setw(5) << 100 * top[i] << "%  " << labels.at(indices[i]) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "efficientnet: " << error.what() << '\n';
  return 1;
}
