// Cuts a pretrained classifier from ONNX, PyTorch or Keras at a layer, gives it a new head,
// fine-tunes it on images sorted into one folder per class, and saves it as ONNX.
#include <iostream>
#include <plait/plait.hpp>

namespace nn = plait::nn;

int main(int argc, char** argv) try {
  if (argc != 5) {
    std::cerr << "usage: finetune MODEL FEATURES FOLDER OUT.onnx\n";
    return 2;
  }
  const plait::Model body = plait::load(argv[1], {.outputs = {argv[2]}});
  plait::PreprocessOptions recipe{.size = 96, .crop_fraction = 1};
  if (const auto& shape = body.inputs().at(0).shape; shape && shape->at(3) == 3)
    recipe.layout = plait::ImageLayout::nhwc;
  const plait::Dataset images =
      plait::image_folder(argv[3], {.preprocess = recipe, .augmentation = {.flip = true}});
  const auto [train, held_out] = images.split(0.25);

  const nn::LazyLinear head(std::ssize(images.classes()));
  nn::Sequential net(body, nn::Flatten(), head);
  // Train the head first, so that its random weights do not damage the pretrained body.
  for (const bool whole : {false, true}) {
    net.requires_grad_(whole);
    net[-1]->requires_grad_();
    const plait::optim::Adam optimizer(net.parameters(), {.lr = whole ? 1e-5 : 3e-3});
    plait::fit(net, optimizer, train, {.epochs = 4, .batch_size = 16, .validation = held_out});
  }
  std::cout << "held-out accuracy: " << 100 * plait::evaluate(net, held_out).at("accuracy")
            << "%\n";

  const plait::Tensor example = held_out.read(std::vector<std::int64_t>{0}).front();
  plait::Model tuned = plait::trace(net, example, {.dynamic = {{"input", {0}}}});
  tuned.set_labels(images.classes());
  tuned.set_preprocessing(recipe);
  tuned.save(argv[4]);
} catch (const std::exception& error) {
  std::cerr << "finetune: " << error.what() << '\n';
  return 1;
}
