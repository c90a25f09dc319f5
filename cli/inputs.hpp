// Loads the model named on the command line, and prepares its inputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "arguments.hpp"

namespace plait::cli {

/// Also applies --device and --threads to the process.
Model load_model(const Arguments& arguments);

struct Input {
  std::string name;
  Tensor value;
  /// Empty for a random input.
  std::string file{};
  /// For an image, the preprocessing that was applied, written as command-line flags.
  std::string preprocessing{};
};
/// In the order of the model's inputs.
using Inputs = std::vector<Input>;

Inputs read_inputs(const Model& model, const Arguments& arguments);
/// read_inputs() if any file is named, else seeded random values.
Inputs read_or_draw_inputs(const Model& model, const Arguments& arguments);
bool has_image(const Inputs& inputs);
/// The tensors to pass to the model. An input that takes a sequence gets one with a single item.
Tensors values_of(const Inputs& inputs, const Model& model);

/// The shape that --shape and the model give an input, taking a dynamic batch size as 1.
/// Returns nullopt if any other size is still unknown.
std::optional<Shape> shape_for(const TensorSpec& spec, const Arguments& arguments);
/// The shapes set by a --shape without a name. Named shapes are already applied by load_model().
ShapeMap common_shapes(const Model& model, const Arguments& arguments);

/// The preprocessing that turns an image into a model input.
struct ImageRecipe {
  /// A side that is `unknown_dim` keeps the image's own size.
  PreprocessOptions options;
  int channels = 3;

  [[nodiscard]] bool has_size() const;
  /// The equivalent command-line flags.
  [[nodiscard]] std::string as_flags() const;
};
/// Throws if `spec` is not a batch of images. `advice` is appended to the message.
ImageRecipe image_recipe(const Model& model, const TensorSpec& spec, const Arguments& arguments,
                         std::string_view advice = {});
/// Puts the recipe for the first input into the model's metadata.
void store_preprocessing(Model& model, const Arguments& arguments);
/// Loads the image in `file`, and preprocesses it to fit `spec`.
Input read_image_input(const Model& model, const TensorSpec& spec, const std::string& file,
                       const Arguments& arguments);

/// The extension with its dot, in lower case.
std::string suffix_of(const std::string& file);

}  // namespace plait::cli
