// A subcommand's output, collected both as text and as JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "inputs.hpp"

namespace plait::cli {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

class Report {
 public:
  Report() = default;
  /// Starts the report with the model's file and device.
  Report(const Model& model, const Arguments& arguments);

  Json& operator[](const char* key) { return json_[key]; }
  /// Adds text under `heading`, which may be empty. The cells of each column line up.
  void add_section(const std::string& heading, const std::vector<Row>& rows);
  void add_inputs(const Inputs& inputs);

  void print(const Arguments& arguments) const;

 private:
  Json json_ = Json::object();
  std::string text_;
};

/// Unknown sizes, and the shape of an unknown rank, are null.
Json to_json(const TensorSpec& spec);
Json to_json(const LayerInfo& layer);
/// Name, dtype and shape.
Row to_row(const TensorSpec& spec);
TensorSpec spec_of(const std::string& name, const Tensor& value);

/// Escapes control characters. Names come from model files, and could otherwise drive the terminal.
std::string printable(std::string_view text, bool has_lines = false);
std::string dump(const Json& json);
/// "97.5 MiB"
std::string format_bytes(std::size_t bytes);

}  // namespace plait::cli
