#include <fmt/format.h>

#include <algorithm>

#include "plait/quantizer.hpp"

namespace plait {

std::string QuantizationReport::summary() const {
  const auto quantized =
      std::ranges::count_if(layers, [](const Layer& x) { return !is_floating(x.weights); });
  const auto megabytes = [](std::size_t count) { return static_cast<double>(count) / 1e6; };
  return fmt::format(
      "Quantised {} of {} layers, from {:.2f} MB to {:.2f} MB, beside {:.2f} MB of other "
      "parameters.{}",
      quantized, layers.size(), megabytes(original_bytes), megabytes(bytes), megabytes(other_bytes),
      error ? fmt::format(" The outputs change by {:.2f}%.", 100 * *error) : "");
}

std::string QuantizationReport::table() const {
  std::size_t width = std::string_view("Layer").size();
  for (const Layer& layer : layers) width = std::max(width, layer.name.size());
  const auto percent = [](double x) { return fmt::format("{:.2f}%", 100 * x); };
  const bool is_ranked =
      std::ranges::any_of(layers, [](const Layer& x) { return x.output_error.has_value(); });
  std::string text;
  const auto add = [&](const auto& name, const auto& kind, const auto& weights, const auto& input,
                       const auto& own, const auto& effect) {
    text += fmt::format("{:<{}}  {:<11}  {:<8}  {:<5}  {:>7}{}\n", name, width, kind, weights,
                        input, own, is_ranked ? fmt::format("  {:>10}", effect) : "");
  };
  add("Layer", "Kind", "Weights", "Input", "Error", "At outputs");
  for (const Layer& layer : layers) {
    add(layer.name, layer.kind, to_string(layer.weights), layer.has_8_bit_input ? "uint8" : "",
        percent(layer.error), layer.output_error ? percent(*layer.output_error) : "");
  }
  return text + summary();
}

}  // namespace plait
