#include "formats/keras/archive.hpp"

#include <algorithm>
#include <charconv>

#include "core/support/plugins.hpp"
#include "formats/common/elements.hpp"
#include "formats/keras/import.hpp"

namespace plait::keras {
namespace {

hdf5::Contents read_hdf5(Bytes bytes) {
  void* entry = nullptr;
  try {
    entry = plugin_entry("hdf5", "plait_read_hdf5");
  } catch (const Error& error) {
    fail("it needs the plug-in for HDF5: {}", error.what());
  }
  hdf5::Contents contents;
  reinterpret_cast<decltype(&plait_read_hdf5)>(entry)(bytes, contents);
  return contents;
}

std::pair<int, int> version_of(std::string_view text) {
  std::pair version{0, 0};
  const char* end = text.data() + text.size();
  const char* dot = std::from_chars(text.data(), text.data() + text.size(), version.first).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version.second);
  if (version.first < 2) fail("it is from Keras \"{}\", and plait reads Keras 2 and later", text);
  return version;
}

/// A path in a .keras file is made of the names of Python attributes. Some versions of Keras prefix
/// those with an underscore, and some join them with backslashes.
std::string canonical(std::string path) {
  constexpr std::string_view tracked = "layer_checkpoint_dependencies";
  std::ranges::replace(path, '\\', '/');
  for (std::size_t at = 0; at < path.size(); at = std::min(path.find('/', at), path.size()) + 1) {
    if (path[at] == '_') path.erase(at, 1);
    if (path.compare(at, tracked.size(), tracked) == 0) path.replace(at, tracked.size(), "layers");
  }
  return path;
}

}  // namespace

bool is_model(Bytes bytes) {
  if (!is_zip(bytes)) return as_text(bytes).starts_with("\x89HDF\r\n\x1a\n");
  // The name of the first member identifies the archive, even if the file is truncated.
  constexpr std::size_t first_name = 30;
  if (bytes.size() > first_name && as_text(bytes).substr(first_name).starts_with("metadata.json"))
    return true;
  const ZipReader zip(bytes);
  return zip.contains("config.json") && zip.contains("metadata.json");
}

Archive::Archive(Bytes bytes) : hdf5_(bytes) {
  if (!is_zip(bytes)) {
    open_h5();
    return;
  }
  zip_.emplace(bytes);
  dialect_.version =
      version_of(parse_json(zip_->read_text("metadata.json"))["keras_version"].text());
  model_ = parse_json(zip_->read_text("config.json"));
  if (zip_->contains("model.weights.npz"))
    fail("its weights are in NumPy's format; save it with Keras's default, which is HDF5");
  unzipped_ = zip_->read("model.weights.h5");
  hdf5_ = as_bytes(unzipped_);
  for (auto& [path, dataset] : read_hdf5(hdf5_).datasets)
    contents_.datasets[canonical(path)] = std::move(dataset);
}

void Archive::open_h5() {
  contents_ = read_hdf5(hdf5_);
  const auto text = [this](const std::string& attribute) {
    const std::vector<std::string> found = texts(attribute);
    return found.empty() ? std::string() : found.front();
  };
  const std::string config = text("@model_config");
  if (config.empty()) {
    const auto is_variable = [](const auto& entry) {
      return entry.first.find("vars/") != std::string::npos;
    };
    if (texts("@layer_names").empty() && std::ranges::none_of(contents_.datasets, is_variable))
      fail("it is an HDF5 file, but holds no Keras model");
    fail(
        "it holds only the weights of a Keras model, as save_weights() writes them, and not its "
        "layers. Build the model in Keras and call load_weights(); then use plait.from_keras(), or "
        "load what model.save() writes.");
  }
  dialect_.version = version_of(text("@keras_version"));
  dialect_.is_theano = text("@backend") == "theano";
  model_ = parse_json(config);
}

std::vector<std::string> Archive::datasets_in(const std::string& folder) const {
  const std::string start = folder + '/';
  std::vector<std::string> paths;
  for (auto each = contents_.datasets.lower_bound(start);
       each != contents_.datasets.end() && each->first.starts_with(start); ++each)
    paths.push_back(each->first.substr(start.size()));
  return paths;
}

Tensor Archive::dataset(const std::string& path) const try {
  const auto found = contents_.datasets.find(path);
  if (found == contents_.datasets.end()) fail("it is missing");
  const auto& [dtype, shape, offset, elements] = found->second;
  if (!dtype) fail("it does not hold little-endian numbers");
  Bytes bytes = as_bytes(elements);
  if (offset) {
    bytes = hdf5_.subspan(std::min(*offset, hdf5_.size()));
    bytes = bytes.first(std::min(packed_size(shape, *dtype), bytes.size()));
  }
  return unpack(bytes, shape, *dtype, {});
} catch (const Error& error) {
  fail("the weight \"{}\": {}", path, error.what());
}

std::vector<std::string> Archive::texts(const std::string& attribute) const {
  if (contents_.texts.contains(attribute)) return contents_.texts.at(attribute);
  // A list that is too long for one attribute is split over numbered attributes.
  std::vector<std::string> all;
  for (int part = 0; contents_.texts.contains(attribute + std::to_string(part)); ++part)
    std::ranges::copy(contents_.texts.at(attribute + std::to_string(part)), back_inserter(all));
  return all;
}

std::optional<std::string> Archive::asset(const std::string& path) const {
  if (!zip_ || !zip_->contains("assets/" + path)) return std::nullopt;
  return zip_->read_text("assets/" + path);
}

}  // namespace plait::keras
