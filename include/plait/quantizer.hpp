// Making a quantised Model from a float one.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "plait/model.hpp"

namespace plait {

struct QuantizeModelOptions {
  /// int8, with a scale for each output channel, or int4, with one for each 32 weights of a matmul.
  /// Other layers always get int8.
  DType weights = DType::int8;
  /// Batches of typical inputs, each in the order of Model::inputs(). With int8 weights, they make
  /// the activations 8 bits too. With int4, they only serve to measure the error.
  std::vector<Tensors> calibration{};
  /// Up to 256 pictures from this folder and those in it are further batches. They are converted
  /// by Model::preprocessing().
  std::filesystem::path calibration_folder{};
  /// The largest error of an output on the calibration data. The layers that add most to it stay in
  /// float until it is met, or get int8 instead of int4.
  double tolerance = 0.1;
  /// The names of layers, as in the report, that stay in float.
  std::vector<std::string> exclude{};
  /// Whether to write progress and a summary to standard error.
  bool verbose = true;
};

/// Each error is the norm of a difference from the float model, over the norm of the float value.
struct QuantizationReport {
  struct Layer {
    /// The name of its weight.
    std::string name;
    /// "convolution", "matmul", "embedding", or "other" for a layer such as a recurrent one.
    std::string kind;
    DType weights = DType::float32;
    bool has_8_bit_input = false;
    /// What quantising this layer does to its own result, or without 8-bit activations to its
    /// weights. A layer that the tolerance spared shows the error that it would have had.
    double error = 0;
    /// What quantising it alone does to the outputs. Measured only if the tolerance was exceeded.
    std::optional<double> output_error{};
  };

  std::vector<Layer> layers;
  /// That of the worst output, on the calibration data.
  std::optional<double> error;
  /// The size of those layers' weights, before and after.
  std::size_t original_bytes = 0;
  std::size_t bytes = 0;
  /// That of the other parameters, such as those of norms, which stay float.
  std::size_t other_bytes = 0;

  /// One line about the whole model.
  [[nodiscard]] std::string summary() const;
  /// A line for each layer, and then the summary.
  [[nodiscard]] std::string table() const;
};

/// A new Model, whose layers have quantised weights. It shares no
/// state with `model`, and saves as standard ONNX. With 8-bit activations, it cannot be trained.
Model quantize_model(const Model& model, const QuantizeModelOptions& options = {});

/// What quantize_model() did to make this Model. Throws for any other Model.
const QuantizationReport& quantization_report(const Model& model);

}  // namespace plait
