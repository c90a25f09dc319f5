// Finds each layer's weights in the file, which does not simply list them by the layer's name.
#pragma once

#include "formats/keras/archive.hpp"
#include "formats/keras/layer.hpp"

namespace plait::keras {

/// Creates the variables of all layers in `model`. A layer without a built-in rule gets whatever
/// weights the file has for it. Missing or surplus weights are an error.
void load_weights(Layer& model, const Archive& archive);

}  // namespace plait::keras
