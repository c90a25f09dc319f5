// A language model is saved as its decoder, with the cache as inputs and outputs. Its
// GenerationConfig goes into the metadata, by which load() knows to wrap the decoder again.
#pragma once

#include "model/definition.hpp"

namespace plait {

/// What to export for `model`. One with an encoder, or any other Model, stays as it is.
ModelDefinition as_saved_decoder(const ModelDefinition& model);
/// The inverse. `options` must have a device.
ModelDefinition with_saved_generation(ModelDefinition loaded, const LoadOptions& options);

}  // namespace plait
