// Classifies a photo with a pretrained ResNet-50. This is the C++ version of classify.py.
// README.md in this folder says how to download the files.
#include <chrono>
#include <iomanip>
#include <iostream>
#include <plait/plait.hpp>

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: classify WEIGHTS.safetensors LABELS PHOTO\n";
    return 2;
  }
  plait::nn::ResNet resnet(50);
  resnet.load_state_dict(plait::load_safetensors(argv[1]));
  const std::vector<std::string> labels = plait::load_labels(argv[2]);
  // The crop and the resize filter that these weights were evaluated with.
  const plait::Tensor photo = plait::preprocess(
      plait::load_image(argv[3]),
      {.size = 224, .crop_fraction = 0.95, .resampling = plait::Resampling::bicubic});

  const plait::Model model = plait::trace(resnet, photo);
  model.warmup();
  const auto start = std::chrono::steady_clock::now();
  const plait::Tensor logits = model(photo).to("cpu");
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;

  const auto [scores, classes] = plait::topk(plait::softmax(logits), 5);
  const std::vector<float> top = scores.to_vector<float>();
  const std::vector<std::size_t> indices = classes.to_vector<std::size_t>();
  std::cout << std::fixed << std::setprecision(1);
  for (std::size_t i = 0; i < top.size(); ++i) {
    std::cout << std::setw(5) << 100 * top[i] << "%  " << labels.at(indices[i]) << '\n';
  }
  std::cout << "ResNet-50 on " << model.device().name() << " (" << model.device().description()
            << "): " << time.count() << " ms\n";
} catch (const std::exception& error) {
  std::cerr << "classify: " << error.what() << '\n';
  return 1;
}
