// What a model's file says about training it, beyond its layers' modes.
#pragma once

#include "formats/keras/layer.hpp"

namespace plait::keras {

/// Gives the layer's weights their regularisers and constraints. Any other training behaviour that
/// its settings ask for is added to its `unsupported_in_training`.
void set_up_training(const Layer& layer);

}  // namespace plait::keras
