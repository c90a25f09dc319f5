// Finding each layer's weights in the file, which never just gives them by the layer's name.
#pragma once

#include "formats/keras/archive.hpp"
#include "formats/keras/layer.hpp"

namespace plait::keras {

/// Makes the variables of all layers in `model`. One without a built-in rule gets whatever the
/// file has for it. Weights that are missing or left over are an error.
void load_weights(Layer& model, const Archive& archive);

}  // namespace plait::keras
