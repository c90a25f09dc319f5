// The two formats that store a complete model: .keras, a zip archive of JSON and HDF5, and the
// older .h5.
#pragma once

#include <optional>

#include "formats/common/zip.hpp"
#include "formats/keras/dialect.hpp"
#include "formats/keras/hdf5/plugin.hpp"
#include "formats/keras/value.hpp"

namespace plait::keras {

class Archive {
 public:
  /// `bytes` must outlive it.
  explicit Archive(Bytes bytes);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  [[nodiscard]] const KerasValue& model() const { return model_; }
  [[nodiscard]] Dialect dialect() const { return dialect_; }
  [[nodiscard]] bool is_h5() const { return !zip_; }

  /// The paths of all datasets under `folder`, relative to it.
  [[nodiscard]] std::vector<std::string> datasets_in(const std::string& folder) const;
  [[nodiscard]] Tensor dataset(const std::string& path) const;
  /// The strings in the attribute "path@name". Empty if there is no such attribute.
  [[nodiscard]] std::vector<std::string> texts(const std::string& attribute) const;
  /// A file that a layer has added to the archive.
  [[nodiscard]] std::optional<std::string> asset(const std::string& path) const;

 private:
  void open_h5();

  std::optional<ZipReader> zip_;
  std::string unzipped_;
  Bytes hdf5_;
  hdf5::Contents contents_;
  KerasValue model_;
  Dialect dialect_;
};

}  // namespace plait::keras
