// Loading the model that the command line names, and finding it inputs.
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
  /// For an image: what was done to it, as the flags that would do the same.
  std::string preprocessing{};
};
/// In the order of the model's inputs.
using Inputs = std::vector<Input>;

Inputs read_inputs(const Model& model, const Arguments& arguments);
/// read_inputs() if any file is named, else seeded random values.
Inputs read_or_draw_inputs(const Model& model, const Arguments& arguments);
bool has_image(const Inputs& inputs);
/// Where the model takes a sequence, the input is its only item.
Tensors values_of(const Inputs& inputs, const Model& model);

/// The shape that --shape and the model give an input, with an unknown batch as 1. Nothing if
/// another size stays unknown.
std::optional<Shape> shape_for(const TensorSpec& spec, const Arguments& arguments);
/// What a --shape without a name pins. The others were pinned by loading.
ShapeMap common_shapes(const Model& model, const Arguments& arguments);

/// How a picture becomes an input.
struct ImageRecipe {
  /// A side that is `unknown_dim` stays the picture's own.
  PreprocessOptions options;
  int channels = 3;

  [[nodiscard]] bool has_size() const;
  /// The flags that would do the same.
  [[nodiscard]] std::string as_flags() const;
};
/// Throws, ending in `advice`, if `spec` takes no pictures.
ImageRecipe image_recipe(const Model& model, const TensorSpec& spec, const Arguments& arguments,
                         std::string_view advice = {});
/// The image in `file`, made to fit `spec`.
Input read_image_input(const Model& model, const TensorSpec& spec, const std::string& file,
                       const Arguments& arguments);

/// The extension with its dot, in lower case.
std::string suffix_of(const std::string& file);

}  // namespace plait::cli
