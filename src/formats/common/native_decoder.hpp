// Makes a language model of nn::Decoder, for the readers of Hugging Face folders and GGUF files.
#pragma once

#include "model/language_model.hpp"
#include "nn/models/decoder.hpp"

namespace plait {

/// `options` must have a device.
ModelDefinition define_decoder(const nn::DecoderConfig& config, nn::PretrainedWeights weights,
                               const GenerationConfig& generation, const LoadOptions& options);

/// Throws for the options that pick a part of a file's graph, since these models have no such
/// graph.
void require_whole_model(const LoadOptions& options);

/// Returns the setting `name`, if it is positive and small enough to multiply by another.
std::int64_t checked_size(std::string_view name, std::int64_t size);

}  // namespace plait
