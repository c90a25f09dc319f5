// Includes all layers, which have PyTorch's names, defaults, initial distributions and state_dict
// keys. Their state is float32, and is created on get_device(). State that an option disables is an
// undefined tensor. To replace a layer's tensor, register the new one too:
// `a.weight = a.register_parameter("weight", w)`.
//
// A lazy layer takes its input size from its first call, or from load_state_dict(). Until then its
// weights have an unknown size and no data, but they can already be passed to an optimiser.
#pragma once

#include "plait/nn/activations.hpp"
#include "plait/nn/containers.hpp"
#include "plait/nn/convolution.hpp"
#include "plait/nn/init.hpp"
#include "plait/nn/linear.hpp"
#include "plait/nn/losses.hpp"
#include "plait/nn/normalization.hpp"
#include "plait/nn/pooling.hpp"
#include "plait/nn/recurrent.hpp"
#include "plait/nn/transformer.hpp"
