// Formats reports as text tables or as JSON.
#include "report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace plait::cli {

std::string printable(std::string_view text, bool has_lines) {
  std::string shown;
  for (const char c : text) {
    const bool is_control = std::iscntrl(static_cast<unsigned char>(c)) != 0 &&
                            !(has_lines && (c == '\n' || c == '\t'));
    shown += is_control ? fmt::format("\\x{:02x}", static_cast<int>(c)) : std::string(1, c);
  }
  return shown;
}

Report::Report(const Model& model, const Arguments& arguments) {
  const Device device = model.device();
  const int threads = get_num_threads();
  json_ = {{"model", arguments.model}, {"device", device.name()}, {"threads", threads}};
  std::string where =
      fmt::format("{} on {} ({})", arguments.model, device.name(), device.description());
  if (!device.is_gpu()) where += fmt::format(", {} thread{}", threads, threads == 1 ? "" : "s");
  if (arguments.dtype) {
    json_["dtype"] = to_string(*arguments.dtype);
    where += fmt::format(", in {}", to_string(*arguments.dtype));
  }
  add_section(where, {});
}

void Report::add_section(const std::string& heading, const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  if (!text_.empty()) text_ += '\n';
  if (!heading.empty()) text_ += printable(heading) + '\n';
  for (const Row& row : rows) {
    std::string line = heading.empty() ? "" : "  ";
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += fmt::format("{:{}}  ", printable(row[i]), widths[i]);
    }
    text_ += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
}

void Report::add_inputs(const Inputs& inputs) {
  Json& list = json_["inputs"] = Json::array();
  std::vector<Row> rows;
  for (const auto& [name, value, file, preprocessing] : inputs) {
    Json& item = list.emplace_back(to_json(spec_of(name, value)));
    if (!file.empty()) item["file"] = file;
    if (!preprocessing.empty()) item["preprocessing"] = preprocessing;
    Row& row = rows.emplace_back(to_row(spec_of(name, value)));
    row.insert(row.end(), {file.empty() ? "random" : file, preprocessing});
  }
  add_section("Inputs", rows);
}

void Report::print(const Arguments& arguments) const {
  fmt::print("{}", arguments.json ? dump(json_) : text_);
}

Json to_json(const TensorSpec& spec) {
  Json shape = spec.shape ? Json(*spec.shape) : Json();
  std::ranges::replace(shape, Json(unknown_dim), Json());
  Json json{{"name", spec.name}, {"dtype", to_string(spec.dtype)}, {"shape", shape}};
  if (spec.is_sequence) json["sequence"] = true;
  if (spec.is_optional) json["optional"] = true;
  return json;
}

Json to_json(const LayerInfo& layer) {
  Json json = to_json(TensorSpec{layer.name, layer.shape, layer.dtype});
  json["op"] = layer.op;
  json["kind"] = layer.kind;
  json["parameters"] = layer.parameters;
  json["flops"] = layer.flops;
  json["bytes"] = layer.bytes;
  if (!layer.ir.empty()) json["ir"] = layer.ir;
  return json;
}

Row to_row(const TensorSpec& spec) {
  return {spec.name,
          fmt::format("{}{}{}", spec.is_optional ? "optional " : "",
                      spec.is_sequence ? "sequence of " : "", to_string(spec.dtype)),
          spec.shape ? to_string(*spec.shape) : "any shape"};
}

TensorSpec spec_of(const std::string& name, const Tensor& value) {
  return {name, value.shape(), value.dtype()};
}

std::string dump(const Json& json) {
  // A path or a name need not be UTF-8, but JSON must.
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string format_bytes(std::size_t bytes) {
  constexpr std::size_t kibi = 1024;
  if (bytes < kibi) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / kibi;
  for (const char* unit : {"KiB", "MiB"}) {
    if (amount < kibi) return fmt::format("{:.1f} {}", amount, unit);
    amount /= kibi;
  }
  return fmt::format("{:.1f} GiB", amount);
}

}  // namespace plait::cli
