// A Model's metadata, and the class names and preprocessing in it.
#include "formats/common/metadata.hpp"

#include <algorithm>
#include <array>

#include "core/support/fail.hpp"
#include "formats/common/json.hpp"
#include "model/state.hpp"

namespace plait {
namespace {

// In the order of the corresponding enums.
constexpr std::array presets{"imagenet", "caffe", "tf", "none"};
constexpr std::array layouts{"nchw", "nhwc"};
constexpr std::array resamplings{"nearest", "bilinear", "bicubic", "lanczos"};

/// The enumerator that the field `key` names.
template <class Choice>
Choice choice_of(const Json& json, const char* key, const auto& names, Choice usual) {
  if (!json.contains(key)) return usual;
  const auto name = json[key].get<std::string>();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("there is no {} \"{}\"", key, name);
  return static_cast<Choice>(found - names.begin());
}

PreprocessOptions preprocessing_of(const Json& json) {
  PreprocessOptions options{.size = json.value("size", Shape()),
                            .mean = json.value("mean", std::vector<double>()),
                            .std = json.value("std", std::vector<double>())};
  options.preset = choice_of(json, "preset", presets, options.preset);
  options.layout = choice_of(json, "layout", layouts, options.layout);
  options.resampling = choice_of(json, "resampling", resamplings, options.resampling);
  if (json.contains("crop_fraction")) options.crop_fraction = json["crop_fraction"].get<double>();
  return options;
}

/// Parses the JSON under `key` with `read`, if the key exists.
template <class T>
std::optional<T> parsed(const Metadata& metadata, const char* key, T (*read)(const Json&)) try {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return std::nullopt;
  return read(read_json(found->second, "it"));
} catch (const std::exception& error) {
  fail("the model's metadata \"{}\" is damaged: {}", key, error.what());
}

/// Class names may come from folder names, which need not be valid UTF-8.
std::string dumped(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

const Metadata& Model::metadata() const { return state_->definition.metadata; }
void Model::set_metadata(Metadata metadata) { state_->definition.metadata = std::move(metadata); }

std::vector<std::string> Model::labels() const {
  using Labels = std::vector<std::string>;
  const auto read = [](const Json& json) { return json.get<Labels>(); };
  return parsed<Labels>(metadata(), labels_key, read).value_or(Labels());
}

void Model::set_labels(const std::vector<std::string>& labels) {
  Metadata& metadata = state_->definition.metadata;
  metadata.erase(labels_key);
  if (!labels.empty()) metadata[labels_key] = dumped(labels);
}

std::optional<PreprocessOptions> Model::preprocessing() const {
  return parsed(metadata(), preprocessing_key, preprocessing_of);
}

void Model::set_preprocessing(const PreprocessOptions& options) {
  Json json{{"preset", presets[static_cast<std::size_t>(options.preset)]},
            {"layout", layouts[static_cast<std::size_t>(options.layout)]},
            {"resampling", resamplings[static_cast<std::size_t>(options.resampling)]}};
  if (!options.size.values().empty()) json["size"] = options.size.values();
  if (!options.mean.empty()) json["mean"] = options.mean;
  if (!options.std.empty()) json["std"] = options.std;
  if (options.crop_fraction) json["crop_fraction"] = *options.crop_fraction;
  state_->definition.metadata[preprocessing_key] = dumped(json);
}

}  // namespace plait
